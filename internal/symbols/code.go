package symbols

import (
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

// The compiler puts a call of this at the start of each basic block.
const kcovHook = "__sanitizer_cov_trace_pc"

// Code is a Table with the machine code, which tells what each site of KCOV stands for. A site is named by the
// address that KCOV records for it. Code is not safe for concurrent use.
type Code struct {
	*Table
	segments []segment
	hook     uint64
	flows    map[uint64]*flow
	// callers has the calls of each symbol, and the jumps to it. It is made when it is first needed.
	callers map[uint64][]uint64
}

type segment struct {
	address uint64
	bytes   []byte
	// unwatched is set for the code that starts or ends the kernel or a module, when KCOV is not recording.
	unwatched bool
}

// OpenCode is Open if base is zero, and else OpenModule.
func OpenCode(path string, base uint64) (*Code, error) {
	c := &Code{flows: map[uint64]*flow{}}
	var err error
	c.Table, err = open(path, base, func(f *elf.File, all []elf.Symbol, read sectionReader) error {
		if i := slices.IndexFunc(all, func(s elf.Symbol) bool { return s.Name == kcovHook }); i >= 0 {
			if all[i].Section == elf.SHN_UNDEF {
				all[i].Value = base - 1 // anywhere that is near, and not in the module
			}
			c.hook = all[i].Value
		}
		for _, s := range f.Sections {
			if isCode(s) && s.Type == elf.SHT_PROGBITS {
				data, err := read(s)
				if err != nil {
					return err
				}
				c.segments = append(c.segments, segment{s.Addr, data, strings.HasPrefix(s.Name, ".init") || strings.HasPrefix(s.Name, ".exit")})
			}
		}
		return nil
	})
	return c, err
}

// segmentOf returns an empty one if the symbol is in none.
func (c *Code) segmentOf(s Symbol) segment {
	for _, seg := range c.segments {
		if s.Address-seg.address < uint64(len(seg.bytes)) {
			return seg
		}
	}
	return segment{address: s.Address}
}

func (c *Code) bytesOf(s Symbol) []byte {
	seg := c.segmentOf(s)
	at := s.Address - seg.address
	return seg.bytes[at:min(at+s.Size, uint64(len(seg.bytes)))]
}

// Use is a piece of a line's code. It has no sites if its function is not instrumented, or is marked __init or __exit.
type Use struct {
	// It has run if any site of Sure has, and it has not if none of those or of Maybe has. A branch that only
	// chooses a value has no site of its own.
	Sure, Maybe []uint64
}

// Lines yields the lines of some files that have code, once for each piece of it, inlined copies included.
func (c *Code) Lines(wanted func(file string) bool) iter.Seq2[Frame, Use] {
	return func(yield func(Frame, Use) bool) {
		for f := range c.functionsWith(wanted) {
			for _, piece := range f.pieces {
				var last []Frame
				for _, pc := range piece.instructions {
					frames := c.Frames(pc)
					for _, frame := range frames {
						if frame.Line > 0 && !slices.Contains(last, frame) && wanted(frame.File) && !yield(frame, piece.Use) {
							return
						}
					}
					last = frames
				}
			}
		}
	}
}

// functionsWith yields those of the units that name a wanted file.
func (c *Code) functionsWith(wanted func(file string) bool) iter.Seq[*flow] {
	return func(yield func(*flow) bool) {
		has, done := map[*unit]bool{}, map[uint64]bool{}
		for _, s := range c.code {
			u := c.debug.unitAt(s.Address)
			if _, known := has[u]; u != nil && !known {
				has[u] = slices.ContainsFunc(c.debug.fileNames(u), wanted)
			}
			if !has[u] {
				continue
			}
			if parts := c.partsOf(s); !done[parts[0].Address] {
				if done[parts[0].Address] = true; !yield(c.trace(parts)) {
					return
				}
			}
		}
	}
}

// partsOf returns a function, and then the cold part that the compiler has moved out of it. It takes either.
func (c *Code) partsOf(s Symbol) []Symbol {
	name, _, _ := strings.Cut(s.Name, ".cold")
	parts, u := []Symbol{}, c.debug.unitAt(s.Address)
	for _, other := range c.byName[baseName(name)] {
		if rest, ok := strings.CutPrefix(other.Name, name); !ok || c.debug.unitAt(other.Address) != u {
			continue
		} else if rest == "" {
			parts = slices.Insert(parts, 0, other)
		} else if strings.HasPrefix(rest, ".cold") {
			parts = append(parts, other)
		}
	}
	return parts
}

// flowAt returns nil if pc is in no function.
func (c *Code) flowAt(pc uint64) *flow {
	s, ok := c.symbolAt(pc)
	if !ok {
		return nil
	}
	parts := c.partsOf(s)
	if c.flows[parts[0].Address] == nil {
		c.flows[parts[0].Address] = c.trace(parts)
	}
	return c.flows[parts[0].Address]
}

// Before returns the sites that may run just before one: in its function, and for the first there, in the functions that
// call it by name. Calls through pointers, and the branches of static keys, are not seen.
func (c *Code) Before(site uint64) (sites []uint64) {
	f := c.flowAt(site - 1)
	if f == nil {
		return nil
	}
	for _, before := range f.before[site] {
		if before != entered {
			sites = append(sites, before)
			continue
		}
		for _, pc := range c.callersOf(f.address) {
			if caller := c.flowAt(pc); caller != nil {
				sites = append(sites, caller.sitesAt(pc)...)
			}
		}
	}
	slices.Sort(sites)
	return slices.Compact(sites)
}

// callersOf reads no instructions but the two that it looks for. What only looks like one is in no flow.
func (c *Code) callersOf(function uint64) []uint64 {
	const call, jump, size = 0xe8, 0xe9, 5
	if c.callers == nil {
		c.callers = map[uint64][]uint64{}
		for _, s := range c.code {
			c.callers[s.Address] = nil
		}
		for _, seg := range c.segments {
			for i := range max(len(seg.bytes)-size+1, 0) {
				if op := seg.bytes[i]; op == call || op == jump {
					pc := seg.address + uint64(i)
					to := pc + size + uint64(int32(binary.LittleEndian.Uint32(seg.bytes[i+1:])))
					if from, isSymbol := c.callers[to]; isSymbol && to != c.hook {
						c.callers[to] = append(from, pc)
					}
				}
			}
		}
	}
	return c.callers[function]
}
