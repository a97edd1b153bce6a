package campaign

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

type deaf struct{ Listener }

func (deaf) Kept(string, int) {}

// desk is a campaign with no VM, whose jobs a test answers.
type desk struct {
	*testing.T
	*client
}

func (d desk) check(err error) {
	if d.Helper(); err != nil {
		d.Fatal(err)
	}
}

func newDesk(t *testing.T, disabled ...Feature) desk {
	d := desk{T: t}
	target, err := syzlang.Load(syzlang.Source{Name: "a", FS: fstest.MapFS{"a.txt": {Data: []byte("resource r[int32]\nsyz_make() r\nsyz_use(a r)\nsyz_prime(a r)\n")}}})
	d.check(err)
	db, err := store.Create(t.TempDir())
	d.check(err)
	lease, err := db.Lease(store.Fuzz)
	d.check(err)
	t.Cleanup(func() { d.check(errors.Join(lease.Close(), db.Close())) })
	cfg := Config{Target: target, Listener: deaf{}, Disabled: disabled, Terms: ledger.Terms{Store: db, Lease: lease, Kernel: store.Kernel{BuildID: "k"}, Now: time.Now}}
	c, err := New(cfg)
	d.check(err)
	c.engine.Store(c.NewEngine(target.Calls))
	d.client = c.connect(0).(*client)
	return d
}

type traces = [][]cover.Block

// ran gives the first calls of a job some traces.
func ran(j *job.Job, all traces) *job.Result {
	r := &job.Result{Job: j, Calls: slices.Repeat([]job.Call{{Status: job.Returned}}, len(j.Prog.Calls))}
	for i, trace := range all {
		r.Calls[i].Trace = trace
	}
	return r
}

func (d desk) see(text string, all traces) {
	p, err := prog.Parse(d.Target, "p", []byte(text))
	d.check(err)
	d.record(ran(&job.Job{Prog: p}, all), len(all))
}

// await returns a backlog's next job.
func await(from *backlog) *job.Job {
	for {
		if j := from.jobs.Next(); j != nil {
			return j
		}
		runtime.Gosched()
	}
}

func (d desk) stored() *store.Corpus {
	corpus, err := d.ledger.Record.Corpus()
	d.check(err)
	return corpus
}

// confirming starts on the backlog's best candidate, and returns a function that waits for the end.
func (d desk) confirming() (wait func()) {
	next, done := d.backlog.take(), make(chan error)
	go func() { done <- d.confirm(d.Context(), next) }()
	return func() { d.check(<-done) }
}

const twoResources = "r0 = syz_make()\nr1 = syz_make()\nsyz_use(r1)\nsyz_use(r0)\n"

func busyDesk(t *testing.T, disabled ...Feature) desk {
	d := newDesk(t, append(disabled, Batch)...)
	for range busyBacklog {
		d.backlog.push(&candidate{})
	}
	d.see(twoResources, traces{{1}, {1}, {2, 3, 4}, {2}})
	return d
}

func TestABusyTriageConfirmsAProgramWholeInOneRun(t *testing.T) {
	d := busyDesk(t, Tail)
	wait, j := d.confirming(), await(d.backlog)
	if j.Isolation != job.FreshWorker || len(j.Prog.Calls) != 3 {
		t.Fatalf("isolation %d for\n%s", j.Isolation, j.Prog.Text())
	}
	j.Done(ran(j, traces{{1}, {1}, {2, 3, 5}}))
	wait()
	if stored := d.stored(); len(stored.Inputs) != 1 || !slices.Equal(stored.Blocks, []cover.Block{1, 2, 3}) {
		t.Errorf("%d inputs claim %v", len(stored.Inputs), stored.Blocks)
	}
	if last := d.frontier.targets[1]; string(last.Prog.Text()) != "r0 = syz_make()\nsyz_use(r0)\n" || last.call != 1 {
		t.Errorf("the target is call %d of\n%s", last.call, last.Prog.Text())
	}
}

func TestATailIsNotStoredAndLosesNoCandidate(t *testing.T) {
	for _, trouble := range []func(*job.Result){
		nil, func(r *job.Result) { r.Ending = job.Lost }, func(r *job.Result) { r.Calls[2].Status |= job.Blocked },
	} {
		d := busyDesk(t)
		wait, j := d.confirming(), await(d.backlog)
		if j.Tail == 0 || len(j.Prog.Calls) != 3+j.Tail {
			t.Fatalf("a tail of %d in\n%s", j.Tail, j.Prog.Text())
		}
		r := ran(j, traces{{1}, {1}, {2, 3, 4}, {99}})
		if trouble != nil {
			trouble(r)
		}
		if j.Done(r); trouble != nil {
			if j = await(d.backlog); j.Tail != 0 {
				t.Fatal("the next run has a tail again")
			}
			j.Done(ran(j, traces{{1}, {1}, {2, 3, 4}}))
		}
		wait()
		if stored := d.stored(); string(stored.Inputs[0].Text) != "syz_make()\nr0 = syz_make()\nsyz_use(r0)\n" || !slices.Equal(stored.Blocks, []cover.Block{1, 2, 3, 4}) {
			t.Errorf("%v are claimed by\n%s", stored.Blocks, stored.Inputs[0].Text)
		}
	}
}

func TestABatchConfirmsSeveralCandidatesAndPassesOnTheRest(t *testing.T) {
	d := newDesk(t)
	d.signals.claim(cover.Edges.Signals([]cover.Block{1}))
	d.see(twoResources, traces{{1}, {1}, {1}, {2, 3, 4}})
	d.see("r0 = syz_make()\nsyz_prime(r0)\nsyz_use(r0)\n", traces{{1}, {1}, {5, 6}})
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- d.batchAll(ctx) }()
	j := await(d.batches)
	if text := string(j.Prog.Text()); j.Isolation != job.FreshWorker || text != "r0 = syz_make()\nsyz_use(r0)\nr1 = syz_make()\nsyz_use(r1)\n" {
		t.Fatalf("isolation %d for\n%s", j.Isolation, text)
	}
	j.Done(ran(j, traces{{1}, {2, 3, 4}, {1}, {5, 7}}))
	left, err := d.backlog.pop(ctx)
	d.check(err)
	if stop(); !errors.Is(<-done, context.Canceled) {
		t.Error("the task ended by itself")
	}

	if stored := d.stored(); len(stored.Inputs) != 1 || !slices.Equal(stored.Blocks, []cover.Block{2, 3, 4, 5}) {
		t.Errorf("%d inputs claim %v", len(stored.Inputs), stored.Blocks)
	}
	for _, target := range d.frontier.targets {
		if text := string(target.Prog.Text()); text != "r0 = syz_make()\nsyz_use(r0)\n" || target.call != 1 {
			t.Errorf("a target is call %d of\n%s", target.call, text)
		}
	}
	if len(d.frontier.targets) != 2 || len(left.prog.Calls) != 3 || left.call != 2 || len(left.signal) != 1 || left.leadsTo[left.signal[0]] != 6 || d.backlog.size() > 0 {
		t.Errorf("%d targets, and left is %+v", len(d.frontier.targets), left)
	}
}
