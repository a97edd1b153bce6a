package isa

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Case is a file of the bpf_conformance suite.
type Case struct {
	Program *Program
	// Result is what r0 must be at the end, if the file says.
	Result *uint64
}

var caseStart = regexp.MustCompile(`(?m)^[>\s\x{feff}]*-- *asm\s*$`)

// IsCase reports whether text is in the form of the conformance suite.
func IsCase(text string) bool { return caseStart.MatchString(text) }

// ParseText reads a file of that suite, or else a listing.
func ParseText(file, text string) (*Case, error) {
	if IsCase(text) {
		return ParseCase(file, text)
	}
	p, err := Parse(file, text)
	return &Case{Program: p}, err
}

// ParseCase reads the sections asm, mem and result.
func ParseCase(file, text string) (*Case, error) {
	a := &assembler{file: file, labels: map[string]int{}, Program: Program{Type: Plain, Privilege: Admin}}
	c := &Case{}
	section := ""
	a.read(text, func(line string) {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		switch name, starts := strings.CutPrefix(line, "--"); {
		case starts:
			section = strings.TrimSpace(name)
		case line == "":
		case section == "asm" && strings.HasSuffix(line, ":"):
			a.label(strings.TrimSuffix(line, ":"))
		case section == "asm":
			a.mnemonic(line)
		case section == "mem":
			content, err := hex.DecodeString(strings.ReplaceAll(line, " ", ""))
			if a.Memory = append(a.Memory, content...); err != nil {
				a.fail(err)
			}
		case section == "result":
			c.Result = new(a.wide(line))
		}
	})
	if _, defined := a.labels["exit"]; !defined {
		if first := slices.IndexFunc(a.Insns, Insn.IsExit); first >= 0 {
			a.labels["exit"] = first
		}
	}
	var err error
	if c.Program, err = a.finish(); err != nil {
		return nil, err
	}
	return c, nil
}

var (
	aluMnemonics = map[string]Insn{
		"add": {Op: Add}, "sub": {Op: Sub}, "mul": {Op: Mul}, "div": {Op: Div}, "sdiv": {Op: Div, Off: 1}, "or": {Op: Or},
		"and": {Op: And}, "lsh": {Op: Lsh}, "rsh": {Op: Rsh}, "mod": {Op: Mod}, "smod": {Op: Mod, Off: 1}, "xor": {Op: Xor},
		"mov": {Op: Mov}, "arsh": {Op: Arsh}, "movsx8": {Op: Mov, Off: 8}, "movsx16": {Op: Mov, Off: 16}, "movsx32": {Op: Mov, Off: 32},
	}
	jumpMnemonics = map[string]uint8{
		"jeq": Jeq, "jgt": Jgt, "jge": Jge, "jset": Jset, "jne": Jne, "jsgt": Jsgt, "jsge": Jsge, "jlt": Jlt, "jle": Jle, "jslt": Jslt, "jsle": Jsle,
	}
	accessMnemonic = regexp.MustCompile(`^(ldxs|ldx|stx|st)(b|h|w|dw)$`)
	swapMnemonic   = regexp.MustCompile(`^(le|be|b?swap)(16|32|64)$`)
	bracketed      = regexp.MustCompile(`^\[(%?r\d+)([-+]\w+)?\]$`)
	spacedSign     = regexp.MustCompile(` ?([-+]) ?(\w+\])`)
)

func (a *assembler) mnemonic(line string) {
	words := strings.Fields(strings.ReplaceAll(spacedSign.ReplaceAllString(line, "$1$2"), ",", " "))
	pc := len(a.Insns)
	if len(words) > 0 {
		a.assemble(words[0], words[1:])
	}
	if len(a.Insns) == pc || !Defined(a.Insns[pc:]) {
		a.fail(fmt.Errorf("%.80q is no instruction", line))
	}
}

// assemble emits nothing if the name and the operands do not fit.
func (a *assembler) assemble(name string, args []string) {
	base, narrow := strings.CutSuffix(name, "32")
	alu, jmp := uint8(ALU64), uint8(JMP)
	if narrow {
		alu, jmp = ALU, JMP32
	} else {
		base = strings.TrimSuffix(name, "64")
	}
	arithmetic, isALU := aluMnemonics[base]
	swap, access := swapMnemonic.FindStringSubmatch(name), accessMnemonic.FindStringSubmatch(name)
	switch n := len(args); {
	case name == "exit" && n == 0:
		a.emit(Insn{Op: JMP | Exit})
	case name == "call" && n == 2 && args[0] == "local":
		a.jump(Insn{Op: JMP | Call, Src: Local}, args[1])
	case name == "call" && (n == 1 || n == 2 && args[0] == "helper"):
		a.emit(Insn{Op: JMP | Call, Imm: a.bits32(args[n-1])})
	case name == "lddw" && n == 2:
		a.emit(Wide(a.register(args[0]), a.wide(args[1]))...)
	case name == "lock" && (n == 3 || n == 4 && args[0] == "fetch"):
		a.locked(n == 4, args[n-3], args[n-2], args[n-1])
	case base == "ja" && n == 1:
		a.jump(Insn{Op: jmp | Ja}, args[0])
	case base == "neg" && n == 1:
		a.emit(Insn{Op: alu | Neg, Dst: a.register(args[0])})
	case swap != nil && n == 1:
		op, ordered := orders[swap[1]]
		if !ordered {
			op = orders["bswap"]
		}
		a.emit(Insn{Op: op, Dst: a.register(args[0]), Imm: a.bits32(swap[2])})
	case isALU && n == 2:
		arithmetic.Op |= alu
		a.emit(a.operands(arithmetic, args))
	case jumpMnemonics[base] != 0 && n == 3:
		a.jump(a.operands(Insn{Op: jmp | jumpMnemonics[base]}, args), args[2])
	case access != nil && n == 2:
		a.access(access[1], Sized(map[string]int{"b": 1, "h": 2, "w": 4, "dw": 8}[access[2]]), args)
	}
}

func (a *assembler) operands(i Insn, args []string) Insn {
	if i.Dst = a.register(args[0]); isRegister(strings.TrimPrefix(args[1], "%")) {
		i.Op, i.Src = i.Op|X, a.register(args[1])
	} else {
		i.Imm = a.bits32(args[1])
	}
	return i
}

func (a *assembler) address(text string) (Reg, int16) {
	m := bracketed.FindStringSubmatch(text)
	if m == nil {
		a.fail(fmt.Errorf("%.40q is no address such as [%%r1+8]", text))
		return 0, 0
	}
	return a.register(m[1]), a.offset(m[2])
}

func (a *assembler) access(kind string, size uint8, args []string) {
	i := Insn{Op: size | map[string]uint8{"ldx": LDX | Mem, "ldxs": LDX | MemSX, "st": ST | Mem, "stx": STX | Mem}[kind]}
	switch i.Class() {
	case LDX:
		i.Dst = a.register(args[0])
		i.Src, i.Off = a.address(args[1])
	case ST:
		i.Dst, i.Off = a.address(args[0])
		i.Imm = a.bits32(args[1])
	default:
		i.Dst, i.Off = a.address(args[0])
		i.Src = a.register(args[1])
	}
	a.emit(i)
}

func (a *assembler) locked(fetch bool, name, place, source string) {
	name, narrow := strings.CutSuffix(name, "32")
	code, known := keyOf(atomicNames, name)
	if !known {
		if code, known = map[string]int32{"xchg": Xchg, "cmpxchg": CmpXchg}[name]; !known {
			return
		}
	}
	i := Insn{Op: STX | Atomic | Sized(8), Src: a.register(source), Imm: code}
	if narrow {
		i.Op = STX | Atomic | Sized(4)
	}
	if fetch {
		i.Imm |= Fetch
	}
	i.Dst, i.Off = a.address(place)
	a.emit(i)
}
