package vm_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

const (
	clusterSize = 1 << 16
	// A write waits for the host, which may be busy.
	diskTimeout = 30 * time.Second
)

// qcow2Of returns an image of version 2 whose one cluster of data is raw.
func qcow2Of(raw []byte) []byte {
	const refcountTable, refcounts, l1, l2, data, copied = 1 * clusterSize, 2 * clusterSize, 3 * clusterSize, 4 * clusterSize, 5 * clusterSize, 1 << 63
	be, image := binary.BigEndian, make([]byte, data)
	copy(image, "QFI\xfb\x00\x00\x00\x02")
	// The bits of a cluster, and the sizes of the L1 and refcount tables.
	for at, value := range map[int]uint32{20: 16, 36: 1, 56: 1} {
		be.PutUint32(image[at:], value)
	}
	for at, value := range map[int]uint64{24: clusterSize, 40: l1, 48: refcountTable, refcountTable: refcounts, l1: l2 | copied, l2: data | copied} {
		be.PutUint64(image[at:], value)
	}
	for i := range 6 {
		be.PutUint16(image[refcounts+2*i:], 1)
	}
	return append(image, raw...)
}

// diskWith writes an image that starts with "old", and fails the test if it has changed by the end.
func diskWith(t *testing.T, format func([]byte) []byte) string {
	image := format(append([]byte("old"), make([]byte, clusterSize-3)...))
	path := kerneltest.Write(t, filepath.Join(t.TempDir(), "json:a,snapshot=off b.img"), string(image))
	t.Cleanup(func() {
		if now, err := os.ReadFile(path); err != nil || sha256.Sum256(now) != sha256.Sum256(image) {
			t.Errorf("the image has changed: %v", err)
		}
	})
	return path
}

// The last close of a block device drops its cache, so the second read is from QEMU.
const overwriteDisk = `r0 = open(&AUTO='/dev/vda\x00', 0x2, 0x0)
read(r0, &AUTO=""/3, 0x3) # 'old
close(r0)
r2 = open(&AUTO='/dev/vda\x00', 0x2, 0x0)
write(r2, &AUTO='new', 0x3) # =3
close(r2)
r1 = open(&AUTO='/dev/vda\x00', 0x2, 0x0)
read(r1, &AUTO=""/3, 0x3) # 'new`

func TestModulesDevicesAndADiskInCopiesOfAVM(t *testing.T) {
	t.Parallel()
	cfg := vmtest.Config(t)
	var err error
	if cfg.Modules, err = cfg.Kernel.Modules(t.Context(), []string{"hci-vhci", "../../examples/driver max_size=64"}, nil); err != nil {
		t.Fatal(err)
	}
	cfg.Devices, cfg.Disk = []string{"edu,addr=9"}, diskWith(t, bytes.Clone)
	cfg.ProgramTimeout = diskTimeout
	cfg.Note = func(note string) {
		if strings.Contains(note, "Each VM will boot") {
			t.Error(note)
		}
	}
	notepad := cfg.Modules[len(cfg.Modules)-1]
	table, err := symbols.OpenModule(notepad.File, notepad.Base)
	if err != nil {
		t.Fatal(err)
	}
	m := start(t, cfg)
	var first cover.Set[cover.Block]
	// The first VM boots, the second is saved, and the third is a copy.
	for boot := range 3 {
		m.expect(t, job.Clean, overwriteDisk, func(j *job.Job) { j.Isolation = job.FreshVM })
		r := m.expect(t, job.Clean, `r0 = open(&AUTO='/dev/notepad\x00', 0x2, 0x0)
r1 = open(&AUTO='/sys/module/notepad/parameters/max_size\x00', 0x0, 0x0)
read(r1, &AUTO=""/8, 0x8) # '64
r2 = open(&AUTO='/sys/bus/pci/devices/0000:00:09.0/device\x00', 0x0, 0x0)
read(r2, &AUTO=""/8, 0x8) # '0x11e8
open(&AUTO='/sys/module/bluetooth/initstate\x00', 0x0, 0x0)`)
		blocks := slices.DeleteFunc(cover.Blocks(r.Calls[0].Trace), func(b cover.Block) bool { return b < cover.FirstModule })
		if boot == 0 {
			first = blocks
		}
		if len(blocks) == 0 || !slices.Equal(blocks, first) {
			t.Fatalf("boot %d has the blocks %x, and the first %x", boot, blocks, first)
		}
		for _, b := range blocks {
			if frames := table.Frames(b.PC() - 1); len(frames) == 0 || frames[len(frames)-1].Function != "notepad_open" || frames[len(frames)-1].Line == 0 {
				t.Errorf("block %x is in %v", b, frames)
			}
		}
	}
	if outages := m.takeOutages(); len(outages) != 2 || outages[0].Cause != job.Planned || outages[1].Cause != job.Planned {
		t.Errorf("the outages are %+v", outages)
	}
}

func TestADeviceThatCannotBeCopiedAndAQcow2Disk(t *testing.T) {
	t.Parallel()
	cfg := vmtest.Config(t)
	cfg.Devices, cfg.Disk = []string{"nvme,serial=one,drive=blank"}, diskWith(t, qcow2Of)
	cfg.ProgramTimeout = diskTimeout
	var fellBack atomic.Bool
	cfg.Note = func(note string) { fellBack.CompareAndSwap(false, strings.Contains(note, "Each VM will boot")) }
	m := start(t, cfg)
	for range 2 {
		m.expect(t, job.Clean, overwriteDisk, func(j *job.Job) { j.Isolation = job.FreshVM })
	}
	if outages := m.takeOutages(); len(outages) != 1 || outages[0].Cause != job.Planned || !fellBack.Load() {
		t.Errorf("the outages are %+v; fell back: %t", outages, fellBack.Load())
	}
}

func TestWhatDoesNotLoadIsNamed(t *testing.T) {
	t.Parallel()
	cfg := vmtest.Config(t)
	failure := func(cfg vm.Config, parts ...string) error {
		t.Helper()
		pool, err := vm.NewPool(t.Context(), cfg)
		if err == nil {
			_, err = pool.RunStandalone(t.Context(), vm.Standalone{})
		}
		if !userinput.IsBad(err) || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
			t.Errorf("got %v, want %q", err, parts)
		}
		return err
	}
	unknown := cfg
	unknown.Devices = []string{"no-such-thing"}
	_ = failure(unknown, "QEMU refuses -device no-such-thing")

	modules, err := cfg.Kernel.Modules(t.Context(), []string{"hci_vhci"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	cfg.Modules = modules[len(modules)-1:]
	if err := failure(cfg, "module hci_vhci does not load: it uses a symbol", "Unknown symbol hci_"); !errors.As(err, new(vm.BootError)) {
		t.Errorf("%v is not laid to the kernel", err)
	}
}
