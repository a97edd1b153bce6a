#include "race.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "channel.h"
#include "setup.h"

static struct race_board *board;

uint32_t open_race(void)
{
	_Static_assert(RACE_CALLERS == CALLERS, "the board has a word for each caller");
	if (!move_fd(open("/sys/kernel/debug/quern-race", O_RDWR), FD_RACE))
		return 0;
	board = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, FD_RACE, 0);
	must(board == MAP_FAILED ? -1 : 0, "map the race runtime's board");
	if (board->version != RACE_VERSION)
		board = NULL;
	return board ? board->frame : 0;
}

void race_join(unsigned caller)
{
	if (board)
		must(ioctl(FD_RACE, RACE_JOIN, (unsigned long)caller), "join the race runtime");
}

void race_begin(struct job *job)
{
	if (!board || !(job->flags & JOB_RACE))
		return;
	job->plan.job = LOAD(control->finished);
	while (job->plan.job - LOAD(control->acked) >= RACE_LOGS)
		nap(100);
	// A call of the set-up that has blocked is not traced.
	for (unsigned i = 0; i < CALLERS; i++)
		race_mark(i, 0);
	STORE(board->running, (1u << job->sequences) - 1);
	must(ioctl(FD_RACE, RACE_BEGIN, &job->plan), "start tracing");
}

void race_end(void)
{
	if (board)
		ioctl(FD_RACE, RACE_END, 0);
}

void race_mark(unsigned caller, uint32_t ticket)
{
	if (board)
		STORE(board->call[caller], ticket);
}

void race_end_sequence(uint32_t bit)
{
	if (board)
		__atomic_fetch_and(&board->running, ~bit, __ATOMIC_RELEASE);
}

void race_await_gate(struct job *job, uint32_t index)
{
	const struct race_plan *plan = &job->plan;
	if (!board || !(job->flags & JOB_RACE) || plan->gated != index)
		return;
	uint64_t start = now_micros(), deadline = start + job->timeout_ms * 1000ull / 2;
	for (uint64_t now = start; !LOAD(board->reached) && now < deadline; now = now_micros()) {
		uint32_t running = LOAD(board->running);
		if (plan->call != RACE_NO_CALL && LOAD(results_of(job)[plan->call].flags) & (CALL_RETURNED | CALL_BLOCKED))
			return;
		// A kernel thread is waited for only a little longer than the other sequences.
		if (plan->call == RACE_NO_CALL && !(running & (running - 1)) && now + plan->grace_micros < deadline)
			deadline = now + plan->grace_micros;
		if (plan->call == RACE_NO_CALL || now - start > SPIN_MICROS)
			nap(50);
	}
}
