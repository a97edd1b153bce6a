package syzlang

import (
	"fmt"
	"strconv"
	"strings"
)

// file is one parsed description.
type file struct {
	// name is as errors show it, and base as its source does.
	name, base string
	source     int

	decls             []*decl
	includes, incdirs []string
	defines           []Define
	// foreign is set if `meta arches` leaves this architecture out.
	foreign, noExtract, automatic bool
}

type pos struct {
	file         *file
	line, column int32
}

func (p pos) String() string { return fmt.Sprintf("%s:%d:%d", p.file.name, p.line, p.column) }

func (p pos) error(cause string) Error {
	return Error{File: p.file.name, Line: int(p.line), Column: int(p.column), Cause: cause}
}

type declKind uint8

const (
	declCall declKind = iota
	declResource
	declStruct
	declUnion
	declAlias
	declFlags
	declStrings
)

func (k declKind) String() string {
	return [...]string{"call", "resource", "struct", "union", "type", "flags", "string flags"}[k]
}

// decl is a declaration of any kind.
type decl struct {
	pos
	kind declKind
	name string
	// params make a struct, union or alias a template.
	params []string
	// members are fields, options or arguments.
	members []member
	// typ is what an alias stands for, a resource's base or a call's result.
	typ *term
	// values are a set's, or a resource's special ones.
	values []*term
	attrs  []*term
	used   bool
}

type member struct {
	pos
	name  string
	typ   *term
	attrs []*term
}

type termKind uint8

const (
	termName termKind = iota
	termNumber
	termString
	termOperator
)

// term is a type, a value, a path, an attribute or a condition: they share one syntax,
// head:tail:tail[arg, arg]. Terms are immutable.
type term struct {
	pos
	kind termKind
	// text is the name, the string's bytes or the operator.
	text string
	val  uint64
	// tail are the parts after colons: a bitfield's width, a range's end or the rest of a path.
	tail []*term
	// args are in brackets, or are an operator's two operands.
	args []*term
}

// word returns the name that t is, or "" if t is anything but a bare name.
func (t *term) word() string {
	if t.kind != termName || !t.bare() {
		return ""
	}
	return t.text
}

func (t *term) bare() bool { return len(t.tail)+len(t.args) == 0 }

// head returns t without its tail.
func (t *term) head() *term {
	h := *t
	h.tail = nil
	return &h
}

// String spells t for a message.
func (t *term) String() string { return clip(t.spell()) }

// spell gives up soon after maxInstanceName bytes, because substitution shares terms and so can
// make their spelling exponentially long.
func (t *term) spell() string {
	var b strings.Builder
	t.writeTo(&b)
	return b.String()
}

func (t *term) writeTo(b *strings.Builder) {
	if b.Len() > maxInstanceName {
		return
	}
	switch t.kind {
	case termName:
		b.WriteString(t.text)
	case termNumber:
		b.WriteString(strconv.FormatInt(int64(t.val), 10))
	case termString:
		b.WriteString(strconv.Quote(t.text))
	case termOperator:
		b.WriteByte('(')
		t.args[0].writeTo(b)
		b.WriteString(" " + t.text + " ")
		t.args[1].writeTo(b)
		b.WriteByte(')')
		return
	}
	for _, part := range t.tail {
		b.WriteByte(':')
		part.writeTo(b)
	}
	separator := "["
	for _, arg := range t.args {
		b.WriteString(separator)
		arg.writeTo(b)
		separator = ", "
	}
	if len(t.args) > 0 {
		b.WriteByte(']')
	}
}
