package finding

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/job"
)

var update = flag.Bool("update", false, "rewrite testdata/titles.txt")

// TestMain seeds the property tests, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func readLog(t testing.TB, name string) []byte {
	t.Helper()
	log, err := os.ReadFile(filepath.Join("testdata", name+".log"))
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func logNames(t testing.TB) []string {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.log")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no logs: %v", err)
	}
	for i, path := range paths {
		paths[i] = strings.TrimSuffix(filepath.Base(path), ".log")
	}
	return paths
}

// crash is a log that holds a report, and the first one.
type crash struct {
	name string
	log  []byte
	want Report
}

func crashes(t testing.TB) []crash {
	var all []crash
	for _, name := range logNames(t) {
		log := readLog(t, name)
		if r, ok := First(log); ok {
			all = append(all, crash{name, log, r})
		}
	}
	return all
}

func readAll(log []byte) []Report {
	var all []Report
	if err := Read(bytes.NewReader(log), func(r Report) { all = append(all, r) }); err != nil {
		panic(err)
	}
	return all
}

func first(t testing.TB, name string) Report {
	t.Helper()
	r, ok := First(readLog(t, name))
	if !ok {
		t.Fatalf("%s: no report", name)
	}
	return r
}

// The logs of silent VMs are named for the cause of their outage.
func reportsOf(name string, log []byte) []Report {
	for prefix, cause := range map[string]job.Cause{"silent_": job.Silent, "unkillable_": job.Unkillable} {
		if strings.HasPrefix(name, prefix) {
			r, _ := OfOutage(&job.Outage{Cause: cause, Log: log})
			return []Report{r}
		}
	}
	return readAll(log)
}

func TestTitles(t *testing.T) {
	var got strings.Builder
	for _, name := range logNames(t) {
		reports := reportsOf(name, readLog(t, name))
		if len(reports) == 0 {
			fmt.Fprintf(&got, "%s | no report\n", name)
		}
		for _, r := range reports {
			fmt.Fprintln(&got, strings.TrimRight(strings.Join([]string{name, r.Title, r.Function, r.Garbled}, " | "), "| "))
		}
	}
	const golden = "testdata/titles.txt"
	if *update {
		if err := os.WriteFile(golden, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	if got.String() != string(want) {
		t.Errorf("new:\n%s\ngone:\n%s", linesNotIn(got.String(), string(want)), linesNotIn(string(want), got.String()))
	}
}

func linesNotIn(text, other string) (missing string) {
	for line := range strings.Lines(text) {
		if !strings.Contains("\n"+other, "\n"+line) {
			missing += line
		}
	}
	return missing
}

func TestIsReportAgreesWithRead(t *testing.T) {
	for _, name := range logNames(t) {
		log := readLog(t, name)
		live := false
		for line := range bytes.Lines(log) {
			live = live || IsReport(line)
		}
		if _, read := First(log); live != read {
			t.Errorf("%s: IsReport says %v, and First %v", name, live, read)
		}
	}
}
