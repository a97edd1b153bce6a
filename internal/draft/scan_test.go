package draft

import (
	"strings"
	"testing"
)

func TestParseCommand(t *testing.T) {
	for expansion, want := range map[string]string{
		"quern_command(((sizeof(struct a))))":      "struct a",
		"(quern_command(sizeof (int[(2)])) | 0x1)": "int[(2)]",
		"quern_command(sizeof(int) + sizeof(int))": "",
		"quern_command(0)":                         "",
		"((quern_command(0) >> 0) & 255)":          "no command",
		"quern_command(0) - quern_command(0)":      "no command",
		"quern_command(":                           "no command",
		"0x5401":                                   "no command",
	} {
		got, ok := parseCommand(expansion)
		if !ok {
			got = "no command"
		}
		if got != want {
			t.Errorf("%s: %q, want %q", expansion, got, want)
		}
	}
}

// What scan finds is written into C and into descriptions, so it must be names.
func FuzzScan(f *testing.F) {
	f.Add("# 1 \"/a.h\"\n#define A(x) quern_command(sizeof(x))\n#define B 1\n#undef B\nenum e { C = f(1, ','), D };\nstruct s { int a; /* x */ };\n")
	f.Add("# 1 \"/a.h\"\n#define 1 (\nenum { ), = };")
	f.Fuzz(func(t *testing.T, output string) {
		_, symbols, structs := scan(output, func(string) bool { return true })
		seen := map[string]bool{}
		for _, s := range symbols {
			if !identifier.MatchString(s.name) || seen[s.name] {
				t.Errorf("the symbol %q", s.name)
			}
			seen[s.name] = true
			if operand, _ := parseCommand(s.body); !strings.Contains(s.body, operand) {
				t.Errorf("the operand %q of %q", operand, s.body)
			}
		}
		for _, tag := range structs {
			if !identifier.MatchString(tag) {
				t.Errorf("the tag %q", tag)
			}
		}
	})
}
