// What every BPF source starts with: integer types, libbpf's helpers, and reads of kernel memory.
// No kernel header is included, so one object serves x86-64 and aarch64.
#pragma once

typedef unsigned char u8, __u8;
typedef unsigned short u16, __u16, __be16;
typedef unsigned int u32, __u32, __be32, __wsum;
typedef unsigned long long u64, __u64;
typedef short s16, __s16;
typedef int s32, __s32;
typedef long long s64, __s64;
typedef _Bool bool;
#define true 1
#define false 0

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

// Whether this is the build for kernels before Linux 5.17 (see compat.h).
#ifndef OLD_KERNEL
#define OLD_KERNEL 0
#endif

#define INLINE static inline __attribute__((always_inline))
// Set by the loader. The verifier sees the value, and drops the code that it rules out.
#define SETTING const volatile
// Marks a kernel type whose fields are found by name at load time.
#define KERNEL __attribute__((preserve_access_index))
// Keeps the compiler from using a copy of a value that the verifier has not seen bounded.
#define OPAQUE(value) asm volatile("" : "+r"(value))

enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PERCPU_HASH = 5,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_CGROUP_ARRAY = 8,
	BPF_MAP_TYPE_LRU_HASH = 9,
	BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
};
enum { BPF_ANY = 0, BPF_NOEXIST = 1 };
enum { BPF_F_NO_PREALLOC = 1, BPF_F_MMAPABLE = 1024, BPF_RB_NO_WAKEUP = 1, BPF_LOCAL_STORAGE_GET_F_CREATE = 1 };

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Since Linux 6.2, bpf_rdonly_cast lets a program follow any kernel pointer with plain loads,
// where it otherwise needs a helper call for each. aya cannot link kernel functions, so the loader
// finds the calls of that and two others by made-up helper numbers, and rewrites them
// (src/probe/object.rs).
SETTING bool can_cast = false;
#define CAN_CAST (!OLD_KERNEL && can_cast)
struct task_struct;
static void *(*const rdonly_cast)(const void *pointer, u32 type) = (void *)0x10ca57;
static struct task_struct *(*const task_from_pid)(int pid) = (void *)0x10ca58;
static void (*const task_release)(struct task_struct *task) = (void *)0x10ca59;

// Since Linux 7.0 a tp_btf program can be preempted, and the kernel then skips it for every other
// task on that CPU. A program that a perf event runs cannot be. So each hook that fires in a task's
// context has a twin of that kind, which the loader takes where the kernel preempts
// (src/probe/preemption.rs). It gets the tracepoint's record in place of its arguments, and must
// return 1, or the kernel would withhold the event from perf's other users.
#if OLD_KERNEL
#define PERF_TWIN(name, record_type) INLINE __attribute__((unused)) void name##_record(record_type *record)
#else
#define PERF_TWIN(name, record_type)                                   \
	INLINE void name##_record(record_type *record);                \
	SEC("tracepoint") int name##_perf(record_type *record)         \
	{                                                              \
		name##_record(record);                                 \
		return 1;                                              \
	}                                                              \
	INLINE void name##_record(record_type *record)
#endif

// pointer->field, for a pointer of any provenance; 0 if the memory cannot be read.
#define READ(pointer, field)                                                              \
	({                                                                                \
		__auto_type from_ = (pointer);                                            \
		CAN_CAST ? ((typeof(from_))rdonly_cast(                                   \
				    from_, bpf_core_type_id_kernel(typeof(*from_))))      \
				   ->field                                                \
			 : BPF_CORE_READ(from_, field);                                   \
	})

// The word at a kernel address; 0 if it cannot be read.
INLINE u64 kernel_word(const void *address)
{
	u64 word;
	bpf_probe_read_kernel(&word, sizeof word, address);
	return word;
}
