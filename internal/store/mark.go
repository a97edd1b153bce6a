package store

import "github.com/quern-fuzz/quern/internal/userinput"

// Mark is what the user has said of a finding.
type Mark string

// The marks. Returned is for one that was marked fixed, and has since been seen on another build.
const (
	Unmarked Mark = "open"
	Known    Mark = "known"
	Fixed    Mark = "fixed"
	Returned Mark = "returned"
)

// NeedsALook is true of a finding that nobody has dealt with.
func (m Mark) NeedsALook() bool { return m == Unmarked || m == Returned }

// SetMark marks a stored finding.
func (s *Store) SetMark(id string, m Mark) error {
	if m != Unmarked && m != Known && m != Fixed {
		return userinput.Errorf("a finding is marked %s, %s or %s, not %.40q", Known, Fixed, Unmarked, m)
	}
	if s.readOnly {
		return userinput.Errorf("%s cannot be written", s.path)
	}
	return s.write(func(w *writer) {
		w.exec(`INSERT OR REPLACE INTO marks SELECT id, ?, (SELECT count(DISTINCT kernel) FROM sightings WHERE finding = findings.id) FROM findings WHERE id = ?`, m, id)
	})
}
