package symbols

import (
	"bytes"
	"cmp"
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// A flow is how control passes through one function.
type flow struct {
	address uint64
	pieces  []*piece
	// before has, for each site, those that may be the last before it.
	before map[uint64][]uint64
}

// entered stands for the start of the function, among sites.
const entered = 0

// A piece is a run of instructions that ends at a jump, or before a call of KCOV or the target of a jump.
type piece struct {
	instructions []uint64
	// site is set if it starts with a call of KCOV.
	site uint64
	// It goes on to the next piece unless it stops, and also to jump unless that is zero.
	stops bool
	jump  uint64
	// next and previous have outside for a way out of the function, or into it.
	next, previous []*piece
	// last has the sites that may be the last when it starts.
	last []uint64
	Use
}

var outside = &piece{}

// endbr64 is newer than x86asm's tables.
var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

type instruction struct {
	pc, next, target uint64
	op               x86asm.Op
}

func (c *Code) disassemble(s Symbol) (all []instruction) {
	code := c.bytesOf(s)
	for pc := s.Address; len(code) > 0; {
		inst, err := x86asm.Decode(code, 64)
		if bytes.HasPrefix(code, endbr64) {
			inst = x86asm.Inst{Op: x86asm.NOP, Len: len(endbr64)}
		} else if err != nil || inst.Len == 0 {
			inst = x86asm.Inst{Len: 1} // decoding falls into step again within a few bytes
		}
		one := instruction{pc: pc, next: pc + uint64(inst.Len), op: inst.Op}
		if rel, ok := inst.Args[0].(x86asm.Rel); ok {
			one.target = one.next + uint64(rel)
		}
		all, code, pc = append(all, one), code[inst.Len:], one.next
	}
	return all
}

func (c *Code) cut(parts []Symbol) (pieces []*piece) {
	var all []instruction
	starts := map[uint64]bool{}
	for _, s := range parts {
		all, starts[s.Address] = append(all, c.disassemble(s)...), true
	}
	for _, i := range all {
		if i.op != x86asm.CALL {
			starts[i.target] = true
		}
	}
	var p *piece
	watched := c.hook != 0 && !c.segmentOf(parts[0]).unwatched
	for _, i := range all {
		isSite := watched && i.op == x86asm.CALL && i.target == c.hook
		if p == nil || starts[i.pc] || isSite || p.stops || p.jump != 0 {
			// What a function's last call is followed by is another function, or padding.
			if p != nil && slices.ContainsFunc(parts, func(s Symbol) bool { return s.Address == i.pc }) {
				p.stops = true
			}
			p = &piece{}
			pieces = append(pieces, p)
		}
		p.instructions = append(p.instructions, i.pc)
		if p.stops = i.op == x86asm.JMP || i.op == x86asm.RET; isSite {
			p.site = i.next
		} else if i.op != x86asm.CALL {
			p.jump = i.target
		}
	}
	return pieces
}

func link(pieces []*piece) {
	byAddress := map[uint64]*piece{}
	for _, p := range pieces {
		byAddress[p.instructions[0]] = p
	}
	for i, p := range pieces {
		if i == 0 {
			p.previous = append(p.previous, outside)
		}
		if p.jump != 0 {
			p.next = append(p.next, cmp.Or(byAddress[p.jump], outside))
		}
		if !p.stops && i+1 < len(pieces) {
			p.next = append(p.next, pieces[i+1])
		} else if p.next == nil {
			p.next = []*piece{outside}
		}
		for _, to := range p.next {
			if to != outside {
				to.previous = append(to.previous, p)
			}
		}
	}
}

// spread tells the pieces from p on that a site may be the last.
func (p *piece) spread(site uint64) {
	if p == outside || slices.Contains(p.last, site) {
		return
	}
	if p.last = append(p.last, site); p.site == 0 {
		for _, to := range p.next {
			to.spread(site)
		}
	}
}

func (c *Code) trace(parts []Symbol) *flow {
	f := &flow{address: parts[0].Address, pieces: c.cut(parts), before: map[uint64][]uint64{}}
	link(f.pieces)
	for i, p := range f.pieces {
		if i == 0 {
			p.spread(entered)
		}
		if p.site == 0 {
			continue
		}
		for _, to := range p.next {
			to.spread(p.site)
		}
		for _, sure := range slices.Concat([]*piece{p}, unavoidable(p, func(p *piece) []*piece { return p.next }), unavoidable(p, func(p *piece) []*piece { return p.previous })) {
			sure.Sure = append(sure.Sure, p.site)
		}
	}
	for _, p := range f.pieces {
		if p.site != 0 {
			f.before[p.site] = p.last
		} else {
			p.Maybe = slices.DeleteFunc(slices.Clone(p.last), func(site uint64) bool { return site == entered || slices.Contains(p.Sure, site) })
		}
	}
	return f
}

// unavoidable returns the pieces that lie on every way from a site to the next one, or out of the function.
func unavoidable(from *piece, step func(*piece) []*piece) (all []*piece) {
	ends := func(p *piece) bool { return p == outside || p.site != 0 }
	// They all lie on any one way. Along it, a piece is unavoidable unless an earlier one has a way round it.
	way, seen := []*piece{}, map[*piece]bool{}
	var find func(p *piece) bool
	find = func(p *piece) bool {
		way, seen[p] = append(way, p), true
		if slices.ContainsFunc(step(p), func(to *piece) bool { return ends(to) || !seen[to] && find(to) }) {
			return true
		}
		way = way[:len(way)-1]
		return false
	}
	find(from)
	clear(seen)
	furthest := 0
	var round func(p *piece)
	round = func(p *piece) {
		for _, to := range step(p) {
			if ends(to) {
				furthest = len(way)
			} else if at := slices.Index(way, to); at >= 0 {
				furthest = max(furthest, at)
			} else if !seen[to] {
				seen[to] = true
				round(to)
			}
		}
	}
	for i, p := range way {
		if i > 0 && furthest <= i {
			all = append(all, p)
		}
		round(p)
	}
	return all
}

// sitesAt returns those that may be the last before an instruction.
func (f *flow) sitesAt(pc uint64) []uint64 {
	for _, p := range f.pieces {
		if _, found := slices.BinarySearch(p.instructions, pc); found && p.site != 0 {
			return []uint64{p.site}
		} else if found {
			return slices.DeleteFunc(slices.Clone(p.last), func(site uint64) bool { return site == entered })
		}
	}
	return nil
}
