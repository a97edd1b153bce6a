#include "caller.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "channel.h"
#include "guard.h"
#include "memory.h"
#include "pseudo.h"
#include "race.h"
#include "setup.h"
#include "syscalls.h"

// A lane starts on a buffer that is half empty, and leaves it when a quarter remains.
#define ROOM_TO_START (TRACE_WORDS / 2)
#define ROOM_TO_GO_ON (TRACE_WORDS / 4)
// How long a call waits for other threads to start.
#define SCHEDULE_WAIT_MICROS 100000
// The latest that a call is preempted by the next one: about as long as a heavy call is emulated.
#define COLLIDE_MICROS 400
#define REMOTE_NAPS 100
#define REMOTE_NAP_MICROS 1000

struct run run;
struct caller callers[CALLERS];

// What a thread has set for itself; a job that wants the same costs nothing.
struct settings {
	int collect;
	struct credentials credentials;
};

static void take_credentials(const struct credentials *want, const struct credentials *have)
{
	if (want->uid != have->uid || want->gid != have->gid)
		set_ids(want->uid, want->gid);
	set_capabilities(want->capabilities);
}

static void adopt_settings(struct caller *self, struct settings *have)
{
	struct job *job = run.job;
	bool first = have->collect < 0;
	if (sandbox == SANDBOX_SETUID) {
		if (first)
			become_nobody();
	} else if (first || memcmp(&have->credentials, &job->credentials, sizeof(job->credentials))) {
		take_credentials(&job->credentials, &have->credentials);
		have->credentials = job->credentials;
	}
	if (have->collect != (int)job->collect) {
		if (!first)
			trace_disable(self->index);
		trace_enable(self->index, have->collect = job->collect);
	}
}

static bool open_own_file(struct caller *caller, const char *name, int flags, int to)
{
	char path[64];
	snprintf(path, sizeof(path), "self/task/%d/%s", caller->tid, name);
	return move_fd(openat(FD_PROC, path, flags), to);
}

static void arm_fault(struct caller *self, uint32_t index, unsigned nth)
{
	if (!self->has_fail_fd)
		self->has_fail_fd = open_own_file(self, "fail-nth", O_RDWR, FD_FAIL_NTH + self->index);
	char text[16];
	if (self->has_fail_fd && write(FD_FAIL_NTH + self->index, text, sprintf(text, "%u", nth)) > 0)
		STORE(self->armed, index + 1);
}

// The count reaches zero when the fault is injected. A thread that reads and clears its own count
// copies user memory, which counts too, so a read that fails means that the call fell just short.
static void disarm_fault(struct caller *caller)
{
	uint32_t armed = LOAD(caller->armed);
	if (!armed || !SWAP_IF(caller->armed, armed, 0))
		return;
	int fd = FD_FAIL_NTH + caller->index;
	char left[16];
	if (pread(fd, left, sizeof(left), 0) > 0 && left[0] == '0')
		SET_BITS(results_of(run.job)[armed - 1].flags, CALL_FAULTED);
	else if (write(fd, "0", 1) < 0 && errno != EFAULT)
		SET_BITS(run.dirt, DIRT_PROCESS);
}

// In assembly, so that there is one instruction at which a program's calls are made.
long raw_syscall(uint64_t number, const uint64_t args[MAX_ARGS]);
extern const char syscall_site[], syscall_done[];
__asm__(".pushsection .text\n"
	"raw_syscall: mov %rdi, %rax\n"
	"	mov (%rsi), %rdi; mov 16(%rsi), %rdx; mov 24(%rsi), %r10\n"
	"	mov 32(%rsi), %r8; mov 40(%rsi), %r9; mov 8(%rsi), %rsi\n"
	"syscall_site: syscall\n"
	"syscall_done: ret\n"
	".popsection");

// Some calls, such as a wait for a PI futex, restart after any signal. They are stepped over.
static void on_interrupt(int signal, siginfo_t *info, void *context)
{
	(void)signal;
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	if (info->si_code == SI_TKILL && registers[REG_RIP] == (greg_t)syscall_site) {
		registers[REG_RIP] = (greg_t)syscall_done;
		registers[REG_RAX] = -EINTR;
	}
}

void catch_interrupts(void)
{
	sigaction(SIGNAL_INTERRUPT, &(struct sigaction){.sa_sigaction = on_interrupt, .sa_flags = SA_SIGINFO}, NULL);
}

void interrupt(struct caller *caller)
{
	// A fault that hit the signal's delivery would kill the worker.
	disarm_fault(caller);
	syscall(SYS_tkill, caller->tid, SIGNAL_INTERRUPT);
}

static bool is_error(long value)
{
	return value < 0 && value >= -4095;
}

static long invoke(const struct call *call, const uint64_t args[MAX_ARGS])
{
	if (call->number >= FIRST_PSEUDO)
		return pseudo_call(call->number, args);
	long value = raw_syscall(call->number, args);
	if (value == 0 && forks(call->number))
		_exit(0);
	return value;
}

static void note_dirt(const struct call *call, const uint64_t args[MAX_ARGS], long value)
{
	uint32_t dirt = dirt_of(call->number, args, is_error(value) ? value : value & INT64_MAX);
	if (dirt)
		SET_BITS(run.dirt, dirt);
}

// Kernel threads run only while the callers sleep, and add their traces when they are done.
static void await_remote(uint32_t begin)
{
	uint32_t seen = begin;
	for (int naps = 0; naps < REMOTE_NAPS; naps++) {
		nap(REMOTE_NAP_MICROS);
		uint32_t now = trace_position(REMOTE);
		if (now == seen && now != begin)
			return;
		seen = now;
	}
}

// Returns false if the lane went on without this thread.
static bool make_call(struct caller *self, uint32_t index)
{
	const struct call *call = &calls_of(run.job)[index];
	struct result *result = &results_of(run.job)[index];
	uint64_t args[MAX_ARGS];
	copy_in(run.job, call, args);
	result->remote_begin = trace_position(REMOTE);
	if (is_refused(call->number, args)) {
		result->error = EPERM;
		SET_BITS(result->flags, CALL_STARTED | CALL_RETURNED | CALL_REFUSED);
		return true;
	}

	if (starts_threads(call->number))
		keep_priority_to_self();
	if (call->fail_nth)
		arm_fault(self, index, call->fail_nth);
	result->caller = self->index;
	result->begin = result->end = trace_position(self->index);
	SET_BITS(result->flags, CALL_STARTED);
	STORE(self->ticket, index + 1);
	race_mark(self->index, index + 1);
	long value = invoke(call, args);
	race_mark(self->index, 0);
	trace_close(result);
	disarm_fault(self);
	note_dirt(call, args, value);
	result->value = value;
	if (is_error(value))
		result->error = -value;
	else
		copy_out(run.job, call, value);
	for (unsigned i = 0; i < call->rerun && !LOAD(run.ending); i++)
		note_dirt(call, args, invoke(call, args));
	bool kept = SWAP_IF(self->ticket, index + 1, 0);
	SET_BITS(result->flags, CALL_RETURNED);
	if (call->remote && !is_error(value))
		await_remote(result->remote_begin);
	return kept;
}

static void *caller_main(void *arg);

void start_thread(pthread_attr_t *attr, unsigned cpu, void *(*main)(void *), void *arg)
{
	uint64_t mask = 1ull << cpu;
	if (run.cpus > 1)
		pthread_attr_setaffinity_np(attr, sizeof(mask), (cpu_set_t *)&mask);
	pthread_t thread;
	if ((errno = pthread_create(&thread, attr, main, arg)))
		fail("start a thread");
	pthread_attr_destroy(attr);
}

static void hand_over(struct caller *caller)
{
	trace_hold(caller->index);
	// It cannot move by itself while another caller spins on the CPU where it is.
	if (caller->tid && caller->pinned != caller->cpu)
		pin(caller->tid, caller->cpu);
	caller->pinned = caller->cpu;
	STORE(caller->started, 1);
	if (caller->tid) {
		wake(&caller->started);
		return;
	}
	// A stack of our own saves the C library mapping and protecting one.
	static _Alignas(PAGE) char stacks[CALLERS][64 << 10];
	pthread_attr_t attr;
	pthread_attr_init(&attr);
	pthread_attr_setstack(&attr, stacks[caller->index], sizeof(stacks[0]));
	pthread_attr_setinheritsched(&attr, PTHREAD_EXPLICIT_SCHED);
	pthread_attr_setschedpolicy(&attr, SCHED_FIFO);
	pthread_attr_setschedparam(&attr, &(struct sched_param){.sched_priority = PRIORITY_CALLER});
	start_thread(&attr, caller->cpu, caller_main, caller);
}

// Starts a call in another thread, on another CPU if there is one. On a single CPU the two
// collide by preemption: this thread sleeps a random while, and wakes in the middle of the call.
static bool start_async(struct caller *self, uint32_t index)
{
	struct caller *other = take_caller((self->cpu + 1) % run.cpus);
	if (!other)
		return false;
	other->lane = NULL;
	other->call = index;
	other->cpu = (self->cpu + 1) % run.cpus;
	ADD(run.loose, 1);
	struct result *result = &results_of(run.job)[index];
	set_priority(PRIORITY_COLLIDER);
	hand_over(other);
	uint64_t deadline = now_micros() + SCHEDULE_WAIT_MICROS;
	uint32_t random = (run.job->seed + index) * 0x9e3779b1u >> 16;
	// Squared, because most calls are short.
	uint32_t delay = 1 + (uint64_t)random * random * COLLIDE_MICROS / (1ull << 32);
	do {
		if (run.cpus == 1 || !other->tid)
			nap(delay);
		delay += 20;
	} while (!(LOAD(result->flags) & CALL_STARTED) && now_micros() < deadline);
	set_priority(PRIORITY_CALLER);
	return true;
}

// The earlier call may be slow to come: its thread may be new, and its code not yet translated.
static void await_turn(uint32_t earlier)
{
	uint64_t start = now_micros(), deadline = start + run.job->timeout_ms * 1000ull / 2;
	for (uint64_t now = start; now < deadline; now = now_micros()) {
		if (LOAD(results_of(run.job)[earlier].flags) & (CALL_RETURNED | CALL_BLOCKED))
			return;
		if (!(run.job->flags & JOB_BARRIER) || now - start > SPIN_MICROS)
			nap(50);
	}
}

static void await_other_lanes(struct lane *lane)
{
	lane->waits_for_others = false;
	ADD(run.arrived, 1);
	uint64_t deadline = now_micros() + SCHEDULE_WAIT_MICROS;
	while (LOAD(run.arrived) < run.job->sequences && now_micros() < deadline)
		;
}

// Returns false if the lane went on without this thread.
static bool drive(struct caller *self, struct lane *lane)
{
	if (lane->waits_for_others)
		await_other_lanes(lane);
	bool collided = false;
	while (lane->next < lane->end) {
		uint32_t index = lane->next++;
		const struct call *call = &calls_of(run.job)[index];
		if (call->after != NONE)
			await_turn(call->after);
		race_await_gate(run.job, index);
		if (call->async && start_async(self, index)) {
			collided = true;
			continue;
		}
		// Calls that the last one unblocked finish first, so that their results can be used.
		if (LOAD(run.loose) && !collided)
			sched_yield();
		collided = false;
		if (!make_call(self, index))
			return false;
		if (trace_position(self->index) > TRACE_WORDS - ROOM_TO_GO_ON)
			break;
	}
	// The watcher would say so too, but a kernel thread that is held may keep it from running.
	if (lane->next == lane->end)
		race_end_sequence(lane->bit);
	return true;
}

static void *caller_main(void *arg)
{
	struct caller *self = arg;
	STORE(self->tid, syscall(SYS_gettid));
	race_join(self->index);
	// A thread inherits its ids, so it cannot assume any.
	struct settings settings = {.collect = -1, .credentials = {.uid = getuid(), .gid = getgid()}};
	for (;;) {
		while (!LOAD(self->started))
			wait_on(&self->started, 0, 0);
		adopt_settings(self, &settings);
		struct lane *lane = self->lane;
		bool driving = lane ? drive(self, lane) : (make_call(self, self->call), false);
		STORE(self->started, 0);
		if (!driving)
			ADD(run.loose, -1);
		STORE(self->busy, 0);
		if (driving)
			STORE(lane->driver, NULL);
		ADD(run.events, 1);
		if (LOAD(run.naps))
			wake(&run.events);
	}
	return NULL;
}

struct caller *take_caller(unsigned cpu)
{
	// Threads that exist come first: a new one costs as much as a program.
	for (int nearness = 2; nearness >= 0; nearness--) {
		for (unsigned i = 0; i < CALLERS; i++) {
			struct caller *caller = &callers[i];
			if ((LOAD(caller->tid) ? 1 + (caller->pinned == cpu) : 0) != nearness || !SWAP_IF(caller->busy, 0, 1))
				continue;
			caller->index = i;
			if (trace_reclaim(i) >= ROOM_TO_START)
				return caller;
			STORE(caller->busy, 0);
		}
	}
	return NULL;
}

void start_driver(struct caller *caller, struct lane *lane)
{
	caller->lane = lane;
	caller->cpu = lane->cpu;
	STORE(lane->driver, caller);
	hand_over(caller);
}

char state_of(struct caller *caller)
{
	int fd = FD_STAT + caller->index;
	if (!caller->has_stat_fd)
		caller->has_stat_fd = open_own_file(caller, "stat", O_RDONLY, fd);
	// "tid (name) S ...", where a program may have put anything in the name.
	char line[48];
	ssize_t size = pread(fd, line, sizeof(line), 0);
	const char *name_end = size > 2 ? memrchr(line, ')', size - 2) : NULL;
	return name_end ? name_end[2] : '?';
}

void await_callers(uint32_t seen, uint32_t micros)
{
	ADD(run.naps, 1);
	wait_on(&run.events, seen, micros);
	ADD(run.naps, -1);
}
