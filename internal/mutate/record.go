package mutate

import (
	"math"
	"sync/atomic"
)

// Record compares what something has given with what the average of its rivals would have, for the
// same effort and at the same moments. Finds get rarer as a campaign goes on, and this does not care.
type Record struct {
	Gained   float64 `json:"gained"`
	Expected float64 `json:"expected"`
}

// Plus returns the record with one more try. It forgets in proportion once it holds more than memory,
// so that what has dried up falls, and what was given up gets another chance.
func (r Record) Plus(gained, expected, memory float64) Record {
	r = Record{r.Gained + gained, r.Expected + expected}
	if total := r.Gained + r.Expected; total > memory {
		r = Record{r.Gained * memory / total, r.Expected * memory / total}
	}
	return r
}

// Ratio is 1 for the average. It starts at prior, which counts for as much as doubt of what is expected.
func (r Record) Ratio(prior, doubt float64) float64 {
	return (r.Gained + prior*doubt) / (r.Expected + doubt)
}

// A tally is a Record that VMs share without a lock. Of two updates at once, one may be lost.
type tally struct{ bits atomic.Uint64 }

func (t *tally) get() Record {
	bits := t.bits.Load()
	return Record{float64(math.Float32frombits(uint32(bits))), float64(math.Float32frombits(uint32(bits >> 32)))}
}

func (t *tally) set(r Record) {
	t.bits.Store(uint64(math.Float32bits(float32(r.Gained))) | uint64(math.Float32bits(float32(r.Expected)))<<32)
}

func (t *tally) add(gained, expected, memory float64) { t.set(t.get().Plus(gained, expected, memory)) }

// Worth is what some new blocks count for. One lucky call that opens a whole subsystem says little about the next.
func Worth(blocks int) float64 { return math.Sqrt(float64(blocks)) }
