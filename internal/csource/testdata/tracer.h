// Stands in for syscall() in a reproducer, and prints what each call of each step came to.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define TRACED_STEPS 512
#define TRACED_PREAD 17

static struct {
	int calls;
	struct {
		int returned, error;
		unsigned sum;
	} call[256];
} *traces;
static int traced_step = -1;

static void next_traced_step(void)
{
	traced_step++;
}

__attribute__((constructor)) static void start_tracing(void)
{
	traces = mmap(NULL, TRACED_STEPS * sizeof(*traces), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_atfork(next_traced_step, NULL, NULL);
}

static long traced(long nr, long a, long b, long c, long d, long e, long f)
{
	__auto_type call = &traces[traced_step].call[traces[traced_step].calls++];
	long value = syscall(nr, a, b, c, d, e, f);
	call->error = value == -1 ? errno : 0;
	// An echo reads from this offset; see echoAt.
	if (nr == TRACED_PREAD && d == 0x1234)
		for (long i = 0; i < value; i++)
			call->sum = call->sum * 16777619 + ((unsigned char *)b)[i] + 1;
	call->returned = 1;
	return value;
}

// The same for a pseudo-call.
#define TRACED_PSEUDO(made) ({ \
	__auto_type call = &traces[traced_step].call[traces[traced_step].calls++]; \
	long value = made; \
	call->error = value == -1 ? *__errno_location() : 0; \
	call->returned = 1; \
	value; \
})

// Only the first process returns from main.
__attribute__((destructor)) static void print_traces(void)
{
	for (int step = 0; step <= traced_step; step++) {
		printf("trace %d:", step);
		for (int i = 0; i < traces[step].calls; i++)
			if (traces[step].call[i].returned)
				printf(" %d/%x", traces[step].call[i].error, traces[step].call[i].sum);
			else
				printf(" -");
		printf(" .\n");
	}
}
