package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var le = binary.LittleEndian

// Limits are what a VM allows a job.
type Limits struct {
	CPUs    int
	Timeout time.Duration
	// Race is set if the kernel has the race runtime.
	Race    bool
	Volumes []string
}

// Encoded is a job as the executor reads it: a header, room for the results, the calls, and each
// call's ops. Its memory is reused by the next Encode.
type Encoded struct {
	Bytes []byte
	// Timeout is the job's own, which some calls extend.
	Timeout time.Duration

	job      *job.Job
	captures []capture
	vars     []prog.Var
	devices  uint64
	// Scratch space for one call.
	regions []region
	refs    []reference
}

// A capture is where in Bytes the guest puts a call's output.
type capture struct{ call, at, size int }

// A region is the memory behind one pointer.
type region struct {
	ptr *prog.Pointer
	dir syzlang.Dir
	// Where in Bytes its content is, or zero if the kernel only writes it.
	at   int
	size uint64
}

// A reference is a resource in memory that is, or becomes, a variable.
type reference struct {
	res  *prog.Res
	addr uint64
}

// Encode replaces e with j.
func (e *Encoded) Encode(j *job.Job, limits Limits) error {
	calls := j.Prog.Calls
	if len(calls) > prog.MaxCalls {
		return fmt.Errorf("the program has more than %d calls", prog.MaxCalls)
	}
	e.job, e.Bytes, e.captures, e.vars = j, e.Bytes[:0], e.captures[:0], e.vars[:0]
	e.devices = 0
	callsAt := jobSize + len(calls)*resultSize
	e.extend(callsAt + len(calls)*callSize)
	var extra time.Duration
	for i, c := range calls {
		if err := e.call(i, callsAt+i*callSize); err != nil {
			return fmt.Errorf("call %d (%s): %w", i+1, c.Desc.Name, err)
		}
		extra = max(extra, c.Desc.Attrs.ProgTimeout, c.Desc.Attrs.Timeout, setupTime(c.Desc))
	}
	if len(e.vars) > maxVars {
		return fmt.Errorf("the program has more than %d variables", maxVars)
	}
	e.Timeout = limits.Timeout + extra
	e.header(callsAt)
	if err := e.sequences(limits.CPUs); err != nil {
		return err
	}
	if err := e.racePlan(limits); err != nil {
		return err
	}
	le.PutUint32(e.Bytes[jobTimeout:], uint32(e.Timeout.Milliseconds()))
	for _, o := range j.Schedule {
		if o.First == o.Second || min(o.First, o.Second) < 0 || max(o.First, o.Second) >= len(calls) {
			return fmt.Errorf("the schedule orders calls %d and %d of %d", o.First, o.Second, len(calls))
		}
		le.PutUint16(e.Bytes[callsAt+o.Second*callSize+callAfter:], uint16(o.First))
	}
	return nil
}

func (e *Encoded) header(callsAt int) {
	j, b := e.job, e.Bytes
	if j.Isolation != job.AnyWorker {
		le.PutUint32(b[jobFlags:], flagFresh)
	}
	credentials := job.Credentials{Capabilities: math.MaxUint64}
	if j.Credentials != nil {
		credentials = *j.Credentials
	}
	le.PutUint32(b[jobCollect:], uint32(j.Collect))
	le.PutUint32(b[jobSeed:], j.Seed)
	le.PutUint32(b[jobUID:], credentials.UID)
	le.PutUint32(b[jobGID:], credentials.GID)
	le.PutUint64(b[jobCapabilities:], credentials.Capabilities)
	le.PutUint16(b[jobCalls:], uint16(len(j.Prog.Calls)))
	le.PutUint16(b[jobVars:], uint16(len(e.vars)))
	le.PutUint32(b[jobResultsAt:], jobSize)
	le.PutUint32(b[jobCallsAt:], uint32(callsAt))
	le.PutUint64(b[jobDevices:], e.devices)
	le.PutUint32(b[jobTotalSize:], uint32(len(b)))
}

func (e *Encoded) sequences(cpus int) error {
	total := len(e.job.Prog.Calls)
	sequences := e.job.Sequences
	if len(sequences) == 0 {
		sequences = []job.Sequence{{Calls: total}}
	}
	if len(sequences) > MaxSequences {
		return fmt.Errorf("a job has at most %d sequences", MaxSequences)
	}
	end, apart := total, len(sequences) > 1
	for i, s := range slices.Backward(sequences) {
		if s.Calls < 0 || s.Calls > end {
			return fmt.Errorf("the sequences have more than the program's %d calls", total)
		}
		if s.CPU < 0 || s.CPU >= cpus {
			return fmt.Errorf("a sequence wants CPU %d of a VM that has %d", s.CPU, cpus)
		}
		shares := slices.ContainsFunc(sequences[:i], func(o job.Sequence) bool { return o.CPU == s.CPU })
		apart = apart && !shares && s.Calls > 0
		at := e.Bytes[jobSequence+i*sequenceSize:]
		le.PutUint16(at, uint16(end-s.Calls))
		le.PutUint16(at[2:], uint16(end))
		le.PutUint16(at[4:], uint16(s.CPU))
		end -= s.Calls
	}
	le.PutUint16(e.Bytes[jobSetupCalls:], uint16(end))
	le.PutUint16(e.Bytes[jobSequences:], uint16(len(sequences)))
	if apart {
		e.Bytes[jobFlags] |= flagBarrier
	}
	return nil
}

func (e *Encoded) call(index, at int) error {
	c := e.job.Prog.Calls[index]
	if err := CanRun(c.Desc); err != nil {
		return err
	}
	opsAt := len(e.Bytes)
	before, err := e.opsBefore(c)
	if err != nil {
		return err
	}
	after, err := e.opsAfter(index)
	if err != nil {
		return err
	}
	retVar := uint16(none)
	if c.Ret != prog.NoVar {
		retVar = e.slot(c.Ret)
	}
	b := e.Bytes[at:]
	for i, a := range c.Args {
		le.PutUint64(b[8*i:], inRegister(a))
	}
	le.PutUint32(b[callNumber:], numberOf(c.Desc))
	le.PutUint32(b[callOpsAt:], uint32(opsAt))
	le.PutUint32(b[callOpsBefore:], uint32(before))
	le.PutUint32(b[callOpsAfter:], uint32(after))
	le.PutUint16(b[callRetVar:], retVar)
	le.PutUint16(b[callAfter:], none)
	le.PutUint16(b[callFailNth:], clamp16(int64(c.Props.FailNth)))
	le.PutUint16(b[callRerun:], clamp16(int64(c.Props.Rerun)))
	// In a group, a call that waits is better woken by another than sat out.
	if e.job.Race == nil {
		le.PutUint16(b[callPatience:], clamp16(c.Desc.Attrs.Timeout.Milliseconds()))
	}
	if c.Props.Async {
		b[callAsync] = 1
	}
	if defers(c.Desc) {
		b[callRemote] = 1
	}
	return nil
}

func clamp16(n int64) uint16 { return uint16(min(max(n, 0), math.MaxUint16)) }

var errTooLarge = fmt.Errorf("the program's data is larger than the limit of %d bytes", MaxJobSize)

// opsBefore writes each pointee whole, with defaults for resources, and then the ops that put
// variables over those.
func (e *Encoded) opsBefore(c *prog.Call) (int, error) {
	e.regions, e.refs = e.regions[:0], e.refs[:0]
	var err error
	var sums bool
	count := 0
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		if err != nil {
			return false
		}
		if d := ImageOf(c, a); d != nil {
			err = e.image(slices.Index(c.Args, a), d)
			count++
			return false
		}
		e.devices |= DevicesIn(a, at)
		if at.Base != nil {
			sums = e.store(a, at) || sums
		}
		if ptr, ok := a.(*prog.Pointer); ok && ptr.Elem != nil {
			err = e.addRegion(ptr)
		}
		return err == nil
	})
	if err != nil {
		return 0, err
	}
	if sums {
		e.fillChecksums(c)
	}
	count += len(e.regions)
	for _, ref := range e.refs {
		if ref.res.Use != prog.NoVar {
			e.useVar(opVarToMem, ref.res, ref.addr)
			count++
		}
	}
	for i, a := range c.Args {
		if res, ok := registerValue(a).(*prog.Res); ok && res.Use != prog.NoVar {
			e.useVar(opVarToArg, res, uint64(i))
			count++
		}
	}
	return count, nil
}

func (e *Encoded) addRegion(ptr *prog.Pointer) error {
	r := region{ptr: ptr, dir: ptr.Of.(*syzlang.Ptr).Dir, size: ptr.Elem.Size()}
	if ptr.Addr > prog.DataSize || r.size > prog.DataSize-ptr.Addr {
		return errors.New("a pointer leads outside the data area")
	}
	// Anything else that is written by the kernel may still hold inputs and pointers.
	if _, plain := ptr.Elem.(*prog.Data); plain && r.dir == syzlang.Out {
		e.op(opReserve, 0, 0, ptr.Addr, r.size)
	} else {
		if len(e.Bytes)+int(r.size) > MaxJobSize {
			return errTooLarge
		}
		e.op(opWrite, 0, 0, ptr.Addr, r.size)
		r.at = e.extend(int(r.size))
	}
	e.regions = append(e.regions, r)
	return nil
}

func (e *Encoded) opsAfter(index int) (int, error) {
	count := 0
	for _, ref := range e.refs {
		if t := ref.res.Of; ref.res.Def != prog.NoVar && t.Format <= syzlang.BigEndian {
			e.op(opMemToVar, t.Format, e.slot(ref.res.Def), ref.addr, t.Size)
			count++
		}
	}
	for _, r := range e.regions {
		if !e.job.KeepOutput || r.dir == syzlang.In {
			continue
		}
		if len(e.Bytes)+int(r.size) > MaxJobSize {
			return 0, errTooLarge
		}
		e.op(opCapture, 0, 0, r.ptr.Addr, r.size)
		e.captures = append(e.captures, capture{index, e.extend(int(r.size)), int(r.size)})
		count++
	}
	if len(e.Bytes) > MaxJobSize {
		return 0, errTooLarge
	}
	return count, nil
}

func (e *Encoded) useVar(kind opKind, res *prog.Res, addr uint64) {
	e.op(kind, res.Of.Format, e.slot(res.Use), addr, res.Of.Size)
	e.Bytes = le.AppendUint64(le.AppendUint64(e.Bytes, res.Div), res.Add)
}

func (e *Encoded) op(kind opKind, format syzlang.Format, slot uint16, addr, size uint64) {
	at := e.extend(opSize)
	b := e.Bytes[at:]
	b[0], b[1] = byte(kind), byte(format)
	le.PutUint16(b[2:], slot)
	le.PutUint32(b[4:], uint32(addr))
	le.PutUint32(b[8:], uint32(size))
}

// slot numbers the variables densely. Programs have few, so a search beats a map.
func (e *Encoded) slot(v prog.Var) uint16 {
	i := slices.Index(e.vars, v)
	if i < 0 {
		i, e.vars = len(e.vars), append(e.vars, v)
	}
	return uint16(i)
}

// extend appends size zero bytes, padded to a whole word, and returns where they start.
func (e *Encoded) extend(size int) int {
	at := len(e.Bytes)
	e.Bytes = append(e.Bytes, make([]byte, (size+7)&^7)...)
	return at
}
