// The world that programs run in: its file systems and namespaces, and how to put it back.
#pragma once

#include "base.h"

// Mounts and configures everything once after boot. Returns whether faults can be injected.
bool build_world(void);
// Enters the sandbox's namespaces, and makes the first working directory and network.
void enter_world(void);

// Each of these puts one part back as it was at boot.
void renew_workdir(void);
void sweep_loops(void);
void sweep_ipc(void);
// Removes all that is in a directory, which is at some depth below where the removal began.
bool empty_directory(int dir, int depth);
// Empties the working directory. It is renewed if that fails or the directory itself was changed.
void sweep_workdir(bool check_attributes);
// Gives the worker a mount namespace, and a working directory that it may remount.
void take_own_mounts(void);
// Enters the working directory that is mounted now.
void enter_workdir(void);
