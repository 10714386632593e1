// Whether a thread is in the target's cgroup, also after that has been removed and made again under
// the same path, as it is when a service or a container restarts.
#pragma once
#include "ring.h"

struct kernfs_node___follow {
	const char *name;
	u64 id;
} KERNEL;

struct cgroup_root___follow {
	int hierarchy_id;
} KERNEL;

struct cgroup_subsys_state___follow {
	struct cgroup___follow *cgroup;
	struct cgroup_subsys_state___follow *parent;
} KERNEL;

struct cgroup___follow {
	struct cgroup_subsys_state___follow self;
	struct kernfs_node___follow *kn;
	struct cgroup_root___follow *root;
} KERNEL;

// The cgroup as it was when the recording began.
struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, 4);
} cgroup SEC(".maps");

// The names on its path.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MOST_CGROUP_STEPS);
	__type(key, struct cgroup_step);
	__type(value, u32);
} cgroup_steps SEC(".maps");

// By id, the cgroups on that path, each with its distance from the path's end. The cgroup that is
// made again at the end, and those that are made below it, have the distance 0.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, u64);
	__type(value, u32);
} cgroup_distances SEC(".maps");

// Until then, the other tasks on the machine are spared a lookup in each call.
bool cgroup_is_remade;

INLINE bool is_in_cgroup(void)
{
	if (bpf_current_task_under_cgroup(&cgroup, 0) == 1)
		return true;
	if (!cgroup_is_remade)
		return false;
	u64 id = bpf_get_current_cgroup_id();
	u32 *distance = bpf_map_lookup_elem(&cgroup_distances, &id);
	return distance && *distance == 0;
}

// 0 for a cgroup of version 1, whose hierarchies each count their own ids.
INLINE u64 id_of_cgroup(struct cgroup___follow *group)
{
	return BPF_CORE_READ(group, root, hierarchy_id) ? 0 : BPF_CORE_READ(group, kn, id);
}

SEC("tp_btf/cgroup_mkdir")
int follow_made_cgroup(u64 *arguments)
{
	struct cgroup___follow *made = (void *)arguments[0];
	u64 id = id_of_cgroup(made), parent = id_of_cgroup(BPF_CORE_READ(made, self.parent, cgroup));
	u32 *above = bpf_map_lookup_elem(&cgroup_distances, &parent);
	if (!above)
		return 0;
	struct cgroup_step step = { .distance = *above };
	if (step.distance) {
		step.distance--;
		bpf_probe_read_kernel_str(step.name, sizeof step.name, BPF_CORE_READ(made, kn, name));
		if (!bpf_map_lookup_elem(&cgroup_steps, &step))
			return 0;
	}
	if (bpf_map_update_elem(&cgroup_distances, &id, &step.distance, BPF_ANY))
		count_lost();
	cgroup_is_remade = true;
	return 0;
}

SEC("tp_btf/cgroup_rmdir")
int follow_removed_cgroup(u64 *arguments)
{
	u64 id = id_of_cgroup((void *)arguments[0]);
	bpf_map_delete_elem(&cgroup_distances, &id);
	return 0;
}
