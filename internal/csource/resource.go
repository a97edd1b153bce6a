package csource

import (
	"fmt"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// failed is what syscall() returns for an error.
var failed = syzlang.Value{Val: wholeRegister}

// A resource is the C variable for a program's variable that some call uses.
type resource struct {
	name string
	// unmade is its value while no call has made it: the default of all of its uses if they agree,
	// and otherwise failed, which each use then tests for.
	unmade syzlang.Value
	// shared is set if a thread makes or uses it.
	shared bool
}

func isAdjusted(use *prog.Res) bool { return use.Div > 1 || use.Add != 0 }

// findResources makes a variable for each resource that is used, and returns their declarations.
func (s *stepWriter) findResources() []string {
	for i, c := range s.calls {
		for _, use := range c.resources {
			if use.Use == prog.NoVar {
				continue
			}
			fallback := use.Of.Resource.Special[0]
			r := s.variables[use.Use]
			if r == nil {
				r = &resource{unmade: fallback}
				s.variables[use.Use] = r
			}
			if fallback.Val != r.unmade.Val || isAdjusted(use) || c.isPatched(use) {
				r.unmade = failed
			}
			r.shared = r.shared || s.inThread(i)
		}
	}
	var locals []string
	for i, c := range s.calls {
		c.Defs(func(v prog.Var, kind *syzlang.Resource) {
			r := s.variables[v]
			if r == nil {
				return
			}
			unmade := s.w.constant(r.unmade, number)
			if r.shared || s.inThread(i) {
				name := s.w.member(s.w.sharedNames, kind.Name)
				r.name, s.w.shared = "shared."+name, append(s.w.shared, sharedResource{name, unmade})
				return
			}
			r.name = s.w.variable(s.names, kind.Name)
			if v == c.Ret {
				locals = append(locals, r.name)
			} else {
				locals = append(locals, r.name+" = "+unmade)
			}
		})
	}
	return locals
}

// adjusted is the value of a use whose resource has been made.
func (s *stepWriter) adjusted(use *prog.Res) string {
	text := s.variables[use.Use].name
	if use.Div > 1 {
		text += fmt.Sprintf(" / %dUL", use.Div)
	}
	if use.Add != 0 {
		text += " + " + hexOrSmall(use.Add) + "UL"
	}
	return text
}

func hexOrSmall(v uint64) string {
	if isSmallNegative(v) {
		return hex(v)
	}
	return number(v)
}

// resourceUse is the value of a use, in the host's byte order.
func (s *stepWriter) resourceUse(use *prog.Res) string {
	r, fallback := s.variables[use.Use], use.Of.Resource.Special[0]
	if !isAdjusted(use) && fallback.Val == r.unmade.Val {
		return r.name
	}
	return fmt.Sprintf("%s(%s, %s, %s)", s.w.use("if_made"), r.name, s.adjusted(use), s.w.constant(fallback, number))
}

var textFormats = map[syzlang.Format]string{
	syzlang.DecimalText: "%020lu", syzlang.HexText: "0x%016lx", syzlang.OctalText: "%023lo",
}

// patch writes a variable over the default that a pointee holds for it.
func (c *callWriter) patch(use *prog.Res) string {
	t, from := &use.Of.Scalar, c.adjusted(use)
	if format, ok := textFormats[t.Format]; ok {
		from = fmt.Sprintf("%s(%q, %s)", c.w.use("as_text"), format, from)
	} else {
		from = fmt.Sprintf("&(%s){ %s }", c.w.unsigned(t.Size), c.w.inByteOrder(t, from))
	}
	copying := invocation(2, "", c.copier(), []string{c.address(use), from, decimal(t.Size)})
	return fmt.Sprintf("if (%s != -1)\n%s;", c.variables[use.Use].name, indent(copying))
}

// fetch reads a resource that the kernel has written.
func (c *callWriter) fetch(def *prog.Res) string {
	text := c.lvalues[def].text
	if text == "" || c.fixed {
		load := "load"
		if c.fixed && c.remaps {
			load = "try_load"
		}
		text = fmt.Sprintf("%s(%s, %d)", c.w.use(load), c.address(def), def.Size())
	}
	if def.Of.Format == syzlang.BigEndian {
		text = c.w.use(fromBigEndian[def.Size()]) + "(" + text + ")"
	}
	return c.variables[def.Def].name + " = " + text + ";"
}

type sharedResource struct{ name, unmade string }

// sharedStruct declares the resources that threads see. As members, they clash with nothing.
func (w *writer) sharedStruct() string {
	var members, values string
	for _, r := range w.shared {
		members += "\tlong " + r.name + ";\n"
		values += "\t." + r.name + " = " + r.unmade + ",\n"
	}
	return "static struct {\n" + members + "} shared = {\n" + values + "};\n"
}
