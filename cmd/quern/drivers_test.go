package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

const exampleDriver = "../../examples/driver"

func readFile(t *testing.T, elem ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(elem...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// followGuide runs every command of the guide to drivers, and returns where, and what they printed.
func followGuide(t *testing.T) (dir, printed string) {
	dir = t.TempDir()
	var script strings.Builder
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readFile(t, "../../docs/drivers.md"), -1) {
		script.WriteString(block[1])
	}
	if err := os.CopyFS(filepath.Join(dir, "examples/driver"), os.DirFS(exampleDriver)); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "quern.toml"), []byte("vms = 1\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	sh := exec.CommandContext(t.Context(), "sh", "-exc", script.String())
	sh.Dir = dir
	output, err := sh.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("%s", output)
	return dir, string(output)
}

func TestTheGuideToDrivers(t *testing.T) {
	t.Parallel()
	k := vmtest.Config(t).Kernel
	dir, printed := followGuide(t)
	if !strings.Contains(printed, "fixed: no crash in 1 run, and notepad_write ran") {
		t.Error("the fix is not confirmed")
	}
	work := filepath.Join(dir, "workdir")
	list, _ := quern[findingList](t, exitDone, "findings", "--workdir", work)
	f, _ := quern[shownFinding](t, exitDone, "findings", "show", list.Findings[0].ID, "--workdir", work)
	lineOf := func(code string) int {
		before, _, _ := strings.Cut(readFile(t, exampleDriver, "notepad.c"), code)
		return strings.Count(before, "\n") + 1
	}
	write := lineOf("pad->pen.text[")
	// The pen may be at the very end of the old copy, which KASAN calls out of bounds.
	if !regexp.MustCompile(`^KASAN: slab-[a-z-]+ Write in notepad_write$`).MatchString(f.Title) || f.File != "notepad.c" || f.Line != write ||
		!regexp.MustCompile(`-> \d+\t+pad->pen.text\[`).MatchString(f.Source) || !f.Reproduction.HasC ||
		!strings.Contains(f.Report, fmt.Sprintf(" notepad.c:%d [notepad]\n", lineOf("result = notepad_write("))) {
		t.Errorf("got %+v", f)
	}

	// The folder has the module that crashed, although its source has been fixed since.
	folder := filepath.Join(dir, "report")
	console, err := exec.CommandContext(t.Context(), "timeout", "120", filepath.Join(folder, "run-qemu.sh")).CombinedOutput()
	if err != nil {
		t.Fatalf("run-qemu.sh: %v\n%s", err, console)
	}
	log := writeFile(t, "console.log", string(console))
	reports, _ := quern[reportList](t, exitDone, "report", log, "--kernel", k.Dir, "--module", exampleDriver)
	if len(reports.Reports) != 1 || reports.Reports[0].Title != f.Title || reports.Reports[0].Explanation.Line != write {
		t.Fatalf("got %+v from:\n%s", reports, console)
	}
	for want, args := range map[string][]string{"--module did not name it": nil, "another build of it": {"--module", filepath.Join(dir, "notepad")}} {
		reports, _ = quern[reportList](t, exitDone, append([]string{"report", log, "--kernel", k.Dir}, args...)...)
		x := reports.Reports[0].Explanation
		if differs := args == nil || strings.Contains(x.Report, "notepad_resize"); differs && (x.File != "" || !strings.Contains(strings.Join(x.Notes, "\n"), want)) {
			t.Errorf("with %q, got %+v", args, x)
		}
	}
}

func TestTheKernelsOwnModulesAreSymbolized(t *testing.T) {
	k := vmtest.Config(t).Kernel
	m, _ := k.OwnModule("hci_vhci")
	table, err := symbols.OpenModule(m.File, m.Base)
	if err != nil {
		t.Fatal(err)
	}
	frame := fmt.Sprintf("vhci_open+0x0/%#x [hci_vhci]", table.Lookup("vhci_open")[0].Size)
	log := writeFile(t, "console.log", "divide error: 0000 [#1] PREEMPT SMP KASAN\nRIP: 0010:"+frame+"\n")
	list, _ := quern[reportList](t, exitDone, "report", log, "--kernel", k.Dir)
	r := list.Reports[0]
	if x := r.Explanation; r.Title != "divide error in vhci_open" || x.File != "drivers/bluetooth/hci_vhci.c" ||
		!strings.Contains(x.Source, "static int vhci_open(") || !strings.Contains(x.Subsystem, "BLUETOOTH") {
		t.Errorf("got %q and %+v", r.Title, x)
	}
}
