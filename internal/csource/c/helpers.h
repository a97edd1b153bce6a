// What only the C reproducers need. The form is that of guest/executor/setup.h: basics.h comes
// before that file, and this one after it.

#include <arpa/inet.h> // htons htonl ntohs ntohl
#include <endian.h> // htobe64 be64toh
#include <errno.h> // errno
#include <pthread.h> // pthread_create pthread_t
#include <sched.h> // sched_setscheduler sched_setaffinity
#include <semaphore.h> // sem_t
#include <setjmp.h> // sigjmp_buf
#include <signal.h> // sigaction sigtimedwait
#include <stdint.h> // uint8_t
#include <stdio.h> // snprintf
#include <string.h> // memcpy memrchr
#include <sys/mman.h> // mmap
#include <sys/stat.h> // mkdir umask
#include <sys/wait.h> // wait waitpid
#include <time.h> // clock_gettime
#include <unistd.h> // usleep

/* An empty tmpfs as the working directory, which goes away with this process. */
static void enter_empty_directory(void)
{
	must(unshare(CLONE_NEWNS), "unshare the mounts");
	mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
	umask(0);
	mkdir("/tmp/repro", 0777);
	mount_workdir("/tmp/repro");
	must(chdir("/tmp/repro"), "enter /tmp/repro");
}

/* No message queues, semaphores or shared memory, now or left behind. */
static void new_ipc_namespace(void)
{
	unshare(CLONE_NEWIPC);
}

/* Leaves only descriptors 0 to 2, on /dev/null, so that the first new one is 3. */
static void reset_descriptors(void)
{
	int null = must(open("/dev/null", O_RDWR), "open /dev/null");

	for (int fd = 0; fd < 3; fd++)
		dup2(null, fd);
	for (int fd = 3; fd < HELPER_FDS; fd++)
		close(fd);
}

/* On one CPU and with a real-time priority, a thread runs until it sleeps. */
static void run_undisturbed(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(0, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
	set_limit(RLIMIT_RTPRIO, 20);
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 10 });
}

static void *second_thread(void *calls)
{
	((void (*)(void))calls)();
	_exit(0);
}

/* Makes the calls in a thread that is not the leader, and shares its descriptor table. */
static void in_second_thread(void (*calls)(void))
{
	pthread_t id;

	errno = pthread_create(&id, NULL, second_thread, calls);
	must(-errno, "start a thread");
	pthread_join(id, NULL);
}

/* Memory at a known address, for calls that work on pages or whose arguments overlap. */
#define DATA ((char *)0x200000000000)

static void map_data(void)
{
	must((long)mmap(DATA, 16 << 20, PROT_READ | PROT_WRITE | PROT_EXEC,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), "map the data");
}

static __thread sigjmp_buf copy_escape;

static void end_copy(int number)
{
	siglongjmp(copy_escape, number);
}

/* Stops at a page that an earlier call has unmapped or protected. */
static void try_copy(void *to, const void *from, size_t size)
{
	struct sigaction action = { .sa_handler = end_copy };

	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
	if (sigsetjmp(copy_escape, 1))
		return;
	for (size_t i = 0; i < size; i++)
		((volatile char *)to)[i] = ((const volatile char *)from)[i];
}

static unsigned long load(const void *from, size_t size)
{
	unsigned long value = 0;

	memcpy(&value, from, size);
	return value;
}

static unsigned long try_load(const void *from, size_t size)
{
	unsigned long value = 0;

	try_copy(&value, from, size);
	return value;
}

static const char *as_text(const char *format, unsigned long value)
{
	static __thread char text[24];

	snprintf(text, sizeof(text), format, value);
	return text;
}

/* Gives value, unless the call that should have made the resource has failed. */
static long if_made(long resource, long value, long otherwise)
{
	return resource == -1 ? otherwise : value;
}

static long exit_in_child(long pid)
{
	if (pid == 0)
		_exit(0);
	return pid;
}

/* Opens a file about the calling thread, without using up a low descriptor. */
static int open_aside(const char *path, int flags)
{
	int fd = open(path, flags), aside = fcntl(fd, F_DUPFD, HELPER_FDS);

	close(fd);
	return aside;
}

/* Makes this thread's nth allocation or user copy from now fail. Zero calls it off. */
static void fail_nth(int nth)
{
	static __thread int fd;
	char text[16];

	if (!fd)
		fd = must(open_aside("/proc/thread-self/fail-nth", O_WRONLY),
			  "fail-nth (CONFIG_FAULT_INJECTION)");
	if (write(fd, text, snprintf(text, sizeof(text), "%d", nth)) < 0 && nth)
		must(-1, "write to fail-nth");
}

struct thread {
	void (*call)(void);
	pthread_t id;
	int stat_fd;
	sem_t ready, go;
	volatile int started;
};

static struct thread threads[256];

static int nr_threads;

static void *thread_main(void *arg)
{
	struct thread *thread = arg;

	thread->stat_fd = open_aside("/proc/thread-self/stat", O_RDONLY);
	sem_post(&thread->ready);
	sem_wait(&thread->go);
	thread->started = 1;
	thread->call();
	return NULL;
}

/* Returns a thread that only waits for its go. */
static struct thread *prepare_thread(void (*call)(void))
{
	struct thread *thread = &threads[nr_threads++];
	pthread_attr_t attr;

	thread->call = call;
	sem_init(&thread->ready, 0, 0);
	sem_init(&thread->go, 0, 0);
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, 2 << 20);
	errno = pthread_create(&thread->id, &attr, thread_main, thread);
	must(-errno, "start a thread");
	sem_wait(&thread->ready);
	return thread;
}

static void start_thread(void (*call)(void))
{
	sem_post(&prepare_thread(call)->go);
}

static int is_busy(struct thread *thread)
{
	char line[64], *name_end;
	ssize_t size;

	if (!thread->started)
		return 1;
	/* "tid (name) S ...", or nothing once the thread has ended. */
	size = pread(thread->stat_fd, line, sizeof(line), 0);
	name_end = size > 2 ? memrchr(line, ')', size - 2) : NULL;
	return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

/* Waits until each thread has ended or sleeps in its call. */
static void wait_for_threads(void)
{
	for (int i = 0; i < nr_threads; i++)
		for (int tries = 0; tries < 2000 && is_busy(&threads[i]); tries++)
			usleep(100);
}

static long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Starts a call in a thread, and returns somewhere in the middle of it. */
static void start_racing(void (*call)(void))
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN), fraction = now_ns() / 64 % 1000;
	/* Up to 400 us, but mostly short, as calls are. */
	long delay = fraction * fraction * 2 / 5;
	struct thread *thread = prepare_thread(call);
	struct sched_param usual;
	cpu_set_t other;

	if (cpus > 1) {
		CPU_ZERO(&other);
		CPU_SET((sched_getcpu() + 1) % cpus, &other);
		pthread_setaffinity_np(thread->id, sizeof(other), &other);
		sem_post(&thread->go);
		for (long end = now_ns() + 100000000; !thread->started && now_ns() < end;)
			;
		for (long end = now_ns() + delay * fraction / 8000; now_ns() < end;)
			;
		return;
	}
	/* With one CPU, wake up at a higher priority and preempt the call. */
	sched_getparam(0, &usual);
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 20 });
	sem_post(&thread->go);
	do {
		usleep(1 + delay / 1000);
		delay += 20000;
	} while (!thread->started);
	sched_setscheduler(0, usual.sched_priority ? SCHED_FIFO : SCHED_OTHER, &usual);
}

/* Runs the calls in a process of their own, and kills it if they hang. */
static void run(void (*calls)(void))
{
	struct timespec patience = { .tv_sec = 5 };
	sigset_t child_ended, usual;
	pid_t pid;

	sigemptyset(&child_ended);
	sigaddset(&child_ended, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_ended, &usual);
	pid = must(fork(), "fork");
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		calls();
		_exit(0);
	}
	sigtimedwait(&child_ended, NULL, &patience);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	sigprocmask(SIG_SETMASK, &usual, NULL);
}

/* Passes each argument as a whole register, and zero in the remaining ones. */
#define syscall(...) syscall6(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define syscall6(nr, a, b, c, d, e, f, ...) \
	(syscall)(nr, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
