package fuzz

import (
	"cmp"
	"fmt"
	"time"
)

const (
	// A corpus is distilled after so much fuzzing. What has come since the last time stays, to have its turn.
	distilEvery = 12 * time.Hour
	// A smaller one costs nothing to keep.
	smallCorpus = 2000
)

// distil does so if it is time to. A running campaign goes on with all that it has, and the next starts with less.
func (s *Station) distil() error {
	db, clock, mark := s.Store, "last distillation of "+string(s.Kind), "newest at the last distillation of "+string(s.Kind)
	past, err := db.Past(s.Kind)
	last, isKnown, unread := db.Position(clock)
	upTo, _, failed := db.Position(mark)
	newest, unknown := db.LastInput()
	if err = cmp.Or(err, unread, failed, unknown); err != nil || isKnown && past.Seconds-float64(last) < distilEvery.Seconds() {
		return err
	}
	if s.last.Corpus < smallCorpus {
		upTo = 0
	}
	if isKnown {
		d, err := db.Distil(s.Kind, upTo, false)
		if err != nil {
			return err
		} else if d.After < d.Before {
			s.Note(fmt.Sprintf("The stored corpus is distilled from %d inputs to %d, which reach the same blocks", d.Before, d.After))
		}
	}
	return cmp.Or(db.SetPosition(mark, newest), db.SetPosition(clock, int64(past.Seconds)))
}
