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

struct block_record {
	u64 time;
	u64 sector;
	u64 value; // the sector of a split or remap, or the requests of an unplug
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
	u8 name[16];
};
