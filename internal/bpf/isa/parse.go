package isa

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

var (
	comment = regexp.MustCompile(`;.*|//.*|(^| )#.*`)
	// The slot and opcode with which the verifier starts a line.
	numbering = regexp.MustCompile(`^\d+: ?(?:\(([0-9a-f]{2})\))?`)
	labelled  = regexp.MustCompile(`^([A-Za-z_.][\w.]*):`)
	// The lines of a verifier's log that are no instructions.
	logNoise = regexp.MustCompile(`^(\d+: (R\d|frame\d|fp-)|func#\d|mark_precise:|processed \d+ insns|verification time|stack depth)`)
)

// Parse reads a listing in the verifier's syntax. Its type and privilege are SocketFilter and Admin unless it
// says otherwise.
func Parse(file, text string) (*Program, error) {
	a := &assembler{file: file, labels: map[string]int{}, Program: Program{Privilege: Admin}}
	a.read(text, a.statement)
	return a.finish()
}

func (a *assembler) statement(line string) {
	if logNoise.MatchString(line) {
		return
	}
	line = comment.ReplaceAllString(line, "")
	if m := numbering.FindStringSubmatch(line); m != nil {
		// The verifier tells a wide load from a move only by its opcode.
		if line = line[len(m[0]):]; m[1] == "18" && !strings.Contains(line, "map[") && !strings.Contains(line, "ll") {
			line += " ll"
		}
	}
	if m := labelled.FindStringSubmatch(line); m != nil {
		a.label(m[1])
		line = line[len(m[0]):]
	}
	words := strings.Fields(line)
	switch {
	case len(words) == 0:
	case words[0][0] == '.':
		a.directive(words[0], words[1:])
	default:
		a.instruction(strings.Join(words, ""), strings.TrimSpace(line))
	}
}

func (a *assembler) directive(name string, args []string) {
	var err error
	fields := strings.Split(strings.Join(args, ""), ",")
	switch {
	case name == ".type" && len(args) == 1:
		a.Type, err = ParseType(args[0])
	case name == ".privilege" && len(args) == 1:
		a.Privilege, err = ParsePrivilege(args[0])
	case name == ".checkpoints" && len(args) == 0:
		a.Checkpoints = true
	case name == ".map" && len(args) >= 2:
		err = a.declare(args[0], args[1], args[2:])
	case name == ".raw" && len(fields) == 5:
		a.emit(Insn{uint8(a.number(fields[0], 0, 255)), Reg(a.number(fields[1], 0, 15)), Reg(a.number(fields[2], 0, 15)),
			a.offset(fields[3]), a.bits32(fields[4])})
	default:
		err = errors.New("expected .type TYPE, .privilege LEVEL, .checkpoints, .map NAME KIND ... or .raw OP, DST, SRC, OFF, IMM")
	}
	if err != nil {
		a.fail(err)
	}
}

func (a *assembler) declare(name, kindName string, attributes []string) error {
	kind, err := named[MapKind]("kind of map", mapKindNames, kindName)
	if err != nil {
		return err
	}
	m := Map{Kind: kind, Key: 4, Value: 8, Entries: 1}
	switch kind {
	case Ring:
		m = Map{Kind: Ring, Entries: 4096}
	case Queue, Stack:
		m.Key = 0
	}
	numbers := map[string]*uint32{"key": &m.Key, "value": &m.Value, "entries": &m.Entries, "lock": &m.Lock}
	for _, attribute := range attributes {
		switch key, value, _ := strings.Cut(attribute, "="); {
		case numbers[key] != nil:
			*numbers[key] = uint32(a.number(value, 0, math.MaxUint32))
			m.HasLock = m.HasLock || key == "lock"
		case attribute == "readonly":
			m.ReadOnly = true
		case attribute == "writeonly":
			m.WriteOnly = true
		case key == "frozen":
			content, err := hex.DecodeString(value)
			if err != nil {
				return fmt.Errorf("frozen: %w", err)
			}
			m.Frozen, m.ReadOnly = string(content), true
		default:
			return fmt.Errorf("a map has no attribute %.40q; there are key=, value=, entries=, lock=, frozen=, readonly and writeonly", attribute)
		}
	}
	switch {
	case slices.Contains(a.maps, name):
		return fmt.Errorf("the map %.40q is declared twice", name)
	case len(a.Maps) == MaxMaps:
		return fmt.Errorf("a program has at most %d maps", MaxMaps)
	}
	a.maps, a.Maps = append(a.maps, name), append(a.Maps, m)
	return m.check()
}

func (m Map) check() error {
	const maxKey, maxValue = 512, 1 << 22
	keyed := m.Kind == Array || m.Kind == Hash
	switch {
	case m.Kind == Other:
	case m.Key > maxKey || m.Value > maxValue:
		return fmt.Errorf("a key has at most %d bytes, and a value %d", maxKey, maxValue)
	case m.Entries == 0 || m.Kind != Ring && m.Value == 0 || keyed && m.Key == 0:
		return errors.New("the map has no room for anything")
	case m.Kind == Array && m.Key != 4:
		return errors.New("the key of an array has 4 bytes")
	case m.HasLock && (!keyed || m.Lock%LockSize != 0 || uint64(m.Lock)+LockSize > uint64(m.Value)):
		return errors.New("a lock is 4 aligned bytes in the value of an array or hash map")
	case m.Frozen != "" && (m.Kind != Array || m.Entries != 1 || len(m.Frozen) != int(m.Value)):
		return errors.New("frozen gives the whole value of an array with one entry")
	}
	return nil
}

type form struct {
	pattern *regexp.Regexp
	build   func(a *assembler, m []string)
}

func newForm(pattern string, build func(*assembler, []string)) form {
	pattern = strings.NewReplacer(
		"REG", `([rw]\d+)`, "NUM", `([-+]?\d\w*)`, "ANY", `([rw]\d+|[-+]?\d\w*)`, "TO", `([-+\w.]+)`,
		"PLACE", `\(u(8|16|32|64)\*\)\((r\d+)([-+]-?\d\w*)?\)`).Replace(pattern)
	return form{regexp.MustCompile("^" + pattern + "$"), build}
}

// The forms match a line without its spaces.
var forms = []form{
	newForm(`exit`, func(a *assembler, _ []string) { a.emit(Insn{Op: JMP | Exit}) }),
	newForm(`call(?:\w+#)?(-?\d+|0x\w+)`, func(a *assembler, m []string) { a.emit(Insn{Op: JMP | Call, Imm: a.bits32(m[1])}) }),
	newForm(`callTO`, (*assembler).call),
	newForm(`may_gotoTO`, func(a *assembler, m []string) { a.jump(Insn{Op: JMP | MayGoto}, m[1]) }),
	newForm(`ifREG(s?[<>]=?|[=!]=|&)([rw]\d+|[-+]?\d[0-9a-fA-FxX]*)gotoTO`, (*assembler).branch),
	newForm(`REG=-REG`, func(a *assembler, m []string) { a.inPlace(Insn{Op: a.class(m[1], m[2], ALU, ALU64) | Neg}, m[1], m[2]) }),
	newForm(`REG=(le|be|bswap)(16|32|64)REG`, func(a *assembler, m []string) {
		a.inPlace(Insn{Op: orders[m[2]], Imm: a.bits32(m[3])}, m[1], m[4])
	}),
	newForm(`REG=\(s(8|16|32)\)REG`, func(a *assembler, m []string) {
		a.emit(Insn{Op: a.class(m[1], "", ALU, ALU64) | Mov | X, Dst: a.register(m[1]), Src: a.register(m[3]), Off: a.offset(m[2])})
	}),
	newForm(`(r\d+)=([-+]?\d\w*?)ll`, func(a *assembler, m []string) { a.emit(Wide(a.register(m[1]), a.wide(m[2]))...) }),
	newForm(`(r\d+)=map\[([^\]]+)\](\[0\]([-+]\w+)?)?(?:ll)?`, (*assembler).loadMap),
	newForm(`REG(s?[/%]=|s?>>=|<<=|[-+*|&^]?=)ANY`, (*assembler).arithmetic),
	newForm(`REG=\*\(([us])(8|16|32|64)\*\)\((r\d+)([-+]-?\d\w*)?\)`, func(a *assembler, m []string) {
		mode := map[string]uint8{"u": Mem, "s": MemSX}[m[2]]
		a.emit(Insn{Op: LDX | mode | a.sized(m[3]), Dst: a.register(m[1]), Src: a.register(m[4]), Off: a.offset(m[5])})
	}),
	newForm(`r0=\*\(u(8|16|32)\*\)skb\[NUM\]`, func(a *assembler, m []string) {
		a.emit(Insn{Op: LD | Abs | a.sized(m[1]), Imm: a.bits32(m[2])})
	}),
	newForm(`r0=\*\(u(8|16|32)\*\)skb\[(r\d+)(?:\+NUM)?\]`, func(a *assembler, m []string) {
		a.emit(Insn{Op: LD | Ind | a.sized(m[1]), Src: a.register(m[2]), Imm: a.bits32(orZero(m[3]))})
	}),
	newForm(`\*PLACE=REG`, func(a *assembler, m []string) { a.store(STX|Mem, m[1:], a.register(m[4]), 0) }),
	newForm(`\*PLACE=NUM`, func(a *assembler, m []string) { a.store(ST|Mem, m[1:], 0, a.immediate(m[4], m[1] == "64")) }),
	newForm(`lock\*PLACE([+|&^]=)REG`, func(a *assembler, m []string) {
		code, _ := keyOf(aluSigns, m[4])
		a.store(STX|Atomic, m[1:], a.register(m[5]), int32(code))
	}),
	newForm(`REG=atomic(?:64)?_(?:fetch_)?(add|or|and|xor|xchg)\(PLACE,REG\)`, func(a *assembler, m []string) {
		code, found := keyOf(atomicNames, m[2])
		if !found {
			code = Xchg
		}
		a.store(STX|Atomic, m[3:], a.same(m[1], m[6]), code|Fetch)
	}),
	newForm(`[rw]0=atomic(?:64)?_cmpxchg\(PLACE,[rw]0,REG\)`, func(a *assembler, m []string) {
		a.store(STX|Atomic, m[1:], a.register(m[4]), CmpXchg)
	}),
}

var orders = map[string]uint8{"le": ALU | End, "be": ALU | End | X, "bswap": ALU64 | End}

func orZero(number string) string {
	if number == "" {
		return "0"
	}
	return number
}

func (a *assembler) instruction(packed, line string) {
	// Without its space, "goto loop" would be a long jump.
	if word, target, _ := strings.Cut(line, " "); (word == "goto" || word == "gotol") && target != "" {
		a.jump(Insn{Op: map[string]uint8{"goto": JMP, "gotol": JMP32}[word] | Ja}, strings.ReplaceAll(target, " ", ""))
		return
	}
	for _, f := range forms {
		if m := f.pattern.FindStringSubmatch(packed); m != nil {
			pc := len(a.Insns)
			if f.build(a, m); a.err == nil && !Defined(a.Insns[pc:]) {
				break
			}
			return
		}
	}
	a.fail(fmt.Errorf("%.80q is no instruction", line))
}

// class returns narrow or wide, as the register's name says. The operand must agree.
func (a *assembler) class(dst, operand string, narrow, wide uint8) uint8 {
	if isRegister(operand) && operand[0] != dst[0] {
		a.fail(fmt.Errorf("%.10s and %.10s differ in width", dst, operand))
	}
	if dst[0] == 'w' {
		return narrow
	}
	return wide
}

func isRegister(operand string) bool {
	return strings.HasPrefix(operand, "r") || strings.HasPrefix(operand, "w")
}

func (a *assembler) same(result, operand string) Reg {
	if a.register(result) != a.register(operand) {
		a.fail(fmt.Errorf("this instruction works in place: %.10s and %.10s must be one register", result, operand))
	}
	return a.register(result)
}

func (a *assembler) inPlace(i Insn, result, operand string) {
	i.Dst = a.same(result, operand)
	a.emit(i)
}

func (a *assembler) sized(bits string) uint8 { return Sized(int(a.wide(bits)) / 8) }

// immediate refuses a number that sign extension would change.
func (a *assembler) immediate(text string, extended bool) int32 {
	if extended {
		return int32(a.number(text, math.MinInt32, math.MaxInt32))
	}
	return a.bits32(text)
}

func (a *assembler) store(op uint8, place []string, src Reg, imm int32) {
	a.emit(Insn{Op: op | a.sized(place[0]), Dst: a.register(place[1]), Off: a.offset(place[2]), Src: src, Imm: imm})
}

func (a *assembler) call(m []string) {
	if id := slices.Index(helperNames(), m[1]); id > 0 {
		a.emit(Insn{Op: JMP | Call, Imm: int32(id)})
		return
	}
	a.jump(Insn{Op: JMP | Call, Src: Local}, m[1])
}

func (a *assembler) branch(m []string) {
	code, _ := keyOf(jumpSigns, m[2])
	i := Insn{Op: a.class(m[1], m[3], JMP32, JMP) | code, Dst: a.register(m[1])}
	if isRegister(m[3]) {
		i.Op, i.Src = i.Op|X, a.register(m[3])
	} else {
		i.Imm = a.bits32(m[3])
	}
	a.jump(i, m[4])
}

func (a *assembler) arithmetic(m []string) {
	code, plain := keyOf(aluSigns, m[2])
	i := Insn{Dst: a.register(m[1])}
	if !plain {
		code, _ = keyOf(aluSigns, m[2][1:])
		i.Off = 1
	}
	i.Op = a.class(m[1], m[3], ALU, ALU64) | code
	switch {
	case isRegister(m[3]):
		i.Op, i.Src = i.Op|X, a.register(m[3])
	case i.Op == ALU64|Mov && a.wide(m[3]) != uint64(int32(a.wide(m[3]))):
		a.emit(Wide(i.Dst, a.wide(m[3]))...)
		return
	default:
		i.Imm = a.immediate(m[3], i.Class() == ALU64)
	}
	a.emit(i)
}

func (a *assembler) loadMap(m []string) {
	index := slices.Index(a.maps, m[2])
	if index < 0 {
		a.fail(fmt.Errorf("no .map line before this one declares %.40q", m[2]))
	}
	i := Insn{Op: WideLoad, Dst: a.register(m[1]), Src: MapHandle, Imm: int32(index)}
	if m[3] != "" {
		i.Src = MapValue
	}
	a.emit(i, Insn{Imm: a.bits32(orZero(m[4]))})
}
