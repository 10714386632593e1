// Several copies of a program on one tracepoint, of which the first that runs does the work.
//
// The kernel skips a program that is already running on the CPU, because an interrupt came on top
// of it or, on newer kernels, because its task was preempted. It runs the next copy all the same.
// The loader (src/block/copies.rs) attaches as many as the tracepoint needs. An event is lost only
// if all are skipped, so the losses are the first copy's misses less the `rescues`.
#pragma once
#include "../ring.h"

// If not, only interrupts can come on top of a program, and only completions have further copies.
SETTING bool is_preemptible = false;

// The copy that last ran, and the event that it ran for.
struct turn {
	u64 subject;
	u32 tracepoint;
	u32 copy;
};

// The key is the address of the tracepoint's arguments. They are on the stack, so it is the same
// for all copies, and differs for any event that comes between two of them.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 32768);
	__type(key, u64);
	__type(value, struct turn);
} turns SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} rescues SEC(".maps");

// Whether no earlier copy has run for this event. `subject` is its request, bio or queue.
INLINE bool is_first_to_run(u64 *args, u64 subject, u32 tracepoint, u32 copy)
{
	u64 place = (u64)args;
	struct turn turn = { subject, tracepoint, copy }, *last = bpf_map_lookup_elem(&turns, &place);
	if (last) {
		bool is_done = last->copy < copy && last->tracepoint == tracepoint && last->subject == subject;
		*last = turn;
		if (is_done)
			return false;
	} else if (bpf_map_update_elem(&turns, &place, &turn, BPF_ANY)) {
		count_lost();
		return false;
	}
	u32 zero = 0;
	u64 *rescued = copy ? bpf_map_lookup_elem(&rescues, &zero) : 0;
	if (rescued)
		__sync_fetch_and_add(rescued, 1);
	return true;
}

#define COPY(tracepoint, copy, subject, is_completion)                                           \
	SEC("tp_btf/" #tracepoint)                                                               \
	int tracepoint##_copy##copy(u64 *args)                                                   \
	{                                                                                        \
		bool is_alone = !is_completion && !is_preemptible;                               \
		if (is_alone || is_first_to_run(args, args[subject], __LINE__, copy))            \
			on_##tracepoint(args);                                                   \
		return 0;                                                                        \
	}

// Defines the copies, which call on_TRACEPOINT(args). `subject` is the index of an argument.
#define COPIES(tracepoint, subject, is_completion)  \
	COPY(tracepoint, 0, subject, is_completion) \
	COPY(tracepoint, 1, subject, is_completion) \
	COPY(tracepoint, 2, subject, is_completion) \
	COPY(tracepoint, 3, subject, is_completion)
