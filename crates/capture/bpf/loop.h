// Loops that the verifier checks once, however often they turn.
//
//	STEP(add_one, struct sum) { context->total += index; return 0; }  // 1 ends the loop
//	LOOP(add_one, count, 1024, &sum);
//
// A context holds plain numbers, and no pointer that the step follows without READ. The third
// argument bounds the loop on kernels that lack bpf_loop; one that it cuts short counts as a loss.
// There a bound of over 256 takes one more of the 8 stack frames that a program may have.
#pragma once
#include "ring.h"

#if OLD_KERNEL

// These kernels check a function that is not static only once, but pass it no pointers. So the
// context changes places with this one for as long as its loop runs, which also lets loops nest.
struct loop_context {
	u64 words[8];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct loop_context);
} loop_contexts SEC(".maps");

#define LOOP_BATCH 256

INLINE void *loop_context(void)
{
	u32 only = 0;
	return bpf_map_lookup_elem(&loop_contexts, &only);
}

INLINE void swap_loop_context(void *context, u32 bytes)
{
	typedef u64 __attribute__((may_alias)) word;
	word *own = context, *shared = loop_context();
	if (!shared)
		return;
#pragma unroll
	for (u32 i = 0; i < bytes / 8; i++) {
		u64 kept = shared[i];
		shared[i] = own[i];
		own[i] = kept;
	}
}

#define STEP(name, type)                                                                 \
	_Static_assert(sizeof(type) <= sizeof(struct loop_context) && sizeof(type) % 8 == 0, #name); \
	INLINE long name##_body(u32 index, type *context);                               \
	__noinline int name(u32 index, u32 count)                                        \
	{                                                                                \
		type *context = loop_context();                                          \
		return !context || index >= count || name##_body(index, context);        \
	}                                                                                \
	__noinline int name##_batch(u32 first, u32 count)                                \
	{                                                                                \
		return LOOP_UNTIL(name, first, LOOP_BATCH, 1, count);                    \
	}                                                                                \
	INLINE long name##_body(u32 index, type *context)

// Whether a call of `function` ended the loop.
#define LOOP_UNTIL(function, first, turns, stride, count)                  \
	({                                                                 \
		u32 turn_ = 0;                                             \
		_Pragma("nounroll") while (turn_ < (turns) && !function((first) + turn_ * (stride), count)) \
			turn_++;                                           \
		turn_ < (turns);                                           \
	})

#define LOOP(name, count, most, context)                                                      \
	do {                                                                                  \
		u32 count_ = (count);                                                         \
		swap_loop_context(context, sizeof *(context));                                \
		bool has_ended_ = (most) <= LOOP_BATCH ? LOOP_UNTIL(name, 0, most, 1, count_) \
				: LOOP_UNTIL(name##_batch, 0, (most) / LOOP_BATCH, LOOP_BATCH, count_); \
		swap_loop_context(context, sizeof *(context));                                \
		if (!has_ended_ && count_ > (most))                                           \
			count_lost();                                                         \
	} while (0)

#else

#define STEP(name, type) static long name(u32 index, type *context)
#define LOOP(name, count, most, context) bpf_loop(count, name, context, 0)

#endif
