// What block.bpf.c sends.
#pragma once

enum {
	STEP_QUEUE = 0,
	STEP_BACK_MERGE = 1,
	STEP_FRONT_MERGE = 2,
	STEP_GET_REQUEST = 3,
	STEP_REQUEUE = 4,
	STEP_ISSUE = 5,
	STEP_COMPLETE = 6,
	STEP_PLUG = 7,
	STEP_UNPLUG = 8,
	STEP_TIMER_UNPLUG = 9,
	STEP_INSERT = 10,
	STEP_SPLIT = 11,
	STEP_REMAP = 12,
};

enum {
	// What a record has in place of the kernel's number for that operation.
	OP_ZONE_APPEND = 255,
	// The disks of one btrfs file system that dirtying a page can add to a recording.
	MOST_POOLED_DISKS = 32,
};

// The `value` of a queueing.
enum {
	QUEUED_BY_KERNEL = 1,
	QUEUED_AFTER_THROTTLING = 2,
};

// A process that queues requests for a traced disk, or dirties something on it.
struct disk_user {
	u64 time;
	u64 cgroup;
	u8 name[16];
	u32 pid;
	u32 disk;
	// The pages and inodes that it has dirtied there since the last such record.
	u32 dirtyings;
	u32 unused;
};

struct block_record {
	u64 time;
	u64 sector;
	// The sector of a split or remap, or the requests of an unplug. For a completion, 1 if it is the
	// second of a write that went with a flush.
	u64 value;
	u64 inode;
	u32 disk;
	u32 step;
	u32 bytes;
	u32 flags; // the kernel's: the operation in the low byte
	u32 status;
	u32 cpu;
	u32 tid;
	u32 pid;
	u32 from;
	u32 to;
	// For a queued write, the process that last dirtied a page of the file; 0 if none is known.
	u32 dirtier;
	u32 unused;
	u8 name[16];
};
