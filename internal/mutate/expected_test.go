package mutate

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// These are the things that descriptions leave to code.
const leftToCode = `
resource seconds[int64]
resource nanos[int64]
resource micros[int64]
resource radio[int32]: -1

clock_gettime(clock const[0], now ptr[out, timespec])
syz_sleep(long ptr[in, timespec], short ptr[in, timeval])
syz_radio() radio
syz_bind(address ptr[in, address])
syz_mount_image(dir ptr[in, filename], size len[image], image ptr[in, compressed_image]) (no_generate, no_minimize)
syz_show(file ptr[in, glob["/sys/*"]])
syz_io_uring_submit(entry ptr[in, int64])

timespec {
	whole	seconds
	part	nanos
}

timeval {
	whole	seconds
	part	micros
}

address [
	port	int16
	air	air_address
	name	array[int8, 4]
]

air_address {
	through	radio
}
`

func engineOf(t *testing.T, names string) *Engine {
	t.Helper()
	target := engineFor(t, syzlang.Source{Name: "code", FS: fstest.MapFS{
		"a.txt": {Data: []byte(leftToCode)}, "a.txt.const": {Data: []byte("__NR_clock_gettime = 228\n")},
	}}).target
	var enabled []*syzlang.Call
	for name := range strings.FieldsSeq(names) {
		enabled = append(enabled, target.Call(name))
	}
	return New(target, enabled, everything)
}

// descent visits the calls of some programs and their mutants.
func descent(t *testing.T, e *Engine, visit func(*prog.Prog, *prog.Call)) {
	t.Helper()
	r := seeded(1)
	for range 20 {
		p := e.Generate(r).Prog
		for range 5 {
			if p = e.Mutate(r, seedOf(p)).Prog; p.Validate() != nil {
				t.Fatal(p.Validate())
			}
			for _, c := range p.Calls {
				visit(p, c)
			}
		}
	}
}

func TestTimesAreValid(t *testing.T) {
	kinds := map[string]bool{}
	descent(t, engineOf(t, "syz_sleep clock_gettime"), func(p *prog.Prog, c *prog.Call) {
		for i, perSecond := range []uint64{1e9, 1e6} {
			ptr, ok := c.Args[i].(*prog.Pointer)
			if !ok || c.Desc.Name != "syz_sleep" || ptr.Elem == nil {
				continue
			}
			fields := ptr.Elem.(*prog.Group).Elems
			whole, part := fields[0].(*prog.Res), fields[1].(*prog.Res)
			switch {
			case part.Val >= perSecond/10 || part.Add >= perSecond/10 || part.Use != prog.NoVar && max(part.Div, 1) != 1e9/perSecond:
				t.Fatalf("no time:\n%s", p.Text())
			case part.Use != prog.NoVar:
				kinds["from now"] = true
			case whole.Val > 0:
				kinds["never"] = true
			case part.Val > 0:
				kinds["a moment"] = true
			}
		}
	})
	if len(kinds) != 3 {
		t.Errorf("only %v", kinds)
	}
}

func TestAMissingDeviceCostsOnlyItsOption(t *testing.T) {
	for names, want := range map[string][3]bool{"syz_bind": {true, false, true}, "syz_bind syz_radio": {true, true, true}} {
		var chosen [3]bool
		descent(t, engineOf(t, names), func(_ *prog.Prog, c *prog.Call) {
			c.Walk(func(a prog.Arg, _ prog.Place) bool {
				if u, ok := a.(*prog.Union); ok {
					chosen[u.Index] = true
				}
				return true
			})
		})
		if chosen != want {
			t.Errorf("%s: the options were %v", names, chosen)
		}
	}
}

func TestGlobsAreTheGuestsFiles(t *testing.T) {
	e := engineOf(t, "syz_show")
	e.Files = map[string][]string{"/sys/*": {"/sys/a", "/sys/b"}}
	seen := map[string]bool{}
	descent(t, e, func(_ *prog.Prog, c *prog.Call) {
		if name, ok := c.Args[0].(*prog.Pointer).Elem.(*prog.Data); ok {
			seen[string(name.Bytes)] = true
		}
	})
	if len(seen) != 2 || !seen["/sys/a\x00"] {
		t.Errorf("got %v", seen)
	}
}

func TestQueuedEntriesKeepTheirMemory(t *testing.T) {
	var last *prog.Prog
	var used []uint64
	descent(t, engineOf(t, "syz_io_uring_submit"), func(p *prog.Prog, c *prog.Call) {
		if p != last {
			last, used = p, nil
		}
		if ptr := c.Args[0].(*prog.Pointer); ptr.Elem != nil {
			if slices.Contains(used, ptr.Addr) {
				t.Fatalf("two calls share memory:\n%s", p.Text())
			}
			used = append(used, ptr.Addr)
		}
	})
}

func TestImagesAreDamagedWhereTheyHaveContent(t *testing.T) {
	e, r := engineOf(t, "syz_mount_image"), seeded(1)
	image := make([]byte, 1<<16)
	copy(image[4096:], "the superblock")
	p := parse(t, e, `syz_mount_image(&AUTO='./m\x00', AUTO, &AUTO="$`+base64.StdEncoding.EncodeToString(prog.Deflate(image))+`")`)
	damaged := 0
	for range 50 {
		mutant := e.Mutate(r, seedOf(p)).Prog
		got, err := prog.Inflate(mutant.Calls[0].Args[2].(*prog.Pointer).Elem.(*prog.Data).Bytes)
		if err != nil || len(got) != len(image) || !bytes.Equal(got[:4096], image[:4096]) || !bytes.Equal(got[4096+32:], image[4096+32:]) {
			t.Fatalf("%v\n%s", err, mutant.Text())
		}
		if !bytes.Equal(got, image) {
			damaged++
		}
	}
	if damaged < 35 {
		t.Errorf("%d of 50 mutants have another image", damaged)
	}
}
