// The pseudo-calls for files and processes. The form is that of setup.h.
#pragma once

#include <errno.h> // errno EINVAL
#include <stdio.h> // snprintf
#include <string.h> // strstr strchr memcpy memmove
#include <time.h> // timespec

#include "setup.h"

/* Opens the node that the kernel has made for a device number. Kind is "char" or "block". */
static inline long open_by_number(const char *kind, uint8_t major, uint8_t minor)
{
	char path[128], text[256] = "", *name;
	int fd;

	snprintf(path, sizeof(path), "/sys/dev/%s/%d:%d/uevent", kind, major, minor);
	fd = open(path, O_RDONLY);
	if (fd < 0)
		return -1;
	name = read(fd, text, sizeof(text) - 1) > 0 ? strstr(text, "DEVNAME=") : NULL;
	close(fd);
	if (!name)
		return fail_with(ENOENT);
	name += strlen("DEVNAME=");
	snprintf(path, sizeof(path), "/dev/%.*s", (int)strcspn(name, "\n"), name);
	return open(path, O_RDWR);
}

/*
 * Opens a path in which each # stands for a digit of id, the lowest first.
 * If the path is 0xc or 0xb, the others are the numbers of a character or block device.
 */
static inline long syz_open_dev(long pattern, long id, long flags)
{
	unsigned long digits = id;
	char path[256];

	if (pattern == 0xc || pattern == 0xb)
		return open_by_number(pattern == 0xc ? "char" : "block", id, flags);
	if (!pattern)
		return fail_with(EFAULT);
	snprintf(path, sizeof(path), "%.255s", (char *)pattern);
	for (char *mark = path; (mark = strchr(mark, '#')); digits /= 10)
		*mark = '0' + digits % 10;
	return open(path, flags & ~O_CREAT, 0);
}

/* Opens a file under /proc, for writing if it can: of this process for 0, this thread for -1, or else another of its threads. */
static inline long syz_open_procfs(long thread, long name)
{
	char path[160];
	int fd;

	if (!name)
		return fail_with(EFAULT);
	if ((int)thread == 0 || (int)thread == -1)
		snprintf(path, sizeof(path), "/proc/%s/%.100s", (int)thread ? "thread-self" : "self", (char *)name);
	else
		snprintf(path, sizeof(path), "/proc/self/task/%d/%.100s", (int)thread, (char *)name);
	fd = open(path, O_RDWR);
	return fd >= 0 ? fd : open(path, O_RDONLY);
}

/* Opens the other end of a pseudo-terminal. */
static inline long syz_open_pts(long master, long flags)
{
	char path[32];
	unsigned int number;

	if (ioctl(master, TIOCGPTN, &number) < 0)
		return -1;
	snprintf(path, sizeof(path), "/dev/pts/%u", number);
	return open(path, flags, 0);
}

/* Makes clone or clone3. The child sleeps for 50 ms and exits, without touching what may be no stack. */
static inline long clone_sleeper(long number, long a, long b, long c, long d, long e)
{
	static const struct timespec life = { .tv_nsec = 50000000 };
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e;

	__asm__ volatile("syscall; test %%rax, %%rax; jnz 2f;"
			 "mov %[life], %%rdi; xor %%esi, %%esi; mov %[sleep], %%eax; syscall;"
			 "1: xor %%edi, %%edi; mov %[exit], %%eax; syscall; jmp 1b; 2:"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), [life] "b"(&life),
			   [sleep] "i"(SYS_nanosleep), [exit] "i"(SYS_exit)
			 : "rcx", "r11", "memory");
	return number < 0 ? fail_with(-number) : number;
}

/* The child never shares memory. */
static inline long syz_clone(long flags, long stack, long stack_size, long parent_tid, long child_tid, long tls)
{
	return clone_sleeper(SYS_clone, flags & ~CLONE_VM, (stack + stack_size) & ~15L, parent_tid, child_tid, tls);
}

/* The child never shares memory. */
static inline long syz_clone3(long arguments, long size)
{
	uint64_t copy[32];

	if (size < 8 || size > (long)sizeof(copy) || !arguments)
		return fail_with(EINVAL);
	memcpy(copy, (void *)arguments, size);
	copy[0] &= ~CLONE_VM;
	return clone_sleeper(/* clone3 */ 435, (long)copy, size, 0, 0, 0);
}

/* Opens any process but init. */
static inline long syz_pidfd_open(long pid, long flags)
{
	return (int)pid == 1 ? fail_with(ESRCH) : syscall(/* pidfd_open */ 434, pid, flags);
}

static inline long syz_memcpy_off(long to, long to_offset, long from, long from_offset, long size)
{
	return (long)memmove((char *)to + (uint32_t)to_offset, (char *)from + (uint32_t)from_offset, (uint16_t)size);
}

/* Turns any value into a resource. */
static inline long syz_create_resource(long value)
{
	return value;
}
