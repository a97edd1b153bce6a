package kernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// stallingHook half writes an object, as a compiler does, and then lingers and ignores SIGTERM. It
// is precious so that make does not delete it, like a make that is killed too.
const stallingHook = `[ -e %[1]s ] || exit 0
trap '' TERM
sleep 0.05; echo garbage > $1; echo $$ > %[1]s.new; mv %[1]s.new %[1]s.pid; exec sleep 60`

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestInterruptedBuild(t *testing.T) {
	// Each starts a build and returns what interrupts it.
	for name, start := range map[string]func(*testing.T, Spec) func(){
		"cancel": func(t *testing.T, spec Spec) func() {
			ctx, cancel := context.WithCancel(t.Context())
			done := make(chan error, 1)
			go func() {
				_, err := Build(ctx, spec, nil)
				done <- err
			}()
			return func() {
				cancel()
				if err := <-done; !errors.Is(err, context.Canceled) {
					t.Errorf("got %v, want %v", err, context.Canceled)
				}
			}
		},
		"kill": func(t *testing.T, spec Spec) func() {
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env = append(os.Environ(), buildSourceVariable+"="+spec.Source)
			must(t, cmd.Start())
			return func() {
				must(t, cmd.Process.Kill())
				if cmd.Wait() == nil {
					t.Error("the build ended by itself")
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := Spec{Source: newTree(t)}
			trigger := filepath.Join(t.TempDir(), "stall")
			write(t, filepath.Join(spec.Source, "scripts/hook"), fmt.Sprintf(stallingHook, trigger))
			write(t, filepath.Join(spec.Source, "Makefile"), read(t, spec.Source, "Makefile")+".PRECIOUS: $(objects)\n")
			mustBuild(t, spec, 3)

			write(t, filepath.Join(spec.Source, "mm/page.c"), "const char page[] = \"other page\";\n")
			write(t, trigger, "")
			interrupt := start(t, spec)
			eventually(t, "the compiler stalls", func() bool { return exists(trigger + ".pid") })
			interrupt()
			stat := "/proc/" + strings.TrimSpace(read(t, trigger+".pid")) + "/stat"
			eventually(t, "the compiler is gone", func() bool {
				state, err := os.ReadFile(stat)
				return err != nil || strings.Contains(string(state), ") Z ")
			})

			must(t, os.Remove(trigger))
			mustBuild(t, spec, 1, "other page")
		})
	}
}

// buildSourceVariable makes the test binary a process that builds, for a test to kill.
const buildSourceVariable = "QUERN_TEST_BUILD_SOURCE"

func TestMain(m *testing.M) {
	if source := os.Getenv(buildSourceVariable); source != "" {
		if _, err := Build(context.Background(), Spec{Source: source}, nil); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return
	}
	m.Run()
}
