package vm

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/wire"
)

// RAM above this much is mapped from 4 GB on, past the hole for devices.
const (
	lowRAM      = 2 << 30
	highRAMBase = 4 << 30
)

var kernelParameters = []string{
	"quern.guest=1",
	"console=ttyS0", "earlyprintk=serial", "printk.devkmsg=on", "sysrq_always_enabled",
	// Printing is slow under emulation. The executor raises the level once the boot is over.
	"loglevel=5",
	// With -no-reboot, QEMU exits as soon as a report is complete.
	"oops=panic", "panic=-1",
	// KASAN must stop at its first report. Where it does not, one during the boot must not be its last.
	"kasan.fault=panic", "kasan_multi_shot",
	// The same block has the same address in every boot.
	"nokaslr", "norandmaps",
	// Closing a packet socket or an inotify descriptor waits for a grace period.
	"rcupdate.rcu_expedited=1",
	// A busy host must not make the guest distrust its fast clock or its timer.
	"tsc=reliable", "no_timer_check",
}

// qemu is one QEMU process.
type qemu struct {
	ram     []byte
	console *console
	keys    io.WriteCloser
	process *os.Process
	// exited is closed when the process has ended and its console is read to the end.
	exited chan struct{}
	status *os.ProcessState
}

// FindQEMU returns the path of the QEMU program with the given name.
func FindQEMU(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("QEMU is needed; on Debian and Ubuntu, install qemu-system-x86: %w", err)
	}
	return path, nil
}

func (c *Config) arguments(accel Accel, initramfs string) []string {
	// A plain CPU is the fastest to emulate: no SMAP, and no string instructions that copy by bytes.
	cpu, accelerator := "qemu64", "tcg,thread=multi"
	if accel == KVM {
		cpu, accelerator = "host", "kvm"
	}
	return []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
		"-accel", accelerator, "-cpu", cpu, "-smp", strconv.Itoa(c.CPUs), "-m", strconv.Itoa(c.MemoryMB),
		"-machine", fmt.Sprintf("pc,memory-backend=ram,max-ram-below-4g=%d,smm=off", lowRAM),
		// Reading the ACPI tables of the hot-plug slots would take a quarter of an emulated boot.
		"-global", "PIIX4_PM.acpi-root-pci-hotplug=off", "-global", "PIIX4_PM.acpi-pci-hotplug-with-bridge-support=off",
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=/proc/self/fd/3,share=on", c.MemoryMB),
		// The multiplexer turns an escape on standard input into a break, for SysRq.
		"-chardev", "stdio,id=console,mux=on,signal=off", "-serial", "chardev:console",
		"-kernel", c.Kernel.Image, "-initrd", initramfs,
		"-append", strings.TrimSpace(strings.Join(kernelParameters, " ") + " " + c.Cmdline),
	}
}

func newRAM(size int) (*os.File, []byte, error) {
	fd, err := unix.MemfdCreate("quern-guest-ram", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(fd), "guest RAM")
	var ram []byte
	if err = file.Truncate(int64(size)); err == nil {
		ram, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_ = file.Close() // nothing was written
		return nil, nil, err
	}
	return file, ram, nil
}

func (c *Config) start(accel Accel, initramfs string, con *console) (*qemu, error) {
	file, ram, err := newRAM(c.MemoryMB << 20)
	if err != nil {
		return nil, fmt.Errorf("allocating a VM's memory: %w", err)
	}
	defer file.Close()
	cmd := exec.Command(c.QEMU, c.arguments(accel, initramfs)...)
	cmd.ExtraFiles = []*os.File{file}
	cmd.Stdout, cmd.Stderr = con, con
	// In a group of its own, it does not get the terminal's Ctrl-C before we have stopped.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	con.echo(shellescape.QuoteCommand(cmd.Args))

	q := &qemu{ram: ram, console: con, exited: make(chan struct{})}
	if q.keys, err = cmd.StdinPipe(); err == nil {
		started := make(chan error)
		go q.supervise(cmd, started)
		err = <-started
	}
	if err != nil {
		_ = unix.Munmap(ram) // it is our own mapping
		return nil, fmt.Errorf("starting QEMU: %w", err)
	}
	return q, nil
}

func (q *qemu) supervise(cmd *exec.Cmd, started chan<- error) {
	// The parent-death signal comes when the thread that forked ends, so that must outlive QEMU.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Start()
	q.process = cmd.Process
	started <- err
	if err != nil {
		return
	}
	_ = cmd.Wait() // the status says it all
	q.status = cmd.ProcessState
	q.console.flush()
	close(q.exited)
}

func (q *qemu) hasExited() bool {
	select {
	case <-q.exited:
		return true
	default:
		return false
	}
}

// kill ends the process. Its RAM can still be read.
func (q *qemu) kill() {
	_ = q.process.Kill() // it may have ended already
	<-q.exited
}

func (q *qemu) close() {
	q.kill()
	_ = unix.Munmap(q.ram) // it is our own mapping
}

func (q *qemu) sysRq(key byte) {
	_, _ = q.keys.Write([]byte{0x01, 'b', key}) // a QEMU that has gone has nothing to tell
}

// pageAt returns the page of ram that has a guest-physical frame number.
func pageAt(ram []byte, frame uint32) ([]byte, error) {
	at := uint64(frame) * wire.PageSize
	switch {
	case at >= highRAMBase:
		at -= highRAMBase - lowRAM
	case at >= lowRAM:
		at = uint64(len(ram))
	}
	if frame == 0 || at+wire.PageSize > uint64(len(ram)) {
		return nil, fmt.Errorf("%w: page frame %#x is not in its RAM", wire.ErrGarbled, frame)
	}
	return ram[at : at+wire.PageSize : at+wire.PageSize], nil
}
