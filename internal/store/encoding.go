package store

import (
	"database/sql/driver"
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/userinput"
)

var errDamaged = userinput.Bad(errors.New("stored coverage is damaged"))

func packSet[T ~uint32](set cover.Set[T]) []byte {
	bitmap := roaring.New()
	for _, item := range set {
		bitmap.Add(uint32(item))
	}
	packed, _ := bitmap.ToBytes() // it writes to memory
	return packed
}

// union gathers packed sets.
type union[T ~uint32] struct{ all roaring.Bitmap }

// add takes a set whose items count from base.
func (u *union[T]) add(packed []byte, base T) error {
	var set roaring.Bitmap
	if set.UnmarshalBinary(packed) != nil || set.Validate() != nil {
		return errDamaged
	}
	if base == 0 {
		u.all.Or(&set)
	} else {
		u.all.Or(roaring.AddOffset(&set, uint32(base)))
	}
	return nil
}

func (u *union[T]) set() cover.Set[T] {
	set := make(cover.Set[T], 0, u.all.GetCardinality())
	for item := range roaring.Values(&u.all) {
		set = append(set, T(item))
	}
	return set
}

func packTally[K ~uint32](tally map[K]uint64) []byte {
	packed := []byte{}
	var last K
	for _, key := range slices.Sorted(maps.Keys(tally)) {
		packed = binary.AppendUvarint(binary.AppendUvarint(packed, uint64(key-last)), tally[key])
		last = key
	}
	return packed
}

// addTally adds packed counts, whose keys count from base, to a tally.
func addTally[K ~uint32](tally map[K]uint64, packed []byte, base K) error {
	for key := base; len(packed) > 0; {
		var pair [2]uint64
		for i := range pair {
			var n int
			if pair[i], n = binary.Uvarint(packed); n <= 0 {
				return errDamaged
			}
			packed = packed[n:]
		}
		key += K(pair[0])
		tally[key] += pair[1]
	}
	return nil
}

// asJSON is a column that holds a value as JSON.
type asJSON[T any] struct{ value *T }

func inJSON[T any](value *T) asJSON[T] { return asJSON[T]{value} }

func (j asJSON[T]) Value() (driver.Value, error) {
	text, err := json.Marshal(j.value)
	return string(text), err
}

func (j asJSON[T]) Scan(column any) error {
	text, _ := column.(string) // the tables are strict
	return json.Unmarshal([]byte(text), j.value)
}
