// The network namespace that programs share. It is replaced once one has changed it.
#pragma once

#include "base.h"

// In init, between workers.
void renew_network(void);
// Adds the devices that a job names, before it runs.
void prepare_network(struct job *job);
// Whether rtnetlink has announced a change since then, if the job's dirt says that it may have.
bool network_changed(uint32_t dirt);
// Takes every link down if many packets have come since the last call. A program can wire bridges into a
// loop, and the storm would look like a hang.
void end_storm(bool first_look);
