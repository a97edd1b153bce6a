#include "watcher.h"

#include <sched.h>

#include "caller.h"
#include "channel.h"
#include "race.h"

// An uninterruptible sleep is for a disk or for RCU, and ends by itself. Going on at once would
// leave later calls without the resource that this one makes.
#define UNINTERRUPTIBLE_MICROS 100000
#define UNBLOCK_MICROS 200000
#define POLL_MICROS 250

// Watchers of the sequences after the first.
static struct {
	struct lane lane;
	uint32_t watching;
	bool exists;
} extras[MAX_SEQUENCES];

static uint32_t stuck;

static bool unblock(struct caller *caller)
{
	uint64_t deadline = 0;
	for (;;) {
		uint32_t seen = LOAD(run.events);
		if (!LOAD(caller->busy))
			return true;
		// A colliding call may be merely slow. One that a watcher gave up on is known to sleep.
		if (!LOAD(caller->ticket) ? caller->lane != NULL : state_of(caller) == 'S')
			interrupt(caller);
		if (!LOAD(caller->busy))
			return true;
		if (!deadline)
			deadline = now_micros() + UNBLOCK_MICROS;
		else if (now_micros() > deadline)
			return false;
		await_callers(seen, POLL_MICROS);
	}
}

static struct caller *blocked_caller(void)
{
	for (unsigned i = 0; i < CALLERS; i++) {
		struct caller *caller = &callers[i];
		if (LOAD(caller->started) && (!caller->lane || LOAD(caller->lane->driver) != caller))
			return caller;
	}
	return NULL;
}

// Returns NULL if this job has filled every buffer or blocked every thread for good.
static struct caller *await_free_caller(unsigned cpu)
{
	for (;;) {
		bool all_read = LOAD(control->acked) == LOAD(control->finished);
		struct caller *caller = take_caller(cpu);
		if (caller)
			return caller;
		if (!all_read) {
			nap(POLL_MICROS);
			continue;
		}
		caller = blocked_caller();
		if (!caller)
			return NULL;
		if (!unblock(caller)) {
			STORE(stuck, 1);
			return NULL;
		}
	}
}

static bool has_blocked(struct caller *driver, uint32_t index, uint64_t waited)
{
	uint64_t patience = calls_of(run.job)[index].patience_ms * 1000ull;
	if (waited < patience)
		return false;
	char state = state_of(driver);
	return state == 'S' || (state != 'R' && waited > patience + UNINTERRUPTIBLE_MICROS);
}

static void watch(struct lane *lane)
{
	uint32_t watched = 0;
	uint64_t since = 0;
	for (;;) {
		uint32_t seen = LOAD(run.events);
		struct caller *driver = LOAD(lane->driver);
		if (!driver) {
			if (lane->next == lane->end || !(driver = await_free_caller(lane->cpu)))
				return;
			start_driver(driver, lane);
			continue;
		}
		uint32_t ticket = LOAD(driver->ticket);
		if (ticket && ticket != watched) {
			watched = ticket;
			since = now_micros();
			// A kernel thread may be about to wake the caller.
			sched_yield();
		} else if (ticket && has_blocked(driver, ticket - 1, now_micros() - since)) {
			ADD(run.loose, 1);
			if (SWAP_IF(driver->ticket, ticket, 0)) {
				SET_BITS(results_of(run.job)[ticket - 1].flags, CALL_BLOCKED);
				STORE(lane->driver, NULL);
			} else {
				ADD(run.loose, -1);
			}
		} else {
			await_callers(seen, POLL_MICROS);
		}
	}
}

static void watch_on_cpu(struct lane *lane)
{
	static __thread uint32_t pinned = NONE;
	if (run.cpus > 1 && pinned != lane->cpu)
		pin(0, pinned = lane->cpu);
	watch(lane);
	race_end_sequence(lane->bit);
}

static void *extra_watcher(void *arg)
{
	unsigned i = (uintptr_t)arg;
	for (;;) {
		while (!LOAD(extras[i].watching))
			wait_on(&extras[i].watching, 0, 0);
		watch_on_cpu(&extras[i].lane);
		STORE(extras[i].watching, 0);
		wake(&extras[i].watching);
	}
	return NULL;
}

static void start_extra(unsigned i)
{
	STORE(extras[i].watching, 1);
	wake(&extras[i].watching);
	if (extras[i].exists)
		return;
	pthread_attr_t attr;
	pthread_attr_init(&attr);
	start_thread(&attr, extras[i].lane.cpu, extra_watcher, (void *)(uintptr_t)i);
	extras[i].exists = true;
}

static struct lane lane_of(const struct job *job, unsigned i)
{
	const struct sequence *sequence = &job->sequence[i];
	return (struct lane){
		.next = sequence->first,
		.end = sequence->end,
		.cpu = sequence->cpu,
		.bit = 1u << i,
		.waits_for_others = job->flags & JOB_BARRIER,
	};
}

bool run_calls(struct job *job)
{
	// Blocked callers point to their lane until the job ends.
	static struct lane setup, first;
	run.job = job;
	run.arrived = run.ending = 0;
	setup = (struct lane){.end = job->setup_calls, .cpu = job->sequence[0].cpu};
	watch_on_cpu(&setup);
	race_begin(job);
	for (unsigned i = 1; i < job->sequences; i++) {
		extras[i].lane = lane_of(job, i);
		start_extra(i);
	}
	first = lane_of(job, 0);
	watch_on_cpu(&first);
	for (unsigned i = 1; i < job->sequences; i++)
		while (LOAD(extras[i].watching))
			wait_on(&extras[i].watching, 1, 0);

	STORE(run.ending, 1);
	// A kernel thread that is held, or is awaited, needs time after the calls.
	if (job->flags & JOB_RACE && job->plan.grace_micros)
		nap(job->plan.grace_micros);
	bool unblocked = true;
	for (unsigned i = 0; i < CALLERS && unblocked; i++)
		unblocked = unblock(&callers[i]);
	if (job->flags & JOB_RACE)
		race_end();
	return unblocked && !LOAD(stuck);
}
