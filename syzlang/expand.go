package syzlang

import "slices"

// place is where a type is written, which decides what it may be.
type place uint8

const (
	inMemory   place = iota
	inStruct         // directly, so it may be a bitfield
	inRegister       // a call's argument or the value of a fmt, so its base type may be left out
)

// standIn takes the place of a type that could not be built.
func standIn() *Int { return &Int{Scalar: intScalars["intptr"], Step: 1} }

// typ builds the type that t names. A struct or union gets its fields later.
func (c *compiler) typ(t *term, where place) Type {
	if t.kind != termName {
		c.errorf(t.pos, "expected a type, found %s", t)
		return standIn()
	}
	if !c.descend(t.pos, t.text) {
		return standIn()
	}
	defer c.ascend()
	if _, isInt := intScalars[t.text]; len(t.tail) > 0 && !isInt {
		c.errorf(t.tail[0].pos, "only an integer type can have a width, not %s", clip(t.text))
	}
	if isBuiltin(t.text) {
		return c.builtin(t, where)
	}
	d := c.find(c.types, t, "type")
	if d == nil {
		return standIn()
	}
	args := t.args
	if d.kind == declResource {
		ref := c.resourceRef(d)
		if args, ref.Optional = cutOpt(args); len(args) > 0 {
			c.errorf(args[0].pos, "a resource takes no argument but opt")
		}
		return ref
	}
	if n := len(d.params); where == inRegister && len(args) == n-1 && d.params[n-1] == "BASE" {
		args = append(slices.Clip(args), &term{pos: t.pos, text: "intptr"})
	}
	if len(args) != len(d.params) {
		c.errorf(t.pos, "%s takes %d arguments, not %d", clip(d.name), len(d.params), len(args))
		return standIn()
	}
	if d.kind == declAlias {
		return c.typ(c.substitute(d.typ, d.params, args), where)
	}
	name := d.name
	if len(args) > 0 {
		name = (&term{text: d.name, args: args}).spell()
		if len(name) > maxInstanceName {
			c.errorf(t.pos, "the arguments of %s expand beyond the limit of %d bytes", clip(d.name), maxInstanceName)
		}
		if !c.spendBytes(t.pos, uint64(len(name))) || len(name) > maxInstanceName {
			return standIn()
		}
	}
	s := c.composite(d, name, args, t.pos)
	if s == nil {
		return standIn()
	}
	s.users = append(s.users, c.site)
	return s.typ
}

func cutOpt(args []*term) (rest []*term, optional bool) {
	if n := len(args); n > 0 && args[n-1].word() == "opt" {
		return args[:n-1], true
	}
	return args, false
}

// substitute returns t with each parameter replaced by its argument.
func (c *compiler) substitute(t *term, params []string, args []*term) *term {
	if len(params) == 0 || !c.spendTerms(t.pos, 1) {
		return t
	}
	head := t
	if i := slices.Index(params, t.text); i >= 0 && t.kind == termName {
		head = args[i]
	}
	if t.bare() {
		return head
	}
	out := *head
	out.tail = nil
	if head != t {
		if head.kind == termOperator || len(head.args) > 0 && len(t.args) > 0 {
			c.errorf(head.pos, "%s cannot stand for %s, which the template gives arguments", head, clip(t.text))
			return head
		}
		out.tail = slices.Clip(head.tail)
	}
	for _, part := range c.substituteAll(t.tail, params, args) {
		out.tail = append(append(out.tail, part.head()), part.tail...)
	}
	if !c.spendTerms(t.pos, len(out.tail)) {
		return t
	}
	if len(t.args) > 0 {
		out.args = c.substituteAll(t.args, params, args)
	}
	return &out
}

func (c *compiler) substituteAll(list []*term, params []string, args []*term) []*term {
	if len(params) == 0 || len(list) == 0 {
		return list
	}
	out := make([]*term, len(list))
	for i, t := range list {
		out[i] = c.substitute(t, params, args)
	}
	return out
}
