package lab

import (
	"bytes"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/syzlang"
)

var builtin = sync.OnceValue(func() *syzlang.Target {
	d, err := syzlang.Load(descriptions.Source())
	if err != nil {
		panic(err)
	}
	return d
})

const aCase = `# Title: data race in f / g
# Build: aa11
# Cmdline: quiet
# job 0 tty sequence=1@0 sequence=1@1 race=trace
getpid()
gettid()

# job 1 pipe sequence=2@0 sequence=2@1 order=3<1 race=peer-first hold=1:0x81000010:0x7:2 peer=4:0x81000020 gate=4 limit=200000us grace=0us
r0 = eventfd2(0x0, 0x0)
# On CPU 0:
dup(r0) # after gettid; is held at its access
getpid()
# On CPU 1:
gettid()
close(r0) # starts once the other is held; makes the other access
`

func TestACaseReadsBackHoweverItIsSaved(t *testing.T) {
	for _, text := range []string{aCase, "\ufeff" + strings.ReplaceAll(aCase, "\n", "\r\n"), "\n\n> " + strings.ReplaceAll(aCase, "\n", "\n> ")} {
		c, err := ParseCase(builtin(), "x", []byte(text))
		if err != nil || !IsCase([]byte(text)) || string(c.Text()) != aCase {
			t.Errorf("%v\n%s", err, text)
		}
	}
	if IsCase([]byte("# Title: KASAN: slab-use-after-free Read in f\ngetpid()\n")) {
		t.Error("a crash is taken for a race")
	}
}

func TestABadCaseIsPlaced(t *testing.T) {
	for want, change := range map[string][2]string{
		"x:8: the schedule names call 9":    {"gate=4", "gate=9"},
		"x:8: the schedule names call 0":    {"hold=1:", "hold=0:"},
		"x:8: the schedule orders calls -1": {"order=3<1", "order=-1<1"},
		"x:8: the sequences have more":      {"sequence=2@0", "sequence=9@0"},
		"x:4: the job is no group":          {" race=trace", ""},
		`x:8: "race=later": want one of`:    {"peer-first", "later"},
		"x: the last job has no schedule":   {"peer-first", "trace"},
		"x:11:1: unknown call":              {"dup(", "dip("},
	} {
		if _, err := ParseCase(builtin(), "x", []byte(strings.Replace(aCase, change[0], change[1], 1))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// useAny fails unless a case that parses can be varied, and written so that it parses again.
func useAny(t rapid.TB, text []byte) {
	c, err := ParseCase(builtin(), "x", text)
	if err != nil {
		return
	}
	arms(c.Job)
	only(c.Job, nil)
	again, err := ParseCase(builtin(), "x", c.Text())
	if err != nil || !bytes.Equal(again.Job.AppendEntry(nil, 0), c.Job.AppendEntry(nil, 0)) {
		t.Fatalf("%v\n%s", err, c.Text())
	}
}

func TestAnyNumbersInACase(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := aCase
		for _, key := range []string{"sequence=2", "order=3", "hold=1", "peer=4", "gate=4"} {
			if rapid.Bool().Draw(t, key) {
				text = strings.Replace(text, key, key[:len(key)-1]+rapid.StringMatching(`-?[0-5]`).Draw(t, "number"), 1)
			}
		}
		useAny(t, []byte(text))
	})
}

func FuzzParseCase(f *testing.F) {
	f.Add([]byte(aCase))
	f.Fuzz(func(t *testing.T, text []byte) { useAny(t, text) })
}
