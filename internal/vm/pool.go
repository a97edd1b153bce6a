package vm

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/cachedir"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// A kernel that booted once and now fails this often in a row will not boot again.
const maxFailedBoots = 5

// A brokenError is an end of QEMU that is no fault of the kernel's, such as a kill.
type brokenError struct{ error }

func (e brokenError) Unwrap() error { return e.error }

// Pool is a job.Runner of QEMU VMs.
type Pool struct {
	cfg                Config
	initramfs          string
	textStart, textEnd uint64
	// moduleArchive is the modules' part of an initramfs. With one, or with volumes, the whole is inMemory.
	moduleArchive []byte
	inMemory      *os.File
	// What the pool shares with those that Single makes of it.
	*learned
}

type learned struct {
	choice atomic.Pointer[Choice]
	saved  atomic.Pointer[snapshot]
	// noSnapshots is set if QEMU fails to save or restore a VM before it has restored any.
	noSnapshots, restored atomic.Bool
	reached               atomic.Bool
}

// NewPool checks what the VMs need, and starts none.
func NewPool(ctx context.Context, cfg Config) (*Pool, error) {
	return newPool(ctx, cfg, guest.Executor)
}

func newPool(ctx context.Context, cfg Config, init guest.Program) (*Pool, error) {
	if err := cfg.Complete(); err != nil {
		return nil, err
	}
	err := cfg.checkDiskDriver()
	if err != nil {
		return nil, err
	}
	p := &Pool{cfg: cfg, learned: &learned{}}
	if p.textStart, p.textEnd, err = textRange(cfg.Kernel.Vmlinux); err != nil {
		return nil, userinput.Errorf("%s: %w", cfg.Kernel.Vmlinux, err)
	}
	dir, err := cachedir.Path("guest")
	if err != nil {
		return nil, err
	}
	if p.initramfs, err = init.Initramfs(ctx, dir); err != nil {
		return nil, err
	}
	return p, p.addFiles(ctx)
}

func textRange(vmlinux string) (start, end uint64, err error) {
	file, err := elf.Open(vmlinux)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	text := file.Section(".text")
	if text == nil {
		return 0, 0, errors.New("it has no .text section")
	}
	return text.Addr, text.Addr + text.Size, nil
}

// Single returns a pool of one more VM like these.
func (p *Pool) Single() *Pool {
	single := *p
	single.cfg.Count = 1
	return &single
}

// WithoutSnapshots returns the same pool, but for that each of its VMs boots.
func (p *Pool) WithoutSnapshots() *Pool {
	booting := *p
	booting.cfg.NoSnapshots = true
	return &booting
}

// Count returns the number of VMs.
func (p *Pool) Count() int { return p.cfg.Count }

// Accel returns the accelerator, which is Auto until the first VM has booted.
func (p *Pool) Accel() Accel {
	if choice := p.choice.Load(); choice != nil {
		return choice.Accel
	}
	return Auto
}

// Run implements job.Runner. It fails if the first VM does not boot, or a later one keeps failing to.
func (p *Pool) Run(ctx context.Context, connect func(vm int) job.Client) error {
	group, running := errgroup.WithContext(ctx)
	settled := make(chan struct{})
	group.Go(func() error {
		if accel := p.Accel(); accel != Auto {
			close(settled)
			return p.keepRunning(running, 0, accel, nil, connect(0))
		}
		vm, err := p.first(running)
		if err != nil {
			return err
		}
		close(settled)
		return p.keepRunning(running, 0, vm.accel, vm, connect(0))
	})
	for id := 1; id < p.cfg.Count; id++ {
		// The others wait for the first, so that a kernel that does not boot fails once.
		group.Go(func() error {
			select {
			case <-settled:
				return p.keepRunning(running, id, p.Accel(), nil, connect(id))
			case <-running.Done():
				return nil
			}
		})
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// first returns a VM, and settles the accelerator.
func (p *Pool) first(ctx context.Context) (*booted, error) {
	vm, choice, err := p.bootFirst(ctx)
	if err == nil && p.choice.Swap(&choice) == nil {
		p.cfg.Note("VMs run on " + choice.String())
	}
	return vm, err
}

// keepRunning serves a client with one VM after another, starting with vm if it is not nil.
func (p *Pool) keepRunning(ctx context.Context, id int, accel Accel, vm *booted, client job.Client) error {
	var waiting []*job.Job
	for failures := 0; ctx.Err() == nil; vm = nil {
		var err error
		if vm == nil {
			vm, err = p.fresh(ctx, id, accel)
		}
		if err == nil {
			s := &session{cfg: &p.cfg, vm: vm, client: client, waiting: waiting, quiet: reportQuiet}
			if err = p.setBreakpoints(vm.qemu); err == nil {
				err = s.run(ctx)
			}
			vm.close()
			waiting = s.waiting
		}
		if err == nil {
			failures = 0
		} else if failures++; failures == maxFailedBoots {
			return fmt.Errorf("VM %d failed %d times in a row: %w", id, failures, err)
		}
	}
	if vm != nil {
		vm.close()
	}
	return nil
}
