package mutate

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"github.com/quern-fuzz/quern/syzlang"
)

func flagsType(values ...uint64) *syzlang.Flags {
	t := &syzlang.Flags{Scalar: syzlang.Scalar{Bits: 32}}
	for _, v := range values {
		t.Values = append(t.Values, syzlang.Value{Val: v})
	}
	return t
}

func TestFlagsAreToldApart(t *testing.T) {
	for name, c := range map[string]struct {
		values []uint64
		want   string
	}{
		"bits":                   {[]uint64{1, 2, 4, 0x100}, "bits [1 2 4 100]"},
		"bits and none":          {[]uint64{0, 1, 2, 8}, "bits [1 2 8]"},
		"bits and all":           {[]uint64{1, 2, 4, 8, 0xf}, "bits [1 2 4 8] presets [f]"},
		"bits over a base":       {[]uint64{0x42, 0x442, 0x242}, "always 42 bits [442 242]"},
		"a count":                {[]uint64{0, 1, 2}, "field [0 1 2]"},
		"a count from one":       {[]uint64{1, 2, 3, 4}, "field [1 2 3 4]"},
		"protocols":              {[]uint64{0, 1, 6, 17, 41, 255}, "field [0 1 6 11 29 ff]"},
		"commands":               {[]uint64{0x5401, 0x5402, 0x5403}, "always 5400 field [5401 5402 5403]"},
		"a type with options":    {[]uint64{1, 2, 3, 5, 10, 0x800, 0x80000}, "bits [800 80000] field [1 2 3 5 a]"},
		"one that ends on a bit": {[]uint64{1, 2, 3, 4, 0x40}, "bits [40] field [1 2 3 4]"},
		"two fields":             {[]uint64{1, 2, 3, 0x100, 0x200, 0x300}, "field [1 2 3] field [100 200 300]"},
		"one value":              {[]uint64{7, 7}, "always 7 field [7]"},
	} {
		flags := flagsType(c.values...)
		set, got := classify(flags), ""
		show := func(what string, indices []int) {
			var values []uint64
			for _, i := range indices {
				values = append(values, c.values[i])
			}
			if len(values) > 0 {
				got += fmt.Sprintf(" %s %x", what, values)
			}
		}
		if set.always != 0 {
			got = fmt.Sprintf(" always %x", set.always)
		}
		show("bits", set.bits)
		show("presets", set.presets)
		for _, f := range set.fields {
			show("field", f.values)
		}
		if got != " "+c.want {
			t.Errorf("%s: got%s, want %s", name, got, c.want)
		}
	}
}

func TestAMixtureChangesOnePartAtATime(t *testing.T) {
	types := []uint64{1, 2, 3, 5, 10}
	flags := flagsType(append(types, 0x800, 0x80000)...)
	s := newSurvey(&syzlang.Target{}, nil)
	s.of(flags)
	b := &builder{mutation: &mutation{Engine: &Engine{catalog: &catalog{types: s.types}, parts: Parts{Flags: true}}, dice: dice{seeded(1)}}}
	const tries, old = 1000, 0x802
	var valid, retyped, toggled int
	for range tries {
		if v := b.flagsOf(flags); slices.Contains(types, v&^0x80800) {
			valid++
		}
		switch changed := b.changedFlags(flags, old) ^ old; {
		case changed != 0 && changed < 0x10:
			retyped++
		case bits.OnesCount64(changed) == 1:
			toggled++
		}
	}
	if valid < tries*9/10 || valid == tries || retyped < tries/3 || toggled < tries/4 || retyped+toggled < tries*85/100 {
		t.Errorf("of %d: %d new values are valid; %d changes are of the type, and %d of one bit", tries, valid, retyped, toggled)
	}
}
