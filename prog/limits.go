package prog

import "fmt"

// The limits of a program. Parse and Repair refuse a text that exceeds one, and Validate a program.
const (
	// MaxText is the size of a program's text, in bytes.
	MaxText = 8 << 20
	// MaxCalls is the number of calls.
	MaxCalls = 256
	// MaxDepth is how deep values nest. An argument is at depth 1; each pointer, struct, array and
	// union adds a level.
	MaxDepth = 128
	// MaxValues is the number of values in all calls, counting those that the text leaves out.
	MaxValues = 1 << 19
	// MaxBuffer is the length of one buffer, which must fit in the data area.
	MaxBuffer = DataSize
	// MaxBytes is the length of all input buffers together. A few bytes of text can ask for a
	// whole buffer of zeros, so MaxText does not bound it.
	MaxBytes = 2 * DataSize
)

const (
	// maxProp bounds the numbers in Props, so that they fit a C int.
	maxProp = 1<<31 - 1
	// maxProperties leaves room for properties that are yet to be invented.
	maxProperties = 16
	// maxComments is how many leading comments are kept. Further ones are skipped.
	maxComments = 1024
)

var (
	errTooManyCalls  = fmt.Errorf("more than %d calls", MaxCalls)
	errTooDeep       = fmt.Errorf("values nest more than %d deep", MaxDepth)
	errTooManyValues = fmt.Errorf("more than %d values", MaxValues)
	errLongBuffer    = fmt.Errorf("a buffer of more than %d bytes", MaxBuffer)
	errTooManyBytes  = fmt.Errorf("more than %d bytes in buffers", MaxBytes)
)
