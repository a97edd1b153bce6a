// The shared memory: the queue of jobs, and the KCOV buffers that the host reads in place.
#pragma once

#include "base.h"

extern struct control *control;

// Init opens the buffers once for the whole boot, and later tells the host where they are.
void open_channel(uint32_t features);
void announce_channel(void);
// Unmaps most of the queue, before a fork.
void narrow_channel(void);
// May map the queue anew, so no other thread may be running a job.
struct job *job_numbered(uint32_t number);

static inline struct call *calls_of(struct job *job)
{
	return (struct call *)((char *)job + job->calls_at);
}

static inline struct result *results_of(struct job *job)
{
	return (struct result *)((char *)job + job->results_at);
}

// Makes the current thread record into a caller's buffer.
void trace_enable(unsigned caller, enum collect collect);
void trace_disable(unsigned caller);
// The number of words in use. It grows with every system call that the thread makes.
uint32_t trace_position(unsigned caller);
// Ends a call's trace at the current position.
void trace_close(struct result *result);
// Returns the words that are free, after emptying the buffer if the host has read it all.
// Its thread must be idle.
uint32_t trace_reclaim(unsigned caller);
// Keeps a buffer until the host has read the running job.
void trace_hold(unsigned caller);
// Makes room in the remote buffer, before a job.
void trace_open_remote(void);
// Ends a job's remote trace at the current position.
void trace_close_remote(struct job *job);
