package repro

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/least"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// More programs than this are no reproducer that anybody would read.
	maxJobs = 32
	// Each part of a history that is tried is this many times longer than the last.
	growth = 8
	// A crash that does not come every time gets this many runs to come.
	flakyRuns = 3
)

// historyOf returns a sighting's jobs, up to the one that was running.
func historyOf(t *syzlang.Target, seen store.Sighting) ([]job.Entry, error) {
	var text bytes.Buffer
	if err := job.UnpackHistory(&text, seen.History); err != nil {
		return nil, fmt.Errorf("the stored history: %w", err)
	}
	entries, err := job.SplitHistory("the stored history", text.Bytes())
	for i, e := range slices.Backward(entries) {
		if bytes.Equal(bytes.TrimSpace(e.Text), bytes.TrimSpace(seen.Program)) {
			if _, err := e.Parse(t); err != nil {
				return nil, fmt.Errorf("%w; was it found with other --descriptions?", err)
			}
			return entries[:i+1], nil
		}
	}
	return entries, err
}

// locate looks for programs that give the crash, from the cheapest guess to the whole history.
func (s *search) locate(histories [][]job.Entry) bool {
	for _, repeat := range []bool{false, true} {
		for _, history := range histories {
			c := Script{Entries: history[len(history)-1:], Repeat: repeat}.Case(s.Target)
			if s.announce("trying the program that was running") && s.try(c) {
				return true
			}
		}
	}
	history := histories[s.stored.Tries%len(histories)]
	earlier, last := history[:len(history)-1], history[len(history)-1:]
	replays := func(some []job.Entry) bool {
		return s.run(Trial{Jobs: jobsOf(s.Target, slices.Concat(some, last))}) != nil
	}
	for _, part := range parts(s.Target, earlier, last[0]) {
		if !s.announce("replaying %d of the %d programs before the crash", len(part), len(earlier)) || !replays(part) {
			continue
		}
		s.announce("bisecting %d programs", len(part))
		part = least.Of(part, func(some []job.Entry) bool {
			return len(some) > 0 && s.announce("bisecting the history with %d programs", len(some)) && replays(some)
		})
		if len(part) >= maxJobs {
			s.stored.Detail = fmt.Sprintf("the history gives the crash again, but takes %d programs to", len(part)+1)
			return false
		}
		c := Script{Entries: slices.Concat(part, last)}.Case(s.Target)
		if s.runs = flakyRuns; s.try(c) {
			s.runs = 1
			return true
		}
		s.stored.Detail = "the history gave the crash again, but not reliably"
		return false
	}
	s.stored.Detail = fmt.Sprintf("neither the running program nor all %d since the boot gave the crash again", len(history))
	return false
}

// parts returns what to replay before the last program, the shortest first: the latest programs,
// for deferred work, and those that make the same resources, for state that they left behind.
func parts(t *syzlang.Target, earlier []job.Entry, last job.Entry) [][]job.Entry {
	var all [][]job.Entry
	for n := growth; n*2 < len(earlier); n *= growth {
		all = append(all, earlier[len(earlier)-n:])
	}
	if j, err := last.Parse(t); err == nil {
		for _, names := range makers(j.Prog) {
			related := slices.DeleteFunc(slices.Clone(earlier), func(e job.Entry) bool {
				return !slices.ContainsFunc(names, func(name []byte) bool { return bytes.Contains(e.Text, name) })
			})
			if len(related) > growth && len(related)*2 < len(earlier) {
				all = append(all, related)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b []job.Entry) int { return len(a) - len(b) })
	// Guesses may take as long as the whole would, and no longer.
	total := 0
	all = slices.DeleteFunc(all, func(part []job.Entry) bool {
		total += len(part)
		return total > len(earlier)
	})
	if len(earlier) > 0 {
		all = append(all, earlier)
	}
	return all
}

// makers returns, for each kind of resource that p makes and uses, the text of the calls that make that kind.
func makers(p *prog.Prog) [][][]byte {
	kinds := map[prog.Var]*syzlang.Resource{}
	var used []*syzlang.Resource
	for _, c := range p.Calls {
		c.Uses(func(a *prog.Res) {
			if !slices.Contains(used, kinds[a.Use]) {
				used = append(used, kinds[a.Use])
			}
		})
		c.Defs(func(v prog.Var, kind *syzlang.Resource) { kinds[v] = kind })
	}
	all := make([][][]byte, len(used))
	for i, kind := range used {
		for _, c := range p.Target.Calls {
			if slices.Contains(c.Makes, kind) {
				all[i] = append(all[i], []byte(c.Name+"("))
			}
		}
	}
	return all
}

// steady learns whether the best case crashes every time, and else makes up for it.
func (s *search) steady() {
	if !s.announce("running it again") || s.tryOnce(s.best) {
		return
	}
	repeated := s.best
	repeated.Repeat = true
	if s.best.Repeat || !s.tryOnce(repeated) || !s.tryOnce(repeated) {
		s.runs = flakyRuns
	}
}
