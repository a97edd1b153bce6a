/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* The interface of /dev/notepad. Each open file has its own pages, and a pen that writes on one. */
#ifndef NOTEPAD_H
#define NOTEPAD_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define NOTEPAD_PAGES 4
#define NOTEPAD_MAX_SIZE 4096

struct notepad_page {
	__u32 page;
	__u32 size;
};

struct notepad_place {
	__u32 page;
	__u32 offset;
};

struct notepad_note {
	__u32 length;
	__u8 text[16];
};

#define NOTEPAD_ADD _IOW('N', 1, struct notepad_page)
#define NOTEPAD_RESIZE _IOW('N', 2, struct notepad_page)
#define NOTEPAD_TEAR_OUT _IOW('N', 3, __u32)
#define NOTEPAD_MOVE_PEN _IOW('N', 4, struct notepad_place)
#define NOTEPAD_WRITE _IOW('N', 5, struct notepad_note)

#endif
