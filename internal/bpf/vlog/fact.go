package vlog

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

// Kind says what the verifier takes a value for.
type Kind uint8

// The kinds that are told apart.
const (
	Other Kind = iota
	Scalar
	Context
	Frame
	MapHandle
	MapValue
)

// Range has the numbers from Min up to Max in the lowest Width bits. A signed one may wrap around.
type Range struct {
	Width    int
	Min, Max uint64
}

// Fact is what the verifier knows of a number, or of the variable part of a pointer's offset.
type Fact struct {
	Kind Kind
	// The bits that are not Unknown are as in Known.
	Known, Unknown uint64
	Ranges         []Range
	// Crossed is set if a lower bound is above its upper one, so that no number fits.
	Crossed bool
	// Offset is the fixed part of a pointer's offset, and Map the index of its map.
	Offset, Map int
	Text        string
}

// Admits reports whether the fact is true of a number.
func (f Fact) Admits(n uint64) bool {
	for _, r := range f.Ranges {
		if unused := 64 - r.Width; (n-r.Min)<<unused > (r.Max-r.Min)<<unused {
			return false
		}
	}
	return !f.Crossed && n&^f.Unknown == f.Known
}

func parseNumber(text string) (uint64, bool) {
	if signed, err := strconv.ParseInt(text, 0, 64); err == nil {
		return uint64(signed), true
	}
	n, err := strconv.ParseUint(text, 0, 64)
	return n, err == nil
}

var kinds = map[string]Kind{"scalar": Scalar, "ctx": Context, "fp": Frame, "map_ptr": MapHandle, "map_value": MapValue}

// parseFact reads "5", "fp-8" or "scalar(smin=0,var_off=(0x0; 0xff))". What it does not know is an Other.
func parseFact(text string) Fact {
	f := Fact{Text: text}
	text = strings.TrimPrefix(text, "P")
	if n, ok := parseNumber(text); ok {
		f.Kind, f.Known = Scalar, n
		return f
	}
	if n, ok := parseNumber(strings.TrimPrefix(text, "fp")); ok {
		f.Kind, f.Offset = Frame, int(n)
		return f
	}
	name, list, _ := strings.Cut(text, "(")
	list, closed := strings.CutSuffix(list, ")")
	if !closed {
		return f
	}
	f.Kind = kinds[name]
	bounds := map[string]uint64{"smin": 1 << 63, "smax": math.MaxInt64, "umin": 0, "umax": math.MaxUint64,
		"smin32": 1 << 31, "smax32": math.MaxInt32, "umin32": 0, "umax32": math.MaxUint32}
	if f.Kind == Scalar {
		f.Unknown = math.MaxUint64
	}
	for attribute := range strings.SplitSeq(list, ",") {
		f.take(strings.Split(attribute, "="), bounds)
	}
	f.Ranges = []Range{{64, bounds["smin"], bounds["smax"]}, {64, bounds["umin"], bounds["umax"]},
		{32, bounds["smin32"], bounds["smax32"]}, {32, bounds["umin32"], bounds["umax32"]}}
	f.Crossed = int64(bounds["smin"]) > int64(bounds["smax"]) || bounds["umin"] > bounds["umax"] ||
		int32(bounds["smin32"]) > int32(bounds["smax32"]) || uint32(bounds["umin32"]) > uint32(bounds["umax32"])
	return f
}

// The names that the bounds of 32 bits had until Linux 6.7.
var oldNames = map[string]string{"s32_min": "smin32", "s32_max": "smax32", "u32_min": "umin32", "u32_max": "umax32"}

// take reads an attribute such as "smin=umin=0".
func (f *Fact) take(words []string, bounds map[string]uint64) {
	value := words[len(words)-1]
	n, isNumber := parseNumber(value)
	for _, key := range words[:len(words)-1] {
		key = cmp.Or(oldNames[key], key)
		_, isBound := bounds[key]
		switch {
		case key == "var_off":
			known, unknown, _ := strings.Cut(strings.Trim(value, "()"), "; ")
			f.Known, _ = parseNumber(known)
			f.Unknown, _ = parseNumber(unknown)
		case key == "map":
			index, err := strconv.ParseUint(strings.TrimPrefix(value, "m"), 10, 8)
			if f.Map = int(index); err != nil {
				f.Kind = Other
			}
		case !isNumber:
		case key == "off":
			f.Offset = int(n)
		case key == "imm":
			f.Known = n
		case isBound:
			if bounds[key] = n; f.Known|f.Unknown == 0 {
				f.Unknown = math.MaxUint64
			}
		}
	}
}

var assignment = regexp.MustCompile(`(?:^| )(R\d+|fp-\d+)(?:_[rwD]+)?=((?:[^ ;]|; )+)`)

// Registers returns what the log says of them as a step begins. That may be only what has changed.
func (s *Step) Registers() map[isa.Reg]Fact {
	if s.registers == nil && len(s.states) > 0 {
		s.registers = map[isa.Reg]Fact{}
		s.assignments(func(name, value string) {
			if r, err := strconv.Atoi(strings.TrimPrefix(name, "R")); err == nil && r < isa.Registers {
				s.registers[isa.Reg(r)] = parseFact(value)
			}
		})
	}
	return s.registers
}

func (s *Step) assignments(use func(name, value string)) {
	for _, state := range s.states {
		for _, m := range assignment.FindAllStringSubmatch(state, -1) {
			use(m[1], m[2])
		}
	}
}

// Example returns a number that the fact admits, if one is easy to find.
func (f Fact) Example() (uint64, bool) {
	candidates := []uint64{f.Known, f.Known | f.Unknown}
	for _, r := range f.Ranges {
		candidates = append(candidates, r.Min, r.Max)
	}
	for _, n := range candidates {
		if f.Admits(n) {
			return n, true
		}
	}
	return 0, false
}
