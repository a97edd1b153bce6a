package verifier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/suite"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
	"github.com/quern-fuzz/quern/internal/job"
)

// Selftests is how the oracle does on the kernel's own tests.
type Selftests struct {
	// Ratio is the share of the tests that are Inside the model: they get an answer at each of their privileges.
	Ratio  float64 `json:"ratio"`
	Tests  int     `json:"tests"`
	Inside int     `json:"inside"`
	// Outside counts the others by cause.
	Outside map[string]int `json:"outside"`
	// The rest counts loads, of which a socket filter has two.
	BothAccept int `json:"both_accept"`
	BothReject int `json:"both_reject"`
	// Disagreements names the loads of each kind.
	Disagreements map[string][]string `json:"disagreements"`
	// Unexpected are those on which this kernel does not give the verdict that the test expects.
	Unexpected []string `json:"unexpected"`
}

// RunSelftests puts those of the kernel's source to the oracle and to the kernel.
func RunSelftests(ctx context.Context, o Options) (*Selftests, error) {
	tests, err := suite.Read(ctx, o.VM.Kernel.Source)
	if err != nil {
		return nil, err
	}
	r := &Selftests{Tests: len(tests), Outside: map[string]int{}, Disagreements: map[string][]string{}, Unexpected: []string{}}
	err = o.serve(ctx, 1, func(ctx context.Context, vms job.Executor, j *judge.Judge) error {
		j.Limits = oracle.Patient
		for _, t := range tests {
			if t.Program != nil {
				if t.Outside, err = r.add(ctx, vms, j, t); err != nil {
					return fmt.Errorf("%s: %s: %w", t.File, t.Name, err)
				}
			}
			if t.Outside != "" {
				r.Outside[t.Outside]++
			} else {
				r.Inside++
			}
		}
		return nil
	})
	r.Ratio = float64(r.Inside) / float64(r.Tests)
	return r, err
}

// add returns why the test is outside the model, if it is.
func (r *Selftests) add(ctx context.Context, vms job.Executor, j *judge.Judge, t suite.Test) (outside string, err error) {
	for _, privilege := range slices.Sorted(maps.Keys(t.Accepted)) {
		load := trial.Trial{Program: t.Program.Clone(), LogLevel: 2, Patient: true}
		load.Program.Privilege = privilege
		reply, err := load.Run(ctx, vms)
		if errors.Is(err, trial.ErrNoVerdict) {
			return "no verdict of the kernel", nil
		} else if err != nil {
			return "", err
		}
		found := j.Compare(load, reply)
		complaint := judge.Complaint(reply, vlog.Parse(load.Program, reply.Log))
		name := fmt.Sprintf("%s: %s (%s)", t.File, t.Name, privilege)
		if !reply.Accepted() {
			name += ": " + strings.Join(complaint, "; ")
		}
		if found.Outcome != judge.Undecided && reply.Accepted() != t.Accepted[privilege] {
			r.Unexpected = append(r.Unexpected, name)
		}
		switch kind := found.Title; found.Outcome {
		case judge.Undecided:
			_, outside, _ = strings.Cut(found.Verdict.Doubt, ": ")
			if outside == "" {
				outside = found.Verdict.Doubt
			}
		case judge.BothAccept:
			r.BothAccept++
		case judge.BothReject:
			r.BothReject++
		default:
			if policy := rules.PolicyOf(complaint); kind == "" && policy != nil {
				kind = policy.Name
			} else if kind == "" {
				kind = "policy/well-formed"
			}
			r.Disagreements[kind] = append(r.Disagreements[kind], name)
		}
	}
	return outside, nil
}
