// The data area: filling it for a call, reading results from it, and putting it back.
#pragma once

#include <setjmp.h>

#include "base.h"

void map_data_area(void);
// Fills the gaps above EXECUTOR_BASE, so that a program's mappings land below it, where they may be
// changed and an overrun meets nothing of ours. Returns the address space that this took.
uint64_t fence_executor(void);
// A program may have unmapped or protected any page, so every access can fault.
void catch_faults(void);
// Makes a fault in this thread jump there, or end the worker if that is NULL.
void escape_faults(sigjmp_buf *to);
// Returns false if the copy faulted.
bool copy_guarded(void *to, const void *from, size_t size);

void forget_vars(unsigned count);
// Carries out the ops before a call, and completes its arguments.
void copy_in(struct job *job, const struct call *call, uint64_t args[MAX_ARGS]);
// Carries out the ops after a call that succeeded.
void copy_out(struct job *job, const struct call *call, uint64_t value);

// Notes addresses whose mapping a call may have changed. Returns false if there are too many.
bool note_remapped(uint64_t start, uint64_t size);
// Restores the noted mappings, and zeroes what the job wrote. Returns false if it cannot.
bool restore_memory(struct job *job);
