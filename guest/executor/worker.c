#include "worker.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "caller.h"
#include "channel.h"
#include "guard.h"
#include "memory.h"
#include "network.h"
#include "pseudo.h"
#include "setup.h"
#include "syscalls.h"
#include "volume.h"
#include "watcher.h"
#include "world.h"

#define IDLE_MIN_MICROS 100
#define IDLE_MAX_MICROS 4000

// Ignoring a signal again discards it wherever it is pending.
static void discard_held_signals(void)
{
	for (size_t i = 0; i < COUNT(held_signals); i++)
		signal(held_signals[i], SIG_IGN);
}

void prepare_workers(void)
{
	ignore_signals();
	catch_interrupts();
	catch_faults();

	_Static_assert(FD_RESERVED == HELPER_FDS && FD_RACE < TAP_FD, "setup.h has these numbers");
	_Static_assert(FD_LIMIT == 256, "set_limits has this number");
	set_limits(fence_executor() + (256 << 20));
	set_limit(RLIMIT_STACK, 1 << 20);
	set_limit(RLIMIT_RTPRIO, PRIORITY_COLLIDER);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		must(dup2(FD_NULL, fd), "redirect to /dev/null");
	map_data_area();

	cpu_set_t cpus;
	must(sched_getaffinity(0, sizeof(cpus), &cpus), "count the CPUs");
	run.cpus = CPU_COUNT(&cpus);
}

static struct job *await_job(void)
{
	uint32_t number = LOAD(control->finished);
	for (uint32_t idle = IDLE_MIN_MICROS; LOAD(control->submitted) == number;) {
		nap(idle);
		if (idle < IDLE_MAX_MICROS)
			idle += idle / 8;
	}
	return job_numbered(number);
}

static bool needs_own_mounts(struct job *job)
{
	for (unsigned i = 0; i < job->calls; i++)
		if (changes_mounts(calls_of(job)[i].number))
			return true;
	return false;
}

static void close_program_fds(void)
{
	if (syscall(SYS_close_range, STDERR_FILENO + 1, FD_RESERVED - 1, 0) < 0)
		for (int fd = STDERR_FILENO + 1; fd < FD_RESERVED; fd++)
			close(fd);
}

// Returns false if the worker cannot be trusted with another job.
static bool undo(struct job *job)
{
	if (network_changed(run.dirt))
		run.dirt |= DIRT_NETWORK;
	uint32_t dirt = run.dirt;
	if (dirt & (DIRT_PROCESS | DIRT_NETWORK))
		return false;
	if (dirt & DIRT_STDIO)
		for (int fd = 0; fd <= STDERR_FILENO; fd++)
			dup2(FD_NULL, fd);
	close_program_fds();
	if (dirt & DIRT_AIO)
		destroy_aio_contexts();
	if (!restore_memory(job))
		return false;
	if (dirt & DIRT_RINGS)
		forget_rings();
	if (dirt & DIRT_LOOP)
		sweep_loops();
	if (dirt & DIRT_CWD) {
		umask(0);
		if (fchdir(FD_WORKDIR) < 0)
			return false;
	}
	sweep_workdir(dirt & DIRT_ATTRIBUTES);
	if (dirt & DIRT_IPC)
		sweep_ipc();
	if (dirt & DIRT_SIGNALS)
		discard_held_signals();
	return true;
}

void work(struct bequest *bequest)
{
	close_console();
	// As a session's leader it can have a controlling terminal, which it loses with the pty.
	setsid();
	set_priority(0);
	for (bool used = false;; used = true) {
		struct job *job = await_job();
		bool own_mounts = needs_own_mounts(job);
		if (used && (own_mounts || job->flags & JOB_FRESH))
			break;
		if (own_mounts)
			take_own_mounts();

		uint64_t start = bequest->job_start = now_micros();
		ADD(control->started, 1);
		run.dirt = own_mounts ? DIRT_PROCESS : 0;
		if (job->volume[0]) {
			run.dirt |= DIRT_CWD;
			if (!enter_volume(job->volume))
				STORE(control->spoiled, 1);
		}
		forget_vars(job->vars);
		prepare_network(job);
		prepare_pseudo_calls(job);
		trace_open_remote();
		bool finished = run_calls(job);
		trace_close_remote(job);
		job->ending = !finished ? ENDED_STUCK : undo(job) ? ENDED_CLEAN : ENDED_RETIRED;
		job->micros = now_micros() - start;
		if (job->ending != ENDED_CLEAN) {
			// Init finishes the job, so that a crash in this exit is still laid to it.
			bequest->dirt = run.dirt;
			break;
		}
		ADD(control->finished, 1);
	}
	bequest->orderly = true;
	_exit(0);
}
