package repro

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/prog"
)

// An assassin reads the consoles, and kills this process's QEMUs once, at a word.
type assassin struct{ word atomic.Pointer[string] }

func (a *assassin) Write(text []byte) (int, error) {
	if word := a.word.Load(); word == nil || !bytes.Contains(text, []byte(*word)) || !a.word.CompareAndSwap(word, nil) {
		return len(text), nil
	}
	all, err := procfs.AllProcs()
	for _, p := range all {
		if stat, bad := p.Stat(); bad == nil && stat.PPID == os.Getpid() && strings.HasPrefix(stat.Comm, "qemu") {
			err = syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
	return len(text), err
}

func TestATrialOutlivesAKillOfItsQEMU(t *testing.T) {
	const firstStamp = "[    "
	cfg, killer := vmtest.Config(t), &assassin{}
	cfg.Debug = killer
	pool, err := vm.NewPool(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	lab, empty := VMs{pool}, &job.Job{Prog: &prog.Prog{Target: boxes()}}
	program := func(each func(*job.Result)) (*job.Outage, error) {
		return lab.Run(t.Context(), Trial{Jobs: slices.Values([]*job.Job{empty}), Boot: true, Linger: longLinger, Each: each})
	}
	inC := func() (*job.Outage, error) {
		return lab.RunC(t.Context(), vm.Standalone{Linger: longLinger, Source: []byte("#include <stdio.h>\nint main(void) { puts(\"under way\"); }")})
	}
	// A kernel that has never booted gets one try.
	if _, err := program(nil); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		word string
		run  func() (*job.Outage, error)
	}{
		"a program, in the boot": {firstStamp, func() (*job.Outage, error) { return program(nil) }},
		"a program, as it runs": {"has run", func() (*job.Outage, error) {
			return program(func(*job.Result) { _, _ = killer.Write([]byte("has run")) }) // the word is checked below
		}},
		"C, in the boot": {firstStamp, inC},
		"C, as it runs":  {"under way", inC},
	} {
		killer.word.Store(&c.word)
		if o, err := c.run(); o != nil || err != nil || killer.word.Load() != nil {
			t.Errorf("%s: got %+v, %v; killed: %v", name, o, err, killer.word.Load() == nil)
		}
	}
}
