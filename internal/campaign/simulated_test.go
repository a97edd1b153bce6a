package campaign_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

// The simulated kernel has a safe that takes a chain of calls and two magic numbers to open.
const (
	described = `
resource safe[int32]: -1
open() safe
ioctl$dial(s safe, code int64)
ioctl$pull(s safe)
ioctl$fancy(s safe, p ptr[in, int32])
read(s safe)
getpid()
sync()
pause()
bpf()
`
	constants = "__NR_open = 2\n__NR_ioctl = 16\n__NR_read = 0\n__NR_getpid = 39\n__NR_sync = 162\n__NR_pause = 34\n__NR_bpf = 321\n"
	crashLog  = `[    1.000000] BUG: KASAN: slab-use-after-free in safe_pull+0x10/0x20
[    1.000000] Call Trace:
[    1.000000]  safe_pull+0x10/0x20
`
)

var combination = []uint64{0x1badc0de5eed, 0x7ea5ed0ff1ce}

// Its blocks, besides one for the entry of each call.
const (
	blockBadSafe cover.Block = 100 + iota
	blockDialing             // and the next, for the second number
	_
	blockDialed // likewise
	_
	blockPulled
	blockRead
	blockNoMemory // read's third allocation fails
	blockUsedOnly // sync, in a worker that has run before
	blockHung     // pause, which times out
	blockNoise    // and many after it, at random in getpid
	noiseBlocks   = 8
)

type simulated struct {
	vms int
	// shift moves all blocks, as another build would.
	shift cover.Block
	// If patched, pulling an open safe does not crash.
	patched bool
	// If flimsy, pulling after any wrong number crashes too.
	flimsy bool
	// If picky, every job but a probe is invalid.
	picky bool

	mu  sync.Mutex
	ran []*job.Job
}

func (k *simulated) Run(ctx context.Context, connect func(int) job.Client) error {
	var vms sync.WaitGroup
	for id := range max(k.vms, 1) {
		vms.Go(func() {
			client, noise := connect(id), rand.New(rand.NewPCG(1, uint64(id)))
			client.Up(job.Features{Comparisons: true, Faults: true})
			for ; ctx.Err() == nil; runtime.Gosched() {
				j := client.Next()
				if j == nil {
					continue
				}
				k.mu.Lock()
				k.ran = append(k.ran, j)
				k.mu.Unlock()
				r := k.execute(j, noise)
				if r.Ending == job.Lost {
					o := &job.Outage{Cause: job.Reported, Log: []byte(crashLog), Running: j, History: []byte("history")}
					for i := range r.Calls {
						o.Progress, r.Calls[i] = append(o.Progress, r.Calls[i].Status), job.Call{}
					}
					client.Down(o)
				}
				client.Deliver(r)
			}
		})
	}
	vms.Wait()
	return nil
}

func (k *simulated) execute(j *job.Job, noise *rand.Rand) *job.Result {
	if err := j.Prog.Validate(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, j.Prog.Text()))
	}
	r := &job.Result{Job: j, Calls: make([]job.Call, len(j.Prog.Calls)), Elapsed: time.Millisecond}
	if k.picky && j.Origin != "probe" {
		r.Ending, r.Err = job.Invalid, errors.New("too large")
		return r
	}
	dialed, dialing := map[prog.Var]int{}, map[prog.Var]bool{}
	for i, c := range j.Prog.Calls {
		out := &r.Calls[i]
		out.Status = job.Started | job.Returned
		hit := func(b cover.Block) {
			if j.Collect == job.Blocks {
				out.Trace = append(out.Trace, b+k.shift)
			}
		}
		hit(cover.Block(1 + c.Desc.ID))
		var safe prog.Var
		if len(c.Args) > 0 {
			if safe = c.Args[0].(*prog.Res).Use; safe == prog.NoVar {
				hit(blockBadSafe)
				continue
			}
		}
		switch step := dialed[safe]; c.Desc.Name {
		case "ioctl$dial":
			if step == len(combination) {
				break
			}
			dialing[safe] = true
			code := c.Args[1].(*prog.Int).Val
			if j.Collect == job.Comparisons {
				out.Comparisons = []job.Comparison{{At: cover.Block(step), Size: 8, Const: true, A: combination[step], B: code}}
			}
			if hit(blockDialing + cover.Block(step)); code == combination[step] {
				hit(blockDialed + cover.Block(step))
				dialed[safe]++
			}
		case "ioctl$pull":
			if hit(blockPulled); step == len(combination) && !k.patched || k.flimsy && step == 0 && dialing[safe] {
				out.Status, r.Ending = job.Started, job.Lost
				return r
			}
		case "read":
			hit(blockRead)
			if nth := c.Props.FailNth; nth >= 1 && nth <= 3 {
				out.Status |= job.Faulted
			}
			if c.Props.FailNth == 3 {
				hit(blockNoMemory)
			}
		case "sync":
			if j.Isolation == job.AnyWorker {
				hit(blockUsedOnly)
			}
		case "getpid":
			if j.Isolation == job.AnyWorker {
				hit(blockNoise + cover.Block(noise.IntN(noiseBlocks)))
			}
		case "pause":
			hit(blockHung)
			r.Ending = job.TimedOut
		case "bpf":
			out.Errno = syscall.ENOSYS
		}
	}
	return r
}

// count returns how many of the jobs that ran match.
func (k *simulated) count(match func(*job.Job) bool) int {
	n := 0
	for _, j := range k.ran {
		if match(j) {
			n++
		}
	}
	return n
}

func from(origin string) func(*job.Job) bool {
	return func(j *job.Job) bool { return j.Origin == origin }
}
