package prog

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

// maxProp bounds the numbers in Props, so that they fit a C int.
const maxProp = 1<<31 - 1
