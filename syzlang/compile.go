package syzlang

import (
	"fmt"
	"iter"
	"slices"
)

// compiler turns declarations into types. After an error it goes on with a stand-in, so that one
// run reports as much as it can; none of its functions returns a nil Type.
type compiler struct {
	files  []*file
	errs   *report
	consts constTables
	// unlisted are the constants that no .const file has. While surveying, that is no error.
	unlisted  map[constUse]bool
	surveying bool
	// budget is the work that is left, in steps.
	budget int

	// The name spaces.
	types, flags, strings, calls map[string]*decl
	// foreign are the declarations of files for other architectures.
	foreign map[string]*decl

	resources  map[*decl]*resourceInfo
	sets       map[*decl]*valueSet
	composites map[string]*scope
	scopeOf    map[Type]*scope
	// scopes are the calls, structs and unions; those before built have their fields.
	scopes []*scope
	built  int
	arrays []placedArray
	paths  []pathUse
	// lacking are the fields that need something absent, not yet followed up.
	lacking []lack

	// site is the field being built, and depth how far its type has been expanded.
	site  site
	depth int
}

func newCompiler(in *input) *compiler {
	return &compiler{
		files: in.files, errs: &in.errs, budget: (baseExpansion + in.size) * stepsPerTerm,
		unlisted: map[constUse]bool{},
		types:    map[string]*decl{}, flags: map[string]*decl{}, strings: map[string]*decl{},
		calls: map[string]*decl{}, foreign: map[string]*decl{},
		resources: map[*decl]*resourceInfo{}, sets: map[*decl]*valueSet{},
		composites: map[string]*scope{}, scopeOf: map[Type]*scope{},
	}
}

// prelude is the part of the language that can be written in it.
const prelude = `
type bool8 int8[0:1]
type bool16 int16[0:1]
type bool32 int32[0:1]
type bool64 int64[0:1]
type boolptr intptr[0:1]
type fileoff[BASE] BASE
type filename string[filename]
type buffer[DIR] ptr[DIR, array[int8]]
type optional[T] [
	val	T
	void	void
] [varlen]
`

// decls yields the declarations that are for this architecture.
func (c *compiler) decls() iter.Seq[*decl] {
	return func(yield func(*decl) bool) {
		for _, f := range c.files {
			for _, d := range f.decls {
				if !f.foreign && (c.stopped() || !yield(d)) {
					return
				}
			}
		}
	}
}

// build compiles every declaration, used or not.
func (c *compiler) build() {
	builtin := &file{name: "<built-in>"}
	parse(builtin, prelude, c.errs)
	for _, d := range builtin.decls {
		c.types[d.name] = d
	}
	for _, f := range c.files {
		for _, d := range f.decls {
			if f.foreign {
				c.foreign[d.name] = d
			} else {
				c.declare(d, builtin)
			}
		}
	}
	for d := range c.decls() {
		c.enter(d)
		switch {
		case len(d.params) > 0:
			// A template means nothing until it has arguments.
		case d.kind == declCall:
			c.buildCall(d)
		case d.kind == declResource:
			c.resource(d)
		case d.kind == declAlias:
			c.typ(d.typ, inStruct)
		case d.kind == declStruct || d.kind == declUnion:
			c.composite(d, d.name, nil, d.pos)
		default:
			c.set(d)
		}
		c.buildPending()
	}
}

// enter starts on a declaration, in a scope that nothing contains.
func (c *compiler) enter(d *decl) { c.site = site{scope: &scope{decl: d, origin: d.file}} }

func (c *compiler) declare(d *decl, builtin *file) {
	space := c.types
	switch d.kind {
	case declCall:
		space = c.calls
	case declFlags:
		space = c.flags
	case declStrings:
		space = c.strings
	default:
	}
	isType := d.kind != declCall && d.kind != declFlags && d.kind != declStrings
	switch old := space[d.name]; {
	case d.kind == declFlags && d.name == "_":
		// Its only purpose is to have constants extracted.
		d.used = true
	case d.kind != declCall && slices.Contains([]string{"opt", "in", "out", "inout"}, d.name):
		c.errorf(d.pos, "%s is a reserved word", d.name)
	case isType && (isBuiltin(d.name) || old != nil && old.file == builtin),
		d.kind == declStrings && d.name == "filename":
		c.errorf(d.pos, "%s is a built-in type", d.name)
	case old != nil:
		c.errorf(d.pos, "%s is already declared at %s", clip(d.name), old.pos)
	default:
		space[d.name] = d
	}
	c.checkMembers(d)
}

// checkMembers finds the faults that do not depend on a template's arguments.
func (c *compiler) checkMembers(d *decl) {
	if len(d.members) == 0 && (d.kind == declStruct || d.kind == declUnion) {
		c.errorf(d.pos, "%s %s has no fields", d.kind, clip(d.name))
	}
	if len(d.params) > maxDepth {
		c.errorf(d.pos, "a template has at most %d parameters", maxDepth)
		d.params = d.params[:maxDepth]
	}
	for i, p := range d.params {
		if slices.Contains(d.params[:i], p) {
			c.errorf(d.pos, "parameter %s appears twice", clip(p))
		}
	}
	seen := make(map[string]bool, len(d.members))
	for _, m := range d.members {
		if m.name == PathParent || m.name == PathSyscall {
			c.errorf(m.pos, "%s is a reserved word", m.name)
		} else if seen[m.name] {
			c.errorf(m.pos, "%s appears twice in %s", clip(m.name), clip(d.name))
		}
		seen[m.name] = true
	}
}

// find looks a name up. If it belongs to another architecture, the current field is dropped.
func (c *compiler) find(space map[string]*decl, t *term, what string) *decl {
	if d := space[t.text]; d != nil {
		d.used = true
		return d
	}
	if d := c.foreign[t.text]; d != nil {
		c.lacks(foreignReason(d))
	} else {
		c.undefined(t.pos, MissingDeclaration, "unknown "+what+" "+clip(t.text))
	}
	return nil
}

func foreignReason(d *decl) string { return fmt.Sprintf("%s is not for %s", d.file.base, arch) }

func (c *compiler) errorf(at pos, format string, args ...any) {
	// What fails after the budget ran out is only an effect of that.
	if c.budget >= 0 {
		c.errs.addf(at, format, args...)
	}
}

func (c *compiler) undefined(at pos, missing Missing, cause string) {
	e := at.error(cause)
	e.Missing = missing
	c.errs.add(e)
}

// step charges n steps of work, and reports whether the budget allows them.
func (c *compiler) step(at pos, n int) bool {
	if n > c.budget {
		c.errorf(at, "the descriptions expand beyond the limit of %d terms and one for each byte of source", baseExpansion)
		c.budget = -1
		return false
	}
	c.budget -= n
	return true
}

func (c *compiler) spendTerms(at pos, n int) bool { return c.step(at, n*stepsPerTerm) }

func (c *compiler) spendBytes(at pos, n uint64) bool { return c.spendTerms(at, int(n/bytesPerTerm)) }

func (c *compiler) stopped() bool { return c.budget < 0 || c.errs.full() }

// descend goes one level into a definition, if the limits allow. The caller then calls ascend.
func (c *compiler) descend(at pos, name string) bool {
	if c.depth >= maxDepth {
		c.errorf(at, "%s is defined by itself, or nested deeper than the limit of %d", clip(name), maxDepth)
		return false
	}
	if !c.spendTerms(at, 1) {
		return false
	}
	c.depth++
	return true
}

func (c *compiler) ascend() { c.depth-- }
