// A worker is a process that runs job after job, undoing what each one touched.
#pragma once

#include "base.h"

// What a worker leaves for init, in memory that they share.
struct bequest {
	bool orderly; // it left by itself, between jobs
	uint32_t dirt;
	uint64_t job_start;
	char complaint[COMPLAINT_SIZE];
};

// Sets what workers inherit, once, in init, after init's last mapping.
void prepare_workers(void);
_Noreturn void work(struct bequest *bequest);
