package watch

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/status"
)

// The guest can return any number, and a real call has a dozen at most.
const maxErrors = 32

// A tally is how one call has ended.
type tally struct {
	made, succeeded, blocked uint64
	errors                   []errorCount
}

type errorCount struct {
	errno syscall.Errno
	count uint64
}

func (t *tally) add(c *job.Call) {
	if !c.Status.Has(job.Started) || c.Status.Has(job.Refused|job.Faulted) {
		return
	}
	switch t.made++; c.Outcome() {
	case job.Worked:
		t.succeeded++
	case job.Waited:
		t.blocked++
	case job.Failed:
		t.addError(errorCount{c.Errno, 1})
	}
}

func (t *tally) addError(e errorCount) {
	if i := slices.IndexFunc(t.errors, func(known errorCount) bool { return known.errno == e.errno }); i >= 0 {
		t.errors[i].count += e.count
	} else if len(t.errors) < maxErrors {
		t.errors = append(t.errors, e)
	}
}

func (t *tally) merge(other *tally) {
	t.made, t.succeeded, t.blocked = t.made+other.made, t.succeeded+other.succeeded, t.blocked+other.blocked
	for _, e := range other.errors {
		t.addError(e)
	}
}

func (t *tally) call(name string) status.Call {
	c := status.Call{Name: name, Made: t.made, Succeeded: t.succeeded, Blocked: t.blocked, Errors: []status.Error{}}
	for _, e := range t.errors {
		c.Errors = append(c.Errors, status.Error{Name: cmp.Or(unix.ErrnoName(e.errno), fmt.Sprintf("errno %d", e.errno)), Count: e.count})
	}
	slices.SortFunc(c.Errors, func(a, b status.Error) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name)) })
	return c
}
