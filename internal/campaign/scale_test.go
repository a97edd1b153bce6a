package campaign_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/internal/watch"
	"github.com/quern-fuzz/quern/syzlang"
)

// A tape has what the calls of a real campaign did, and how long they took.
type tape struct {
	job.Runner
	features job.Features
	calls    map[tapeKey][]job.Call
	// The guest's time, and the calls that it was for.
	elapsed time.Duration
	made    int
}

type tapeKey struct {
	call    *syzlang.Call
	collect job.Collect
}

const takesACall = 32

type recorder struct {
	job.Client
	*tape
}

func (t *tape) Run(ctx context.Context, connect func(int) job.Client) error {
	return t.Runner.Run(ctx, func(n int) job.Client { return recorder{connect(n), t} })
}

func (r recorder) Up(f job.Features) {
	r.features = f
	r.Client.Up(f)
}

func (r recorder) Deliver(result *job.Result) {
	if result.Ending <= job.Retired {
		r.elapsed, r.made = r.elapsed+result.Elapsed, r.made+len(result.Calls)
		for i, c := range result.Clone().Calls {
			if key := (tapeKey{result.Job.Prog.Calls[i].Desc, result.Job.Collect}); len(r.calls[key]) < takesACall {
				r.calls[key] = append(r.calls[key], c)
			}
		}
	}
	r.Client.Deliver(result)
}

// A replay is VMs that answer each call with one from the tape, at the tape's pace. The same input gets the same answer.
type replay struct {
	*tape
	vms int
	// busy is the time that the VMs have had work for.
	busy atomic.Int64
}

func (r *replay) Run(ctx context.Context, connect func(int) job.Client) error {
	var all sync.WaitGroup
	for n := range r.vms {
		all.Go(func() { r.serve(ctx, connect(n)) })
	}
	all.Wait()
	return nil
}

func (r *replay) serve(ctx context.Context, client job.Client) {
	// A real VM has about so much queued, and so works on while the host does.
	const queued = 100 * time.Millisecond
	client.Up(r.features)
	for free := time.Now(); ctx.Err() == nil; time.Sleep(time.Until(free) - queued) {
		j := client.Next()
		if j == nil {
			time.Sleep(time.Millisecond)
			continue
		}
		result := &job.Result{Job: j, Elapsed: r.elapsed / time.Duration(r.made) * time.Duration(len(j.Prog.Calls))}
		for i, input := range j.Inputs() {
			c := job.Call{Status: job.Started | job.Returned}
			if takes := r.calls[tapeKey{j.Prog.Calls[i].Desc, j.Collect}]; len(takes) > 0 && j.Origin != "probe" {
				c = takes[int(input)%len(takes)]
			}
			result.Calls = append(result.Calls, c)
		}
		if now := time.Now(); free.Before(now) {
			free = now
		}
		free = free.Add(result.Elapsed)
		r.busy.Add(int64(result.Elapsed))
		client.Deliver(result)
	}
}

type quiet struct{}

func (quiet) Began(*calls.Choice) {}
func (quiet) Kept(string, int)    {}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkManyVMs measures the host's part of a campaign, on traces that it first records from a real kernel. A VM
// that is always busy has been kept up with. Run it with -benchtime 1x.
func BenchmarkManyVMs(b *testing.B) {
	const recording, warmUp, timed = 2 * time.Minute, 30 * time.Second, 30 * time.Second
	target := must(syzlang.Load(descriptions.Source()))
	start := func(b *testing.B, runner job.Runner, duration time.Duration) *campaign.Campaign {
		db := must(store.Create(b.TempDir()))
		b.Cleanup(func() { must(0, db.Close()) })
		return must(campaign.New(campaign.Config{
			Target: target, Calls: must(calls.Choose(target, nil, nil)), Runner: watch.New(time.Now, nil).Runner(runner), Listener: quiet{},
			Terms:    ledger.Terms{Limits: ledger.Limits{Duration: duration}, Seed: 1, Store: db, Lease: must(db.Lease(store.Fuzz)), Kernel: store.Kernel{BuildID: "1"}, Now: time.Now, Note: func(string) {}},
			Searches: []campaign.Search{boost.New(boost.Config{Percent: boost.DefaultPercent})},
		}))
	}
	recorded := &tape{Runner: must(vm.NewPool(b.Context(), vmtest.Config(b))), calls: map[tapeKey][]job.Call{}}
	must(0, start(b, recorded, recording).Run(b.Context()))
	for _, vms := range []int{1, 4, 16, 32, 64} {
		b.Run(fmt.Sprint(vms), func(b *testing.B) {
			r := &replay{tape: recorded, vms: vms}
			c := start(b, r, warmUp+timed+10*time.Second)
			var running sync.WaitGroup
			running.Go(func() { must(0, c.Run(b.Context())) })
			time.Sleep(warmUp)
			before, cpu, busy := c.Stats(), cpuTime(), r.busy.Load()
			time.Sleep(timed)
			made, spent := float64(c.Stats().Calls-before.Calls), cpuTime()-cpu
			b.ReportMetric(float64(r.busy.Load()-busy)/float64(timed)/float64(vms), "busy")
			b.ReportMetric(made/timed.Seconds(), "calls/s")
			b.ReportMetric(float64(spent.Microseconds())/made, "cpu-µs/call")
			b.ReportMetric(float64(spent)/float64(timed), "cores")
			b.ReportMetric(0, "ns/op")
			running.Wait()
		})
	}
}
