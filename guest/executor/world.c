#include "world.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/loop.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "machine.h"
#include "network.h"
#include "setup.h"
#include "volume.h"

#define WORKDIR "/sandbox"
#define MQUEUES "/mqueue"
#define DEBUGFS "/sys/kernel/debug"
#define GET_INODE_FLAGS _IOR('f', 1, long)
#define MAX_DEPTH 16
#define LOOPS 8

static struct stat pristine;

static void mount_new(const char *type, const char *dir)
{
	mkdir(dir, 0755);
	must(mount(type, dir, type, 0, NULL), type);
}

static void make_read_only(const char *path)
{
	if (mount(path, path, NULL, MS_BIND, NULL) == 0)
		must(mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL), path);
}

void set_sysctl(const char *name, const char *value)
{
	write_at(FD_SYSCTL, name, value);
}

// The JIT sets up a large pack of memory for its first program, and frees it with the last. One
// filter that stays spares every job that attaches another from paying for both.
static void keep_jit_warm(void)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog filter = {1, &drop};
	if (move_fd(socket(AF_UNIX, SOCK_DGRAM, 0), FD_FILTER))
		setsockopt(FD_FILTER, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

// Programs run as root. What would let them forge or silence a report, or change the world for
// later programs, is taken away.
static void lock_down(void)
{
	static const char *const devices[] = {
		"/dev/console", "/dev/kmsg", "/dev/ttyS0", "/dev/mem", "/dev/port", "/dev/snapshot",
	};
	for (size_t i = 0; i < COUNT(devices); i++)
		unlink(devices[i]);
	for (size_t i = 0; i < COUNT(fault_kinds); i++)
		make_read_only(fault_kinds[i]);
	make_read_only("/proc/sysrq-trigger");
	make_read_only("/proc/sys");
	static const char *const mounts[] = {"/", "/dev", "/sys"};
	for (size_t i = 0; i < COUNT(mounts); i++)
		must(mount(NULL, mounts[i], NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL), mounts[i]);
}

bool build_world(void)
{
	umask(0);
	mount_new("devtmpfs", "/dev");
	open_console();
	mount_new("sysfs", "/sys");
	mount_new("debugfs", DEBUGFS);
	// Terminals are optional.
	mkdir("/dev/pts", 0755);
	mount("devpts", "/dev/pts", "devpts", 0, "ptmxmode=0666");
	mkdir(MQUEUES, 0755);
	mkdir(WORKDIR, 0755);

	if (!move_fd(open("/proc", O_PATH), FD_PROC) || !move_fd(open("/proc/sys", O_PATH), FD_SYSCTL) ||
	    !move_fd(open("/dev/null", O_RDWR), FD_NULL))
		fail("open /proc and /dev/null");
	seed_random();
	prepare_machine();
	mount_volumes();
	keep_jit_warm();
	set_sysctls();
	// An emulated CPU would spend all the time between two ticks on a storm of packets, and none on init.
	set_sysctl("net/core/dev_weight", "4");
	set_sysctl("net/core/netdev_budget", "4");
	bool faults = enable_faults();
	lock_down();
	return faults;
}

void enter_world(void)
{
	if (sandbox == SANDBOX_NAMESPACE)
		enter_user_namespace();
	// A set of 32,000 semaphores is slow to make and to read.
	set_sysctl("kernel/sem", "1024 1048576 500 1024");
	// Message queues are optional.
	mount("mqueue", MQUEUES, "mqueue", 0, NULL);
	renew_workdir();
	keep_first_network();
	renew_network();
}

void enter_workdir(void)
{
	if (!move_fd(open(WORKDIR, O_DIRECTORY), FD_WORKDIR))
		fail("open " WORKDIR);
	must(fchdir(FD_WORKDIR), "enter " WORKDIR);
}

void take_own_mounts(void)
{
	must(unshare(CLONE_NEWNS), "unshare the mounts");
	mount_workdir(WORKDIR);
	enter_workdir();
}

void renew_workdir(void)
{
	umount2(WORKDIR, MNT_DETACH);
	mount_workdir(WORKDIR);
	enter_workdir();
	must(fstat(FD_WORKDIR, &pristine), "stat " WORKDIR);
}

// Detaches every loop device, and leaves the first few.
void sweep_loops(void)
{
	int control = open("/dev/loop-control", O_RDWR);
	DIR *nodes = control < 0 ? NULL : opendir("/dev");
	unsigned missing = nodes ? (1 << LOOPS) - 1 : 0;
	for (struct dirent *entry; nodes && (entry = readdir(nodes));) {
		unsigned number;
		char partition;
		if (sscanf(entry->d_name, "loop%u%c", &number, &partition) != 1)
			continue;
		int loop = openat(dirfd(nodes), entry->d_name, O_RDONLY | O_NONBLOCK);
		ioctl(loop, LOOP_CLR_FD);
		close(loop);
		if (number < LOOPS)
			missing &= ~(1u << number);
		else
			ioctl(control, LOOP_CTL_REMOVE, number);
	}
	for (unsigned number = 0; number < LOOPS; number++)
		if (missing >> number & 1)
			ioctl(control, LOOP_CTL_ADD, number);
	if (nodes)
		closedir(nodes);
	close(control);
}

bool empty_directory(int dir, int depth)
{
	_Alignas(struct dirent64) char entries[1024];
	long size;
	while ((size = syscall(SYS_getdents64, dir, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < size;) {
			struct dirent64 *entry = (struct dirent64 *)(entries + at);
			at += entry->d_reclen;
			if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
				continue;
			int flags = entry->d_type == DT_DIR ? AT_REMOVEDIR : 0;
			if (unlinkat(dir, entry->d_name, flags) == 0)
				continue;
			if (errno != ENOTEMPTY || depth == MAX_DEPTH)
				return false;
			int inner = openat(dir, entry->d_name, O_DIRECTORY | O_NOFOLLOW);
			bool emptied = inner >= 0 && empty_directory(inner, depth + 1);
			close(inner);
			if (!emptied || unlinkat(dir, entry->d_name, flags) < 0)
				return false;
		}
		// A buffer with room for the longest name was the last.
		if (size + sizeof(struct dirent64) <= sizeof(entries))
			return true;
	}
	return size == 0;
}

static bool has_attributes(int fd)
{
	int flags = 0;
	ioctl(fd, GET_INODE_FLAGS, &flags);
	return flags || flistxattr(fd, NULL, 0) > 0;
}

void sweep_workdir(bool check_attributes)
{
	struct stat now;
	bool good = syscall(SYS_fstat, FD_WORKDIR, &now) == 0 && now.st_mode == pristine.st_mode &&
		    now.st_uid == pristine.st_uid && now.st_gid == pristine.st_gid &&
		    !(check_attributes && has_attributes(FD_WORKDIR));
	// The size of a tmpfs directory follows the number of its entries.
	if (good && now.st_size != pristine.st_size)
		good = lseek(FD_WORKDIR, 0, SEEK_SET) == 0 && empty_directory(FD_WORKDIR, 0);
	if (!good)
		renew_workdir();
}

// Asking for a table's summary gives its highest index; asking for an index gives the id.
void sweep_ipc(void)
{
	union {
		struct msqid_ds queue;
		struct semid_ds set;
		struct shmid_ds segment;
		struct shm_info segments;
		struct seminfo sets;
		struct msginfo queues;
	} info;
	int last = msgctl(0, MSG_INFO, &info.queue), id;
	for (int i = last, left = last < 0 ? 0 : info.queues.msgpool; left && i >= 0; i--)
		if ((id = msgctl(i, MSG_STAT, &info.queue)) >= 0 && msgctl(id, IPC_RMID, NULL) == 0)
			left--;
	last = semctl(0, 0, SEM_INFO, &info);
	for (int i = last, left = last < 0 ? 0 : info.sets.semusz; left && i >= 0; i--)
		if ((id = semctl(i, 0, SEM_STAT, &info)) >= 0 && semctl(id, 0, IPC_RMID) == 0)
			left--;
	last = shmctl(0, SHM_INFO, &info.segment);
	for (int i = last, left = last < 0 ? 0 : info.segments.used_ids; left && i >= 0; i--)
		if ((id = shmctl(i, SHM_STAT, &info.segment)) >= 0 && shmctl(id, IPC_RMID, NULL) == 0)
			left--;

	int queues = open(MQUEUES, O_DIRECTORY);
	if (queues >= 0) {
		empty_directory(queues, 0);
		close(queues);
	}
}
