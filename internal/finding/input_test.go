package finding

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

var (
	stamp    = regexp.MustCompile(`(?m)^\[ *([\d.]+)\]`)
	prefixes = regexp.MustCompile(`(?m)^\[ *[\d.]+\](?:\[ *[TC]\d+\])? ?`)
)

func eachLineGets(prefix string) func([]byte) []byte {
	return func(log []byte) (out []byte) {
		for line := range bytes.Lines(log) {
			out = append(append(out, prefix...), line...)
		}
		return out
	}
}

func timesBecome(form string) func([]byte) []byte {
	return func(log []byte) []byte { return stamp.ReplaceAll(log, []byte(form)) }
}

// The ways in which a log is changed on its way to a reader, and that must change nothing.
var transports = map[string]func([]byte) []byte{
	"CRLF":          func(log []byte) []byte { return bytes.ReplaceAll(log, []byte("\n"), []byte("\r\n")) },
	"LFCR":          func(log []byte) []byte { return bytes.ReplaceAll(log, []byte("\n"), []byte("\n\r")) },
	"BOM":           func(log []byte) []byte { return append([]byte("\ufeff"), log...) },
	"quoted":        eachLineGets("> "),
	"quoted thrice": eachLineGets(">> > "),
	"indented":      eachLineGets("    "),
	"debug":         eachLineGets("vm12: "),
	"quoted debug":  eachLineGets("> vm0: "),
	"syslog":        eachLineGets("Dec  5 14:09:26 box kernel: "),
	"rsyslog":       eachLineGets("2026-12-25T14:09:26.123456+01:00 box.example kernel: "),
	"full journal":  eachLineGets("Fri 2026-12-25 14:09:26 UTC box kernel: "),
	"monotonic":     eachLineGets("[   12.345678] box kernel: "),
	"dmesg -x":      eachLineGets("kern  :warn  : "),
	"dmesg -r":      eachLineGets("<4>"),
	"dmesg -T":      timesBecome("[Fri Dec 25 14:09:26 2026]"),
	"dmesg -d":      timesBecome("[ $1 <    0.000123>]"),
	"dmesg -e":      timesBecome("[  +0.000123]"),
	"dmesg iso": func(log []byte) []byte {
		return regexp.MustCompile(stamp.String()+" ?").ReplaceAll(log, []byte("2026-12-25T14:09:26,123456+00:00 "))
	},
	"colors":        timesBecome("\x1b[32m[ $1]\x1b[0m"),
	"after prompts": eachLineGets("box login: "),
	"UTF-16": func(log []byte) []byte {
		out, _ := utf.UTF16(utf.LittleEndian, utf.UseBOM).NewEncoder().Bytes(log)
		return out
	},
}

func unindented(r Report) Report {
	r.Text = strings.Join(strings.Fields(r.Text), " ")
	return r
}

func TestTransportsChangeNothing(t *testing.T) {
	for _, c := range crashes(t) {
		if !stamp.Match(c.log) {
			continue
		}
		for name, transport := range transports {
			if got, _ := First(transport(c.log)); !reflect.DeepEqual(unindented(got), unindented(c.want)) {
				t.Fatalf("%s, %s:\ngot  %+v\nwant %+v", c.name, name, got, c.want)
			}
		}
	}
}

func sameVerdict(a, b Report) bool {
	return a.Title == b.Title && a.Garbled == b.Garbled && a.Key == b.Key && slices.Equal(a.Frames, b.Frames)
}

var (
	frameLines  = regexp.MustCompile(`(?m)^(\s+|RIP: 0010:|BUG: KASAN: \S+ in |WARNING: CPU: .* at \S+ |.*, at: )([\w.]+\+0x\w+/0x\w+)$`)
	unsure      = regexp.MustCompile(`(?m)^ +\? .*\n`)
	stackMarks  = regexp.MustCompile(`(?m)^ *</?TASK>\n`)
	withoutTime = func(log []byte) []byte { return prefixes.ReplaceAll(log, nil) }
)

func TestRewrittenLogsKeepTheirTitles(t *testing.T) {
	rewrites := map[string]func([]byte) []byte{
		"bare":        withoutTime,
		"journal":     func(log []byte) []byte { return eachLineGets("Dec 25 14:09:26 box kernel: ")(withoutTime(log)) },
		"kmsg":        func(log []byte) []byte { return prefixes.ReplaceAll(log, []byte("4,1234,5678901,-;")) },
		"before 5.16": func(log []byte) []byte { return stackMarks.ReplaceAll(withoutTime(log), nil) },
		"after boot":  func(log []byte) []byte { return slices.Concat(readLog(t, "boot"), readLog(t, "injected_fault"), log) },
		"symbolized and mailed": func(log []byte) []byte {
			log = unsure.ReplaceAll(withoutTime(log), nil)
			log = frameLines.ReplaceAll(log, []byte("${1}helper include/linux/a.h:7 [inline]\n$1$2 fs/b.c:12"))
			return slices.Concat([]byte("Subject: a crash\n\nHello,\n\n"), eachLineGets("> ")(log), []byte("\nThanks\n"))
		},
	}
	for _, c := range crashes(t) {
		for name, rewrite := range rewrites {
			if got, _ := First(rewrite(c.log)); !sameVerdict(got, c.want) {
				t.Errorf("%s, %s: got %q (%s) %q", c.name, name, got.Title, got.Garbled, got.Frames)
			}
		}
	}
}

func drawCrash(t *rapid.T, all []crash) crash {
	c := all[rapid.IntRange(0, len(all)-1).Draw(t, "log")]
	t.Log(c.name)
	return c
}

// shuffle merges logs in runs of a few lines, keeping the order of each.
func shuffle(t *rapid.T, logs ...[]byte) (out []byte) {
	for logs = slices.Clone(logs); len(logs) > 0; {
		i := rapid.IntRange(0, len(logs)-1).Draw(t, "next")
		for n := rapid.IntRange(1, 12).Draw(t, "lines"); n > 0 && len(logs[i]) > 0; n-- {
			end := bytes.IndexByte(logs[i], '\n') + 1
			out, logs[i] = append(out, logs[i][:end]...), logs[i][end:]
		}
		if len(logs[i]) == 0 {
			logs = slices.Delete(logs, i, i+1)
		}
	}
	return out
}

func TestACutLogNeverMisleads(t *testing.T) {
	all := crashes(t)
	rapid.Check(t, func(t *rapid.T) {
		c := drawCrash(t, all)
		for range 20 {
			got, ok := First(c.log[:rapid.IntRange(0, len(c.log)).Draw(t, "length")])
			vague := strings.Contains(got.Title, unknown) || strings.Contains(got.Title, unreadable)
			switch {
			case !ok || got.Title == c.want.Title:
			case got.Garbled == "":
				t.Fatalf("%q is not marked", got.Title)
			case !vague && got.Function != c.want.Function:
				t.Fatalf("%q blames the wrong function", got.Title)
			}
		}
	})
}

func TestInterleavedReportsAreUntangled(t *testing.T) {
	// Only these have one printer throughout.
	all := slices.DeleteFunc(crashes(t), func(c crash) bool { return !stamp.Match(c.log) || bytes.Contains(c.log, []byte("][    C")) })
	rapid.Check(t, func(t *rapid.T) {
		pair := []crash{drawCrash(t, all), drawCrash(t, all)}
		marks := rapid.SampledFrom([][2]string{
			{"[    1.000000][   T71] ", "[    1.000000][    C1] "}, {"vm0: [    1.000000] ", "vm1: [    1.000000] "},
		}).Draw(t, "marks")
		got := readAll(shuffle(t, prefixes.ReplaceAll(pair[0].log, []byte(marks[0])), prefixes.ReplaceAll(pair[1].log, []byte(marks[1]))))
		for _, c := range pair {
			if !slices.ContainsFunc(got, func(r Report) bool { return sameVerdict(r, c.want) && r.Text == c.want.Text }) {
				t.Fatalf("%s is not among %+v", c.name, got)
			}
		}
	})
}

func TestChatterChangesNoTitle(t *testing.T) {
	all := crashes(t)
	rapid.Check(t, func(t *rapid.T) {
		c := drawCrash(t, all)
		chatter := rapid.SampledFrom([]string{"[    9.000000] eth0: link is up\n", "a program's output\n"}).Draw(t, "chatter")
		log := bytes.SplitAfter(c.log, []byte("\n"))
		for range 6 {
			log = slices.Insert(log, rapid.IntRange(0, len(log)-1).Draw(t, "at"), []byte(chatter))
		}
		got, _ := First(bytes.Join(log, nil))
		if got.Title != c.want.Title || got.Garbled != c.want.Garbled {
			t.Fatalf("got %q (%s)", got.Title, got.Garbled)
		}
		if trace := regexp.MustCompile(`(?s)<TASK>.*?(entry_SYSCALL|ret_from_fork|</TASK>)`).FindString(got.Text); strings.Contains(trace, "link is up") {
			t.Fatalf("the chatter is in the stack:\n%s", trace)
		}
	})
}

func checkReports(t rapid.TB, log []byte) {
	all := readAll(log)
	for _, r := range all {
		unprintable := func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }
		switch {
		case r.Title == "" || len(r.Title) > maxTitle || r.Text == "" || len(r.Text) > maxText:
			t.Fatalf("out of bounds: %+v", r)
		case strings.ContainsFunc(r.Title+r.Text, unprintable):
			t.Fatalf("not printable: %+v", r)
		case r.Line < 1 || r.Line > bytes.Count(log, []byte("\n"))+1:
			t.Fatalf("no line %d", r.Line)
		case r.Function != "" && !strings.HasPrefix(r.Frames[0], r.Function), r.Garbled != "" && r.Key != "":
			t.Fatalf("inconsistent: %+v", r)
		}
	}
	if r, ok := First(log); ok != (len(all) > 0) || ok && !reflect.DeepEqual(r, all[0]) {
		t.Fatalf("First gives %+v, and Read %+v", r, all)
	}
	for _, name := range []string{"silent_", "unkillable_"} {
		if r := reportsOf(name, log)[0]; r.Title == "" || len(r.Text) > maxText {
			t.Fatalf("an outage gives %+v", r)
		}
	}
}

func TestAnyMixtureGivesSoundReports(t *testing.T) {
	all := crashes(t)
	rapid.Check(t, func(t *rapid.T) {
		log := shuffle(t, drawCrash(t, all).log, drawCrash(t, all).log, drawCrash(t, all).log)
		for range 30 {
			log[rapid.IntRange(0, len(log)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		checkReports(t, log)
	})
}

func FuzzRead(f *testing.F) {
	for _, name := range logNames(f) {
		f.Add(unsure.ReplaceAll(withoutTime(readLog(f, name)), nil))
	}
	f.Add([]byte("> vm1: Dec 25 14:09:26 box kernel: [ 1.00][ T1] BUG: x\n4,1,2,-,caller=C1;BUG: y\n"))
	f.Fuzz(func(t *testing.T, log []byte) { checkReports(t, log) })
}

// flood repeats a text, and notes the largest heap that it sees.
type flood struct {
	text     []byte
	at, next int
	peak     uint64
}

func (f *flood) Read(p []byte) (int, error) {
	if f.at >= f.next {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		f.peak, f.next = max(f.peak, stats.HeapAlloc), f.at+4<<20
	}
	n := copy(p, f.text[f.at%len(f.text):])
	f.at += n
	return n, nil
}

func TestALongLogIsNotKept(t *testing.T) {
	const size = 32 << 20
	for name, text := range map[string]string{
		"one line":       strings.Repeat("z", 4096),
		"one report":     " f+0x1/0x2 " + strings.Repeat("z", 900) + "\n",
		"many reports":   string(readLog(t, "read_after_free")),
		"many preambles": cutHere + "\n" + strings.Repeat("z", 900) + "\n",
	} {
		f := &flood{text: []byte(text)}
		log := io.MultiReader(strings.NewReader("kernel BUG at a.c:1!\nCall Trace:\n"), io.LimitReader(f, size), strings.NewReader("\nBUG: the last\n"))
		var last Report
		if err := Read(log, func(r Report) { last = r }); err != nil || last.Title != "BUG: the last" || f.peak > size/2 {
			t.Errorf("%s: %v; the last report is %q, and the heap reached %d bytes", name, err, last.Title, f.peak)
		}
	}
}

func TestAFailedReadKeepsWhatCameBefore(t *testing.T) {
	broken, reports := errors.New("broken"), 0
	err := Read(io.MultiReader(bytes.NewReader(readLog(t, "bug")), iotest.ErrReader(broken)), func(Report) { reports++ })
	if !errors.Is(err, broken) || reports != 1 {
		t.Errorf("got %v after %d reports", err, reports)
	}
}

func BenchmarkRead(b *testing.B) {
	var dense []byte
	for _, c := range crashes(b) {
		dense = append(dense, c.log...)
	}
	for name, log := range map[string][]byte{"quiet": bytes.Repeat(readLog(b, "boot"), 100), "crashes": dense} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(log)))
			b.ReportAllocs()
			for b.Loop() {
				readAll(log)
			}
		})
	}
}

func BenchmarkIsReport(b *testing.B) {
	line := []byte("[    3.412424][   T36] lkdtm: No crash points registered, enable through debugfs")
	for b.Loop() {
		IsReport(line)
	}
}
