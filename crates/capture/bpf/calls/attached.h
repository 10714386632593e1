// A process that enters the traced cgroup. It is described here and now: by the time the reader
// could look in /proc, the process may have moved on, or be gone.
#pragma once
#include "faults.h"

struct described {
	u64 pid, files;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1024);
	__type(key, struct described);
	__type(value, u32);
} described_processes SEC(".maps");

// Tells of the thread's cgroup at its first call, and at the first after each move.
INLINE void note_cgroup(struct thread *thread)
{
	// A move gives the task another set of cgroups, which takes no helper to see.
	struct task_struct *task = bpf_get_current_task_btf();
	u64 set = bpf_core_field_exists(task->cgroups) ? (u64)GET(task, cgroups) : 0;
	if (set == thread->state.cgroup_set)
		return;
	u32 id = bpf_get_current_cgroup_id();
	if (id == thread->state.cgroup) {
		thread->state.cgroup_set = set;
		return;
	}
	struct head head = head_now(thread, RECORD_CGROUP);
	head.number = id;
	head.detail = thread->state.cgroup != 0;
	if (try_send(&head, sizeof head))
		thread->state.cgroup = id;
}

INLINE void send_name(struct thread *thread, const char *text)
{
	struct name name = { head_now(thread, RECORD_NAME) };
	bpf_probe_read_kernel_str(name.text, sizeof name.text, text);
	send(&name, sizeof name);
}

struct bringing {};

STEP(send_brought_file, struct bringing)
{
	u32 fd = index;
	struct task_struct *task = bpf_get_current_task_btf();
	struct file *file = file_of(task, fd);
	struct thread *thread = file ? thread_of(task) : 0;
	if (!thread)
		return 0;
	struct head head = head_at(0, thread, RECORD_FILE);
	u64 *closing = (void *)kernel_word(&GET(task, files, fdt)->close_on_exec);
	head.detail = FILE_BROUGHT;
	head.number = kernel_word(closing + fd / 64) >> fd % 64 & 1;
	send_file(FOR_ENTER, head, file, fd, address_of(file));
	return 0;
}

static __noinline void describe_attached(struct thread *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct described key = { thread->pid, kernel_word(&task->files) };
	struct buffer *buffer = buffer_for(FOR_ENTER);
	if (!buffer)
		return;
	bool is_first = bpf_map_update_elem(&described_processes, &key, &thread->tid, BPF_NOEXIST) == 0;
	buffer->head = head_now(thread, RECORD_ATTACHED);
	buffer->head.detail = is_first ? ATTACHED_DESCRIBED : ATTACHED_SIBLING;
	thread->state.introduced = true;
	send(buffer, sizeof buffer->head);
	send_name(thread, task->comm);
	if (!is_first)
		return;

	u64 size = within_buffer(describe_path(FOR_ENTER, address_of(&GET(task, fs)->pwd), 0));
	buffer->head = head_now(thread, RECORD_FILE);
	buffer->head.detail = FILE_DIRECTORY;
	buffer->file.links = 1;
	send(buffer, sizeof buffer->head + size);
	struct bringing bringing = {};
	LOOP(send_brought_file, GET(task, files, fdt, max_fds), 1 << 16, &bringing);
	if (traces_faults)
		send_mappings(FOR_ENTER);
}
