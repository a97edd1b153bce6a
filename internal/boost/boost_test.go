package boost

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// In the simulated kernel, an ioctl reaches the block of its code's number, and after a read that block plus afterRead.
// Nothing reaches the blocks from gone on.
const afterRead, gone = 10_000, 5000

// A rig plays the campaign.
type rig struct {
	*Delegator
	t        *testing.T
	target   *syzlang.Target
	host     campaign.Host
	rand     *rand.Rand
	recorder cover.Recorder
	ran      []*job.Job
}

func newRig(t *testing.T, cfg Config, off ...campaign.Feature) *rig {
	target := must(syzlang.Load(syzlang.Source{Name: "lock", FS: fstest.MapFS{
		"lock.txt":       {Data: []byte("resource lock[int32]: -1\nopen(mode int32) lock\nread(l lock)\ngetpid()\nioctl(l lock, code int32, size int32)\n")},
		"lock.txt.const": {Data: []byte("__NR_open = 2\n__NR_read = 0\n__NR_getpid = 39\n__NR_ioctl = 16\n")},
	}}))
	db := must(store.Create(t.TempDir()))
	lease := must(db.Lease(store.Fuzz))
	t.Cleanup(func() { _ = errors.Join(lease.Close(), db.Close()) })
	r := &rig{t: t, target: target, rand: rand.New(rand.NewPCG(1, 1)), host: campaign.Host{
		Engine: mutate.New(target, target.Calls, mutate.Parts{}), Census: cover.NewCensus(nil, nil), Store: must(lease.Begin(store.Kernel{BuildID: "k"}, 1, time.Now())),
		Has:  func(f campaign.Feature) bool { return !slices.Contains(off, f) },
		Warm: func() bool { return true }, HoldsBack: func(*prog.Prog) bool { return false }, FollowUp: func(mutate.Input, int) {},
		Cuts: func(in mutate.Input, call int) []prog.Mask {
			alone := make(prog.Mask, len(in.Prog.Calls))
			alone[call] = true
			return []prog.Mask{in.Prog.WithSources(alone), slices.Repeat(prog.Mask{true}, len(alone))}
		},
	}}
	r.restart(cfg)
	return r
}

func (r *rig) restart(cfg Config) {
	r.Delegator = New(cfg)
	if err := r.Start(r.host); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) parse(text string) *prog.Prog { return must(prog.Parse(r.target, "seed", []byte(text))) }

// seed adds a seed of a block, and counts so many inputs for that.
func (r *rig) seed(b cover.Block, inputs int) {
	text := fmt.Sprintf("r0 = open(0x0)\nioctl(r0, %#x, SIZE)\n", b%afterRead)
	if b >= afterRead {
		text = strings.Replace(text, "\n", "\nread(r0)\n", 1)
	}
	for i := range inputs {
		p := r.parse(strings.Replace(text, "SIZE", fmt.Sprintf("%#x", i), 1))
		if r.execute(&job.Job{Prog: p}); i == 0 {
			r.Reaches(mutate.Input{Prog: p}, len(p.Calls)-1, cover.Set[cover.Block]{b})
		}
	}
}

func (r *rig) execute(j *job.Job) *job.Result {
	if err := j.Prog.Validate(); err != nil {
		r.t.Fatalf("%v\n%s", err, j.Prog.Text())
	}
	result, read := &job.Result{Job: j, Calls: make([]job.Call, len(j.Prog.Calls))}, map[prog.Var]cover.Block{}
	r.recorder.Begin()
	for i, input := range j.Inputs() {
		c, out := j.Prog.Calls[i], &result.Calls[i]
		if out.Status = job.Started | job.Returned; c.Desc.Name == "read" {
			read[c.Args[0].(*prog.Res).Use] = afterRead
		} else if c.Desc.Name == "ioctl" && c.Args[0].(*prog.Res).Use != prog.NoVar && c.Args[1].(*prog.Int).Val < gone {
			out.Trace = []cover.Block{cover.Block(c.Args[1].(*prog.Int).Val) + read[c.Args[0].(*prog.Res).Use]}
		}
		r.recorder.Record(out.Trace, func(cover.Signal, cover.Block) bool { return false })
		r.recorder.Credit(r.host.Census, input)
	}
	r.host.Census.AddHits(r.recorder.TakeHits())
	return result
}

// rounds gives it turns until so many more rounds have ended.
func (r *rig) rounds(n int) {
	for end, turns := r.stats.Rounds+n, 0; r.stats.Rounds < end || len(r.tasks) > 0; turns++ {
		if turns > 1000*n {
			r.t.Fatalf("it is stuck in round %d", r.stats.Rounds)
		}
		if j := r.Next(r.rand); j != nil {
			r.ran = append(r.ran, j)
			j.Done(r.execute(j))
		}
	}
}

func (r *rig) inputs(b cover.Block) uint64 { return r.host.Census.Of(b).Inputs }

func TestOnlyTheRarestBlocksArePressed(t *testing.T) {
	r := newRig(t, Config{Percent: 10})
	for b := range cover.Block(18) {
		r.seed(3000+b*37, 30)
	}
	r.seed(1777, 1)
	// Its first check fails, for want of the read.
	r.seed(afterRead+2777, 1)
	r.rounds(1)
	if s := r.Stats(); s.Targets != 2 || s.Checks != (Tally{3, 2}) || s.Mutants.Tried != 2*mutantsPerTask || s.Mutants.Reached < mutantsPerTask {
		t.Errorf("got %+v", s)
	}
	if r.inputs(1777) < 8 || r.inputs(afterRead+2777) < 8 || r.inputs(3000) != 30 {
		t.Errorf("the rare blocks have %d and %d inputs, and a common one %d", r.inputs(1777), r.inputs(afterRead+2777), r.inputs(3000))
	}
}

func TestAFixedPrefixAddsHitsButNoInputs(t *testing.T) {
	r := newRig(t, Config{Percent: 100}, campaign.Needs)
	r.seed(1777, 1)
	r.seed(2777, 1)
	r.rounds(3)
	if count := r.host.Census.Of(1777); count.Inputs != 1 || count.Hits < 3*mutantsPerTask {
		t.Errorf("got %+v", count)
	}
}

func TestARoundIsBoundedAndOneTaskTakesAllOfItsSeed(t *testing.T) {
	r := newRig(t, Config{Percent: 100})
	for b := range cover.Block(2 * maxTasks) {
		r.Reaches(mutate.Input{Prog: r.parse("getpid()\n")}, 0, cover.Set[cover.Block]{2 * b, 2*b + 1})
	}
	first := r.Next(r.rand)
	if len(r.tasks) != maxTasks || len(r.tasks[0].blocks) != 2 || len(first.Prog.Calls) != maxTasks {
		t.Fatalf("%d tasks, the first of %v; the first job has %d calls", len(r.tasks), r.tasks[0].blocks, len(first.Prog.Calls))
	}
	for range 1000 {
		r.Next(r.rand)
	}
	if r.stats.Rounds != 1 {
		t.Errorf("round %d began before the first's results were in", r.stats.Rounds)
	}
}

func TestAJobTakesPartsUntilItIsFull(t *testing.T) {
	r := newRig(t, Config{Percent: 100})
	r.padded(maxTasks, 5)
	// The first checks fail for want of the read, and the next take the whole seeds.
	j := r.Next(r.rand)
	j.Done(r.execute(j))
	j = r.Next(r.rand)
	if size := r.tasks[0].size; size*maxTasks <= jobCalls || len(j.Prog.Calls) < jobCalls || len(j.Prog.Calls) >= jobCalls+size {
		t.Errorf("parts of %d calls make a job of %d", size, len(j.Prog.Calls))
	}
}

func TestTheTasksWithTheMostRareBlocksGoFirst(t *testing.T) {
	r := newRig(t, Config{Percent: 100})
	for b := range cover.Block(2 * maxTasks) {
		r.seed(100+b, 1)
	}
	wide := cover.Set[cover.Block]{1777, 1778}
	r.Reaches(mutate.Input{Prog: r.parse("getpid()\n")}, 0, wide)
	if r.Next(r.rand); !slices.Equal(r.tasks[0].blocks, wide) {
		t.Errorf("the first task has %v", r.tasks[0].blocks)
	}
}

// padded makes seeds that need a read, and have some spare calls before it.
func (r *rig) padded(seeds cover.Block, spare int) {
	for b := range seeds {
		p := r.parse(fmt.Sprintf("r0 = open(0x0)\n%sread(r0)\nioctl(r0, %#x, 0x0)\n", strings.Repeat("getpid()\n", spare), 1777+b))
		r.Reaches(mutate.Input{Prog: p}, len(p.Calls)-1, cover.Set[cover.Block]{afterRead + 1777 + b})
	}
}

func TestSeedsShedTheirSpareCallsAndThenShareJobs(t *testing.T) {
	r := newRig(t, Config{Percent: 100}, campaign.Prefix)
	r.padded(8, longSeed)
	r.rounds(1)
	if first := r.ran[len(r.ran)/10]; len(first.Joins) > 4 {
		t.Errorf("an early job has %d parts", len(first.Joins))
	}
	r.ran = nil
	before := r.Stats().Mutants
	r.rounds(1)
	after := r.Stats().Mutants
	if tried := after.Tried - before.Tried; tried < 5*uint64(len(r.ran)) || after.Reached-before.Reached < tried*3/4 {
		t.Errorf("%d jobs took the mutants from %+v to %+v", len(r.ran), before, after)
	}
}

func TestAJobIsNeverTooLong(t *testing.T) {
	r := newRig(t, Config{Percent: 100}, campaign.Prefix)
	r.padded(maxTasks, prog.MaxCalls/4)
	for len(r.ready) < maxTasks {
		j := r.Next(r.rand)
		j.Done(r.execute(j))
	}
	for _, task := range r.ready {
		task.size = 1
	}
	if j := r.Next(r.rand); len(j.Joins) != 3 || len(j.Prog.Calls) > prog.MaxCalls {
		t.Errorf("it has %d parts and %d calls", len(j.Joins), len(j.Prog.Calls))
	}
}

func TestABlockIsDeniedAfterTenRoundsUntilItRuns(t *testing.T) {
	r := newRig(t, Config{Percent: 100})
	seeds := func() {
		r.seed(gone, 1)
		r.seed(1777, 1)
	}
	restart := func() {
		if err := r.Checkpoint(); err != nil {
			t.Fatal(err)
		}
		r.restart(r.Config)
		seeds()
	}
	seeds()
	r.rounds(4)
	restart()
	if r.rounds(5); r.Stats().Denied != 0 {
		t.Error("it is denied after nine rounds")
	}
	if r.rounds(1); r.Stats().Denied != 1 || r.Stats().DeniedShare != 0.5 {
		t.Errorf("after ten rounds: %+v", r.Stats())
	}
	restart()
	if r.rounds(2); r.Stats().Targets != 1 {
		t.Errorf("a denied block is a target: %+v", r.Stats())
	}
	r.host.Census.AddHits(cover.Hits{gone: 1})
	if r.rounds(1); r.Stats().Targets != 2 || r.Stats().Denied != 0 {
		t.Errorf("after a hit: %+v", r.Stats())
	}
}

func TestWhatDidNotRunIsNoMiss(t *testing.T) {
	r := newRig(t, Config{Percent: 100})
	r.seed(1777, 1)
	for turn := 0; r.stats.Rounds <= 2*maxMisses; turn++ {
		if j := r.Next(r.rand); j != nil {
			j.Done(&job.Result{Job: j, Ending: []job.Ending{job.Lost, job.Invalid, job.Died}[turn%3], Calls: make([]job.Call, len(j.Prog.Calls))})
		}
	}
	r.Delegator.host.HoldsBack = func(*prog.Prog) bool { return true }
	r.rounds(2 * maxMisses)
	if s := r.Stats(); s.Denied != 0 || s.Checks.Tried != 0 || len(r.ran) != 0 {
		t.Errorf("got %+v, and %d jobs that were held back", s, len(r.ran))
	}
}

func TestItWaitsForTheWarmUp(t *testing.T) {
	r := newRig(t, Config{Percent: 100})
	r.seed(1777, 1)
	if r.Delegator.host.Warm = func() bool { return false }; r.Next(r.rand) != nil {
		t.Error("it has a job")
	}
}

func TestAnAimReplacesTheRareBlocks(t *testing.T) {
	r := newRig(t, Config{Percent: 50, Aim: func(covered cover.Set[cover.Block]) []cover.Block { return covered[1:] }})
	followed := 0
	r.Delegator.host.FollowUp = func(mutate.Input, int) { followed++ }
	r.seed(1777, 1)
	r.seed(2777, 10)
	if r.rounds(2); r.inputs(1777) != 1 || r.inputs(2777) < 30 || followed != 1 {
		t.Errorf("the rare block has %d inputs, and the chosen one %d and %d follow-ups", r.inputs(1777), r.inputs(2777), followed)
	}
}

func TestTheShareFollowsTheYield(t *testing.T) {
	d := New(Config{})
	if got := []float64{d.Share(0), d.Share(1), d.Share(1.125), d.Share(100)}; !slices.Equal(got, []float64{leastShare, usualShare, 1.125 * usualShare, mostShare}) {
		t.Errorf("got %v", got)
	}
}
