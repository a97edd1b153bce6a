package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// These tests run the command on real kernels in QEMU.

// yardstickBug returns the kernel with the planted bugs, and one of them.
func yardstickBug(t *testing.T, name string) (string, yardstick.Bug) {
	vmtest.Config(t)
	spec, err := yardstick.Spec()
	if err != nil {
		t.Fatal(err)
	}
	k, err := kernel.Build(t.Context(), spec, nil)
	if err != nil {
		t.Fatal(err)
	}
	bugs := yardstick.Bugs()
	return k.Dir, bugs[slices.IndexFunc(bugs, func(b yardstick.Bug) bool { return b.Name == name })]
}

func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFromCampaignToFix(t *testing.T) {
	t.Parallel()
	dir, bug := yardstickBug(t, "mqueue")
	work, hooked := t.TempDir(), filepath.Join(t.TempDir(), "hooked")
	result, _ := quern[fuzzResult](t, exitDone, "fuzz", "--kernel", dir, "--cmdline", yardstick.Cmdline(bug), "--workdir", work, "--vms", "1",
		"--calls", "mq_*", "--programs", "60000", "--findings", "1", "--on-finding", `{ echo "$QUERN_TITLE"; cat; } >>`+shellescape.Quote(hooked))
	if len(result.Findings) != 1 {
		t.Fatalf("got %+v", result)
	}
	f := result.Findings[0]
	if r := f.Reproduction; f.Title != bug.Title || !f.Reproduced || !r.HasC || r.Boots != 10 || r.Crashes < 9 {
		t.Errorf("got %+v", f)
	}
	if said, err := os.ReadFile(hooked); !strings.HasPrefix(string(said), bug.Title+"\nBUG: KASAN") ||
		!strings.Contains(string(said), " ipc/mqueue.c:") || strings.Count(string(said), "BUG: KASAN") != 1 {
		t.Errorf("the user's command got %v and:\n%s", err, said)
	}
	shown, _ := quern[shownFinding](t, exitDone, "findings", "show", f.ID, "--workdir", work)
	if shown.File != "ipc/mqueue.c" || len(shown.Lists) == 0 || !strings.Contains(shown.CReproducer, "O_CREAT") || !strings.Contains(shown.Reproducer, "mq_open") {
		t.Errorf("got %+v", shown)
	}

	folder := filepath.Join(t.TempDir(), "a report")
	quern[exported](t, exitDone, "findings", "export", f.ID, folder, "--workdir", work)
	t.Run("export", func(t *testing.T) { checkExport(t, folder, bug.Title) })
	t.Run("gdb", func(t *testing.T) { checkDebugger(t, f.ID, work) })

	program, c := filepath.Join(folder, "repro.prog"), filepath.Join(folder, "repro.c")
	text, err := os.ReadFile(c)
	if err != nil {
		t.Fatal(err)
	}
	unreached := writeFile(t, "other.c", strings.Replace(string(text), "Title: "+bug.Title, "Title: WARNING in eventfd_write", 1))
	for _, test := range []struct {
		status  int
		verdict string
		args    []string
	}{
		{exitCheckFailed, stillCrashes, []string{f.ID, "--kernel", dir}},
		{exitCheckFailed, stillCrashes, []string{program, "--kernel", dir}},
		{exitCheckFailed, stillCrashes, []string{c, "--kernel", dir}},
		{exitDone, fixed, []string{f.ID}},
		{exitDone, fixed, []string{program, "--kernel", dir, "--cmdline", ""}},
		{exitDone, fixed, []string{program, "--function", "sys_mq_open"}},
		{exitSkip, notReached, []string{unreached}},
		{exitSkip, notReached, []string{program, "--function", "eventfd_write"}},
		{exitSkip, untestable, []string{c, "--cmdline", "rdinit=/missing"}},
	} {
		v, _ := quern[verdict](t, test.status, append([]string{"verify", "--workdir", work, "--runs", "1"}, test.args...)...)
		if v.Verdict != test.verdict || (v.Title == bug.Title) != (v.Verdict == stillCrashes) {
			t.Errorf("%q: got %+v", test.args, v)
		}
	}
}

func checkExport(t *testing.T, folder, title string) {
	draft, err := os.Open(filepath.Join(folder, "report.eml"))
	if err != nil {
		t.Fatal(err)
	}
	defer draft.Close()
	if m, err := mail.ReadMessage(draft); err != nil || !strings.Contains(m.Header.Get("Subject"), title) {
		t.Errorf("the mail: %v, %v", m, err)
	}
	if config, err := os.ReadFile(filepath.Join(folder, "kernel.config")); !strings.Contains(string(config), "CONFIG_KASAN=y") {
		t.Errorf("the configuration: %v", err)
	}
	console, err := exec.CommandContext(t.Context(), "timeout", "5m", filepath.Join(folder, "run-qemu.sh")).CombinedOutput()
	list, _ := quern[reportList](t, exitDone, "report", writeFile(t, "console.log", string(console)))
	if err != nil || len(list.Reports) != 1 || list.Reports[0].Title != title {
		t.Errorf("the QEMU command gave %v:\n%s", err, console)
	}
}

func checkDebugger(t *testing.T, id, work string) {
	holder := exec.CommandContext(t.Context(), "quern", "repro", id, "--gdb", "--json", "--workdir", work)
	stdout, err := holder.StdoutPipe()
	if err == nil {
		err = holder.Start()
	}
	var held heldVM
	if err == nil {
		err = json.NewDecoder(bufio.NewReader(stdout)).Decode(&held)
	}
	if err != nil {
		t.Fatal(err)
	}
	session := slices.Concat([]string{"5m"}, held.Command, []string{"-nx", "-batch", "-ex", "continue", "-ex", "delete 2", "-ex", "continue", "-ex", "kill"})
	said, _ := exec.CommandContext(t.Context(), "timeout", session...).CombinedOutput() // gdb may miss the answer to kill
	for _, stop := range []string{`Breakpoint 2, .*do_mq_timedreceive`, `Breakpoint 1, .*panic`} {
		if !regexp.MustCompile(stop).Match(said) {
			t.Errorf("gdb did not stop at %q:\n%s", stop, said)
			_ = holder.Process.Signal(os.Interrupt) // it may have ended
		}
	}
	if err := holder.Wait(); err != nil {
		t.Error(err)
	}
}

func TestReproOfAHistory(t *testing.T) {
	t.Parallel()
	dir, bug := yardstickBug(t, "eventfd")
	programs := slices.Repeat([]string{"r0 = epoll_create1(0x0)\nclose(r0)\n"}, 40)
	programs[7], programs[39] = "getpid()\n"+string(bug.Triggers()[0]), string(bug.Triggers()[1])+"getpid()\n"
	var history strings.Builder
	for i, text := range programs {
		fmt.Fprintf(&history, "# job %d test fresh\n%s\n", i, text)
	}
	args := []string{"repro", "--kernel", dir, "--workdir", t.TempDir(), "--boots", "1", writeFile(t, "history.txt", history.String())}
	result, _ := quern[reproResult](t, exitDone, append(args, "--cmdline", yardstick.Cmdline(bug))...)
	if r := result.Reproduction; result.Title != bug.Title || !r.HasC || r.Calls != bug.Calls || r.Crashes != 1 {
		t.Errorf("got %+v", result)
	}
}
