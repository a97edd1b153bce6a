package campaign

import (
	"context"
	"maps"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

// Replay runs each program once, in a fresh worker, and returns all the blocks that they reach.
func Replay(ctx context.Context, exec job.Executor, programs []*prog.Prog, progress func(done int)) (cover.Set[cover.Block], error) {
	first, err := FirstReached(ctx, exec, programs, progress)
	return slices.Sorted(maps.Keys(first)), err
}

// FirstReached is Replay with the number of the first program that reaches each block.
func FirstReached(ctx context.Context, exec job.Executor, programs []*prog.Prog, progress func(done int)) (map[cover.Block]int, error) {
	jobs := make([]*job.Job, len(programs))
	for i, p := range programs {
		jobs[i] = &job.Job{Prog: p, Isolation: job.FreshWorker, Origin: "replay"}
	}
	first, done := map[cover.Block]int{}, 0
	err := job.ExecuteAll(ctx, exec, jobs, func(i int, r *job.Result) {
		for _, call := range r.Calls {
			for _, b := range call.Trace {
				if known, ok := first[b]; !ok || i < known {
					first[b] = i
				}
			}
		}
		done++
		progress(done)
	})
	return first, err
}
