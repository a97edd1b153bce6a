#include "memory.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "channel.h"

#define DATA_END (DATA_BASE + DATA_SIZE)
// Larger pieces are cheaper to drop than to zero.
#define ZERO_LIMIT (64u << 10)
// Ranges that are this close are restored together: one mmap costs as much as several calls.
#define MERGE_GAP (64u << 10)

static uint64_t vars[MAX_VARS];
static bool var_set[MAX_VARS];

static struct range {
	uint64_t start, end;
} remapped[128];
static uint32_t remapped_count;

static __thread sigjmp_buf *on_fault;

static bool map_fresh(uint64_t start, uint64_t end)
{
	return mmap((void *)start, end - start, PROT_READ | PROT_WRITE | PROT_EXEC,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void map_data_area(void)
{
	if (!map_fresh(DATA_BASE, DATA_END))
		fail("map the data area");
}

uint64_t fence_executor(void)
{
	// The heap cannot grow afterwards, and the C library takes a little of it for each thread.
	void *volatile heap = malloc(1);
	free(heap);
	// The kernel picks the highest gap that fits.
	uint64_t total = 0;
	for (uint64_t size = 1ull << 45; size >= PAGE;) {
		void *at = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (at != MAP_FAILED && (uint64_t)at >= EXECUTOR_BASE) {
			total += size;
			continue;
		}
		if (at != MAP_FAILED)
			munmap(at, size);
		size /= 2;
	}
	return total;
}

static void handle_fault(int signal)
{
	if (on_fault)
		siglongjmp(*on_fault, 1);
	_exit(128 + signal);
}

void catch_faults(void)
{
	struct sigaction action = {.sa_handler = handle_fault, .sa_flags = SA_NODEFER};
	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
}

void escape_faults(sigjmp_buf *to)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	on_fault = to;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

// Under emulation the string instructions of memcpy and memset take a step for every byte.
// A null source gives zeros.
static void copy_words(volatile char *to, const char *from, size_t size)
{
	typedef uint64_t word __attribute__((aligned(1), may_alias));
	size_t at = 0;
	for (; at + 8 <= size; at += 8)
		*(volatile word *)(to + at) = from ? *(const word *)(from + at) : 0;
	for (; at < size; at++)
		to[at] = from ? from[at] : 0;
}

bool copy_guarded(void *to, const void *from, size_t size)
{
	sigjmp_buf escape;
	if (sigsetjmp(escape, 0)) {
		on_fault = NULL;
		return false;
	}
	escape_faults(&escape);
	copy_words(to, from, size);
	escape_faults(NULL);
	return true;
}

void forget_vars(unsigned count)
{
	memset(var_set, 0, count);
}

static void set_var(unsigned var, uint64_t value)
{
	vars[var] = value;
	STORE(var_set[var], true);
}

static struct op *first_op(struct job *job, const struct call *call)
{
	return (struct op *)((char *)job + call->ops_at);
}

static struct op *next_op(struct op *op)
{
	size_t extra = 0;
	if (op->kind == OP_WRITE || op->kind == OP_CAPTURE || op->kind == OP_IMAGE)
		extra = (op->len + 7) & ~7u;
	else if (op->kind == OP_VAR_TO_MEM || op->kind == OP_VAR_TO_ARG)
		extra = sizeof(struct adjust);
	return (struct op *)((char *)(op + 1) + extra);
}

static void *address_of(const struct op *op)
{
	return (void *)(DATA_BASE + op->addr);
}

static uint64_t in_byte_order(const struct op *op, uint64_t value)
{
	return op->format == FORMAT_BIG ? __builtin_bswap64(value) >> (64 - 8 * op->len) : value;
}

static uint64_t adjusted_var(const struct op *op)
{
	const struct adjust *adjust = (const struct adjust *)(op + 1);
	uint64_t value = adjust->div ? vars[op->var] / adjust->div : vars[op->var];
	return in_byte_order(op, value + adjust->add);
}

static void write_var(const struct op *op)
{
	unsigned long long value = adjusted_var(op);
	char text[24];
	const void *bytes = text;
	if (op->format == FORMAT_DECIMAL)
		snprintf(text, sizeof(text), "%020llu", value);
	else if (op->format == FORMAT_HEX)
		snprintf(text, sizeof(text), "0x%016llx", value);
	else if (op->format == FORMAT_OCTAL)
		snprintf(text, sizeof(text), "%023llo", value);
	else
		bytes = &value;
	copy_guarded(address_of(op), bytes, op->len);
}

void copy_in(struct job *job, const struct call *call, uint64_t args[MAX_ARGS])
{
	for (unsigned i = 0; i < MAX_ARGS; i++)
		args[i] = call->args[i];
	struct op *op = first_op(job, call);
	for (uint32_t i = 0; i < call->ops_before; i++, op = next_op(op)) {
		if (op->kind == OP_WRITE)
			copy_guarded(address_of(op), op + 1, op->len);
		else if (op->kind == OP_VAR_TO_MEM && LOAD(var_set[op->var]))
			write_var(op);
		else if (op->kind == OP_VAR_TO_ARG && LOAD(var_set[op->var]))
			args[op->addr] = adjusted_var(op);
		else if (op->kind == OP_IMAGE)
			args[op->addr] = (uint64_t)(op + 1);
	}
}

void copy_out(struct job *job, const struct call *call, uint64_t value)
{
	if (call->ret_var != NONE)
		set_var(call->ret_var, value);
	if (!call->ops_after)
		return;
	struct op *op = first_op(job, call);
	for (uint32_t i = 0; i < call->ops_before + call->ops_after; i++, op = next_op(op)) {
		uint64_t word = 0;
		if (op->kind == OP_MEM_TO_VAR && copy_guarded(&word, address_of(op), op->len))
			set_var(op->var, in_byte_order(op, word));
		else if (op->kind == OP_CAPTURE)
			copy_guarded(op + 1, address_of(op), op->len);
	}
}

bool note_remapped(uint64_t start, uint64_t size)
{
	uint32_t i = ADD(remapped_count, 1) - 1;
	if (i >= COUNT(remapped))
		return false;
	remapped[i].start = start & ~(PAGE - 1ull);
	remapped[i].end = (start + size + PAGE - 1) & ~(PAGE - 1ull);
	return true;
}

static bool restore_mapping(uint64_t start, uint64_t end)
{
	if (start < DATA_BASE || end > DATA_END)
		munmap((void *)start, end - start);
	start = start < DATA_BASE ? DATA_BASE : start;
	end = end > DATA_END ? DATA_END : end;
	return start >= end || map_fresh(start, end);
}

static bool zero(const struct op *op)
{
	uint64_t start = DATA_BASE + op->addr;
	if (op->len > ZERO_LIMIT)
		return restore_mapping(start & ~(PAGE - 1ull), (start + op->len + PAGE - 1) & ~(PAGE - 1ull));
	return copy_guarded((void *)start, NULL, op->len);
}

static int by_start(const void *a, const void *b)
{
	uint64_t x = ((const struct range *)a)->start, y = ((const struct range *)b)->start;
	return (x > y) - (x < y);
}

static bool restore_mappings(void)
{
	uint32_t count = remapped_count < COUNT(remapped) ? remapped_count : COUNT(remapped);
	remapped_count = 0;
	if (count > 1)
		qsort(remapped, count, sizeof(remapped[0]), by_start);
	bool good = true;
	for (uint32_t i = 0; i < count;) {
		struct range all = remapped[i];
		for (; i < count && remapped[i].start <= all.end + MERGE_GAP; i++)
			if (remapped[i].end > all.end)
				all.end = remapped[i].end;
		good &= restore_mapping(all.start, all.end);
	}
	return good;
}

bool restore_memory(struct job *job)
{
	bool good = restore_mappings();
	for (unsigned i = 0; i < job->calls; i++) {
		const struct call *call = &calls_of(job)[i];
		struct op *op = first_op(job, call);
		for (uint32_t n = 0; n < call->ops_before; n++, op = next_op(op))
			if (op->kind == OP_WRITE || op->kind == OP_RESERVE)
				good &= zero(op);
	}
	return good;
}
