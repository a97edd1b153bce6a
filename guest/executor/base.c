#include "base.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int kmsg = -1, serial = -1;
char *complaint;
enum sandbox sandbox;

void open_console(void)
{
	// Lines go through the kernel's log, so that they are never torn by the kernel's own.
	kmsg = open("/dev/kmsg", O_WRONLY);
	// The serial port takes SysRq keys only while it is open.
	serial = dup(STDIN_FILENO);
}

void close_console(void)
{
	close(kmsg);
	close(serial);
	kmsg = serial = -1;
}

void say(const char *format, ...)
{
	char line[320] = "<2>quern-guest: ";
	size_t used = strlen(line);
	va_list args;
	va_start(args, format);
	vsnprintf(line + used, sizeof(line) - used - 1, format, args);
	va_end(args);
	strcat(line, "\n");
	// Before the log is open, there is only the console that the kernel gave us.
	if (write(kmsg, line, strlen(line)) < 0)
		fputs(line, stderr);
}

void fail(const char *what)
{
	if (getpid() != 1) {
		snprintf(complaint, COMPLAINT_SIZE, "%s: %m", what);
		_exit(EXIT_BROKEN);
	}
	say("fatal: %s: %m", what);
	// An exit of init would look like a kernel panic.
	reboot(RB_AUTOBOOT);
	_exit(EXIT_BROKEN);
}

long must(long rc, const char *what)
{
	if (rc < 0)
		fail(what);
	return rc;
}

bool write_at(int dir, const char *path, const char *text)
{
	int fd = openat(dir, path, O_WRONLY);
	if (fd < 0)
		return false;
	bool written = write(fd, text, strlen(text)) > 0;
	close(fd);
	return written;
}

void *map_shared(size_t size)
{
	return (void *)must((long)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), "map memory");
}

uint64_t now_micros(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

static struct timespec span(uint32_t micros)
{
	return (struct timespec){micros / 1000000, micros % 1000000 * 1000};
}

void nap(uint32_t micros)
{
	struct timespec time = span(micros);
	nanosleep(&time, NULL);
}

void wait_on(uint32_t *word, uint32_t value, uint32_t micros)
{
	struct timespec time = span(micros);
	syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, micros ? &time : NULL);
}

void wake(uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static __thread int inheritance;

void keep_priority_to_self(void)
{
	if (inheritance)
		return;
	inheritance = SCHED_RESET_ON_FORK;
	struct sched_param param = {.sched_priority = PRIORITY_CALLER};
	syscall(SYS_sched_setscheduler, 0, SCHED_FIFO | inheritance, &param);
}

// Zero is the idle policy.
void set_priority(int priority)
{
	struct sched_param param = {.sched_priority = priority};
	must(syscall(SYS_sched_setscheduler, 0, (priority ? SCHED_FIFO : SCHED_IDLE) | inheritance, &param), "set priority");
}

void pin(int tid, unsigned cpu)
{
	uint64_t mask = 1ull << cpu;
	must(syscall(SYS_sched_setaffinity, tid, sizeof(mask), &mask), "pin to a CPU");
}
