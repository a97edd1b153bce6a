package mutate

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// state is what the calls before some place have left. A call that has not run yet is taken to work.
// It goes by the names of system calls, so it holds for any descriptions.
type state struct {
	live []*variable
	last *prog.Call
	// What they have named, whether or not that worked.
	mentioned []string
	passed    []passed

	files  []file
	bound  []address
	mapped []pages
}

type variable struct {
	name prog.Var
	kind *syzlang.Resource
	// last is the latest call on it that did not fail.
	maker, last *prog.Call
	// gone is set if it was never made, or has been closed.
	gone, listening bool
	// path is what was opened, if that is known.
	path string
}

// usable is also false for a variable of a squashed value, since no call says that it takes one.
func (v *variable) usable() bool { return !v.gone && v.kind != prog.AnyResource }

type address struct {
	value  prog.Arg
	socket *variable
}

// pages are those of the data area from first up to end.
type pages struct{ first, end uint64 }

func (s *state) variable(name prog.Var) *variable {
	for _, v := range s.live {
		if v.name == name {
			return v
		}
	}
	return nil
}

// variableIn returns the variable in an argument of a call, if it has one.
func (s *state) variableIn(c *prog.Call, arg int) *variable {
	if arg >= 0 && arg < len(c.Args) {
		if res, ok := c.Args[arg].(*prog.Res); ok && res.Use != prog.NoVar {
			return s.variable(res.Use)
		}
	}
	return nil
}

// learn adds a call to the state.
func (b *builder) learn(c *prog.Call) {
	outcome := job.Unknown
	if b.parts.State {
		outcome = b.outcomes[c]
	}
	made := len(b.live)
	c.Defs(func(v prog.Var, kind *syzlang.Resource) {
		b.live = append(b.live, &variable{name: v, kind: kind, maker: c, last: c, gone: outcome == job.Failed || outcome == job.Waited})
	})
	b.mentioned, b.passed = appendMentioned(b.mentioned, c), appendPassed(b.passed, c)
	if outcome == job.Failed {
		return
	}
	b.last = c
	c.Uses(func(a *prog.Res) {
		if v := b.variable(a.Use); v != nil {
			v.last = c
		}
	})
	if b.parts.State {
		b.followFiles(c, outcome, b.live[made:])
		b.followObjects(c)
	}
}

func (s *state) followObjects(c *prog.Call) {
	first := s.variableIn(c, 0)
	switch base := c.Desc.Base; {
	case base == "mmap" || base == "shmat" || base == "mremap":
		if area, ok := lastVma(c); ok {
			s.mapped = append(s.mapped, area)
		}
	case base == "munmap":
		area, _ := lastVma(c)
		s.mapped = slices.DeleteFunc(s.mapped, func(p pages) bool { return area.first <= p.first && p.end <= area.end })
	case first == nil:
	case base == "close" || base == "io_destroy" || base == "timer_delete":
		first.gone = true
	case base == "listen":
		first.listening = true
	case base == "bind" && len(c.Args) > 1:
		if p, ok := c.Args[1].(*prog.Pointer); ok && p.Elem != nil && !p.Squashed() {
			s.bound = append(s.bound, address{p.Elem, first})
		}
	}
}

func lastVma(c *prog.Call) (pages, bool) {
	for _, a := range slices.Backward(c.Args) {
		if p, ok := a.(*prog.Pointer); ok && p.Span > 0 {
			return pages{p.Addr / prog.PageSize, (p.Addr + p.Span + prog.PageSize - 1) / prog.PageSize}, true
		}
	}
	return pages{}, false
}

// canSetUp reports whether the open call may have others added before it, only for the state that they leave.
func (b *builder) canSetUp(calls int) bool { return b.room >= calls && len(b.open) == 1 }

// mappedPage returns a page that a call has mapped, and how many follow it. It may add such a call.
func (b *builder) mappedPage() (first, count uint64, ok bool) {
	if base := b.current().base(); !b.parts.State || base == "mmap" || base == "shmat" || b.percent(20) {
		return 0, 0, false
	}
	if mappers := b.byBase["mmap"]; len(b.mapped) == 0 && len(mappers) > 0 && b.canSetUp(2) && b.percent(50) {
		b.call(b.chooseMaker(mappers))
	}
	if len(b.mapped) == 0 {
		return 0, 0, false
	}
	area := b.mapped[b.late(len(b.mapped))]
	if first = area.first; b.percent(50) {
		first += b.Uint64N(area.end - area.first)
	}
	return first, area.end - first, true
}

// boundAddress returns an address of some type that a socket is bound to, if the open call is to reach
// one. It may add the calls that make a peer for the call's own socket.
func (b *builder) boundAddress(t syzlang.Type) prog.Arg {
	base := b.current().base()
	if !b.parts.State || !slices.Contains([]string{"connect", "sendto", "sendmsg", "sendmmsg"}, base) || b.percent(20) {
		return nil
	}
	own := b.variableIn(b.current().call, 0)
	fitting := func(a address) float64 {
		switch {
		case a.value.Type() != t || a.socket.gone:
			return 0
		case a.socket == own:
			return 1
		case a.socket.listening:
			return 16
		}
		return 4
	}
	if !slices.ContainsFunc(b.bound, func(a address) bool { return fitting(a) > 0 }) && own != nil && b.canSetUp(3) && b.percent(40) {
		b.peerOf(own, t, base == "connect")
	}
	if found := weighted(b.dice, b.bound, fitting); found.value != nil {
		return withoutDefs(found.value)
	}
	return nil
}

// peerOf adds a socket like own that is bound to an address of some type, if there are calls for that.
func (b *builder) peerOf(own *variable, address syzlang.Type, listen bool) {
	taking := func(base string, fits func(*syzlang.Call) bool) []*syzlang.Call {
		return slices.DeleteFunc(slices.Clone(b.byBase[base]), func(c *syzlang.Call) bool {
			return len(c.Args) < 2 || len(c.Needs) == 0 || !own.kind.Is(c.Needs[0]) || !fits(c)
		})
	}
	binds := taking("bind", func(c *syzlang.Call) bool {
		p, ok := c.Args[1].Type.(*syzlang.Ptr)
		return ok && p.Elem == address
	})
	if len(binds) == 0 || own.maker.Desc.Base != "socket" || own.maker.Ret == prog.NoVar {
		return
	}
	peer, prefer := b.copyOf(own.maker), b.prefer
	b.add(peer, false)
	b.prefer = []prog.Var{peer.Ret}
	b.call(b.chooseMaker(binds))
	if listens := taking("listen", func(*syzlang.Call) bool { return true }); listen && len(listens) > 0 && b.room > 0 && b.percent(75) {
		b.call(b.chooseMaker(listens))
	}
	b.prefer = prefer
}

// withoutDefs returns a copy of a value that names no results.
func withoutDefs(a prog.Arg) prog.Arg {
	return anonymous(&prog.Call{Desc: oneArgument, Args: []prog.Arg{a}}).Args[0]
}

// oneArgument lets a loose value be walked as a call.
var oneArgument = &syzlang.Call{Args: []syzlang.Field{{}}}
