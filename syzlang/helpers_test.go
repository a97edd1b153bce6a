package syzlang

import (
	"errors"
	"fmt"
	"strings"
	"testing/fstest"
)

// tester is what *testing.T and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

const testConsts = `arches = amd64, arm64
ONE = 1
TWO = 2
FOUR = 9, amd64:4
MINUS = 18446744073709551615
GONE = 5, amd64:???
__NR_read = 0
__NR_write = 1
__NR_gone = ???
`

// source makes a Source of pairs of name and text.
func source(name string, files ...string) Source {
	fsys := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		fsys[files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	return Source{Name: name, FS: fsys}
}

// loadText compiles one description, in which a semicolon ends a line.
func loadText(text string) (*Target, error) {
	return Load(source("", "a.txt", strings.ReplaceAll(text, ";", "\n"), "a.txt.const", testConsts))
}

func mustLoad(t tester, text string) *Target {
	t.Helper()
	target, err := loadText(text)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, clip(text))
	}
	return target
}

// pointee compiles typ as what an argument points to.
func pointee(t tester, typ, decls string) Type {
	t.Helper()
	target := mustLoad(t, decls+";syz_probe(p ptr[in, "+typ+"]) (no_generate, no_minimize)")
	call := target.Call("syz_probe")
	if call == nil {
		t.Fatalf("%s is absent: %v", typ, target.Absent)
	}
	return call.Args[0].Type.(*Ptr).Elem
}

func errorList(t tester, err error) ErrorList {
	t.Helper()
	list, ok := errors.AsType[ErrorList](err)
	if !ok || len(list) == 0 {
		t.Fatalf("got %v, want an ErrorList", err)
	}
	return list
}

// show spells all that a type says, but a struct's or union's fields.
func show(t Type) string {
	shape := t.Info()
	s := fmt.Sprintf("%s %d/%d", shape.Name, shape.Size, shape.Align)
	add := func(when bool, format string, args ...any) {
		if when {
			s += " " + fmt.Sprintf(format, args...)
		}
	}
	add(shape.Varlen, "varlen")
	add(shape.Optional, "opt")
	if scalar, ok := t.(ScalarType); ok {
		e := scalar.Encoding()
		add(e.Format != LittleEndian, "%s", [...]string{"", "be", "dec", "hex", "oct"}[e.Format])
		add(e.Bitfield, ":%d", e.Bits)
	}
	switch t := t.(type) {
	case *Int:
		add(t.Ranged, "%d..%d by %d", int64(t.Min), int64(t.Max), t.Step)
	case *Const:
		add(true, "=%v", t.Value)
	case *Flags:
		add(true, "%s%v", t.Set, t.Values)
		add(t.Bitmask, "mask")
	case *Len:
		add(true, "%s*%d %v", [...]string{"elements", "units", "offset"}[t.Kind], t.UnitBits, t.Path)
	case *Proc:
		add(true, "%d+%d", t.Start, t.Count)
	case *Csum:
		add(true, "%v", t.Path)
		add(t.Pseudo, "pseudo %d", t.Protocol)
	case *ResourceRef:
		add(true, "%v", t.Resource.Special)
	case *Vma:
		add(true, "%d..%d", t.MinPages, t.MaxPages)
	case *Ptr:
		add(true, "%s (%s)", directions[t.Dir], show(t.Elem))
	case *Array:
		add(t.Ranged, "%d..%d", t.MinLen, t.MaxLen)
		add(true, "(%s)", show(t.Elem))
	case *Buffer:
		add(true, "%s", [...]string{"blob", "string", "filename", "glob", "text", "image"}[t.Kind])
		add(t.Ranged, "%d..%d", t.MinLen, t.MaxLen)
		add(t.Values != nil, "%q", t.Values)
		add(t.Unterminated, "noz")
		add(t.Pattern != "", "%s", t.Pattern)
	case *Struct:
		add(t.RoundTo != 1, "round %d", t.RoundTo)
	}
	return s
}

func fieldsOf(t Type) []Field {
	switch t := t.(type) {
	case *Struct:
		return t.Fields
	case *Union:
		return t.Fields
	}
	return nil
}

func showExpr(e *Expr) string {
	switch e.Op {
	case OpConst:
		return fmt.Sprint(e.Val)
	case OpValue:
		return strings.Join(e.Path, ":")
	default:
		op := map[Op]string{OpEqual: "==", OpNotEqual: "!=", OpAnd: "&", OpOr: "||"}[e.Op]
		return fmt.Sprintf("(%s %s %s)", showExpr(e.Left), op, showExpr(e.Right))
	}
}
