package isa_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/bpf/bpftest"
	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

func checkRoundTrip(t *testing.T, p *isa.Program) {
	t.Helper()
	if back := bpftest.Parse(t, p.Text()); !slices.Equal(back.Insns, p.Insns) || back.Text() != p.Text() {
		t.Fatalf("it is read as\n%s\nand not as\n%s", back.Text(), p.Text())
	}
}

func TestListingsReadBack(t *testing.T) {
	r := bpftest.Rand(1)
	for range 2000 {
		p := bpftest.Program(r)
		checkRoundTrip(t, p)
		p.Insns[r.IntN(len(p.Insns))] = isa.Insn{Op: uint8(r.Uint32()), Dst: isa.Reg(r.IntN(12)), Src: isa.Reg(r.IntN(3)), Off: int16(r.IntN(2)), Imm: int32(r.IntN(2)) * r.Int32()}
		checkRoundTrip(t, p)
	}
}

// The bytes are worked out from RFC 9669.
func TestEncodings(t *testing.T) {
	for text, want := range map[string]string{
		"r0 = *(u64 *)(r10 - 8)": "79a0f8ff00000000", "if r0 > 7 goto +2": "2500020007000000", "call 7": "8500000007000000",
		"w1 s/= w2": "3c21010000000000", "r3 = (s16)r4": "bf43100000000000", "r1 = bswap32 r1": "d701000020000000",
		"r1 = atomic64_fetch_add((u64 *)(r10 -8), r1)": "db1af8ff01000000", "gotol -3": "06000000fdffffff",
		"r2 = 0x100000002 ll": "18020000020000000000000001000000", "call bpf_get_prandom_u32#7": "8500000007000000",
	} {
		if got := fmt.Sprintf("%x", isa.Encode(bpftest.Parse(t, text).Insns)); got != want {
			t.Errorf("%s is %s; want %s", text, got, want)
		}
	}
}

func TestListingsAsPeopleSaveThem(t *testing.T) {
	want := bpftest.Parse(t, "r0 = 1\nif r0 > 7 goto +1\nr0 += 2\nexit\n")
	for _, text := range []string{
		"\ufeffr0 = 1\r\n\r\nif r0 > 7 goto +1\r\n\tr0 += 2 \r\nexit",
		"> r0 = 1\n>\n> if r0 > 7 goto out // far\n> r0\u00a0+= 2\n> out:\n> exit\n",
		"func#0 @0\n0: R1=ctx() R10=fp0\n0: (b7) r0 = 1   ; R0_w=1\n1: (25) if r0 > 0x7 goto pc+1\n2: (07) r0 += 2\n3: (95) exit\nprocessed 4 insns (limit 1000000)\n",
	} {
		if got := bpftest.Parse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q is read as\n%s", text, got.Text())
		}
	}
}

func TestBadListingsAreNamedByLine(t *testing.T) {
	for line, want := range map[string]string{
		"r11 = 0": "no register", "r0 = w1": "differ in width", "goto nowhere": "no label", "r0 += 0x100000000": "out of range",
		"r0 = *(u64 *)(r1 + 40000)": "out of range", "frobnicate": "no instruction", "r1 = map[m]": "declares", ".type kprobe": "no program type",
		".map m array key=8": "4 bytes", "goto +40000": "too far", strings.Repeat("x", 1<<19): "longer than",
	} {
		if _, err := isa.Parse("p.s", "r0 = 0\n\n"+line+"\nexit"); err == nil || !strings.HasPrefix(err.Error(), "p.s:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: %v; want %q", line, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(bpftest.Program(bpftest.Rand(1)).Text())
	f.Add("-- asm\nldxb %r0, [%r1+1]\nexit\n-- mem\n00 11\n-- result\n0x11\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := isa.ParseText("f", text)
		if err != nil {
			return
		}
		if interp.Run(c.Program, interp.Options{Steps: 100}); c.Program.Type != isa.Plain {
			checkRoundTrip(t, c.Program)
		}
	})
}

func FuzzParseELF(f *testing.F) {
	f.Add([]byte("\x7fELF\x02\x01\x01"))
	f.Fuzz(func(t *testing.T, content []byte) {
		if p, _, err := isa.ParseELF("f", content, ""); (p == nil) == (err == nil) {
			t.Errorf("%v, %v", p, err)
		}
	})
}
