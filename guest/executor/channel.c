#include "channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kcov.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

struct control *control;

// KCOV's counter of each buffer.
static volatile uint64_t *counter[CALLERS];

// Outlives the workers, as the buffers do.
static struct {
	uint32_t held_until; // the number of jobs that the host must have acked
	uint32_t record_words;
} *buffer;

static void *map_buffer(int fd, size_t pages, uint32_t *frames_out)
{
	must(ioctl(fd, KCOV_INIT_TRACE, pages * PAGE / 8), "KCOV_INIT_TRACE");
	void *area = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (area == MAP_FAILED)
		fail("map a KCOV buffer");

	static uint64_t entries[TRACE_PAGES > CHANNEL_PAGES ? TRACE_PAGES : CHANNEL_PAGES];
	int pagemap = must(open("/proc/self/pagemap", O_RDONLY), "open pagemap (CONFIG_PROC_PAGE_MONITOR)");
	// Some kernels insert the pages only when they are touched.
	for (size_t i = 0; i < pages; i++)
		(void)((volatile char *)area)[i * PAGE];
	must(pread(pagemap, entries, pages * 8, (uintptr_t)area / PAGE * 8), "read pagemap");
	close(pagemap);
	for (size_t i = 0; i < pages; i++)
		frames_out[i] = (uint32_t)entries[i];
	return area;
}

static int open_kcov(void)
{
	return must(open("/sys/kernel/debug/kcov", O_RDWR), "open kcov (CONFIG_KCOV)");
}

static bool has_comparisons(void)
{
	if (ioctl(FD_KCOV, KCOV_ENABLE, KCOV_TRACE_CMP) < 0)
		return false;
	trace_disable(0);
	*counter[0] = 0;
	return true;
}

void open_channel(uint32_t features)
{
	uint32_t frames[CHANNEL_PAGES];
	int fd = open_kcov();
	control = map_buffer(fd, CHANNEL_PAGES, frames);
	close(fd);
	for (unsigned i = 0; i < CHANNEL_PAGES; i++)
		control->frames[i] = frames[i];

	buffer = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (buffer == MAP_FAILED)
		fail("map the buffers' state");
	uint32_t *trace_frames = (uint32_t *)((char *)control + PAGE);
	for (unsigned i = 0; i < CALLERS; i++) {
		if (!reserve_fd(open_kcov(), FD_KCOV + i))
			fail("move the kcov descriptor");
		char *area = map_buffer(FD_KCOV + i, TRACE_PAGES, trace_frames + i * TRACE_PAGES);
		// Only the host reads traces. Unmapped, they cost a fork nothing.
		must(munmap(area + PAGE, (TRACE_PAGES - 1) * PAGE), "unmap a trace");
		counter[i] = (uint64_t *)area;
		buffer[i].record_words = 1;
	}
	control->features = features | (has_comparisons() ? FEATURE_COMPARISONS : 0);
	STORE(control->magic, CHANNEL_MAGIC);
	say("channel at frame %u", frames[0]);
}

struct job *job_numbered(uint32_t number)
{
	return (struct job *)((char *)control + control->job_at[number % QUEUE_SLOTS]);
}

void trace_enable(unsigned caller, enum collect collect)
{
	// KCOV counts records, and a comparison is four words. Round up, to spare what is unread.
	uint32_t words = collect == COLLECT_COMPARISONS ? 4 : 1;
	*counter[caller] = (trace_position(caller) + words - 1) / words;
	buffer[caller].record_words = words;
	must(ioctl(FD_KCOV + caller, KCOV_ENABLE, words == 4 ? KCOV_TRACE_CMP : KCOV_TRACE_PC), "KCOV_ENABLE");
}

void trace_disable(unsigned caller)
{
	must(ioctl(FD_KCOV + caller, KCOV_DISABLE, 0), "KCOV_DISABLE");
}

uint32_t trace_position(unsigned caller)
{
	uint64_t words = *counter[caller] * buffer[caller].record_words;
	return words < TRACE_WORDS ? words : TRACE_WORDS - 1;
}

void trace_close(struct result *result)
{
	result->end = trace_position(result->caller);
	// KCOV stops silently when the next record does not fit.
	if (result->end + buffer[result->caller].record_words >= TRACE_WORDS)
		SET_BITS(result->flags, CALL_OVERFLOWED);
}

uint32_t trace_reclaim(unsigned caller)
{
	if ((int32_t)(LOAD(control->acked) - buffer[caller].held_until) >= 0)
		*counter[caller] = 0;
	return TRACE_WORDS - trace_position(caller);
}

void trace_hold(unsigned caller)
{
	buffer[caller].held_until = LOAD(control->started);
}
