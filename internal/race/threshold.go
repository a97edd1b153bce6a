package race

import "time"

// The paper's constants. Its times are for KVM, and emulation stretches every gap.
const (
	thresholdPeriod = 30 * time.Second
	firstThreshold  = 2500 * time.Microsecond
	minThreshold    = 500 * time.Microsecond
	maxThreshold    = 10 * time.Millisecond
	emulatedStretch = 4
	smoothing       = 0.8
	// Periods of work in the queue.
	highWater, lowWater = 40, 10
)

// threshold is the widest gap that makes a pair a candidate. It follows the backpressure from the queue.
type threshold struct {
	Gap time.Duration `json:"gap"`
	// Produced and Consumed are candidates a period, smoothed.
	Produced float64 `json:"produced"`
	Consumed float64 `json:"consumed"`
}

// adjust takes the candidates of one period, and those that are pending after it.
func (t *threshold) adjust(produced, consumed, pending int) {
	t.Produced = smoothing*t.Produced + (1-smoothing)*float64(produced)
	t.Consumed = smoothing*t.Consumed + (1-smoothing)*float64(consumed)
	switch work := float64(pending) / max(t.Consumed, 1); {
	case work > highWater && t.Produced >= t.Consumed:
		t.Gap = max(t.Gap/2, minThreshold)
	case pending == 0 || work < lowWater && t.Produced <= t.Consumed:
		t.Gap = min(t.Gap+(maxThreshold-minThreshold)/20, maxThreshold)
	}
}
