package verifier

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/quern-fuzz/quern/internal/bpf/gen"
	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/job"
)

// Agreement compares the results of the interpreter, the specification and the kernel.
type Agreement struct {
	// Ratio is the share of the Compared programs on which all three agree.
	Ratio    float64 `json:"ratio"`
	Compared int     `json:"compared"`
	// Compiled of them ran through the JIT, and Distinct counts the different results.
	Compiled int `json:"compiled"`
	Distinct int `json:"distinct_results"`
	// Skipped are programs that the verifier rejected, or on which it or the solver took too long.
	Skipped       int      `json:"skipped"`
	Disagreements []string `json:"disagreements"`
}

// RunAgreement goes on until it has compared o.Hunt.Programs. The last quarter are compiled.
func RunAgreement(ctx context.Context, o Options) (*Agreement, error) {
	r, results, wanted := &Agreement{Disagreements: []string{}}, map[uint32]bool{}, int(o.Hunt.Programs)
	var mu sync.Mutex
	err := o.serve(ctx, 4*runtime.NumCPU(), func(ctx context.Context, vms job.Executor, j *judge.Judge) error {
		for done := 0; done < wanted; {
			reply, differs, err := compareOne(ctx, vms, j, done >= wanted*3/4, o.VM.CPUs)
			if err != nil {
				return err
			}
			mu.Lock()
			if reply == nil {
				r.Skipped++
			} else if r.Compared < wanted {
				if r.Compared++; r.Compared%10_000 == 0 {
					o.Hunt.Note(fmt.Sprintf("%d compared, %d disagreements", r.Compared, len(r.Disagreements)))
				}
				if results[reply.Result] = true; reply.JIT {
					r.Compiled++
				}
				if differs != "" {
					r.Disagreements = append(r.Disagreements, differs)
				}
			}
			done = r.Compared
			mu.Unlock()
		}
		return nil
	})
	r.Distinct, r.Ratio = len(results), 1-float64(len(r.Disagreements))/float64(max(r.Compared, 1))
	return r, err
}

// compareOne returns no reply if it has skipped the program.
func compareOne(ctx context.Context, vms job.Executor, j *judge.Judge, jit bool, cpus int) (reply *trial.Reply, differs string, err error) {
	t := trial.Trial{JIT: jit, Scene: new(interp.NewScene(j.Rand))}
	var run interp.Outcome
	for t.Program == nil || !judge.Comparable(run) {
		t.Program = gen.Generate(j.Rand, gen.Options{Exact: true})
		t.Program.CPUs = cpus
		run = interp.Run(t.Program, interp.Options{Scene: *t.Scene})
	}
	if reply, err = t.Run(ctx, vms); errors.Is(err, trial.ErrNoVerdict) || err == nil && !reply.Ran {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	end, result, err := j.Follow(t.Program, run.Inputs, true)
	if err != nil && !errors.Is(err, oracle.ErrDisagreement) {
		return nil, "", nil
	}
	if err != nil || end.Fate != rules.Exited || result != run.Result || uint32(result) != reply.Result {
		differs = fmt.Sprintf("the interpreter has %#x, the specification %#x (%s %v), the kernel %#x (JIT %t), on %v:\n%s",
			run.Result, result, end.Rule, err, reply.Result, reply.JIT, run.Inputs, t.Program.Text())
	}
	return reply, differs, nil
}
