package csource

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/syzlang"
)

const wholeRegister = ^uint64(0)

// A constant is a macro with the value that the descriptions give it.
type constant struct {
	value uint64
	text  string
	// origin is the expression that a description defines it as, if one does.
	origin string
}

func isSmallNegative(v uint64) bool { return int64(v) < 0 && int64(v) >= -4095 }

// number spells v so that C widens it to the same 64 bits.
func number(v uint64) string {
	if isSmallNegative(v) || v < 256 || v < 1e10 && v%100 == 0 {
		return strconv.FormatInt(int64(v), 10)
	}
	return hex(v)
}

func hex(v uint64) string {
	if v < 10 {
		return strconv.FormatUint(v, 10)
	}
	return fmt.Sprintf("%#x", v)
}

func octal(v uint64) string { return fmt.Sprintf("%#o", v) }

func decimal(v uint64) string {
	if v > 1<<16 {
		return number(v)
	}
	return strconv.FormatUint(v, 10)
}

// signed widens a 32-bit value that looks negative, for a place that keeps only the bits of mask.
func signed(v, mask uint64) uint64 {
	if wide := v | ^mask; mask == 1<<32-1 && isSmallNegative(wide) {
		return wide
	}
	return v
}

// constant spells a value by its name, if it has one that is free or stands for the same.
func (w *writer) constant(v syzlang.Value, spell func(uint64) string) string {
	if isSmallNegative(v.Val) {
		spell = number
	} else if strings.HasPrefix(v.Name, "S_I") {
		spell = octal
	}
	if v.Name == "" {
		return spell(v.Val)
	}
	d := w.definitions[v.Name]
	if d.Combines {
		return w.combination(d, v.Val)
	}
	name := macroName(v.Name)
	switch old, ok := w.constants[name]; {
	case !ok:
		w.constants[name] = constant{v.Val, spell(v.Val), d.Expr}
	case old.value == v.Val:
	case uint64(uint32(old.value)) == v.Val:
		return "(unsigned int)" + name
	case uint64(int32(old.value)) == v.Val:
		return "(int)" + name
	default:
		return fmt.Sprintf("/* %s */ %s", name, spell(v.Val))
	}
	return name
}

// combination spells a constant that only the descriptions know with the names that the kernel knows.
func (w *writer) combination(d syzlang.Definition, v uint64) string {
	var together uint64
	for _, term := range d.Terms {
		together |= term.Val
	}
	nested := func(term syzlang.Value) bool { return w.definitions[term.Name].Combines }
	if d.Terms == nil || together != v || isSmallNegative(v) || slices.ContainsFunc(d.Terms, nested) {
		return "/* " + InComment(d.Expr) + " */ " + hex(v)
	}
	var names []string
	for _, term := range d.Terms {
		if term.Name == "" && term.Val <= 0o777 {
			names = append(names, octal(term.Val))
		} else {
			names = append(names, w.constant(term, hex))
		}
	}
	return strings.Join(names, " | ")
}

// integer spells v, a value of the type t, for a place that keeps the bits of mask.
func (w *writer) integer(t syzlang.ScalarType, field string, v, mask uint64) string {
	spell := number
	switch {
	case strings.Contains(field, "mode") && v >= 0o100 && v <= 0o177777:
		spell = octal
	case strings.Contains(field, "port"):
		spell = decimal
	}
	switch t := t.(type) {
	case *syzlang.Const:
		if t.Value.Val == v {
			return w.constant(syzlang.Value{Name: t.Value.Name, Val: signed(v, mask)}, spell)
		}
	case *syzlang.Int:
		for _, bound := range []syzlang.Value{{Name: t.MinName, Val: t.Min}, {Name: t.MaxName, Val: t.Max}} {
			if bound.Name != "" && bound.Val&t.Mask() == v {
				return w.constant(syzlang.Value{Name: bound.Name, Val: signed(v, mask)}, spell)
			}
		}
	case *syzlang.Flags:
		if text := w.flags(t, v, mask); text != "" {
			return text
		}
	case *syzlang.ResourceRef:
		for _, special := range t.Resource.Special {
			if special.Name != "" && signed(v, mask) == signed(special.Val, mask) {
				return w.constant(special, number)
			}
		}
	case *syzlang.Len, *syzlang.Proc:
		spell = decimal
	}
	return spell(signed(v, mask))
}

// flags spells v with the names of a set, or returns nothing if they do not explain it.
func (w *writer) flags(t *syzlang.Flags, v, mask uint64) string {
	spell, combine := number, combines(t)
	if combine {
		spell = hex
	}
	var parts []syzlang.Value
	for _, flag := range t.Values {
		switch {
		case flag.Name == "":
		case flag.Val == v && (v != 0 || !combine || len(t.Values) <= 3):
			return w.constant(syzlang.Value{Name: flag.Name, Val: signed(v, mask)}, spell)
		case combine && flag.Val != 0 && flag.Val&^v == 0 && !isSmallNegative(flag.Val):
			parts = append(parts, flag)
		}
	}
	slices.SortStableFunc(parts, func(a, b syzlang.Value) int { return bits.OnesCount64(b.Val) - bits.OnesCount64(a.Val) })
	rest := v
	var chosen []syzlang.Value
	for _, flag := range parts {
		if flag.Val&^rest == 0 {
			chosen, rest = append(chosen, flag), rest&^flag.Val
		}
	}
	// With many bits left over it is just a number, such as all ones.
	if len(chosen) == 0 || bits.OnesCount64(rest) > 8 {
		return ""
	}
	slices.SortFunc(chosen, func(a, b syzlang.Value) int { return slices.Index(t.Values, a) - slices.Index(t.Values, b) })
	var names []string
	for _, flag := range chosen {
		names = append(names, w.constant(flag, hex))
	}
	if rest != 0 {
		names = append(names, hex(rest))
	}
	return strings.Join(names, " | ")
}

// combines tells a set of bits from a list of alternatives.
func combines(t *syzlang.Flags) bool {
	var single, highest uint64
	for _, flag := range t.Values {
		if highest = max(highest, flag.Val); bits.OnesCount64(flag.Val) <= 1 {
			single++
		}
	}
	count := uint64(len(t.Values))
	return t.Bitmask || 2*single > count && highest > 2*count
}

// defines is the section that gives the constants their values, whatever the headers said.
func (w *writer) defines(headers []string) string {
	var calls, others []string
	width := 0
	for _, name := range slices.Sorted(maps.Keys(w.constants)) {
		if width = max(width, len(name)); strings.HasPrefix(name, "SYS_") {
			calls = append(calls, name)
		} else {
			others = append(others, name)
		}
	}
	undefined := slices.Concat(others, slices.Sorted(maps.Keys(w.undefined)))
	if slices.Contains(headers, "sys/syscall.h") {
		undefined = slices.Concat(calls, undefined)
	}
	var b strings.Builder
	b.WriteString("/* The kernel's values on x86-64. The host's headers may lack them, or disagree. */\n")
	for _, name := range undefined {
		b.WriteString("#undef " + name + "\n")
	}
	column := (len("#define ")+width)/tabWidth + 1
	for i, name := range slices.Concat(calls, others) {
		if i == 0 && len(undefined) > 0 || i == len(calls) {
			b.WriteString("\n")
		}
		text := w.constants[name].text
		if text[0] == '-' {
			text = "(" + text + ")"
		}
		if origin := w.constants[name].origin; origin != "" {
			text += " /* " + InComment(origin) + " */"
		}
		start := "#define " + name
		b.WriteString(start + strings.Repeat("\t", column-len(start)/tabWidth) + text + "\n")
	}
	return b.String()
}
