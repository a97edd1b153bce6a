package prog_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// describe compiles a description in which a semicolon ends a line.
func describe(t *testing.T, text string) *syzlang.Target {
	t.Helper()
	target, err := syzlang.Load(syzlang.Source{FS: fstest.MapFS{
		"a.txt":       {Data: []byte(strings.ReplaceAll(text, ";", "\n"))},
		"a.txt.const": {Data: []byte("GONE = ???")},
	}})
	if err != nil {
		t.Fatal(err)
	}
	return target
}

// at0 is the text of a pointer to the start of the data area.
const at0 = "&(0x7f0000000000)"

func TestRepairFollowsChangedTypes(t *testing.T) {
	for _, c := range []struct{ name, now, old, want, problem string }{
		{"a new field", "s {;a int8;new int8;p array[int8, 2];b int8;}",
			"{0x1, 'xy', 0x2}", "{0x1, 0x0, 'xy', 0x2}", "new is missing here"},
		{"new fields before a constant", "s {;x int8;y int8;c const[7, int8];p array[int8, 2];}",
			"{0x7, 'xy'}", "{0x0, 0x0, 0x7, 'xy'}", "x is missing here"},
		{"a removed field", "s {;a int8;p array[int8, 2];b int8;}",
			"{0x1, [0x5], 'xy', 0x2}", "{0x1, 'xy', 0x2}", "nothing is described here, before p"},
		{"a field of another type", "s {;a int8;p array[int8, 2];b int8;}",
			"{0x1, 0x9, 0x2}", `{0x1, "00", 0x2}`, "want a string for array, got a number"},
		{"lengths follow the new shape", "s {;n len[parent, int8];p array[int8, 2];}",
			"{0x4, 'xy', 0x1}", "{0x3, 'xy'}", "too many fields: s has 2"},
		{"an option known by its constant", "s [;a t[1];b t[2];c t[3];];type t[N] {;k const[N, int8];v int8;}",
			"@old={0x2, 0x9}", "@b={0x2, 0x9}", "s has no option old"},
		{"an option known by its name", "s [;ttl int8;port_src int8;port_dst int8;]",
			"@dst=0x9", "@port_dst=0x9", "s has no option dst"},
		{"an option with no value", "s [;ttl int8;hop_limit int8;]", "@hoplimit", "@hop_limit", "s has no option hoplimit"},
		{"a value that became an option", "s [;a int8;b array[int8, 2];]", "'xy'", "@b='xy'", "want a union for s, got a string"},
		{"an option that became the value", "s {;a int8;}", "@one={0x9}", "{0x9}", "want a struct for s, got a union"},
	} {
		t.Run(c.name, func(t *testing.T) {
			call := func(value string) string { return "syz_a(" + at0 + "=" + value + ")" }
			p, problems, err := prog.Repair(describe(t, "syz_a(p ptr[in, s]);"+c.now), "p", []byte(call(c.old)))
			if err != nil || len(problems) == 0 || problems[0].Cause.Error() != c.problem {
				t.Fatalf("got %v, %v; want %s", problems, err, c.problem)
			}
			wantText(t, p, call(c.want))
		})
	}
}

func TestRepairFollowsANewArgument(t *testing.T) {
	p, _, err := prog.Repair(describe(t, "syz_a(new int8, p buffer[in], n int8)"), "p", []byte("syz_a(&AUTO='xy', 0x7)"))
	if err != nil {
		t.Fatal(err)
	}
	wantText(t, p, "syz_a(0x0, "+at0+"='xy', 0x7)")
}

func TestSalvage(t *testing.T) {
	target := describe(t, `resource fd[int32];resource tty[fd];resource sock[fd]
syz_open(p ptr[in, filename]) fd
syz_open$tty(p ptr[in, string["/dev/tty"]]) tty
syz_ctl$one(f tty, c const[1], v int32)
syz_ctl$two(f tty, c const[2], v int32)
syz_ctl$two_sock(f sock, c const[2], v int32)
syz_ctl$off(f tty, c const[3], v int32) (disabled)
syz_ctl$absent(f tty, c const[GONE], v int32)
syz_write(f fd, v int32)
syz_write$sock(f sock, v int32)`)
	for _, c := range []struct {
		text, want []string
		dropped    int
	}{
		{
			text: []string{"r0 = syz_open$old(" + at0 + `='/dev/tty\x00')`, "syz_ctl$two_s(r0, 0x2, 0x5)", "syz_write$old(r0, 0x1)"},
			want: []string{"r0 = syz_open$tty(" + at0 + `='/dev/tty\x00')`, "syz_ctl$two(r0, 0x2, 0x5)", "syz_write(r0, 0x1)"},
		},
		{
			text:    []string{"r0 = syz_open$old(" + at0 + `='/dev/other\x00')`, "syz_ctl$one(r0, 0x1, 0x5)"},
			want:    []string{"syz_ctl$one(0x0, 0x1, 0x5)"},
			dropped: 1,
		},
		{
			text: []string{"syz_ctl$old(0x0, 0x3, 0x5)", "syz_ctl$old(0x0, 0x1)", "syz_ctl$absent(0x0, 0x1, 0x5)", "syz_ct()", "syz_write(0x0, 0x1)"},
			want: []string{"syz_write(0x0, 0x1)"}, dropped: 4,
		},
	} {
		p, problems, err := prog.Salvage(target, "p", []byte(strings.Join(c.text, "\n")))
		if err != nil {
			t.Fatal(err)
		}
		wantText(t, p, c.want...)
		dropped := slices.DeleteFunc(slices.Clone(problems), func(p prog.Problem) bool { return !errors.Is(p, prog.ErrUnknownCall) })
		if len(dropped) != c.dropped || len(problems) < 2 {
			t.Errorf("%q: problems %v, want %d dropped calls", c.text, problems, c.dropped)
		}
	}
	if _, _, err := prog.Salvage(target, "p", []byte("\nnothing()")); !errors.Is(err, prog.ErrUnknownCall) || err.Error() != "p:2:1: unknown call nothing" {
		t.Errorf("no call left: got %v", err)
	}
	if _, _, err := prog.Salvage(target, "p", []byte(strings.Repeat("nothing()\n", prog.MaxCalls+1))); err == nil || !strings.Contains(err.Error(), "more than") {
		t.Errorf("dropped calls count towards the limit: got %v", err)
	}
}

func TestSalvageOfRenamedCallsIsValid(t *testing.T) {
	target := target(t)
	rapid.Check(t, func(t *rapid.T) {
		p := drawProg(t, target)
		if same, problems, err := prog.Salvage(target, "p", p.Text()); err != nil || len(problems) > 0 || string(same.Text()) != string(p.Text()) {
			t.Fatalf("a good program was changed: %v, %v:\n%s", problems, err, p.Text())
		}
		for _, c := range p.Calls {
			c.Desc = &syzlang.Call{Name: c.Desc.Base + "$old"}
		}
		salvaged, _, err := prog.Salvage(target, "p", p.Text())
		if err == nil {
			checkRoundTrip(t, salvaged)
		} else if !errors.Is(err, prog.ErrUnknownCall) {
			t.Fatalf("%v:\n%s", err, p.Text())
		}
	})
}

// Each wrong option is tried against one of a thousand values, until the budget is spent.
func TestGuessworkIsBounded(t *testing.T) {
	target := describe(t, "syz_a(p ptr[in, array[u]]);u [;a int8;b array[int16, 1000];c array[int16];] [varlen]")
	p, _, err := prog.Repair(target, "p", []byte("syz_a(&AUTO=["+strings.Repeat("@cc=[], ", 1000)+"])"))
	if err != nil {
		t.Fatal(err)
	}
	elems := p.Calls[0].Args[0].(*prog.Pointer).Elem.(*prog.Group).Elems
	if first, last := elems[0].(*prog.Union).Index, elems[len(elems)-1].(*prog.Union).Index; first != 2 || last != 0 {
		t.Errorf("options %d and %d, want a guess and then the default", first, last)
	}
}

func TestAnOptionWithAnAbsentConstantStillParses(t *testing.T) {
	target := describe(t, "syz_a(p ptr[in, u]);u [;elsewhere const[GONE, int32];here int8;]")
	for _, value := range []string{"@elsewhere", "@elsewhere=0x5", "@here"} {
		text := "syz_a(" + at0 + "=" + value + ")"
		p, err := prog.Parse(target, "p", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		wantText(t, p.Clone(), text)
	}
}

func TestANumberInTextIsNotCut(t *testing.T) {
	p, err := prog.Parse(describe(t, "syz_a(p ptr[in, fmt[dec, int8]])"), "p", []byte("syz_a(&AUTO=0x1ff)"))
	if err != nil {
		t.Fatal(err)
	}
	if got := p.Calls[0].Args[0].(*prog.Pointer).Elem.(*prog.Int).Value(); got != 0x1ff {
		t.Errorf("got %#x", got)
	}
}
