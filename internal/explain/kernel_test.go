package explain

import (
	"context"
	"flag"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var otherKernel = flag.String("kernel", "", "test the kernel in this `directory` instead of the default one")

// provoke has LKDTM crash a real kernel, since a stored log fits only the build that printed it.
func provoke(t testing.TB, crash string) (*kernel.Kernel, finding.Report) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg := vmtest.Config(t)
	target, err := syzlang.Load(descriptions.Source())
	must(err)
	if *otherKernel != "" {
		cfg.Kernel, err = kernel.Open(*otherKernel)
		must(err)
	}
	p, err := prog.Parse(target, crash, []byte(`r0 = open(&AUTO='/sys/kernel/debug/provoke-crash/DIRECT\x00', 0x1, 0x0)
		write(r0, &AUTO='`+crash+`', AUTO)`))
	must(err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	pool, err := vm.NewPool(ctx, cfg)
	must(err)
	var outages []*job.Outage
	must(job.Serve(ctx, pool, func(ctx context.Context, s *job.Session) error {
		_, err := s.Execute(ctx, &job.Job{Prog: p, Origin: "test"})
		outages = s.Outages()
		return err
	}))
	if len(outages) != 1 {
		t.Fatalf("%d outages, want one", len(outages))
	}
	r, ok := finding.First(outages[0].Log)
	if !ok {
		t.Fatalf("no report in\n%s", outages[0].Log)
	}
	return cfg.Kernel, r
}

func TestRealReports(t *testing.T) {
	for _, c := range []struct{ crash, file, code string }{
		{"READ_AFTER_FREE", "drivers/misc/lkdtm/heap.c", "saw = base[offset];"},
		{"WARNING", "drivers/misc/lkdtm/bugs.c", "WARN_ON("},
		{"REFCOUNT_INC_ZERO", "drivers/misc/lkdtm/refcount.c", "refcount_inc(&zero);"},
	} {
		t.Run(c.crash, func(t *testing.T) {
			k, r := provoke(t, c.crash)
			x, err := openExplainer(t, k).Explain(r)
			if err != nil {
				t.Fatal(err)
			}
			marked := regexp.MustCompile(`(?m)^->.*`).FindString(x.Source)
			if x.File != c.file || !strings.Contains(marked, c.code) || len(x.Notes) != 0 {
				t.Errorf("blamed %s:%d, with the notes %q:\n%s", x.File, x.Line, x.Notes, x.Source)
			}
			if !strings.Contains(x.Subsystem, "LKDTM") || len(x.Maintainers) == 0 || !slices.Contains(x.Lists, "linux-kernel@vger.kernel.org") {
				t.Errorf("it is for %s: %q and %q", x.Subsystem, x.Maintainers, x.Lists)
			}
			for line := range strings.Lines(x.Report) {
				if f, ok := parseFrameLine(line); ok && !locatedSuffix.MatchString(f.after) || strings.Contains(line, " /") {
					t.Errorf("not symbolized, or not relative: %s", line)
				}
			}
			if again, _ := finding.First([]byte(x.Report)); again.Title != r.Title || !strings.Contains(x.Report, "[inline]") {
				t.Errorf("%q became %q:\n%s", r.Title, again.Title, x.Report)
			}
		})
	}
}

// BenchmarkFirstReport includes opening the kernel, as a command that shows one finding must.
func BenchmarkFirstReport(b *testing.B) {
	k, r := provoke(b, "READ_AFTER_FREE")
	b.ReportAllocs()
	for b.Loop() {
		if _, err := openExplainer(b, k).Explain(r); err != nil {
			b.Fatal(err)
		}
	}
}
