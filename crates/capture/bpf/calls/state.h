// What the system call recorder keeps for each thread, and its room for building long records.
#pragma once
#include "../base.h"
#include "../calls_records.h"
#include "audit_state.h"

// A fault that has begun.
struct faulting {
	struct fault fault;
	// The addresses between which the kernel may map more than the page that was touched.
	u64 lowest, highest;
	// The file's struct address_space
	u64 pages;
	u64 file_bytes;
	u64 fetched_before;
	bool looks_around;
	bool maps_folios;
};

struct state {
	// Whether `call` has been entered and has not returned.
	bool active;
	// Whether the thread is in any system call, traced or not.
	bool in_kernel;
	// Whether the reader has been told of the thread.
	bool introduced;
	// Whether a piece of `call` found no room, so that the call itself counts as lost.
	bool incomplete;
	// A bit for each copy whose page was not resident at entry.
	u8 unread;
	bool told_foreign;
	// Whether a call's entry or exit has been seen. Until then, an adopted thread may be in one.
	bool in_step;
	// Whether its last call was a 32-bit one.
	bool compat;
	bool executing;
	// Whether `faulting` has begun and has not been sent.
	bool in_fault;
	u16 requests_sent;
	// The cgroup that the reader has been told of, and a struct css_set that has it.
	u32 cgroup;
	u64 cgroup_set;
	u64 fetched_before;
	struct call call;
	struct audit audit;

	u64 reclaims_since;
	u64 off_since;
	u64 woken_at;
	u64 unsent_wait;
	u64 slept_on;
	u32 waker;
	bool has_left_cpu;
	bool sleeping;
	bool uninterruptible;
	bool woken_by_untraced;

	struct faulting faulting;
};

#include "../follow.h"

// A buffer belongs to one program on one CPU, and holds nothing from one run to the next. The kernel
// keeps a run on its CPU, and starts no other run of that program there until it ends, even if it is
// preempted. So no two tasks are ever in one buffer.
enum buffer_owner { FOR_ENTER, FOR_EXIT, FOR_EXEC, FOR_URING, BUFFER_OWNERS };

struct buffer {
	struct head head;
	union {
		u8 bytes[LONGEST_TEXT];
		struct {
			struct open_file file;
			u8 names[LONGEST_TEXT + 256];
		};
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, BUFFER_OWNERS);
	__type(key, u32);
	__type(value, struct buffer);
} buffers SEC(".maps");

// The running thread, for a function that cannot be given it.
INLINE struct thread *running_thread(void)
{
	return thread_of(bpf_get_current_task_btf());
}

INLINE struct buffer *buffer_for(u32 owner)
{
	return bpf_map_lookup_elem(&buffers, &owner);
}

// The bytes that the task has asked storage for so far; 0 if the kernel does not count them.
#define COUNTS_FETCHES bpf_core_field_exists(((struct task_struct *)0)->ioac.read_bytes)
INLINE u64 fetched_by(struct task_struct *task)
{
	return COUNTS_FETCHES ? GET(task, ioac.read_bytes) : 0;
}

INLINE struct head head_at(u64 time, struct thread *thread, u8 kind)
{
	return (struct head){ .time = time, .tid = thread->tid, .pid = thread->pid, .kind = kind };
}

INLINE struct head head_now(struct thread *thread, u8 kind)
{
	return head_at(bpf_ktime_get_ns(), thread, kind);
}

INLINE void send_note(struct thread *thread, u8 kind, u32 number)
{
	struct head head = head_now(thread, kind);
	head.number = number;
	send(&head, sizeof head);
}

INLINE void introduce(struct thread *thread)
{
	struct head head = head_now(thread, RECORD_ATTACHED);
	thread->state.introduced = thread->chosen || try_send(&head, sizeof head);
}

// Sends the `size` bytes after `head` as a piece of the call that the thread is in.
INLINE void send_piece(struct thread *thread, struct head *head, u8 piece, u64 size)
{
	struct call *call = &thread->state.call;
	*head = head_at(call->head.time, thread, RECORD_PIECE);
	head->detail = piece;
	head->number = call->start;
	call->head.detail |= CALL_HAS_PIECES;
	if (!try_send(head, sizeof *head + size))
		thread->state.incomplete = true;
}
