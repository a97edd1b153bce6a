package store

import (
	"cmp"
	"database/sql"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Finding is a stored finding.
type Finding struct {
	finding.Finding
	Count     int       `json:"count"`
	FirstSeen time.Time `json:"first_seen"`
	LastSeen  time.Time `json:"last_seen"`
	// Garbled is set if none of its reports is whole.
	Garbled bool `json:"garbled"`
	// Reproduced is set once a program has given the crash again on a fresh kernel.
	Reproduced   bool     `json:"reproduced"`
	Reproduction Progress `json:"reproduction"`
	// Rarity is nil unless a campaign found it, and could tell where.
	Rarity *Rarity `json:"rarity,omitempty"`
	// Harm is set for a race.
	Harm finding.Harm `json:"harm,omitempty"`
	Mark Mark         `json:"mark"`
}

// Rarity is how much the code of a finding had run when it was first seen.
type Rarity struct {
	cover.Count
	// Percentile is the percentage of the covered blocks that were rarer.
	Percentile float64 `json:"percentile"`
	// Before is set if the blamed line had never run to its end, and the count is of the rarest block that leads to it.
	Before bool `json:"before"`
}

// SetRarity does nothing for a finding that has one.
func (s *Store) SetRarity(id string, r Rarity) error {
	return s.write(func(w *writer) { w.exec(`INSERT OR IGNORE INTO rarities VALUES (?, ?)`, id, inJSON(&r)) })
}

// Findings returns every finding, by the rank of its kind, then the most harmful, and then oldest first.
func (s *Store) Findings() ([]Finding, error) { return s.findings("") }

func (s *Store) findings(prefix string) ([]Finding, error) {
	all := []Finding{}
	err := s.each(func(rows *sql.Rows) error {
		var f Finding
		var first, last int64
		p := &f.Reproduction
		err := rows.Scan(&f.ID, &f.Kind, &f.Title, &f.Count, &first, &last, &f.Garbled,
			&p.State, &p.Detail, &p.Tries, &p.Calls, &p.HasC, &p.Seconds, &p.Crashes, &p.Boots, inJSON(&f.Rarity), &f.Harm, &f.Mark)
		f.FirstSeen, f.LastSeen, f.Reproduced = time.Unix(first, 0), time.Unix(last, 0), p.Calls > 0
		all = append(all, f)
		return err
	}, `SELECT id, kind, title, count, first_seen, last_seen, (SELECT min(flaws) >= ?1 FROM sightings WHERE finding = findings.id),
		state, detail, tries, calls, length(c) > 0, seconds, crashes, boots, coalesce((SELECT rarity FROM rarities WHERE finding = findings.id), 'null'),
		coalesce((SELECT race ->> 'harm' FROM races WHERE finding = findings.id), ''),
		coalesce((SELECT iif(mark = ?2 AND kernels < (SELECT count(DISTINCT kernel) FROM sightings WHERE finding = findings.id), ?3, mark)
			 FROM marks WHERE finding = findings.id), ?4)
		FROM findings JOIN reproductions ON finding = id WHERE substr(id, 1, length(?5)) = ?5 ORDER BY findings.rowid`, garbledFlaw, Fixed, Returned, Unmarked, prefix)
	for i := range all {
		if p := &all[i].Reproduction; p.State == Running && s.isAbandoned(all[i].ID) {
			p.State, p.Detail = Waiting, ""
		}
	}
	slices.SortStableFunc(all, func(a, b Finding) int { return cmp.Or(a.Kind.Rank()-b.Kind.Rank(), b.Harm.Rank()-a.Harm.Rank()) })
	return all, err
}

// CountAgain adds to the count of a stored finding, without evidence.
func (s *Store) CountAgain(id string, times int, now time.Time) error {
	return s.write(func(w *writer) {
		w.exec(`UPDATE findings SET count = count + ?, last_seen = ? WHERE id = ?`, times, now.Unix(), id)
	})
}

// Finding returns the one finding whose id starts with prefix.
func (s *Store) Finding(prefix string) (Finding, error) {
	matches, err := s.findings(prefix)
	if err != nil {
		return Finding{}, err
	}
	switch len(matches) {
	case 0:
		return Finding{}, userinput.Errorf("%s has no finding %q; 'quern findings' lists them", s.path, prefix)
	case 1:
		return matches[0], nil
	}
	return Finding{}, userinput.Errorf("%d findings start with %q; give more of the id", len(matches), prefix)
}
