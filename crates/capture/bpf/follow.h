// Following the target: which threads are traced, and each one's state.
//
// Before including this, define `struct state`, your own data for each thread (zero at first, and
// under 2 KiB). After it, define the three on_* functions. Then call current_thread().
#pragma once
#include "kernel.h"
#include "ring.h"

struct thread {
	// As the recorder's PID namespace numbers them.
	u32 tid;
	u32 pid;
	// The launched command, until it calls execve: what it does is still the recorder's doing.
	// Clear it earlier than the end of that call if you can tell.
	bool held;
	// Whether it was running when it was first followed, and whether that was for its id.
	bool adopted;
	bool chosen;
	bool exited;
	struct state state;
};

// `parent` made `child`, which has not run yet.
INLINE void on_spawn(struct thread *parent, struct thread *child, struct task_struct *task, u64 flags);
// The thread has a new program, and had the id `former`.
INLINE void on_exec(struct thread *thread, struct task_struct *task, u32 former);
INLINE void on_exit(struct thread *thread, struct task_struct *task);

SETTING u32 scope = SCOPE_CHOSEN;
SETTING u32 own_namespace = 0;
SETTING u32 own_pid = 0;

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

// The ids of the processes, or single threads, for adopt_chosen.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 65536);
	__type(key, u32);
	__type(value, u32);
} chosen SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, 4);
} cgroup SEC(".maps");

INLINE struct upid *id_at_level(struct pid *pid, u32 level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

// The task's id in the recorder's PID namespace; 0 if it has none there.
static __noinline u32 visible_id(struct task_struct *task)
{
	struct pid *pid = (void *)kernel_word(&task->thread_pid);
	u32 deepest = BPF_CORE_READ(pid, level);
	for (u32 level = 0; level <= deepest && level < 8; level++) {
		struct upid *id = id_at_level(pid, level);
		if (BPF_CORE_READ(id, ns, ns.inum) == own_namespace)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

// The state of a task that is followed already. It never allocates, so the scheduler may call it.
INLINE struct thread *thread_of(struct task_struct *task)
{
	return task->bpf_storage ? bpf_task_storage_get(&threads, task, 0, 0) : 0;
}

INLINE struct thread *follow(struct task_struct *task, u32 tid, u32 pid)
{
	struct thread *thread = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!thread) {
		count_lost();
	} else if (!thread->tid) {
		thread->tid = tid;
		thread->pid = pid;
		count(COUNTER_LIVING, 1);
	}
	return thread;
}

INLINE u64 following_since(void)
{
	u32 counter = COUNTER_BEGUN;
	u64 *time = bpf_map_lookup_elem(&counters, &counter);
	return time ? *time : 0;
}

// The running thread, if it is part of the target.
INLINE struct thread *current_thread(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (scope == SCOPE_CHOSEN || (thread && thread->chosen))
		return thread;
	if (scope == SCOPE_CGROUP && bpf_current_task_under_cgroup(&cgroup, 0) != 1)
		return 0;
	if (thread || task->flags & (PF_KTHREAD | PF_EXITING))
		return thread;
	u32 pid = following_since() ? visible_id(task->group_leader) : 0;
	return pid && pid != own_pid ? follow(task, visible_id(task), pid) : 0;
}

SEC("iter/task")
int adopt_chosen(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	if (!task || task->flags & (PF_KTHREAD | PF_EXITING) || thread_of(task))
		return 0;
	u32 tid = visible_id(task), pid = visible_id(task->group_leader);
	u32 *how = bpf_map_lookup_elem(&chosen, &pid) ?: bpf_map_lookup_elem(&chosen, &tid);
	if (!how)
		return 0;
	struct thread *thread = follow(task, tid, pid);
	if (thread) {
		thread->adopted = true;
		thread->chosen = *how != CHOSEN_MEMBER;
		thread->held = *how == CHOSEN_HELD;
		count(COUNTER_ADOPTED, 1);
	}
	return 0;
}

SEC("tp_btf/task_newtask")
int follow_spawn(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct thread *parent = current_thread();
	if (!parent)
		return 0;
	struct thread *child = follow(task, visible_id(task), visible_id(task->group_leader));
	if (child)
		on_spawn(parent, child, task, arguments[1]);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int follow_exec(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (!thread)
		return 0;
	u32 former = thread->tid;
	thread->tid = thread->pid;
	thread->held = false;
	on_exec(thread, task, former);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int follow_exit(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (!thread)
		return 0;
	on_exit(thread, task);
	thread->exited = true;
	count(COUNTER_LIVING, -1);
	return 0;
}
