// The pseudo-calls: steps that descriptions need, and that are no single system call. Each returns
// -1 and sets errno as a system call does, and ignores any further arguments.
#pragma once

#include "base.h"

// With the number of their arguments. The host reads this list, and numbers them from FIRST_PSEUDO.
#define PSEUDO_CALLS(X) \
	X(syz_bpf_trial, 3) \
	X(syz_clone, 6) \
	X(syz_clone3, 2) \
	X(syz_create_resource, 1) \
	X(syz_emit_ethernet, 2) \
	X(syz_emit_vhci, 2) \
	X(syz_extract_tcp_res, 3) \
	X(syz_genetlink_get_family_id, 2) \
	X(syz_init_net_socket, 3) \
	X(syz_io_uring_complete, 2) \
	X(syz_io_uring_modify_offsets, 4) \
	X(syz_io_uring_run, 5) \
	X(syz_io_uring_setup, 5) \
	X(syz_io_uring_submit, 4) \
	X(syz_memcpy_off, 5) \
	X(syz_mount_image, 7) \
	X(syz_open_dev, 3) \
	X(syz_open_procfs, 2) \
	X(syz_open_pts, 2) \
	X(syz_pidfd_open, 2) \
	X(syz_read_part_table, 2)

#define NUMBERED(name, arguments) SYS_##name,
enum { BEFORE_PSEUDO = FIRST_PSEUDO - 1, PSEUDO_CALLS(NUMBERED) };

// Returns a value, or a negative errno. A bad pointer gives EFAULT.
long pseudo_call(uint32_t number, const uint64_t args[MAX_ARGS]);
// Sets up what a job's calls take for granted, before the first of them.
void prepare_pseudo_calls(struct job *job);
// Forgets the rings of io_uring, which have been unmapped.
void forget_rings(void);
