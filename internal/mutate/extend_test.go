package mutate

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var sockets = syzlang.Source{Name: "sockets", FS: fstest.MapFS{
	"s.txt": {Data: []byte(`
resource sock[int32]: -1
address {
	host	int64
	port	int16[0:100]
}
socket() sock
bind(s sock, a ptr[in, address])
connect(s sock, a ptr[in, address])
listen(s sock, backlog int32)
`)},
	"s.txt.const": {Data: []byte("__NR_socket = 41\n__NR_bind = 49\n__NR_connect = 42\n__NR_listen = 50\n")},
}}

const bound = "r0 = socket()\nr1 = socket()\nlisten(r1, 0x1)\nbind(r0, &(0x7f0000000000)={0x5eed5eed, 0x2})\n"

func TestExtendWorksOnTheTargetsResource(t *testing.T) {
	e, r := engineFor(t, sockets), seeded(1)
	p := parse(t, e, bound)
	e.parts = Parts{}
	var added, focused, connects, matching int
	for range 300 {
		extended := e.Extend(r, Input{Prog: p}, 3).Prog
		for _, c := range extended.Calls[3:] {
			c.Uses(func(a *prog.Res) {
				if added++; a.Use == extended.Calls[0].Ret {
					focused++
				}
			})
		}
		for line := range strings.Lines(string(extended.Text())) {
			if strings.HasPrefix(line, "connect") {
				connects, matching = connects+1, matching+strings.Count(line, "{0x5eed5eed, 0x2}")
			}
		}
	}
	if string(p.Text()) != bound || added < 300*8 || focused < added*6/10 {
		t.Errorf("%d of %d calls took the target's socket", focused, added)
	}
	// No two addresses would be equal by chance.
	if matching < connects/20 || matching > connects/2 {
		t.Errorf("%d of %d connected to the bound address", matching, connects)
	}
}

func TestMarksTellWhichValueWasCompared(t *testing.T) {
	e := engineFor(t, sockets)
	marked := e.Mark(seeded(1), parse(t, e, bound+"listen(r0, 0x0)"), 3)
	// The kernel compares the port, and a counter of its own that happens to equal the usual port.
	compare := func(c *prog.Call) []job.Comparison {
		port := c.Args[1].(*prog.Pointer).Elem.(*prog.Group).Elems[1].(*prog.Int).Val
		return []job.Comparison{{At: 1, Size: 2, Const: true, A: 999, B: port}, {At: 2, Size: 2, Const: true, A: 7, B: 2}}
	}
	model := marked.Calls[3]
	if hints := Hints(model, compare(model)); len(marked.Calls) != 6 || slices.ContainsFunc(hints, func(h Hint) bool { return h.Sure }) {
		t.Fatalf("got %+v of\n%s", hints, marked.Text())
	}
	var hinted []string
	for i, c := range marked.Calls[4:] {
		for _, h := range MarkedHints(c, compare(c), model, compare(model)) {
			if h.Sure {
				hinted = append(hinted, strings.Split(string(followed(marked, 4+i, h).Text()), "\n")[4+i])
			}
		}
	}
	if len(hinted) != 1 || !strings.HasSuffix(hinted[0], "{0x5eed5eed, 0x3e7})") {
		t.Errorf("got %q", hinted)
	}
}

func TestFieldsThatAreComparedAsOneWord(t *testing.T) {
	e := engineFor(t, syzlang.Source{Name: "size", FS: fstest.MapFS{
		"s.txt":       {Data: []byte("size {\n\ta\tint16\n\tb\tint16\n\tc\tint16\n}\nioctl(s ptr[in, size])\n")},
		"s.txt.const": {Data: []byte("__NR_ioctl = 16\n")},
	}})
	p := parse(t, e, "ioctl(&(0x7f0000000000)={0x1, 0x2, 0x3})")
	hints := Hints(p.Calls[0], []job.Comparison{{Size: 4, Const: true, A: 0xbeefcafe, B: 0x00030002}})
	if len(hints) != 1 || !strings.Contains(string(followed(p, 0, hints[0]).Text()), "{0x1, 0xcafe, 0xbeef}") {
		t.Errorf("got %+v", hints)
	}
}

func TestRenameKeepsAMatch(t *testing.T) {
	e := engineFor(t, sockets)
	m := e.begin(seeded(1), seedOf(parse(t, e, bound+"connect(r1, &AUTO={0x5eed5eed, 0x2})\nconnect(r1, &AUTO={0x7, 0x7})")))
	address := func(i int) prog.Arg { return m.p.Calls[i].Args[1].(*prog.Pointer).Elem }
	renamed, text := m.rename(), string(m.p.Text())
	if !renamed || strings.Contains(text, "0x5eed5eed") || !strings.Contains(text, "{0x7, 0x7}") || !reflect.DeepEqual(address(3), address(4)) {
		t.Errorf("got %v and\n%s", renamed, text)
	}
}
