// Judges calls by number and arguments alone, so that it holds for anyone's descriptions: which
// would only hurt the fuzzer, and what the others leave behind.
#pragma once

#include "base.h"

// What must be put back after a job.
enum dirt {
	DIRT_PROCESS = 1, // the worker itself may have changed, and is retired
	DIRT_NETWORK = 2,
	DIRT_IPC = 4,
	DIRT_ATTRIBUTES = 8,
	DIRT_CWD = 16,
	DIRT_STDIO = 32,
	DIRT_SIGNALS = 64,
	DIRT_AIO = 128,
	DIRT_ANNOUNCED = 256, // the network may have changed, in ways that rtnetlink announces
	DIRT_TRAFFIC = 512, // the same, by a packet such as a router's
	DIRT_LOOP = 1024,
	DIRT_RINGS = 2048,
};

bool is_refused(uint32_t number, const uint64_t args[MAX_ARGS]);
// Whether the call needs a mount namespace of its own.
bool changes_mounts(uint32_t number);
// Whether the call may return twice.
bool forks(uint32_t number);
// Whether the kernel may start threads for the call, which would spin with the caller's priority.
bool starts_threads(uint32_t number);
// Returns the dirt of a call that returned value, which is negative for an error.
uint32_t dirt_of(uint32_t number, const uint64_t args[MAX_ARGS], long value);
void destroy_aio_contexts(void);
