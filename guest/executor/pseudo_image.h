// The pseudo-calls that take a disk image. The form is that of setup.h.
#pragma once

#include <errno.h> // errno EINVAL
#include <linux/loop.h> // loop_info64 LOOP_CTL_GET_FREE
#include <stdio.h> // snprintf
#include <string.h> // memcpy strcmp strncmp strstr
#include <sys/mman.h> // memfd_create
#include <sys/stat.h> // mkdir

#include "setup.h"

/*
 * Returns a file with an image. That is given as pieces, each its offset and size in 32 bits and then
 * its bytes. The last has no bytes, and the size of the whole as its offset. The rest is zero.
 */
static inline int unpack_image(const char *image)
{
	uint32_t piece[2];
	struct rlimit usual;
	int fd = set_aside(memfd_create("image", 0));
	bool good;

	getrlimit(RLIMIT_FSIZE, &usual);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ usual.rlim_max, usual.rlim_max });
	do {
		memcpy(piece, image, sizeof(piece));
		image += sizeof(piece);
		good = (piece[1] ? pwrite(fd, image, piece[1], piece[0]) : ftruncate(fd, piece[0])) >= 0;
		image += piece[1];
	} while (good && piece[1]);
	setrlimit(RLIMIT_FSIZE, &usual);
	if (!good)
		close(fd);
	return good ? fd : -1;
}

/* Puts an image on a free loop device, whose path it stores. Returns that device, open. */
static inline int attach_image(long image, uint32_t flags, char path[32])
{
	/* The kernel's struct loop_config. */
	struct {
		uint32_t fd, block_size;
		struct loop_info64 info;
		uint64_t reserved[8];
	} config = { .info.lo_flags = flags };
	int file = image ? unpack_image((char *)image) : -1, control, loop;

	if (file < 0)
		return fail_with(EINVAL);
	control = open("/dev/loop-control", O_RDWR);
	snprintf(path, 32, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
	close(control);
	loop = set_aside(open(path, O_RDWR));
	config.fd = file;
	if (loop >= 0 && ioctl(loop, /* LOOP_CONFIGURE */ 0x4c0a, &config) < 0) {
		close(loop);
		loop = -1;
	}
	close(file);
	return loop < 0 ? fail_with(ENODEV) : loop;
}

/* What a file system needs so that a damaged image, or a second copy, is no reason to stop. */
static inline const char *safe_options(const char *type, const char *options)
{
	const char *last = strstr(options, "errors=");

	while (last && strstr(last + 1, "errors="))
		last = strstr(last + 1, "errors=");
	if (!strncmp(type, "ext", 3))
		return last && !strncmp(last, "errors=remount-ro", 17) ? ",errors=remount-ro" : ",errors=continue";
	if (!strncmp(type, "gfs2", 4))
		return ",errors=withdraw";
	return strcmp(type, "xfs") ? "" : ",nouuid";
}

/* Mounts an image, or no device if its size is zero, on a directory that it makes. Returns that, open, and may enter it. */
static inline long syz_mount_image(long type, long dir, long flags, long options, long enter, long size, long image)
{
	const char *given = options ? (char *)options : "";
	char device[32] = "none", all[1024];
	int loop = -1, mounted, error;

	if (!type || !dir)
		return fail_with(EFAULT);
	snprintf(all, sizeof(all), "%.990s%s", given, safe_options((char *)type, given));
	if (!strcmp((char *)type, "iso9660"))
		flags |= MS_RDONLY;
	if (size) {
		int writable = attach_image(image, LO_FLAGS_AUTOCLEAR, device);

		if (writable < 0)
			return -1;
		/* A kernel may refuse to mount what is open for writing. */
		loop = set_aside(open(device, O_RDONLY));
		close(writable);
	}
	mkdir((char *)dir, 0777);
	mounted = mount(device, (char *)dir, (char *)type, flags, all);
	error = errno;
	close(loop);
	if (mounted < 0)
		return fail_with(error);
	mounted = open((char *)dir, O_RDONLY | O_DIRECTORY);
	return mounted >= 0 && (uint8_t)enter && fchdir(mounted) < 0 ? -1 : mounted;
}

/* Has the kernel read an image's partition table, and links ./file0, ./file1 and so on to the partitions. */
static inline long syz_read_part_table(long size, long image)
{
	char device[32], partition[48], name[24];
	int loop = size ? attach_image(image, LO_FLAGS_PARTSCAN, device) : fail_with(EINVAL);

	if (loop < 0)
		return -1;
	for (int number = 1, linked = 0; number < 8; number++) {
		snprintf(partition, sizeof(partition), "%sp%d", device, number);
		snprintf(name, sizeof(name), "./file%d", linked);
		linked += access(partition, F_OK) == 0 && symlink(partition, name) == 0;
	}
	return close(loop);
}
