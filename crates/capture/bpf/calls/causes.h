// Why a thread is held up in a call on storage: its kernel stack and its waker's, and its time in
// memory reclaim. src/bpf/causes turns the addresses into causes, so none reaches a tape.
//
// These programs are apart from those of waits.h, so that a kernel that refuses them still gives a
// recording. calls.bpf.c includes this last.
#pragma once
#include "waits.h"

#define S_IFDIR 0040000
// Reclaim that is quicker than this passes for the call's own work.
#define SHORTEST_RECLAIM_NS 5000

struct task_struct___causes {
	int on_cpu;
	unsigned int in_iowait : 1;
} KERNEL;

// For each row of `plans`, whether its call can wait for storage.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u8[ROWS]);
} storage_rows SEC(".maps");

INLINE bool is_storage_row(u64 row)
{
	u32 zero = 0;
	u8 *rows = bpf_map_lookup_elem(&storage_rows, &zero);
	OPAQUE(row);
	return rows && row < ROWS && rows[row];
}

// Whether the call has a descriptor, and that is a pipe, a socket or the like.
INLINE bool is_on_stream(struct call *call)
{
	u32 type = call->attributes.mode & S_IFMT;
	bool is_storage = (type == S_IFREG || type == S_IFDIR || type == S_IFBLK) && call->attributes.device != anonymous_device;
	return call->head.detail & CALL_HAS_ATTRIBUTES && !is_storage;
}

// When the task fell asleep in a call on storage; 0 if it is in no such sleep.
INLINE u64 asleep_since(struct thread *thread, struct task_struct *task)
{
	struct state *state = &thread->state;
	if (state->active) {
		bool is_wanted = state->sleeping && (state->uninterruptible || !is_on_stream(&state->call));
		return is_wanted && is_storage_row(state->call.head.small) ? state->off_since : 0;
	}
	// It has been in its call since before the recording, and perhaps asleep too.
	if (state->in_step || !thread->adopted || thread->held || !task_state(task))
		return 0;
	struct task_struct___causes *more = (void *)task;
	if (bpf_core_field_exists(more->on_cpu) && BPF_CORE_READ_BITFIELD_PROBED(more, on_cpu))
		return 0;
	return is_storage_row(row_of(task, call_number(saved_registers(task)))) ? state->off_since ?: following_since() : 0;
}

// A record of the sleep, with the sleeper's stack. The caller submits it.
INLINE struct kernel_wait *describe_sleep(struct thread *thread, struct task_struct *task, u64 since, u64 now)
{
	void *ring = this_ring();
	struct kernel_wait *wait = ring ? bpf_ringbuf_reserve(ring, sizeof *wait, 0) : 0;
	if (!wait)
		return 0;
	wait->head = head_at(now, thread, RECORD_KERNEL_WAIT);
	wait->duration = now - since;
	if (BPF_CORE_READ_BITFIELD_PROBED((struct task_struct___causes *)task, in_iowait))
		wait->head.detail |= KERNEL_WAIT_FOR_IO;
	if (task_state(task) & TASK_UNINTERRUPTIBLE)
		wait->head.detail |= KERNEL_WAIT_UNINTERRUPTIBLE;
	bpf_get_task_stack(task, wait->frames, sizeof wait->frames, 0);
	return wait;
}

// The sleeper cannot run while it is being woken, so its stack stands still.
SEC("tp_btf/sched_waking")
int explain_waking(u64 *arguments)
{
	struct task_struct *sleeper = (void *)arguments[0];
	struct thread *thread = thread_of(sleeper);
	u64 since = thread ? asleep_since(thread, sleeper) : 0;
	if (!since)
		return 0;
	// A stack is taken if the sleep spans one of the call's sampling points. So every long sleep has
	// one, short ones in proportion to their time, and a quick call none.
	u64 now = bpf_ktime_get_ns(), start = thread->state.active ? thread->state.call.start : 0;
	if (since < start || (since - start) / KERNEL_WAIT_PERIOD_NS == (now - start) / KERNEL_WAIT_PERIOD_NS)
		return 0;
	struct kernel_wait *wait = describe_sleep(thread, sleeper, since, now);
	if (!wait)
		return 0;
	struct task_struct *waker = bpf_get_current_task_btf();
	bool ends_io = wait->head.detail & KERNEL_WAIT_FOR_IO && GET(waker, flags) & PF_KTHREAD;
	if (!ends_io && GET(waker, pid) && is_on_own_stack(waker, arguments)) {
		struct task_struct *leader = GET(waker, group_leader);
		wait->head.detail |= KERNEL_WAIT_HAS_WAKER;
		wait->waker_tid = visible_id(waker);
		wait->waker_pid = visible_id(leader);
		bpf_probe_read_kernel(wait->waker_name, sizeof wait->waker_name, leader->comm);
		bpf_get_stack(arguments, wait->waker_frames, sizeof wait->waker_frames, 0);
	}
	bpf_ringbuf_submit(wait, BPF_RB_NO_WAKEUP);
	return 0;
}

// Says where the threads are whose calls hang.
SEC("iter/task")
int explain_sleepers(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread = task ? thread_of(task) : 0;
	u64 since = thread ? asleep_since(thread, task) : 0, now = bpf_ktime_get_ns();
	if (!since || now - since < KERNEL_WAIT_PERIOD_NS)
		return 0;
	struct kernel_wait *wait = describe_sleep(thread, task, since, now);
	if (!wait)
		return 0;
	wait->head.detail |= KERNEL_WAIT_UNFINISHED;
	// If it has run meanwhile, its stack may have been changing.
	if (asleep_since(thread, task) == since)
		bpf_ringbuf_submit(wait, BPF_RB_NO_WAKEUP);
	else
		bpf_ringbuf_discard(wait, BPF_RB_NO_WAKEUP);
	return 0;
}

// Reclaim mostly runs on the CPU, where no stack is taken.
INLINE int begin_reclaim(void)
{
	struct thread *thread = thread_of(bpf_get_current_task_btf());
	if (thread)
		thread->state.reclaims_since = bpf_ktime_get_ns();
	return 0;
}

INLINE int end_reclaim(void)
{
	struct thread *thread = thread_of(bpf_get_current_task_btf());
	if (!thread)
		return 0;
	struct state *state = &thread->state;
	u64 now = bpf_ktime_get_ns(), since = state->reclaims_since;
	state->reclaims_since = 0;
	if (!state->active || since < state->call.start || now - since < SHORTEST_RECLAIM_NS)
		return 0;
	struct {
		struct head head;
		u64 duration;
	} wait = { head_at(now, thread, RECORD_KERNEL_WAIT), now - since };
	wait.head.detail = KERNEL_WAIT_RECLAIM;
	try_send(&wait, sizeof wait);
	return 0;
}

#define RECLAIM(tracepoint)                                                                       \
	SEC("tp_btf/" #tracepoint "_begin") int explain_##tracepoint##_begin(u64 *arguments)      \
	{                                                                                         \
		return begin_reclaim();                                                           \
	}                                                                                         \
	SEC("tp_btf/" #tracepoint "_end") int explain_##tracepoint##_end(u64 *arguments)          \
	{                                                                                         \
		return end_reclaim();                                                             \
	}

RECLAIM(mm_vmscan_direct_reclaim)
RECLAIM(mm_vmscan_memcg_reclaim)
