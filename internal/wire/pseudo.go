package wire

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// lacking says why the executor does not have some pseudo-calls, by the start of their names.
var lacking = [][2]string{
	{"syz_usb", "the executor emulates no USB device"},
	{"syz_kvm_", "the executor sets up no KVM guest"},
	{"syz_80211_", "the executor sets up no simulated Wi-Fi"},
	{"syz_fuse_", "the executor runs no FUSE server"},
	{"syz_ublk_", "the executor runs no ublk server"},
	{"syz_execute_func", "the executor runs no generated machine code"},
	{"syz_pkey_set", "it could lock the executor out of its own memory"},
	{"syz_btf_id_by_name", "the executor does not read the kernel's BTF"},
	{"syz_socket_connect_nvme_tcp", "the executor sets up no NVMe target"},
	{"syz_kfuzztest_run", "the executor does not drive KFuzzTest"},
	{"", "the executor does not have this pseudo-call"},
}

// CanRun returns why the executor cannot make a call, or nil.
func CanRun(c *syzlang.Call) error {
	ours, has := guest.PseudoCalls()[c.Base]
	switch {
	case c.Pseudo && !has:
		return errors.New(lacking[slices.IndexFunc(lacking, func(l [2]string) bool { return strings.HasPrefix(c.Base, l[0]) })][1])
	case c.Pseudo && len(c.Args) < ours.Arguments:
		return fmt.Errorf("the executor's pseudo-call takes %d arguments; are the descriptions old?", ours.Arguments)
	case c.Pseudo && len(c.Args) > maxArgs:
		return fmt.Errorf("a pseudo-call has at most %d arguments", maxArgs)
	case !c.Pseudo && len(c.Args) > registers:
		return fmt.Errorf("a system call has at most %d arguments", registers)
	}
	return nil
}

func numberOf(c *syzlang.Call) uint32 {
	if c.Pseudo {
		return firstPseudo + uint32(guest.PseudoCalls()[c.Base].Index)
	}
	return uint32(c.Number)
}

// defers reports whether a kernel thread does the call's work.
func defers(c *syzlang.Call) bool { return c.Attrs.RemoteCover || c.Base == "syz_emit_vhci" }

// setupTime is what a job gets on top for the Bluetooth controller, which its worker may have to make.
func setupTime(c *syzlang.Call) time.Duration {
	if c.Base == "syz_emit_vhci" || c.Base == "syz_init_net_socket" {
		return 3 * time.Second
	}
	return 0
}

// DevicesIn returns a bit for each of guest.Devices that a value names.
func DevicesIn(a prog.Arg, at prog.Place) (devices uint64) {
	const ifNameSize = 16
	d, ok := a.(*prog.Data)
	// Squashing has made one blob of a struct and the names in it.
	squashed := ok && at.Base != nil && at.Base.Squashed()
	if !ok || !squashed && (len(d.Bytes) > ifNameSize || d.Of.Kind == syzlang.Blob) {
		return 0
	}
	whole, _, _ := bytes.Cut(d.Bytes, []byte{0})
	for i, name := range guest.Devices() {
		if string(whole) == name || squashed && bytes.Contains(d.Bytes, []byte(name+"\x00")) {
			devices |= 1 << i
		}
	}
	return devices
}

// ImageOf returns the compressed image that an argument of a pseudo-call points to, or nil.
func ImageOf(c *prog.Call, a prog.Arg) *prog.Data {
	if ptr, ok := a.(*prog.Pointer); ok && c.Desc.Pseudo && slices.Contains(c.Args, a) {
		if d, ok := ptr.Elem.(*prog.Data); ok && d.Of.Kind == syzlang.CompressedImage && len(d.Bytes) > 0 {
			return d
		}
	}
	return nil
}

// Pieces turns a compressed image into what unpack_image takes. Inflating it in an emulated guest
// would take longer than mounting it.
func Pieces(compressed []byte) ([]byte, error) {
	image, err := prog.Inflate(compressed)
	if err != nil {
		return nil, err
	}
	// Each piece costs the guest a call, so short gaps are sent along.
	const grain, shortGap = 64, 256
	var zeros [grain]byte
	var pieces []byte
	start, end := 0, 0
	flush := func() {
		if end > start {
			pieces = append(le.AppendUint32(le.AppendUint32(pieces, uint32(start)), uint32(end-start)), image[start:end]...)
		}
	}
	for at := 0; at < len(image); at += grain {
		chunk := image[at:min(at+grain, len(image))]
		if bytes.Equal(chunk, zeros[:len(chunk)]) {
			continue
		}
		if at-end > shortGap {
			flush()
			start = at
		}
		end = at + len(chunk)
	}
	flush()
	return le.AppendUint64(pieces, uint64(len(image))), nil
}

// An input's image is the same in most of its mutants, and may unpack to a hundred megabytes.
var unpacked struct {
	sync.Mutex
	pieces map[string][]byte
	bytes  int
}

const maxUnpacked = 16 << 20

func cachedPieces(compressed []byte) ([]byte, error) {
	unpacked.Lock()
	pieces, ok := unpacked.pieces[string(compressed)]
	unpacked.Unlock()
	if ok {
		return pieces, nil
	}
	pieces, err := Pieces(compressed)
	if err != nil {
		return nil, err
	}
	unpacked.Lock()
	defer unpacked.Unlock()
	if unpacked.bytes += len(compressed) + len(pieces); unpacked.pieces == nil || unpacked.bytes > maxUnpacked {
		unpacked.pieces, unpacked.bytes = map[string][]byte{}, len(compressed)+len(pieces)
	}
	unpacked.pieces[string(compressed)] = pieces
	return pieces, nil
}

// image adds the op that hands argument number i its image.
func (e *Encoded) image(i int, d *prog.Data) error {
	pieces, err := cachedPieces(d.Bytes)
	if err != nil {
		return err
	}
	if len(e.Bytes)+len(pieces) > MaxJobSize {
		return errTooLarge
	}
	e.op(opImage, 0, 0, uint64(i), uint64(len(pieces)))
	at := e.extend(len(pieces))
	copy(e.Bytes[at:], pieces)
	return nil
}
