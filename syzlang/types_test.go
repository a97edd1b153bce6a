package syzlang

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const typeDecls = `
resource fd[int32]: -1, GONE
resource sock[fd]: TWO
resource id[int16be]
bits = ONE, TWO, FOUR
more = 3, ONE, bits
negative = MINUS, 1
nothing = GONE
zero = 0, GONE
_ = ONE
_ = TWO
names = "a", "bc"
pairs = "ab", "cd"
all_names = "d", "a", names
type port proc[100, 4, int16be]
type upto[N] int32[1:N]
type within[RANGE] int16[RANGE]
type pointer[KIND] KIND[out, int8]
type one[BASE] const[1, BASE]
type pair[A, B] {;a A;b B;}
choice [;a int32;b ptr[in, int8];]
`

func TestTypesInMemory(t *testing.T) {
	for typ, want := range map[string]string{
		"int8":                   "int8 1/1",
		"int16be":                "int16be 2/2 be",
		"intptr[opt]":            "intptr 8/8 opt",
		"int32[0:4096, 512]":     "int32 4/4 0..4096 by 512",
		"int8[-128:127]":         "int8 1/1 -128..127 by 1",
		"int16[0:-1, 4]":         "int16 2/2 0..65535 by 4",
		"int8['a':'z']":          "int8 1/1 97..122 by 1",
		"int64[ONE:FOUR]":        "int64 8/8 1..4 by 1",
		"int8[010]":              "int8 1/1 ={ 10}",
		"int32[TWO]":             "int32 4/4 ={TWO 2}",
		"int32[bits]":            "int32 4/4 bits[{ONE 1} {TWO 2} {FOUR 4}] mask",
		"bool16":                 "int16 2/2 0..1 by 1",
		"fileoff[int32]":         "int32 4/4",
		"const[-2, int8]":        "const 1/1 ={ 254}",
		"const['#', int32be]":    "const 4/4 be ={ 35}",
		"const[PTR_SIZE, int8]":  "const 1/1 ={PTR_SIZE 8}",
		"flags[more, int8]":      "flags 1/1 more[{ 3} {ONE 1} {TWO 2} {FOUR 4}]",
		"flags[negative, int16]": "flags 2/2 negative[{MINUS 65535} { 1}]",
		"flags[nothing, int8]":   "flags 1/1 ={ 0}",
		"flags[zero, int8]":      "flags 1/1 ={ 0}",
		"port":                   "proc 2/2 be 100+4",
		"fd":                     "fd 4/4 [{ 18446744073709551615}]",
		"sock[opt]":              "sock 4/4 opt [{ 18446744073709551615} {TWO 2}]",
		"id":                     "id 2/2 be [{ 0}]",
		"fmt[dec, int32]":        "int32 20/1 dec",
		"fmt[hex, id]":           "id 18/1 hex [{ 0}]",
		"fmt[oct, flags[bits]]":  "flags 23/1 oct bits[{ONE 1} {TWO 2} {FOUR 4}] mask",
		"vma":                    "vma 8/8 0..0",
		"vma[3]":                 "vma 8/8 3..3",
		"vma64[2:4, opt]":        "vma64 8/8 opt 2..4",
		"ptr64[inout, fd, opt]":  "ptr64 8/8 opt inout (fd 4/4 [{ 18446744073709551615}])",
		"buffer[out]":            "ptr 8/8 out (array 0/1 varlen blob)",
		"void":                   "void 0/1 blob 0..0",
		"array[int8, FOUR]":      "array 4/1 blob 4..4",
		"array[int8, 0:9]":       "array 0/1 varlen blob 0..9",
		"array[bool8]":           "array 0/1 varlen (int8 1/1 0..1 by 1)",
		"array[int32, 3]":        "array 12/4 3..3 (int32 4/4)",
		"array[int16, 1:2]":      "array 0/2 varlen 1..2 (int16 2/2)",
		"array[string, 2]":       "array 0/1 varlen 2..2 (string 0/1 varlen string)",
		"array[void]":            "array 0/1 0..0 (void 0/1 blob 0..0)",
		"array[one[int16be], 2]": `array 4/2 string ["\x00\x01\x00\x01"] noz`,
		"array[one[int8]]":       "array 0/1 varlen (const 1/1 ={ 1})",
		`string["a#b"]`:          `string 4/1 string ["a#b\x00"]`,
		`string["a", 3]`:         `string 3/1 string ["a\x00\x00"]`,
		"stringnoz[`00ff`]":      `stringnoz 2/1 string ["\x00\xff"] noz`,
		"string[pairs]":          `string 3/1 string ["ab\x00" "cd\x00"]`,
		"string[all_names]":      `string 0/1 varlen string ["d\x00" "a\x00" "bc\x00"]`,
		"filename":               "filename 0/1 varlen filename",
		"string[filename, 16]":   "filename 16/1 filename",
		"stringnoz[filename]":    "filename 0/1 varlen filename noz",
		`glob["/a/*:-/a/b"]`:     "glob 0/1 varlen glob /a/*:-/a/b",
		"text[x86_64]":           "text 0/1 varlen text x86_64",
		"compressed_image":       "compressed_image 0/1 varlen image",
		"optional[int32]":        "optional[int32] 0/4 varlen",
		"upto[9]":                "int32 4/4 1..9 by 1",
		"within[2:FOUR]":         "int16 2/2 2..4 by 1",
		"pointer[ptr64]":         "ptr64 8/8 out (int8 1/1)",
		"pair[int8, upto[0x10]]": "pair[int8, upto[16]] 8/4",
	} {
		if got := show(pointee(t, typ, typeDecls)); got != want {
			t.Errorf("%s:\n got %s\nwant %s", typ, got, want)
		}
	}
}

func TestTypesAsArguments(t *testing.T) {
	for typ, want := range map[string]string{
		"int32":           "int32 4/4",
		"const[MINUS]":    "const 8/8 ={MINUS 18446744073709551615}",
		"const[1, int16]": "const 2/2 ={ 1}",
		"one":             "const 8/8 ={ 1}",
		"fileoff":         "intptr 8/8",
		"proc[1, 2, opt]": "proc 8/8 opt 1+2",
		"choice":          "choice 8/8",
		"len[p]":          "len 8/8 elements*8 [p]",
		"bytesize[p]":     "bytesize 8/8 units*8 [p]",
		"bytesize4[p:a]":  "bytesize4 8/8 units*32 [p a]",
		"bitsize[p]":      "bitsize 8/8 units*1 [p]",
		"offsetof[p:b]":   "offsetof 8/8 offset*8 [p b]",
	} {
		call := mustLoad(t, typeDecls+"read(p ptr[in, pair[int8, int8]], x "+typ+")").Call("read")
		if got := show(call.Args[1].Type); got != want {
			t.Errorf("%s:\n got %s\nwant %s", typ, got, want)
		}
	}
}

func TestChecksums(t *testing.T) {
	fields := fieldsOf(pointee(t, "s", "s {;a csum[parent, inet, int16be];b csum[s, pseudo, FOUR, int16be];}"))
	for i, want := range []string{"csum 2/2 be [parent]", "csum 2/2 be [s] pseudo 4"} {
		if got := show(fields[i].Type); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDirections(t *testing.T) {
	for decl, want := range map[string][]Dir{
		"s {;a int8 (in);b int8 (out);c int8;}":         {In, Out, InOut},
		"s {;a int8;b int8 (out_overlay);c int8;}":      {In, Out, Out},
		"s {;a int8;b int8 (out, if[value[a]]);}":       {InOut, Out},
		"s [;a int8 (in);b int8 (out);c int8 (inout);]": {In, Out, InOut},
	} {
		var got []Dir
		for _, f := range fieldsOf(pointee(t, "s", decl)) {
			got = append(got, f.DirIn(InOut))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", decl, got, want)
		}
	}
}

func TestConditions(t *testing.T) {
	fields := fieldsOf(pointee(t, "s", `
s {
	kind	int8
	extra	int32	(if[value[kind] & FOUR == 4 || (value[kind] != 'x')])
	body	u
} [packed]
u [
	a	int8	(if[value[s:kind]])
	b	int16
] [varlen]`))
	const cond = "(((kind & 4) == 4) || (kind != 120))"
	wrapper := fields[1].Type.(*Union)
	if !wrapper.Conditional || !wrapper.Varlen || fields[1].Cond != nil {
		t.Errorf("the conditional field is %+v", wrapper)
	}
	var got []string
	for _, f := range append(wrapper.Fields, fieldsOf(fields[2].Type)[0]) {
		got = append(got, f.Name+" "+f.Type.Info().Name+" "+showExpr(f.Cond))
	}
	if want := []string{"value int32 " + cond, "void void (" + cond + " == 0)", "a int8 s:kind"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestValidPaths(t *testing.T) {
	for _, text := range []string{
		"s {;a len[parent, int8];b len[parent:a, int8];c len[s:a, int8];}",
		"s {;a ptr[in, t];b array[int8];};t {;n len[s:b, int8];m len[parent:parent:b, int8];o len[syscall:p:b, int8];}",
		"s {;n len[a:b, int8];a ptr[in, ptr[in, t]];};t {;b array[int8];}",
		"s {;a u;b int8;};u [;n len[parent, int8];m len[s:b, int8];k offsetof[parent:parent:b, int8];]",
		"s {;a w[t];};type w[T] {;x T;};t {;n len[w, int8];}",
		"s {;k int8;n len[k, int8] (if[value[k]]);}",
		"s {;n ptr[inout, len[b, int32]];b array[int8];}",
		"s {;next ptr[in, s, opt];all array[t];};t {;n len[s, int8];}",
		"s {;a int8;};unreached {;n len[elsewhere:x, int8];}",
	} {
		if _, err := loadText(text + ";read(p ptr[in, s])"); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestRecursiveTypesAreShared(t *testing.T) {
	list := pointee(t, "list[int64]", "type list[T] {;v T;next ptr[in, list[T], opt];rest array[list[T]];}").(*Struct)
	if list.Fields[1].Type.(*Ptr).Elem != list || list.Fields[2].Type.(*Array).Elem != list {
		t.Error("the instance refers to a copy of itself")
	}
}

func TestCalls(t *testing.T) {
	target := mustLoad(t, `
resource fd[int32]
write$b(f fd,) (timeout[FOUR], prog_timeout[3000], fsck["fsck -n"], filesystem["ext4"])
syz_make() fd (disabled, ignore_return, breaks_returns, no_generate, no_minimize, no_squash, remote_cover, snapshot, kfuzz_test, automatic, automatic_helper)
read()`)
	var got []string
	for _, c := range target.Calls {
		got = append(got, fmt.Sprintln(c.ID, c.Name, c.Base, c.Number, c.Pseudo, len(c.Args), c.Ret != nil))
	}
	want := []string{"0 read read 0 false 0 false\n", "1 syz_make syz_make 0 true 0 true\n", "2 write$b write 1 false 1 false\n"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := target.Call("write$b").Attrs, (Attrs{Timeout: 4 * time.Millisecond, ProgTimeout: 3 * time.Second, Fsck: "fsck -n", Filesystem: "ext4"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if attrs := fmt.Sprintf("%+v", target.Call("syz_make").Attrs); strings.Contains(attrs, "false") {
		t.Errorf("an attribute was lost: %s", attrs)
	}
	if !mustLoad(t, "meta automatic;read()").Call("read").Attrs.Automatic {
		t.Error("meta automatic did not mark the call")
	}
}

func TestResourceUse(t *testing.T) {
	const decls = `
resource a[int32]
resource b[a]
resource c[int8]
mixed {;x a (in);y b (out);z c;}
overlaid {;x a;y b (out_overlay);}
either [;x a;y b;]
guarded {;k int8;x a (if[value[k]]);}
chain {;x a;next ptr[out, chain, opt];}
`
	for call, want := range map[string]string{
		"(x a, y a, z b[opt]) c":        "a; a b; c",
		"(p ptr[inout, mixed])":         "a c; a c; b c",
		"(p ptr[out, overlaid])":        "a; a; b",
		"(p ptr[in, either])":           "; a b; ",
		"(p ptr[in, guarded])":          "; a; ",
		"(p ptr[in, a, opt], q b)":      "b; a b; ",
		"(p ptr[in, array[a]])":         "; a; ",
		"(p ptr[in, array[a, 1:2]])":    "a; a; ",
		"(p ptr[in, chain])":            "a; a; a",
		"(p ptr[inout, fmt[dec, c]])":   "c; c; ",
		"(p ptr[out, ptr[in, a, opt]])": "; a; ",
	} {
		c := mustLoad(t, decls+"read"+call).Call("read")
		var lists []string
		for _, list := range [][]*Resource{c.Needs, c.Takes, c.Makes} {
			var names []string
			for _, r := range list {
				names = append(names, r.Name)
			}
			lists = append(lists, strings.Join(names, " "))
		}
		if got := strings.Join(lists, "; "); got != want {
			t.Errorf("%s: needs, takes and makes %q, want %q", call, got, want)
		}
	}
	r := mustLoad(t, decls).Resources
	if !r[1].Is(r[0]) || r[0].Is(r[1]) || r[2].Is(r[0]) || r[2].ID != 2 {
		t.Errorf("wrong resources: %+v %+v %+v", r[0], r[1], r[2])
	}
}

func TestStringFlagsMayStartWithAnotherSet(t *testing.T) {
	target, err := loadText(`few = "a";more = few, "b";read(s ptr[in, stringnoz[more]])`)
	if err != nil {
		t.Fatal(err)
	}
	if got := target.Calls[0].Args[0].Type.(*Ptr).Elem.(*Buffer).Values; len(got) != 2 || got[0]+got[1] != "ab" {
		t.Errorf("got %q", got)
	}
}
