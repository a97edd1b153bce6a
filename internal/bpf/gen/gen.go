// Package gen makes and mutates eBPF programs.
//
// A program is a few motifs in a row. Most of them narrow an unknown number to a range, carry it through
// something that the verifier must follow, and use it at the very edge of an object. Now and then a motif
// slips, and goes one step too far.
package gen

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

// Options say what kind of program to make.
type Options struct {
	// Exact leaves out slips, and all that a Scene does not decide, so that the result can be compared.
	Exact bool
}

// The context stays in r6, where a load from the socket buffer needs it.
const ctx = isa.R6

// A builder writes one function. Between motifs only ctx and sum are live.
type builder struct {
	*rand.Rand
	Options
	*isa.Program
	code []isa.Insn
	// The other three registers that calls keep.
	sum, index, base isa.Reg
	// skips are the jumps to the end of the motif.
	skips []int
	// callees are shared by all functions. Until they are laid out, a call has its callee's number.
	callees *[][]isa.Insn
	depth   int
}

type motif struct {
	weight int
	fits   func(*builder) bool
	write  func(*builder)
}

func always(*builder) bool { return true }

func (b *builder) hasBPF() bool { return b.Privilege >= isa.BPF }

func (b *builder) hasPacket() bool { return b.Type != isa.SocketFilter }

func motifs() []motif {
	return []motif{
		{30, always, (*builder).edgeAccess},
		{14, always, (*builder).arithmetic},
		{12, always, (*builder).helperCall},
		{8, always, (*builder).stackPlay},
		{4, always, (*builder).contextAccess},
		{4, always, (*builder).atomics},
		{5, func(b *builder) bool { return !b.Exact }, (*builder).pointerPlay},
		{4, (*builder).hasBPF, (*builder).loop},
		{2, (*builder).hasBPF, (*builder).lockedSection},
		{5, func(b *builder) bool { return b.hasBPF() && b.depth < 2 }, (*builder).subprogram},
		{2, func(b *builder) bool { return b.Type != isa.XDP && b.depth == 0 }, (*builder).legacyLoad},
	}
}

// Generate makes a program.
func Generate(r *rand.Rand, options Options) *isa.Program {
	p := &isa.Program{Privilege: oneOf(r, isa.None, isa.BPF, isa.BPF, isa.Perfmon, isa.Admin, isa.Admin), Checkpoints: r.IntN(3) == 0}
	if p.Privilege != isa.None {
		p.Type = oneOf(r, isa.SocketFilter, isa.TrafficControl, isa.TrafficControl, isa.XDP)
	}
	b := newBuilder(r, options, p)
	b.copy(ctx, isa.R1)
	b.set(b.sum, int64(r.IntN(4)))
	for length := 14 + r.IntN(16); len(b.code)+len(slices.Concat(*b.callees...)) < length; {
		b.motif()
	}
	// The kernel returns only the low half.
	if b.copy(isa.R0, b.sum); options.Exact {
		b.alu(isa.Rsh, b.sum, 32)
		b.aluReg(isa.Xor, isa.R0, b.sum)
	}
	b.emit(isa.Insn{Op: isa.JMP | isa.Exit})
	p.Insns = b.link()
	p.DropUnusedMaps()
	return p
}

func newBuilder(r *rand.Rand, options Options, p *isa.Program) *builder {
	kept := r.Perm(3)
	return &builder{Rand: r, Options: options, Program: p, callees: new([][]isa.Insn),
		sum: isa.R7 + isa.Reg(kept[0]), index: isa.R7 + isa.Reg(kept[1]), base: isa.R7 + isa.Reg(kept[2])}
}

func (b *builder) motif() {
	all := slices.DeleteFunc(motifs(), func(m motif) bool { return !m.fits(b) })
	all[weighted(b.Rand, all, func(m motif) int { return m.weight })].write(b)
	b.land(b.skips...)
	b.skips = nil
}

func weighted[T any](r *rand.Rand, items []T, weight func(T) int) int {
	chosen, total := 0, 0
	for i, item := range items {
		if total += weight(item); r.IntN(total) < weight(item) {
			chosen = i
		}
	}
	return chosen
}

func oneOf[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

func (b *builder) oneIn(n int) bool { return b.IntN(n) == 0 }

// slips reports whether to make a mistake on purpose.
func (b *builder) slips() bool { return !b.Exact && b.oneIn(12) }

// beyond is 1 for a slip, and else 0.
func (b *builder) beyond() int64 {
	if b.slips() {
		return 1
	}
	return 0
}

// function writes a function and returns the instruction that calls it.
func (b *builder) function(body func(*builder)) isa.Insn {
	callee := newBuilder(b.Rand, b.Options, b.Program)
	callee.callees, callee.depth = b.callees, b.depth+1
	body(callee)
	callee.emit(isa.Insn{Op: isa.JMP | isa.Exit})
	*b.callees = append(*b.callees, callee.code)
	return isa.Insn{Op: isa.JMP | isa.Call, Src: isa.Local, Imm: int32(len(*b.callees) - 1)}
}

func (b *builder) link() []isa.Insn {
	code := b.code
	var starts []int
	for _, callee := range *b.callees {
		starts, code = append(starts, len(code)), append(code, callee...)
	}
	for pc, i := range code {
		if i.CallsLocal() {
			code[pc].Aim(pc, starts[i.Imm])
		}
	}
	return code
}

// mapLike returns the index of a map, which is a new one unless the program has one like it.
func (b *builder) mapLike(kind isa.MapKind, locked bool) int {
	like := func(m isa.Map) bool { return m.Kind == kind && m.HasLock == locked }
	if i := slices.IndexFunc(b.Maps, like); i >= 0 {
		return i
	}
	m := isa.Map{Kind: kind, Key: 4, Value: oneOf[uint32](b.Rand, 16, 24, 48, 64, 260), Entries: 1}
	switch {
	case kind == isa.Ring:
		m = isa.Map{Kind: kind, Entries: 4096}
	case kind == isa.Queue || kind == isa.Stack:
		m.Key, m.Value, m.Entries = 0, oneOf[uint32](b.Rand, 4, 8, 16), 2
	case kind == isa.Hash:
		m.Key, m.Entries = oneOf[uint32](b.Rand, 1, 4, 8), 2
	case locked:
		m.Entries = 2
	}
	if locked {
		m.HasLock, m.Lock = true, 4*b.Uint32N(2)
	}
	b.Maps = append(b.Maps, m)
	return len(b.Maps) - 1
}

func (b *builder) edge() int64 { return int64(interp.Edge(b.Rand)) }

func (b *builder) size() int { return 1 << b.IntN(4) }

// scratch is a register that calls do not keep.
func (b *builder) scratch() isa.Reg { return isa.R1 + isa.Reg(b.IntN(5)) }
