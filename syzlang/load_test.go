package syzlang

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"
)

const sample = `# A little of everything.
meta arches["amd64", "386"]
include <linux/fs.h>
incdir <drivers/x>
define ALL	ONE | TWO
resource fd[int32]: -1
modes = ONE, TWO, GONE, 0x10 # a comment after a declaration
names = "a", ` + "`00ff`" + `
type tlv[KIND, T] {
	size	len[parent, int16]
	kind	const[KIND, int16be]

	# A comment in a body.
	body	T
} [packed, align[4]]
message {
	low	int8:3
	mode	flags[modes, int16:9]
	next	ptr[inout, message, opt]
	sum	csum[parent, inet, int16be]
	extra	fd	(out, if[value[mode] & TWO != 0])
	attrs	array[attr, 0:FOUR]
} [packed]
attr [
	name	tlv[ONE, string[names]]	(if[value[message:low] == 1])
	gone	tlv[GONE, void]
	port	tlv[TWO, fmt[dec, proc[10, 4]]]
] [varlen]
read$message(f fd, m ptr[in, message], n bytesize[m], v vma[1:2]) fd (timeout[100])
`

func TestEncodingsReadAlike(t *testing.T) {
	want := mustLoad(t, sample)
	for name, save := range map[string]func(string) string{
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BOM":              func(s string) string { return "\ufeff" + s },
		"no final newline": strings.TrimSpace,
		"UTF-16": func(s string) string {
			encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			if err != nil {
				t.Fatal(err)
			}
			return encoded
		},
	} {
		got, err := Load(source("", "a.txt", save(sample), "a.txt.const", save(testConsts)))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s changed the target; error %v", name, err)
		}
	}
}

func TestWhichFilesAreRead(t *testing.T) {
	target, err := Load(
		source("x", "a.txt", "syz_a(r r)", "sub/b.txt", "?", "dir.txt/c", "?", ".#a.txt", "?", "a.txt.warn", "?"),
		source("y", "a.txt", "resource r[int8]"))
	if err != nil || len(target.Calls) != 1 {
		t.Fatalf("got %v, %v", target, err)
	}
	for want, s := range map[string]Source{
		"x: no descriptions (*.txt) in this directory": source("x", "a.const", ""),
		"x/a.txt: not a text file":                     source("x", "a.txt", "a\x00"),
		"x/a.txt: not a regular file":                  {"x", fstest.MapFS{"a.txt": {Mode: fs.ModeNamedPipe}}},
		"x: no such file or directory":                 {"x", os.DirFS(filepath.Join(t.TempDir(), "none"))},
	} {
		if _, err := Load(s); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAbsence(t *testing.T) {
	target, err := Load(source("d", "a.txt.const", testConsts, "arm.txt", `
meta arches["arm64"]
resource arm_handle[int32]
arm_flags = UNLISTED
syz_arm(a unchecked)
`, "a.txt", strings.ReplaceAll(`
resource derived[arm_handle]
some = ONE, GONE, arm_flags
inner {;a array[int8, GONE];} [size[1]]
outer {;p ptr[in, inner, opt];}
partly [;a const[GONE, int64];b int8;c outer;]
wholly [;a const[GONE, int8];b inner;]
no_default [;a int8 (if[1]);b const[GONE, int8];]
gone()
syz_const(a const[GONE])
syz_range(a int8[5:GONE])
syz_nested(a ptr[in, outer])
syz_wholly(a ptr[in, wholly])
syz_no_default(a ptr[in, no_default])
syz_returns() arm_handle
syz_derived(a derived)
syz_kept(a flags[some], b ptr[in, partly])
`, ";", "\n")))
	if err != nil {
		t.Fatal(err)
	}
	const gone, foreign = "constant GONE is absent on amd64", "arm.txt is not for amd64"
	want := map[string]string{
		"gone":      "constant __NR_gone is absent on amd64",
		"syz_const": gone, "syz_range": gone, "syz_nested": gone, "syz_wholly": gone, "syz_no_default": gone,
		"syz_arm": foreign, "syz_returns": foreign, "syz_derived": foreign,
	}
	if !maps.Equal(target.Absent, want) || len(target.Calls) != 1 || len(target.Resources) != 0 {
		t.Fatalf("%d calls, %d resources, absent %v", len(target.Calls), len(target.Resources), target.Absent)
	}
	args := target.Call("syz_kept").Args
	if got := show(args[0].Type); got != "flags 8/8 some[{ONE 1}] mask" {
		t.Errorf("the flags are %s", got)
	}
	if u := args[1].Type.(*Ptr).Elem.(*Union); len(u.Fields) != 1 || u.Fields[0].Name != "b" || u.Size != 8 {
		t.Errorf("the union is %+v", u)
	}
}

func TestWholeUnions(t *testing.T) {
	u := pointee(t, "array[u]", `
u [;valueless s;shapeless array[int8, GONE];nested all_gone;kept int8;]
s {;a const[GONE, int32];b int8;} [packed]
all_gone [;a const[GONE, int16];b const[GONE, int32];]`).(*Array).Elem.(*Union)
	options := func(u *Union) (list []string) {
		for _, f := range u.Fields {
			list = append(list, fmt.Sprintf("%s %d %d", f.Name, f.Type.Info().Size, len(fieldsOf(f.Type))))
		}
		return list
	}
	if got, want := options(u), []string{"kept 1 0"}; !slices.Equal(got, want) {
		t.Errorf("options: got %q, want %q", got, want)
	}
	if got, want := options(u.Whole), []string{"valueless 5 2", "nested 4 2", "kept 1 0"}; !slices.Equal(got, want) {
		t.Errorf("the whole: got %q, want %q", got, want)
	}
	if u.Size != 8 || u.Whole.Size != 8 || u.Whole.Whole != u.Whole {
		t.Errorf("got %+v and %+v", u, u.Whole)
	}
}

func TestOnlyExistingCallsAreHeldToSixArguments(t *testing.T) {
	const seven = "(a vma, b vma, c vma, d vma, e vma, f vma, g vma);"
	if target := mustLoad(t, "gone"+seven+"syz_a"+seven); len(target.Calls) != 1 || len(target.Absent) != 1 {
		t.Errorf("%d calls, absent %v", len(target.Calls), target.Absent)
	}
}

func TestAutomaticFiles(t *testing.T) {
	target, err := Load(source("d", "a.txt", "syz_a()", "auto.txt", "meta automatic\nsyz_b()"))
	if err != nil || target.Call("syz_a").Attrs.Automatic || !target.Call("syz_b").Attrs.Automatic {
		t.Errorf("only syz_b should be automatic: %v", err)
	}
}

func TestWarnings(t *testing.T) {
	target := mustLoad(t, "resource base[int8];resource made[base];resource never[int8];f = 1;_ = 1;s {;a int8;};type t[T] T;read(a base, b never) made")
	want := `a.txt:3:10: no call makes resource never
a.txt:4:1: flags f is not used
a.txt:6:1: struct s is not used
a.txt:9:6: type t is not used`
	if got := ErrorList(target.Warnings).Error(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestConstantFiles(t *testing.T) {
	for _, c := range []struct {
		files []string
		want  string
	}{
		{[]string{"a.const", "arches = 386, amd64\nK = 0x10 # comment"}, "const 8/8 ={K 16}"},
		{[]string{"a.const", "arches = 386, amd64, arm\nK = 1, arm:amd64:2, 386:???"}, "const 8/8 ={K 2}"},
		{[]string{"a.const", "K = -1"}, "const 8/8 ={K 18446744073709551615}"},
		{[]string{"a.const", "arches = arm\nK = 1"}, "constant K is absent on amd64"},
		{[]string{"a.const", "arches = amd64, arm\nK = arm:1"}, "constant K is absent on amd64"},
		{[]string{"a_386.const", "K = 1", "a_amd64.const", "K = 2"}, "const 8/8 ={K 2}"},
		{[]string{"a.const", "K = ???", "b.const", "K = 3", "c.const", "K = ???"}, "const 8/8 ={K 3}"},
		{[]string{"0.txt", "meta automatic", "0.txt.const", "K = 1", "b.const", "K = 2"}, "const 8/8 ={K 2}"},
		{[]string{"a.const", "K = 1", "b.const", "K = 2"}, "b.const:1:1: K is 2 here but 1 at a.const:1:1; extract all files from one kernel"},
		{[]string{"a.const", "K = x"}, `a.const:1:5: expected a 64-bit integer or ???, found "x"`},
		{[]string{"a.const", "K = 1, 2"}, "a.const:1:5: two values that name no architecture"},
		{[]string{"a.const", "K 1"}, `a.const:1:3: expected "=", found "1"`},
	} {
		var got string
		switch target, err := Load(source("", append(c.files, "a.txt", "syz_a(a const[K])")...)); {
		case err != nil:
			got = err.Error()
		case len(target.Calls) == 0:
			got = target.Absent["syz_a"]
		default:
			got = show(target.Calls[0].Args[0].Type)
		}
		if got != c.want {
			t.Errorf("%q:\n got %s\nwant %s", c.files, got, c.want)
		}
	}
}

func TestSourcesPreferTheirOwnConstants(t *testing.T) {
	target, err := Load(
		source("old", "a.txt", "syz_a(a const[K])", "a.const", "K = 1"),
		source("new", "b.txt", "syz_b(a const[K])", "b.const", "K = 2"),
		source("bare", "c.txt", "syz_c(a const[K])"))
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []uint64{1, 2, 1} {
		if got := target.Calls[i].Args[0].Type.(*Const).Value.Val; got != want {
			t.Errorf("%s got %d, want %d", target.Calls[i].Name, got, want)
		}
	}
}

func TestConstFileKeepsOtherArchitectures(t *testing.T) {
	dir := source("", "a.txt.const", "arches = arm, amd64\nSAME = 1\nSPLIT = 1, arm:2\nSTALE = 1\ngarbage").FS
	values := map[string]Constant{"SAME": {1, true}, "SPLIT": {}, "NEW": {7, true}}
	for name, want := range map[string]string{
		"a.txt": "arches = amd64, arm\nNEW = 7, arm:???\nSAME = 1\nSPLIT = ???, arm:2\n",
		"b.txt": "arches = amd64\nNEW = 7\nSAME = 1\nSPLIT = ???\n",
	} {
		if _, got, _ := strings.Cut(string(ConstFile(dir, name, values)), "\n"); got != want {
			t.Errorf("%s:\n%s\nwant:\n%s", name, got, want)
		}
	}
}

func TestSurvey(t *testing.T) {
	all, err := Survey(source("d",
		"a.txt", sample,
		"b.txt", "meta noextract\ntype x tlv[ONE, string[names]]\ntype y int8[shared]\ntype later[T] array[T, SIZE]",
		"c.txt", "broken(\n_ = KEPT",
		"d.txt", `meta arches["arm"]`,
	), source("other", "e.txt", "shared = ELSEWHERE"))
	if err != nil || len(all) != 4 {
		t.Fatalf("got %v, %v", all, err)
	}
	want := Wants{
		File: "a.txt", Includes: []string{"linux/fs.h"}, Incdirs: []string{"drivers/x"}, Defines: []Define{{"ALL", "ONE | TWO"}},
		Names: []string{"ALL", "FOUR", "GONE", "ONE", "TWO", "__NR_read"},
	}
	if !reflect.DeepEqual(all[0], want) {
		t.Errorf("got %+v\nwant %+v", all[0], want)
	}
	if b := all[1]; !b.NoExtract || b.Errors != nil || !slices.Equal(b.Names, []string{"ONE", "SIZE"}) {
		t.Errorf("got %+v", b)
	}
	if c := all[2]; len(c.Errors) != 1 || !slices.Equal(c.Names, []string{"KEPT"}) || !all[3].Foreign {
		t.Errorf("got %+v and %+v", c, all[3])
	}
}
