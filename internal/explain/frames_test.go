package explain

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/kernel"
)

func TestRewrite(t *testing.T) {
	const known = " kfree+0x1/0x40 mm/slub.c:100\n"
	e := fakeExplainer(t)
	for _, c := range []struct{ name, text, want, note string }{
		{"a return address is the call's", " ring_put+0x5/0x40\n", " ring_put+0x5/0x40 drivers/ring/ring.c:104\n", ""},
		{"RIP is exact", "RIP: 0010:ring_put+0x5/0x40", "RIP: 0010:ring_put+0x5/0x40 drivers/ring/ring.c:105", ""},
		{"a function's start", " ring_put+0x0/0x40\n", " ring_put+0x0/0x40 drivers/ring/ring.c:100\n", ""},
		{"a call that ends a function", " show+0x10/0x10\n", " show+0x10/0x10 fs/a.c:115\n", ""},
		{
			"inlined", "BUG: KASAN: double-free in ring_put+0x21/0x40\n",
			"BUG: KASAN: double-free in helper include/linux/helper.h:7 [inline]\n" +
				"BUG: KASAN: double-free in ring_put+0x21/0x40 drivers/ring/ring.c:132\n", "",
		},
		{
			"a warning of the old form", "WARNING: CPU: 0 PID: 1 at /home/u/linux/drivers/ring/ring.c:105 ring_put+0x5/0x40\n",
			"WARNING: CPU: 0 PID: 1 at drivers/ring/ring.c:105 ring_put+0x5/0x40 drivers/ring/ring.c:105\n", "",
		},
		{
			"a warning of the new form", "WARNING: ../drivers/ring/ring.c:105 at ring_put+0x5/0x40, CPU#0: init/1\n",
			"WARNING: drivers/ring/ring.c:105 at ring_put+0x5/0x40 drivers/ring/ring.c:105, CPU#0: init/1\n", "",
		},
		{"guesses", " <TASK>\n ? ring_put+0x5/0x40\n [<ffffffff81000000>] ? kfree+0x5/0x40\n </TASK>\n", " <TASK>\n </TASK>\n", ""},
		{"namesakes of two sizes", " show+0x2/0x10\n", " show+0x2/0x10 fs/a.c:101\n", ""},
		{"namesakes of one size", " show+0x2/0x20\n", "", "the name and the size of show"},
		{"another size", known + " ring_put+0x5/0x50\n", "", "ring_put does not match"},
		{"past the end", known + " ring_put+0x41/0x40\n", "", "ring_put does not match"},
		{"modules and eBPF", " ring_put+0x5/0x40 [ring]\n mod+0x1/0x2 [ring]\n bpf_prog_0123456789abcdef_f+0x1/0x20\n", "", ""},
		{"symbolized", " helper include/linux/helper.h:9 [inline]\n ring_put+0x21/0x40 drivers/ring/ring.c:1\n kfree (mm/slub.c:3)\n", "", ""},
		{"a path outside the tree", "opened /usr/include/stdio.h\n", "", ""},
		{"two other sizes", " kfree+0x1/0x40\n ring_put+0x5/0x50\n ? ring_write+0x5/0x50\n", "", "another build"},
		{"nothing known", " absent+0x5/0x50\n", "", "another build"},
		{"another release", "CPU: 0 PID: 1 Comm: a Tainted: G    B   W   6.13.0-rc1+ #4\n kfree+0x1/0x40\n", "", "Linux 6.13.0-rc1+"},
		{"another build id", "CPU: 0 Not tainted 6.12.1 #1 " + strings.Repeat("b", 40) + "\n kfree+0x1/0x40\n", "", "build id bbb"},
		{"this release", "CPU: 0 Not tainted 6.12.1 #1\n kfree+0x1/0x40\n", "CPU: 0 Not tainted 6.12.1 #1\n" + known, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			x := explainText(t, e, c.text)
			if c.want == "" {
				c.want = c.text
			}
			if x.Report != c.want {
				t.Errorf("got\n%s\nwant\n%s", x.Report, c.want)
			}
			if c.note != "" {
				wantNote(t, x, c.note)
			} else if notes := strings.Join(x.Notes, "\n"); strings.Contains(notes, "build") {
				t.Errorf("notes: %s", notes)
			}
		})
	}
}

func TestGuessesStayWhereThereIsNothingElse(t *testing.T) {
	e := newExplainer(&kernel.Kernel{Config: kernel.Config{"UNWINDER_GUESS": "y"}}, functions)
	if got := explainText(t, e, " ? kfree+0x1/0x40\n").Report; got != " ? kfree+0x1/0x40 mm/slub.c:100\n" {
		t.Errorf("got %q", got)
	}
}

// checkRewrite checks that explaining twice changes nothing more, and loses no line that has no address.
func checkRewrite(t rapid.TB, e *Explainer, text string) string {
	rewrite := func(text string) string { return e.newSymbolizer(text, func(string) {}).rewrite(text) }
	once := rewrite(text)
	for line := range strings.Lines(text) {
		if !framePattern.MatchString(line) && !strings.Contains(once, line) {
			t.Fatalf("%q is lost from\n%s", line, once)
		}
	}
	if twice := rewrite(once); twice != once {
		t.Fatalf("%q became %q and then %q", text, once, twice)
	}
	return once
}

func TestRewriteProperties(t *testing.T) {
	e := newExplainer(&kernel.Kernel{}, functions)
	rapid.Check(t, func(t *rapid.T) {
		var text strings.Builder
		var want []string
		for range rapid.IntRange(1, 20).Draw(t, "lines") {
			f := rapid.SampledFrom(functions[:3]).Draw(t, "function")
			// Odd offsets are return addresses and even ones are exact, so that none is both.
			offset := 2 * rapid.Uint64Max(f.size/2-1).Draw(t, "offset")
			switch prefix := rapid.SampledFrom([]string{" ", "RIP: 0010:", " ? ", "Call Trace:"}).Draw(t, "prefix"); prefix {
			case "Call Trace:":
				text.WriteString(prefix + "\n")
			case " ? ":
				fmt.Fprintf(&text, " ? %s+%#x/%#x\n", f.name, offset+1, f.size)
			default:
				printed := offset
				if prefix == " " {
					printed++
				}
				frame := fmt.Sprintf("%s%s+%#x/%#x", prefix, f.name, printed, f.size)
				text.WriteString(frame + "\n")
				want = append(want, fmt.Sprintf("%s %s:%d\n", frame, f.file, 100+offset))
			}
		}
		rest := checkRewrite(t, e, text.String())
		if strings.Count(rest, "+0x") != len(want) {
			t.Fatalf("want %d frames in\n%s", len(want), rest)
		}
		for _, line := range want {
			var found bool
			if _, rest, found = strings.Cut(rest, line); !found {
				t.Fatalf("%q is missing or out of order", line)
			}
		}
	})
}

func FuzzRewrite(f *testing.F) {
	f.Add("RIP: 0010:ring_put+0x25/0x40\n ? kfree+0x1/0x40\n show+0x2/0x20\n mod+0x1/0x2 [ring]\n")
	f.Add("WARNING: ./a/b.c:1 at kfree+0x40/0x40, CPU#0\nCPU: 0 Not tainted 6.12.1 #1\n")
	e := newExplainer(&kernel.Kernel{Release: "6.12.1"}, functions)
	f.Fuzz(func(t *testing.T, text string) {
		checkRewrite(t, e, text)
		if text != "" {
			explainText(t, e, text, strings.Fields(text)...)
		}
	})
}
