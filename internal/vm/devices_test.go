package vm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// None of these is given to QEMU.
func TestDevicesCannotReachTheHost(t *testing.T) {
	for _, spec := range []string{"edu", "nvme,serial=abc,drive=blank", "e1000,mac=52:54:00:12:34:56,addr=05.0", "qemu-xhci,id=x,p2=4", "usb-kbd,bus=x.0", "edu,dma_mask=0xffff"} {
		if c := (Config{Devices: []string{spec}}); c.checkHardware() != nil || !slices.Contains(c.hardware, spec) {
			t.Errorf("%s: %v", spec, c.checkHardware())
		}
	}
	for _, spec := range []string{
		"", "help", "-netdev", "edu -nic user", `{"driver":"edu"}`, "driver=edu", "edu,driver=1", "edu,", "edu,,id=a", "edu,help", "edu,id=a\nb",
		"e1000,netdev=n", "virtio-9p-pci", "vhost-user-fs-pci", "usb-mtp", "usb-mtp,rootdir=a", "usb-host", "vfio-pci", "vhost-vsock-pci,guest-cid=3",
		"loader", "edu,romfile=a", "pci-serial,chardev=monitor", "ivshmem-plain,memdev=ram", "u2f-passthru", "virtio-input-host-pci", "edu,fd=3",
		"edu,unheard-of=name", "edu,id=../a", "nvme,drive=disk",
	} {
		if c := (Config{Devices: []string{spec}}); !userinput.IsBad(c.checkHardware()) {
			t.Errorf("%q gives %q", spec, c.hardware)
		}
	}
}

func FuzzDevice(f *testing.F) {
	f.Add("nvme,serial=abc,drive=blank")
	f.Fuzz(func(t *testing.T, spec string) {
		if _, err := checkDevice(spec); err == nil && (strings.ContainsAny(spec, "/{ \n") || strings.Contains(spec, ",,") || strings.Contains(spec, "dev=")) {
			t.Errorf("%q is taken", spec)
		}
	})
}

func TestBadDisks(t *testing.T) {
	dir := t.TempDir()
	empty, whole := filepath.Join(dir, "empty"), filepath.Join(dir, "whole")
	if os.WriteFile(empty, nil, 0o644) != nil || os.WriteFile(whole, make([]byte, 512), 0o644) != nil {
		t.Fatal("cannot write the images")
	}
	// A qcow2 header with the offset of a backing file's name.
	backed := filepath.Join(dir, "backed")
	if err := os.WriteFile(backed, append([]byte("QFI\xfb\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x01"), make([]byte, 512)...), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, empty, backed, filepath.Join(dir, "missing")} {
		if err := (&Config{Disk: path}).checkHardware(); !userinput.IsBad(err) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: %v", path, err)
		}
	}
	c := Config{Disk: whole, Kernel: &kernel.Kernel{Config: kernel.Config{"VIRTIO_PCI": "y", "VIRTIO_BLK": "m"}}}
	if err := c.checkHardware(); err != nil || !userinput.IsBad(c.checkDiskDriver()) {
		t.Errorf("a kernel without the driver is taken: %v", err)
	}
	if c.Modules = []kernel.Module{{Name: "virtio_blk"}}; c.checkDiskDriver() != nil {
		t.Error("the driver as a module is refused")
	}
}

func TestBlocksOfModulesAreTheSameInEveryBoot(t *testing.T) {
	const first = cover.FirstModule
	modules := []kernel.Module{{Name: "a", Base: first.PC(), Size: 0x1000}, {Name: "b", Base: first.PC() + 0x1000, Size: 0x2000}}
	for _, at := range [][2]cover.Block{{0x2000_0000, 0x2002_8000}, {first + 0x5000, first}} {
		placed := Placement{"a": at[0].PC(), "b": at[1].PC()}
		mv, end := newMover(cover.Block(0x100).PC(), modules, placed)
		got := mv.moveTrace([]cover.Block{0xff, 0x100, at[0] + 1, at[0] + 0x1000, at[1] + 0x1fff, at[1] + 0x2000})
		if want := []cover.Block{0xff, first + 1, first + 0x2fff}; !slices.Equal(got, want) || end != max(at[0]+0x1000, at[1]+0x2000).PC() {
			t.Errorf("got %x up to %x, want %x", got, end, want)
		}
		if got := placed.Address(modules, first.PC()+0x1004); got != at[1].PC()+4 {
			t.Errorf("a breakpoint goes to %x", got)
		}
	}
}
