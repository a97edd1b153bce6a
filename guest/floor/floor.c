// The least that the benchmark's programs can cost: their calls in a bare loop under KCOV, with
// only the clean-up that lets them repeat. It runs as a VM's init and reports on the console.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/kcov.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TRACE_WORDS (256 << 10)
#define REPORT_SECONDS 0.5

static char buffer[4096];
static sem_t writer_turn;
static int writer_fd;
static volatile uint64_t *trace, *writer_trace;

// A call that failed would be cheaper than the one that it is compared with.
static long must(long rc, const char *what)
{
	if (rc < 0) {
		dprintf(STDOUT_FILENO, "floor: fatal: %s: %m\n", what);
		reboot(RB_AUTOBOOT);
	}
	return rc;
}

static void must_fail(long rc, int error, const char *what)
{
	must(rc < 0 && errno == error ? 0 : -1, what);
}

static volatile uint64_t *start_kcov(void)
{
	int fd = must(open("/sys/kernel/debug/kcov", O_RDWR), "open kcov");
	must(ioctl(fd, KCOV_INIT_TRACE, TRACE_WORDS), "KCOV_INIT_TRACE");
	void *area = mmap(NULL, TRACE_WORDS * 8, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	must(area == MAP_FAILED ? -1 : 0, "map kcov");
	must(ioctl(fd, KCOV_ENABLE, KCOV_TRACE_PC), "KCOV_ENABLE");
	return area;
}

// Each program returns the PCs of its calls, without those of its clean-up.
static uint64_t plain_calls(void)
{
	int ends[2];
	must(pipe2(ends, O_CLOEXEC), "pipe2");
	int sock = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
	int file = must(syscall(SYS_creat, "./file1", 0644), "creat");
	must_fail(ioctl(ends[1], TCGETS, buffer), ENOTTY, "ioctl");
	must(write(ends[1], buffer, 16), "write");
	struct sockaddr_in address = {AF_INET, htons(20002), {htonl(INADDR_LOOPBACK)}, {0}};
	must(bind(sock, (struct sockaddr *)&address, sizeof(address)), "bind");
	must(pwrite(file, buffer, 128, 32), "pwrite");
	must(read(ends[0], buffer, 16), "read");
	must_fail(listen(sock, 1), ENOTSUP, "listen");
	must(syscall(SYS_fstat, file, buffer), "fstat");
	uint64_t pcs = trace[0];

	close(file);
	close(ends[0]);
	close(ends[1]);
	close(sock);
	must(unlink("./file1"), "unlink");
	return pcs;
}

// A call that blocks needs a second thread to end it. This one runs only once the first sleeps.
static void *writer(void *unused)
{
	writer_trace = start_kcov();
	for (;;) {
		sem_wait(&writer_turn);
		writer_trace[0] = 0;
		must(write(writer_fd, buffer, 10), "write");
	}
	return unused;
}

static uint64_t blocking_calls(void)
{
	int events = must(inotify_init1(0), "inotify_init1");
	must(inotify_add_watch(events, ".", IN_CREATE), "inotify_add_watch");
	int file = must(openat(AT_FDCWD, "./file0", O_RDWR | O_CREAT, 0600), "openat");
	must(read(events, buffer, 64), "read");
	int sock = must(socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL)), "socket");
	struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = 1};
	must(bind(sock, (struct sockaddr *)&address, sizeof(address)), "bind");
	must(write(sock, buffer + 1024, 60), "write");
	int ends[2];
	must(syscall(SYS_pipe, ends), "pipe");
	writer_fd = ends[1];
	sem_post(&writer_turn);
	must(read(ends[0], buffer, 10), "read");
	uint64_t pcs = trace[0] + writer_trace[0];

	close(events);
	close(file);
	close(sock);
	close(ends[0]);
	close(ends[1]);
	must(unlink("./file0"), "unlink");
	return pcs;
}

static void mount_new(const char *type, const char *dir)
{
	mkdir(dir, 0755);
	must(mount(type, dir, type, 0, NULL), type);
}

static void set_up(void)
{
	mount_new("sysfs", "/sys");
	mount_new("debugfs", "/sys/kernel/debug");
	mount_new("tmpfs", "/sandbox");
	must(chdir("/sandbox"), "chdir");
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK};
	must(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback), "bring lo up");
	sem_init(&writer_turn, 0, 0);
	pthread_t thread;
	errno = pthread_create(&thread, NULL, writer, NULL);
	must(-errno, "pthread_create");
	errno = pthread_setschedparam(thread, SCHED_IDLE, &(struct sched_param){0});
	must(-errno, "pthread_setschedparam");
}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(void)
{
	// The kernel passes on the parameters that it does not know as init's environment.
	const char *name = getenv("quern_floor");
	if (getpid() != 1 || !name) {
		fputs("This program runs only as the init of one of Quern's VMs.\n", stderr);
		return 1;
	}
	uint64_t (*program)(void) = strcmp(name, "blocking") ? plain_calls : blocking_calls;
	set_up();
	trace = start_kcov();
	for (;;) {
		uint64_t programs = 0, pcs = 0;
		double start = now(), elapsed;
		do {
			trace[0] = 0;
			pcs += program();
		} while (++programs % 8 || (elapsed = now() - start) < REPORT_SECONDS);
		dprintf(STDOUT_FILENO, "floor: %lu programs %lu pcs %f seconds\n", programs, pcs, elapsed);
	}
}
