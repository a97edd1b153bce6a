package prog

import "github.com/quern-fuzz/quern/syzlang"

// binder turns statements into calls, by matching what is written against the descriptions.
type binder struct {
	*reporter
	target *syzlang.Target
	// vars are the names that earlier calls have defined; a later definition hides an earlier one.
	vars map[string]Var
	// kinds has the resource of each of those.
	kinds map[Var]*syzlang.Resource
	// names has the name of Var i at index i-1.
	names []string
	// unplaced are the pointers that get their addresses once all the others are known.
	unplaced []*Pointer
	// values and bytes count towards MaxValues and MaxBytes.
	values, bytes int
	// salvage lets unknown calls be replaced or dropped. guesswork counts towards maxGuesswork.
	salvage   bool
	guesswork int
	// onTrial marks a binder that tests a guess for another, and gathers evidence for it.
	onTrial  bool
	evidence int

	// The rest is about the current call, and mostly what cannot be judged until all of it is read.
	desc  *syzlang.Call
	terms []term
	// pointers are those written out, whose pointees must fit in the data area.
	pointers []writtenPointer
	// choices has the position of each union with conditions whose option is written out.
	choices map[*Union]int
	// autoLengths are the lengths written as AUTO.
	autoLengths map[*Int]bool
	// reshaped is set once a repair has changed what the written lengths measured.
	reshaped bool
}

type writtenPointer struct {
	ptr *Pointer
	// term is the index in binder.terms.
	term int
}

// call returns nil after an error, and for a call that is dropped.
func (b *binder) call(st *statement) *Call {
	b.terms, b.pointers, b.choices, b.autoLengths, b.reshaped = st.terms, b.pointers[:0], nil, nil, false
	desc := b.target.Call(st.name)
	if desc == nil {
		if desc = b.unknown(st); desc == nil {
			return nil
		}
	}
	b.desc = desc
	c := &Call{Desc: desc, Comment: st.comment}
	// A name for a result that is no resource is harmless until it is used.
	if st.result != "" && desc.Ret != nil {
		c.Ret = b.newVar(st.result)
	}
	c.Args = b.arguments(st)
	c.Props = b.properties(st.properties)
	if b.err == nil {
		b.complete(c, st.namePos)
	}
	if b.err != nil {
		return nil
	}
	c.Defs(func(v Var, kind *syzlang.Resource) { b.vars[b.names[v-1]], b.kinds[v] = v, kind })
	return c
}

// unknown reports a call that the target does not have, and returns the one to take its place, if any.
func (b *binder) unknown(st *statement) *syzlang.Call {
	report := b.fail
	if b.salvage {
		report = b.mend
	}
	if why, ok := b.target.Absent[st.name]; ok {
		report(st.namePos, "%w %s: %s", ErrUnknownCall, st.name, why)
		return nil
	}
	if b.salvage {
		if desc := b.guessCall(st); desc != nil {
			b.mend(st.namePos, "%s is not described, and is read as %s", brief(st.name), desc.Name)
			return desc
		}
	}
	report(st.namePos, "%w %s", ErrUnknownCall, brief(st.name))
	return nil
}

func (b *binder) newVar(name string) Var {
	b.names = append(b.names, name)
	return Var(len(b.names))
}

func (b *binder) arguments(st *statement) []Arg {
	fields := b.desc.Args
	args, next := b.members(0, len(b.terms), fields, syzlang.In)
	for i, a := range args {
		if a == nil {
			b.mend(st.closePos, "argument %s of %s is missing", fields[i].Name, st.name)
			args[i] = b.omitted(st.closePos, fields[i].Type, syzlang.In)
		}
	}
	if next < len(b.terms) {
		b.mend(b.terms[next].pos, "too many arguments: %s takes %d", st.name, len(fields))
	}
	return args
}

func (b *binder) properties(written []property) Props {
	var props Props
	for _, p := range written {
		next, value := props, int(min(p.value, maxProp+1))
		switch {
		case p.name == "async" && !p.hasValue:
			next.Async = true
		case p.name == "fail_nth" && p.hasValue:
			next.FailNth = value
		case p.name == "rerun" && p.hasValue:
			next.Rerun = value
		default:
			b.mend(p.pos, "property %s is not one of async, fail_nth: N and rerun: N", brief(p.name))
		}
		if err := next.check(); err != nil {
			b.mend(p.pos, "%w", err)
			continue
		}
		props = next
	}
	return props
}

// complete does what needs the whole call: conditions, AUTO lengths and the extents of pointees.
func (b *binder) complete(c *Call, pos int) {
	b.computeLengths(c)
	if b.settle(c, pos) && b.err == nil {
		b.computeLengths(c)
		eachStale(c, c.Args, syzlang.In, func(*Union, int, syzlang.Dir) {
			b.fail(pos, "the conditions of the call's fields cannot be met")
		})
	}
	for _, a := range c.Args {
		b.checkLimits(pos, a, 1)
	}
	if b.err != nil {
		return
	}
	for _, w := range b.pointers {
		t := &b.terms[w.term]
		if !t.auto {
			size := w.ptr.Elem.Size()
			if inArea(w.ptr.Addr, size) {
				continue
			}
			b.mendOutside(t, size)
		}
		b.unplaced = append(b.unplaced, w.ptr)
	}
}

func (b *binder) mendOutside(t *term, size uint64) {
	b.mend(t.pos, "%d bytes at %#x are outside the data area, %#x to %#x",
		size, t.number, textBase, textBase+DataSize)
}

func (b *binder) computeLengths(c *Call) {
	if b.reshaped {
		c.FixLengths()
	} else if b.autoLengths != nil {
		c.fixLengths(func(a *Int) bool { return b.autoLengths[a] })
	}
}

// settle makes the call's conditions hold, and reports whether that changed anything. A union that
// the text leaves out takes whichever option fits; only one that it spells out can be wrong.
func (b *binder) settle(c *Call, pos int) (changed bool) {
	settle(c, c.Args, syzlang.In, func(u *Union, t syzlang.Type, dir syzlang.Dir) Arg {
		if at, ok := b.choices[u]; ok {
			b.mend(at, "%w", staleError(u))
			delete(b.choices, u)
		}
		changed = true
		return b.omitted(pos, t, dir)
	})
	return changed
}

// checkLimits looks at the finished value, since defaults can be deeper and larger than the text.
func (b *binder) checkLimits(pos int, a Arg, depth int) {
	if b.err != nil {
		return
	}
	if depth > MaxDepth {
		b.fail(pos, "%w", errTooDeep)
	}
	switch a := a.(type) {
	case *Pointer:
		if size := a.extent(); size > DataSize {
			b.fail(pos, "a value of %d bytes is larger than the data area", size)
		}
		if a.Elem != nil {
			b.checkLimits(pos, a.Elem, depth+1)
		}
	case *Group:
		for _, elem := range a.Elems {
			b.checkLimits(pos, elem, depth+1)
		}
	case *Union:
		b.checkLimits(pos, a.Option, depth+1)
	}
}

// spend counts values and bytes towards the limits, and reports whether parsing goes on.
func (b *binder) spend(pos, values, bytes int) bool {
	b.values += values
	b.bytes += bytes
	switch {
	case b.values > MaxValues:
		b.fail(pos, "%w", errTooManyValues)
	case b.bytes > MaxBytes:
		b.fail(pos, "%w", errTooManyBytes)
	}
	return b.err == nil
}
