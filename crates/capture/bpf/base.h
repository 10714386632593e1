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
enum { BPF_F_NO_PREALLOC = 1, BPF_RB_NO_WAKEUP = 1, BPF_LOCAL_STORAGE_GET_F_CREATE = 1 };

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Since Linux 6.2, bpf_rdonly_cast lets a program follow any kernel pointer with plain loads,
// where it otherwise needs a helper call for each. aya cannot link kernel functions, so the loader
// finds the calls by this made-up helper number and rewrites them (src/probe/object.rs).
SETTING bool can_cast = false;
static void *(*const rdonly_cast)(const void *pointer, u32 type) = (void *)0x10ca57;

// pointer->field, for a pointer of any provenance; 0 if the memory cannot be read.
#define READ(pointer, field)                                                              \
	({                                                                                \
		__auto_type from_ = (pointer);                                            \
		can_cast ? ((typeof(from_))rdonly_cast(                                   \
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
