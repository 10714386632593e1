// Whom a request is for. A kernel thread queues the writeback of pages and the journal, so the
// processes that dirty pages and inodes on the traced disks are noted as they do.
//
// block.bpf.c includes this after its map `disks`. src/block/owners.rs is the reader's side.
#pragma once

#define PF_WQ_WORKER 0x20
// How often the reader hears of a process that keeps dirtying, and of one that only queues.
#define DIRTYING_NEWS_NS 5000000
#define QUEUEING_NEWS_NS 1000000000

// The process that last dirtied a page of each file, by the address of its struct address_space.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, u64);
	__type(value, u32);
} dirtiers SEC(".maps");

struct user_key {
	u32 process, disk;
};

// What the reader was last told of each process on each disk, and the `dirtyings` since.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, struct user_key);
	__type(value, struct disk_user);
} disk_users SEC(".maps");

INLINE bool is_kernel_thread(struct task_struct *task)
{
	return GET(task, flags) & PF_KTHREAD;
}

// Tells the reader of the task's process, if there is news. Gives its id, or 0 if it has none.
static __noinline u32 note_user(struct task_struct *task, u64 cgroup, u32 disk, u32 dirtyings)
{
	struct task_struct *leader = GET(task, group_leader);
	struct user_key key = { GET(task, tgid), disk };
	struct disk_user user = { bpf_ktime_get_ns(), cgroup, .disk = disk, .dirtyings = dirtyings };
	bpf_probe_read_kernel(user.name, sizeof user.name, leader->comm);
	struct disk_user *told = bpf_map_lookup_elem(&disk_users, &key);
	if (told) {
		u64 *name = (void *)user.name, *told_name = (void *)told->name;
		bool is_same = told->cgroup == user.cgroup && name[0] == told_name[0] && name[1] == told_name[1];
		user.dirtyings = told->dirtyings += dirtyings;
		if (is_same && user.time - told->time < (user.dirtyings ? DIRTYING_NEWS_NS : QUEUEING_NEWS_NS))
			return told->pid;
	}
	user.pid = visible_id(leader);
	if (!user.pid || try_send(&user, sizeof user)) {
		user.dirtyings = 0;
		bpf_map_update_elem(&disk_users, &key, &user, BPF_ANY);
	}
	return user.pid;
}

INLINE u32 note_running_user(u32 disk, u32 dirtyings)
{
	return note_user(bpf_get_current_task_btf(), bpf_get_current_cgroup_id(), disk, dirtyings);
}

// The running process has dirtied something on this disk: a page of `mapping`, or else an inode.
static __noinline void note_dirtier(u32 disk, u64 mapping)
{
	if (!bpf_map_lookup_elem(&disks, &disk))
		return;
	u32 pid = note_running_user(disk, 1), *last = bpf_map_lookup_elem(&dirtiers, &mapping);
	if (last)
		*last = pid;
	else if (mapping)
		bpf_map_update_elem(&dirtiers, &mapping, &pid, BPF_ANY);
}

INLINE u32 dirtier_of(u64 mapping)
{
	u32 *pid = bpf_map_lookup_elem(&dirtiers, &mapping);
	return pid ? *pid : 0;
}

struct xarray {
	u32 xa_flags;
} KERNEL;

struct address_space___pages {
	struct xarray i_pages;
} KERNEL;

// Whether a file has pages that are dirty or being written. Those marks are the highest of the flags.
INLINE bool has_unwritten_pages(u64 mapping)
{
	return BPF_CORE_READ((struct address_space___pages *)mapping, i_pages.xa_flags) >> 16;
}

struct worker {
	char desc[24];
} KERNEL;

struct kthread {
	void *data;
} KERNEL;

struct task_struct___worker {
	void *worker_private;
	// It stood in for the former before Linux 5.17.
	int *set_child_tid;
} KERNEL;

// Whether the task works for the queue that passes on the bios which a cgroup's io.max held back.
INLINE bool ends_throttling(struct task_struct *task)
{
	if (!(GET(task, flags) & PF_WQ_WORKER))
		return false;
	struct task_struct___worker *more = (void *)task;
	struct kthread *thread = bpf_core_field_exists(more->worker_private) ? BPF_CORE_READ(more, worker_private) : (void *)BPF_CORE_READ(more, set_child_tid);
	struct worker *worker = BPF_CORE_READ(thread, data);
	return kernel_word(worker->desc) == 0x646c746f7268746bull; // "kthrotld"
}
