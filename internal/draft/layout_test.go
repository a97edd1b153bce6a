package draft

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/syzlang"
)

// randomBody writes the braces of a struct or union. Its fields may be of the earlier types.
func randomBody(t *rapid.T, earlier []string, serial *int, depth int) string {
	integers := []string{"__u8", "__u16", "__u32", "__u64"}
	body := "{ "
	for i := range rapid.IntRange(1, 6).Draw(t, "fields") {
		*serial++
		name, width := fmt.Sprintf("f%d", *serial), rapid.IntRange(0, 3).Draw(t, "width")
		typ := rapid.SampledFrom(append([]string{"__u8", "__be16", "__u32", "__u64", "char", "void *", "double"}, earlier...)).Draw(t, "type")
		switch kind := rapid.IntRange(0, 8).Draw(t, "kind"); {
		case kind < 2:
			body += fmt.Sprintf("%s %s : %d; ", integers[width], name, rapid.IntRange(1, min(8<<width, 56)).Draw(t, "bits"))
		case kind == 2 && i > 0:
			body += fmt.Sprintf("%s : %d; ", integers[width], rapid.IntRange(0, 8).Draw(t, "bits"))
		case kind == 3:
			body += fmt.Sprintf("%s %s[%d]; ", typ, name, width+1)
		case kind == 4:
			body += fmt.Sprintf("%s %s __attribute__((%s)); ", typ, name, rapid.SampledFrom([]string{"packed", "aligned(16)"}).Draw(t, "attribute"))
		case kind == 5 && depth < 2:
			body += rapid.SampledFrom([]string{"struct ", "union "}).Draw(t, "keyword") + randomBody(t, earlier, serial, depth+1) + "; "
		default:
			body += typ + " " + name + "; "
		}
	}
	return body + "}" + rapid.SampledFrom([]string{"", "", " __attribute__((packed))", " __attribute__((aligned(8)))"}).Draw(t, "attribute")
}

// The compiler itself judges the sizes and offsets here, so a misreading of DWARF would show too.
func TestRandomLayoutsAreTheCompilers(t *testing.T) {
	// Each check runs the compiler ten times, so it holds many types and there are few.
	if checks := flag.Lookup("rapid.checks").Value; checks.String() == "100" {
		_ = checks.Set("5") // it is a number
		defer func() { _ = checks.Set("100") }()
	}
	tree := smallTree(t)
	rapid.Check(t, func(rt *rapid.T) {
		var types []string
		var header string
		serial := 0
		for i := range 40 {
			name := fmt.Sprintf("%s t%d", rapid.SampledFrom([]string{"struct", "struct", "union"}).Draw(rt, "keyword"), i)
			header += fmt.Sprintf("%s %s;\n#define C%d _IOW(1, %[3]d, %[1]s)\n", name, randomBody(rt, types[:min(i, 3)], &serial, 0), i)
			types = append(types, name)
		}
		r := request(t, writeHeader(t, header))
		must(Run(t.Context(), tree, r))(rt)
		target := load(rt, r.Dir)
		var claims strings.Builder
		for i, name := range types {
			arg := argumentOf(target, fmt.Sprintf("C%d", i))
			fmt.Fprintf(&claims, "_Static_assert(sizeof(%s) == %d, \"size\");\n", name, arg.Info().Size)
			claimOffsets(&claims, header, name, arg, 0)
		}
		u := must(locate(tree, r.Header, nil))(rt)
		u.prelude, u.scratch = []string{"linux/types.h"}, t.TempDir()
		must(u.compile(t.Context(), u.source("")+claims.String(), "-fsyntax-only"))(rt)
	})
}

func claimOffsets(claims *strings.Builder, header, name string, t syzlang.Type, start uint64) {
	for _, f := range fieldsOf(t) {
		if strings.HasPrefix(f.Name, "anon") {
			claimOffsets(claims, header, name, f.Type, start+f.Offset)
		} else if strings.HasPrefix(f.Name, "f") && !strings.Contains(header, " "+f.Name+" :") {
			fmt.Fprintf(claims, "_Static_assert(__builtin_offsetof(%s, %s) == %d, \"offset\");\n", name, f.Name, start+f.Offset)
		}
	}
}

func TestFlexibleArraysEndOnlyWhereTheyCan(t *testing.T) {
	r := request(t, writeHeader(t, `
struct tail { __u64 first; __u8 n; __u16 rest[]; };
struct outer { __u8 tag; struct tail heads[2]; union { struct tail u; __u8 none[0]; }; struct {} empty; struct tail last; };
#define GO _IOW(1, 2, struct outer)`))
	must(Run(t.Context(), smallTree(t), r))(t)
	fields := fieldsOf(argumentOf(load(t, r.Dir), "GO"))
	if len(fields) != 4 || fields[1].Type.Info().Size != 32 || fields[3].Offset != 56 || !fields[3].Type.Info().Varlen {
		t.Errorf("fields %+v", fields)
	}
}

func TestVerifyNoticesAWrongLayout(t *testing.T) {
	r := request(t, writeHeader(t, "struct s { __u8 a; __u32 b; __u8 c : 3; };\n#define GO _IOW(1, 2, struct s)"))
	u := must(locate(smallTree(t), r.Header, nil))(t)
	u.scratch = t.TempDir()
	d := newDescription(r.name(), must(readHeader(t.Context(), u, r.name()))(t))
	text := d.text(r.Device)
	result := must(Run(t.Context(), u.tree, r))(t)
	for _, c := range []struct{ from, to, want string }{
		{"int8:3\n}", "int8:3\n} [packed]", "6 bytes, not 12"},
		{"int8:3\n}", "int8:3\n} [packed, size[12]]", "b has 32 bits at bit 8, not 32 at 32"},
		{"int8:3", "int8:4", "c has 4 bits"},
	} {
		if err := os.WriteFile(result.File, []byte(strings.Replace(text, c.from, c.to, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := verify(load(t, r.Dir), d.records); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %q: %v, want %q", c.to, err, c.want)
		}
	}
}
