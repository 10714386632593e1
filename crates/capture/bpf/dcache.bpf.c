// Lookups in the dentry cache.
//
// The path walker's own functions are static, so each compiler inlines or renames other ones. These
// programs hook what it calls in dcache.c instead. One name can be tried there several times (without
// locks, then under the directory's lock, then again after a stale entry), so each thread keeps its
// current lookup and reports it once, when the walk moves on.
#include "base.h"
#include "dcache_records.h"

struct state {
	// The name's place in the path, which identifies the lookup; null between lookups.
	const unsigned char *spelling;
	// The name that is being looked up to make, remove or rename it, after its walk has ended.
	struct qstr *locked_name;
	struct dentry *dentry;
	u64 asked;
	// Arguments, kept from a kprobe for its kretprobe; null once that has run.
	struct qstr *lockless_search_name, *counted_search_name, *allocated_name;
	struct lookup record;
	char name[SHORT_NAME];
	u32 name_size;
};

#include "follow.h"

struct nameidata {
	struct qstr last;
} KERNEL;

struct task_struct___walker {
	struct nameidata *nameidata;
} KERNEL;

struct hlist_bl_node {
	struct hlist_bl_node **pprev;
} KERNEL;

struct dentry___hashed {
	struct hlist_bl_node d_hash;
} KERNEL;

struct pt_regs___x86_result {
	unsigned long ax;
} KERNEL;

SETTING bool only_count = false;

// CPUs share a place as they share a ring. The reader maps it, for the reason given in ring.h.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MOST_RINGS);
	__type(key, u32);
	__type(value, struct totals);
} totals SEC(".maps");

INLINE void on_spawn(struct thread *parent, struct thread *child, struct task_struct *task, u64 flags) {}
INLINE void on_exec(struct thread *thread, struct task_struct *task, u32 former) {}
INLINE void on_exit(struct thread *thread, struct task_struct *task) {}

INLINE bool is_error(void *pointer)
{
	return (u64)pointer >= (u64)-4095;
}

INLINE void add_to_totals(struct lookup *record)
{
	u32 place = bpf_get_smp_processor_id() & ring_mask;
	struct totals *sum = bpf_map_lookup_elem(&totals, &place);
	if (!sum)
		return;
	__sync_fetch_and_add(&sum->references, 1);
	if (record->slow)
		__sync_fetch_and_add(&sum->slow, 1);
	if (record->result == RESULT_MISS)
		__sync_fetch_and_add(&sum->misses, 1);
	if (record->result == RESULT_NEGATIVE_HIT)
		__sync_fetch_and_add(&sum->negative_hits, 1);
}

INLINE void stamp(struct lookup *record, struct thread *thread)
{
	record->tid = thread->tid;
	record->pid = thread->pid;
	record->time = bpf_ktime_get_ns();
}

// Reports the current lookup. One without a result was given up, and the kernel walks again.
INLINE void finish(struct thread *thread)
{
	struct state *state = &thread->state;
	struct lookup *record = &state->record;
	bool reported = state->spelling && record->result != RESULT_NONE;
	state->spelling = 0;
	if (!reported)
		return;
	if (only_count)
		return add_to_totals(record);
	bpf_get_current_comm(record->comm, sizeof record->comm);
	stamp(record, thread);
	record->duration = record->result == RESULT_MISS ? record->time - state->asked : 0;
	u64 size = state->name_size;
	OPAQUE(size);
	if (size <= SHORT_NAME)
		send(record, sizeof *record + size);
}

INLINE void send_long_name(struct thread *thread, const unsigned char *spelling)
{
	void *ring = this_ring();
	struct lookup *record = ring ? bpf_ringbuf_reserve(ring, sizeof *record + LONG_NAME, 0) : 0;
	if (!record)
		return;
	bpf_probe_read_kernel_str(record + 1, LONG_NAME, spelling);
	record->result = RESULT_LONG_NAME;
	stamp(record, thread);
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

// The name is copied now: if it is part of a link's target, it may be freed before the lookup ends.
INLINE void begin(struct thread *thread, const unsigned char *spelling)
{
	struct state *state = &thread->state;
	state->spelling = spelling;
	state->record.slow = false;
	if (only_count)
		return;
	long size = bpf_probe_read_kernel_str(state->name, SHORT_NAME, spelling);
	state->name_size = size > 0 ? size : 0;
	if (size == SHORT_NAME)
		send_long_name(thread, spelling);
}

// Whether the name is one of the program's path, not one that a file system looks up for itself,
// as overlayfs does in each layer.
INLINE bool is_walked(struct thread *thread, struct qstr *name)
{
	struct task_struct___walker *task = (void *)bpf_get_current_task_btf();
	// Through memory, so that the verifier compares plain numbers.
	u64 walk = kernel_word(&task->nameidata);
	return (u64)name == walk + bpf_core_field_offset(((struct nameidata *)0)->last) ||
	       (name && name == thread->state.locked_name);
}

INLINE void note(struct state *state, struct dentry *dentry)
{
	state->dentry = dentry;
	if (!dentry || is_error(dentry))
		state->record.result = RESULT_NONE;
	else
		state->record.result = BPF_CORE_READ(dentry, d_inode) ? RESULT_HIT : RESULT_NEGATIVE_HIT;
}

INLINE void on_search(struct thread *thread, struct qstr *name, struct dentry *found, bool slow)
{
	struct state *state = &thread->state;
	if (!is_walked(thread, name))
		return;
	const unsigned char *spelling = BPF_CORE_READ(name, name);
	if (spelling != state->spelling) {
		finish(thread);
		begin(thread, spelling);
	}
	state->record.slow |= slow;
	note(state, found);
	if (name == state->locked_name && !only_count)
		state->asked = bpf_ktime_get_ns();
}

// __d_lookup_rcu returns.
INLINE void on_lockless_search(struct thread *thread, struct qstr *name, struct dentry *found)
{
	on_search(thread, name, found, false);
}

// __d_lookup returns.
INLINE void on_counted_search(struct thread *thread, struct qstr *name, struct dentry *found)
{
	on_search(thread, name, found, true);
}

// d_alloc_parallel returns: with a new entry that is not hashed yet, for the file system to fill
// in, or with one that another thread has just filled in.
INLINE void on_allocated(struct thread *thread, struct qstr *name, struct dentry *dentry)
{
	struct state *state = &thread->state;
	if (!state->spelling || !is_walked(thread, name))
		return;
	state->record.slow = true;
	note(state, dentry);
	if (!is_error(dentry) && !BPF_CORE_READ((struct dentry___hashed *)dentry, d_hash.pprev)) {
		state->record.result = RESULT_MISS;
		state->asked = bpf_ktime_get_ns();
	}
}

// The file system has answered for this entry.
INLINE void on_answered(struct thread *thread, struct dentry *dentry)
{
	if (dentry == thread->state.dentry && thread->state.record.result == RESULT_MISS)
		finish(thread);
}

// The kernel has only so many kretprobes of one function pending, and drops the others uncounted.
INLINE void keep_name(struct qstr **kept, struct qstr *name)
{
	if (*kept)
		count_lost();
	*kept = name;
}

INLINE struct qstr *take_name(struct qstr **kept)
{
	struct qstr *name = *kept;
	*kept = 0;
	return name;
}

INLINE void on_walk_end(struct thread *thread, void *unused)
{
	keep_name(&thread->state.lockless_search_name, 0);
	keep_name(&thread->state.counted_search_name, 0);
	finish(thread);
}

INLINE void on_locked_lookup(struct thread *thread, struct qstr *name)
{
	finish(thread);
	thread->state.locked_name = name;
}

// Any entry but the one that was in the cache has come from the file system.
INLINE void on_locked_lookup_end(struct thread *thread, struct dentry *dentry)
{
	struct state *state = &thread->state;
	if (!state->dentry || (!is_error(dentry) && dentry != state->dentry))
		state->record.result = RESULT_MISS;
	state->locked_name = 0;
	finish(thread);
}

// Each hook comes as a trampoline program (fentry, fexit), and as kprobes for kernels without those.

INLINE void *first_argument(void *registers)
{
	return (void *)kernel_word(ON_X86 ? (void *)&((struct pt_regs___x86 *)registers)->di : registers);
}

INLINE void *second_argument(void *registers)
{
	return (void *)kernel_word(ON_X86 ? (void *)&((struct pt_regs___x86 *)registers)->si : registers + 8);
}

INLINE void *result(void *registers)
{
	return (void *)kernel_word(ON_X86 ? (void *)&((struct pt_regs___x86_result *)registers)->ax : registers);
}

// A trampoline's argument as a plain number, which may be stored and compared.
INLINE void *slot(u64 *arguments, u32 index)
{
	return (void *)kernel_word(arguments + index);
}

// A trampoline has the result after the arguments, of which the function has `old_arguments` in
// the kernels that cannot be asked.
INLINE void *returned(void *context, u32 old_arguments)
{
#if OLD_KERNEL
	return slot(context, old_arguments);
#else
	u64 value = 0;
	bpf_get_func_ret(context, &value);
	return (void *)value;
#endif
}

#define PROGRAM(section, name, body)                      \
	SEC(section) int name(void *context)              \
	{                                                 \
		struct thread *thread = current_thread(); \
		if (thread)                               \
			body;                             \
		return 0;                                 \
	}

// Calls on_HOOK with the function's first argument.
#define AT_ENTRY(hook)                                                         \
	PROGRAM("fentry", hook##_fentry, on_##hook(thread, slot(context, 0))) \
	PROGRAM("kprobe", hook##_kprobe, on_##hook(thread, first_argument(context)))

// Calls on_HOOK with the function's second argument and its result.
#define AT_RETURN(hook, old_arguments)                                                      \
	PROGRAM("fexit", hook##_fexit,                                                      \
		on_##hook(thread, slot(context, 1), returned(context, old_arguments)))      \
	PROGRAM("kprobe", hook##_kprobe, keep_name(&thread->state.hook##_name, second_argument(context))) \
	PROGRAM("kretprobe", hook##_kretprobe, on_##hook(thread, take_name(&thread->state.hook##_name), result(context)))

AT_RETURN(lockless_search, 3)
AT_RETURN(counted_search, 2)
AT_RETURN(allocated, 3)
AT_ENTRY(answered)
AT_ENTRY(walk_end)
AT_ENTRY(locked_lookup)
PROGRAM("fexit", locked_lookup_end_fexit, on_locked_lookup_end(thread, returned(context, 3)))
PROGRAM("kretprobe", locked_lookup_end_kretprobe, on_locked_lookup_end(thread, result(context)))
