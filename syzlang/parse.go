package syzlang

import (
	"slices"
	"strings"
)

type parser struct {
	scanner
	// open is the struct or union whose body is being read.
	open    *decl
	defined map[string]bool
}

// parse fills f from text. It goes on after an error, from the next line.
func parse(f *file, text string, errs *report) {
	p := parser{scanner: scanner{file: f, errs: errs}, defined: map[string]bool{}}
	for line := range strings.Lines(text) {
		if errs.full() {
			return
		}
		p.line, p.offset, p.failed = strings.TrimRight(line, "\r\n"), 0, false
		p.number++
		switch {
		case p.atEnd():
		case p.open != nil:
			p.bodyLine()
		default:
			p.topLine()
		}
		p.expectEnd()
	}
	if d := p.open; d != nil && d.name != "" {
		errs.addf(d.pos, "%s %s is never closed", d.kind, clip(d.name))
	}
}

func (p *parser) topLine() {
	d := &decl{pos: p.pos()}
	switch d.name = p.name(); d.name {
	case "include":
		p.file.includes = append(p.file.includes, p.headerPath())
	case "incdir":
		p.file.incdirs = append(p.file.incdirs, p.headerPath())
	case "define":
		p.define()
	case "meta":
		p.meta()
	default:
		p.declaration(d)
		p.expectEnd()
		if !p.failed {
			p.file.decls = append(p.file.decls, d)
		} else if line := strings.TrimSpace(p.line); strings.HasSuffix(line, "{") || strings.HasSuffix(line, " [") {
			// Read the body all the same, or each of its lines would be one more error.
			p.open = &decl{}
		} else {
			p.open = nil
		}
	}
}

func (p *parser) headerPath() string {
	if p.peek() == '"' {
		return p.quoted(`"`, `"`)
	}
	return p.quoted("<", ">")
}

func (p *parser) define() {
	at, name := p.pos(), p.name()
	if p.atEnd() {
		p.expected("a C expression")
		return
	}
	expr := p.rest()
	p.offset = len(p.line)
	if p.defined[name] {
		p.failf(at, "%s is defined twice in this file", clip(name))
	}
	p.defined[name] = true
	p.file.defines = append(p.file.defines, Define{Name: name, Expr: strings.TrimSpace(expr)})
}

func (p *parser) meta() {
	switch t := p.term(0); {
	case t.word() == "noextract":
		p.file.noExtract = true
	case t.word() == "automatic":
		p.file.automatic = true
	case t.kind == termName && t.text == "arches" && len(t.args) > 0:
		p.file.foreign = true
		for _, a := range t.args {
			if a.kind != termString || !slices.Contains(knownArches, a.text) {
				p.failf(a.pos, "unknown architecture %s; expected one of %q", a, knownArches)
			}
			p.file.foreign = p.file.foreign && a.text != arch
		}
	default:
		p.failf(t.pos, `unknown meta %s; expected noextract, automatic or arches["amd64", ...]`, t)
	}
}

// declaration reads the rest of a line whose first word is d.name.
func (p *parser) declaration(d *decl) {
	switch {
	case d.name == "resource":
		d.kind, d.pos, d.name = declResource, p.pos(), p.name()
		p.expect("[")
		d.typ = p.term(0)
		p.expect("]")
		if p.accept(":") {
			d.values = commaList(p, p.atom)
		}
	case d.name == "type":
		d.kind, d.pos, d.name = declAlias, p.pos(), p.name()
		if p.accept("[") {
			d.params = commaList(p, p.name)
			p.expect("]")
		}
		if !p.openBody(d) {
			d.typ = p.term(0)
		}
	case p.accept("="):
		d.kind, d.values = declFlags, commaList(p, p.atom)
		// A name may be that of a set of either kind.
		if i := slices.IndexFunc(d.values, func(t *term) bool { return t.kind != termName }); i >= 0 && d.values[i].kind == termString {
			d.kind = declStrings
		}
	case p.accept("("):
		p.call(d)
	case !p.openBody(d):
		p.expected(`"(", "{", "[" or "="`)
	}
}

func (p *parser) call(d *decl) {
	for !p.failed && !p.accept(")") {
		d.members = append(d.members, member{pos: p.pos(), name: p.name(), typ: p.term(0)})
		if p.peek() != ')' && !p.accept(",") {
			p.expected(`"," or ")"`)
		}
	}
	if !p.atEnd() && p.peek() != '(' {
		d.typ = p.term(0)
	}
	d.attrs = p.terms("(", ")", 0)
}

func (p *parser) openBody(d *decl) bool {
	switch {
	case p.accept("{"):
		d.kind = declStruct
	case p.accept("["):
		d.kind = declUnion
	default:
		return false
	}
	p.open = d
	return true
}

func (p *parser) bodyLine() {
	d := p.open
	if c := p.peek(); c != '}' && c != ']' {
		m := member{pos: p.pos(), name: p.name(), typ: p.term(0), attrs: p.terms("(", ")", 0)}
		if !p.failed {
			d.members = append(d.members, m)
		}
		return
	}
	p.open = nil
	switch d.kind {
	case declStruct:
		p.expect("}")
	case declUnion:
		p.expect("]")
	default:
		p.offset++
	}
	if attrs := p.terms("[", "]", 0); !p.failed {
		d.attrs = attrs
	}
}

func commaList[T any](p *parser, item func() T) []T {
	list := []T{item()}
	for p.accept(",") {
		list = append(list, item())
	}
	return list
}

// terms reads a delimited list, if there is one.
func (p *parser) terms(opening, closing string, depth int) []*term {
	if !p.accept(opening) {
		return nil
	}
	list := commaList(p, func() *term { return p.term(depth + 1) })
	if !p.accept(closing) {
		p.expected(`"," or "` + closing + `"`)
	}
	return list
}

// precedence lists the operators, loosest first. Unlike in C, & binds tighter than ==.
var precedence = [][]string{{"||"}, {"==", "!="}, {"&"}}

func (p *parser) term(depth int) *term { return p.operation(0, depth) }

func (p *parser) operation(level, depth int) *term {
	if level == len(precedence) {
		return p.operand(depth)
	}
	left := p.operation(level+1, depth)
	for {
		i := slices.IndexFunc(precedence[level], p.accept)
		if i < 0 {
			return left
		}
		depth++
		operands := []*term{left, p.operation(level+1, depth)}
		left = &term{pos: left.pos, kind: termOperator, text: precedence[level][i], args: operands}
	}
}

func (p *parser) operand(depth int) *term {
	if depth > maxDepth {
		p.failf(p.pos(), "nested deeper than the limit of %d", maxDepth)
	}
	if p.accept("(") {
		t := p.term(depth + 1)
		p.expect(")")
		return t
	}
	t := p.atom()
	for p.accept(":") {
		t.tail = append(t.tail, p.atom())
	}
	t.args = p.terms("[", "]", depth)
	return t
}
