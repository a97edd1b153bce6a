package campaign

import (
	"math/rand/v2"
	"sync"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
)

// The budgets of one new input.
const (
	smashMutants = 3
	// So many jobs, with so many faults in each.
	faultJobs, faultsPerJob = 4, 6
)

// followUps is the work that each new input earns. The newest goes first: it is nearest the frontier.
type followUps struct {
	mu                        sync.Mutex
	smashes, compares, faults []followUp
}

type followUp struct {
	mutate.Input
	call int
	// done counts the jobs that it has had.
	done int
}

func (f *followUps) add(in mutate.Input, call int, isNew bool, cfg *Config) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work := followUp{Input: in, call: call}
	if isNew && cfg.has(Smash) {
		f.smashes = append(f.smashes, work)
	}
	if cfg.has(Hints) {
		f.compares = append(f.compares, work)
	}
	if cfg.has(Faults) && in.Prog.Calls[call].Props.FailNth == 0 {
		f.faults = append(f.faults, work)
	}
}

func popFrom[T any](mu *sync.Mutex, stack *[]T) (top T, ok bool) {
	mu.Lock()
	defer mu.Unlock()
	last := len(*stack) - 1
	if last < 0 {
		return top, false
	}
	top, *stack = (*stack)[last], (*stack)[:last]
	return top, true
}

// again puts work back unless it has used its budget.
func (f *followUps) again(stack *[]followUp, work followUp, budget int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if work.done++; work.done < budget {
		*stack = append(*stack, work)
	}
}

// smash returns a recent input to mutate, which has no program if there is none.
func (f *followUps) smash() followUp {
	work, ok := popFrom(&f.mu, &f.smashes)
	if ok {
		f.again(&f.smashes, work, smashMutants)
	}
	return work
}

// fault fails each allocation of a call in turn, until the call makes no more.
func (f *followUps) fault(_ *rand.Rand, has job.Features) *job.Job {
	work, ok := popFrom(&f.mu, &f.faults)
	if !ok || !has.Faults {
		return nil
	}
	p := mutate.WithFaults(work.Prog, work.call, work.done*faultsPerJob+1, faultsPerJob)
	return &job.Job{Prog: p, Done: func(r *job.Result) {
		if ranWell(r) && r.Calls[len(r.Calls)-1].Status.Has(job.Faulted) {
			f.again(&f.faults, work, faultJobs)
		}
	}}
}
