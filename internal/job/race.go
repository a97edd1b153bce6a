package job

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
)

// Site is the place in the kernel's code just after an access's hook: the low half of its address.
type Site uint32

// Address returns the whole address.
func (s Site) Address() uint64 { return cover.KernelBase | uint64(s) }

// NoCall stands for the call of a kernel thread or an interrupt.
const NoCall = -1

// Spot names one access of a run without its address, which differs from run to run.
type Spot struct {
	Site Site `json:"site"`
	// Stack is a hash of the return addresses.
	Stack uint32 `json:"stack"`
	Call  int    `json:"call"`
	// Occurrence is how often the call had been at this site, with this stack, before.
	Occurrence int `json:"occurrence"`
}

// Mode says what is done at the access of a Plan.
type Mode uint8

// The modes.
const (
	// Trace holds nothing, and needs no access.
	Trace Mode = iota
	// Observe holds nothing, but notes the access and its memory's final value.
	Observe
	// PeerFirst holds the access until the peer has come, and has got as far as it can.
	PeerFirst
	// HolderFirst holds the access until the peer has come, and then holds the peer instead.
	HolderFirst
)

var modeNames = []string{"trace", "observe", "peer-first", "holder-first"}

// Plan asks the race runtime to log the accesses of a job's sequences, and perhaps to hold one.
type Plan struct {
	Mode Mode
	Hold Spot
	// Peer is awaited during the hold. Only its site and its call count.
	Peer Spot
	// Gate is a call that starts only once the hold has, or NoCall.
	Gate int
	// The hold lasts at most Limit, and only Grace longer than the peer's sequence does.
	Limit, Grace time.Duration
}

// Kind is a set of facts about an access.
type Kind uint8

// The facts. An access that is no write is a read.
const (
	Write  Kind = 1 << iota
	Marked      // READ_ONCE, an atomic operation or the like
	Free        // a write that ends an object's life
)

// Has reports whether k includes any of some facts.
func (k Kind) Has(facts Kind) bool { return k&facts != 0 }

// Lock is one that a thread holds.
type Lock struct {
	Addr   uint64
	Shared bool
}

// Access is one access to memory.
type Access struct {
	Spot
	Addr   uint64
	Size   uint32
	Thread uint32
	// At counts from the start of the sequences.
	At    time.Duration
	Kind  Kind
	Locks []Lock
}

// Side is one of two accesses that met.
type Side struct {
	Access
	// Value is what the memory held just before the access, if that is of up to 8 bytes.
	Value uint64
	// Task is the thread's name, or "" for an interrupt.
	Task string
	// Frames are return addresses, from the access outwards.
	Frames []Site
	Held   []HeldLock
}

// HeldLock describes a Lock.
type HeldLock struct {
	Name   string
	Taken  Site
	Shared bool
}

// AccessLog is what the race runtime saw of a job.
type AccessLog struct {
	// Accesses are in the order in which they were made.
	Accesses []Access
	// Dropped found the log full. Thinned were at a site that their call had run many times.
	Dropped, Thinned int
	// Held is nil unless the plan's access was reached. Met are those that came to its memory during the hold.
	Held *Side
	Met  []Side
	// Excluded is set if the hold ended because another thread wanted a lock of the holder's.
	Excluded bool
	// Final is the value of the held access's memory after the calls, unless that was freed.
	Final *uint64
	// Sampled are the races that KCSAN saw, on a kernel where it runs instead.
	Sampled [][2]Site
}

// SequenceOf returns the index of a call's sequence, or -1 for the set-up and for NoCall.
func (j *Job) SequenceOf(call int) int {
	first := len(j.Prog.Calls)
	for i, s := range slices.Backward(j.Sequences) {
		if first -= s.Calls; call >= first {
			return i
		}
	}
	return -1
}

// Span returns the first call of a sequence, and the one after its last. The set-up is sequence -1.
func (j *Job) Span(sequence int) (first, end int) {
	end = len(j.Prog.Calls)
	for _, s := range j.Sequences[sequence+1:] {
		end -= s.Calls
	}
	if sequence < 0 {
		return 0, end
	}
	return end - j.Sequences[sequence].Calls, end
}

const (
	holdFormat = "%d:%#x:%#x:%d"
	peerFormat = "%d:%#x"
)

func (p *Plan) appendOptions(text []byte) []byte {
	if text = append(append(text, " race="...), modeNames[p.Mode]...); p.Mode == Trace {
		return text
	}
	return fmt.Appendf(text, " hold="+holdFormat+" peer="+peerFormat+" gate=%d limit=%dus grace=%dus",
		p.Hold.Call, p.Hold.Site, p.Hold.Stack, p.Hold.Occurrence, p.Peer.Call, p.Peer.Site, p.Gate, p.Limit.Microseconds(), p.Grace.Microseconds())
}

func (p *Plan) readOption(key, value string) (err error) {
	switch key {
	case "race":
		mode := slices.Index(modeNames, value)
		if mode < 0 {
			return errors.New("want one of " + strings.Join(modeNames, ", "))
		}
		p.Mode = Mode(mode)
	case "hold":
		_, err = fmt.Sscanf(value, "%d:%v:%v:%d", &p.Hold.Call, &p.Hold.Site, &p.Hold.Stack, &p.Hold.Occurrence)
	case "peer":
		_, err = fmt.Sscanf(value, "%d:%v", &p.Peer.Call, &p.Peer.Site)
	case "gate":
		_, err = fmt.Sscan(value, &p.Gate)
	case "limit":
		p.Limit, err = time.ParseDuration(value)
	case "grace":
		p.Grace, err = time.ParseDuration(value)
	}
	return err
}

// Volume is a file system that a VM mounts at /mnt/TYPE as it boots.
type Volume struct {
	Type   string `json:"type" toml:"type"`
	SizeMB int    `json:"size_mb" toml:"size_mb"`
	// Mkfs are the arguments of mkfs.TYPE, before the image.
	Mkfs []string `json:"mkfs" toml:"mkfs"`
	// Options are those of the mount.
	Options string `json:"options" toml:"options"`
}

// The limits of volumes, which are those of the race profile's RAM disks.
const (
	MaxVolumes  = 8
	MaxVolumeMB = 512
)

var (
	volumeType = regexp.MustCompile(`^[a-z][a-z0-9]{0,14}$`)
	volumeWord = regexp.MustCompile(`^[\w=,^:+-]{0,200}$`)
)

// Check fails for a volume that cannot be made. No argument can name a file of the host's.
func (v Volume) Check() error {
	switch bad := slices.IndexFunc(v.Mkfs, func(arg string) bool { return !volumeWord.MatchString(arg) }); {
	case !volumeType.MatchString(v.Type):
		return fmt.Errorf("%.40q is no type of file system, such as xfs", v.Type)
	case v.SizeMB < 1 || v.SizeMB > MaxVolumeMB:
		return fmt.Errorf("a volume has 1 to %d MB, not %d", MaxVolumeMB, v.SizeMB)
	case bad >= 0:
		return fmt.Errorf("%.40q is not an argument for mkfs in letters, digits and = , ^ : + - _", v.Mkfs[bad])
	case !volumeWord.MatchString(v.Options):
		return fmt.Errorf("%.40q is not a list of mount options", v.Options)
	}
	return nil
}

// Equal reports whether both are made and mounted alike.
func (v Volume) Equal(o Volume) bool {
	return v.Type == o.Type && v.SizeMB == o.SizeMB && v.Options == o.Options && slices.Equal(v.Mkfs, o.Mkfs)
}
