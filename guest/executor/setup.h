// The set-up that the executor and the C reproducers share.
//
// A reproducer takes only the definitions that it uses, so each is one paragraph with its comment,
// in the kernel's style. An include lists the names for which a reproducer needs it.
#pragma once

#include <errno.h> // errno
#include <fcntl.h> // open openat fcntl AT_FDCWD
#include <linux/capability.h> // __user_cap_header_struct CAP_SYS_BOOT
#include <linux/random.h> // RNDADDTOENTCNT
#include <net/if.h> // ifreq
#include <sched.h> // unshare setns CLONE_VM
#include <signal.h> // signal sigprocmask SIGUSR1
#include <stdbool.h> // bool
#include <stdint.h> // uint8_t uint16_t uint32_t uint64_t
#include <sys/ioctl.h> // ioctl
#include <sys/mount.h> // mount
#include <sys/prctl.h> // prctl
#include <sys/resource.h> // getrlimit setrlimit
#include <sys/socket.h> // socket send
#include <sys/syscall.h> // SYS_capget SYS_setresuid SYS_clone SYS_exit
#include <unistd.h> // close dup2 read write syscall

// Whoever includes this supplies these.
long must(long rc, const char *what);
bool write_at(int dir, const char *path, const char *text);
void set_sysctl(const char *name, const char *value);

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Descriptors from here on are not for the calls. */
#define HELPER_FDS 216

#define TAP_FD 253

#define FIRST_NETWORK_FD 254

#define VHCI_FD 255

static inline long fail_with(int error)
{
	errno = error;
	return -1;
}

static inline bool move_fd(int fd, int to)
{
	bool moved = fd >= 0 && dup2(fd, to) == to;

	close(fd);
	return moved;
}

/* Renumbers a descriptor that is needed only for a moment, so that those of the calls stay in order. */
static inline int set_aside(int fd)
{
	int aside = fd < 0 ? -1 : fcntl(fd, F_DUPFD, HELPER_FDS - 16), error = errno;

	close(fd);
	errno = error;
	return aside;
}

/* Small, because filling it is the slowest thing that a program can do with files. */
static inline void mount_workdir(const char *path)
{
	must(mount("tmpfs", path, "tmpfs", 0, "size=4m,nr_inodes=1024,mode=0777"), "mount a tmpfs");
}

/* Keeps a way back to the network that is about to be left. */
static inline void keep_first_network(void)
{
	move_fd(open("/proc/self/ns/net", O_RDONLY), FIRST_NETWORK_FD);
}

/* A network with nothing but the loopback device. */
static inline void new_network(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
	int sock;

	/* Without namespaces, the one network that there is has to do. */
	unshare(CLONE_NEWNET);
	sock = socket(AF_INET, SOCK_DGRAM, 0);
	if (sock < 0)
		return;
	must(ioctl(sock, SIOCSIFFLAGS, &loopback), "bring lo up");
	close(sock);
	/* A user namespace has no group but root's. */
	set_sysctl("net/ipv4/ping_group_range", "0 0");
	set_sysctl("net/ipv4/ping_group_range", "0 2147483647");
	/* A closed connection must not keep its port from the next run. */
	set_sysctl("net/ipv4/tcp_max_tw_buckets", "0");
}

/* A kernel may lack any of these. */
static inline void set_sysctls(void)
{
	set_sysctl("kernel/sched_rt_runtime_us", "-1");
	set_sysctl("kernel/hung_task_check_interval_secs", "5");
	/* Stopping at the first report tells which program caused it. */
	set_sysctl("kernel/panic_on_warn", "1");
	set_sysctl("kernel/panic_on_rcu_stall", "1");
	set_sysctl("kernel/hung_task_panic", "1");
	set_sysctl("kernel/softlockup_panic", "1");
	set_sysctl("kernel/printk", "7 4 1 7");
	/* There are no modules to find, and looking for one starts a process. */
	set_sysctl("kernel/modprobe", "\n");
	set_sysctl("debug/exception-trace", "0");
	set_sysctl("vm/oom_dump_tasks", "0");
	set_sysctl("vm/oom_kill_allocating_task", "1");
}

/*
 * A VM with no devices gathers no entropy, and getrandom would block for ever.
 * Nothing in it is secret, so the pool is simply declared full.
 */
static inline void seed_random(void)
{
	int fd = open("/dev/urandom", O_WRONLY), bits = 256;

	ioctl(fd, RNDADDTOENTCNT, &bits);
	close(fd);
}

static const char *const fault_kinds[] = {
	"/sys/kernel/debug/failslab",
	"/sys/kernel/debug/fail_page_alloc",
	"/sys/kernel/debug/fail_futex",
	"/sys/kernel/debug/fail_usercopy",
};

/* By default, most allocations are exempt from fault injection. Returns whether there is any. */
static inline bool enable_faults(void)
{
	bool any = false;

	for (size_t i = 0; i < ARRAY_SIZE(fault_kinds); i++) {
		int dir = open(fault_kinds[i], O_DIRECTORY);

		if (dir < 0)
			continue;
		any |= write_at(dir, "verbose", "0");
		write_at(dir, "ignore-gfp-wait", "N");
		write_at(dir, "ignore-gfp-highmem", "N");
		write_at(dir, "ignore-private", "N");
		write_at(dir, "min-order", "0");
		close(dir);
	}
	return any;
}

/* These stay blocked, so that a program can send them to itself and read them from a signalfd. */
static const int held_signals[] = { SIGUSR1, SIGUSR2, 34, 35 };

static inline void ignore_signals(void)
{
	sigset_t held;

	for (int number = 1; number < NSIG; number++)
		if (number != SIGCHLD)
			signal(number, SIG_IGN);
	sigemptyset(&held);
	sigaddset(&held, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(held_signals); i++)
		sigaddset(&held, held_signals[i]);
	sigprocmask(SIG_BLOCK, &held, NULL);
}

static inline void set_limit(int resource, rlim_t limit)
{
	must(setrlimit(resource, &(struct rlimit){ limit, limit }), "setrlimit");
}

static inline void set_limits(rlim_t address_space)
{
	set_limit(RLIMIT_AS, address_space);
	set_limit(RLIMIT_NOFILE, 256);
	set_limit(RLIMIT_CORE, 0);
	/* A disk image may be larger than other files. */
	must(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 16 << 20, 136 << 20 }), "setrlimit");
}

/*
 * Raw calls, since the C library would change every thread's ids. The saved
 * ids stay root's, which lets the thread come back.
 */
static inline void set_ids(uid_t uid, gid_t gid)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[2];

	must(syscall(SYS_setresuid, 0, 0, 0), "become root");
	must(syscall(SYS_capget, &header, caps), "capget");
	caps[0].effective = caps[0].permitted;
	must(syscall(SYS_capset, &header, caps), "capset");
	must(syscall(SYS_setresgid, gid, gid, 0), "set the gid");
	must(syscall(SYS_setresuid, uid, uid, 0), "set the uid");
	prctl(PR_SET_DUMPABLE, 1);
}

/* Takes the wanted capabilities, but none that reach init, the console, the clock or hardware. */
static inline void set_capabilities(uint64_t wanted)
{
	const uint64_t withheld = 1ULL << CAP_SYS_PTRACE | 1ULL << CAP_SYS_BOOT |
				  1ULL << CAP_SYSLOG | 1ULL << CAP_SYS_RAWIO |
				  1ULL << CAP_SYS_TIME | 1ULL << CAP_SYS_NICE |
				  1ULL << CAP_SYS_MODULE;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[2];

	must(syscall(SYS_capget, &header, caps), "capget");
	for (int i = 0; i < 2; i++) {
		caps[i].permitted &= ~(withheld >> 32 * i);
		caps[i].effective = caps[i].permitted & wanted >> 32 * i;
	}
	must(syscall(SYS_capset, &header, caps), "capset");
}

/* Becomes the user nobody for good. Raw calls again: this is for one thread. */
static inline void become_nobody(void)
{
	syscall(SYS_setgroups, 0, NULL);
	must(syscall(SYS_setresgid, 65534, 65534, 65534), "set the gid");
	must(syscall(SYS_setresuid, 65534, 65534, 65534), "set the uid");
	prctl(PR_SET_DUMPABLE, 1);
}

/* Becomes root of a new user namespace, with mounts, IPC and a host name that it owns. */
static inline void enter_user_namespace(void)
{
	/* Real-time priorities will no longer come with a capability. */
	set_limit(RLIMIT_RTPRIO, 20);
	set_limit(RLIMIT_NICE, 20);
	must(unshare(CLONE_NEWUSER | CLONE_NEWNS), "enter a user namespace (CONFIG_USER_NS)");
	write_at(AT_FDCWD, "/proc/self/setgroups", "deny");
	write_at(AT_FDCWD, "/proc/self/uid_map", "0 0 1");
	write_at(AT_FDCWD, "/proc/self/gid_map", "0 0 1");
	unshare(CLONE_NEWIPC);
	unshare(CLONE_NEWUTS);
}
