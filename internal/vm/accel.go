package vm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/cachedir"
)

// Choice is an accelerator and the reason for it.
type Choice struct {
	Accel  Accel
	Reason string
}

func (c Choice) String() string {
	if c.Accel == KVM {
		return "KVM (" + c.Reason + ")"
	}
	return "emulation (" + c.Reason + ")"
}

var (
	kvmWorks = Choice{KVM, "a guest boots on it"}
	kvmFails = Choice{Emulated, "/dev/kvm opens, but a guest does not boot on it as fast as without"}
)

// KnownAccel returns what Auto means on this host. The choice is Auto if only a boot can tell.
func KnownAccel(qemuPath string) Choice {
	if err := unix.Access("/dev/kvm", unix.R_OK|unix.W_OK); err != nil {
		return Choice{Emulated, "/dev/kvm: " + err.Error()}
	}
	if path, err := accelFile(qemuPath); err == nil {
		remembered, _ := os.ReadFile(path) // without it, we ask again
		for _, choice := range []Choice{kvmWorks, kvmFails} {
			if string(remembered) == string(choice.Accel) {
				return choice
			}
		}
	}
	return Choice{Accel: Auto}
}

// The answer holds until the host, its kernel or QEMU changes.
func accelFile(qemuPath string) (string, error) {
	var host unix.Utsname
	if err := unix.Uname(&host); err != nil {
		return "", err
	}
	program, err := os.Stat(qemuPath)
	if err != nil {
		return "", err
	}
	dir, err := cachedir.Path("accelerator")
	key := sha256.Sum256(fmt.Append(nil, host, qemuPath, program.Size(), program.ModTime().Unix()))
	return filepath.Join(dir, fmt.Sprintf("%x", key[:8])), err
}

// bootFirst settles the accelerator. That /dev/kvm opens proves nothing under some hypervisors, so
// both kinds of VM are started and the first that is ready wins: where KVM works it is far ahead,
// and where it does not, no time is lost waiting for it.
func (p *Pool) bootFirst(ctx context.Context) (*booted, Choice, error) {
	choice := Choice{p.cfg.Accel, "as configured"}
	if choice.Accel == Auto {
		choice = KnownAccel(p.cfg.QEMU)
	}
	if choice.Accel != Auto {
		vm, err := p.boot(ctx, 0, choice.Accel)
		return vm, choice, err
	}

	racing, stop := context.WithCancel(ctx)
	defer stop()
	accelerated := make(chan *booted)
	go func() {
		vm, err := p.boot(racing, 0, KVM)
		if err == nil {
			stop()
		}
		accelerated <- vm
	}()
	vm, err := p.boot(racing, 0, Emulated)
	stop()
	choice = kvmFails
	if winner := <-accelerated; winner != nil {
		if vm != nil {
			vm.close()
		}
		vm, choice, err = winner, kvmWorks, nil
	}
	if err != nil {
		return nil, choice, err
	}
	if path, err := accelFile(p.cfg.QEMU); err == nil {
		_ = os.WriteFile(path, []byte(choice.Accel), 0o644) // if not, the next run asks again
	}
	return vm, choice, nil
}
