package symbols

import (
	"bytes"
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
	// blind is set if it ends with a jump to KCOV, which then records the caller's address.
	blind bool
	// last has the sites that may be the last when it starts, and sites those whose running tells that it has run.
	last, sites []uint64
}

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
	for _, i := range all {
		isSite := i.op == x86asm.CALL && i.target == c.hook && c.hook != 0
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
			p.jump, p.blind = i.target, i.target == c.hook && c.hook != 0
		}
	}
	return pieces
}

func (c *Code) trace(parts []Symbol) *flow {
	f := &flow{address: parts[0].Address, pieces: c.cut(parts), before: map[uint64][]uint64{}}
	numbers := map[uint64]int{}
	for i, p := range f.pieces {
		numbers[p.instructions[0]] = i
	}
	var spread func(i int, site uint64)
	onward := func(i int, site uint64) {
		if to, inside := numbers[f.pieces[i].jump]; inside {
			spread(to, site)
		}
		if !f.pieces[i].stops {
			spread(i+1, site)
		}
	}
	spread = func(i int, site uint64) {
		if i < len(f.pieces) && !slices.Contains(f.pieces[i].last, site) {
			if f.pieces[i].last = append(f.pieces[i].last, site); f.pieces[i].site == 0 {
				onward(i, site)
			}
		}
	}
	spread(0, entered)
	for i, p := range f.pieces {
		if p.site != 0 {
			onward(i, p.site)
		}
	}
	f.assign()
	return f
}

// assign gives each piece its sites, and drops those of which nothing can be told.
func (f *flow) assign() {
	var first []uint64
	for _, p := range f.pieces {
		if p.site != 0 {
			if f.before[p.site] = p.last; slices.Contains(p.last, entered) {
				first = append(first, p.site)
			}
		}
	}
	for i, p := range f.pieces {
		switch {
		case p.site != 0:
			p.sites = []uint64{p.site}
		case f.opensBlock(i):
			p.sites = []uint64{f.pieces[i+1].site}
		case slices.Contains(p.last, entered):
			p.sites = first
		default:
			p.sites = p.last
		}
	}
	if len(f.before) > 0 {
		f.pieces = slices.DeleteFunc(f.pieces, func(p *piece) bool { return len(p.sites) == 0 || p.blind && p.site == 0 })
	}
}

// opensBlock is true of what the compiler has put before a block's call of KCOV: the only way to that call.
func (f *flow) opensBlock(i int) bool {
	p := f.pieces[i]
	if p.stops || p.jump != 0 || i+1 == len(f.pieces) || f.pieces[i+1].site == 0 {
		return false
	}
	call := f.pieces[i+1].instructions[0]
	return !slices.ContainsFunc(f.pieces, func(other *piece) bool { return other.jump == call })
}

func (f *flow) sitesAt(pc uint64) []uint64 {
	for _, p := range f.pieces {
		if _, found := slices.BinarySearch(p.instructions, pc); found {
			return p.sites
		}
	}
	return nil
}
