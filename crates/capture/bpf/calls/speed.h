// How fast the CPU runs just now. One that is often idle may be clocked down, or be given half a
// core by its hypervisor.
#pragma once
#include "../base.h"

#define SAMPLE_PERIOD_NS 1000000
// Enough that a clock which ticks every 40 ns can time them.
#define TURNS 4

struct sample {
	u64 taken_at;
	u64 took;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct sample);
} samples SEC(".maps");

// The time that some ordinary code took on this CPU within the last period: the best of three
// runs, since the first finds the caches cold.
INLINE u64 sample_speed(u64 now)
{
#if OLD_KERNEL
	return 0;
#else
	static const char format[] = "%llu/%llx/%12llu";
	u32 only = 0;
	struct sample *sample = bpf_map_lookup_elem(&samples, &only);
	if (!sample)
		return 0;
	if (now - sample->taken_at < SAMPLE_PERIOD_NS)
		return sample->took;
	u64 numbers[] = { 1234567890123, 1234567890123, 12345 }, best = -1;
	char text[48];
	sample->taken_at = now;
	for (int run = 0; run < 3; run++) {
		u64 start = now;
		bool failed = false;
		for (int turn = 0; turn < TURNS; turn++)
			failed |= bpf_snprintf(text, sizeof text, format, numbers, sizeof numbers) < 0;
		now = bpf_ktime_get_ns();
		if (failed)
			return sample->took;
		if (now - start < best)
			best = now - start;
	}
	return sample->took = best;
#endif
}
