#include "pseudo.h"

#include "channel.h"
#include "memory.h"
#include "pseudo_bluetooth.h"
#include "pseudo_bpf.h"
#include "pseudo_image.h"
#include "pseudo_net.h"
#include "pseudo_process.h"
#include "pseudo_uring.h"

#define ARGS_1 a[0]
#define ARGS_2 ARGS_1, a[1]
#define ARGS_3 ARGS_2, a[2]
#define ARGS_4 ARGS_3, a[3]
#define ARGS_5 ARGS_4, a[4]
#define ARGS_6 ARGS_5, a[5]
#define ARGS_7 ARGS_6, a[6]
#define CASE(name, arguments) case SYS_##name: return name(ARGS_##arguments);

static long dispatch(uint32_t number, const uint64_t a[MAX_ARGS])
{
	switch (number) {
		PSEUDO_CALLS(CASE)
	}
	return fail_with(ENOSYS);
}

long pseudo_call(uint32_t number, const uint64_t args[MAX_ARGS])
{
	sigjmp_buf escape;
	if (sigsetjmp(escape, 0)) {
		escape_faults(NULL);
		return -EFAULT;
	}
	escape_faults(&escape);
	errno = EINVAL;
	long value = dispatch(number, args);
	escape_faults(NULL);
	return value == -1 ? -errno : value;
}

static void discard_frames(void)
{
	for (char frame[64]; read(TAP_FD, frame, sizeof(frame)) >= 0;)
		;
}

void prepare_pseudo_calls(struct job *job)
{
	// The controller goes away with the worker.
	static bool has_bluetooth;
	bool reads_tap = false, bluetooth = false;
	for (unsigned i = 0; i < job->calls; i++) {
		const struct call *call = &calls_of(job)[i];
		reads_tap |= call->number == SYS_syz_extract_tcp_res;
		bluetooth |= call->number == SYS_syz_emit_vhci ||
			     (call->number == SYS_syz_init_net_socket && call->args[0] == AF_BLUETOOTH);
	}
	if (reads_tap)
		discard_frames();
	if (bluetooth && !has_bluetooth)
		add_bluetooth();
	has_bluetooth |= bluetooth;
}

void forget_rings(void)
{
	for (size_t fd = 0; fd < COUNT(rings); fd++)
		if (rings[fd].queues)
			rings[fd].queues = NULL;
}
