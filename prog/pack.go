package prog

// granule is the least distance between the starts of two pointees, and their least alignment.
const granule = 64

// Pack lays the call's pointees out one after another from the start of the data area, each on a
// multiple of 64 bytes or of its own alignment. Special pointers and Vmas are left alone.
func (c *Call) Pack() {
	var l layout
	l.pack(c)
}

// Pack is Call.Pack across all calls, so that no two pointees of the program overlap. If the data
// area fills up, it starts again from the beginning.
func (p *Prog) Pack() {
	var l layout
	for _, c := range p.Calls {
		l.pack(c)
	}
}

// span is the part of the data area from start up to end.
type span struct{ start, end uint64 }

// layout hands out the data area from the bottom up.
type layout struct {
	next uint64
	// avoid has the spans still to be stepped over, sorted by start.
	avoid []span
}

func (l *layout) pack(c *Call) {
	each(c.Args, func(a Arg) {
		if p, ok := a.(*Pointer); ok && p.Elem != nil {
			l.place(p)
		}
	})
}

func (l *layout) place(p *Pointer) {
	size, align := max(p.Elem.Size(), 1), max(p.Elem.Type().Info().Align, granule)
	addr := roundUp(l.next, align)
	for len(l.avoid) > 0 && l.avoid[0].start < addr+size {
		addr = max(addr, roundUp(l.avoid[0].end, align))
		l.avoid = l.avoid[1:]
	}
	if !inArea(addr, size) {
		addr = 0
	}
	p.Addr, l.next = addr, addr+size
}
