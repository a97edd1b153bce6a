// Runs a job's sequences without waiting for calls that block.
//
// A watcher has the idle policy and shares its caller's CPU, so it runs only when the caller
// sleeps and the kernel's own threads have nothing to do.
#pragma once

#include "base.h"

// Runs every call of the job, then interrupts those that are still blocked. Returns false if one
// would not unblock.
bool run_calls(struct job *job);
