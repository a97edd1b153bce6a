package campaign

import (
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

type deaf struct{ Listener }

func (deaf) Kept(string, int) {}

func TestABusyTriageConfirmsAProgramWholeInOneRun(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	target, err := syzlang.Load(syzlang.Source{Name: "a", FS: fstest.MapFS{"a.txt": {Data: []byte("resource r[int32]\nsyz_make() r\nsyz_use(a r)\n")}}})
	check(err)
	p, err := prog.Parse(target, "p", []byte("r0 = syz_make()\nr1 = syz_make()\nsyz_use(r1)\nsyz_use(r0)\n"))
	check(err)
	db, err := store.Create(t.TempDir())
	check(err)
	defer db.Close()
	lease, err := db.Lease(store.Fuzz)
	check(err)
	defer lease.Close()
	cfg := Config{Now: time.Now, Listener: deaf{}}
	cfg.Store, err = lease.Begin(store.Kernel{BuildID: "k"}, 1, time.Now())
	check(err)
	c, err := New(cfg)
	check(err)
	for range busyBacklog {
		c.backlog.push(&candidate{})
	}

	ran := func(j *job.Job, traces ...[]cover.Block) *job.Result {
		r := &job.Result{Job: j}
		for _, trace := range traces {
			r.Calls = append(r.Calls, job.Call{Trace: trace})
		}
		return r
	}
	c.connect(0).(*client).record(ran(&job.Job{Prog: p}, []cover.Block{1}, []cover.Block{1}, []cover.Block{2, 3, 4}, []cover.Block{2}), true)
	next, err := c.backlog.pop(t.Context())
	check(err)
	done := make(chan error)
	go func() { done <- c.confirm(t.Context(), next) }()
	var j *job.Job
	for j == nil {
		j = c.backlog.jobs.Next()
	}
	if j.Isolation != job.FreshWorker || len(j.Prog.Calls) != 3 {
		t.Fatalf("isolation %d for\n%s", j.Isolation, j.Prog.Text())
	}
	j.Done(ran(j, []cover.Block{1}, []cover.Block{1}, []cover.Block{2, 3, 5}))
	check(<-done)

	stored, err := cfg.Store.Corpus()
	check(err)
	if len(stored.Inputs) != 1 || !slices.Equal(stored.Blocks, []cover.Block{1, 2, 3}) {
		t.Errorf("%d inputs claim %v", len(stored.Inputs), stored.Blocks)
	}
	if last := c.frontier.targets[1]; string(last.prog.Text()) != "r0 = syz_make()\nsyz_use(r0)\n" || last.call != 1 {
		t.Errorf("the target is call %d of\n%s", last.call, last.prog.Text())
	}
}
