// Following the target: which threads are traced, and each one's state.
//
// Before including this, define `struct state`, your own data for each thread (zero at first, and
// under 2 KiB). After it, define the three on_* functions. Then call current_thread().
#pragma once
#include "compat.h"
#include "follow_cgroup.h"
#include "loop.h"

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

// thread_of gives the state of a task that is followed already. It never allocates, so the scheduler
// may call it. new_thread_of makes the state if there is none.
#if OLD_KERNEL

// The key is the task's address. The loader sets the size.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct thread);
} thread_table SEC(".maps");

struct thread blank_thread;

INLINE struct thread *thread_of(struct task_struct *task)
{
	return bpf_map_lookup_elem(&thread_table, &task);
}

INLINE struct thread *new_thread_of(struct task_struct *task)
{
	bpf_map_update_elem(&thread_table, &task, &blank_thread, BPF_NOEXIST);
	return thread_of(task);
}

SEC("tp_btf/sched_process_free")
int follow_free(u64 *arguments)
{
	u64 task = arguments[0];
	bpf_map_delete_elem(&thread_table, &task);
	return 0;
}

#else

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

INLINE struct thread *thread_of(struct task_struct *task)
{
	return task->bpf_storage ? bpf_task_storage_get(&threads, task, 0, 0) : 0;
}

INLINE struct thread *new_thread_of(struct task_struct *task)
{
	return bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

#endif

// The ids of the processes, or single threads, for adopt_chosen.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 65536);
	__type(key, u32);
	__type(value, u32);
} chosen SEC(".maps");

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

INLINE struct thread *follow(struct task_struct *task, u32 tid, u32 pid)
{
	struct thread *thread = new_thread_of(task);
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
	if (scope == SCOPE_CGROUP && !is_in_cgroup())
		return 0;
	// A process that renames itself can have other threads already.
	if (scope == SCOPE_NAMED && !thread && !thread_of(GET(task, group_leader)))
		return 0;
	if (thread || GET(task, flags) & (PF_KTHREAD | PF_EXITING))
		return thread;
	u32 pid = following_since() ? visible_id(GET(task, group_leader)) : 0;
	return pid && pid != own_pid ? follow(task, visible_id(task), pid) : 0;
}

#include "follow_name.h"

SEC("iter/task")
int adopt_chosen(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	if (!task || GET(task, flags) & (PF_KTHREAD | PF_EXITING) || thread_of(task))
		return 0;
	u32 tid = visible_id(task), pid = visible_id(GET(task, group_leader));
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

INLINE void spawned(struct thread *parent, struct task_struct *task, u64 flags)
{
	struct thread *child = follow(task, visible_id(task), visible_id(GET(task, group_leader)));
	if (child)
		on_spawn(parent, child, task, flags);
}

SEC("tp_btf/task_newtask")
int follow_spawn(u64 *arguments)
{
	struct thread *parent = current_thread();
	if (parent)
		spawned(parent, (void *)arguments[0], arguments[1]);
	return 0;
}

struct trace_event_raw_task_newtask {
	int pid;
	u64 clone_flags;
} KERNEL;

PERF_TWIN(follow_spawn, struct trace_event_raw_task_newtask)
{
	struct thread *parent = current_thread();
	struct task_struct *task = parent ? task_from_pid(record->pid) : 0;
	if (!task)
		return;
	spawned(parent, task, record->clone_flags);
	task_release(task);
}

static __noinline void executed(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (!thread)
		return;
	u32 former = thread->tid;
	thread->tid = thread->pid;
	thread->held = false;
	on_exec(thread, task, former);
}

SEC("tp_btf/sched_process_exec")
int follow_exec(u64 *arguments)
{
	executed();
	return 0;
}

PERF_TWIN(follow_exec, void)
{
	executed();
}

static __noinline void exited(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (!thread)
		return;
	on_exit(thread, task);
	thread->exited = true;
	count(COUNTER_LIVING, -1);
}

SEC("tp_btf/sched_process_exit")
int follow_exit(u64 *arguments)
{
	exited();
	return 0;
}

PERF_TWIN(follow_exit, void)
{
	exited();
}
