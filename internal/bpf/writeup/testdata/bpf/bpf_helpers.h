// Just enough of libbpf's header to compile a selftest.
#define SEC(name) __attribute__((section(name), used))
#define __uint(name, value) int (*name)[value]
#define __type(name, type) typeof(type) *name
#define __noinline __attribute__((noinline))
#define NAME_HELPER(name, ...) bpf_##name
enum { __BPF_FUNC_MAPPER(NAME_HELPER) };
