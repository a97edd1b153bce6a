/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
// What the race runtime in the kernel shares with the executor and the host. internal/wire is the
// host's copy, and a test holds the two together.
#pragma once

#ifndef __KERNEL__
#include <stdint.h>
#endif

#define RACE_VERSION 1u
#define RACE_CALLERS 8u
// Job number n writes to log n modulo RACE_LOGS.
#define RACE_LOGS 8u
#define RACE_LOG_PAGES 512u
#define RACE_RECORDS 65280u
#define RACE_FRAMES 24u
#define RACE_LOCKS 6u
#define RACE_MEETINGS 12u
// The call of a kernel thread or an interrupt.
#define RACE_NO_CALL 0xffffu
// Threads from here on are interrupts.
#define RACE_INTERRUPT 0x40000000u

// The ioctls of the runtime's file in debugfs.
#define RACE_JOIN 0x7101u  // the thread is the caller with this index
#define RACE_BEGIN 0x7102u // takes a struct race_plan
#define RACE_END 0x7103u

// The one page that the file maps.
struct race_board {
	uint32_t version, frame;
	uint32_t log_frame[RACE_LOGS]; // each log is contiguous
	uint32_t call[RACE_CALLERS];   // by the executor: the call's index plus one, while it is made
	uint32_t running;              // by the executor: a bit for each sequence that has not ended
	uint32_t reached;              // by the kernel: a thread has come to the plan's access
};

enum race_mode {
	RACE_TRACE,        // hold nothing
	RACE_OBSERVE,      // hold nothing, but note the access and its final value
	RACE_PEER_FIRST,   // the held access waits until the peer's call is over
	RACE_HOLDER_FIRST, // the peer's access waits until the holder's call is over
};

// Code addresses are their low 32 bits throughout.
struct race_plan {
	uint32_t job, mode;
	// The access to hold. Occurrences of its site and stack count from zero in its call.
	uint32_t site, stack;
	uint16_t call, occurrence;
	uint32_t peer_site;
	// The hold ends grace_micros after the sequences in awaits have, and after micros in any case.
	uint32_t awaits, grace_micros, micros;
	// For the executor: this call starts only once the access is reached.
	uint16_t gated, unused;
};

enum race_kind {
	RACE_WRITE = 1,
	RACE_MARKED = 2, // READ_ONCE, an atomic operation or the like
	RACE_FREE = 4,
	RACE_LOCK = 8,   // no access: the thread holds the lock at addr, as its number size
	RACE_SHARED = 16, // with RACE_LOCK: for reading
	RACE_STOCK = 32, // no access: KCSAN itself saw the code at site race with that at addr
};

struct race_record {
	uint64_t addr;
	uint32_t site, stack;
	uint32_t nanos, size;
	uint32_t thread;
	uint16_t call;
	uint8_t kind;
	uint8_t locks; // how many of the thread's RACE_LOCK records hold
};

struct race_lock {
	uint32_t site;
	uint8_t shared;
	char name[43];
};

// One of two accesses that met. Its value is what the memory held just before it was made.
struct race_side {
	struct race_record access;
	uint64_t value;
	char name[16];
	uint32_t frames[RACE_FRAMES];
	struct race_lock lock[RACE_LOCKS];
};

enum race_outcome {
	RACE_HELD = 1,
	RACE_EXCLUDED = 2, // another thread wanted a lock of the holder's
	RACE_FINAL = 4,    // the memory outlived the calls, and final is its value
};

struct race_log {
	uint32_t job;
	uint32_t records; // more than RACE_RECORDS if some were dropped
	uint32_t thinned; // left out, since their site had run many times in their call
	uint32_t outcome, meetings, unused;
	uint64_t final;
	struct race_side held, met[RACE_MEETINGS];
	_Alignas(8192) struct race_record record[RACE_RECORDS];
};
