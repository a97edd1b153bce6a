// Package suite reads the verifier's selftests from a kernel tree. They are C, so the host's compiler turns
// each file into an object, whose data is read. Nothing is linked or run.
package suite

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Dir is where a tree has the tests.
const Dir = "tools/testing/selftests/bpf/verifier"

// Test is one selftest.
type Test struct {
	File, Name string
	// Program is nil if Outside says why it cannot be put to the oracle.
	Program *isa.Program
	Outside string
	// Accepted is the verdict that it expects at each privilege at which it is run.
	Accepted map[isa.Privilege]bool
}

//go:embed prelude.h
var prelude string

// An entry is the start of a struct test. The slots of each kind of fixup follow.
type entry struct {
	Name                                                   [128]byte
	Code                                                   [8 * 2048]byte
	Type, Flags, Result, ResultUnprivileged, Filled, Funcs int32
}

const (
	fixupSlots = 8
	reject     = 2
	// The flag that asks for strict alignment.
	strict = 1 << 1
)

// The maps that the test runner makes for each fixup.
var fixupMaps = map[string]isa.Map{
	"fixup_map_hash_8b":     {Kind: isa.Hash, Key: 8, Value: 8, Entries: 1},
	"fixup_map_hash_16b":    {Kind: isa.Hash, Key: 8, Value: 16, Entries: 1},
	"fixup_map_hash_48b":    {Kind: isa.Hash, Key: 8, Value: 48, Entries: 1},
	"fixup_map_array_48b":   {Kind: isa.Array, Key: 4, Value: 48, Entries: 1},
	"fixup_map_array_ro":    {Kind: isa.Array, Key: 4, Value: 48, Entries: 1, ReadOnly: true},
	"fixup_map_array_wo":    {Kind: isa.Array, Key: 4, Value: 48, Entries: 1, WriteOnly: true},
	"fixup_map_array_small": {Kind: isa.Array, Key: 4, Value: 1, Entries: 1},
	"fixup_map_spin_lock":   {Kind: isa.Array, Key: 4, Value: 8, Entries: 1, HasLock: true, Lock: 4},
	"fixup_map_ringbuf":     {Kind: isa.Ring, Entries: 4096},
}

var (
	definition = regexp.MustCompile(`(?m)^#[ \t]*define[ \t]+(?:BPF_|BTF_|F_|POINTER_VALUE|TEST_DATA_LEN|INSN_|SKIP_INSNS)(?:.*\\\n)*.*\n`)
	comment    = regexp.MustCompile(`(?s)/\*.*?\*/`)
	fixup      = regexp.MustCompile(`\bfixup_(?:map|prog)\w*`)
	filler     = regexp.MustCompile(`\.fill_helper\s*=\s*(\w+)`)
)

// Read returns the tests of a source tree.
func Read(ctx context.Context, tree string) ([]Test, error) {
	files, _ := filepath.Glob(filepath.Join(tree, Dir, "*.c")) // the pattern is good
	if len(files) == 0 {
		return nil, userinput.Errorf("%s has no selftests in %s", tree, Dir)
	}
	var macros []byte
	for _, name := range []string{"include/linux/filter.h", Dir + "/../test_btf.h", Dir + "/../test_verifier.c"} {
		text, err := os.ReadFile(filepath.Join(tree, name))
		if err != nil {
			return nil, userinput.Bad(err)
		}
		macros = append(macros, bytes.Join(definition.FindAll(comment.ReplaceAll(text, nil), -1), nil)...)
	}
	dir, err := os.MkdirTemp("", "quern-selftests-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is temporary
	var all []Test
	for _, file := range files {
		tests, err := readFile(ctx, file, string(macros), filepath.Join(dir, "tests.o"))
		if err != nil {
			return nil, userinput.Errorf("%s: %w", file, err)
		}
		all = append(all, tests...)
	}
	return all, nil
}

func readFile(ctx context.Context, file, macros, object string) ([]Test, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	fixups := append(fixup.FindAllString(string(text), -1), "fixup_none")
	slices.Sort(fixups)
	fixups = slices.Compact(fixups)
	size := fmt.Sprintf("[%d]", fixupSlots)
	args := []string{"-w", "-c", "-fno-zero-initialized-in-bss", "-x", "c", "-", "-o", object, "-iquote", filepath.Dir(file),
		fmt.Sprintf("-DTESTS=%q", filepath.Base(file)), "-DFIXUPS=" + strings.Join(fixups, size+",") + size}
	for _, m := range filler.FindAllSubmatch(text, -1) {
		args = append(args, fmt.Sprintf("-D%s=1", m[1]))
	}
	compile := exec.CommandContext(ctx, guest.Compiler, args...)
	compile.Stdin = strings.NewReader(macros + prelude)
	if said, err := compile.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("it does not compile: %w\n%.2000s", err, said)
	}
	f, err := elf.Open(object)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	stride, err1 := content(f, "test_size")
	data, err2 := content(f, "tests")
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	var tests []Test
	for one := range slices.Chunk(data, int(binary.LittleEndian.Uint32(stride))) {
		var e entry
		slots := make([][fixupSlots]int32, len(fixups))
		r := bytes.NewReader(one)
		if err := cmp.Or(binary.Read(r, binary.LittleEndian, &e), binary.Read(r, binary.LittleEndian, slots)); err != nil {
			return nil, err
		}
		tests = append(tests, e.test(filepath.Base(file), fixups, slots))
	}
	return tests, nil
}

func content(f *elf.File, name string) ([]byte, error) {
	symbols, err := f.Symbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
	if i < 0 {
		return nil, errors.Join(err, errors.New("the compiler has left out "+name))
	}
	data := make([]byte, symbols[i].Size)
	if len(data) > 0 {
		_, err = f.Sections[symbols[i].Section].ReadAt(data, int64(symbols[i].Value))
	}
	return data, err
}

func (e *entry) test(file string, fixups []string, slots [][fixupSlots]int32) Test {
	t := Test{File: file, Name: unix.ByteSliceToString(e.Name[:]), Accepted: map[isa.Privilege]bool{isa.Admin: e.Result != reject}}
	p := &isa.Program{Insns: isa.Decode(e.Code[:]), Privilege: isa.Admin, Checkpoints: e.Flags&unix.BPF_F_TEST_STATE_FREQ != 0}
	// As the runner does, it ends at the last slot that has an opcode or a constant.
	for last := len(p.Insns) - 1; last > 0 && p.Insns[last].Op == 0 && p.Insns[last].Imm == 0; last-- {
		p.Insns = p.Insns[:last]
	}
	for p.Type < isa.Plain && p.Type.Number() != uint32(max(e.Type, 1)) {
		p.Type++
	}
	if p.Type == isa.SocketFilter {
		t.Accepted[isa.None] = cmp.Or(e.ResultUnprivileged, e.Result) != reject
	}
	// A wide load that has no fixup names no map.
	for pc, i := range p.All() {
		if i.UsesMap() {
			p.Insns[pc].Imm = isa.MaxMaps
		}
	}
	for n, name := range fixups {
		m, known := fixupMaps[name]
		if slots[n][0] == 0 {
			continue
		} else if !known {
			t.Outside = "a kind of map"
		}
		for _, pc := range slots[n] {
			if pc > 0 && int(pc) < len(p.Insns) {
				p.Insns[pc].Imm = int32(len(p.Maps))
			}
		}
		p.Maps = append(p.Maps, m)
	}
	switch {
	case p.Type == isa.Plain:
		t.Outside = "a program type"
	case e.Filled != 0:
		t.Outside = "made by the test runner"
	case e.Funcs != 0 || e.Flags&strict != 0:
		t.Outside = "BTF or strict alignment"
	case t.Outside == "":
		t.Program = p
	}
	return t
}
