package symbols

import (
	"debug/dwarf"
	"iter"
	"slices"
)

// scope is a function, or an inlined copy of one.
type scope struct {
	function string
	call     position // where it was inlined
	inlined  []span[*scope]
}

// decodedUnit does not change once it is made, so it is read without a lock.
type decodedUnit struct {
	lines     lineTable
	functions []span[*scope]
}

// decode keeps what it could read of a damaged unit.
func (d *debugInfo) decode(u *unit) *decodedUnit {
	d.mu.Lock()
	defer d.mu.Unlock()
	decoded := &decodedUnit{lines: d.readLines(u)}
	names := d.newNamer()
	var all, enclosing []*scope
	for depth, entry := range d.codeEntries(u) {
		enclosing = enclosing[:min(depth, len(enclosing))]
		var parent *scope
		if len(enclosing) > 0 {
			parent = enclosing[len(enclosing)-1]
		}
		if entry.Tag == dwarf.TagLexDwarfBlock {
			enclosing = append(enclosing, parent)
			continue
		}
		ranges := d.ranges(entry)
		s := &scope{call: position{int32(number(entry, dwarf.AttrCallFile)), int32(number(entry, dwarf.AttrCallLine))}}
		enclosing = append(enclosing, s)
		if len(ranges) == 0 {
			continue
		}
		s.function = names.of(entry)
		all = append(all, s)
		siblings := &decoded.functions
		if entry.Tag == dwarf.TagInlinedSubroutine && parent != nil {
			siblings = &parent.inlined
		}
		for _, r := range ranges {
			*siblings = append(*siblings, span[*scope]{r[0], r[1], s})
		}
	}
	sortSpans(decoded.functions)
	for _, s := range all {
		sortSpans(s.inlined)
	}
	return decoded
}

// frames returns at least one frame, whose function is "" if the unit does not describe it.
func (u *decodedUnit) frames(pc uint64) []Frame {
	var chain []*scope
	for s := spanAt(u.functions, pc); s != nil; s = spanAt(s.inlined, pc) {
		chain = append(chain, s)
	}
	if len(chain) == 0 {
		chain = append(chain, &scope{})
	}
	frames := make([]Frame, 0, len(chain))
	at := u.lines.at(pc)
	for i, s := range slices.Backward(chain) {
		frames = append(frames, Frame{Function: s.function, File: u.lines.file(at), Line: int(at.line), Inlined: i > 0})
		at = s.call
	}
	return frames
}

// inlinedEntries keeps nothing of the unit, since it may be asked about every one.
func (d *debugInfo) inlinedEntries(u *unit, function string) []uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	names := d.newNamer()
	var entries []uint64
	for _, entry := range d.codeEntries(u) {
		if entry.Tag != dwarf.TagInlinedSubroutine || names.of(entry) != function {
			continue
		}
		// The stated entry will not do: the compiler may have given each path its own copy of the first block.
		for _, r := range d.ranges(entry) {
			entries = append(entries, r[0])
		}
	}
	return entries
}

// codeEntries yields a unit's functions, inlined copies and blocks, each with how many of them enclose it.
func (d *debugInfo) codeEntries(u *unit) iter.Seq2[int, *dwarf.Entry] {
	return func(yield func(int, *dwarf.Entry) bool) {
		r := d.data.Reader()
		r.Seek(u.entry.Offset)
		if top, err := r.Next(); err != nil || top == nil || !top.Children {
			return
		}
		// Rust puts its functions in namespaces, which are walked but do not count as depth.
		for open, depth := []bool{false}, 0; len(open) > 0; {
			entry, err := r.Next()
			if err != nil || entry == nil {
				return
			}
			switch entry.Tag {
			case 0:
				if open[len(open)-1] {
					depth--
				}
				open = open[:len(open)-1]
			case dwarf.TagSubprogram, dwarf.TagInlinedSubroutine, dwarf.TagLexDwarfBlock:
				if !yield(depth, entry) {
					return
				}
				if entry.Children {
					open, depth = append(open, true), depth+1
				}
			case dwarf.TagNamespace:
				if entry.Children {
					open = append(open, false)
				}
			default:
				r.SkipChildren()
			}
		}
	}
}

// namer finds the names of functions, which copies and clones leave to the entry of their origin.
type namer struct {
	reader *dwarf.Reader
	known  map[dwarf.Offset]string
}

func (d *debugInfo) newNamer() namer {
	return namer{d.data.Reader(), map[dwarf.Offset]string{}}
}

func (n namer) of(entry *dwarf.Entry) string {
	if name := text(entry, dwarf.AttrName); name != "" {
		return name
	}
	origin, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
	if !ok {
		if origin, ok = entry.Val(dwarf.AttrSpecification).(dwarf.Offset); !ok {
			return ""
		}
	}
	if _, seen := n.known[origin]; !seen {
		n.known[origin] = "" // ends a cycle in damaged data
		n.reader.Seek(origin)
		if next, err := n.reader.Next(); err == nil && next != nil {
			n.known[origin] = n.of(next)
		}
	}
	return n.known[origin]
}
