package job

import (
	"reflect"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var builtin = sync.OnceValue(func() *syzlang.Target {
	target, err := syzlang.Load(descriptions.Source())
	if err != nil {
		panic(err)
	}
	return target
})

func someOf[T any](t *rapid.T, g func(*rapid.T) T) []T {
	return append([]T(nil), rapid.SliceOfN(rapid.Custom(g), 0, 2).Draw(t, "some")...)
}

func drawJob(t *rapid.T) *Job {
	number := func(t *rapid.T) int { return rapid.IntRange(0, 300).Draw(t, "number") }
	p, err := prog.Parse(builtin(), "p", []byte(strings.Repeat("getpid()\n", number(t)%3)))
	if err != nil {
		t.Fatal(err)
	}
	j := &Job{
		Prog: p, Origin: rapid.StringMatching("[a-z]{1,8}").Draw(t, "origin"), Seed: rapid.Uint32().Draw(t, "seed"),
		Isolation: Isolation(number(t) % 2), Collect: Collect(number(t) % 2),
		Sequences: someOf(t, func(t *rapid.T) Sequence { return Sequence{number(t), number(t)} }),
		Schedule:  someOf(t, func(t *rapid.T) Order { return Order{number(t), number(t)} }),
	}
	if number(t)%2 == 1 {
		j.Credentials = &Credentials{uint32(number(t)), uint32(number(t)), rapid.Uint64().Draw(t, "capabilities")}
	}
	return j
}

func TestHistoryIsReadAsPeopleSaveIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		jobs := rapid.SliceOfN(rapid.Custom(drawJob), 1, 4).Draw(t, "jobs")
		var text []byte
		for i, j := range jobs {
			text = j.AppendEntry(text, i)
		}
		saved := rapid.SampledFrom([]string{"", "\ufeff", "# A remark.\n\n"}).Draw(t, "start") +
			strings.ReplaceAll(string(text), "\n", rapid.SampledFrom([]string{"\n", "\r\n", "\n> ", " \n\n"}).Draw(t, "end of line"))
		entries, err := SplitHistory("h", []byte(saved))
		if err != nil || len(entries) != len(jobs) {
			t.Fatalf("%d entries, %v:\n%s", len(entries), err, saved)
		}
		for i, e := range entries {
			got, err := e.Parse(builtin())
			if err != nil || len(got.Prog.Calls) != len(jobs[i].Prog.Calls) {
				t.Fatalf("job %d: %v:\n%s", i, err, saved)
			}
			if got.Prog = jobs[i].Prog; !reflect.DeepEqual(got, jobs[i]) {
				t.Fatalf("got %+v, want %+v", got, jobs[i])
			}
		}
	})
}

func TestHistoryErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"getpid()\n# job 1 a\n\nnothing()\n": "h:4:1: unknown call",
		"\n# job 0 a seed=x\n":               `h:2: "seed=x"`,
		"# job 0 a slowly\n":                 `h:1: "slowly": there is no such option`,
	} {
		entries, err := SplitHistory("h", []byte(text))
		if err == nil {
			_, err = entries[len(entries)-1].Parse(builtin())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzSplitHistory(f *testing.F) {
	f.Add([]byte("# job 0 a fresh seed=1 sequence=1@0 order=1<0\ngetpid()\n\n> # job 1 b\r\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		entries, _ := SplitHistory("h", text)
		lines := strings.SplitAfter(string(text), "\n")
		for _, e := range entries {
			if !strings.HasPrefix(strings.Join(lines[e.Line-1:], ""), string(e.Text)) {
				t.Errorf("%q is not at line %d", e.Text, e.Line)
			}
		}
	})
}
