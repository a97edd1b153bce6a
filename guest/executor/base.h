// What every part of the executor uses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "protocol.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define STORE(x, v) __atomic_store_n(&(x), (v), __ATOMIC_RELEASE)
#define SET_BITS(x, v) __atomic_fetch_or(&(x), (v), __ATOMIC_ACQ_REL)
#define ADD(x, v) __atomic_add_fetch(&(x), (v), __ATOMIC_ACQ_REL)
#define SWAP_IF(x, old, new) __sync_bool_compare_and_swap(&(x), (old), (new))

// The executor's descriptors sit at the top of a worker's table, where calls may not name them.
enum {
	FD_RESERVED = 216,
	FD_KCOV = FD_RESERVED,
	FD_STAT = FD_KCOV + BUFFERS,
	FD_FAIL_NTH = FD_STAT + CALLERS,
	FD_PROC = FD_FAIL_NTH + CALLERS,
	FD_SYSCTL,
	FD_WORKDIR,
	FD_NULL,
	FD_CHANNEL,
	FD_FILTER,
	FD_MONITOR,
	FD_RACE,
	// The last few are named in setup.h.
	FD_LIMIT = 256,
};

// All of the executor's memory lies above this address: it is a position-independent program.
#define EXECUTOR_BASE 0x500000000000ull

// Real-time priorities. Watchers have none: they run only when no caller can.
enum {
	PRIORITY_CALLER = 10,
	PRIORITY_COLLIDER = 20,
	PRIORITY_INIT = 90,
};

// A wait for another CPU spins this long before it sleeps, which costs about as much.
#define SPIN_MICROS 300

// Interrupts a blocked call.
#define SIGNAL_INTERRUPT 61

// Says a line on the console. Only init can: what a worker says is lost.
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Reports errno and what failed, then ends the worker or, in init, the VM.
_Noreturn void fail(const char *what);
// Returns rc unless it is negative.
long must(long rc, const char *what);
void open_console(void);
void close_console(void);
// What the last worker that failed had to say, in memory that init shares.
extern char *complaint;
#define COMPLAINT_SIZE 200
#define EXIT_BROKEN 67

bool write_at(int dir, const char *path, const char *text);
// Returns zeroed memory that init shares with the workers.
void *map_shared(size_t size);

// The sandbox of the whole boot, from the kernel's command line.
extern enum sandbox { SANDBOX_NONE, SANDBOX_SETUID, SANDBOX_NAMESPACE } sandbox;

uint64_t now_micros(void);
void nap(uint32_t micros);
// Sleeps while *word is value, but no longer than micros unless that is zero.
void wait_on(uint32_t *word, uint32_t value, uint32_t micros);
void wake(uint32_t *word);
void set_priority(int priority);
// Makes the threads that the kernel starts for this caller ordinary ones. That cannot be undone, and
// makes most changes of its policy fail.
void keep_priority_to_self(void);
// Zero is the calling thread.
void pin(int tid, unsigned cpu);
