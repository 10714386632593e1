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
	COUNTERS = 4,
};

enum {
	SCOPE_CHOSEN = 0,
	SCOPE_CGROUP = 1,
	SCOPE_ALL = 2,
};

// The values of the map `chosen`.
enum {
	CHOSEN_RUNNING = 1,
	CHOSEN_HELD = 2,
	// Followed only while it is in the scope.
	CHOSEN_MEMBER = 3,
};
