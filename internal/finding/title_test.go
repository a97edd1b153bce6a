package finding

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/job"
)

// The logs are of the fuzz profile's kernel, each named for the LKDTM crash that a program asked for.
var titles = map[string]string{
	"array_bounds":         "UBSAN: array-index-out-of-bounds in lkdtm_ARRAY_BOUNDS",
	"bug":                  "kernel BUG in lkdtm_BUG",
	"corrupt_list_add":     "BUG: corrupted list in lkdtm_CORRUPT_LIST_ADD",
	"exception":            "general protection fault in lkdtm_EXCEPTION",
	"hung_task":            "INFO: task hung in lkdtm_HUNG_TASK",
	"panic":                "kernel panic: dumptest",
	"refcount_inc_zero":    "WARNING: refcount bug in lkdtm_REFCOUNT_INC_ZERO",
	"slab_free_double":     "KASAN: double-free in lkdtm_SLAB_FREE_DOUBLE",
	"slab_linear_overflow": "KASAN: slab-out-of-bounds Write in lkdtm_SLAB_LINEAR_OVERFLOW",
	"softlockup":           "BUG: soft lockup in lkdtm_SOFTLOCKUP",
	"warning":              "WARNING in lkdtm_WARNING",
	"read_after_free":      "KASAN: slab-use-after-free Read in lkdtm_READ_AFTER_FREE",
	"write_ro":             "BUG: unable to handle kernel paging request in lkdtm_WRITE_RO",
}

func readLog(t *testing.T, name string) []byte {
	t.Helper()
	log, err := os.ReadFile(filepath.Join("testdata", name+".log"))
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func TestTitles(t *testing.T) {
	timestamp := regexp.MustCompile(`(?m)^\[ *[\d.]+\]`)
	for name, want := range titles {
		log := readLog(t, name)
		for form, log := range map[string][]byte{
			"as printed":      log,
			"with CRLF":       bytes.ReplaceAll(log, []byte("\n"), []byte("\r\n")),
			"with callers":    timestamp.ReplaceAll(log, []byte("$0[  T123]")),
			"without times":   regexp.MustCompile(timestamp.String()+" ").ReplaceAll(log, nil),
			"before another":  slices.Concat(log, readLog(t, "warning")),
			"after the start": slices.Concat(readLog(t, "boot"), log),
		} {
			if got, ok := Title(log); !ok || got != want {
				t.Errorf("%s, %s: got %q, want %q", name, form, got, want)
			}
		}
		if !slices.ContainsFunc(bytes.Split(log, []byte("\n")), IsReport) {
			t.Errorf("%s: no line starts a report", name)
		}
	}
}

func TestABootIsNoReport(t *testing.T) {
	if title, ok := Title(readLog(t, "boot")); ok {
		t.Errorf("got %q", title)
	}
}

func TestTitlesOfOddLogs(t *testing.T) {
	for log, want := range map[string]string{
		"kernel BUG at mm/slub.c:1!":                          "kernel BUG in an unknown function",
		"BUG: Bad page state at ffff888001234000, count 12\n": "BUG: Bad page state at NUM, count NUM",
		"BUG: \x1b[mé":                     "BUG: ?[m?",
		"BUG: " + strings.Repeat("z", 999): "BUG: " + strings.Repeat("z", maxTitle-5),
	} {
		if got, _ := Title([]byte(log)); got != want {
			t.Errorf("%q: got %q, want %q", log, got, want)
		}
	}
}

func TestFromOutage(t *testing.T) {
	ids := map[string]bool{}
	for cause, blamed := range map[job.Cause]bool{
		job.Planned: false, job.Broken: false, job.Reported: true, job.Silent: true, job.Unkillable: true, job.Reset: true,
	} {
		f, ok := FromOutage(&job.Outage{Cause: cause})
		if ok != blamed || ok && ids[f.ID] {
			t.Errorf("cause %d: got %+v, %v", cause, f, ok)
		}
		ids[f.ID] = true
		if f, _ := FromOutage(&job.Outage{Cause: cause, Log: readLog(t, "bug")}); f != New(Crash, titles["bug"]) {
			t.Errorf("cause %d with a report: got %+v", cause, f)
		}
	}
}
