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
	// Buffers are those of the callers, and then one for the kernel's threads.
	Buffers      = Callers + 1
	TracePages   = 512
	MaxSequences = 4

	// MaxJobSize is all of the channel but its first page.
	MaxJobSize = (ChannelPages - 1) * PageSize

	traceWords  = TracePages * PageSize / 8
	maxVars     = 4096
	maxArgs     = 8
	registers   = 6
	firstPseudo = 1024
	remote      = Callers
	none        = 0xffff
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
	ControlRaceFrame = ControlFrames + 4*ChannelPages
	ControlSpoiled   = ControlRaceFrame + 4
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
	jobRemoteEnd    = jobTotalSize + 4
	jobDevices      = jobRemoteEnd + 4
	jobVolume       = jobDevices + 8
	jobPlan         = jobVolume + volumeNameSize
	jobSize         = jobPlan + planSize
	volumeNameSize  = 16
	sequenceSize    = 8

	flagFresh   = 1
	flagBarrier = 2
	flagRace    = 4
)

// struct call
const (
	callNumber    = 64
	callOpsAt     = 68
	callOpsBefore = 72
	callOpsAfter  = 76
	callRetVar    = 80
	callAfter     = 82
	callFailNth   = 84
	callRerun     = 86
	callPatience  = 88
	callAsync     = 90
	callRemote    = 92
	callSize      = 96
)

// struct result
const (
	resultValue  = 0
	resultFlags  = 8
	resultError  = 12
	resultCaller = 16
	resultBegin  = 20
	resultEnd    = 24
	resultRemote = 28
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
	opImage

	opSize = 16
)
