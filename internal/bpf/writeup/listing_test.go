package writeup_test

import (
	"reflect"
	"testing"

	"github.com/quern-fuzz/quern/internal/bpf/bpftest"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/finding"
)

func TestTheListingSetsTheWitnessBesideTheVerifier(t *testing.T) {
	const log = "0: (79) r0 = *(u64 *)(r1 +48) ; R0_w=scalar()\n1: (57) r0 &= 7 ; R0_w=scalar(umax=6)\n2: (bf) r2 = r10 ; R2_w=fp0\n3: (95) exit\n"
	c := writeup.Case{Trial: trial.Trial{Program: bpftest.Parse(t, log), LogLevel: 2}, Reply: &trial.Reply{Log: log}}
	c.Judgement = (&judge.Judge{Oracle: bpftest.Oracle(t)}).Compare(c.Trial, c.Reply)
	l := c.Listing()
	want := []finding.Instruction{
		{PC: 1, Text: "r0 &= 7", Verifier: []string{"r0=scalar(umax=6)"}, Passes: 1, Values: []string{"r0=0x7"}, Disagrees: true},
		{PC: 2, Text: "r2 = r10", Verifier: []string{"r2=fp0"}, Passes: 1, Values: []string{"r2=fp+0"}},
	}
	if l.PC != 1 || !l.HasRun || len(l.Witness) == 0 || len(l.Lines) != 4 || l.Lines[0].Disagrees || !reflect.DeepEqual(l.Lines[1:3], want) {
		t.Errorf("got %+v", l)
	}
	c.Outcome = judge.RejectedSafe
	if l = c.Listing(); l.HasRun || l.Lines[1].Passes > 0 || !reflect.DeepEqual(l.Lines[1].Verifier, want[0].Verifier) {
		t.Errorf("without a run, got %+v", l)
	}
}
