package csource

import (
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/prog"
)

// passed leaves out the last arguments if they are resources that the system call does not take.
// Descriptions add those to say what has to come first, and they would only puzzle a reader.
func passed(c *prog.Call) []prog.Arg {
	args := c.Args
	if c.Desc.Pseudo {
		return args[:guest.PseudoCalls()[c.Desc.Base].Arguments]
	}
	takes := slices.IndexFunc(byArguments[:], func(names string) bool {
		return slices.Contains(strings.Fields(names), c.Desc.Base)
	})
	for takes >= 0 && len(args) > takes {
		if _, ok := args[len(args)-1].(*prog.Res); !ok {
			break
		}
		args = args[:len(args)-1]
	}
	return args
}

// byArguments lists the system calls of x86-64 by how many arguments the kernel's prototypes have.
var byArguments = [...]string{
	0: `fork getegid geteuid getgid getpgrp getpid getppid gettid getuid inotify_init munlockall pause
		restart_syscall sched_yield setsid sync uretprobe vfork vhangup`,
	1: `acct adjtimex alarm brk chdir chroot close dup epoll_create epoll_create1 eventfd exit exit_group fchdir
		fdatasync fsync getpgid getsid inotify_init1 io_destroy memfd_secret mlockall mq_unlink personality pipe
		pkey_free rmdir sched_get_priority_max sched_get_priority_min sched_getscheduler set_tid_address setfsgid
		setfsuid setgid setuid shmdt swapoff syncfs sysinfo time timer_delete timer_getoverrun times umask uname
		unlink unshare userfaultfd`,
	2: `access capget capset chmod clock_adjtime clock_getres clock_gettime clock_settime clone3 creat
		delete_module dup2 eventfd2 fanotify_init fchmod flock fremovexattr fsopen fstat fstatfs ftruncate getcwd
		getgroups getitimer getpriority getrlimit getrusage gettimeofday inotify_rm_watch io_setup io_uring_setup
		ioprio_get kill landlock_restrict_self link listen lremovexattr lstat memfd_create mkdir mlock mq_notify
		msgget munlock munmap nanosleep pidfd_open pipe2 pivot_root pkey_alloc process_mrelease removexattr rename
		rt_sigpending rt_sigsuspend sched_getparam sched_rr_get_interval sched_setparam set_robust_list
		setdomainname setgroups sethostname setns setpgid setregid setreuid setrlimit settimeofday shutdown
		sigaltstack stat statfs swapon symlink timer_gettime timerfd_create timerfd_gettime tkill truncate umount2
		ustat utime utimes`,
	3: `accept bind bpf chown close_range connect dup3 execve faccessat fchmodat fchown fcntl finit_module
		flistxattr fsmount fspick futimesat get_robust_list getcpu getdents getdents64 getpeername getrandom
		getresgid getresuid getsockname init_module inotify_add_watch io_cancel io_submit ioctl ioperm ioprio_set
		landlock_create_ruleset lchown listxattr llistxattr lseek lsm_list_modules madvise map_shadow_stack
		membarrier mincore mkdirat mknod mlock2 mprotect mq_getsetattr mseal msgctl msync open open_by_handle_at
		open_tree pidfd_getfd poll read readahead readlink readv recvmsg rt_sigqueueinfo sched_getaffinity
		sched_setaffinity sched_setattr sched_setscheduler seccomp semget semop sendmsg set_mempolicy setitimer
		setpriority setresgid setresuid shmat shmctl shmget signalfd socket symlinkat sysfs syslog tgkill
		timer_create unlinkat write writev`,
	4: `accept4 cachestat clock_nanosleep epoll_ctl epoll_wait faccessat2 fadvise64 fallocate fchmodat2 fgetxattr
		futex_requeue futex_wake getxattr io_uring_register kexec_load landlock_add_rule lgetxattr listmount
		lsm_get_self_attr lsm_set_self_attr migrate_pages mknodat mq_open msgsnd newfstatat openat openat2
		pidfd_send_signal pkey_mprotect pread64 prlimit64 ptrace pwrite64 quotactl quotactl_fd readlinkat reboot
		renameat request_key rseq rt_sigaction rt_sigprocmask rt_sigtimedwait rt_tgsigqueueinfo sched_getattr
		semctl semtimedop sendfile sendmmsg set_mempolicy_home_node signalfd4 socketpair statmount sync_file_range
		tee timer_settime timerfd_settime utimensat vmsplice wait4`,
	5: `add_key execveat fchownat fsconfig fsetxattr futex_waitv get_mempolicy getsockopt io_getevents kcmp
		kexec_file_load keyctl linkat lsetxattr mount mount_setattr move_mount mq_timedreceive mq_timedsend mremap
		msgrcv name_to_handle_at perf_event_open ppoll prctl preadv process_madvise pwritev recvmmsg
		remap_file_pages renameat2 select setsockopt setxattr statx waitid`,
}
