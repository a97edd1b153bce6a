package csource

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// longestInline is the longest string that is written in place of a pointer.
	longestInline = 64
	// largestOnStack bounds the buffers that are not static.
	largestOnStack = 4096
)

// A callWriter writes one call: its data, the call itself, and what it takes from the result.
type callWriter struct {
	*stepWriter
	*call
	// locals are the names in the function that the call is in.
	locals  scope
	lvalues map[prog.Arg]lvalue
	// literals are the pointees that need no variable.
	literals     map[*prog.Pointer]string
	declarations []string
}

// write returns the call's lines, in paragraphs.
func (c *callWriter) write() (declarations, statements []string) {
	for _, ptr := range c.inside[nil] {
		c.declare(ptr)
	}
	if c.fixed {
		statements = c.placeData()
	}
	var fetches []string
	for _, res := range c.resources {
		if res.Use != prog.NoVar && c.isPatched(res) {
			statements = append(statements, c.patch(res))
		}
		if c.variables[res.Def] != nil && res.Of.Format <= syzlang.BigEndian {
			fetches = append(fetches, c.fetch(res))
		}
	}
	return c.declarations, append(statements, c.invoke(fetches)...)
}

// declare gives a pointee its variable, after those that it points to.
func (c *callWriter) declare(ptr *prog.Pointer) {
	for _, inner := range c.inside[ptr] {
		c.declare(inner)
	}
	image, written := c.images[ptr]
	size := ptr.Elem.Size()
	switch {
	case c.fixed && (!written || size == 0):
		return
	case size == 0 || isLiteral(ptr, image):
		c.literals[ptr] = quote(bytes.TrimSuffix(image, []byte{0}))
		return
	case !written:
		image = make([]byte, size)
	}
	p := pointee{c, image}
	o := p.object(ptr.Elem)
	if o.form == bytesForm && fitsString(image) {
		o.base = "char"
	}
	name := c.w.variable(c.locals, c.nameOf(ptr))
	p.name(o, name)
	text, value := o.declaration(name), p.initializer(o)
	// The executor aligns every pointee. Calls that insist want a futex's 32 bits, or far more.
	align := min(ptr.Elem.Type().Info().Align, prog.PageSize)
	if !c.fixed && align > o.align && (o.align < 4 || align > 8) {
		text += fmt.Sprintf(" __attribute__((aligned(%d)))", align)
	}
	static := size > largestOnStack && (o.form == bytesForm || value == "")
	switch {
	case static && value == "":
		text = "static " + text
	case static:
		text = "static " + text + " = " + value
	case value != "":
		text += " = " + value
	case o.form == scalarForm:
		text += " = 0"
	default:
		text += " = {}"
	}
	c.declarations = append(c.declarations, text+";")
}

// isLiteral reports whether a pointee is a short text that the kernel only reads.
func isLiteral(ptr *prog.Pointer, image []byte) bool {
	if ptr.Of.(*syzlang.Ptr).Dir != syzlang.In || len(image) > longestInline {
		return false
	}
	switch elem := ptr.Elem.(type) {
	case *prog.Data:
		text := bytes.TrimSuffix(image, []byte{0})
		return isText(text) && !bytes.HasSuffix(text, []byte{0}) && (len(text) > 0 || elem.Of.Kind != syzlang.Blob)
	case *prog.Int:
		return elem.Of.Encoding().Format > syzlang.BigEndian
	}
	return false
}

// placeData copies the variables to the executor's addresses, in the executor's order.
func (c *callWriter) placeData() []string {
	var statements []string
	for _, ptr := range c.pointers {
		from, size := c.literals[ptr], decimal(ptr.Elem.Size())
		if lv, ok := c.lvalues[ptr.Elem]; ok {
			from, size = lv.address(), "sizeof("+lv.text+")"
		}
		if from != "" {
			statements = append(statements, invocation(1, "", c.copier(), []string{c.inData(ptr.Addr), from, size})+";")
		}
	}
	return statements
}

func (c *callWriter) copier() string {
	if c.fixed && c.remaps {
		return c.w.use("try_copy")
	}
	return c.w.use("memcpy")
}

func (s *stepWriter) inData(offset uint64) string {
	s.mapsData = true
	if offset == 0 {
		return s.w.use("DATA")
	}
	return s.w.use("DATA") + " + " + hex(offset)
}

func (lv lvalue) address() string {
	if lv.form == bytesForm || lv.form == arrayForm {
		return lv.text
	}
	return "&" + lv.text
}

// address is where a value in memory lies.
func (c *callWriter) address(a prog.Arg) string {
	at := c.places[a]
	if c.fixed {
		return c.inData(at.Base.Addr + at.Offset)
	}
	if lv, ok := c.lvalues[a]; ok && lv.form == bytesForm {
		return lv.text
	}
	return fmt.Sprintf("(char *)%s + %d", c.lvalues[at.Base.Elem].address(), at.Offset)
}

func (c *callWriter) pointer(ptr *prog.Pointer) string {
	switch {
	case ptr.Special:
		return rawPointer(ptr.Address())
	case c.fixed || ptr.Elem == nil:
		return c.inData(ptr.Addr)
	case c.literals[ptr] != "":
		return c.literals[ptr]
	}
	return c.lvalues[ptr.Elem].address()
}

// argument spells a register, and says what it is if the value does not.
func (c *callWriter) argument(a prog.Arg) string {
	var text string
	switch a := a.(type) {
	case *prog.Union:
		return c.argument(a.Option)
	case *prog.Pointer:
		text = c.pointer(a)
	case *prog.Int:
		text = c.w.inByteOrder(a.Of.Encoding(), c.integer(a, a.Value(), wholeRegister))
	case *prog.Res:
		switch {
		case a.Use != prog.NoVar:
			text = c.resourceUse(a)
		case a.Of.Format == syzlang.BigEndian:
			text = c.integer(a, a.Val&a.Of.Mask(), wholeRegister)
		default:
			text = c.integer(a, a.Val, wholeRegister)
		}
		text = c.w.inByteOrder(&a.Of.Scalar, text)
	}
	if isNumeric(text) {
		text = "/* " + strings.TrimSuffix(identifier(c.nameOf(a)), "_") + " */ " + text
	}
	return text
}

// callee returns the function that makes the call, and its arguments.
func (c *callWriter) callee() (function string, args []string) {
	for _, a := range c.passed {
		text := c.argument(a)
		if c.Desc.Pseudo && isPointer(a) {
			text = "(long)" + parenthesized(text)
		}
		args = append(args, text)
	}
	if !c.Desc.Pseudo {
		return c.w.use("syscall"), slices.Insert(args, 0, c.w.constant(syzlang.Value{Name: "SYS_" + c.Desc.Base, Val: c.Desc.Number}, decimal))
	}
	return c.w.use(c.Desc.Base), args
}

func isPointer(a prog.Arg) bool {
	if u, ok := a.(*prog.Union); ok {
		return isPointer(u.Option)
	}
	_, ok := a.(*prog.Pointer)
	return ok
}

func parenthesized(text string) string {
	if strings.HasPrefix(text, "DATA + ") {
		return "(" + text + ")"
	}
	return text
}

// invoke makes the call, with its properties. The fetches are done if it succeeds.
func (c *callWriter) invoke(fetches []string) []string {
	function, args := c.callee()
	made := func(depth int, lead string) string {
		if slices.Contains(forking, c.Desc.Base) {
			return invocation(depth, lead+c.w.use("exit_in_child")+"(", function, args) + ")"
		}
		return invocation(depth, lead, function, args)
	}
	repeated := func(times int) string {
		return fmt.Sprintf("for (int i = 0; i < %d; i++)\n%s;", times, indent(made(2, "")))
	}
	// The executor has 16 bits for each.
	reruns, nth := min(c.Props.Rerun, math.MaxUint16), min(c.Props.FailNth, math.MaxUint16)

	var lines []string
	switch ret := c.variables[c.Ret]; {
	case ret != nil:
		lines = append(lines, made(1, ret.name+" = ")+";")
		if len(fetches) > 0 {
			lines = append(lines, "if ("+ret.name+" != -1)"+body(fetches))
		}
		if ret.unmade.Val != failed.Val {
			lines = append(lines, fmt.Sprintf("if (%s == -1)\n\t%[1]s = %s;", ret.name, c.w.constant(ret.unmade, number)))
		}
	case len(fetches) > 0:
		lines = append(lines, made(1, "if (")+" != -1)"+body(fetches))
	case reruns > 0 && nth == 0:
		return []string{repeated(reruns + 1)}
	default:
		lines = append(lines, made(1, "")+";")
	}
	if nth > 0 {
		c.w.use("enable_faults")
		lines = slices.Concat([]string{fmt.Sprintf("%s(%d);", c.w.use("fail_nth"), nth)}, lines, []string{"fail_nth(0);"})
	}
	if reruns > 0 {
		lines = append(lines, repeated(reruns))
	}
	return lines
}

// forking are the calls whose child must not go on with the program.
var forking = []string{"fork", "clone", "clone3"}

// body is what follows an if.
func body(statements []string) string {
	text := "\n" + indent(strings.Join(statements, "\n"))
	if len(statements) > 1 {
		return " {" + text + "\n}"
	}
	return text
}
