// The threads that make a job's calls. Each has real-time priority, so it runs until it sleeps.
#pragma once

#include <pthread.h>

#include "base.h"

// A sequence as it runs. Its driver makes its calls in order; its watcher replaces the driver
// when that blocks.
struct lane {
	uint32_t next, end, cpu;
	uint32_t bit; // of its sequence; zero for the set-up
	struct caller *driver;
	bool waits_for_others;
};

struct caller {
	unsigned index;
	int tid; // zero until the thread exists
	uint32_t busy;    // taken for some work
	uint32_t started; // that work has been handed over
	struct lane *lane; // to drive, or NULL for the one call below
	uint32_t call, cpu;
	uint32_t pinned; // the CPU that its thread is on
	// While the thread is in a call, its index plus one. A watcher that clears this has taken the
	// lane away.
	uint32_t ticket;
	uint32_t armed; // the call's index plus one, while a fault may be injected
	bool has_stat_fd, has_fail_fd;
};

// The job that is running.
struct run {
	struct job *job;
	unsigned cpus;
	uint32_t dirt;
	uint32_t arrived; // lanes at the starting line
	uint32_t loose;   // calls that run outside any lane
	uint32_t ending;
	uint32_t naps, events; // watchers that nap on events are woken when a caller goes idle
};

extern struct run run;
extern struct caller callers[CALLERS];

// Returns an idle caller whose buffer has room, or NULL. It prefers one that is on a CPU already.
struct caller *take_caller(unsigned cpu);
// Starts a thread that runs only on one CPU, and uses attr up.
void start_thread(pthread_attr_t *attr, unsigned cpu, void *(*main)(void *), void *arg);
// Sets a taken caller to drive a lane.
void start_driver(struct caller *caller, struct lane *lane);
// Makes SIGNAL_INTERRUPT end the call that it meets.
void catch_interrupts(void);
// Ends the call that a thread sleeps in.
void interrupt(struct caller *caller);
// Returns the thread's state as /proc spells it: R, S, D and so on.
char state_of(struct caller *caller);
// Sleeps until a caller goes idle, if none has since run.events was seen, but at most micros.
void await_callers(uint32_t seen, uint32_t micros);
