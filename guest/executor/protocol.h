// The layout of the memory that the host and the executor share. internal/wire is the host's
// copy, and a test holds the two together.
#pragma once

#include <stdint.h>

#include "race_protocol.h"

#define PAGE 4096u
#define DATA_BASE 0x200000000000ull
#define DATA_SIZE (16u << 20)

// The channel is a spare KCOV buffer, because its pages never move: struct control in the first
// page, then the jobs. Until the first job, the second page on holds the trace buffers' frames.
#define CHANNEL_PAGES 256u
#define CHANNEL_MAGIC 0x314e52455551ull
#define QUEUE_SLOTS 64u

// Each calling thread has a KCOV buffer of its own.
#define CALLERS 8u
#define TRACE_PAGES 512u
#define TRACE_WORDS (TRACE_PAGES * PAGE / 8)

// One more buffer has the traces of kernel threads that work for a worker.
#define REMOTE CALLERS
#define BUFFERS (CALLERS + 1)

#define MAX_ARGS 8u
#define FIRST_PSEUDO 1024u
#define MAX_SEQUENCES 4u
#define MAX_VARS 4096u
#define NONE 0xffffu

enum feature {
	FEATURE_COMPARISONS = 1,
	FEATURE_FAULTS = 2,
};

// Jobs are numbered from zero at boot, and acked <= finished <= started <= submitted.
struct control {
	uint64_t magic;
	uint32_t features;
	uint32_t submitted; // by the host
	uint32_t acked;     // by the host, which has copied these jobs' traces
	uint32_t started;
	uint32_t finished;
	uint32_t killing; // a worker has been killed and is not dead yet
	uint32_t job_at[QUEUE_SLOTS]; // offset in the channel, by job number modulo QUEUE_SLOTS
	uint32_t frames[CHANNEL_PAGES];
	uint32_t race_frame; // of the race runtime's board, or zero
	uint32_t spoiled;    // a volume is of no more use
};

enum collect {
	COLLECT_BLOCKS,
	COLLECT_COMPARISONS,
};

enum job_flag {
	JOB_FRESH = 1,   // needs a worker that has run nothing
	JOB_BARRIER = 2, // its sequences are on different CPUs, and start together
	JOB_RACE = 4,    // its sequences are traced, as its plan says
};

enum ending {
	ENDED_CLEAN,
	ENDED_RETIRED, // the job may have changed its worker
	ENDED_STUCK,   // a call would not unblock
	ENDED_TIMEOUT,
	ENDED_DIED,
};

struct credentials {
	uint32_t uid, gid;
	uint64_t capabilities;
};

struct sequence {
	uint16_t first, end, cpu, unused;
};

// Offsets in a job count from its start.
struct job {
	uint32_t ending; // by the guest
	uint32_t micros; // by the guest
	uint32_t flags, collect;
	uint32_t timeout_ms, seed;
	struct credentials credentials;
	uint16_t calls, setup_calls, sequences, vars;
	struct sequence sequence[MAX_SEQUENCES];
	uint32_t results_at, calls_at;
	uint32_t size;
	uint32_t remote_end; // by the guest; see struct result
	uint64_t devices;    // the network devices that it names
	char volume[16];     // the type of the volume to work in, or empty
	struct race_plan plan;
};

struct call {
	uint64_t args[MAX_ARGS];
	uint32_t number;
	uint32_t ops_at; // ops_before, then ops_after
	uint32_t ops_before, ops_after;
	uint16_t ret_var;
	uint16_t after; // a call that must have returned or blocked first
	uint16_t fail_nth, rerun;
	uint16_t patience_ms; // how long it may sleep before the sequence goes on
	uint16_t async;
	uint32_t remote; // it leaves work to a kernel thread, which is waited for
};

enum op_kind {
	OP_WRITE,     // copy the len bytes that follow, padded to 8, to addr
	OP_RESERVE,   // the kernel will write len bytes at addr
	OP_VAR_TO_MEM,
	OP_VAR_TO_ARG, // addr is the argument's index
	OP_MEM_TO_VAR,
	OP_CAPTURE,    // copy len bytes from addr to the space that follows, padded to 8
	OP_IMAGE,      // point argument addr at the len bytes that follow, padded to 8
};

enum format {
	FORMAT_LITTLE,
	FORMAT_BIG,
	FORMAT_DECIMAL,
	FORMAT_HEX,
	FORMAT_OCTAL,
};

// The ops that read a variable are followed by struct adjust. They do nothing if it is not set.
struct op {
	uint8_t kind, format;
	uint16_t var;
	uint32_t addr, len, unused;
};

struct adjust {
	uint64_t div, add;
};

enum call_flag {
	CALL_STARTED = 1,
	CALL_RETURNED = 2,
	CALL_BLOCKED = 4,
	CALL_REFUSED = 8,
	CALL_FAULTED = 16,
	CALL_OVERFLOWED = 32,
};

// The call's trace is the words from begin up to end of a caller's buffer, not counting word 0.
// Its remote trace is from remote_begin up to that of the next call, or to the job's remote_end.
struct result {
	uint64_t value;
	uint32_t flags, error;
	uint32_t caller, begin, end, remote_begin;
};
