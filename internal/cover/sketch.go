package cover

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"
)

// Input is the hash of a program's calls up to and including one of them. All its bits must be mixed.
type Input uint32

const (
	registerBits = 6
	registers    = 1 << registerBits
	// Until there are more inputs than this, each has two bytes to itself.
	maxListed = registers / 2
	dense     = maxListed + 1
)

// Sketch counts distinct inputs in 65 bytes. It lists the first 32, and then becomes a HyperLogLog, whose
// standard error is 13%. Adding an input twice changes nothing, and so does merging twice.
type Sketch struct {
	listed uint8
	cells  [registers]byte
}

// rank is one more than the zeros that follow the bits of the register.
func (in Input) rank() uint8 {
	return uint8(bits.LeadingZeros32(uint32(in)<<registerBits|1<<(registerBits-1))) + 1
}

// Add reports whether it has changed the sketch.
func (s *Sketch) Add(in Input) bool {
	if s.listed == dense {
		cell := &s.cells[in>>(32-registerBits)]
		grows := in.rank() > *cell
		*cell = max(*cell, in.rank())
		return grows
	}
	for i := range s.listed {
		if s.at(i)>>16 == in>>16 {
			return false
		}
	}
	if s.listed == maxListed {
		s.condense()
		s.Add(in)
		return true
	}
	binary.BigEndian.PutUint16(s.cells[2*s.listed:], uint16(in>>16))
	s.listed++
	return true
}

// at returns a listed input, whose lost half is taken to give it the least rank.
func (s *Sketch) at(i uint8) Input {
	return Input(binary.BigEndian.Uint16(s.cells[2*i:]))<<16 | 1<<15
}

func (s *Sketch) condense() {
	list := *s
	*s = Sketch{listed: dense}
	s.Merge(&list)
}

// Merge adds the inputs of other.
func (s *Sketch) Merge(other *Sketch) {
	if other.listed != dense {
		for i := range other.listed {
			s.Add(other.at(i))
		}
		return
	}
	if s.listed != dense {
		s.condense()
	}
	for i, rank := range other.cells {
		s.cells[i] = max(s.cells[i], rank)
	}
}

// Count estimates how many distinct inputs were added.
func (s *Sketch) Count() uint64 {
	if s.listed != dense {
		return uint64(s.listed)
	}
	var sum, empty float64
	for _, rank := range s.cells {
		if sum += 1 / float64(uint64(1)<<rank); rank == 0 {
			empty++
		}
	}
	// The constants are those of Flajolet et al. for 64 registers.
	estimate := 0.709 * registers * registers / sum
	if estimate <= 2.5*registers && empty > 0 {
		estimate = registers * math.Log(registers/empty)
	}
	return max(uint64(math.Round(estimate)), dense)
}

// floor is the highest rank that can no longer change the sketch.
func (s *Sketch) floor() uint8 {
	if s.listed != dense {
		return 0
	}
	return slices.Min(s.cells[:])
}

func (s *Sketch) size() int { return min(2*int(s.listed), registers) }

// Append appends the sketch's stored form.
func (s *Sketch) Append(to []byte) []byte {
	return append(append(to, s.listed), s.cells[:s.size()]...)
}

var errSketch = errors.New("not a sketch")

// Cut takes what Append wrote from the start of packed, and returns the rest.
func (s *Sketch) Cut(packed []byte) (rest []byte, err error) {
	if len(packed) == 0 || packed[0] > dense {
		return nil, errSketch
	}
	*s = Sketch{listed: packed[0]}
	if copy(s.cells[:s.size()], packed[1:]) < s.size() || s.listed == dense && slices.Max(s.cells[:]) > Input(0).rank() {
		return nil, errSketch
	}
	return packed[1+s.size():], nil
}
