package main

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"
)

// TestMain puts the test binary on the PATH as quern, so that tests can run and kill the real command.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"quern": main}) }

// runScripts runs the scripts of a directory. In them, "status N ARGS" runs quern and checks its exit status.
func runScripts(t *testing.T, dir string, env ...string) {
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(e *testscript.Env) error {
			e.Vars = append(append(e.Vars, "QUERN_CACHE="+filepath.Join(e.WorkDir, ".cache")), env...)
			return os.CopyFS(filepath.Join(e.WorkDir, "stored"), os.DirFS("../../internal/store/testdata/v1"))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": func(ts *testscript.TestScript, _ bool, args []string) {
			got, err := 0, ts.Exec("quern", args[1:]...)
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				got = exit.ExitCode()
			} else {
				ts.Check(err)
			}
			if strconv.Itoa(got) != args[0] {
				ts.Fatalf("exit status %d, want %s", got, args[0])
			}
		}},
	})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata/script") }

func TestOutputToAFullDiskFails(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer full.Close()
	var stderr bytes.Buffer
	if got := execute(t.Context(), []string{"findings", "--workdir", t.TempDir()}, full, &stderr); got != exitEnvironment {
		t.Errorf("status %d: %s", got, &stderr)
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		var help bytes.Buffer
		cmd.SetOut(&help)
		if err := cmd.Help(); err != nil || !bytes.Contains(help.Bytes(), []byte("Examples:\n  quern ")) || !bytes.Contains(help.Bytes(), []byte("--json")) {
			t.Errorf("%s: %v\n%s", cmd.CommandPath(), err, &help)
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(newRoot(&output{}))
}
