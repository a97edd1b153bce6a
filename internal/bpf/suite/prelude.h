// What a file of the kernel's tools/testing/selftests/bpf/verifier needs around it to compile as data.
// The macros of the tree's own files come before this.
#include <errno.h>
#include <limits.h>
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <linux/btf.h>
#include <linux/if_ether.h>
#include <stddef.h>
#include <stdint.h>

#undef BPF_EMIT_CALL
#define BPF_EMIT_CALL(id) { .code = BPF_JMP | BPF_CALL, .imm = id }
#ifndef BPF_LD_IMM64_RAW_FULL
#define BPF_LD_IMM64_RAW_FULL(dst, src, off1, off2, low, high) \
	{ BPF_LD | BPF_DW | BPF_IMM, dst, src, off1, low }, { .off = off2, .imm = high }
#define BPF_LD_MAP_VALUE(dst, fd, offset) BPF_LD_IMM64_RAW_FULL(dst, BPF_PSEUDO_MAP_VALUE, 0, 0, fd, offset)
#endif
#ifndef offsetofend
#define offsetofend(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))
#endif

enum { UNDEF, ACCEPT, REJECT, VERBOSE_ACCEPT };

struct run {
	uint32_t retval, retval_unpriv;
	union {
		uint8_t data[64];
		uint64_t data64[8];
	};
};

struct test {
	// As in the type entry of suite.go.
	char descr[128];
	struct bpf_insn insns[2048];
	int prog_type, flags, result, result_unpriv, fill_helper, func_info_cnt;
	int FIXUPS;

	// Nothing reads the rest.
	const char *errstr, *errstr_unpriv, *kfunc, *btf_strings;
	struct { const char *name; int slot; } fixup_kfunc_btf_id[8];
	struct bpf_insn expected_insns[32], unexpected_insns[32];
	struct bpf_func_info func_info[8];
	uint32_t btf_types[256], retval, retval_unpriv, runs, expected_attach_type, insn_processed, prog_len;
	uint8_t data[64];
	struct run retvals[8];
};

struct test tests[] = {
#include TESTS
};
int test_size = sizeof(struct test);
