package repro

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	described = `
resource box[int32]: -1
modes = 1, 2, 4, 8
open(mode flags[modes]) box
dup(b box) box
close(b box)
write(b box, data ptr[in, array[int8]], size len[data])
ioctl(b box, request int32, spare int32)
sync()
getpid()
`
	constants = "__NR_open = 2\n__NR_close = 3\n__NR_dup = 32\n__NR_write = 1\n__NR_ioctl = 16\n__NR_sync = 162\n__NR_getpid = 39\n"
)

func boxes() *syzlang.Target {
	return must(syzlang.Load(syzlang.Source{Name: "box", FS: fstest.MapFS{"box.txt": {Data: []byte(described)}, "box.txt.const": {Data: []byte(constants)}}}))
}

// The requests of ioctl that crash the simulated kernel.
const (
	// If the box has mode 4 and something in it; with mode 4 and nothing, it is another crash.
	deep = 0x10 + iota
	// After sync in an earlier program.
	stateful
	// Each seventh time in one boot.
	counted
	// Only if it is async.
	racy
	// If the box has at least as many bytes as the last argument says.
	within
)

// simulated is a Lab, and its clock.
type simulated struct {
	*testing.T
	*Reproducer
	// cNeeds is what C must have in it to crash; it never does if that is "\x00".
	cNeeds  string
	onTrial func(n int)
	// perJob is the time that a program takes.
	perJob time.Duration

	mu             sync.Mutex
	trials, boots  int
	clock          time.Duration
	apart, details []string
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newSimulated(t *testing.T) *simulated {
	// In memory, since each trial is a write.
	dir := must(os.MkdirTemp("/dev/shm", "quern-test"))
	k := &simulated{T: t, onTrial: func(int) {}}
	k.Reproducer = &Reproducer{
		Lab: k, Store: must(store.Create(dir)), Boots: DefaultBoots,
		Target: boxes(),
		Now: func() time.Time {
			k.mu.Lock()
			defer k.mu.Unlock()
			return time.Unix(0, 0).Add(k.clock)
		},
		Apart: func(o *job.Outage) error {
			k.apart = append(k.apart, string(o.Log))
			return nil
		},
		Changed: func(_ string, p store.Progress) {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.details = append(k.details, p.Detail)
		},
	}
	t.Cleanup(func() { _ = errors.Join(k.Store.Close(), os.RemoveAll(dir)) })
	return k
}

func crashIn(function string) *job.Outage {
	log := fmt.Appendf(nil, "WARNING: CPU: 0 PID: 1 at box.c:1 %s+0x1/0x9\nRIP: 0010:%[1]s+0x1/0x9\nCall Trace:\n <TASK>\n vfs_ioctl+0x1/0x9\n </TASK>\n", function)
	return &job.Outage{Cause: job.Reported, Log: log}
}

func (k *simulated) count(boot bool) {
	k.mu.Lock()
	k.trials++
	n := k.trials
	if k.clock += time.Second; boot {
		k.boots++
	}
	k.mu.Unlock()
	k.onTrial(n)
}

func (k *simulated) RunC(ctx context.Context, s vm.Standalone) (*job.Outage, error) {
	if k.count(true); !bytes.Contains(s.Source, []byte(k.cNeeds)) {
		return nil, ctx.Err()
	}
	_, title, _ := bytes.Cut(s.Source, []byte("WARNING in "))
	return crashIn(string(bytes.Fields(title)[0])), ctx.Err()
}

func (k *simulated) Run(ctx context.Context, t Trial) (*job.Outage, error) {
	k.count(t.Boot)
	type box struct {
		mode uint64
		size uint64
	}
	synced, calls, history := false, 0, must(job.NewHistory())
	for j := range t.Jobs {
		if err := j.Prog.Validate(); err != nil {
			k.Errorf("%v\n%s", err, j.Prog.Text())
		}
		history.Add(j)
		k.mu.Lock()
		k.clock += k.perJob
		k.mu.Unlock()
		boxes, syncedBefore := map[prog.Var]*box{prog.NoVar: nil}, synced
		// As with descriptors, what named a closed box names the next one that is opened.
		var closed *box
		progress := make([]job.Status, len(j.Prog.Calls))
		for i, c := range j.Prog.Calls {
			var b *box
			c.Uses(func(a *prog.Res) { b = boxes[a.Use] })
			crash := ""
			switch name := c.Desc.Name; {
			case name == "sync":
				synced = true
			case name == "open":
				boxes[c.Ret], closed = cmp.Or(closed, new(box)), nil
				*boxes[c.Ret] = box{mode: c.Args[0].(*prog.Int).Val}
			case b == nil:
			case name == "close":
				closed, *b = b, box{}
			case name == "dup":
				boxes[c.Ret] = b
			case name == "write":
				b.size = c.Args[2].(*prog.Int).Val
			default:
				switch request := c.Args[1].(*prog.Int).Val; {
				case request == deep && b.mode&4 != 0:
					crash = map[bool]string{true: "box_deep", false: "box_empty"}[b.size > 0]
				case request == stateful && syncedBefore:
					crash = "box_stateful"
				case request == racy && c.Props.Async:
					crash = "box_racy"
				case request == within && c.Args[2].(*prog.Int).Val <= b.size:
					crash = "box_within"
				case request == counted:
					if calls++; calls == 7 {
						crash = "box_counted"
					}
				}
			}
			if boxes[prog.NoVar], progress[i] = nil, job.Started; crash != "" {
				o := crashIn(crash)
				o.Running, o.Progress, o.History = j, progress, history.Finish()
				return o, ctx.Err()
			}
			progress[i] |= job.Returned
		}
	}
	return nil, ctx.Err()
}

// sight stores the crash that a history ends in, and returns the finding's id.
func (k *simulated) sight(programs ...string) string {
	var c Case
	for _, text := range programs {
		c.Jobs = append(c.Jobs, &job.Job{Prog: must(prog.Parse(k.Target, "p", []byte(text)))})
	}
	return k.file(must(k.Run(k.Context(), Trial{Jobs: c.feed()})))
}

func (k *simulated) file(o *job.Outage) string {
	seen, _ := store.NewSighting(o, store.Kernel{BuildID: "1"}, store.Machine{}, k.Now())
	f, _, err := k.Store.AddSighting(seen)
	if k.trials = 0; err != nil {
		k.Fatal(err)
	}
	return f.ID
}

func (k *simulated) reproduce(id string) store.Reproduction {
	k.Helper()
	if err := k.Demand(k.Context(), id, false); err != nil {
		k.Fatal(err)
	}
	return must(k.Store.Reproduction(id))
}
