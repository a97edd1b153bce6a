// The launcher is the init of a VM that runs one standalone program, /repro. It gives that what an
// ordinary distribution would, and no more, so that what crashes here crashes there.
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/random.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../executor/machine.h"

static char cmdline[4096];

static void mount_new(const char *type, const char *dir, const char *options)
{
	mkdir(dir, 0755);
	mount(type, dir, type, 0, options);
}

// Nothing is changed before the first two tests have passed.
static bool in_our_vm(void)
{
	struct statfs root;
	if (getpid() != 1 || statfs("/", &root) < 0 || (root.f_type != RAMFS_MAGIC && root.f_type != TMPFS_MAGIC))
		return false;
	mount_new("proc", "/proc", NULL);
	int fd = open("/proc/cmdline", O_RDONLY);
	bool ours = read(fd, cmdline, sizeof(cmdline) - 1) > 0 && strstr(cmdline, "quern.guest=1");
	close(fd);
	return ours;
}

// A kernel may lack any of the files.
static bool put(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);
	bool written = write(fd, text, strlen(text)) > 0;
	close(fd);
	return written;
}

static void set_up(void)
{
	mount_new("devtmpfs", "/dev", NULL);
	mount_new("devpts", "/dev/pts", "ptmxmode=0666");
	mount_new("tmpfs", "/dev/shm", NULL);
	mount_new("mqueue", "/dev/mqueue", NULL);
	mount_new("sysfs", "/sys", NULL);
	mount_new("debugfs", "/sys/kernel/debug", NULL);
	mount_new("tmpfs", "/tmp", NULL);

	put("/proc/sys/kernel/printk", "7 4 1 7");
	put("/proc/sys/kernel/hung_task_check_interval_secs", "5");
	put("/proc/sys/kernel/panic_on_warn", "1");
	put("/proc/sys/kernel/panic_on_rcu_stall", "1");
	put("/proc/sys/kernel/hung_task_panic", "1");
	put("/proc/sys/kernel/softlockup_panic", "1");

	// A guest with no devices gathers no entropy, and getrandom would block for ever.
	int fd = open("/dev/urandom", O_WRONLY), bits = 256;
	ioctl(fd, RNDADDTOENTCNT, &bits);
	close(fd);
	prepare_machine();
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK});
	close(fd);
}

// Returns zero for a parameter that is not there.
static unsigned parameter(const char *name)
{
	const char *at = strstr(cmdline, name);
	return at ? atoi(at + strlen(name)) : 0;
}

static void kill_all(int number)
{
	(void)number;
	kill(-1, SIGKILL);
}

int main(void)
{
	if (!in_our_vm()) {
		fputs("The Quern launcher runs only as the init of one of Quern's VMs.\n", stderr);
		return 1;
	}
	set_up();
	// Lines go through the kernel's log, so that they are never torn by the kernel's own.
	put("/dev/kmsg", "<2>quern-guest: the reproducer is ready\n");
	// The host may want to set breakpoints first.
	if (parameter("quern.hold="))
		getchar();

	// Above any thread of the program, which does not inherit that.
	sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){.sched_priority = 99});
	signal(SIGALRM, kill_all);
	alarm(parameter("quern.timeout="));
	pid_t child = fork();
	if (child == 0) {
		// No key will ever come, and a read must not wait for one.
		dup2(open("/dev/null", O_RDWR | O_CLOEXEC), STDIN_FILENO);
		if (chdir("/tmp") == 0)
			execl("/repro", "repro", NULL);
		_exit(127);
	}
	// A process that will not die keeps us here, for the kernel's hang detectors and the host to see.
	int status;
	for (pid_t ended; (ended = waitpid(-1, &status, __WALL)) > 0;) {
		char line[80];
		sprintf(line, "<2>quern-guest: the reproducer ended with status %d\n",
			WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
		if (ended == child)
			put("/dev/kmsg", line);
	}
	alarm(0);
	sleep(parameter("quern.linger="));
	put("/dev/kmsg", "<2>quern-guest: the kernel has survived\n");
	// An exit of init would be a kernel panic.
	for (;;)
		pause();
}
