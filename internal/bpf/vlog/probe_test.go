package vlog

import (
	"errors"
	"strings"
	"testing"
)

const probeLog = `func#0 @0
0: R1=ctx() R10=fp0
0: (85) call bpf_get_prandom_u32#7    ; R0_w=scalar()
1: (57) r0 &= 255                     ; R0_w=BOUNDS
2: (25) if r0 > 0x9 goto pc+1
3: (b7) r0 = 0                        ; R0_w=0
4: (95) exit

from 2 to 4: safe
processed 6 insns (limit 1000000) max_states_per_insn 0 total_states 0 peak_states 0 mark_read 0
`

func TestALogThatWouldBeMisreadIsRefused(t *testing.T) {
	p, err := Probe()
	if err != nil {
		t.Fatal(err)
	}
	with := func(bounds string) string { return strings.Replace(probeLog, "BOUNDS", bounds, 1) }
	recent := with("scalar(smin=smin32=0,smax=umax=smax32=umax32=255,var_off=(0x0; 0xff))")
	for log, fits := range map[string]bool{
		recent: true,
		with("scalar(umax=255,var_off=(0x0; 0xff))"):         true,
		with("inv(id=0,umax_value=255,var_off=(0x0; 0xff))"): false,
		with("scalar(range=[0,255])"):                        false,
		strings.Replace(recent, "from 2 to 4", "2 -> 4", 1):  false,
		strings.ReplaceAll(recent, ": (", " ("):              false,
		"":                                                   false,
	} {
		if err := CheckProbe(p, log); fits != (err == nil) || !fits && (!errors.Is(err, ErrMisfit) || !strings.HasSuffix(err.Error(), log)) {
			t.Errorf("got %v for\n%s", err, log)
		}
	}
}

func TestBothSpellingsOf32BitBoundsAreRead(t *testing.T) {
	for _, text := range []string{"scalar(smin32=-5,smax32=-2,umin32=0xfffffffa,umax32=0xfffffffd)", "scalar(s32_min=-5,s32_max=-2,u32_min=-6,u32_max=-3)"} {
		for n, want := range map[uint64]bool{0xfffffffa: false, 0xfffffffb: true, 0x7fffffffd: true, 0xfffffffe: false, 0: false} {
			if parseFact(text).Admits(n) != want {
				t.Errorf("%s admits %#x: %v", text, n, !want)
			}
		}
	}
}
