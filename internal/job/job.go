// Package job is the one interface through which everything runs: a Runner takes jobs from its
// clients and gives them results. It does no I/O.
package job

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/prog"
)

// Job is a program and how to run it. Neither may change once a Runner has it.
type Job struct {
	Prog *prog.Prog
	// Sequences, if there are any, are the last calls of the program, one sequence after another.
	// They start together when the calls before them, the set-up, are done.
	Sequences []Sequence
	Schedule  []Order
	// Race, if set, needs a kernel with the race runtime.
	Race *Plan
	// Volume is the type of the VM's volume that the program works in, or "" for the usual tmpfs.
	Volume string
	// Credentials are those of root if nil.
	Credentials *Credentials
	Collect     Collect
	// KeepOutput asks for the bytes that the kernel writes.
	KeepOutput bool
	Isolation  Isolation
	// Seed decides where colliding calls preempt each other.
	Seed uint32
	// Origin names what made the job.
	Origin string
	// Tail is how many of the last calls are a new input, in a job whose others are not.
	Tail int
	// Joins has the first call of each part, in a job that is several programs run as one to save time.
	Joins []int
	// Done, if set, is called by the client with the result, which it may not keep.
	Done func(*Result)
}

// Sequence is a run of calls that one virtual CPU makes.
type Sequence struct{ Calls, CPU int }

// Order holds call Second back until call First has returned or blocked.
type Order struct{ First, Second int }

// Credentials say who makes the calls.
type Credentials struct {
	UID, GID uint32
	// Capabilities has a bit for each CAP_ number.
	Capabilities uint64
}

// Collect says what is recorded of each call.
type Collect uint8

// The modes of collection.
const (
	Blocks Collect = iota
	Comparisons
)

// Isolation says what a job may share with the jobs before it.
type Isolation uint8

// The degrees of isolation.
const (
	AnyWorker Isolation = iota
	FreshWorker
	FreshVM
)

// Ending says how a job ended.
type Ending uint8

// The endings. After any but Clean, the worker is replaced.
const (
	Clean    Ending = iota
	Retired         // it may have changed its worker
	Stuck           // a call would not unblock
	TimedOut        // it was killed
	Died            // it killed its worker
	Lost            // its VM went down, or garbled the result
	Invalid         // it cannot be run; see Result.Err
)

func (e Ending) String() string {
	return [...]string{"clean", "retired", "stuck", "timed out", "died", "lost", "invalid"}[e]
}

// Result is what was observed of a job.
type Result struct {
	Job    *Job
	Ending Ending
	Err    error
	// Elapsed is the guest's time, clean-up included.
	Elapsed time.Duration
	// Calls has an entry for each call of the program.
	Calls []Call
	// Accesses is set for a job with a Plan, unless it is Invalid. It may be kept.
	Accesses *AccessLog
	// Log is what the console printed at about this time.
	Log []byte
}

// Status is a set of facts about a call.
type Status uint8

// The facts.
const (
	Started Status = 1 << iota
	Returned
	Blocked    // the sequence went on without it
	Refused    // it would only have hurt the fuzzer, and was not made
	Faulted    // its injected fault happened
	Overflowed // its trace is cut short
)

// Has reports whether s includes fact.
func (s Status) Has(fact Status) bool { return s&fact != 0 }

// Call is what was observed of one call.
type Call struct {
	Status      Status
	Errno       syscall.Errno
	Value       uint64
	Trace       []cover.Block
	Comparisons []Comparison
	// Output has the bytes behind each pointer that the kernel may write through, in argument order.
	Output [][]byte
	// These are the client's to set, before it calls Done: how many of its blocks nothing had reached, and how
	// many calls have run the rarest part of its trace.
	NewBlocks int
	Rarest    uint32
}

// Comparison is one comparison that the kernel made.
type Comparison struct {
	At   cover.Block
	Size uint8
	// If Const, A is a constant of the kernel's code.
	Const bool
	A, B  uint64
}

// Clone returns a copy that may be kept.
func (r *Result) Clone() *Result {
	clone := *r
	clone.Calls = slices.Clone(r.Calls)
	for i := range clone.Calls {
		c := &clone.Calls[i]
		c.Trace, c.Comparisons = slices.Clone(c.Trace), slices.Clone(c.Comparisons)
	}
	return &clone
}

// Features are what a kernel can do besides tracing blocks.
type Features struct{ Comparisons, Faults bool }

// Cause says why a VM went down.
type Cause uint8

// The causes.
const (
	Planned    Cause = iota // it had run its share of programs, or a job wanted a fresh one
	Reported                // the kernel printed a report
	Silent                  // it stopped finishing jobs
	Unkillable              // a worker would not die
	Reset                   // it reset itself without a report
	Broken                  // the executor or QEMU failed, which is no fault of the kernel's
)

// Outage is the end of one boot.
type Outage struct {
	Cause  Cause
	Detail string
	// Log is the end of the console's output since the executor started.
	Log []byte
	// Running is the job that was running, or else the last that ran. It is nil if none did.
	Running *Job
	// Progress has the status of each call of Running, unless that is unknown.
	Progress []Status
	// History is every job that started since boot; see History.
	History []byte
}

// Culprit returns the call of Running that was being made, or -1 if there was none.
func (o *Outage) Culprit() int {
	for i, s := range slices.Backward(o.Progress) {
		if s.Has(Started) && !s.Has(Returned|Blocked) {
			return i
		}
	}
	return -1
}

// Client feeds one VM and hears from it. Its methods are called from one goroutine, and hold that
// VM up while they run.
type Client interface {
	// Up is called when the VM has booted.
	Up(Features)
	// Next returns a job, or nil if there is none just now.
	Next() *Job
	// Deliver is called once for each job, unless the Runner stops first: in order, but at once for
	// one that is Invalid. The result's traces are valid until it returns.
	Deliver(*Result)
	// Down is called before the VM is replaced.
	Down(*Outage)
}

// Runner is a pool of VMs.
type Runner interface {
	// Run keeps the VMs running until ctx ends, and then returns nil. It connects a client to each.
	Run(ctx context.Context, connect func(vm int) Client) error
}

// Executor runs one job at a time for code that waits on each result.
type Executor interface {
	// Execute returns a result that may be kept, or the error of ctx.
	Execute(ctx context.Context, j *Job) (*Result, error)
}
