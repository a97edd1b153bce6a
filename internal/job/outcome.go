package job

// Outcome is how a call ended, as far as the calls after it care. The numbers are stored.
type Outcome uint8

// The outcomes.
const (
	Unknown Outcome = iota
	Worked
	Failed
	Waited // it blocked, so it had passed its checks
)

// Outcome returns how the call ended.
func (c *Call) Outcome() Outcome {
	switch {
	case c.Status.Has(Blocked):
		return Waited
	case c.Status.Has(Refused), c.Status.Has(Returned) && c.Errno != 0:
		return Failed
	case c.Status.Has(Returned):
		return Worked
	}
	return Unknown
}

// Outcomes returns that of each call.
func (r *Result) Outcomes() []Outcome {
	outcomes := make([]Outcome, len(r.Calls))
	for i := range r.Calls {
		outcomes[i] = r.Calls[i].Outcome()
	}
	return outcomes
}
