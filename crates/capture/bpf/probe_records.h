// What ring.h and follow.h share with the loader.
#pragma once

enum {
	MOST_RINGS = 16,
};

enum {
	COUNTER_LOST = 0,
	// Followed threads that have not exited.
	COUNTER_LIVING = 1,
	COUNTER_ADOPTED = 2,
	// The time at which the loader began to follow the target; 0 until then.
	COUNTER_BEGUN = 3,
	// Whether each CPU has its ring. Until then all use the one after those.
	COUNTER_GROWN = 4,
	COUNTERS = 5,
};

enum {
	SCOPE_CHOSEN = 0,
	SCOPE_CGROUP = 1,
	SCOPE_ALL = 2,
	SCOPE_NAMED = 3,
};

// The values of the map `chosen`.
enum {
	CHOSEN_RUNNING = 1,
	CHOSEN_HELD = 2,
	// Followed only while it is in the scope.
	CHOSEN_MEMBER = 3,
};

enum {
	MOST_CGROUP_STEPS = 32,
};

// A name on the path of the target's cgroup, and how many more follow it.
struct cgroup_step {
	u32 distance;
	u8 name[256];
};

// A pattern for names, as an automaton. Bit N stands for the pattern's Nth element other than a star.
struct name_pattern {
	// For each byte, the elements that match it.
	u64 advancing[256];
	// The elements that come after a star, and the one after the last.
	u64 stars;
	u64 accepting;
};
