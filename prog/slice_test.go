package prog_test

import (
	"slices"
	"testing"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

func TestSlicing(t *testing.T) {
	p := parse(t, "r0 = fcntl$ticket()", "r1 = socket()", "fcntl$renew(&(0x7f0000000000)=<r2=>r0)",
		"listen(r1)", "fcntl$renew(&(0x7f0000000000)=r2)", "close(r1)")
	before := string(p.Text())
	sources := p.WithSources(prog.Mask{4: true})
	if want := (prog.Mask{true, false, true, false, true, false}); !slices.Equal(sources, want) || sources.Count(4) != 2 {
		t.Fatalf("got %v, want %v", sources, want)
	}
	wantText(t, p.Only(sources), "r0 = fcntl$ticket()", "fcntl$renew(&(0x7f0000000000)=<r1=>r0)", "fcntl$renew(&(0x7f0000000000)=r1)")
	wantText(t, p.Only(prog.Mask{3: true}), "listen(0xffffffffffffffff)")
	if string(p.Text()) != before {
		t.Error("slicing changed the original")
	}
}

func TestNameOutputs(t *testing.T) {
	lines := []string{"socket()", "pipe(&(0x7f0000000000)={<r0=>0xffffffffffffffff, 0xffffffffffffffff})", "close(r0)"}
	p := parse(t, lines...)
	p.NameOutputs()
	wantText(t, p, lines...)
	var kinds []string
	for _, c := range p.Calls {
		c.Defs(func(_ prog.Var, r *syzlang.Resource) { kinds = append(kinds, r.Name) })
	}
	if want := []string{"sock", "file", "file"}; !slices.Equal(kinds, want) {
		t.Errorf("defined %v, want %v", kinds, want)
	}
}
