// The executor is the guest's init. It owns the channel for the whole boot, and keeps one worker
// alive.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel.h"
#include "guard.h"
#include "network.h"
#include "race.h"
#include "worker.h"
#include "world.h"

// Time is counted in wake-ups, not by the clock, so that a pause of the whole VM is no timeout.
#define TICK_MS 100
#define MAX_STILLBORN 5

// Nothing is changed before the first two tests have passed.
static bool in_our_vm(void)
{
	struct statfs root;
	if (getpid() != 1 || statfs("/", &root) < 0 || (root.f_type != RAMFS_MAGIC && root.f_type != TMPFS_MAGIC))
		return false;
	mkdir("/proc", 0755);
	mount("proc", "/proc", "proc", 0, NULL);
	char cmdline[4096] = "";
	int fd = open("/proc/cmdline", O_RDONLY);
	bool ours = read(fd, cmdline, sizeof(cmdline) - 1) > 0 && strstr(cmdline, "quern.guest=1");
	close(fd);
	sandbox = strstr(cmdline, "quern.sandbox=setuid")      ? SANDBOX_SETUID
		  : strstr(cmdline, "quern.sandbox=namespace") ? SANDBOX_NAMESPACE
							       : SANDBOX_NONE;
	return ours;
}

static bool job_is_running(void)
{
	return LOAD(control->started) != LOAD(control->finished);
}

// A real-time thread that spins in the kernel, waiting for another of the worker's to die, keeps that
// one from running. Ordinary threads would take turns, so that is no hang.
static void demote(pid_t worker)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%d/task", worker);
	DIR *threads = opendir(path);
	if (!threads)
		return;
	for (struct dirent *entry; (entry = readdir(threads));)
		if (atoi(entry->d_name) > 0)
			sched_setscheduler(atoi(entry->d_name), SCHED_OTHER, &(struct sched_param){0});
	closedir(threads);
}

// Waits until the worker and whatever it forked are gone. Returns whether it ran out of time.
// One that will not die keeps us here, for the kernel's hang detectors and the host to see.
static bool outlive(pid_t worker)
{
	sigset_t child;
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	const struct timespec tick = {.tv_nsec = TICK_MS * 1000000L};
	uint32_t watched = LOAD(control->started), elapsed_ms = 0;
	bool timed_out = false;
	for (;;) {
		bool ticked = sigtimedwait(&child, NULL, &tick) < 0;
		pid_t dead = 0;
		while (!ticked && (dead = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
			if (dead == worker)
				worker = 0;
		if (dead < 0) {
			STORE(control->killing, 0);
			return timed_out;
		}
		uint32_t started = LOAD(control->started);
		// A worker that was stopped between jobs takes no more.
		bool waited_for = LOAD(control->submitted) != LOAD(control->finished);
		elapsed_ms = started == watched && waited_for ? elapsed_ms + ticked * TICK_MS : 0;
		watched = started;
		bool was_late = timed_out;
		timed_out |= waited_for && elapsed_ms > job_numbered(LOAD(control->finished))->timeout_ms;
		if (timed_out || !worker) {
			if (timed_out && worker)
				demote(worker);
			STORE(control->killing, 1);
			kill(-1, SIGKILL);
		}
		if (timed_out)
			end_storm(!was_late);
	}
}

static void finish_job(enum ending ending, uint64_t start)
{
	struct job *job = job_numbered(control->finished);
	race_end();
	for (unsigned i = 0; i < job->calls; i++) {
		struct result *result = &results_of(job)[i];
		if ((result->flags & (CALL_STARTED | CALL_RETURNED)) == CALL_STARTED)
			trace_close(result);
	}
	if (job->ending == ENDED_CLEAN)
		trace_close_remote(job);
	job->micros = now_micros() - start;
	if (job->ending == ENDED_CLEAN)
		job->ending = ending;
	ADD(control->finished, 1);
}

static void clean_up_after(const struct bequest *bequest)
{
	// The worker may have mounted a new directory.
	enter_workdir();
	if (bequest->orderly && !job_is_running())
		return;
	sweep_workdir(true);
	sweep_ipc();
	if (!bequest->orderly || bequest->dirt & DIRT_LOOP)
		sweep_loops();
	if (!bequest->orderly || bequest->dirt & DIRT_NETWORK || network_changed(bequest->dirt))
		renew_network();
}

int main(void)
{
	if (!in_our_vm()) {
		fputs("The Quern executor runs only as the init of one of Quern's VMs.\n", stderr);
		return 1;
	}
	bool faults = build_world();
	set_priority(PRIORITY_INIT);
	struct bequest *bequest = map_shared(PAGE);
	complaint = bequest->complaint;
	open_channel(faults ? FEATURE_FAULTS : 0);
	control->race_frame = open_race();
	enter_world();
	prepare_workers();
	announce_channel();

	for (int stillborn = 0; stillborn < MAX_STILLBORN;) {
		*bequest = (struct bequest){0};
		uint32_t started = LOAD(control->started);
		narrow_channel();
		pid_t worker = must(fork(), "fork a worker");
		if (!worker)
			work(bequest);
		bool timed_out = outlive(worker);
		if (complaint[0])
			say("a worker failed: %.*s", COMPLAINT_SIZE, complaint);
		stillborn = LOAD(control->started) == started ? stillborn + 1 : 0;
		clean_up_after(bequest);
		if (job_is_running())
			finish_job(timed_out ? ENDED_TIMEOUT : ENDED_DIED, bequest->job_start);
	}
	errno = ECHILD;
	fail("workers keep dying before their first job");
}
