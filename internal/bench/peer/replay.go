package peer

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// replay measures a side's corpus in a real VM, with the planted bugs off.
func (c *comparison) replay(ctx context.Context, side Side, corpus []Entry) (replay *Replay, err error) {
	target := c.Target
	if side == Quern {
		target = c.Campaign.Target
	}
	executor, err := executorHash()
	if err != nil {
		return nil, err
	}
	pool, err := vm.NewPool(ctx, c.VM)
	if err != nil {
		return nil, err
	}
	c.Note(fmt.Sprintf("Replaying %d programs", len(corpus)))
	noted := time.Now()
	err = job.Serve(ctx, pool, func(ctx context.Context, s *job.Session) (err error) {
		replay, err = replayOn(ctx, s, target, corpus, func(done int) {
			if time.Since(noted) >= noteEvery {
				noted = time.Now()
				c.Note(fmt.Sprintf("Replayed %d of %d", done, len(corpus)))
			}
		})
		replay.Executor = executor
		return err
	})
	return replay, err
}

// replayOn runs each program once in a fresh worker, and credits a block to the oldest that reaches it.
func replayOn(ctx context.Context, exec job.Executor, target *syzlang.Target, corpus []Entry, progress func(done int)) (*Replay, error) {
	replay := &Replay{New: make([][]cover.Block, len(corpus))}
	var jobs []*job.Job
	var entries []int
	for i, e := range corpus {
		p, _, err := prog.Repair(target, "", []byte(e.Text))
		if err != nil || len(p.Calls) == 0 {
			replay.Failed++
			continue
		}
		jobs, entries = append(jobs, &job.Job{Prog: p, Isolation: job.FreshWorker, Origin: "replay"}), append(entries, i)
	}
	oldest, done := map[cover.Block]int{}, 0
	err := job.ExecuteAll(ctx, exec, jobs, func(i int, r *job.Result) {
		if r.Ending == job.Lost || r.Ending == job.Invalid {
			replay.Failed++
		}
		for _, call := range r.Calls {
			for _, b := range call.Trace {
				if entry, known := oldest[b]; !known || entries[i] < entry {
					oldest[b] = entries[i]
				}
			}
		}
		done++
		progress(done)
	})
	for b, entry := range oldest {
		replay.New[entry] = append(replay.New[entry], b)
	}
	for _, blocks := range replay.New {
		slices.Sort(blocks)
	}
	return replay, err
}

func executorHash() (string, error) {
	source, err := guest.Executor.Source()
	if err != nil {
		return "", err
	}
	var texts [][]byte
	err = fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(source, path)
		texts = append(texts, text)
		return err
	})
	return digest(texts), err
}
