package kernel

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestParseSettings(t *testing.T) {
	got, err := parseSettings("f", "#\n# Menu\nCONFIG_A=y\r\n\n  CONFIG_B=m # why\n# CONFIG_C is not set\n"+
		`CONFIG_D="a \" # b"`+"\nCONFIG_E=-1\nCONFIG_F=\nCONFIG_64BIT=0x10")
	must(t, err)
	want := settings{{"A", "y"}, {"B", "m"}, {"C", "n"}, {"D", `"a \" # b"`}, {"E", "-1"}, {"F", ""}, {"64BIT", "0x10"}}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%vwant\n%v", got, want)
	}
	if c := got.config(); !c.Has("A") || c.Has("B") || c.Has("C") || c.Has("Z") {
		t.Errorf("Has is wrong for %v", c)
	}
	for _, line := range []string{"KASAN=y", "CONFIG_A", "CONFIG_A = y", `CONFIG_A="open`, "CONFIG_=y"} {
		_, err := parseSettings("f", "\n"+line)
		wantError(t, err, true, "f:2: ")
	}
}

// Merging layers gives what reading them one after another does, with each option once, and the
// last layer's options last.
func TestMergeProperties(t *testing.T) {
	const seed = 1
	rng := rand.New(rand.NewPCG(seed, 0))
	values := []string{"y", "m", "n", "", "-7", "0xff", `""`, `"a b"`, `"\\\" # ="`}
	layer := func() (s settings) {
		for range 1 + rng.IntN(12) {
			s = append(s, setting{string(rune('A' + rng.IntN(8))), values[rng.IntN(len(values))]})
		}
		return s
	}
	for i := range 500 {
		a, b := layer(), layer()
		text := a.String() + "\n# comment\n" + b.String()
		if rng.IntN(2) == 0 {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
		parsed, err := parseSettings("f", text)
		if err != nil || !slices.Equal(parsed, slices.Concat(a, b)) {
			t.Fatalf("seed %d, case %d: %q read as %v, %v", seed, i, text, parsed, err)
		}
		merged, top := merge(a, b), merge(b)
		if c := parsed.config(); !maps.Equal(merged.config(), c) || len(merged) != len(c) || !slices.Equal(merged[len(merged)-len(top):], top) {
			t.Fatalf("seed %d, case %d: %q merged to\n%v", seed, i, text, merged)
		}
	}
}

func FuzzParseSettings(f *testing.F) {
	f.Add("CONFIG_A=y\n# CONFIG_B is not set\r\nCONFIG_C=\"x\\\"\" # c\n")
	f.Add("CONFIG_A=\"\xff")
	f.Fuzz(func(t *testing.T, text string) {
		first, err := parseSettings("f", text)
		if err != nil {
			wantError(t, err, true, "f:")
			return
		}
		if second, err := parseSettings("f", first.String()); err != nil || !slices.Equal(first, second) {
			t.Errorf("%v was read back as %v, %v", first, second, err)
		}
	})
}
