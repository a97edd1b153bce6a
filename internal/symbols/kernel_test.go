package symbols_test

import (
	"context"
	"debug/elf"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/symbols"
)

var (
	otherVmlinux = flag.String("vmlinux", "", "test this `file` instead of the default kernel's")
	addr2line    = flag.String("addr2line", "addr2line", "the `program` to compare with")
	samples      = flag.Int("samples", 500, "how many addresses to compare")
)

func realVmlinux(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a kernel")
	}
	if *otherVmlinux != "" {
		return *otherVmlinux
	}
	k, err := kernel.Build(context.Background(), kernel.Spec{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return k.Vmlinux
}

func randomPCs(t testing.TB, vmlinux string, n int) []uint64 {
	t.Helper()
	functions := slices.DeleteFunc(elfSymbols(t, vmlinux), func(s elf.Symbol) bool {
		// KASAN's constructors have no source.
		made := strings.HasPrefix(s.Name, "_sub_") || strings.HasPrefix(s.Name, "asan.module_")
		return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 || made
	})
	random := rand.New(rand.NewPCG(1, 1))
	pcs := make([]uint64, n)
	for i := range pcs {
		f := functions[random.IntN(len(functions))]
		pcs[i] = f.Value + random.Uint64N(f.Size)
	}
	return pcs
}

// describe leaves out the outermost function's name, for which addr2line may give a clone's or an alias.
func describe(frames []symbols.Frame) string {
	var b strings.Builder
	for i, f := range frames {
		if i < len(frames)-1 {
			b.WriteString(f.Function)
		}
		fmt.Fprintf(&b, " %s:%d\n", f.File, f.Line)
	}
	return b.String()
}

func TestKernelAgreesWithAddr2line(t *testing.T) {
	vmlinux := realVmlinux(t)
	table, pcs := open(t, vmlinux), randomPCs(t, vmlinux, *samples)
	args := []string{"-a", "-f", "-i", "-e", vmlinux}
	for _, pc := range pcs {
		args = append(args, fmt.Sprintf("%#x", pc))
	}
	output, err := exec.Command(*addr2line, args...).Output()
	if err != nil {
		t.Fatal(err)
	}
	answers := strings.Split("\n"+string(output), "\n0x")[1:]
	if len(answers) != len(pcs) {
		t.Fatalf("%d answers for %d addresses", len(answers), len(pcs))
	}
	inlined, excused := 0, 0
	for i, answer := range answers {
		var want []symbols.Frame
		for pair := range slices.Chunk(strings.Split(strings.TrimSpace(answer), "\n")[1:], 2) {
			file, line, _ := strings.Cut(pair[1], ":")
			frame := symbols.Frame{Function: pair[0], File: strings.TrimPrefix(path.Clean(file), "??")}
			_, _ = fmt.Sscan(line, &frame.Line) // "?" leaves 0
			want = append(want, frame)
		}
		got := table.Frames(pcs[i])
		// Only in assembly code built by clang does addr2line give an absolute path.
		if len(got) > 0 && !path.IsAbs(got[0].File) && path.IsAbs(want[0].File) && strings.HasSuffix(want[0].File, "/"+got[0].File) {
			want[0].File = got[0].File
		}
		// Binutils 2.40 gives a unit's own name for the first file of a DWARF 5 table, even for a header.
		if len(got) > 0 && got[0].File != want[0].File && got[0].Line == want[0].Line && path.Ext(want[0].File) == ".c" {
			want[0].File = got[0].File
			excused++
		}
		if describe(got) != describe(want) {
			t.Errorf("%#x is in\n%sbut addr2line says\n%s", pcs[i], describe(got), describe(want))
		}
		if len(got) > 1 {
			inlined++
		}
	}
	t.Logf("%d of %d addresses differ in the innermost file alone", excused, len(pcs))
	if excused > len(pcs)/100 {
		t.Error("that is more than addr2line's bug explains")
	}
	if inlined < len(pcs)/10 {
		t.Errorf("only %d of %d addresses are in inlined code", inlined, len(pcs))
	}
}

func TestKernelEntries(t *testing.T) {
	table := open(t, realVmlinux(t))
	if got, symbol := table.Entries("vfs_write"), table.Lookup("vfs_write"); len(symbol) != 1 || !slices.Contains(got, symbol[0].Address) {
		t.Errorf("vfs_write is %v, and is entered at %x", symbol, got)
	}
	// It is static, and has one caller.
	const name = "new_sync_write"
	entries := table.Entries(name)
	if len(table.Lookup(name)) != 0 || len(entries) == 0 {
		t.Fatalf("%s is entered at %x", name, entries)
	}
	if frames := table.Frames(entries[0]); frames[len(frames)-1].Function != "vfs_write" {
		t.Errorf("%s is entered in %v", name, frames)
	}
}

// BenchmarkFromCold opens the kernel and symbolizes as much as a report, and as a campaign's coverage.
func BenchmarkFromCold(b *testing.B) {
	vmlinux := realVmlinux(b)
	for _, n := range []int{40, 100_000} {
		pcs := randomPCs(b, vmlinux, n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				table := open(b, vmlinux)
				for _, pc := range pcs {
					table.Frames(pc)
				}
			}
		})
	}
}

func BenchmarkEntriesOfInlined(b *testing.B) {
	table := open(b, realVmlinux(b))
	for b.Loop() {
		table.Entries("new_sync_write")
	}
}
