package wire

import (
	"fmt"
	"io/fs"
	"os/exec"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// The C expression that each of the host's numbers must equal.
var layout = map[string]any{
	"PAGE": PageSize, "CHANNEL_PAGES": ChannelPages, "CHANNEL_MAGIC": Magic, "QUEUE_SLOTS": QueueSlots,
	"CALLERS": Callers, "TRACE_PAGES": TracePages, "TRACE_WORDS": traceWords, "MAX_SEQUENCES": MaxSequences,
	"BUFFERS": Buffers, "REMOTE": remote, "MAX_ARGS": maxArgs, "FIRST_PSEUDO": firstPseudo, "OP_IMAGE": opImage,
	"AT(job, remote_end)": jobRemoteEnd, "AT(job, devices)": jobDevices, "AT(call, remote)": callRemote,
	"AT(result, remote_begin)": resultRemote,
	"MAX_VARS":                 maxVars, "NONE": none, "DATA_BASE": prog.DataBase, "DATA_SIZE": prog.DataSize,
	"FEATURE_COMPARISONS": FeatureComparisons, "FEATURE_FAULTS": FeatureFaults,

	"AT(control, magic)": ControlMagic, "AT(control, features)": ControlFeatures,
	"AT(control, submitted)": ControlSubmitted, "AT(control, acked)": ControlAcked,
	"AT(control, started)": ControlStarted, "AT(control, finished)": ControlFinished,
	"AT(control, killing)": ControlKilling, "AT(control, job_at)": ControlJobAt,
	"AT(control, frames)": ControlFrames, "sizeof(struct control) <= PAGE": 1,

	"AT(job, ending)": jobEnding, "AT(job, micros)": jobMicros, "AT(job, flags)": jobFlags,
	"AT(job, collect)": jobCollect, "AT(job, timeout_ms)": jobTimeout, "AT(job, seed)": jobSeed,
	"AT(job, credentials.uid)": jobUID, "AT(job, credentials.gid)": jobGID,
	"AT(job, credentials.capabilities)": jobCapabilities, "AT(job, calls)": jobCalls,
	"AT(job, setup_calls)": jobSetupCalls, "AT(job, sequences)": jobSequences, "AT(job, vars)": jobVars,
	"AT(job, sequence)": jobSequence, "AT(job, results_at)": jobResultsAt, "AT(job, calls_at)": jobCallsAt,
	"AT(job, size)": jobTotalSize, "sizeof(struct job)": jobSize, "JOB_FRESH": flagFresh, "JOB_BARRIER": flagBarrier,
	"AT(sequence, first)": 0, "AT(sequence, end)": 2, "AT(sequence, cpu)": 4, "sizeof(struct sequence)": sequenceSize,

	"AT(call, args)": 0, "AT(call, number)": callNumber, "AT(call, ops_at)": callOpsAt,
	"AT(call, ops_before)": callOpsBefore, "AT(call, ops_after)": callOpsAfter, "AT(call, ret_var)": callRetVar,
	"AT(call, after)": callAfter, "AT(call, fail_nth)": callFailNth, "AT(call, rerun)": callRerun,
	"AT(call, patience_ms)": callPatience, "AT(call, async)": callAsync, "sizeof(struct call)": callSize,

	"AT(result, value)": resultValue, "AT(result, flags)": resultFlags, "AT(result, error)": resultError,
	"AT(result, caller)": resultCaller, "AT(result, begin)": resultBegin, "AT(result, end)": resultEnd,
	"sizeof(struct result)": resultSize,

	"AT(op, kind)": 0, "AT(op, format)": 1, "AT(op, var)": 2, "AT(op, addr)": 4, "AT(op, len)": 8,
	"sizeof(struct op)": opSize, "AT(adjust, div)": 0, "AT(adjust, add)": 8, "sizeof(struct adjust)": 16,
	"OP_WRITE": opWrite, "OP_RESERVE": opReserve, "OP_VAR_TO_MEM": opVarToMem, "OP_VAR_TO_ARG": opVarToArg,
	"OP_MEM_TO_VAR": opMemToVar, "OP_CAPTURE": opCapture,

	"FORMAT_LITTLE": syzlang.LittleEndian, "FORMAT_BIG": syzlang.BigEndian, "FORMAT_DECIMAL": syzlang.DecimalText,
	"FORMAT_HEX": syzlang.HexText, "FORMAT_OCTAL": syzlang.OctalText,
	"COLLECT_BLOCKS": job.Blocks, "COLLECT_COMPARISONS": job.Comparisons,
	"ENDED_CLEAN": job.Clean, "ENDED_RETIRED": job.Retired, "ENDED_STUCK": job.Stuck,
	"ENDED_TIMEOUT": job.TimedOut, "ENDED_DIED": job.Died,
	"CALL_STARTED": job.Started, "CALL_RETURNED": job.Returned, "CALL_BLOCKED": job.Blocked,
	"CALL_REFUSED": job.Refused, "CALL_FAULTED": job.Faulted, "CALL_OVERFLOWED": job.Overflowed,
}

func TestLayoutIsThatOfTheExecutor(t *testing.T) {
	source, err := guest.Executor.Source()
	if err != nil {
		t.Fatal(err)
	}
	header, err := fs.ReadFile(source, "protocol.h")
	if err != nil {
		t.Fatal(err)
	}
	text := fmt.Appendf(header, "#include <stddef.h>\n#define AT(type, field) offsetof(struct type, field)\n")
	for expression, value := range layout {
		text = fmt.Appendf(text, "_Static_assert((%s) == %dull, \"the host has %[2]d\");\n", expression, value)
	}
	cmd := exec.Command(guest.Compiler, "-fsyntax-only", "-w", "-x", "c", "-")
	cmd.Stdin = strings.NewReader(string(text))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
