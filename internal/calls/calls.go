// Package calls decides which of the described calls a campaign makes.
package calls

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/syzlang"
)

// Choice is a set of calls in which every call can get the resources that it needs.
type Choice struct {
	// Enabled is sorted by name, and never empty.
	Enabled []*syzlang.Call
	// Added has the calls that were not asked for, with the resource that each is there to make.
	Added map[string]string
	// Dropped has the calls that were asked for and cannot be made, with the reason.
	Dropped map[string]string
	// Files has the guest's files for each glob's pattern, once the kernel has been probed.
	Files map[string][]string

	target *syzlang.Target
	wanted set
	// Calls that cannot be made for a reason of their own, rather than for want of a resource.
	unusable map[*syzlang.Call]string
}

type set map[*syzlang.Call]bool

// Choose enables the calls that match want, or all if it is empty, but none that match skip. A
// pattern is a full name, or a system call with all its variants, and may have the wildcards * and ?.
func Choose(target *syzlang.Target, want, skip []string) (*Choice, error) {
	if len(want) == 0 {
		want = []string{"*"}
	}
	wanted, err := match(target, want, false)
	if err != nil {
		return nil, err
	}
	skipped, err := match(target, skip, true)
	if err != nil {
		return nil, err
	}
	unusable := map[*syzlang.Call]string{}
	for _, c := range target.Calls {
		switch err := wire.CanRun(c); {
		case skipped[c]:
			delete(wanted, c)
			unusable[c] = "skipped"
		case c.Attrs.Disabled:
			unusable[c] = "its description disables it"
		case c.Attrs.Automatic && !wanted[c]:
			unusable[c] = "its description is machine-made"
		case c.Attrs.Snapshot:
			unusable[c] = "it needs a fresh VM for each program"
		case err != nil:
			unusable[c] = err.Error()
		}
	}
	return resolve(target, wanted, unusable)
}

// Without returns the choice for a kernel that lacks some calls, each for a reason.
func (c *Choice) Without(lacking map[*syzlang.Call]string) (*Choice, error) {
	unusable := maps.Clone(c.unusable)
	maps.Copy(unusable, lacking)
	return resolve(c.target, c.wanted, unusable)
}

// Disabled says of each described call that is not enabled why that is.
func (c *Choice) Disabled() map[string]string {
	reasons := maps.Clone(c.target.Absent)
	if reasons == nil {
		reasons = map[string]string{}
	}
	for _, call := range c.target.Calls {
		reasons[call.Name] = cmp.Or(c.Dropped[call.Name], c.unusable[call], "it is not among the chosen calls")
	}
	for _, call := range c.Enabled {
		delete(reasons, call.Name)
	}
	return reasons
}

func match(target *syzlang.Target, patterns []string, automatic bool) (set, error) {
	matched := set{}
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, userinput.Errorf("%q is not a pattern of calls: %w", pattern, err)
		}
		found := false
		for _, c := range target.Calls {
			full, _ := path.Match(pattern, c.Name) // checked above
			base, _ := path.Match(pattern, c.Base)
			// Machine-made descriptions repeat the others with less detail, and have to be asked for.
			if c.Attrs.Automatic && !automatic && !strings.Contains(pattern, "$") {
				found = found || full || base
			} else if full || base {
				matched[c], found = true, true
			}
		}
		if why, absent := target.Absent[pattern]; absent && !found {
			return nil, userinput.Errorf("the call %s is described but left out: %s", pattern, why)
		}
		if !found {
			return nil, userinput.Errorf("no call matches %q; 'quern describe list' shows them all", pattern)
		}
	}
	return matched, nil
}

func resolve(target *syzlang.Target, wanted set, unusable map[*syzlang.Call]string) (*Choice, error) {
	c := &Choice{Added: map[string]string{}, Dropped: map[string]string{}, target: target, wanted: wanted, unusable: unusable}
	viable := supplyOf(target, func(call *syzlang.Call) bool { return unusable[call] == "" })
	enabled := set{}
	for call := range wanted {
		if viable.calls[call] {
			enabled[call] = true
		} else if c.Dropped[call.Name] = unusable[call]; unusable[call] == "" {
			c.Dropped[call.Name] = "no available call makes its " + viable.lacks(call).Name
		}
	}
	c.addProducers(enabled, viable)
	c.Enabled = slices.SortedFunc(maps.Keys(enabled), func(a, b *syzlang.Call) int { return cmp.Compare(a.ID, b.ID) })
	if len(c.Enabled) == 0 {
		why := ""
		if len(c.Dropped) > 0 {
			first := slices.Min(slices.Collect(maps.Keys(c.Dropped)))
			why = fmt.Sprintf(" (%s: %s)", first, c.Dropped[first])
		}
		return nil, userinput.Errorf("none of the chosen calls can be made%s", why)
	}
	return c, nil
}

// addProducers adds the makers of exactly each missing resource. Only if those do not help does it
// add the makers of derived kinds, which for a plain descriptor are nearly all calls.
func (c *Choice) addProducers(enabled set, viable supply) {
	for derived := false; ; {
		have := supplyOf(c.target, func(call *syzlang.Call) bool { return enabled[call] })
		missing := map[*syzlang.Resource]bool{}
		for call := range enabled {
			for _, r := range call.Takes {
				if !have.made[r.ID] && viable.made[r.ID] {
					missing[r] = true
				}
			}
		}
		before := len(enabled)
		for call := range viable.calls {
			for _, r := range call.Makes {
				for derived && r.Parent != nil && !missing[r] {
					r = r.Parent
				}
				if missing[r] && !enabled[call] {
					enabled[call], c.Added[call.Name] = true, r.Name
				}
			}
		}
		if derived && len(enabled) == before {
			return
		}
		derived = len(enabled) == before
	}
}

// supply is what some calls can make, starting from nothing.
type supply struct {
	calls set
	made  []bool // by resource
}

func supplyOf(target *syzlang.Target, usable func(*syzlang.Call) bool) supply {
	// A resource that no call is described to make is meant to take its special values.
	s := supply{set{}, slices.Repeat([]bool{true}, len(target.Resources))}
	for _, call := range target.Calls {
		s.mark(call, false)
	}
	for known := -1; known != len(s.calls); {
		known = len(s.calls)
		for _, call := range target.Calls {
			if !s.calls[call] && usable(call) && s.lacks(call) == nil {
				s.calls[call] = true
				s.mark(call, true)
			}
		}
	}
	return s
}

func (s supply) mark(call *syzlang.Call, made bool) {
	for _, r := range call.Makes {
		for ; r != nil; r = r.Parent {
			s.made[r.ID] = made
		}
	}
}

func (s supply) lacks(call *syzlang.Call) *syzlang.Resource {
	for _, r := range call.Needs {
		if !s.made[r.ID] {
			return r
		}
	}
	return nil
}
