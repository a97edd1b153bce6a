// What both the executor and the launcher do to the machine before any program runs.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// The host puts NAME.ko here, and a list with a line for each: its name, a space, and its parameters.
#define MODULE_DIR "/modules"

// Lines go through the kernel's log, so that they keep their place among the kernel's own.
static inline void tell_of_module(const char *name, const char *news, unsigned long long number)
{
	char line[160];
	int length = snprintf(line, sizeof(line), "<2>quern-guest: module %.64s %.16s %llx\n", name, news, number);
	int fd = open("/dev/kmsg", O_WRONLY);
	if (write(fd, line, length) < 0)
		fputs(line, stderr);
	close(fd);
}

// Returns where a module's code starts, or zero.
static inline unsigned long long module_address(const char *name)
{
	unsigned long long address = 0;
	char line[4096];
	FILE *loaded = fopen("/proc/modules", "r");
	while (loaded && fgets(line, sizeof(line), loaded)) {
		const char *at = strstr(line, " 0x");
		if (at && !strncmp(line, name, strlen(name)) && line[strlen(name)] == ' ')
			sscanf(at, "%llx", &address);
	}
	if (loaded)
		fclose(loaded);
	return address;
}

// Needs /dev and /proc. A module that does not load ends init, and with it the VM.
static inline void prepare_machine(void)
{
	FILE *list = fopen(MODULE_DIR "/list", "r");
	if (!list)
		return;
	for (char line[2048]; fgets(line, sizeof(line), list);) {
		char *rest = line, path[128];
		const char *name = strsep(&rest, " "), *parameters = rest ? strsep(&rest, "\n") : "";
		snprintf(path, sizeof(path), MODULE_DIR "/%.64s.ko", name);
		tell_of_module(name, "loading", 0);
		int fd = open(path, O_RDONLY);
		if (fd < 0 || syscall(SYS_finit_module, fd, parameters, 0) < 0) {
			tell_of_module(name, "failed", errno);
			_exit(1);
		}
		close(fd);
		unlink(path);
		tell_of_module(name, "at", module_address(name));
	}
	fclose(list);
	unlink(MODULE_DIR "/list");
	rmdir(MODULE_DIR);
}
