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
	jobs := make([]*job.Job, len(programs))
	for i, p := range programs {
		jobs[i] = &job.Job{Prog: p, Isolation: job.FreshWorker, Origin: "replay"}
	}
	reached, done := map[cover.Block]struct{}{}, 0
	err := job.ExecuteAll(ctx, exec, jobs, func(_ int, r *job.Result) {
		for _, call := range r.Calls {
			for _, b := range call.Trace {
				reached[b] = struct{}{}
			}
		}
		done++
		progress(done)
	})
	return slices.Sorted(maps.Keys(reached)), err
}
