package finding

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func replaced(t *testing.T, name, from, to string) []byte {
	t.Helper()
	log := readLog(t, name)
	if !bytes.Contains(log, []byte(from)) {
		t.Fatalf("%s lacks %q", name, from)
	}
	return bytes.ReplaceAll(log, []byte(from), []byte(to))
}

// without returns a log less the lines that hold any of some words.
func without(log []byte, words ...string) (rest []byte) {
	for line := range bytes.Lines(log) {
		if !slices.ContainsFunc(words, func(w string) bool { return bytes.Contains(line, []byte(w)) }) {
			rest = append(rest, line...)
		}
	}
	return rest
}

// around splits a log before the first line that holds a word.
func around(log []byte, word string) (before, after []byte) {
	before, _, _ = bytes.Cut(log, []byte(word))
	at := bytes.LastIndexByte(before, '\n') + 1
	return log[:at], log[at:]
}

func TestTextIsTheReportAlone(t *testing.T) {
	for name, ends := range map[string][2]string{
		"read_after_free":        {"BUG: KASAN: slab-use-after-free in", "=========="},
		"refcount_inc_zero":      {cutHere + "\nrefcount_t: addition on 0", " </TASK>"},
		"exception":              {"Oops: general protection fault", "---[ end trace 0000000000000000 ]---"},
		"hung_task":              {"INFO: task init:36 blocked", " </TASK>"},
		"lockdep_circular":       {"WARNING: possible circular", " </TASK>"},
		"warning_after_injected": {cutHere + "\nWARNING: CPU", "---[ end trace 0000000000000000 ]---"},
	} {
		r := first(t, name)
		if !strings.HasPrefix(r.Text, ends[0]) || !strings.HasSuffix(r.Text, ends[1]+"\n") || strings.Contains(r.Text, "Kernel panic") {
			t.Errorf("%s:\n%s", name, r.Text)
		}
		line := bytes.Split(readLog(t, name), []byte("\n"))[r.Line-1]
		if opening, _, _ := strings.Cut(r.Text, "\n"); !bytes.Contains(line, []byte(opening)) {
			t.Errorf("%s: line %d is %q", name, r.Line, line)
		}
	}
}

func TestFramesStartAtTheBlamedOne(t *testing.T) {
	want := []string{
		"lkdtm_READ_AFTER_FREE+0x2a8/0x340", "lkdtm_do_action+0x42/0x80", "direct_entry+0x11b/0x1c0", "full_proxy_write+0x119/0x180",
		"vfs_write+0x2b4/0xf30", "ksys_write+0x130/0x240", "__x64_sys_write+0x72/0xb0", "x64_sys_call+0x9cf/0x9f0",
		"do_syscall_64+0x3f/0xd0", "entry_SYSCALL_64_after_hwframe+0x4b/0x53",
	}
	if got := first(t, "read_after_free").Frames; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestKeys(t *testing.T) {
	keyOfLog := func(log []byte) string {
		r, _ := OfOutage(&job.Outage{Cause: job.Silent, Log: log})
		return r.Key
	}
	for _, c := range []struct {
		why  string
		a, b []byte
		same bool
	}{
		{"one access goes wrong in two ways", readLog(t, "read_after_free"), replaced(t, "read_after_free", "slab-use-after-free", "slab-out-of-bounds"), true},
		{"another instruction", readLog(t, "read_after_free"), replaced(t, "read_after_free", "+0x2a8/", "+0x2c0/"), false},
		{"another caller", readLog(t, "read_after_free"), replaced(t, "read_after_free", "lkdtm_do_action+0x42", "lkdtm_do_action+0x52"), false},
		{"one loop, as a lockup and as silence", readLog(t, "softlockup"), readLog(t, "silent_preemption_off"), true},
		{"two loops", readLog(t, "softlockup"), readLog(t, "silent_loop"), false},
		{"one wait, as a hung task and as silence", readLog(t, "hung_task"), readLog(t, "unkillable_task"), true},
	} {
		if a, b := keyOfLog(c.a), keyOfLog(c.b); a == "" || b == "" || (a == b) != c.same {
			t.Errorf("%s: keys %q and %q", c.why, a, b)
		}
	}
	blamed := map[string]string{}
	for _, c := range crashes(t) {
		if other, seen := blamed[c.want.Key]; seen && c.want.Key != "" && other != c.want.Function {
			t.Errorf("%s shares the key %q with a report on %s", c.name, c.want.Key, other)
		}
		blamed[c.want.Key] = c.want.Function
	}
}

func TestDamagedReports(t *testing.T) {
	gpf, kasan, ubsan := readLog(t, "exception"), readLog(t, "read_after_free"), readLog(t, "array_bounds")
	gpfHead, _ := around(gpf, "CPU: ")
	ubsanHead, ubsanStack := around(ubsan, "Call Trace:")
	ubsanTop, ubsanRest := around(ubsan, " lkdtm_ARRAY_BOUNDS+")
	kasanTop, _ := around(kasan, "Allocated by")
	_, gpfPanic := around(gpf, "Kernel panic")
	_, warnPanic := around(readLog(t, "warning"), "Kernel panic")
	const blind = "UBSAN: array-index-out-of-bounds in an unknown function"
	for _, c := range []struct {
		log            []byte
		title, garbled string
	}{
		{gpfHead, "general protection fault in an unknown function", "stack trace is missing"},
		{without(gpf, ipMark), "general protection fault in an unknown function", "no stack shows"},
		{kasanTop, "KASAN: slab-use-after-free Read in lkdtm_READ_AFTER_FREE", "end is missing"},
		{without(kasan, "Read of size"), "KASAN: slab-use-after-free in lkdtm_READ_AFTER_FREE", "read or a write"},
		{[]byte("BUG: KASAN: slab-use-af"), unreadable, "within its first line"},
		{[]byte("BUG: KASAN: slab-use-af\n"), "KASAN: " + unreadable, "first line is damaged"},
		{gpfPanic, "kernel panic: Fatal exception", "caused this panic is missing"},
		{warnPanic, "kernel panic: panic_on_warn set", "caused this panic is missing"},
		{slices.Concat(ubsanTop, []byte("** 2 printk messages dropped **\n"), without(ubsanRest, "lkdtm_ARRAY_BOUNDS")), blind, "dropped"},
		// Two CPUs print at once, and there are no callers' ids to tell whose stack is whose.
		{slices.Concat(gpfHead, ubsanHead, gpf[len(gpfHead):], ubsanStack), blind, "mixed"},
		{slices.Concat(ubsanTop, without(gpf, "Oops: ", "Kernel panic"), ubsanRest), blind, "mixed"},
	} {
		all := readAll(c.log)
		if !slices.ContainsFunc(all, func(r Report) bool {
			return r.Title == c.title && strings.Contains(r.Garbled, c.garbled) && r.Key == ""
		}) {
			t.Errorf("want %q, garbled as %q, got %+v", c.title, c.garbled, all)
		}
	}
}

func TestAFirstLineThatIsOddChangesNothing(t *testing.T) {
	_, log := around(readLog(t, "kfence_uaf"), "BUG: KFENCE")
	header, _, _ := bytes.Cut(log, []byte("\n"))
	for name, log := range map[string][]byte{
		"without its prefix": log[len(prefixes.Find(log)):],
		"replayed":           slices.Concat(header[:len(header)-9], []byte("\n** replaying previous printk message **\n"), log),
	} {
		if all := readAll(log); len(all) != 1 || !sameVerdict(all[0], first(t, "kfence_uaf")) {
			t.Errorf("%s: got %+v", name, all)
		}
	}
}

func TestASecondComplaintAboutACallIsDropped(t *testing.T) {
	for name, second := range map[string][2]string{
		"lockdep_wait_context": {"Invalid wait context", "WARNING: locking bug in queue_resize"},
		"fortify":              {"kernel BUG at", "kernel BUG in header_copy"},
	} {
		log := readLog(t, name)
		_, rest := around(log, second[0])
		if alone, _ := First(rest); alone.Title != second[1] || len(readAll(log)) != 1 {
			t.Errorf("%s: %d reports, and the second alone is %q", name, len(readAll(log)), alone.Title)
		}
	}
}

func TestAPanicMayHoldTheOnlyStack(t *testing.T) {
	head, _ := around(readLog(t, "refcount_inc_zero"), "Modules linked in")
	_, panicked := around(readLog(t, "refcount_inc_zero"), "Kernel panic")
	if all := readAll(slices.Concat(head, panicked)); len(all) != 1 || all[0].Title != first(t, "refcount_inc_zero").Title || all[0].Garbled != "" {
		t.Errorf("got %+v", all)
	}
}

func TestHarmlessLines(t *testing.T) {
	for _, text := range []string{
		"WARNING: CPU does not support IBPB.",
		"WARNING: kernel not compiled with MITIGATION_SRSO.",
		"WARNING: Flushing system-wide workqueues will be prohibited in near future.",
		"Speculative Return Stack Overflow: WARNING: See the documentation for mitigation options.",
		"[Firmware Bug]: TSC doesn't count with P0 frequency!",
		"INFO: lockdep is turned off.",
		"INFO: NMI handler (perf_event_nmi_handler) took too long to run: 1.234 msecs",
		"traps: init[40] general protection fault ip:401000 sp:7ffc0000 error:0 in init[400000+1000]",
		"DEBUG: BUG: nothing",
		"FAULT_INJECTION: forcing a failure.",
		"sysrq: Show Blocked State",
		"---[ end Kernel panic - not syncing: dumptest ]---",
		"Dec 25 14:09:26 box service[12]: BUG: in a program",
		"",
	} {
		if IsReport([]byte(text)) || IsReport([]byte("[    1.000000] "+text)) {
			t.Errorf("%q starts a report", text)
		}
	}
}

func TestTitlesOfOddLines(t *testing.T) {
	for text, want := range map[string]string{
		"BUG: non-zero pgtables_bytes on freeing mm: 4096":         "BUG: non-zero pgtables_bytes on freeing mm: NUM",
		"BUG: odd at ffff888001234000 in f+0x1/0x20, mm/slub.c:12": "BUG: odd at ADDR in f, mm/slub.c:LINE",
		"BUG: \x07é FUNC $1":               "BUG: ?? FUNC $NUM",
		"BUG: " + strings.Repeat("z", 999): "BUG: " + strings.Repeat("z", maxTitle-5),
		"unregister_netdevice: waiting for lo to become free. Usage count = 2":   "unregister_netdevice: waiting for DEV to become free",
		"BUG kmalloc-64 (Not tainted): Object already free":                      "BUG: Object already free",
		"WARNING: at __x64_sys_mount+0x1/0x20, CPU#1: init/9":                    "WARNING in sys_mount",
		"WARNING: CPU: 0 PID: 9 at fs/a.c:1 __do_sys_mount.isra.0+0x1/0x20":      "WARNING in mount",
		"WARNING: [a > b] fs/a.c:1 at f+0x1/0x20 [module], CPU#1: init/9":        "WARNING in f",
		"general protection fault: 0000 [#1] SMP\nRIP: 0010:f.cold+0x1/0x20 [m]": "general protection fault in f",
	} {
		if r, _ := First([]byte(text + "\n")); r.Title != want {
			t.Errorf("%q: got %q, want %q", text, r.Title, want)
		}
	}
}

func TestOutages(t *testing.T) {
	ids := map[string]bool{}
	for cause, blamed := range map[job.Cause]bool{
		job.Planned: false, job.Broken: false, job.Reported: true, job.Silent: true, job.Unkillable: true, job.Reset: true,
	} {
		// The stack of an injected fault is nobody's hang.
		f, ok := FromOutage(&job.Outage{Cause: cause, Log: readLog(t, "injected_fault")})
		if ok != blamed || ok && (ids[f.ID] || f.Title != plainTitles[cause]) {
			t.Errorf("cause %d: got %+v, %v", cause, f, ok)
		}
		ids[f.ID] = true
		if f, _ := FromOutage(&job.Outage{Cause: cause, Log: readLog(t, "bug")}); f != New(Crash, "kernel BUG in lkdtm_BUG") {
			t.Errorf("cause %d with a report: got %+v", cause, f)
		}
	}
}

func TestTheExecutorIsNotBlamedForSilence(t *testing.T) {
	loop, _ := around(readLog(t, "silent_loop"), "sysrq: Show Blocked")
	_, tasks := around(readLog(t, "unkillable_task"), "sysrq: Show Blocked")
	for _, c := range []struct {
		from, to string
		cause    job.Cause
		want     string
	}{
		{"lkdtm_LOOP", "busy", job.Unkillable, spinningTitle + "busy"},
		{"lkdtm_LOOP", "do_sched_yield", job.Silent, blockedTitle + "lkdtm_HUNG_TASK"},
		{"lkdtm_LOOP", "hrtimer_nanosleep", job.Silent, blockedTitle + "lkdtm_HUNG_TASK"},
		{" PID: ", " PID: 1 ", job.Unkillable, blockedTitle + "lkdtm_HUNG_TASK"},
		{"do_syscall_64", "kthread", job.Unkillable, blockedTitle + "lkdtm_HUNG_TASK"},
	} {
		log := slices.Concat(bytes.ReplaceAll(loop, []byte(c.from), []byte(c.to)), tasks)
		if r, _ := OfOutage(&job.Outage{Cause: c.cause, Log: log}); r.Title != c.want {
			t.Errorf("with %q: got %q, want %q", c.to, r.Title, c.want)
		}
	}
}

func TestSuppressions(t *testing.T) {
	r := first(t, "read_after_free")
	for pattern, want := range map[string]bool{
		`^KASAN: .* Read in lkdtm_`: true, `^Freed by task \d+:$`: true, `Write in`: false, `Kernel panic`: false, `(?s)Allocated.*Freed`: false,
	} {
		s, err := NewSuppressions([]string{"no such text", pattern})
		if err != nil || s.Match(r) != want {
			t.Errorf("%q: %v, or the match is not %v", pattern, err, want)
		}
	}
	if (Suppressions{}).Match(r) {
		t.Error("the zero value matches")
	}
	for _, bad := range []string{"a(", "x|"} {
		if _, err := NewSuppressions([]string{"fine", bad}); !userinput.IsBad(err) || !strings.Contains(err.Error(), bad) {
			t.Errorf("%q: got %v", bad, err)
		}
	}
}
