// The executor's part in tracing and holding accesses, on a kernel that has the race runtime.
#pragma once

#include "base.h"

// Returns the page frame of the runtime's board, or zero if there is no runtime.
uint32_t open_race(void);
// Tells the runtime that this thread is a caller.
void race_join(unsigned caller);
// A job's sequences are traced between these.
void race_begin(struct job *job);
void race_end(void);
// Says which call a caller is making, as its index plus one; zero for none.
void race_mark(unsigned caller, uint32_t ticket);
void race_end_sequence(uint32_t bit);
// Waits, before the call that the job's plan holds back, until the planned access is reached or will not be.
void race_await_gate(struct job *job, uint32_t index);
