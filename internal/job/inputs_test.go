package job

import (
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

func TestInputsDifferOnlyByWhatTheKernelIsGiven(t *testing.T) {
	target, err := syzlang.Load(descriptions.Source())
	if err != nil {
		t.Fatal(err)
	}
	inputs := func(text string, joins ...int) []cover.Input {
		p, err := prog.Parse(target, "test", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return (&Job{Prog: p, Joins: joins}).Inputs()
	}
	const text = "r0 = eventfd2(0x1, 0x0)\nr1 = eventfd2(0x1, 0x0)\nwrite(r0, &(0x7f0000000000)='ab', 0x2)\n"
	want := inputs(text)
	if len(cover.NewSet(slices.Clone(want))) != 3 {
		t.Fatalf("got %x", want)
	}
	for name, got := range map[string][]cover.Input{
		"other names":   inputs(strings.NewReplacer("r0", "r7", "r1 = ", "").Replace(text)),
		"other address": inputs(strings.Replace(text, "0000000000)", "0000000400)", 1)),
		"appended to":   inputs(text + "close(r1)\n")[:3],
		"after a join":  inputs("r5 = eventfd2(0x9, 0x0)\n"+text, 0, 1)[1:],
	} {
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %x, want %x", name, got, want)
		}
	}
	for _, change := range [][2]string{{"(r0", "(r1"}, {"(r0", "(0x0"}, {"'ab'", "'ba'"}, {"0x2)", "0x1)"}, {"0x2)", "0x2) (fail_nth: 1)"}, {"0x1, 0x0", "0x0, 0x1"}, {"r0 =", "getpid()\nr0 ="}} {
		if got := inputs(strings.Replace(text, change[0], change[1], 1)); got[len(got)-1] == want[2] {
			t.Errorf("%q makes no other input", change)
		}
	}
	// Stored sketches hold these, so other values would count each input of a work directory again.
	if want[2] != 0x14fe5f5c {
		t.Errorf("the hash has become %#x", want[2])
	}
}
