// Package wire encodes jobs for the executor and decodes what it leaves in shared memory. The
// layout is that of guest/executor/protocol.h.
package wire

// The sizes that both sides are built with.
const (
	PageSize     = 4096
	ChannelPages = 256
	Magic        = 0x314e52455551
	QueueSlots   = 64
	Callers      = 8
	TracePages   = 512
	MaxSequences = 4

	// MaxJobSize is all of the channel but its first page.
	MaxJobSize = (ChannelPages - 1) * PageSize

	traceWords = TracePages * PageSize / 8
	maxVars    = 4096
	maxArgs    = 6
	none       = 0xffff
)

// The offsets of struct control's fields.
const (
	ControlMagic     = 0
	ControlFeatures  = 8
	ControlSubmitted = 12
	ControlAcked     = 16
	ControlStarted   = 20
	ControlFinished  = 24
	ControlKilling   = 28
	ControlJobAt     = 32
	ControlFrames    = ControlJobAt + 4*QueueSlots
)

// The bits of ControlFeatures.
const (
	FeatureComparisons = 1
	FeatureFaults      = 2
)

// struct job
const (
	jobEnding       = 0
	jobMicros       = 4
	jobFlags        = 8
	jobCollect      = 12
	jobTimeout      = 16
	jobSeed         = 20
	jobUID          = 24
	jobGID          = 28
	jobCapabilities = 32
	jobCalls        = 40
	jobSetupCalls   = 42
	jobSequences    = 44
	jobVars         = 46
	jobSequence     = 48
	jobResultsAt    = jobSequence + MaxSequences*sequenceSize
	jobCallsAt      = jobResultsAt + 4
	jobTotalSize    = jobCallsAt + 4
	jobSize         = jobTotalSize + 8
	sequenceSize    = 8

	flagFresh   = 1
	flagBarrier = 2
)

// struct call
const (
	callNumber    = 48
	callOpsAt     = 52
	callOpsBefore = 56
	callOpsAfter  = 60
	callRetVar    = 64
	callAfter     = 66
	callFailNth   = 68
	callRerun     = 70
	callPatience  = 72
	callAsync     = 74
	callSize      = 80
)

// struct result
const (
	resultValue  = 0
	resultFlags  = 8
	resultError  = 12
	resultCaller = 16
	resultBegin  = 20
	resultEnd    = 24
	resultSize   = 32
)

type opKind uint8

const (
	opWrite opKind = iota
	opReserve
	opVarToMem
	opVarToArg
	opMemToVar
	opCapture

	opSize = 16
)
