package writeup_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/bpf/bpftest"
	"github.com/quern-fuzz/quern/internal/bpf/gen"
	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/finding"
)

const hostile = "*/ \" \\ ??/\n#error text */"

func compile(t *testing.T, source []byte, command ...string) []byte {
	t.Helper()
	object := filepath.Join(t.TempDir(), "out.o")
	cmd := exec.Command(command[0], append(command[1:], "-c", "-o", object, "-x", "c", "-")...)
	cmd.Stdin = bytes.NewReader(source)
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s\n%s", err, said, source)
	}
	content, err := os.ReadFile(object)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestReproducersCompile(t *testing.T) {
	r := bpftest.Rand(1)
	for n := range 30 {
		c := writeup.Case{Trial: trial.Trial{Program: bpftest.Program(r), Scene: new(interp.NewScene(r))}, Reply: &trial.Reply{}}
		c.Title, c.Logged, c.Outcome = hostile, hostile[:n%2*len(hostile)], []judge.Outcome{judge.WrongResult, judge.WrongBounds, judge.AcceptedUnsafe}[n%3]
		source := c.C(hostile, hostile)
		if compile(t, source, "cc", "-Wall", "-Wextra", "-Werror"); writeup.KindOf(source) != finding.Unsound {
			t.Fatalf("the kind is %q", writeup.KindOf(source))
		}
	}
}

// flatten leaves out what a linker may choose: the numbers of maps and the order of functions.
func flatten(p *isa.Program) []string {
	var lines []string
	for pc, i := range p.All() {
		switch {
		case i.UsesMap():
			lines = append(lines, fmt.Sprint(i.Dst, i.Src, p.Insns[pc+1].Imm, p.Maps[i.Imm].Kind, p.Maps[i.Imm].Value, p.Maps[i.Imm].Lock))
		case i.CallsLocal():
			target, _ := i.Target(pc)
			lines = append(lines, fmt.Sprint("call ", p.Insns[target].Op))
		default:
			lines = append(lines, p.Line(pc))
		}
	}
	if slices.ContainsFunc(p.Insns, isa.Insn.CallsLocal) {
		slices.Sort(lines)
	}
	return lines
}

func TestSelftestsCompileToTheirProgram(t *testing.T) {
	bpftest.Need(t, "clang")
	r := bpftest.Rand(2)
	for range 60 {
		c := writeup.Case{Trial: trial.Trial{Program: gen.Generate(r, gen.Options{})}, Reply: &trial.Reply{}}
		c.Title, c.Outcome = hostile, judge.AcceptedUnsafe
		source := writeup.SelftestOf(c.Report())
		object := compile(t, []byte(source), "clang", "--target=bpfel", "-mcpu=v3", "-O2", "-g", "-Itestdata", "-I/usr/include/x86_64-linux-gnu")
		back, _, err := isa.ParseELF("out.o", object, "")
		if err != nil {
			t.Fatalf("%v\n%s", err, source)
		}
		if back.Type != c.Program.Type || !slices.Equal(flatten(back), flatten(c.Program)) {
			t.Fatalf("%s\ncompiles to\n%s\nand not to\n%s", source, back.Text(), c.Program.Text())
		}
		if _, _, err := isa.ParseELF("out.o", object[:r.IntN(len(object))], ""); err == nil || !strings.HasPrefix(err.Error(), "out.o ") {
			t.Fatalf("a cut object gives %v", err)
		}
	}
}
