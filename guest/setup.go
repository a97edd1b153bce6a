package guest

import _ "embed" // for Setup

// Setup is the C source of the set-up that the executor and the C reproducers share.
//
//go:embed executor/setup.h
var Setup string
