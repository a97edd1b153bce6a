package prog

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // The corpus format names programs by SHA-1.
	"encoding/base64"
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"

	"github.com/quern-fuzz/quern/syzlang"
)

// textBase is where the text pretends that the data area starts.
const textBase = 0x7f0000000000

var callName = regexp.MustCompile(`^[ \t]*(?:r\d+ *= *)?([\w$]+)\(`)

// CallNames returns those of the calls of a text, without descriptions and without checking it.
func CallNames(text []byte) (names []string) {
	for line := range bytes.Lines(text) {
		if m := callName.FindSubmatch(line[:bytes.IndexByte(line, '(')+1]); m != nil {
			names = append(names, string(m[1]))
		}
	}
	return names
}

// Hash returns the name of a program's text: its SHA-1 in hexadecimal, as in a corpus.db.
func Hash(text []byte) string {
	sum := sha1.Sum(text) //nolint:gosec // See the import.
	return hex.EncodeToString(sum[:])
}

// Text returns the program's text, a line for each call. It is canonical: variables are numbered
// from r0 in order, and unused ones and comments are left out.
func (p *Prog) Text() []byte {
	const usualLine = 128
	return p.AppendText(make([]byte, 0, usualLine*len(p.Calls)))
}

// AppendText appends the program's text to b.
func (p *Prog) AppendText(b []byte) []byte {
	var usedBuf [usualVars]Var
	var numberBuf [usualVars]int
	used := usedBuf[:0]
	for _, c := range p.Calls {
		c.Uses(func(a *Res) { used = append(used, a.Use) })
	}
	slices.Sort(used)
	used = slices.Compact(used)
	w := writer{used: used, numbers: append(numberBuf[:0], make([]int, len(used))...)}
	for _, c := range p.Calls {
		b = w.call(b, c)
	}
	return b
}

type writer struct {
	// used has the variables that show in the text, sorted, and numbers what each is called there,
	// plus one; zero until it has been written.
	used    []Var
	numbers []int
	last    int
}

func (w *writer) shows(v Var) bool {
	if v == NoVar {
		return false
	}
	_, ok := slices.BinarySearch(w.used, v)
	return ok
}

func (w *writer) variable(b []byte, v Var) []byte {
	i, _ := slices.BinarySearch(w.used, v)
	if w.numbers[i] == 0 {
		w.last++
		w.numbers[i] = w.last
	}
	return strconv.AppendInt(append(b, 'r'), int64(w.numbers[i]-1), 10)
}

func (w *writer) call(b []byte, c *Call) []byte {
	if w.shows(c.Ret) {
		b = append(w.variable(b, c.Ret), " = "...)
	}
	b = append(append(b, c.Desc.Name...), '(')
	for i, a := range c.Args {
		if i > 0 {
			b = append(b, ", "...)
		}
		b = w.value(b, a, syzlang.In)
	}
	return append(appendProps(append(b, ')'), c.Props), '\n')
}

func appendProps(b []byte, p Props) []byte {
	if p == (Props{}) {
		return b
	}
	b = append(b, " ("...)
	if p.FailNth != 0 {
		b = append(strconv.AppendInt(append(b, "fail_nth: "...), int64(p.FailNth), 10), ", "...)
	}
	if p.Async {
		b = append(b, "async, "...)
	}
	if p.Rerun != 0 {
		b = append(strconv.AppendInt(append(b, "rerun: "...), int64(p.Rerun), 10), ", "...)
	}
	return append(b[:len(b)-len(", ")], ')')
}

func (w *writer) value(b []byte, a Arg, dir syzlang.Dir) []byte {
	switch a := a.(type) {
	case *Int:
		return appendHex(b, a.Val)
	case *Res:
		return w.resource(b, a)
	case *Pointer:
		return w.pointer(b, a)
	case *Data:
		return appendData(b, a, dir)
	case *Group:
		return w.group(b, a, dir)
	case *Union:
		b = append(append(b, '@'), a.field().Name...)
		return w.assignment(b, a.Option, a.field().DirIn(dir))
	}
	return append(b, "nil"...)
}

func appendHex(b []byte, v uint64) []byte { return strconv.AppendUint(append(b, "0x"...), v, 16) }

func (w *writer) resource(b []byte, a *Res) []byte {
	if w.shows(a.Def) {
		b = append(w.variable(append(b, '<'), a.Def), "=>"...)
	}
	if a.Use == NoVar {
		return appendHex(b, a.Val)
	}
	b = w.variable(b, a.Use)
	if a.Div != 0 {
		b = strconv.AppendUint(append(b, '/'), a.Div, 10)
	}
	if a.Add != 0 {
		b = strconv.AppendUint(append(b, '+'), a.Add, 10)
	}
	return b
}

func (w *writer) pointer(b []byte, p *Pointer) []byte {
	if p.Special {
		return appendHex(b, p.Addr)
	}
	b = appendHex(append(b, "&("...), textBase+p.Addr)
	if p.Span != 0 {
		b = appendHex(append(b, '/'), p.Span)
	}
	b = append(b, ')')
	switch {
	case p.Elem == nil:
		return append(b, "=nil"...)
	case p.Squashed():
		return w.value(append(b, "=ANY="...), p.Elem, p.elemDir())
	}
	return w.assignment(b, p.Elem, p.elemDir())
}

// group writes even trailing default fields, which syzkaller's strict parser insists on.
func (w *writer) group(b []byte, g *Group, dir syzlang.Dir) []byte {
	brackets := "[]"
	if _, ok := g.Of.(*syzlang.Struct); ok {
		brackets = "{}"
	}
	b = append(b, brackets[0])
	for i, elem := range g.Elems {
		if i > 0 {
			b = append(b, ", "...)
		}
		b = w.value(b, elem, g.dirOf(i, dir))
	}
	return append(b, brackets[1])
}

// assignment writes "=" and a pointee or an option, unless it goes without saying.
func (w *writer) assignment(b []byte, a Arg, dir syzlang.Dir) []byte {
	if w.implied(a, dir) {
		return b
	}
	return w.value(append(b, '='), a, dir)
}

// implied is narrower than IsDefault: a fixed string and an address are worth reading, and the
// default of a union with conditions depends on its surroundings, and that of one with dropped options on
// who reads it. It also overlooks what the text does not show, so that equal programs have equal texts.
func (w *writer) implied(a Arg, dir syzlang.Dir) bool {
	switch a := a.(type) {
	case *Res:
		return a.Use == NoVar && a.Val == defaultResource(a.Of) && !w.shows(a.Def)
	case *Pointer:
		return a.Special && IsDefault(a, dir)
	case *Data:
		return isDefaultData(a, dir) && (dir == syzlang.Out || len(a.Of.Values) != 1)
	case *Group:
		if !hasDefaultCount(a) {
			return false
		}
		for i, elem := range a.Elems {
			if !w.implied(elem, a.dirOf(i, dir)) {
				return false
			}
		}
		return true
	case *Union:
		return a.Index == 0 && !hasConditions(a.Of) && a.Of.Whole == nil && w.implied(a.Option, a.field().DirIn(dir))
	}
	return IsDefault(a, dir)
}

func appendData(b []byte, d *Data, dir syzlang.Dir) []byte {
	switch {
	case dir == syzlang.Out:
		return strconv.AppendUint(append(b, `""/`...), d.OutLen, 10)
	case d.Of.Kind == syzlang.CompressedImage:
		return append(base64.StdEncoding.AppendEncode(append(b, `"$`...), d.Bytes), '"')
	case len(d.Of.Values) > 1 && isDefaultData(d, dir):
		// syzkaller's strict parser takes no string that is not listed, but it takes this.
		return append(b, "nil"...)
	}
	// One zero stays, as a string's terminator. The parser restores the others from the type's
	// size or from "/N", which pays only if it replaces several.
	const worthLength = 8
	body := bytes.TrimRight(d.Bytes, "\x00")
	shown := d.Bytes[:min(len(body)+1, len(d.Bytes))]
	if d.Of.Varlen && len(d.Bytes)-len(shown) <= worthLength {
		shown = d.Bytes
	}
	if readsAsText(d.Of.Kind, body) {
		b = appendQuoted(b, shown)
	} else {
		b = append(hex.AppendEncode(append(b, '"'), shown), '"')
	}
	if d.Of.Varlen && len(shown) < len(d.Bytes) {
		b = strconv.AppendInt(append(b, '/'), int64(len(d.Bytes)), 10)
	}
	return b
}

func readsAsText(kind syzlang.BufferKind, body []byte) bool {
	if kind == syzlang.String || kind == syzlang.Filename || kind == syzlang.Glob {
		return true
	}
	return len(body) > 0 && !slices.ContainsFunc(body, func(c byte) bool { return !printable(c) && c != '\n' })
}
