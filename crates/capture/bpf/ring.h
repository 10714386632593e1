// Sending records to the reader (src/probe/rings.rs).
//
// Every record starts with a u64 from bpf_ktime_get_ns(), taken just before it is sent; the reader
// merges the rings by it. A record is at most 32 KiB. The reader polls, so nothing wakes it.
#pragma once
#include "base.h"
#include "probe_records.h"

SETTING u32 ring_mask = 0;

struct ring {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 65536);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, MOST_RINGS + 1);
	__type(key, u32);
	__array(values, struct ring);
} rings SEC(".maps");

// The reader maps these into its memory. While a bpf() call on a map is under way, even a
// preempted one, the kernel skips the kprobe and perf programs of that CPU.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, COUNTERS);
	__type(key, u32);
	__type(value, u64);
} counters SEC(".maps");

INLINE void count(u32 counter, s64 change)
{
	u64 *value = bpf_map_lookup_elem(&counters, &counter);
	if (value)
		__sync_fetch_and_add(value, change);
}

INLINE void count_lost(void)
{
	count(COUNTER_LOST, 1);
}

INLINE void *this_ring(void)
{
	u32 counter = COUNTER_GROWN;
	u64 *has_grown = bpf_map_lookup_elem(&counters, &counter);
	u32 index = has_grown && *has_grown ? bpf_get_smp_processor_id() & ring_mask : MOST_RINGS;
	return bpf_map_lookup_elem(&rings, &index);
}

// Sends a record if there is room, and says whether there was.
INLINE bool try_send(void *record, u64 size)
{
	void *ring = this_ring();
	return ring && bpf_ringbuf_output(ring, record, size, BPF_RB_NO_WAKEUP) == 0;
}

// Sends a record that stands for one event, or counts that event as lost.
INLINE void send(void *record, u64 size)
{
	if (!try_send(record, size))
		count_lost();
}
