// Package trial puts an eBPF program to a kernel in a VM: it makes the job, and reads its result.
package trial

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"testing/fstest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Trial is a program and what to do with it.
type Trial struct {
	Program *isa.Program
	// LogLevel is the verifier's: 1 for the path to a rejection, 2 for every path.
	LogLevel int
	JIT      bool
	// Scene, if set, is what to run the program on if it is accepted.
	Scene *interp.Scene
	// Patient gives the verifier more time and its log more room.
	Patient bool
}

// Reply is what the kernel did.
type Reply struct {
	// Errno is 0 if the verifier accepted the program.
	Errno syscall.Errno
	Log   string
	// LogCut says that the log did not fit, and so is of a lower level or has lost its start.
	LogCut bool
	// If Ran, Result is the low half of r0, and JIT says whether the program was compiled.
	Ran, JIT bool
	Result   uint32
	Trace    []cover.Block
	Elapsed  time.Duration
}

// Accepted reports the verifier's verdict.
func (r *Reply) Accepted() bool { return r.Errno == 0 }

// ErrNoVerdict says that the verifier took too long, or that the VM went down.
var ErrNoVerdict = errors.New("the verifier gave no verdict")

const description = `
syz_bpf_trial(trial ptr[in, array[int8]], reply ptr[out, array[int8]], size len[reply]) (timeout[1000], prog_timeout[1000])
syz_bpf_trial$patient(trial ptr[in, array[int8]], reply ptr[out, array[int8]], size len[reply]) (timeout[30000], prog_timeout[30000])
`

var target = sync.OnceValue(func() *syzlang.Target {
	t, err := syzlang.Load(syzlang.Source{Name: "trial", FS: fstest.MapFS{"trial.txt": {Data: []byte(description)}}})
	if err != nil {
		panic(err) // it is a constant
	}
	return t
})

// The structures of pseudo_bpf.h.
type (
	header struct {
		Capabilities                               uint64
		Type, Flags, LogLevel, JIT                 uint32
		InsnsAt, InsnCount                         uint32
		FrameAt, FrameSize, ContextAt, ContextSize uint32
		MapCount, _                                uint32
	}
	mapHeader struct {
		Type, Key, Value, Entries, Flags uint32
		BTFAt, BTFSize, BTFKey, BTFValue uint32
		KeyAt, ValueAt, Frozen           uint32
	}
	replyHeader struct{ LoadError, LogCut, LogSize, RunError, Result, Jitted uint32 }
)

// Capabilities returns those of a privilege, a bit for each. The types that attach to devices need
// CAP_NET_ADMIN too, which the verifier does not look at.
func Capabilities(p *isa.Program) uint64 {
	const bpf = 1<<unix.CAP_BPF | 1<<unix.CAP_NET_ADMIN
	return [...]uint64{0, bpf, bpf | 1<<unix.CAP_PERFMON, ^uint64(0)}[p.Privilege]
}

func flagsOf(p *isa.Program) uint32 {
	if p.Checkpoints {
		return unix.BPF_F_TEST_STATE_FREQ
	}
	return 0
}

func (t Trial) encode() ([]byte, error) {
	p := t.Program
	h := header{Capabilities: Capabilities(p), Type: p.Type.Number(), Flags: flagsOf(p), LogLevel: uint32(t.LogLevel),
		InsnCount: uint32(len(p.Insns)), MapCount: uint32(len(p.Maps))}
	maps := make([]mapHeader, len(p.Maps))
	blob := make([]byte, binary.Size(h)+binary.Size(maps))
	add := func(content []byte) (at, size uint32) {
		if len(content) == 0 {
			return 0, 0
		}
		blob = append(blob, make([]byte, -len(blob)&7)...)
		blob = append(blob, content...)
		return uint32(len(blob) - len(content)), uint32(len(content))
	}
	if h.InsnsAt, _ = add(isa.Encode(p.Insns)); t.JIT {
		h.JIT = 1
	}
	if t.Scene != nil {
		h.FrameAt, h.FrameSize = add(t.Scene.Frame)
		h.ContextAt, h.ContextSize = add(t.Context())
	}
	for i, m := range p.Maps {
		if m.Kind == isa.Other {
			return nil, fmt.Errorf("the map %s is of a kind that Quern cannot make", isa.MapName(i))
		}
		mh := &maps[i]
		*mh = mapHeader{Type: m.Kind.Number(), Key: m.Key, Value: m.Value, Entries: m.Entries, Flags: mapFlags(m)}
		if m.HasLock {
			mh.BTFAt, mh.BTFSize = add(LockBTF(m))
			mh.BTFKey, mh.BTFValue = BTFKey, BTFValue
		}
		if value := t.FirstValue(m); value != nil {
			mh.KeyAt, _ = add(make([]byte, m.Key))
			mh.ValueAt, _ = add(value)
		}
		if m.Frozen != "" {
			mh.Frozen = 1
		}
	}
	n, err := binary.Encode(blob, binary.LittleEndian, h)
	if err == nil {
		_, err = binary.Encode(blob[n:], binary.LittleEndian, maps)
	}
	return blob, err
}

func mapFlags(m isa.Map) (flags uint32) {
	if m.ReadOnly {
		flags |= isa.ReadOnlyFlag
	}
	if m.WriteOnly {
		flags |= isa.WriteOnlyFlag
	}
	return flags
}

// Context returns what a run on the Scene is given as its context.
func (t Trial) Context() []byte {
	if t.Program.Type == isa.XDP {
		return nil
	}
	return t.Scene.Context[:]
}

// FirstValue returns what a map gets under the key 0, if anything.
func (t Trial) FirstValue(m isa.Map) []byte {
	switch {
	case m.Frozen != "":
		return []byte(m.Frozen)
	case t.Scene == nil || m.Kind != isa.Array && m.Kind != isa.Hash:
		return nil
	}
	value := make([]byte, m.Value)
	copy(value, t.Scene.Value)
	return value
}

func (t Trial) job() (*job.Job, error) {
	request, err := t.encode()
	if err != nil {
		return nil, err
	}
	desc, room := target().Call("syz_bpf_trial"), uint64(48<<10)
	if t.Patient {
		desc, room = target().Call("syz_bpf_trial$patient"), 384<<10
	}
	if t.LogLevel == 0 {
		room = 0
	}
	room += uint64(binary.Size(replyHeader{}))
	pointer := func(arg int, addr uint64, data prog.Data) prog.Arg {
		ptr := desc.Args[arg].Type.(*syzlang.Ptr)
		data.Of = ptr.Elem.(*syzlang.Buffer)
		return &prog.Pointer{Of: ptr, Addr: addr, Elem: &data}
	}
	call := &prog.Call{Desc: desc, Args: []prog.Arg{
		pointer(0, 0, prog.Data{Bytes: request}),
		pointer(1, uint64(len(request)+7)&^7, prog.Data{OutLen: room}),
		&prog.Int{Of: desc.Args[2].Type.(syzlang.ScalarType), Val: room},
	}}
	return &job.Job{Prog: &prog.Prog{Target: target(), Calls: []*prog.Call{call}}, KeepOutput: true, Origin: "bpf"}, nil
}

// Run has a VM make the trial.
func (t Trial) Run(ctx context.Context, vms job.Executor) (*Reply, error) {
	j, err := t.job()
	if err != nil {
		return nil, err
	}
	result, err := vms.Execute(ctx, j)
	if err != nil {
		return nil, err
	}
	if result.Ending == job.Invalid {
		return nil, fmt.Errorf("the program cannot be sent to a VM: %w", result.Err)
	}
	if result.Ending > job.Retired || !result.Calls[0].Status.Has(job.Returned) {
		return nil, fmt.Errorf("%w: the job %s", ErrNoVerdict, result.Ending)
	}
	call := result.Calls[0]
	if call.Errno != 0 {
		return nil, fmt.Errorf("%w: a map cannot be made: %w", ErrNoVerdict, call.Errno)
	}
	var h replyHeader
	output := call.Output[0]
	n, err := binary.Decode(output, binary.LittleEndian, &h)
	// A signal makes the verifier give up with EAGAIN.
	if errno := syscall.Errno(h.LoadError); err != nil || int(h.LogSize) > len(output)-n || errno == syscall.EAGAIN || errno == syscall.ENOMEM {
		return nil, fmt.Errorf("%w: it was interrupted", ErrNoVerdict)
	}
	return &Reply{Errno: syscall.Errno(h.LoadError), Log: string(output[n:][:h.LogSize]), LogCut: h.LogCut != 0,
		Ran: t.Scene != nil && h.LoadError == 0 && h.RunError == 0, JIT: h.Jitted != 0, Result: h.Result,
		Trace: call.Trace, Elapsed: result.Elapsed}, nil
}

// Probe fails unless the VMs can load a small program, and its log can be read.
func Probe(ctx context.Context, vms job.Executor) error {
	p, err := vlog.Probe()
	if err != nil {
		return err
	}
	reply, err := Trial{Program: p, LogLevel: 2, Patient: true}.Run(ctx, vms)
	if err != nil {
		return err
	} else if !reply.Accepted() {
		return fmt.Errorf("the kernel loads no eBPF program: %w; it needs CONFIG_BPF_SYSCALL, and the sandbox none", reply.Errno)
	}
	return vlog.CheckProbe(p, reply.Log)
}
