package main

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// enterDescriptions moves to a directory with some sets of descriptions and a small kernel tree.
func enterDescriptions(t *testing.T) {
	fsys := fstest.MapFS{}
	for name, text := range map[string]string{
		"alone/a.txt":       "resource fd[int32]\nsyz_open() fd\nsyz_use$a(f fd)\nsyz_use$b(f fd, k const[GONE])\nspare = 1",
		"alone/a.txt.const": "GONE = ???",
		"extra/a.txt":       "syz_extra(f fd)",
		"slip/a.txt":        "resource fd[int32]\nsyz_a(f nope)",
		"extra-slip/a.txt":  "syz_a(f fd, g nope)",
		"fresh/a.txt":       "write$fresh(f fd, k const[K])\nsyz_fresh(k const[GONE])\ndefine K 6 * 7",

		"linux/Kconfig": "", "linux/init/main.c": "", "linux/include/linux/kconfig.h": "",
		"linux/Makefile":                      "x86_64_defconfig prepare0:\n",
		"linux/arch/x86/include/asm/unistd.h": "#define __NR_write 1",
	} {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	t.Chdir(t.TempDir())
	if err := os.CopyFS(".", fsys); err != nil {
		t.Fatal(err)
	}
}

func TestLoadTarget(t *testing.T) {
	enterDescriptions(t)
	builtin, err := loadTarget(nil)
	if err != nil {
		t.Fatal(err)
	}
	n := len(builtin.Calls)
	for dirs, want := range map[string]int{
		"builtin": n, "alone": 2, "alone ./alone/": 2, "alone extra": 3, "extra": n + 1, "extra builtin": n + 1,
	} {
		if target, err := loadTarget(strings.Fields(dirs)); err != nil {
			t.Errorf("%s: %v", dirs, err)
		} else if len(target.Calls) != want {
			t.Errorf("%s: %d calls, want %d", dirs, len(target.Calls), want)
		}
	}
	for dirs, want := range map[string]string{
		"slip":          "slip/a.txt:2:9: unknown type nope",
		"extra-slip":    "extra-slip/a.txt:1:15: unknown type nope",
		"alone builtin": "fd is already declared",
		"none":          "no descriptions at none",
		"alone/a.txt":   "is a file",
		"linux":         "no descriptions (*.txt)",
	} {
		_, err := loadTarget(strings.Fields(dirs))
		if !userinput.IsBad(err) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want only %s", dirs, err, want)
		}
	}
}

func TestDescribeCommands(t *testing.T) {
	enterDescriptions(t)
	for _, c := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"check alone", exitDone, "2 calls, 1 resources\n1 more", "warning: alone/a.txt:5:1: flags spare is not used"},
		{"check alone --json", exitDone, `"calls": 2,`, ""},
		{"check extra", exitDone, "counting the built-in", ""},
		{"check slip --json", exitBadInput, `"error"`, "slip/a.txt:2:9"},
		{"check", exitBadInput, "", "--help"},
		{"list --descriptions alone --absent", exitDone, "syz_use$b: constant GONE is absent", ""},
		{"list --descriptions alone --json nothing", exitDone, `"calls": []`, ""},
		{"list [", exitBadInput, "", "pattern"},
		{"check fresh", exitBadInput, "", "quern describe extract"},
		{"extract fresh --source linux --kernel linux", exitBadInput, "", "not both"},
		{"extract fresh --kernel alone", exitBadInput, "", "neither a kernel source tree"},
		{"extract slip --source linux", exitBadInput, "", "unknown type nope"},
		{"extract fresh --source linux", exitDone, "a.txt.const: 3 constants, 1 undefined", "GONE is undefined\n"},
		{"list --descriptions fresh *fresh", exitDone, "write$fresh\n", ""},
	} {
		var stdout, stderr bytes.Buffer
		status := execute(t.Context(), strings.Fields("describe "+c.args), &stdout, &stderr)
		if status != c.status || !strings.Contains(stdout.String(), c.stdout) || !strings.Contains(stderr.String(), c.stderr) {
			t.Errorf("%s: status %d\nstdout: %s\nstderr: %s", c.args, status, &stdout, &stderr)
		}
	}
}

// One process sees each edit, so nothing is compiled in or cached, and one command mends the constants.
func TestEditedDescriptionsNeedNoRebuild(t *testing.T) {
	enterDescriptions(t)
	write := func(name, text string) {
		t.Helper()
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	describe := func(args string, status int, want string) {
		t.Helper()
		var output bytes.Buffer
		if got := execute(t.Context(), strings.Fields("describe "+args), &output, &output); got != status || !strings.Contains(output.String(), want) {
			t.Fatalf("%s: status %d, want %d and %q in:\n%s", args, got, status, want, &output)
		}
	}
	wantValue := func(call string, want uint64) {
		t.Helper()
		target, err := loadTarget([]string{"builtin", "extra"})
		if err != nil || target.Call(call) == nil {
			t.Fatalf("%s does not load: %v", call, err)
		}
		if got := target.Call(call).Args[1].Type.(*syzlang.Const).Value.Val; got != want {
			t.Fatalf("%s has the constant %d, want %d", call, got, want)
		}
	}
	const extract, header = "extract extra --source linux", "linux/include/linux/toy.h"

	write("extra/a.txt", "syz_toy(f fd, k const[5])")
	wantValue("syz_toy", 5)

	write(header, "#define TOY_GO 7\n#define TOY_OLD 8")
	write("extra/a.txt", "include <linux/toy.h>\ndefine TOY_NEXT TOY_GO + 1\nsyz_toy(f fd, k const[TOY_GO])\nsyz_old(f fd, k const[TOY_OLD])")
	write("extra/b.txt", "syz_next(f fd, k const[TOY_NEXT])")
	describe("check extra", exitBadInput, "extra/a.txt:3:23: constant TOY_GO is in no .const file; run `quern describe extract`")
	describe(extract, exitDone, "b.txt.const: 0 constants, 0 undefined")
	wantValue("syz_toy", 7)
	wantValue("syz_next", 8)

	// Another kernel: a lost constant costs its own call only, and one file can be extracted alone.
	write(header, "#define TOY_GO 20")
	describe(extract+" a.txt", exitDone, "TOY_OLD is undefined")
	wantValue("syz_next", 21)
	describe("list --descriptions extra --absent syz_old", exitDone, "syz_old: constant TOY_OLD is absent")

	write(header, "#error broken")
	describe(extract, exitBadInput, "broken")
	wantValue("syz_toy", 20)
}

func TestDescribeListPatterns(t *testing.T) {
	enterDescriptions(t)
	for pattern, want := range map[string][]string{
		"*": {"syz_open", "syz_use$a"}, "syz_use": {"syz_use$a"}, "*$a": {"syz_use$a"}, "syz": {},
	} {
		var stdout, stderr bytes.Buffer
		execute(t.Context(), []string{"describe", "list", "--descriptions", "alone", "--json", pattern}, &stdout, &stderr)
		var got listedCalls
		if err := json.Unmarshal(stdout.Bytes(), &got); err != nil || got.Calls == nil || !slices.Equal(got.Calls, want) {
			t.Errorf("%s: got %s%s, want %q", pattern, &stdout, &stderr, want)
		}
	}
}
