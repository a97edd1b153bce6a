package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func TestKernelBuildCommand(t *testing.T) {
	t.Setenv("QUERN_CACHE", t.TempDir())
	t.Chdir(kerneltest.Tree(t))
	build := func(want int, args ...string) string {
		t.Helper()
		var stdout, stderr bytes.Buffer
		if got := execute(t.Context(), append([]string{"kernel", "build"}, args...), &stdout, &stderr); got != want {
			t.Fatalf("%q: status %d, want %d\n%s", args, got, want, &stderr)
		}
		return stdout.String()
	}
	dir := strings.TrimSpace(build(exitDone))
	var got builtKernel
	if err := json.Unmarshal([]byte(build(exitDone, "--json")), &got); err != nil || got.Dir != dir || !got.Cached {
		t.Errorf("got %+v, %v; want %s from the cache", got, err, dir)
	}
	build(exitBadInput, "--profile", "fast")
	build(exitBadInput, "--source", "nothing")
	t.Setenv("PATH", "")
	build(exitEnvironment)
}

func TestResolveKernel(t *testing.T) {
	cache, tree := t.TempDir(), kerneltest.Tree(t)
	t.Setenv("QUERN_CACHE", cache)
	t.Chdir(tree)
	out := &output{stdout: io.Discard, stderr: io.Discard}
	resolve := func(flag, under string) string {
		t.Helper()
		k, err := resolveKernel(t.Context(), out, flag)
		if err != nil || !strings.HasPrefix(k.Dir, under) {
			t.Fatalf("--kernel %q: got %+v, %v; want a kernel under %s", flag, k, err, under)
		}
		return k.Dir
	}
	ours := resolve("", cache)
	resolve(tree, ours)
	resolve(ours, ours)

	kerneltest.BuildInPlace(t, tree, ".", "CONFIG_64BIT=y\n")
	resolve("", ours)
	for _, flag := range []string{tree, "vmlinux", "nothing"} {
		if _, err := resolveKernel(t.Context(), out, flag); !userinput.IsBad(err) {
			t.Errorf("--kernel %s: got %v, want bad input", flag, err)
		}
	}

	config, err := os.ReadFile(filepath.Join(ours, ".config"))
	if err != nil {
		t.Fatal(err)
	}
	kerneltest.BuildInPlace(t, tree, ".", string(config))
	resolve("", tree)
}
