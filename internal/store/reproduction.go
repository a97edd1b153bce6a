package store

import (
	"fmt"
	"time"

	"github.com/gofrs/flock"
)

// State is how far the reproduction of a finding is.
type State string

// The states. A finding stays Waiting or Running if its reproduction is cut short, and the next takes it up.
const (
	Waiting   State = "waiting"
	Running   State = "running"
	Done      State = "done"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Progress sums a reproduction up.
type Progress struct {
	State State `json:"state"`
	// Detail says what it is doing, or what it could not do.
	Detail string `json:"detail"`
	// Tries counts the searches that have failed.
	Tries int `json:"failed_tries"`
	// Calls is the length of the reproducer; zero while there is none.
	Calls int  `json:"calls"`
	HasC  bool `json:"has_c"`
	// Seconds is the time that the reproducers took to make, without the boots that measure the rate.
	Seconds float64 `json:"seconds"`
	// The C reproducer, or else the program, gave the crash in Crashes of Boots fresh VMs.
	Crashes int `json:"crashes"`
	Boots   int `json:"boots"`
}

// Rate returns the measured rate in words, or "" if there is none.
func (p Progress) Rate() string {
	if p.Boots == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d fresh boots", p.Crashes, p.Boots)
}

// Reproduction is a finding's reproducers, as far as they have been made.
type Reproduction struct {
	Progress
	// Program is as repro.Case writes it, and C is set only once it has given the crash in a VM.
	// For an eBPF program they are its listing and its loader, which has not run until Boots says so.
	Program, C []byte
}

// Spend adds to the time taken.
func (r *Reproduction) Spend(d time.Duration) { r.Seconds += d.Seconds() }

// Reproduction returns that of a finding.
func (s *Store) Reproduction(id string) (Reproduction, error) {
	var r Reproduction
	err := s.db.QueryRow(`SELECT state, detail, tries, program, calls, c, seconds, crashes, boots FROM reproductions WHERE finding = ?`, id).
		Scan(&r.State, &r.Detail, &r.Tries, &r.Program, &r.Calls, &r.C, &r.Seconds, &r.Crashes, &r.Boots)
	r.HasC = len(r.C) > 0
	return r, s.explain(err)
}

// SetReproduction replaces that of a finding. One that has been cancelled stays so, which it reports.
func (s *Store) SetReproduction(id string, r Reproduction) (cancelled bool, err error) {
	var state string
	err = s.write(func(w *writer) {
		w.row(&state, `UPDATE reproductions SET state = iif(state = ?, state, ?), detail = ?, tries = ?, program = ?, calls = ?, c = ?,
			seconds = ?, crashes = ?, boots = ? WHERE finding = ? RETURNING state`,
			Cancelled, r.State, r.Detail, r.Tries, blob(r.Program), r.Calls, blob(r.C), r.Seconds, r.Crashes, r.Boots, id)
	})
	return State(state) == Cancelled, err
}

// SetState changes a reproduction's state alone. A process that works on one notices that it is Cancelled.
func (s *Store) SetState(id string, state State) error {
	return s.write(func(w *writer) { w.exec(`UPDATE reproductions SET state = ? WHERE finding = ?`, state, id) })
}

// LockReproduction takes the right to work on a finding's reproduction, which ends with the process.
// It returns nil if another process has it.
func (s *Store) LockReproduction(id string) (*flock.Flock, error) {
	lock := s.lockFor("repro-" + id)
	if locked, err := lock.TryLock(); !locked {
		return nil, err
	}
	return lock, nil
}

// isAbandoned reports whether no process has a reproduction, as after a kill.
func (s *Store) isAbandoned(id string) bool {
	lock, _ := s.LockReproduction(id) // a reader that cannot tell shows what is stored
	return lock != nil && lock.Close() == nil
}
