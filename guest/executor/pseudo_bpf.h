// The pseudo-call that puts one eBPF program to the verifier. The form is that of setup.h.
#pragma once

#include <linux/bpf.h> // bpf_attr bpf_insn bpf_prog_info
#include <stdio.h> // snprintf
#include <string.h> // strnlen
#include <sys/syscall.h> // SYS_bpf

#include "setup.h"

/* Each "at" is an offset from the start of the trial, or 0 for nothing. */
struct trial_map {
	uint32_t type, key_size, value_size, entries, flags;
	uint32_t btf_at, btf_size, btf_key, btf_value;
	uint32_t key_at, value_at, frozen;
};

struct trial {
	uint64_t capabilities;
	uint32_t type, flags, log_level, jit;
	uint32_t insns_at, insn_count;
	uint32_t frame_at, frame_size, context_at, context_size;
	uint32_t map_count, unused;
	struct trial_map maps[];
};

struct trial_reply {
	uint32_t load_error, log_cut, log_size;
	uint32_t run_error, result, jitted;
	char log[];
};

static inline uint64_t trial_address(const struct trial *trial, uint32_t at)
{
	return at ? (uint64_t)trial + at : 0;
}

static inline long call_bpf(int command, union bpf_attr *attr)
{
	return syscall(SYS_bpf, command, attr, sizeof(*attr));
}

static inline int make_trial_map(const struct trial *trial, unsigned int index)
{
	const struct trial_map *map = &trial->maps[index];
	union bpf_attr attr;
	int btf = 0, fd;

	if (map->btf_at) {
		memset(&attr, 0, sizeof(attr));
		attr.btf = trial_address(trial, map->btf_at);
		attr.btf_size = map->btf_size;
		btf = call_bpf(BPF_BTF_LOAD, &attr);
		if (btf < 0)
			return -1;
	}
	memset(&attr, 0, sizeof(attr));
	attr.map_type = map->type;
	attr.key_size = map->key_size;
	attr.value_size = map->value_size;
	attr.max_entries = map->entries;
	attr.map_flags = map->flags;
	attr.btf_fd = btf;
	attr.btf_key_type_id = map->btf_key;
	attr.btf_value_type_id = map->btf_value;
	snprintf(attr.map_name, sizeof(attr.map_name), "m%u", index);
	fd = call_bpf(BPF_MAP_CREATE, &attr);
	if (fd < 0 || !map->value_at)
		return fd;
	memset(&attr, 0, sizeof(attr));
	attr.map_fd = fd;
	attr.key = trial_address(trial, map->key_at);
	attr.value = trial_address(trial, map->value_at);
	if (call_bpf(BPF_MAP_UPDATE_ELEM, &attr) < 0)
		return -1;
	attr.key = attr.value = 0;
	return map->frozen && call_bpf(BPF_MAP_FREEZE, &attr) < 0 ? -1 : fd;
}

/* Only the first network has the switch. Calls that are made in turn with the same setting cost nothing. */
static inline void set_bpf_jit(uint32_t on)
{
	static uint32_t current = -1;
	int own;

	if (current == on)
		return;
	current = on;
	own = open("/proc/thread-self/ns/net", O_RDONLY);
	setns(FIRST_NETWORK_FD, CLONE_NEWNET);
	set_sysctl("net/core/bpf_jit_enable", on ? "1" : "0");
	set_sysctl("kernel/unprivileged_bpf_disabled", "0");
	setns(own, CLONE_NEWNET);
	close(own);
}

/* A log that does not fit takes the place of the verdict, so the load is made again with less of one. */
static inline int load_trial(const struct trial *trial, struct trial_reply *reply, uint32_t room)
{
	union bpf_attr attr;
	int fd;

	if (~trial->capabilities)
		set_capabilities(trial->capabilities);
	for (uint32_t level = trial->log_level;; level--) {
		memset(&attr, 0, sizeof(attr));
		attr.prog_type = trial->type;
		attr.prog_flags = trial->flags;
		attr.insns = trial_address(trial, trial->insns_at);
		attr.insn_cnt = trial->insn_count;
		attr.license = (uint64_t)"GPL";
		attr.log_level = level;
		attr.log_buf = level ? (uint64_t)reply->log : 0;
		attr.log_size = level ? room : 0;
		fd = call_bpf(BPF_PROG_LOAD, &attr);
		if (fd >= 0 || errno != ENOSPC || !level)
			break;
		reply->log_cut = 1;
	}
	reply->load_error = fd < 0 ? errno : 0;
	reply->log_size = trial->log_level ? strnlen(reply->log, room) : 0;
	if (~trial->capabilities)
		set_capabilities(~0ULL);
	return fd;
}

static inline void run_trial(const struct trial *trial, struct trial_reply *reply, int program)
{
	struct bpf_prog_info info = { 0 };
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.test.prog_fd = program;
	attr.test.data_in = trial_address(trial, trial->frame_at);
	attr.test.data_size_in = trial->frame_size;
	attr.test.ctx_in = trial_address(trial, trial->context_at);
	attr.test.ctx_size_in = trial->context_size;
	reply->run_error = call_bpf(BPF_PROG_TEST_RUN, &attr) < 0 ? errno : 0;
	reply->result = attr.test.retval;
	memset(&attr, 0, sizeof(attr));
	attr.info.bpf_fd = program;
	attr.info.info = (uint64_t)&info;
	attr.info.info_len = sizeof(info);
	call_bpf(BPF_OBJ_GET_INFO_BY_FD, &attr);
	reply->jitted = info.jited_prog_len != 0;
}

/*
 * Makes the maps, loads the program, and runs it if there is a frame. It fails only if a map cannot be made.
 * The descriptors stay open.
 */
static inline long syz_bpf_trial(long request, long answer, long reply_size)
{
	struct trial *trial = (struct trial *)request;
	struct trial_reply *reply = (struct trial_reply *)answer;
	struct bpf_insn *insns;
	int maps[16], program;

	if (!trial || !reply || trial->map_count > ARRAY_SIZE(maps) || reply_size < (long)sizeof(*reply))
		return fail_with(EINVAL);
	set_bpf_jit(trial->jit);
	for (unsigned int i = 0; i < trial->map_count; i++) {
		maps[i] = make_trial_map(trial, i);
		if (maps[i] < 0)
			return -1;
	}
	insns = (struct bpf_insn *)trial_address(trial, trial->insns_at);
	for (uint32_t i = 0; i < trial->insn_count; i++)
		if (insns[i].code == (BPF_LD | BPF_IMM | BPF_DW) &&
		    (insns[i].src_reg == BPF_PSEUDO_MAP_FD || insns[i].src_reg == BPF_PSEUDO_MAP_VALUE))
			insns[i].imm = (uint32_t)insns[i].imm < trial->map_count ? maps[insns[i].imm] : -1;
	memset(reply, 0, sizeof(*reply));
	program = load_trial(trial, reply, reply_size - sizeof(*reply));
	if (program >= 0 && trial->frame_at)
		run_trial(trial, reply, program);
	return 0;
}
