package syzlang

import (
	"fmt"
	"strings"
	"testing"
)

// In each text a semicolon ends a line, and a caret marks the place of the one error.
var faults = []struct{ text, cause string }{
	// Syntax.
	{"read(a int8^", `expected "," or ")", found the end of the line`},
	{"read(a array[int8^)", `expected "," or "]", found ")"`},
	{"read() fd ^fd", `expected the end of the line, found "fd"`},
	{"^é", `expected a name, found "é"`},
	{"name^", `expected "(", "{", "[" or "="`},
	{"a = ^0x", "0x is not a 64-bit integer"},
	{"a = ^18446744073709551616", "not a 64-bit integer"},
	{"a = ^-9223372036854775809", "not a 64-bit integer"},
	{"a = ^'ab'", "one byte"},
	{`a = ^"open`, "no closing"},
	{`a = "x^é"`, "printable ASCII"},
	{"a = ^`abc`", "pairs of hexadecimal digits"},
	{"a = 1,^", "expected a name, a number or a string"},
	{"^s {;a int8", "struct s is never closed"},
	{"s {;a int8;^]", `expected "}"`},
	{"s ^x {;a int8;b int8;}", `found "x"`},
	{"include ^linux/fs.h", `expected "<"`},
	{"define A^", "expected a C expression"},
	{"define A 1;define ^A 2", "defined twice"},
	{"meta ^fast", "unknown meta"},
	{`meta arches[^"x86"]`, "unknown architecture"},

	// Names.
	{"read();^read()", "read is already declared at a.txt:1:1"},
	{"resource r[int8];^r {;a int8;}", "already declared"},
	{"f = 1;^f = 2", "already declared"},
	{"type ^int8 int16", "built-in"},
	{"type ^bool8 int16", "built-in"},
	{`^filename = "a"`, "built-in"},
	{"resource ^opt[int8]", "reserved"},
	{"s {;^parent int8;}", "reserved"},
	{"read(a int8, ^a int8)", "a appears twice in read"},
	{"type ^t[A, A] A", "parameter A appears twice"},
	{"^s {;}", "has no fields"},
	{"read(a ^nope)", "unknown type nope"},
	{"read() ^nope", "unknown type nope"},
	{"read(a flags[^nope])", "unknown flags nope"},
	{"type t string[^nope]", "unknown string flags nope"},
	{"f = ^NOPE, NOPE", "constant NOPE is in no .const file; run `quern describe extract`"},
	{"^close()", "constant __NR_close is in no .const file"},
	{"^f = 1, g;g = 2, f", "flags f includes itself"},
	{`f = "a", ^1`, "expected a string"},
	{`f = 1, ^"a"`, "expected a number or a constant"},

	// Types.
	{"type t ^5", "expected a type"},
	{"type t ^const[1]", "write const[VALUE, BASE]"},
	{"type t ^ptr[in]", "wrong number of arguments"},
	{"type t const[1, ^bool8]", "expected a base type"},
	{"type t const[1, ^int8[0:1]]", "takes no arguments"},
	{"type t const[^256, int8]", "does not fit in 8 bits"},
	{"type t const[^-129, int8]", "does not fit in 8 bits"},
	{"f = 1, 8;type t flags[^f, int8:3]", "does not fit in 3 bits"},
	{"type t flags[^1, int8]", "expected the name of a set"},
	{"type t array[int8, ^opt]", "array cannot be opt"},
	{"type t ptr[^up, int8]", "expected one of in, out, inout"},
	{"type t int8[^5:1]", "ends before it starts"},
	{"type t int8[^0:256]", "does not fit"},
	{"type t int8[^-1:200]", "does not fit"},
	{"type t int8[1, ^2]", "only a range can have a step"},
	{"type t int8[0:4, ^0]", "a step must be"},
	{"type t int8[0:4, ^5]", "larger than the range"},
	{"type t int8:^9", "must be from 1 to 8"},
	{"type t int8:1:^2", "one width"},
	{"type t void:^1", "only an integer type can have a width"},
	{"read(a int8:^1)", "only a struct's field can be a bitfield"},
	{"u [;a int8:^1;]", "only a struct's field can be a bitfield"},
	{"type t array[int8, ^0]", "must be from 1"},
	{"type t array[int8, 4:^2]", "must be from 4"},
	{"type t vma[^-1]", "not -1"},
	{`type t string[^"abc", 3]`, "do not fit in 3 bytes"},
	{"type t glob[^x]", "expected a string"},
	{"type t text[^z80]", "expected one of"},
	{"type t fmt[dec, ^string]", "fmt takes an integer"},
	{"type t proc[^256, 1, int8]", "the first value"},
	{"type t proc[250, ^7, int8]", "from 1 to 6"},
	{"type t csum[parent, inet, ^6, int16]", "only a pseudo checksum"},
	{"resource r[^string]", "a resource's base is an integer"},
	{"resource r[^int8[opt]]", "cannot be opt"},
	{"resource ^r[q];resource q[r]", "derives from itself"},
	{"resource r[int8];read(a r[^1])", "no argument but opt"},
	{"type t ^optional", "takes 1 arguments, not 0"},
	{"type t[A] A[in];type u t[^vma[1]]", "cannot stand for A"},
	{"type t ^t", "defined by itself"},

	// Calls.
	{"read(a ^array[int8])", "cannot be a call's argument"},
	{"read(a ^fmt[dec, int8])", "cannot be a call's argument"},
	{"read(a ^u);u [;a int8;b void;]", "cannot be a call's argument"},
	{"read() ^int32", "returns a resource or nothing"},
	{"syz_a(a vma, b vma, c vma, d vma, e vma, f vma, g vma, h vma, i vma, ^j vma)", "at most 9"},
	{"read(a vma, b vma, c vma, d vma, e vma, f vma, ^g vma)", "a system call has at most 6"},
	{"read() (^quick)", "unknown call attribute"},
	{"read() (^timeout)", "takes an argument"},
	{"read() (^disabled[1])", "takes no argument"},
	{"read() (disabled, ^disabled)", "appears twice"},
	{"read() (^5)", "expected an attribute"},
	{"^read(a ptr[in, compressed_image]) (no_generate)", "must be no_generate and no_minimize"},

	// Structs and unions.
	{"s {;a int8;} [^varlen]", "a struct takes packed"},
	{"u [;a int8;] [^packed]", "a union takes varlen"},
	{"s {;a int8 (^big);}", "a field takes"},
	{"u [;a int8;b int8 (^out_overlay);]", "an option takes"},
	{"s {;a int8 (in, ^out);}", "one direction"},
	{"s {;a int8 (^out_overlay);}", "not on the first"},
	{"s {;^a int8 (in);b int8 (out_overlay);}", "cannot give its fields directions"},
	{"s {;a int8;} [align[^3]]", "power of two"},
	{"^s {;a int32;} [size[2]]", "takes 4 bytes, more than its size of 2"},
	{"^u [;a int32;] [size[2]]", "takes 4 bytes"},
	{"^s {;a string;} [size[2]]", "cannot have a size"},
	{"s {;^a string;b int8;}", "must come last or struct s be [packed]"},
	{"u [;^a string;b int8;]", "must be [varlen]"},
	{"s {;a int8:4;^b int64:64;} [packed]", "nine bytes"},
	{"s {;^a ptr[in, s];}", "s contains itself"},
	{"s {;a t;};t {;^a array[s, 1:2];}", "s contains itself"},
	{"s {;a int8;^b int8:1 (if[value[a]]);}", "a bitfield cannot have a condition"},
	{"u [;a int8;^b int8 (if[1]);]", "last option cannot have a condition"},
	{`s {;a int8 (if[^"x"]);}`, "expected a number or a constant"},

	// Paths.
	{"read(a len[^1])", "expected a path"},
	{"read(a len[^b])", "read has no argument b"},
	{"read(a len[^a])", "its own field"},
	{"read(a len[^parent])", "above the arguments of read"},
	{"read(a len[^syscall])", "must be followed by an argument"},
	{"read(a int8, b len[^a:x])", "a is not a struct"},
	{"read(a int8, b offsetof[^a])", "offsetof needs a struct's field"},
	{"s {;a offsetof[^parent, int8];}", "offsetof needs a struct's field"},
	{"s {;a len[^parent:b, int8];}", "s has no field b"},
	{"s {;a csum[^b, inet, int16];};read(p ptr[in, s])", "b is neither a field of s nor a struct around it in read"},
	{"s {;a len[^t, int8];};t {;a s;};read(p ptr[in, t]);write(p ptr[in, s])", "around it in write"},
	{"s {;a len[^syscall:q, int8];};read(p ptr[in, s], q int8);write(p ptr[in, s])", "write has no field q"},
	{"u [;a int8;b len[^parent:a, int8];]", "an option of union u"},
	{"s {;a void;b int8 (if[value[^a]]);}", "needs an integer"},
	{"s {;a int8 (if[1]);b int8 (if[value[^a]]);} [packed]", "always present"},
}

func TestErrors(t *testing.T) {
	for _, f := range faults {
		t.Run(f.text, func(t *testing.T) {
			before, after, _ := strings.Cut(f.text, "^")
			place := fmt.Sprintf("a.txt:%d:%d: ", strings.Count(before, ";")+1, len(before)-strings.LastIndex(before, ";"))
			_, err := loadText(before + after)
			if list := errorList(t, err); len(list) != 1 || !strings.HasPrefix(err.Error(), place) || !strings.Contains(list[0].Cause, f.cause) {
				t.Errorf("got %v\nwant %s...%s", err, place, f.cause)
			}
		})
	}
}

func TestErrorsAreSortedAndCapped(t *testing.T) {
	_, err := Load(source("z", "a.txt", "type a nope"), source("y", "b.txt", "type b c\ntype d NOPE\ntype c int8[NOPE]"))
	var got []string
	for _, e := range errorList(t, err) {
		got = append(got, fmt.Sprint(e.File, ":", e.Line, " ", e.Missing))
	}
	if want := fmt.Sprintf("y/b.txt:2 %d, y/b.txt:3 %d, z/a.txt:1 %[1]d", MissingDeclaration, MissingConstant); strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
	for lines, ending := range map[int]string{25: "\nand 5 more", 5000: "\nand at least 980 more"} {
		_, err := loadText(strings.Repeat("?;", lines))
		if len(errorList(t, err)) > maxErrors || strings.Count(err.Error(), "\n") != maxErrorsShown || !strings.HasSuffix(err.Error(), ending) {
			t.Errorf("%d bad lines gave:\n%v", lines, err)
		}
	}
}

// ladder repeats a format whose verbs are the numbers i and i+1.
func ladder(format string, n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format+";", i, i+1)
	}
	return b.String()
}

func TestLimits(t *testing.T) {
	for name, c := range map[string]struct{ text, cause string }{
		"file size":   {strings.Repeat("#", maxFileSize+1), "larger than the limit of 8 MiB"},
		"brackets":    {"type t " + strings.Repeat("array[", 100_000), "deeper than the limit"},
		"parentheses": {"type t " + strings.Repeat("(", 100_000), "deeper than the limit"},
		"operators":   {"type t 1" + strings.Repeat("&1", 100_000), "deeper than the limit"},
		"aliases":     {ladder("type t%d t%d", 200) + "type t200 int8", "deeper than the limit"},
		"flags":       {ladder("f%d = 1, f%d", 200) + "f200 = 2", "deeper than the limit"},
		"resources":   {"resource r0[int8];" + ladder("resource r%[2]d[r%[1]d]", 200), "more ancestors than the limit"},
		"inner last":  {ladder("s%d {;a s%d;}", 200) + "s200 {;a int8;}", "deeper than the limit"},
		"inner first": {"s0 {;a int8;};" + ladder("s%[2]d {;a s%[1]d;}", 200), "deeper than the limit"},
		"values":      {ladder("s%d {;a ptr[in, s%[2]d];b ptr[in, s%[2]d];}", 60) + "s60 {;a void;}", "more values than the limit"},
		"type size":   {"type t array[array[int8, 1000000], 1000000]", "larger than the limit of 4 GiB"},
		"instances":   {"type s[T] {;a ptr[in, s[array[T]], opt];};type t s[int8]", "instances of itself deeper than the limit"},
		"doubling":    {ladder("type t%d[T] t%d[p[T, T]]", 60) + "type t60[T] T;type p[A, B] {;a A;b B;};type t t0[int8]", "limit of 4096 bytes"},
		"long paths":  {ladder("type t%d[P] t%d[P:P]", 60) + "type t60[P] len[P, int8];type t t0[a]", "expand beyond the limit"},
		"branching":   {"type s[T] {;a array[s[x[T]]];b array[s[y[T]]];} [packed];type t s[int8]", "expand beyond the limit"},
		"bytes":       {ladder("type t%d array[const[%d, int64], 1000000]", 100), "expand beyond the limit"},
	} {
		if _, err := loadText(c.text); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got %v, want %q", name, err, c.cause)
		}
	}
	big := strings.Repeat("#", maxFileSize)
	if _, err := Load(source("d", "a.txt", big, "b.txt", big, "c.txt", big, "d.txt", big, "e.txt", "#")); err == nil || !strings.Contains(err.Error(), "in all") {
		t.Errorf("a set beyond the limit gave %v", err)
	}
}
