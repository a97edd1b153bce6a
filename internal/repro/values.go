package repro

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/least"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// An edit simplifies one thing in the case that it was made for.
type edit func()

// A simplifier lists the edits that a case allows. Any set of them can be made together, and copies of
// a case give the same list.
type simplifier func(c *Case) []edit

// simplify makes as many of the edits as the crash can do without.
func (s *search) simplify(what string, edits simplifier) (changed bool) {
	base := s.best
	listed := base.clone()
	all := make([]int, len(edits(&listed)))
	for i := range all {
		all[i] = i
	}
	left := least.Of(all, func(spared []int) bool {
		c := base.clone()
		wrong := wrongLengths(c)
		for i, apply := range edits(&c) {
			if !slices.Contains(spared, i) {
				apply()
			}
		}
		return mend(c, wrong) && !s.isLate() && s.announce("minimizing %s", what) && s.try(c)
	})
	return len(left) < len(all)
}

func (c Case) eachCall(visit func(*prog.Call)) {
	for _, j := range c.Jobs {
		for _, call := range j.Prog.Calls {
			visit(call)
		}
	}
}

// wrongLengths returns the lengths that do not measure what they should, which may be the point.
func wrongLengths(c Case) map[*prog.Int]uint64 {
	wrong := map[*prog.Int]uint64{}
	c.eachCall(func(call *prog.Call) {
		right := call.Clone()
		right.FixLengths()
		want := right.Lengths()
		for i, length := range call.Lengths() {
			if length.Val != want[i].Val {
				wrong[length] = length.Val
			}
		}
	})
	return wrong
}

// mend makes the programs valid after edits, if it can. A wrong length that no edit touched stays wrong.
func mend(c Case, wrong map[*prog.Int]uint64) bool {
	for length, was := range wrong {
		if length.Val != was {
			delete(wrong, length)
		}
	}
	c.eachCall(func(call *prog.Call) {
		call.FixConditions(prog.Default)
		call.FixLengths()
	})
	for length, was := range wrong {
		length.Val = was
	}
	return !slices.ContainsFunc(c.Jobs, func(j *job.Job) bool {
		j.Prog.FixUses()
		return j.Prog.Validate() != nil
	})
}

func options(c *Case) (edits []edit) {
	add := func(applies bool, e edit) {
		if applies {
			edits = append(edits, e)
		}
	}
	add(c.Repeat, func() { c.Repeat = false })
	for _, j := range c.Jobs {
		add(j.Collect != job.Blocks, func() { j.Collect = job.Blocks })
		add(j.Seed != 0, func() { j.Seed = 0 })
		add(j.Credentials != nil, func() { j.Credentials = nil })
		add(len(j.Sequences) > 0, func() { j.Sequences, j.Schedule, j.Race = nil, nil, nil })
	}
	c.eachCall(func(call *prog.Call) {
		add(call.Props.Rerun > 0, func() { call.Props.Rerun = 0 })
		add(call.Props.Async, func() { call.Props.Async = false })
		add(call.Props.FailNth > 0, func() { call.Props.FailNth = 0 })
	})
	return edits
}

// eachValue makes a simplifier of a function that lists the edits of one value.
func eachValue(editsOf func(a prog.Arg, at prog.Place) []edit) simplifier {
	return func(c *Case) (edits []edit) {
		c.eachCall(func(call *prog.Call) {
			call.Walk(func(a prog.Arg, at prog.Place) bool {
				edits = append(edits, editsOf(a, at)...)
				return true
			})
		})
		return edits
	}
}

func isBlob(d *prog.Data) bool {
	return d.Of.Kind == syzlang.Blob || d.Of.Kind == syzlang.String && len(d.Of.Values) == 0
}

// resize cuts or pads a buffer whose length is free.
func resize(d *prog.Data, n uint64) {
	if d.OutLen > 0 {
		d.OutLen = n
	} else {
		d.Bytes = d.Bytes[:n]
	}
}

// removal takes a value away, or gives it its default.
func removal(a prog.Arg, at prog.Place) []edit {
	switch a := a.(type) {
	case *prog.Int:
		switch a.Of.(type) {
		case *syzlang.Len, *syzlang.Csum:
			return nil
		}
		if at.Dir != syzlang.Out && !prog.IsDefault(a, at.Dir) {
			return []edit{func() { *a = *prog.Default(a.Of, at.Dir).(*prog.Int) }}
		}
	case *prog.Pointer:
		if !a.Special && a.Of.Info().Optional {
			return []edit{func() { *a = prog.Pointer{Of: a.Of, Special: true} }}
		}
	case *prog.Data:
		if isBlob(a) && a.Of.Varlen && a.Len() > a.Of.MinLen {
			return []edit{func() { resize(a, a.Of.MinLen) }}
		}
	case *prog.Group:
		return elementRemovals(a)
	}
	return nil
}

func elementRemovals(g *prog.Group) (edits []edit) {
	t, ok := g.Of.(*syzlang.Array)
	if !ok || uint64(len(g.Elems)) <= t.MinLen {
		return nil
	}
	for _, elem := range g.Elems {
		edits = append(edits, func() {
			if uint64(len(g.Elems)) > t.MinLen {
				g.Elems = slices.DeleteFunc(g.Elems, func(e prog.Arg) bool { return e == elem })
			}
		})
	}
	return edits
}

// Few buffers that must not be empty need more than a word.
const shortBuffer = 8

// reduction makes less of a value that has to stay.
func reduction(a prog.Arg, at prog.Place) (edits []edit) {
	switch a := a.(type) {
	case *prog.Int:
		flags, ok := a.Of.(*syzlang.Flags)
		for rest := a.Val; ok && flags.Bitmask && bits.OnesCount64(a.Val) > 1 && rest != 0; rest &= rest - 1 {
			bit := rest & -rest
			edits = append(edits, func() { a.Val &^= bit })
		}
	case *prog.Data:
		if short := max(shortBuffer, a.Of.MinLen); isBlob(a) && a.Of.Varlen && a.Len() > short {
			edits = append(edits, func() { resize(a, short) })
		}
		if at.Dir != syzlang.Out && isBlob(a) && len(bytes.Trim(a.Bytes, "\x00")) > 0 {
			edits = append(edits, func() { clear(a.Bytes) })
		}
	}
	return edits
}

// lengths puts wrong ones right: mend fixes any that has been touched.
func lengths(c *Case) (edits []edit) {
	wrong := wrongLengths(*c)
	c.eachCall(func(call *prog.Call) {
		for _, length := range call.Lengths() {
			if _, ok := wrong[length]; ok {
				edits = append(edits, func() { length.Val++ })
			}
		}
	})
	return edits
}

func values(c *Case) []edit { return append(eachValue(removal)(c), lengths(c)...) }
