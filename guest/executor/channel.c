#include "channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kcov.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "setup.h"

// Every page that is mapped makes a fork and an exit slower, and the host keeps jobs near the start
// of the channel. The rest is mapped only when a job reaches it.
#define NARROW_SIZE (32 * PAGE)
#define WIDE_SIZE (CHANNEL_PAGES * PAGE)
// What a kernel thread may record for one piece of work.
#define REMOTE_SECTION_WORDS (32 << 10)

struct control *control;
static bool wide = true;
static uint32_t remote_start;

// KCOV's counter of each buffer.
static volatile uint64_t *counter[BUFFERS];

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

static void open_kcov(int fd)
{
	if (!move_fd(open("/sys/kernel/debug/kcov", O_RDWR), fd))
		fail("open kcov (CONFIG_KCOV)");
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
	open_kcov(FD_CHANNEL);
	control = map_buffer(FD_CHANNEL, CHANNEL_PAGES, frames);
	for (unsigned i = 0; i < CHANNEL_PAGES; i++)
		control->frames[i] = frames[i];

	buffer = map_shared(PAGE);
	char *first_pages = map_shared(BUFFERS * PAGE);
	uint32_t *trace_frames = (uint32_t *)((char *)control + PAGE);
	for (unsigned i = 0; i < BUFFERS; i++) {
		open_kcov(FD_KCOV + i);
		char *area = map_buffer(FD_KCOV + i, TRACE_PAGES, trace_frames + i * TRACE_PAGES);
		// Only the host reads traces. The pages with the counters are kept, in one page table.
		counter[i] = mremap(area, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, first_pages + i * PAGE);
		must((long)counter[i], "move a trace's counter");
		must(munmap(area, TRACE_PAGES * PAGE), "unmap a trace");
		buffer[i].record_words = 1;
	}
	control->features = features | (has_comparisons() ? FEATURE_COMPARISONS : 0);
	// Every worker inherits init's handle, which the kernel passes along with work that it defers.
	struct kcov_remote_arg remote = {.trace_mode = KCOV_TRACE_PC, .area_size = REMOTE_SECTION_WORDS, .common_handle = 1};
	ioctl(FD_KCOV + REMOTE, KCOV_REMOTE_ENABLE, &remote);
}

void announce_channel(void)
{
	STORE(control->magic, CHANNEL_MAGIC);
	say("channel at frame %u", control->frames[0]);
}

void narrow_channel(void)
{
	if (wide)
		must((long)mmap((char *)control + NARROW_SIZE, WIDE_SIZE - NARROW_SIZE, PROT_NONE,
				MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), "narrow the channel");
	wide = false;
}

struct job *job_numbered(uint32_t number)
{
	uint32_t at = control->job_at[number % QUEUE_SLOTS];
	struct job *job = (struct job *)((char *)control + at);
	if (!wide && (at + sizeof(*job) > NARROW_SIZE || at + job->size > NARROW_SIZE)) {
		must((long)mmap(control, WIDE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, FD_CHANNEL, 0),
		     "widen the channel");
		wide = true;
	}
	return job;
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

void trace_open_remote(void)
{
	// The host is always a little behind, so a busy buffer has to be waited for.
	while (trace_position(REMOTE) && trace_reclaim(REMOTE) < TRACE_WORDS / 2)
		nap(250);
	remote_start = trace_position(REMOTE);
}

void trace_close_remote(struct job *job)
{
	job->remote_end = trace_position(REMOTE);
	if (job->remote_end != remote_start)
		trace_hold(REMOTE);
}
