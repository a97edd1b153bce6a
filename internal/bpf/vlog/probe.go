package vlog

import (
	"errors"
	"fmt"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

const probeText = `
call bpf_get_prandom_u32
r0 &= 255
if r0 > 9 goto end
r0 = 0
end:
exit
`

// Probe returns a program with a bound and a branch, whose log at level 2 is for CheckProbe.
func Probe() (*isa.Program, error) {
	p, err := isa.Parse("probe", probeText)
	if err == nil {
		p.Privilege = isa.Admin
	}
	return p, err
}

// ErrMisfit says that a kernel's logs would be misread, which would give false findings and hide true ones.
var ErrMisfit = errors.New("this kernel's verifier writes its log in a form that Quern cannot read")

// CheckProbe fails unless the log shows the probe's bound and both ways of its branch.
func CheckProbe(p *isa.Program, text string) error {
	const branch = 2
	step := Parse(p, text).First
	for step != nil && step.PC != branch && len(step.Next) == 1 {
		step = step.Next[0]
	}
	if step != nil && len(step.Next) == 2 {
		if f := step.Registers()[isa.R0]; f.Kind == Scalar && f.Admits(255) && !f.Admits(256) {
			return nil
		}
	}
	return fmt.Errorf("%w; the reader is made for Linux 6.1 and 6.12. Its log of a small program is:\n%.2000s", ErrMisfit, text)
}
