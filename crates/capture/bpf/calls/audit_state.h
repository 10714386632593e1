// What audit.h keeps for each thread.
#pragma once
#include "../base.h"

// A reading of a task's I/O accounting.
struct io_counts {
	u64 reads, writes, bytes_read, bytes_written, fetched;
};

struct audit {
	// When its last recorded call was entered, or the audit began. In a cgroup's recording, also
	// when any call returned.
	struct io_counts mark;
	// Whether a recorded call has been entered, and its record not yet sent.
	bool in_call;
	// Whether an entry or an exit has been seen.
	bool in_step;
	bool begun;
	bool ended;
	// Whether it was outside the traced cgroup when its last call returned.
	bool away;
	// When the audit began, plus all that has been left out since. A new thread's counts are 0.
	struct io_counts base;
	u64 dirtied_base, cancelled_base, cpu_base;
	// Bytes fetched in a call that was under way when the recording began.
	u64 fetched_joined;
};
