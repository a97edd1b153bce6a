package wire

import (
	"fmt"
	"os"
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

	"AT(control, race_frame)": ControlRaceFrame, "AT(control, spoiled)": ControlSpoiled, "AT(job, volume)": jobVolume,
	"AT(job, plan)": jobPlan, "JOB_RACE": flagRace, "RACE_VERSION": guest.RaceVersion, "RACE_LOGS": RaceLogs,
	"RACE_LOG_PAGES": RaceLogPages, "RACE_RECORDS": raceRecords, "RACE_FRAMES": raceFrames, "RACE_LOCKS": raceLocks,
	"RACE_MEETINGS": raceMeetings, "RACE_INTERRUPT": raceInterrupt, "RACE_NO_CALL": none, "AT(race_board, log_frame)": BoardLogFrames,
	"RACE_TRACE": job.Trace, "RACE_OBSERVE": job.Observe, "RACE_PEER_FIRST": job.PeerFirst, "RACE_HOLDER_FIRST": job.HolderFirst,

	"AT(race_plan, mode)": planMode, "AT(race_plan, site)": planSite, "AT(race_plan, stack)": planStack, "AT(race_plan, call)": planCall,
	"AT(race_plan, occurrence)": planOccurrence, "AT(race_plan, peer_site)": planPeerSite, "AT(race_plan, awaits)": planAwaits,
	"AT(race_plan, grace_micros)": planGrace, "AT(race_plan, micros)": planMicros, "AT(race_plan, gated)": planGated,

	"AT(race_record, addr)": 0, "AT(race_record, site)": recordSite, "AT(race_record, stack)": recordStack,
	"AT(race_record, nanos)": recordNanos, "AT(race_record, size)": recordBytes, "AT(race_record, thread)": recordThread,
	"AT(race_record, call)": recordCall, "AT(race_record, kind)": recordKind, "AT(race_record, locks)": recordLocks,
	"sizeof(struct race_record)": recordSize, "RACE_WRITE": job.Write, "RACE_MARKED": job.Marked, "RACE_FREE": job.Free,
	"RACE_LOCK": kindLock, "RACE_SHARED": kindShared, "RACE_STOCK": kindStock,

	"AT(race_side, value)": sideValue, "AT(race_side, name)": sideName, "AT(race_side, frames)": sideFrames,
	"AT(race_side, lock)": sideLocks, "sizeof(struct race_side)": sideSize, "sizeof(struct race_lock)": lockSize,
	"AT(race_lock, shared)": 4, "AT(race_lock, name)": 5,

	"AT(race_log, job)": 0, "AT(race_log, records)": logRecords, "AT(race_log, thinned)": logThinned, "AT(race_log, outcome)": logOutcome,
	"AT(race_log, meetings)": logMeetings, "AT(race_log, final)": logFinal, "AT(race_log, held)": logHeld,
	"AT(race_log, met)": logHeld + sideSize, "AT(race_log, record)": logRecord, "sizeof(struct race_log)": RaceLogPages * PageSize,
	"RACE_HELD": outcomeHeld, "RACE_EXCLUDED": outcomeExcluded, "RACE_FINAL": outcomeFinal,
}

func TestLayoutIsThatOfTheExecutor(t *testing.T) {
	source, err := guest.Executor.Source()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, source); err != nil {
		t.Fatal(err)
	}
	text := []byte("#include \"protocol.h\"\n#include <stddef.h>\n#define AT(type, field) offsetof(struct type, field)\n")
	for expression, value := range layout {
		text = fmt.Appendf(text, "_Static_assert((%s) == %dull, \"the host has %[2]d\");\n", expression, value)
	}
	cmd := exec.Command(guest.Compiler, "-fsyntax-only", "-w", "-I", dir, "-x", "c", "-")
	cmd.Stdin = strings.NewReader(string(text))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
