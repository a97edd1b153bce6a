#include "guard.h"

#include <asm/prctl.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/ethtool.h>
#include <linux/fanotify.h>
#include <linux/fs.h>
#include <linux/kcov.h>
#include <linux/netlink.h>
#include <linux/sched.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "memory.h"
#include "pseudo.h"
#include "syscalls.h"

// A call that is not in the table below may change the process.
struct rule {
	bool known, refused;
	uint8_t fds; // a bit for each argument that is a descriptor
	uint16_t dirt;
};

#define MAX_MAP_ENTRIES 4096
#define MAX_MAP_BYTES (1u << 20)
#define MAX_POLL_MS 20
#define REGISTER_RING_FDS 20
// Programs' mappings that name no address lie this far below the executor at most.
#define MAPPED_ZONE (1ull << 30)

// What the operations of io_uring can leave, which are not looked at.
#define ANY_OPERATION (DIRT_ATTRIBUTES | DIRT_STDIO)

#define ARG(n) (1 << (n))
#define RULE(name, fd_args, leaves) [SYS_##name] = {.known = true, .fds = (fd_args), .dirt = (leaves)}
#define PLAIN(name) RULE(name, 0, 0)
#define ON_FD(name) RULE(name, ARG(0), 0)
#define REFUSE(name) [SYS_##name] = {.refused = true}

static const struct rule rules[] = {
	// These end or replace the worker, stop the machine, or reach the console.
	REFUSE(exit), REFUSE(exit_group), REFUSE(vfork), REFUSE(rt_sigreturn), REFUSE(brk), REFUSE(syslog),
	REFUSE(reboot), REFUSE(kexec_load), REFUSE(kexec_file_load), REFUSE(iopl), REFUSE(ioperm),

	// Files. What they leave in the working directory is found by looking.
	PLAIN(open), PLAIN(creat), ON_FD(openat), ON_FD(openat2), ON_FD(close), PLAIN(close_range),
	ON_FD(dup), RULE(dup2, ARG(0) | ARG(1), 0), RULE(dup3, ARG(0) | ARG(1), 0), ON_FD(fcntl), ON_FD(ioctl),
	ON_FD(read), ON_FD(readv), ON_FD(pread64), ON_FD(preadv), ON_FD(preadv2), ON_FD(readahead), ON_FD(lseek),
	ON_FD(write), ON_FD(writev), ON_FD(pwrite64), ON_FD(pwritev), ON_FD(pwritev2), ON_FD(flock),
	PLAIN(stat), PLAIN(lstat), ON_FD(fstat), ON_FD(newfstatat), ON_FD(statx), PLAIN(statfs), ON_FD(fstatfs),
	PLAIN(access), ON_FD(faccessat), ON_FD(faccessat2), PLAIN(getcwd), ON_FD(getdents), ON_FD(getdents64),
	PLAIN(mkdir), ON_FD(mkdirat), PLAIN(rmdir), PLAIN(mknod), ON_FD(mknodat), PLAIN(unlink), ON_FD(unlinkat),
	PLAIN(link), RULE(linkat, ARG(0) | ARG(2), 0), PLAIN(symlink), RULE(symlinkat, ARG(1), 0),
	PLAIN(readlink), ON_FD(readlinkat), PLAIN(rename), RULE(renameat, ARG(0) | ARG(2), 0),
	RULE(renameat2, ARG(0) | ARG(2), 0), PLAIN(chmod), ON_FD(fchmod), ON_FD(fchmodat), ON_FD(fchmodat2),
	PLAIN(chown), PLAIN(lchown), ON_FD(fchown), ON_FD(fchownat), PLAIN(utime), PLAIN(utimes),
	ON_FD(futimesat), ON_FD(utimensat), PLAIN(truncate), ON_FD(ftruncate), ON_FD(fallocate),
	PLAIN(sync), ON_FD(fsync), ON_FD(fdatasync), ON_FD(syncfs), ON_FD(sync_file_range), ON_FD(fadvise64),
	ON_FD(cachestat), ON_FD(name_to_handle_at), ON_FD(open_by_handle_at), PLAIN(memfd_create), PLAIN(ustat),
	RULE(chdir, 0, DIRT_CWD), RULE(fchdir, ARG(0), DIRT_CWD), RULE(umask, 0, DIRT_CWD),
	RULE(setxattr, 0, DIRT_ATTRIBUTES), RULE(lsetxattr, 0, DIRT_ATTRIBUTES),
	RULE(fsetxattr, ARG(0), DIRT_ATTRIBUTES), PLAIN(getxattr), PLAIN(lgetxattr), ON_FD(fgetxattr),
	PLAIN(listxattr), PLAIN(llistxattr), ON_FD(flistxattr), PLAIN(removexattr), PLAIN(lremovexattr),
	ON_FD(fremovexattr), PLAIN(pipe), PLAIN(pipe2), RULE(splice, ARG(0) | ARG(2), 0),
	RULE(tee, ARG(0) | ARG(1), 0), ON_FD(vmsplice), RULE(sendfile, ARG(0) | ARG(1), 0),
	RULE(copy_file_range, ARG(0) | ARG(2), 0), RULE(io_setup, 0, DIRT_AIO), PLAIN(io_destroy),
	PLAIN(io_submit), PLAIN(io_cancel), PLAIN(io_getevents), PLAIN(io_pgetevents),

	// Memory. The ranges that these change are noted and mapped afresh.
	RULE(mmap, ARG(4), 0), PLAIN(munmap), PLAIN(mremap), PLAIN(mprotect), PLAIN(madvise), PLAIN(msync),
	PLAIN(mlock), PLAIN(mlock2), PLAIN(munlock), PLAIN(munlockall), PLAIN(mincore), PLAIN(remap_file_pages),
	PLAIN(process_vm_readv), PLAIN(process_vm_writev), PLAIN(futex), PLAIN(futex_waitv), PLAIN(futex_wake),
	PLAIN(futex_wait), PLAIN(futex_requeue),

	// Events and time.
	PLAIN(poll), PLAIN(ppoll), PLAIN(select), PLAIN(pselect6), PLAIN(epoll_create), PLAIN(epoll_create1),
	RULE(epoll_ctl, ARG(0) | ARG(2), 0), ON_FD(epoll_wait), ON_FD(epoll_pwait), ON_FD(epoll_pwait2),
	PLAIN(eventfd), PLAIN(eventfd2), ON_FD(signalfd), ON_FD(signalfd4), PLAIN(timerfd_create),
	ON_FD(timerfd_settime), ON_FD(timerfd_gettime), PLAIN(inotify_init), PLAIN(inotify_init1),
	ON_FD(inotify_add_watch), ON_FD(inotify_rm_watch), PLAIN(fanotify_init), ON_FD(fanotify_mark),
	PLAIN(nanosleep), PLAIN(clock_nanosleep), PLAIN(clock_gettime), PLAIN(clock_getres), PLAIN(pause),
	PLAIN(gettimeofday), PLAIN(time), PLAIN(rt_sigpending), PLAIN(rt_sigtimedwait), PLAIN(rt_sigsuspend),
	RULE(kill, 0, DIRT_SIGNALS), RULE(tkill, 0, DIRT_SIGNALS), RULE(tgkill, 0, DIRT_SIGNALS),
	RULE(rt_sigqueueinfo, 0, DIRT_SIGNALS), RULE(rt_tgsigqueueinfo, 0, DIRT_SIGNALS), PLAIN(pidfd_open),
	RULE(pidfd_send_signal, ARG(0), DIRT_SIGNALS),

	// IPC.
	RULE(msgget, 0, DIRT_IPC), PLAIN(msgsnd), PLAIN(msgrcv), PLAIN(msgctl), RULE(semget, 0, DIRT_IPC),
	PLAIN(semop), PLAIN(semtimedop), PLAIN(semctl), RULE(shmget, 0, DIRT_IPC), PLAIN(shmat), PLAIN(shmdt),
	PLAIN(shmctl), RULE(mq_open, 0, DIRT_IPC), PLAIN(mq_unlink), ON_FD(mq_timedsend), ON_FD(mq_timedreceive),
	RULE(mq_notify, ARG(0), DIRT_SIGNALS), ON_FD(mq_getsetattr),

	// Sockets.
	PLAIN(socket), PLAIN(socketpair), ON_FD(bind), ON_FD(listen), ON_FD(accept), ON_FD(accept4), ON_FD(connect),
	ON_FD(shutdown), ON_FD(getsockname), ON_FD(getpeername), ON_FD(getsockopt), ON_FD(setsockopt),
	ON_FD(sendto), ON_FD(sendmsg), ON_FD(sendmmsg), ON_FD(recvfrom), ON_FD(recvmsg), ON_FD(recvmmsg),

	// Questions, and objects that die with their descriptor.
	PLAIN(getpid), PLAIN(gettid), PLAIN(getppid), PLAIN(getpgid), PLAIN(getpgrp), PLAIN(getsid), PLAIN(getuid),
	PLAIN(geteuid), PLAIN(getgid), PLAIN(getegid), PLAIN(getresuid), PLAIN(getresgid), PLAIN(getgroups),
	PLAIN(getrlimit), PLAIN(getrusage), PLAIN(getrandom), PLAIN(getcpu), PLAIN(uname), PLAIN(sysinfo),
	PLAIN(times), PLAIN(capget), PLAIN(sched_yield), PLAIN(bpf), PLAIN(getitimer), PLAIN(getpriority),
	PLAIN(ioprio_get), PLAIN(sched_getaffinity), PLAIN(sched_getattr), PLAIN(sched_getparam),
	PLAIN(sched_getscheduler), PLAIN(sched_rr_get_interval), PLAIN(sched_get_priority_max),
	PLAIN(sched_get_priority_min), PLAIN(get_robust_list), PLAIN(get_mempolicy), PLAIN(kcmp), PLAIN(sysfs),
	PLAIN(wait4), PLAIN(waitid), PLAIN(timer_gettime), PLAIN(timer_getoverrun), PLAIN(restart_syscall),
	PLAIN(perf_event_open), RULE(pidfd_getfd, ARG(0) | ARG(1), 0), ON_FD(process_madvise), PLAIN(statmount), PLAIN(listmount),

	// The mount API, as far as it attaches nothing, and io_uring.
	PLAIN(fsopen), ON_FD(fsconfig), ON_FD(fsmount), ON_FD(open_tree), PLAIN(io_uring_setup), ON_FD(io_uring_register),
	RULE(io_uring_enter, ARG(0), ANY_OPERATION), RULE(syz_io_uring_run, ARG(0), ANY_OPERATION),

	PLAIN(syz_create_resource), RULE(syz_emit_ethernet, 0, DIRT_TRAFFIC), PLAIN(syz_emit_vhci),
	PLAIN(syz_extract_tcp_res), PLAIN(syz_bpf_trial),
	RULE(syz_genetlink_get_family_id, ARG(1), 0), PLAIN(syz_init_net_socket), PLAIN(syz_io_uring_complete),
	PLAIN(syz_io_uring_modify_offsets), PLAIN(syz_io_uring_setup),
	PLAIN(syz_io_uring_submit), PLAIN(syz_open_dev), PLAIN(syz_open_procfs), ON_FD(syz_open_pts),
	PLAIN(syz_pidfd_open), RULE(syz_read_part_table, 0, DIRT_LOOP),
};

static struct rule rule_for(uint32_t number)
{
	return number < COUNT(rules) ? rules[number] : (struct rule){0};
}

static bool is_reserved_fd(uint32_t fd)
{
	return fd >= FD_RESERVED && fd < FD_LIMIT;
}

// A range that wraps, or ends past all user memory, is left for the kernel to reject.
static bool reaches_executor(uint64_t start, uint64_t size)
{
	uint64_t end = start + size;
	return end >= start && end > EXECUTOR_BASE && end <= 1ull << 47;
}

static bool is_deadly(uint32_t signal)
{
	return signal == SIGKILL || signal == SIGSTOP || signal == SIGSEGV || signal == SIGBUS ||
	       signal == 32 || signal == 33; // the C library's own
}

static bool is_forbidden_device(uint32_t mode, uint32_t device)
{
	unsigned major = major(device), minor = minor(device);
	if (!S_ISCHR(mode))
		return false;
	return (major == 1 && (minor <= 2 || minor == 4 || minor == 11)) || // memory, ports and the log
	       (major == 4 && minor == 64) || (major == 5 && minor == 1) || // the console
	       (major == 10 && minor == 231);                               // hibernation
}

static bool is_refused_ioctl(uint32_t command)
{
	switch (command) {
	case TIOCCONS:
	case TIOCSSERIAL: // points a port at any memory
	case FIFREEZE:
	case _IOR('X', 125, uint32_t): // shuts a file system down
	case KCOV_INIT_TRACE:
	case KCOV_ENABLE:
	case KCOV_DISABLE:
		return true;
	}
	return false;
}

// A child that shares the worker's memory would run on its stack.
static bool shares_memory(const uint64_t *clone_args)
{
	uint64_t flags = 0;
	copy_guarded(&flags, clone_args, sizeof(flags));
	return flags & CLONE_VM;
}

// A batch goes on through the data area, element by element, and no signal stops it.
static bool is_huge_batch(uint32_t command, const void *attributes)
{
	struct {
		uint64_t in_batch, out_batch, keys, values;
		uint32_t count;
	} batch;
	return (command == BPF_MAP_UPDATE_BATCH || command == BPF_MAP_DELETE_BATCH) &&
	       copy_guarded(&batch, attributes, sizeof(batch)) && batch.count > MAX_MAP_ENTRIES;
}

// The kernel fills a map element by element, for minutes, and no signal stops it. A count that is
// too large for any memory fails at once, and is what finds overflows.
static bool makes_huge_map(uint32_t command, const void *attributes)
{
	struct {
		uint32_t type, key_size, value_size, entries;
	} map;
	if (command != BPF_MAP_CREATE || !copy_guarded(&map, attributes, sizeof(map)))
		return false;
	uint64_t element = (uint64_t)map.key_size + map.value_size;
	// A ring buffer has no elements, and its count is in bytes. It takes pages until there are none.
	if (!element)
		return map.entries > MAX_MAP_BYTES;
	if (map.entries >= 1u << 30)
		return false;
	return map.entries > MAX_MAP_ENTRIES || (element < 1u << 30 && element * map.entries > MAX_MAP_BYTES);
}

// Nothing else runs while the thread that polls a ring waits for work, which is a second by default.
static bool polls_long(const void *parameters)
{
	struct {
		uint32_t entries[2], flags, cpu, idle_ms;
	} ring;
	const uint32_t polls = 2;
	return copy_guarded(&ring, parameters, sizeof(ring)) && ring.flags & polls && ring.idle_ms - 1 >= MAX_POLL_MS;
}

// There is only one devtmpfs, so what is done to another mount of it is done to /dev.
static bool is_devtmpfs(uint64_t type)
{
	char name[sizeof("devtmpfs")];
	return type && copy_guarded(name, (const void *)type, sizeof(name)) && !memcmp(name, "devtmpfs", sizeof(name));
}

bool is_refused(uint32_t number, const uint64_t args[MAX_ARGS])
{
	struct rule rule = rule_for(number);
	if (rule.refused)
		return true;
	for (int i = 0; rule.fds >> i; i++)
		if (rule.fds & ARG(i) && is_reserved_fd(args[i]))
			return true;
	switch (number) {
	case SYS_ioctl:
		return is_refused_ioctl(args[1]);
	case SYS_bpf:
		return makes_huge_map(args[0], (const void *)args[1]) || is_huge_batch(args[0], (const void *)args[1]);
	case SYS_close_range:
		// An exec ends the worker anyway, so marking descriptors does no harm.
		return !(args[2] & CLOSE_RANGE_CLOEXEC) && (uint32_t)args[0] < FD_LIMIT && (uint32_t)args[1] >= FD_RESERVED;
	case SYS_mount:
		return is_devtmpfs(args[2]);
	case SYS_fsopen:
	case SYS_syz_mount_image:
		return is_devtmpfs(args[0]);
	case SYS_io_uring_setup:
		return polls_long((const void *)args[1]);
	case SYS_fanotify_mark:
		// Nobody would answer, and the file's user could not be killed.
		return args[2] & (FAN_OPEN_PERM | FAN_ACCESS_PERM | FAN_OPEN_EXEC_PERM);
	case SYS_ptrace:
		return args[0] == PTRACE_TRACEME;
	case SYS_arch_prctl:
		return (uint32_t)args[0] == ARCH_SET_FS;
	case SYS_prlimit64:
		// Workers inherit init's limits.
		return (uint32_t)args[0] == 1;
	case SYS_mknod:
		return is_forbidden_device(args[1], args[2]);
	case SYS_mknodat:
		return is_forbidden_device(args[2], args[3]);
	case SYS_kill:
	case SYS_tkill:
	case SYS_rt_sigqueueinfo:
	case SYS_pidfd_send_signal:
		return is_deadly(args[1]);
	case SYS_tgkill:
	case SYS_rt_tgsigqueueinfo:
		return is_deadly(args[2]);
	case SYS_fcntl:
		return (uint32_t)args[1] == F_SETSIG && is_deadly(args[2]);
	case SYS_clone:
		return args[0] & CLONE_VM;
	case SYS_clone3:
		return shares_memory((const uint64_t *)args[0]);
	case SYS_mmap:
		return args[3] & MAP_FIXED && reaches_executor(args[0], args[1]);
	case SYS_mremap:
		return reaches_executor(args[0], args[1] ? args[1] : 1) ||
		       (args[3] & MREMAP_FIXED && reaches_executor(args[4], args[2]));
	case SYS_shmat:
		return args[2] & SHM_REMAP && args[1] - DATA_BASE >= DATA_SIZE;
	case SYS_madvise:
		// The next number takes a page offline.
		if ((uint32_t)args[2] == MADV_HWPOISON || (uint32_t)args[2] == MADV_HWPOISON + 1)
			return true;
		return reaches_executor(args[0], args[1]);
	case SYS_munmap:
	case SYS_mprotect:
	case SYS_pkey_mprotect:
	case SYS_remap_file_pages:
	case SYS_mlock:
	case SYS_mlock2:
	case SYS_munlock:
	case SYS_mseal:
		return reaches_executor(args[0], args[1]);
	}
	return false;
}

bool changes_mounts(uint32_t number)
{
	return number == SYS_mount || number == SYS_umount2 || number == SYS_pivot_root ||
	       number == SYS_move_mount || number == SYS_mount_setattr || number == SYS_fspick ||
	       number == SYS_syz_mount_image;
}

bool forks(uint32_t number)
{
	return number == SYS_fork || number == SYS_clone || number == SYS_clone3;
}

bool starts_threads(uint32_t number)
{
	return number == SYS_io_uring_setup || number == SYS_io_uring_enter || number == SYS_syz_io_uring_setup ||
	       number == SYS_syz_io_uring_run;
}

static uint32_t remapped(uint64_t start, uint64_t size)
{
	if (!size || start + size < start || start + size > 1ull << 47)
		return 0;
	return note_remapped(start, size) ? 0 : DIRT_PROCESS;
}

static uint32_t dirt_of_shmat(int id, long address)
{
	struct shmid_ds segment;
	return shmctl(id, IPC_STAT, &segment) == 0 ? remapped(address, segment.shm_segsz) : DIRT_PROCESS;
}

// These can fail half-way.
static uint32_t dirt_in_memory(uint32_t number, const uint64_t args[MAX_ARGS], long value)
{
	switch (number) {
	case SYS_mmap:
		if (value >= 0)
			return remapped(value, args[1]);
		return args[3] & MAP_FIXED ? remapped(args[0], args[1]) : 0;
	case SYS_mremap:
		if (value >= 0)
			return remapped(args[0], args[1]) | remapped(value, args[2]);
		return remapped(args[0], args[1]) | (args[3] & MREMAP_FIXED ? remapped(args[4], args[2]) : 0);
	case SYS_syz_io_uring_setup:
		return value >= 0 || value == -EFAULT ? DIRT_RINGS | remapped(EXECUTOR_BASE - MAPPED_ZONE, MAPPED_ZONE) : 0;
	case SYS_shmat:
		return value >= 0 ? dirt_of_shmat(args[0], value) : 0;
	case SYS_munmap:
	case SYS_mprotect:
	case SYS_madvise:
	case SYS_mlock:
	case SYS_mlock2:
		return remapped(args[0], args[1]);
	}
	return 0;
}

static uint32_t dirt_of_ethtool(const struct ifreq *request)
{
	const void *data = NULL;
	uint32_t command = 0;
	if (copy_guarded(&data, &request->ifr_data, sizeof(data)) && data)
		copy_guarded(&command, data, sizeof(command));
	switch (command) {
	case ETHTOOL_GSET: case ETHTOOL_GDRVINFO: case ETHTOOL_GMSGLVL: case ETHTOOL_GLINK: case ETHTOOL_GCOALESCE:
	case ETHTOOL_GRINGPARAM: case ETHTOOL_GRXCSUM: case ETHTOOL_GTXCSUM: case ETHTOOL_GSG: case ETHTOOL_GTSO:
	case ETHTOOL_GGSO: case ETHTOOL_GGRO: case ETHTOOL_GFLAGS: case ETHTOOL_GFEATURES: case ETHTOOL_GSSET_INFO:
	case ETHTOOL_GSTRINGS: case ETHTOOL_GSTATS: case ETHTOOL_GPERMADDR: case ETHTOOL_GCHANNELS:
	case ETHTOOL_GET_TS_INFO:
		return 0;
	}
	return DIRT_NETWORK;
}

static uint32_t dirt_of_ioctl(uint32_t command, uint64_t argument)
{
	switch (command) {
	case SIOCETHTOOL:
		return dirt_of_ethtool((const struct ifreq *)argument);
	case FS_IOC_SETFLAGS:
	case FS_IOC_FSSETXATTR:
		return DIRT_ATTRIBUTES;
	case SIOCGIFNAME: case SIOCGIFCONF: case SIOCGIFFLAGS: case SIOCGIFADDR: case SIOCGIFDSTADDR:
	case SIOCGIFBRDADDR: case SIOCGIFNETMASK: case SIOCGIFMETRIC: case SIOCGIFMTU: case SIOCGIFHWADDR:
	case SIOCGIFINDEX: case SIOCGIFTXQLEN: case SIOCGIFMAP: case SIOCGARP: case SIOCOUTQNSD: case SIOCGSKNS:
	case SIOCPROTOPRIVATE:
		return 0;
	}
	bool network = _IOC_TYPE(command) == 0x89 && _IOC_NR(command) >= _IOC_NR(SIOCADDRT);
	bool tun = _IOC_TYPE(command) == 'T' && _IOC_NR(command) >= 200;
	bool loop = _IOC_TYPE(command) == 0x4c || _IOC_TYPE(command) == 0x12;
	return network ? DIRT_NETWORK : tun ? DIRT_ANNOUNCED : loop ? DIRT_LOOP : 0;
}

static bool option_changes_network(uint32_t level, uint32_t option)
{
	if (level != IPPROTO_IP && level != IPPROTO_IPV6)
		return false;
	bool netfilter = option == 64 || option == 65 || (option >= 96 && option < 200);
	bool multicast_routing = option >= 200;
	return netfilter || multicast_routing;
}

static uint64_t aio_contexts[64];
static uint32_t aio_count;

static uint32_t note_aio_context(const void *at)
{
	uint32_t i = ADD(aio_count, 1) - 1;
	return i < COUNT(aio_contexts) && copy_guarded(&aio_contexts[i], at, 8) ? 0 : DIRT_PROCESS;
}

void destroy_aio_contexts(void)
{
	while (aio_count)
		syscall(SYS_io_destroy, aio_contexts[--aio_count]);
}

static uint32_t dirt_of_socket(int family, int protocol)
{
	if (family == AF_UNIX || family == AF_INET || family == AF_INET6 || family == AF_PACKET)
		return 0;
	if (family != AF_NETLINK)
		return DIRT_NETWORK;
	switch (protocol) {
	case NETLINK_USERSOCK:
	case NETLINK_SOCK_DIAG:
	case NETLINK_KOBJECT_UEVENT:
		return 0;
	case NETLINK_ROUTE:
	case NETLINK_GENERIC:
		return DIRT_ANNOUNCED;
	}
	return DIRT_NETWORK;
}

// A program that is attached to a device, or to the namespace, outlives its descriptor.
static uint32_t dirt_of_attach(const void *attributes)
{
	enum { FLOW_DISSECTOR = 17, TCX_INGRESS = 46, TCX_EGRESS };
	uint32_t words[3] = {0};
	copy_guarded(words, attributes, sizeof(words));
	return words[2] == FLOW_DISSECTOR || words[2] == TCX_INGRESS || words[2] == TCX_EGRESS ? DIRT_NETWORK : 0;
}

static uint32_t dirt_by_arguments(uint32_t number, const uint64_t args[MAX_ARGS])
{
	switch (number) {
	case SYS_close:
		return (uint32_t)args[0] <= STDERR_FILENO ? DIRT_STDIO : 0;
	case SYS_dup2:
	case SYS_dup3:
		return (uint32_t)args[1] <= STDERR_FILENO ? DIRT_STDIO : 0;
	case SYS_close_range:
		return args[2] & CLOSE_RANGE_UNSHARE ? DIRT_PROCESS : DIRT_STDIO;
	case SYS_fcntl:
		return (uint32_t)args[1] == F_SETSIG ? DIRT_SIGNALS : 0;
	case SYS_ioctl:
		return dirt_of_ioctl(args[1], args[2]);
	case SYS_setsockopt:
		return option_changes_network(args[1], args[2]) ? DIRT_NETWORK : 0;
	case SYS_socket:
		return dirt_of_socket(args[0], args[2]);
	case SYS_bpf:
		return (uint32_t)args[0] == BPF_PROG_ATTACH ? dirt_of_attach((const void *)args[1]) : 0;
	case SYS_io_uring_register:
		// A thread keeps the rings that it registers.
		return (uint8_t)args[1] == REGISTER_RING_FDS ? DIRT_PROCESS : 0;
	case SYS_io_setup:
		return note_aio_context((const void *)args[1]);
	}
	return 0;
}

uint32_t dirt_of(uint32_t number, const uint64_t args[MAX_ARGS], long value)
{
	uint32_t dirt = dirt_in_memory(number, args, value);
	if (value < 0)
		return dirt;
	struct rule rule = rule_for(number);
	return dirt | rule.dirt | dirt_by_arguments(number, args) | (rule.known ? 0 : DIRT_PROCESS);
}
