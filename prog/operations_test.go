package prog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

func TestAddress(t *testing.T) {
	for text, want := range map[string]uint64{
		"&(0x7f0000000123)":  0x200000000123,
		"0x0":                0,
		"0xffffffffffffffff": 0xffffffffffffffff,
		"0xfffffffffffffffe": 0x9999999999999999,
		"0xfffffffffffffffd": 0xffffffff81000000,
		"0xfffffffffffffffc": 0xffffffffff600000,
	} {
		if got := parse(t, "pipe("+text+")").Calls[0].Args[0].(*prog.Pointer).Address(); got != want {
			t.Errorf("%s: got %#x, want %#x", text, got, want)
		}
	}
}

func TestValue(t *testing.T) {
	for _, tt := range []struct {
		text, field string
		want        uint64
	}{
		{"ioctl$port(0x3)", "port", 20003},
		{"ioctl$port(0xffffffffffffffff)", "port", 0},
		{"ioctl$scalars(&AUTO={0x1234})", "a", 0x34},
		{"ioctl$scalars(&AUTO={0, 0x1234})", "b", 0x1234},
		{"ioctl$scalars(&AUTO={0, 0, 0, 0xfe})", "low", 0xe},
	} {
		if got := find[*prog.Int](parse(t, tt.text).Calls[0], tt.field).Value(); got != tt.want {
			t.Errorf("%s: got %#x, want %#x", tt.text, got, tt.want)
		}
	}
}

func TestSize(t *testing.T) {
	for text, want := range map[string]uint64{
		`ioctl$choice(&AUTO=@small)`:                                 8,
		`ioctl$blobs(&AUTO=['ab', '', 'c'], 0)`:                      3,
		`ioctl$layout(&AUTO={})`:                                     4,
		`ioctl$layout(&AUTO={0, 'a'})`:                               4,
		`ioctl$layout(&AUTO={0, 'ab'})`:                              8,
		`ioctl$layout(&AUTO={0, 'ab', 0, 0, [1, 2]})`:                12,
		`ioctl$overlay(&AUTO={'abcdefg', 0, ""/2})`:                  7,
		`ioctl$overlay(&AUTO={'a', 0, ""/2})`:                        6,
		`ioctl$tagged(&AUTO={2, @packet={1}})`:                       7,
		`ioctl$layout(&AUTO=ANY=[@ANYRES8, @ANYRESDEC, @ANYRESHEX])`: 1 + 20 + 18,
	} {
		if got := parse(t, text).Calls[0].Args[0].(*prog.Pointer).Elem.Size(); got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}

func TestWalk(t *testing.T) {
	for text, want := range map[string]string{
		`ioctl$layout(&(0x7f0000000040)={0, 'abc', 0, 0, [1, 2]})`: "p:in -:in@40+0 a:in@40+0 data:in@40+1 " +
			"low:in@40+4 high:in@40+4 list:in@40+6 -:in@40+6 -:in@40+8",
		`ioctl$status(&(0x7f0000000040)={0, 0, &(0x7f0000000080)})`: "p:in -:out@40+0 code:out@40+0 size:out@40+4 " +
			"detail:in@40+8 -:out@80+0 owner:in@40+16",
		`ioctl$overlay(&(0x7f0000000040)={'abc'})`: "p:in -:inout@40+0 request:in@40+0 reply:out@40+0 rest:out@40+4",
		`ioctl$layout(&(0x7f0000000040)=ANY=[@ANYRES16, @ANYRESDEC])`: "p:in -:inout@40+0 " +
			"-:inout@40+0 ANYRES16:inout@40+0 -:inout@40+2 ANYRESDEC:in@40+2",
	} {
		var got []string
		parse(t, text).Calls[0].Walk(func(a prog.Arg, at prog.Place) bool {
			if *at.Slot != a || (at.Parent == nil) != (at.Base == nil) {
				t.Errorf("%s: wrong slot or parent in %+v", text, at)
			}
			name := "-"
			if at.Field != nil {
				name = at.Field.Name
			}
			name += ":" + [...]string{syzlang.In: "in", syzlang.Out: "out", syzlang.InOut: "inout"}[at.Dir]
			if at.Base != nil {
				name += fmt.Sprintf("@%x+%d", at.Base.Addr, at.Offset)
			}
			got = append(got, name)
			return true
		})
		if got := strings.Join(got, " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestWalkReplacesAndSkips(t *testing.T) {
	p := parse(t, `ioctl$paths(&(0x7f0000000000)={0x1}, &(0x7f0000000040)='a', 0x2)`)
	p.Calls[0].Walk(func(a prog.Arg, at prog.Place) bool {
		if n, ok := a.(*prog.Int); ok {
			*at.Slot = &prog.Int{Of: n.Of, Val: 9}
		}
		return false
	})
	wantText(t, p, `ioctl$paths(&(0x7f0000000000)={0x1, 0x0, {{0x0}, 0x0}}, &(0x7f0000000040)='a', 0x9)`)
}

func TestFixLengths(t *testing.T) {
	// Each "?" is a length, which starts as 0x77; want has what they become.
	for _, tt := range []struct {
		text string
		want []int
	}{
		{`write(1, &AUTO='abc', ?)`, []int{3}},
		{`write(1, 0xffffffffffffffff, ?)`, []int{0}},
		{`read(1, &AUTO=""/9, ?)`, []int{9}},
		{`mmap(&(0x7f0000000000/0x3000), ?)`, []int{0x3000}},
		{`mmap(0, ?)`, []int{0}},
		{`ioctl$words(&AUTO=[1, 2, 3], ?, ?)`, []int{3, 12}},
		{`ioctl$name(&AUTO=""/16, &AUTO=?)`, []int{16}},
		{`ioctl$status(&AUTO={0, ?})`, []int{24}},
		{`ioctl$sizes(&AUTO={?, ?, ?, ?, ?, ?, [1, 2, 3, 4]})`, []int{4, 8, 2, 64, 15, 14}},
		{`ioctl$packet(&AUTO={4, @void, @value, ?})`, []int{4}},
		{`ioctl$paths(&AUTO={0, &AUTO={?, ?, ?, 'abc'}, {{?}}}, &AUTO='hi', ?)`, []int{32, 4, 2, 9, 3}},
		{`ioctl$paths(&AUTO={0, 0, {{?}}}, 0, ?)`, []int{9, 0}},
		{`ioctl$words(&AUTO=ANY=[@ANYRES64, @ANYBLOB='a'], ?, ?)`, []int{2, 9}},
		{`write(1, &AUTO=ANY=[@ANYRES16], ?)`, []int{2}},
		{`ioctl$blobs(&AUTO=ANY=[@ANYRES16], ?)`, []int{0x77}},
		{`ioctl$paths(&AUTO=ANY=[@ANYRES16], 0, ?)`, []int{0x77}},
	} {
		c := parse(t, strings.ReplaceAll(tt.text, "?", "0x77")).Calls[0]
		c.FixLengths()
		var got []int
		c.Walk(func(a prog.Arg, _ prog.Place) bool {
			if _, ok := a.Type().(*syzlang.Len); ok {
				got = append(got, int(a.(*prog.Int).Val))
			}
			return true
		})
		if !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %v, want %v", tt.text, got, tt.want)
		}
	}
}

func TestFixConditions(t *testing.T) {
	// A new integer is 3, so the flags of a new packet would be too.
	fill := func(t syzlang.Type, dir syzlang.Dir) prog.Arg {
		a := prog.Default(t, dir)
		switch a := a.(type) {
		case *prog.Int:
			a.Val = 3
		case *prog.Group:
			a.Elems[0].(*prog.Int).Val = 3
		}
		return a
	}
	for _, tt := range []struct {
		call, value, field string
		set                uint64
		want               string
	}{
		{"packet", "{0x1, @value=0x9}", "flags", 5, "{0x5, @value=0x9, @void, 0x0}"},
		{"packet", "{0x1, @value=0x9}", "flags", 4, "{0x4, @void, @value=0x3, 0x0}"},
		{"tagged", "{0x1, @number=0x9}", "tag", 0, "{0x0, @nothing}"},
		{"tagged", "{0x0, @nothing}", "tag", 1, "{0x1, @nothing}"},
		{"tagged", "{0x1, @number=0x9}", "tag", 2, "{0x2, @packet={0x3, @value=0x3, @void, 0x0}}"},
	} {
		head := "ioctl$" + tt.call + "(&(0x7f0000000000)="
		p := parse(t, head+tt.value+")")
		find[*prog.Int](p.Calls[0], tt.field).Val = tt.set
		p.Calls[0].FixConditions(fill)
		wantText(t, p, head+tt.want+")")
	}
}

func TestDefaults(t *testing.T) {
	target := target(t)
	for _, desc := range target.Calls {
		c := &prog.Call{Desc: desc}
		for _, f := range desc.Args {
			a := prog.Default(f.Type, syzlang.In)
			if !prog.IsDefault(a, syzlang.In) {
				t.Errorf("%s: the default of %s is not default", desc.Name, f.Name)
			}
			c.Args = append(c.Args, a)
		}
		if err := (&prog.Prog{Target: target, Calls: []*prog.Call{c}}).Validate(); err != nil {
			t.Error(err)
		}
	}
	for _, text := range []string{
		`close(0x0)`,
		`pipe(0x0)`,
		`pipe(&(0x7f0000000040))`,
		`pipe(&AUTO={<r0=>0xffffffffffffffff})`,
		`mmap(&(0x7f0000000000), 0)`,
		`ioctl$port(0x0)`,
		`ioctl$words(&AUTO=[], 0, 0)`,
		`ioctl$blobs(&AUTO=[''], 0)`,
		`ioctl$choice(&AUTO=@big)`,
		`ioctl$layout(&AUTO=ANY=[])`,
		`ioctl$strings(&AUTO={nil, 'red'})`,
		`ioctl$strings(&AUTO={&(0x7f0000000000)=''})`,
	} {
		if prog.IsDefault(parse(t, text).Calls[0].Args[0], syzlang.In) {
			t.Errorf("%s: the first argument counts as default", text)
		}
	}
}

func TestDefaultCutsCycles(t *testing.T) {
	ptr := &syzlang.Ptr{Shape: syzlang.Shape{Size: 8}}
	ptr.Elem = &syzlang.Struct{Fields: []syzlang.Field{{Name: "next", Type: ptr}}}
	a := prog.Default(ptr, syzlang.In).(*prog.Pointer)
	if next := a.Elem.(*prog.Group).Elems[0].(*prog.Pointer); !next.Special || !prog.IsDefault(a, syzlang.In) {
		t.Errorf("got %+v", next)
	}
}

func TestPack(t *testing.T) {
	lines := []string{
		`ioctl$name(&(0x7f0000005000)=""/65, &(0x7f0000005000))`,
		`mmap(&(0x7f0000005000/0x1000)=nil, 0x0)`,
		`pipe(0x0)`,
		`ioctl$aligned(&(0x7f0000005000), &(0x7f0000005000))`,
		`read(0x1, &(0x7f0000000000)=""/16777000, 0x0)`,
	}
	p := parse(t, lines...)
	for _, c := range p.Calls {
		c.Pack()
	}
	lines[0] = `ioctl$name(&(0x7f0000000000)=""/65, &(0x7f0000000080))`
	lines[3] = `ioctl$aligned(&(0x7f0000000000), &(0x7f0000000100))`
	wantText(t, p, lines...)
	p.Pack()
	lines[3] = `ioctl$aligned(&(0x7f00000000c0), &(0x7f0000000100))`
	wantText(t, p, lines...)
}

func TestVariables(t *testing.T) {
	p := parse(t, "r0 = socket()", "pipe(&(0x7f0000000000)={<r1=>0, <r2=>0})", "close(r2/2+1)", "listen(r0)", "close(5)")
	var got []string
	for i, c := range p.Calls {
		c.Defs(func(v prog.Var, r *syzlang.Resource) {
			got = append(got, fmt.Sprintf("%d defines %d %s", i, v, r.Name))
		})
		c.Uses(func(a *prog.Res) { got = append(got, fmt.Sprintf("%d uses %d", i, a.Use)) })
	}
	want := []string{"0 defines 1 sock", "1 defines 2 file", "1 defines 3 file", "2 uses 3", "3 uses 1"}
	if !slices.Equal(got, want) || p.NextVar() != 4 {
		t.Errorf("got %q and next %d, want %q and 4", got, p.NextVar(), want)
	}
	p.Remove(1)
	wantText(t, p, "r0 = socket()", "close(0xffffffffffffffff)", "listen(r0)", "close(0x5)")
	slices.Reverse(p.Calls)
	p.FixUses()
	wantText(t, p, "close(0x5)", "listen(0xffffffffffffffff)", "close(0xffffffffffffffff)", "socket()")
}

func TestValidate(t *testing.T) {
	type calls = []*prog.Call
	for want, damage := range map[string]func(c calls){
		"call 0 has no description":                       func(c calls) { c[0].Desc = nil },
		"call 0 (open) is not of the program's target":    func(c calls) { c[0].Desc = new(*c[0].Desc) },
		"call 0 (open): 1 arguments, want 2":              func(c calls) { c[0].Args = c[0].Args[:1] },
		"call 0 (open): mode: no value":                   func(c calls) { c[0].Args[1] = nil },
		"mode: the value is not of the type flags":        func(c calls) { c[0].Args[1] = c[1].Args[2] },
		"h: the value is shared with another place":       func(c calls) { c[9].Args[0] = c[1].Args[0] },
		"the result has a name, but is not a resource":    func(c calls) { c[1].Ret = 50 },
		"h: variable 1 is not defined by an earlier call": func(c calls) { c[0], c[1] = c[1], c[0] },
		"r: variable 1 is defined twice":                  func(c calls) { find[*prog.Res](c[2], "r").Def = 1 },
		"h: an input defines a variable":                  func(c calls) { find[*prog.Res](c[1], "h").Def = 50 },
		"w: an output cannot use a variable":              func(c calls) { find[*prog.Res](c[2], "w").Use = 1 },
		"buf: 3 bytes at offset 0xfffffe are outside the data area": func(c calls) {
			find[*prog.Pointer](c[1], "buf").Addr = prog.DataSize - 2
		},
		"buf: a special pointer has a pointee or a span": func(c calls) { find[*prog.Pointer](c[1], "buf").Special = true },
		"buf: an input buffer has an output length":      func(c calls) { pointee[*prog.Data](c[1], "buf").OutLen = 1 },
		"buf: an output buffer has bytes":                func(c calls) { pointee[*prog.Data](c[3], "buf").Bytes = []byte{1} },
		"a vma must be whole pages, with no pointee":     func(c calls) { find[*prog.Pointer](c[4], "area").Span = 1 },
		"p: 0 fields, want 6":                            func(c calls) { pointee[*prog.Group](c[5], "p").Elems = nil },
		"body: body has no option 3":                     func(c calls) { find[*prog.Union](c[7], "body").Index = 3 },
		"option packet of body does not hold":            func(c calls) { find[*prog.Int](c[7], "tag").Val = 0 },
		"fail_nth and rerun exclude each other":          func(c calls) { c[9].Props.Rerun = 1 },
	} {
		p := parse(t, sample)
		damage(p.Calls)
		if err := p.Validate(); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func pointee[T prog.Arg](c *prog.Call, name string) T { return find[*prog.Pointer](c, name).Elem.(T) }
