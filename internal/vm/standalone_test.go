package vm_test

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

func addressOf(t *testing.T, cfg vm.Config, function string) []uint64 {
	file, err := elf.Open(cfg.Kernel.Vmlinux)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	symbols, err := file.Symbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == function })
	if i < 0 {
		t.Fatalf("there is no %s: %v", function, err)
	}
	return []uint64{symbols[i].Value}
}

func TestStandalone(t *testing.T) {
	cfg := vmtest.Config(t)
	cfg.Breakpoints, cfg.Silence = addressOf(t, cfg, "lkdtm_WARNING"), 5*time.Second
	pool, err := vm.NewPool(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	run := func(body string) (*vm.Ran, error) {
		return pool.RunStandalone(t.Context(), vm.Standalone{Timeout: 3 * time.Second, Source: []byte("#include <fcntl.h>\n#include <stdio.h>\nint main(void) { " + body + " }")})
	}
	if _, err := run("return missing;"); !errors.Is(err, guest.ErrDoesNotCompile) || !strings.Contains(err.Error(), "repro.c:3:") {
		t.Errorf("bad C: got %v", err)
	}
	ran, err := run(`puts("hello"); for (;;);`)
	if err != nil || ran.Outage != nil || pool.Reached() || !bytes.Contains(ran.Log, []byte("hello")) || !bytes.Contains(ran.Log, []byte("status 137")) {
		t.Errorf("a harmless program that never ends: got %v, %+v, reached %v", err, ran, pool.Reached())
	}
	for crash, title := range map[string]string{"WARNING": "WARNING in lkdtm_WARNING", "HUNG_TASK": "silent hang: blocked in lkdtm_HUNG_TASK"} {
		ran, err = run(`dprintf(open("/sys/kernel/debug/provoke-crash/DIRECT", O_WRONLY), "` + crash + `");`)
		if err != nil || ran.Outage == nil {
			t.Fatalf("%s: got %v, %+v", crash, err, ran)
		}
		if f, _ := finding.FromOutage(ran.Outage); f.Title != title {
			t.Errorf("got %q:\n%s", f.Title, ran.Log)
		}
	}
	if !pool.Reached() {
		t.Error("the breakpoint was not hit")
	}
}

func TestCopiesOfAVMAreFreshAndHaveTheirBreakpoints(t *testing.T) {
	cfg := vmtest.Config(t)
	cfg.Breakpoints = addressOf(t, cfg, "eventfd_write")
	var notes []string
	var debug bytes.Buffer
	cfg.Note, cfg.Debug = func(note string) { notes = append(notes, note) }, &debug
	pool, err := vm.NewPool(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	err = job.Serve(t.Context(), pool, func(ctx context.Context, s *job.Session) error {
		var pids []uint64
		for i := range 5 {
			j := newJob(t, "getpid()")
			if i == 4 {
				j = newJob(t, "getpid()\nr0 = eventfd2(0x0, 0x0)\nwrite(r0, &AUTO='12345678', AUTO)")
			}
			j.Isolation = job.FreshVM
			r, err := s.Execute(ctx, j)
			if err != nil {
				return err
			}
			if pids = append(pids, r.Calls[0].Value); r.Ending != job.Clean || pool.Reached() != (i == 4) {
				t.Errorf("VM %d: the job ended %s, reached %v", i, r.Ending, pool.Reached())
			}
			// A VM that was not replaced would show this worker.
			if _, err := s.Execute(ctx, &job.Job{Prog: newJob(t, "getpid()").Prog, Isolation: job.FreshWorker}); err != nil {
				return err
			}
		}
		if len(slices.Compact(pids[1:])) != 1 {
			t.Errorf("the first workers were %v", pids)
		}
		return nil
	})
	if boots := strings.Count(debug.String(), "channel at frame"); err != nil || boots != 2 || len(notes) != 1 {
		t.Errorf("got %v after %d boots, with the notes %q", err, boots, notes)
	}
}

func TestVMsAreStillCopiedAfterACopyIsKilled(t *testing.T) {
	cfg := vmtest.Config(t)
	wrapper := filepath.Join(t.TempDir(), "qemu")
	doomed := wrapper + ".doomed"
	if err := os.WriteFile(wrapper, []byte("#!/bin/sh\nrm \"$0.doomed\" 2>/dev/null && kill -9 $$\nexec '"+cfg.QEMU+"' \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	var debug bytes.Buffer
	cfg.QEMU, cfg.Accel, cfg.Debug = wrapper, vm.Emulated, &debug
	pool, err := vm.NewPool(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	err = job.Serve(t.Context(), pool, func(ctx context.Context, s *job.Session) (err error) {
		// The second VM is saved, and the third is a copy.
		for i := 0; i < 6 && err == nil; i++ {
			if _, err = s.Execute(ctx, &job.Job{Prog: newJob(t, "getpid()").Prog, Isolation: job.FreshVM}); err == nil && i == 2 {
				err = os.WriteFile(doomed, nil, 0o644)
			}
		}
		return err
	})
	if boots := strings.Count(debug.String(), "channel at frame"); err != nil || boots != 3 {
		t.Errorf("got %v after %d boots", err, boots)
	}
}
