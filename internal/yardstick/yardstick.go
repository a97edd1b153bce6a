// Package yardstick holds bugs that are planted in a throw-away kernel to measure the fuzzer.
// Nothing in the engine or the descriptions may know of them.
package yardstick

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/quern-fuzz/quern/internal/cachedir"
	"github.com/quern-fuzz/quern/internal/kernel"
)

var (
	//go:embed planted.patch
	portablePatch []byte
	//go:embed xattr.patch
	xattrPatch []byte
	patch      = slices.Concat(portablePatch, regexp.MustCompile(`(?ms)^--- a/.*`).Find(xattrPatch))
	//go:embed verifier.patch
	verifierPatch []byte
	//go:embed triggers/*.syz
	triggers embed.FS
)

// Bug is one planted bug.
type Bug struct {
	// Name is that of its boot switch.
	Name string
	// Class says what it takes to find it.
	Class string
	// Title is that of its finding.
	Title string
	// Calls is the fewest calls that fire it, over all its programs.
	Calls int
}

// Is reports whether a finding's title is the bug's. Before Linux 6.3, KASAN did not say "slab-" of a use after free.
func (b Bug) Is(title string) bool {
	return title == b.Title || title == strings.Replace(b.Title, "slab-use-after-free", "use-after-free", 1)
}

// Bugs returns the planted bugs. The first is the shallow one.
func Bugs() []Bug {
	return []Bug{
		{"mqueue", "shallow chain of 3", "KASAN: slab-use-after-free Read in do_mq_timedreceive", 3},
		{"bpf", "32-bit magic value", "kernel BUG in queue_stack_map_push_elem", 2},
		{"tty", "two-field magic value", "general protection fault in tty_do_resize", 2},
		{"timerfd", "chain of 5", "WARNING in timerfd_setup_cancel", 5},
		{"shm", "chain of 8", "WARNING: refcount bug in shmctl_do_lock", 8},
		{"af_unix", "matching names", "BUG: sleeping function called from invalid context in unix_stream_connect", 5},
		{"udp", "matching ports", "WARNING in __ip4_datagram_connect", 6},
		{"packet", "error path", "KASAN: invalid-free in packet_mc_add", 2},
		{"pipe", "blocked call", "KASAN: slab-use-after-free Read in pipe_write", 3},
		{"eventfd", "earlier program", "divide error in eventfd_read", 4},
		{"tmpfs", "rarely run code", "UBSAN: array-index-out-of-bounds in shmem_fallocate", 3},
		{"xattr", "rarely run code", "KASAN: slab-out-of-bounds Write in simple_xattr_set", 2},
	}
}

// Triggers returns the shortest programs that fire the bug. They are to be run in order, in one
// boot, each in a fresh worker.
func (b Bug) Triggers() [][]byte {
	// Embedded files cannot fail to read, and a name that is no bug's has none.
	names, _ := fs.Glob(triggers, "triggers/"+b.Name+".*")
	programs := make([][]byte, len(names))
	for i, name := range names {
		programs[i], _ = triggers.ReadFile(name)
	}
	return programs
}

// Cmdline returns the kernel parameters that switch the bugs on.
func Cmdline(bugs ...Bug) string {
	switches := make([]string, len(bugs))
	for i, b := range bugs {
		switches[i] = "planted." + b.Name + "=1"
	}
	return strings.Join(switches, " ")
}

// Spec describes the default kernel with the bugs planted. It writes the patch to the cache.
func Spec() (kernel.Spec, error) { return specWith(patch) }

// VerifierBugs returns those of VerifierSpec. They have no Title, since each can show in several ways.
func VerifierBugs() []Bug {
	return []Bug{
		{Name: "mov32", Class: "a 32-bit move of a constant extends its sign"},
		{Name: "nullable", Class: "arithmetic on a pointer that may be null"},
		{Name: "spill", Class: "a narrow spill makes its neighbours readable"},
		{Name: "backtrack", Class: "a fetching atomic operation is not traced back"},
		{Name: "and32", Class: "a 32-bit AND of known operands keeps old bounds"},
	}
}

// VerifierSpec is Spec for the bugs of the eBPF verifier.
func VerifierSpec() (kernel.Spec, error) { return specWith(verifierPatch) }

func specWith(patch []byte) (kernel.Spec, error) {
	// By content, so that two versions of Quern can share a cache.
	dir, err := cachedir.Path("yardstick", fmt.Sprintf("%.8x", sha256.Sum256(patch)))
	if err != nil {
		return kernel.Spec{}, err
	}
	path := filepath.Join(dir, "planted.patch")
	if old, err := os.ReadFile(path); err != nil || !bytes.Equal(old, patch) {
		if err := renameio.WriteFile(path, patch, 0o644); err != nil {
			return kernel.Spec{}, fmt.Errorf("cannot write the patch of planted bugs: %w", err)
		}
	}
	return kernel.Spec{Patches: []string{path}}, nil
}
