package syzlang

import "slices"

// scope is what the compiler knows of something with fields: a struct, a union or a call.
type scope struct {
	// pos is where it is declared or, for a template's instance, first asked for.
	pos  pos
	decl *decl
	// Either typ or call is set, but in the scope that enter makes.
	typ  Type
	call *Call
	// fields are in the order of decl.members.
	fields []Field
	// users are the fields whose types name it, through any pointers and arrays.
	users []site

	// args are an instance's. origin is the file, and generation the number of instances, that
	// led to it.
	args       []*term
	origin     *file
	generation int

	// The attributes.
	packed, varlen bool
	align, size    uint64

	layout layoutState
	extent extent
	// absent is what does not exist here, and shapeless the part of that which cannot even be laid out.
	absent, shapeless loss
	// byName indexes fields, once a path has asked.
	byName map[string]int
}

// site is a field of a scope, or the scope as a whole.
type site struct {
	scope *scope
	field int
}

const wholeScope = -1

func (s *scope) name() string {
	if s.typ != nil {
		return clip(s.typ.Info().Name)
	}
	return clip(s.decl.name)
}

// composite returns the struct or union with the given name, queueing it if it is new. It returns
// nil if that is beyond the limits.
func (c *compiler) composite(d *decl, name string, args []*term, at pos) *scope {
	key, s := name, scope{pos: d.pos, decl: d, origin: d.file}
	if len(args) > 0 {
		from := c.site.scope
		key, s.pos, s.args, s.origin, s.generation = c.instanceKey(name), at, args, from.origin, from.generation+1
	}
	if old := c.composites[key]; old != nil {
		return old
	}
	if s.generation > maxDepth {
		c.errorf(at, "template %s makes instances of itself deeper than the limit of %d", clip(d.name), maxDepth)
		return nil
	}
	fresh := new(s)
	if shape := (Shape{Name: name, Align: 1}); d.kind == declUnion {
		fresh.typ = &Union{Shape: shape}
	} else {
		fresh.typ = &Struct{Shape: shape, RoundTo: 1}
	}
	c.composites[key], c.scopeOf[fresh.typ] = fresh, fresh
	c.scopes = append(c.scopes, fresh)
	return fresh
}

// buildPending gives the queued structs and unions their fields. A queue, unlike recursion, lets
// them refer to each other, in chains of any length.
func (c *compiler) buildPending() {
	for ; c.built < len(c.scopes) && !c.stopped(); c.built++ {
		if s := c.scopes[c.built]; s.typ != nil {
			c.buildComposite(s)
		}
	}
}

func (c *compiler) buildComposite(s *scope) {
	d := s.decl
	s.fields = make([]Field, len(d.members))
	for i, m := range d.members {
		c.site = site{s, i}
		where := inMemory
		if d.kind == declStruct {
			where = inStruct
		}
		s.fields[i] = Field{Name: m.name, Type: c.typ(c.substitute(m.typ, d.params, s.args), where)}
		for _, attr := range c.attributes(c.substituteAll(m.attrs, d.params, s.args)) {
			c.fieldAttribute(s, i, attr)
		}
	}
	c.site = site{s, wholeScope}
	for _, attr := range c.attributes(c.substituteAll(d.attrs, d.params, s.args)) {
		c.compositeAttribute(s, attr)
	}
	switch t := s.typ.(type) {
	case *Struct:
		t.Fields = s.fields
		c.finishStruct(s, t)
	case *Union:
		t.Fields = s.fields
		if last := len(s.fields) - 1; last >= 0 && s.fields[last].Cond != nil {
			c.errorf(d.members[last].pos, "a union's last option cannot have a condition, so that one always fits")
		}
	}
}

func (c *compiler) finishStruct(s *scope, t *Struct) {
	for i := range t.Fields {
		f, at := &t.Fields[i], s.decl.members[i].pos
		if t.Overlay > 0 {
			if f.HasDir {
				c.errorf(at, "a struct with out_overlay cannot give its fields directions")
			}
			if f.HasDir, f.Dir = true, In; i >= t.Overlay {
				f.Dir = Out
			}
		}
		if f.Cond == nil {
			continue
		}
		if isBitfield(f.Type) {
			c.errorf(at, "a bitfield cannot have a condition")
		}
		unmet := &Expr{Op: OpEqual, Left: f.Cond, Right: &Expr{Op: OpConst}}
		f.Type, f.Cond = &Union{
			Shape:       Shape{Name: t.Name + "." + f.Name, Align: 1, Varlen: true},
			Fields:      []Field{{Name: "value", Type: f.Type, Cond: f.Cond}, {Name: "void", Type: void(), Cond: unmet}},
			Conditional: true,
		}, nil
	}
}

func isBitfield(t Type) bool {
	s, ok := t.(ScalarType)
	return ok && s.Encoding().Bitfield
}

// attributes returns the well-formed ones of a list.
func (c *compiler) attributes(list []*term) []*term {
	var good []*term
	for _, t := range list {
		switch {
		case c.stopped():
		case t.kind != termName || len(t.tail) > 0 || len(t.args) > 1:
			c.errorf(t.pos, "expected an attribute, NAME or NAME[ARGUMENT], found %s", t)
		case slices.ContainsFunc(good, func(g *term) bool { return g.text == t.text }):
			c.errorf(t.pos, "attribute %s appears twice", clip(t.text))
		case c.step(t.pos, len(good)):
			good = append(good, t)
		}
	}
	return good
}

func (c *compiler) fieldAttribute(s *scope, i int, attr *term) {
	f := &s.fields[i]
	st, isStruct := s.typ.(*Struct)
	switch dir := slices.Index(directions, attr.word()); {
	case dir >= 0:
		if f.HasDir {
			c.errorf(attr.pos, "a field has one direction")
		}
		f.HasDir, f.Dir = true, Dir(dir)
	case attr.text == "if" && len(attr.args) == 1:
		f.Cond = c.condition(attr.args[0])
	case !isStruct:
		c.errorf(attr.pos, "unknown attribute %s; an option takes in, out, inout and if[CONDITION]", attr)
	case attr.word() != "out_overlay":
		c.errorf(attr.pos, "unknown attribute %s; a field takes in, out, inout, out_overlay and if[CONDITION]", attr)
	case i == 0 || st.Overlay > 0:
		c.errorf(attr.pos, "out_overlay goes on one field, and not on the first")
	default:
		st.Overlay = i
	}
}

func (c *compiler) compositeAttribute(s *scope, attr *term) {
	isStruct := s.decl.kind == declStruct
	switch {
	case attr.text == "size" && len(attr.args) == 1:
		s.size, _ = c.needBetween(attr.args[0], "a size", 1, maxTypeSize)
	case !isStruct && attr.word() == "varlen":
		s.varlen = true
	case !isStruct:
		c.errorf(attr.pos, "unknown attribute %s; a union takes varlen and size[N]", attr)
	case attr.word() == "packed":
		s.packed = true
	case attr.text == "align" && len(attr.args) == 1:
		if s.align, _ = c.needBetween(attr.args[0], "an alignment", 1, maxAlign); s.align&(s.align-1) != 0 {
			c.errorf(attr.args[0].pos, "an alignment must be a power of two, not %d", s.align)
		}
	default:
		c.errorf(attr.pos, "unknown attribute %s; a struct takes packed, align[N] and size[N]", attr)
	}
}

var operators = map[string]Op{"==": OpEqual, "!=": OpNotEqual, "&": OpAnd, "||": OpOr}

func (c *compiler) condition(t *term) *Expr {
	if !c.descend(t.pos, "the condition") {
		return &Expr{}
	}
	defer c.ascend()
	switch {
	case t.kind == termOperator:
		return &Expr{Op: operators[t.text], Left: c.condition(t.args[0]), Right: c.condition(t.args[1])}
	case t.kind == termName && t.text == "value" && len(t.args) == 1 && len(t.tail) == 0:
		return &Expr{Op: OpValue, Path: c.path(t.args[0], goalInteger)}
	default:
		v, _ := c.needValue(t)
		return &Expr{Op: OpConst, Val: v.Val}
	}
}
