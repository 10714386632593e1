// Follows each process that takes a name which matches the target's pattern, from that moment on.
// It is a part of follow.h.
#pragma once

struct linux_binprm___follow {
	const char *filename;
} KERNEL;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct name_pattern);
} name_pattern SEC(".maps");

// Whether the last name of a path of at most `size` bytes matches. Bit N of `states` says that the
// pattern's first N elements can match the bytes so far.
INLINE bool matches_pattern(const u8 *path, u32 size)
{
	u32 zero = 0;
	struct name_pattern *pattern = bpf_map_lookup_elem(&name_pattern, &zero);
	if (!pattern)
		return false;
	u64 states = 1;
#pragma nounroll
	for (u32 i = 0; i < size && path[i]; i++)
		states = path[i] == '/' ? 1 : (states & pattern->advancing[path[i]]) << 1 | (states & pattern->stars);
	return states & pattern->accepting;
}

INLINE void follow_if_named(const char *name, u8 *buffer, u32 size)
{
	struct task_struct *task = bpf_get_current_task_btf();
	if (!following_since() || GET(task, flags) & (PF_KTHREAD | PF_EXITING) || thread_of(task))
		return;
	long length = bpf_probe_read_kernel_str(buffer, size, name);
	if (length <= 0 || length == size || !matches_pattern(buffer, size))
		return;
	u32 pid = visible_id(task);
	if (pid && pid != own_pid)
		follow(task, pid, pid);
}

// The kernel gives a process the first 15 bytes of its program's name here too.
SEC("tp_btf/task_rename")
int follow_renamed(u64 *arguments)
{
	u8 name[24] = {};
	u64 ids = bpf_get_current_pid_tgid();
	if (arguments[0] == bpf_get_current_task() && ids >> 32 == (u32)ids)
		follow_if_named((void *)arguments[1], name, sizeof name);
	return 0;
}

// This sees the whole name.
SEC("tp_btf/sched_process_exec")
int follow_executed(u64 *arguments)
{
	u8 path[256] = {};
	struct linux_binprm___follow *program = (void *)arguments[2];
	follow_if_named(BPF_CORE_READ(program, filename), path, sizeof path);
	return 0;
}
