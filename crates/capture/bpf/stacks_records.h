// What the system call recorder sends for user stacks (calls/stacks.h), and what steers that.
#pragma once
#include "calls_records.h"

// More kinds of record.
enum {
	// struct code; whether it is the last one again, with the file of overlayfs that lies above
	RECORD_CODE = 64,
	// struct stack; whether the ring had no room for its chunks
	RECORD_STACK = 65,
	// struct stack_chunk; -, -, its number in the copy of the thread's last stack
	RECORD_STACK_CHUNK = 66,
};

// Which calls of a row get a stack.
enum {
	STACK_NEVER = 0,
	// The slow ones and a sample of the rest, unless the descriptor is not one of storage.
	STACK_ON_STORAGE = 1,
	// The same, whatever the descriptor.
	STACK_ON_ANY = 2,
	STACK_ALWAYS = 3,
};

// The words of `stack_pace`, with which the reader keeps the cost within its budget.
enum {
	// A call that takes this many nanoseconds gets a stack, and a quicker one has a chance in
	// proportion to its time. While it is 0, no call gets one.
	PACE_PERIOD = 0,
	// Whether STACK_ALWAYS is to be taken for STACK_ON_ANY.
	PACE_SAMPLES_ALL = 1,
	PACE_WORDS = 2,
};

enum {
	STACK_CHUNK = 1024,
	MOST_STACK_CHUNKS = 128,
};

// Tells one program of one process from any other with the same id.
struct life {
	u64 started;
	u64 execs;
};

// An executable mapping of a file. The names of its path follow, from the file up to the root of its
// file system, each ending in a zero byte.
struct code {
	struct head head;
	struct life life;
	u64 start;
	u64 end;
	u64 first_page;
	u64 inode;
	u64 size;
	u32 device;
	// The nanoseconds of the time of its last change.
	u32 version;
};

// It has the time of its call, whose record follows its chunks. The copy starts at the multiple of
// STACK_CHUNK below `sp`.
struct stack {
	struct head head;
	struct life life;
	u64 pc;
	u64 sp;
	u64 fp;
	u64 lr;
	// The period, if the call was chosen by chance; else 0.
	u64 stands_for;
	u32 inner_pid;
	u32 uid;
	u32 mount_namespace;
	u32 is_always;
};

struct stack_chunk {
	struct head head;
	u8 bytes[STACK_CHUNK];
};
