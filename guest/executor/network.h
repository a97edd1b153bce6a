// The network namespace that programs share. It is replaced once one has changed it.
#pragma once

#include "base.h"

// In init, between workers.
void renew_network(void);
// Adds the devices that a job names, before it runs.
void prepare_network(struct job *job);
// Whether rtnetlink has announced a change since then, if the job's dirt says that it may have.
bool network_changed(uint32_t dirt);
