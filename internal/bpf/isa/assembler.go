package isa

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

const maxLine = 1 << 18

// An assembler is what the two syntaxes have in common: labels, numbers and the first error.
type assembler struct {
	Program
	file   string
	line   int
	err    error
	labels map[string]int
	uses   []labelUse
	maps   []string
}

type labelUse struct {
	name     string
	pc, line int
}

func (a *assembler) fail(cause error) {
	if a.err == nil {
		a.err = fmt.Errorf("%s:%d: %w", a.file, a.line, cause)
	}
}

// read gives each line to use, until one fails.
func (a *assembler) read(text string, use func(line string)) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if a.line++; len(line) > maxLine {
			a.fail(fmt.Errorf("the line is longer than %d bytes", maxLine))
		} else {
			// A mail's quote marks.
			use(strings.TrimLeft(strings.Join(strings.Fields(line), " "), "> "))
		}
		if len(a.Insns) > MaxSlots {
			a.fail(fmt.Errorf("a program has at most %d instructions", MaxSlots))
		}
		if a.err != nil {
			return
		}
	}
}

func (a *assembler) emit(insns ...Insn) { a.Insns = append(a.Insns, insns...) }

func (a *assembler) label(name string) {
	if _, taken := a.labels[name]; taken {
		a.fail(fmt.Errorf("the label %.40q is defined twice", name))
	}
	a.labels[name] = len(a.Insns)
}

// jump emits i with a target that is a distance or a label.
func (a *assembler) jump(i Insn, target string) {
	pc := len(a.Insns)
	distance := strings.TrimPrefix(target, "pc")
	if distance == "" || !strings.ContainsAny(distance[:1], "+-") && !strings.ContainsAny(target[:1], "0123456789") {
		a.uses = append(a.uses, labelUse{target, pc, a.line})
	} else if !i.Aim(pc, pc+1+int(a.number(distance, math.MinInt32, math.MaxInt32))) {
		a.fail(errors.New("the jump is too far"))
	}
	a.emit(i)
}

func (a *assembler) finish() (*Program, error) {
	for _, use := range a.uses {
		a.line = use.line
		if target, defined := a.labels[use.name]; !defined {
			a.fail(fmt.Errorf("there is no label %.40q", use.name))
		} else if !a.Insns[use.pc].Aim(use.pc, target) {
			a.fail(errors.New("the jump is too far"))
		}
	}
	if a.err == nil && len(a.Insns) == 0 {
		a.err = fmt.Errorf("%s: there are no instructions", a.file)
	}
	if a.err != nil {
		return nil, a.err
	}
	return &a.Program, nil
}

// wide reads a number of 64 bits, signed or not.
func (a *assembler) wide(text string) uint64 {
	if signed, err := strconv.ParseInt(text, 0, 64); err == nil {
		return uint64(signed)
	}
	value, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		a.fail(fmt.Errorf("%.40q is no number of 64 bits", text))
	}
	return value
}

func (a *assembler) number(text string, least, most int64) int64 {
	value := int64(a.wide(text))
	if value < least || value > most {
		a.fail(fmt.Errorf("%.40s is out of range: it must be from %d to %d", text, least, most))
	}
	return value
}

// bits32 reads an immediate that may be spelled as signed or not.
func (a *assembler) bits32(text string) int32 {
	return int32(a.number(text, math.MinInt32, math.MaxUint32))
}

func (a *assembler) offset(text string) int16 {
	if text == "" {
		return 0
	}
	return int16(a.number(strings.Replace(text, "+-", "-", 1), math.MinInt16, math.MaxInt16))
}

// register reads a name such as "r1" or "w1".
func (a *assembler) register(name string) Reg {
	n, err := strconv.ParseUint(strings.TrimLeft(name, "%rw"), 10, 8)
	if err != nil || n > uint64(R10) {
		a.fail(fmt.Errorf("there is no register %.40q", name))
	}
	return Reg(n)
}

func keyOf[K, V comparable](table map[K]V, value V) (key K, found bool) {
	for k, v := range table {
		if v == value {
			return k, true
		}
	}
	return key, false
}
