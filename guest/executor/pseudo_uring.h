// The pseudo-calls of io_uring. The form is that of setup.h.
#pragma once

#include <errno.h> // errno EBADF
#include <string.h> // memcpy
#include <sys/mman.h> // mmap

#include "setup.h"

/* The kernel's struct io_uring_params, which the host's headers may lack. */
struct ring_params {
	uint32_t sq_entries, cq_entries, flags, poll_cpu, poll_idle_ms, other[5];
	uint32_t sq_head, sq_tail, sq_other[4], sq_array, sq_reserved[3];
	uint32_t cq_head, cq_tail, cq_other[3], cqes, cq_reserved[4];
};

/* What is known of a ring, by descriptor. A program's own copy of the parameters may be overwritten. */
struct ring {
	struct ring_params params;
	char *queues, *sqes;
};

static struct ring rings[256];

static inline size_t sqe_size(const struct ring_params *params)
{
	return params->flags & /* IORING_SETUP_SQE128 */ 1 << 10 ? 128 : 64;
}

static inline size_t cqe_size(const struct ring_params *params)
{
	return params->flags & /* IORING_SETUP_CQE32 */ 1 << 11 ? 32 : 16;
}

static inline char *map_ring(int fd, size_t size, off_t what)
{
	char *at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, what);

	return at == MAP_FAILED ? NULL : at;
}

/*
 * Makes a ring and maps it. The last three, unless null, get the addresses of its parameters, its
 * queues and its submission entries, which the other calls take.
 */
static inline long syz_io_uring_setup(long entries, long parameters, long params_out, long queues_out, long sqes_out)
{
	struct ring_params *params = (struct ring_params *)parameters;
	struct ring *ring;
	size_t size;
	long fd;

	/* An idle polling thread would spin for a second. */
	if (params && params->poll_idle_ms - 1 >= 4)
		params->poll_idle_ms = 4;
	fd = syscall(/* io_uring_setup */ 425, entries, params);
	if (fd < 0 || fd >= (long)ARRAY_SIZE(rings))
		return fd;
	ring = &rings[fd];
	ring->params = *params;
	size = params->cqes + params->cq_entries * cqe_size(params);
	if (params->sq_array)
		size = params->sq_array + params->sq_entries * sizeof(uint32_t);
	ring->queues = map_ring(fd, size, 0);
	ring->sqes = map_ring(fd, params->sq_entries * sqe_size(params), /* IORING_OFF_SQES */ 0x10000000);
	if (params_out)
		memcpy((void *)params_out, &ring, sizeof(ring));
	if (queues_out)
		memcpy((void *)queues_out, &ring->queues, sizeof(ring->queues));
	if (sqes_out)
		memcpy((void *)sqes_out, &ring->sqes, sizeof(ring->sqes));
	return fd;
}

static inline long queue_sqe(const struct ring_params *params, char *queues, char *sqes, const char *sqe, size_t size)
{
	uint32_t *tail, slot;

	if (!params || !queues || !sqes || !sqe)
		return fail_with(EBADF);
	tail = (uint32_t *)(queues + params->sq_tail);
	slot = *tail & (params->sq_entries - 1);
	memcpy(sqes + slot * sqe_size(params), sqe, size ? size : sqe_size(params));
	if (params->sq_array)
		((uint32_t *)(queues + params->sq_array))[slot] = slot;
	__atomic_fetch_add(tail, 1, __ATOMIC_RELEASE);
	return 0;
}

/* Queues one entry, for the next io_uring_enter. */
static inline long syz_io_uring_submit(long params, long queues, long sqes, long sqe)
{
	return queue_sqe((struct ring_params *)params, (char *)queues, (char *)sqes, (char *)sqe, 0);
}

/* Queues count entries of 64 bytes on a ring of syz_io_uring_setup, and enters it. */
static inline long syz_io_uring_run(long fd, long sqes, long count, long wait_for, long flags)
{
	struct ring *ring = &rings[(uint8_t)fd];

	if (fd != (uint8_t)fd)
		return fail_with(EBADF);
	for (int i = 0; i < (uint8_t)count; i++)
		if (queue_sqe(&ring->params, ring->queues, ring->sqes, (char *)sqes + 64 * i, 64) < 0)
			return -1;
	return syscall(/* io_uring_enter */ 426, fd, count, wait_for, flags, NULL, 0L);
}

/* Takes the oldest completion, and gives its result. */
static inline long syz_io_uring_complete(long parameters, long queues)
{
	const struct ring_params *params = (struct ring_params *)parameters;
	uint32_t *head;
	int32_t result;

	if (!params || !queues)
		return fail_with(EBADF);
	head = (uint32_t *)(queues + params->cq_head);
	if (*head == __atomic_load_n((uint32_t *)(queues + params->cq_tail), __ATOMIC_ACQUIRE))
		return fail_with(EAGAIN);
	result = *(int32_t *)(queues + params->cqes + (*head & (params->cq_entries - 1)) * cqe_size(params) + 8);
	__atomic_fetch_add(head, 1, __ATOMIC_RELEASE);
	return result < 0 ? fail_with(-result) : result;
}

/* Sets a word of the queues. Field is where the parameters have that word's offset. */
static inline long syz_io_uring_modify_offsets(long params, long queues, long field, long value)
{
	if (!params || !queues || (uint32_t)field > sizeof(struct ring_params) - 4)
		return fail_with(EBADF);
	*(uint32_t *)(queues + ((uint32_t *)params)[(uint32_t)field / 4]) = value;
	return 0;
}
