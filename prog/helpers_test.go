package prog_test

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var loadTarget = sync.OnceValues(func() (*syzlang.Target, error) {
	return syzlang.Load(syzlang.Source{Name: "testdata", FS: os.DirFS("testdata/descriptions")})
})

func target(t testing.TB) *syzlang.Target {
	t.Helper()
	target, err := loadTarget()
	if err != nil {
		t.Fatal(err)
	}
	return target
}

// parse returns the valid program that the lines spell.
func parse(t testing.TB, lines ...string) *prog.Prog {
	t.Helper()
	p, err := prog.Parse(target(t), "p", []byte(strings.Join(lines, "\n")))
	if err != nil {
		t.Fatal(err)
	}
	if err := p.Validate(); err != nil {
		t.Fatal(err)
	}
	return p
}

// wantText checks that p is valid, and that its text is the lines.
func wantText(t *testing.T, p *prog.Prog, lines ...string) {
	t.Helper()
	if err := p.Validate(); err != nil {
		t.Fatal(err)
	}
	if got, want := string(p.Text()), strings.Join(lines, "\n")+"\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

// find returns the first value of the call whose field has the name.
func find[T prog.Arg](c *prog.Call, name string) T {
	var found prog.Arg
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		if found == nil && at.Field != nil && at.Field.Name == name {
			found = a
		}
		return found == nil
	})
	return found.(T)
}

// sample is a canonical program of a usual size.
const sample = `r0 = open(&(0x7f0000000000)='./file0\x00', 0x2)
write(r0, &(0x7f0000000040)="00ff10", 0x3)
pipe(&(0x7f0000000080)={<r1=>0xffffffffffffffff, 0xffffffffffffffff})
read(r1, &(0x7f00000000c0)=""/10, 0xa) (async)
mmap(&(0x7f0000ffe000/0x2000)=nil, 0x2000)
ioctl$scalars(&(0x7f0000000100)={0x1, 0xa, 0x42, 0x3, 0x7, 0x9})
ioctl$paths(&(0x7f0000000140)={0x0, &(0x7f0000000180)={0x20, 0x4, 0x2, 'abc'}, {{0x9}, 0x5}}, &(0x7f00000001c0)='hi', 0x3)
ioctl$tagged(&(0x7f0000000200)={0x2, @packet={0x1, @value=0x7, @void, 0x6}})
ioctl$layout(&(0x7f0000000240)=ANY=[@ANYBLOB="0102", @ANYRES32=r0/2+1])
close(r0) (fail_nth: 3)
`
