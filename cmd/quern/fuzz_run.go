package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

// A fuzzPlan is all that the command needs to start.
type fuzzPlan struct {
	fuzz.Config
	request *focus.Request
	base    *vm.Config
}

// planFuzz checks what needs neither a work directory nor a kernel.
func (s *settings) planFuzz(ctx context.Context, progress *fuzzProgress) (p *fuzzPlan, err error) {
	p = &fuzzPlan{Config: fuzz.Config{Hook: s.hook(progress.out), Listener: progress, RarePercent: s.RarePercent}}
	if p.Campaign, err = s.campaignConfig(progress.out); err != nil {
		return nil, err
	}
	if err := s.loadWeights(progress.out, &p.Campaign); err != nil {
		return nil, err
	}
	if p.ReproShare, err = s.reproShare(); err != nil {
		return nil, err
	}
	if p.request, err = s.focusRequest(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// addKernels builds them if need be, and finds the focus in the first.
func (p *fuzzPlan) addKernels(ctx context.Context, s *settings, out *output) (err error) {
	if p.VM, err = s.vmConfig(ctx, out); err != nil {
		return err
	}
	if p.request != nil {
		if p.Focus, err = resolveFocus(p.request, p.VM.Kernel, p.VM.Modules); err != nil {
			return err
		}
		lines := p.Focus.Tally()
		out.note(fmt.Sprintf("The focus has %s to reach, and %d that are not compiled in", counted(lines.NotReached, "line"), lines.NotCompiled))
	}
	p.base, err = s.baseMachine(ctx, out, p.VM)
	return err
}

func runFuzz(ctx context.Context, s *settings, progress *fuzzProgress) (*fuzzResult, error) {
	start, out := time.Now(), progress.out
	p, err := s.planFuzz(ctx, progress)
	if err != nil {
		return nil, err
	}
	st, err := s.openStation(ctx, out, store.Fuzz)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	p.Store, p.Lease = st.Store, st.Lease
	series, err := openBenchFile(s.BenchFile)
	if err != nil {
		return nil, err
	}
	defer series.close()
	if err := s.importManagerCorpus(out, p.Campaign.Target, p.Store); err != nil {
		return nil, err
	}
	if err := p.addKernels(ctx, s, out); err != nil {
		return nil, err
	}
	if err := st.Prepare(p.VM, p.Campaign.Seed); err != nil {
		return nil, err
	}
	// Only a reproducer tells much about the base.
	p.Station, p.FinishRepros = st.Station, p.base != nil
	run, err := fuzz.New(ctx, p.Config)
	if err != nil {
		return nil, err
	}

	out.note(fmt.Sprintf("Fuzzing Linux %s in %s, %s, with seed %d; the work directory is %s",
		p.VM.Kernel.Release, counted(run.Pool.Count(), "VM"), p.Campaign.Span(), p.Campaign.Seed, s.workdir()))
	stopSeries := series.record(run.Campaign.Stats, run.Pool.Count(), time.Tick(benchInterval))
	err = st.run(ctx, run, func(*status.Status) string { return progress.status() })
	err = cmp.Or(err, stopSeries())
	result := p.resultOf(s, run, progress)
	if !result.FirstProgram.IsZero() {
		result.Startup = result.FirstProgram.Sub(start).Seconds()
	}
	var failed error
	if result.summary, failed = s.summarize(st, p.Campaign.Seed, result.Totals, run.Pool); err == nil && failed == nil {
		p.compareWithBase(ctx, out, result)
	}
	return result, s.conclude(st, result, &result.summary, result.Base, result.Focus, cmp.Or(err, failed))
}

func (p *fuzzPlan) resultOf(s *settings, run *fuzz.Run, progress *fuzzProgress) *fuzzResult {
	result := &fuzzResult{
		verbose: progress.verbose, Stats: run.Campaign.Stats(), ReproSeconds: run.ReproTime().Seconds(),
	}
	if result.addChoice(progress.choice.Load()); run.Boost != nil {
		result.Boost = new(run.Boost.Stats())
	}
	if p.Focus != nil {
		result.Focus = s.judged(p.Focus.Judge(run.Campaign.Census()))
	}
	return result
}

func (p *fuzzPlan) compareWithBase(ctx context.Context, out *output, result *fuzzResult) {
	if p.base == nil {
		return
	}
	result.Base = map[string]onBase{}
	for _, f := range result.Findings {
		result.Base[f.ID] = tryOnBase(ctx, out, *p.base, p.Store, p.Campaign.Target, f)
	}
}
