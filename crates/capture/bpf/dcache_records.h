// What dcache.bpf.c sends.
#pragma once

enum {
	// Nothing was found so far, and the file system has not been asked.
	RESULT_NONE = 0,
	RESULT_HIT = 1,
	RESULT_NEGATIVE_HIT = 2,
	RESULT_MISS = 3,
	// No lookup: the whole name of the thread's next one, which is too long for its record.
	RESULT_LONG_NAME = 4,
};

enum {
	SHORT_NAME = 256,
	LONG_NAME = 4096,
};

// The name follows, ended by a zero byte.
struct lookup {
	u64 time;
	// For a miss, the time that the file system took.
	u64 duration;
	u32 tid;
	u32 pid;
	u8 comm[16];
	u32 result;
	u32 slow;
};

struct totals {
	u64 references;
	u64 slow;
	u64 misses;
	u64 negative_hits;
	// Fills the cache line.
	u64 unused[4];
};
