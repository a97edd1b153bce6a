// Package bench measures the figures that the documentation gives.
package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/vm"
)

// The emulator translates the calls' code, and the kernel fills its caches, before timing starts.
const warmUp = time.Second

// FloorOptions say how long Floor measures.
type FloorOptions struct {
	Rounds int
	// Duration is that of one run, without its boot and warm-up.
	Duration time.Duration
	// Note is told of each run.
	Note func(string)
}

// Side is what runs a program.
type Side string

// The sides.
const (
	// Quern is the whole path: encoding, the executor, the history and counting coverage.
	Quern Side = "quern"
	// Bare is a C loop of the same calls under KCOV.
	Bare Side = "floor"
)

// Run is one side running one program, in a VM of its own.
type Run struct {
	Program  string  `json:"program"`
	Side     Side    `json:"side"`
	Round    int     `json:"round"`
	Programs uint64  `json:"programs"`
	PCs      uint64  `json:"pcs"`
	Seconds  float64 `json:"seconds"`
	// CPUSeconds is the time of this process and QEMU. Other load on the host changes it less.
	CPUSeconds float64 `json:"cpu_seconds"`
}

func (r Run) rate() float64      { return float64(r.Programs) / r.Seconds }
func (r Run) pcs() float64       { return float64(r.PCs) / float64(r.Programs) }
func (r Run) cpuMicros() float64 { return 1e6 * r.CPUSeconds / float64(r.Programs) }

// Medians are over the rounds of one side.
type Medians struct {
	Rate float64 `json:"programs_per_second"`
	// PCs are those that KCOV records in the calls, without the clean-up.
	PCs       float64 `json:"pcs_per_program"`
	CPUMicros float64 `json:"cpu_micros_per_program"`
}

// Comparison is the outcome for one program.
type Comparison struct {
	// Ratio is Quern's median rate over the floor's.
	Ratio float64 `json:"ratio"`
	Quern Medians `json:"quern"`
	Floor Medians `json:"floor"`
}

// FloorResult is what Floor measured.
type FloorResult struct {
	Accel    vm.Accel   `json:"accelerator"`
	Plain    Comparison `json:"plain"`
	Blocking Comparison `json:"blocking"`
	Runs     []Run      `json:"runs"`
}

// Floor compares Quern's rate with that of a bare C loop of the same calls. While it runs, this
// process and its VM share one core.
func Floor(ctx context.Context, cfg vm.Config, options FloorOptions) (*FloorResult, error) {
	programs, err := loadPrograms()
	if err != nil {
		return nil, err
	}
	unpin, err := Pin(ThisCore)
	if err != nil {
		return nil, fmt.Errorf("pinning to one core: %w", err)
	}
	defer unpin()

	cfg.Count = 1
	result := &FloorResult{}
	// Quern goes first, which settles the accelerator for both.
	sides := []Side{Quern, Bare}
	for round := 1; round <= options.Rounds; round++ {
		for _, p := range programs {
			for _, side := range sides {
				run := Run{Program: p.name, Side: side, Round: round}
				if side == Quern {
					cfg.Accel, err = run.throughQuern(ctx, cfg, p, options.Duration)
					cfg.Note = nil
				} else {
					err = run.bare(ctx, cfg, options.Duration)
				}
				if err != nil {
					return nil, fmt.Errorf("the %s program on the %s side: %w", p.name, side, err)
				}
				options.Note(fmt.Sprintf("Round %d of %d, %s, %s: %.0f programs a second", round, options.Rounds, p.name, side, run.rate()))
				result.Runs = append(result.Runs, run)
			}
		}
		// A drift in the host's speed must not favour one side.
		slices.Reverse(sides)
	}
	result.Accel, result.Plain, result.Blocking = cfg.Accel, compare(result.Runs, plain), compare(result.Runs, blocking)
	return result, nil
}

func compare(runs []Run, program string) Comparison {
	of := func(side Side) Medians {
		own := slices.DeleteFunc(slices.Clone(runs), func(r Run) bool { return r.Program != program || r.Side != side })
		return Medians{median(own, Run.rate), median(own, Run.pcs), median(own, Run.cpuMicros)}
	}
	quern, floor := of(Quern), of(Bare)
	return Comparison{Ratio: quern.Rate / floor.Rate, Quern: quern, Floor: floor}
}

func median(runs []Run, of func(Run) float64) float64 {
	values := make([]float64, len(runs))
	for i, r := range runs {
		values[i] = of(r)
	}
	return middle(values)
}
