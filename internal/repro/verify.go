package repro

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/quern-fuzz/quern/internal/csource"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/syzlang"
)

// Subject is a reproducer to test a kernel with: C if there is any, and else the script.
type Subject struct {
	Script
	C []byte
}

// OfC returns a C reproducer as a subject.
func OfC(source []byte) Subject {
	return Subject{Script{Heading: readHeading(func(name string) string { return csource.Field(source, name) })}, source}
}

// ErrCannotRun is wrapped by the error for a program that the executor does not take.
var ErrCannotRun = errors.New("the program cannot be run")

var blamedFunction = regexp.MustCompile(` in ([A-Za-z_]\w*)( / \w+)?$`)

// Function returns the function that the title blames, or "" if it names none.
func (h Heading) Function() string {
	if m := blamedFunction.FindStringSubmatch(h.Title); m != nil {
		return m[1]
	}
	return ""
}

// Crash runs the subject until the kernel crashes, but no more than runs times. It tells before of
// each run. It returns nil if the kernel survives them all.
func (s Subject) Crash(ctx context.Context, lab Lab, t *syzlang.Target, runs int, before func(run int)) (*job.Outage, error) {
	for run := range runs {
		before(run + 1)
		var o *job.Outage
		var err, invalid error
		if s.C != nil {
			o, err = lab.RunC(ctx, standalone(s.C, s.Title))
		} else {
			o, err = lab.Run(ctx, Trial{Jobs: s.feed(t), Linger: lingerFor(s.Title), Each: func(r *job.Result) {
				if r.Ending == job.Invalid {
					invalid = r.Err
				}
			}})
		}
		if err != nil {
			return nil, err
		}
		if o == nil && invalid != nil {
			return nil, fmt.Errorf("%w: %w", ErrCannotRun, invalid)
		}
		if o != nil {
			if _, crashed := finding.OfOutage(o); !crashed {
				return nil, errors.New("the VM went down: " + finding.Excuse(o))
			}
			return o, nil
		}
	}
	return nil, nil
}

// Provoke runs a script, and if that does no harm and it is short, runs it many times over.
func (s Subject) Provoke(ctx context.Context, lab Lab, t *syzlang.Target, note func(string)) (*job.Outage, error) {
	o, err := s.Crash(ctx, lab, t, 1, func(int) { note("Running it") })
	if o != nil || err != nil || len(s.Entries) > maxJobs {
		return o, err
	}
	s.Repeat = true
	return s.Crash(ctx, lab, t, 1, func(int) { note(fmt.Sprintf("Running it %d times", rounds)) })
}
