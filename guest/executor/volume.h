// File systems under test, on RAM disks. They last for the whole boot, and so gather state.
#pragma once

#include "base.h"

// Mounts each image that the host has put in the initramfs. Needs /dev.
void mount_volumes(void);
// Enters a volume's working directory, and empties it. Returns false if that can no longer be done.
bool enter_volume(const char *type);
