// User stacks: the registers and the top of the stack as a call returns, and the process's code.
// The reader unwinds them (src/bpf/stacks). A process can be gone by then, so its mappings are sent
// from here, before its first stack.
#pragma once
#include "../stacks_records.h"
#include "faults.h"

#define VM_EXEC 4
#define PROT_EXEC 4
#define S_IFDIR 0040000
#define OVERLAYFS_MAGIC 0x794c7630
#define BPF_RB_AVAIL_DATA 0
#define BPF_RB_RING_SIZE 1
// How much is copied of a stack whose end is far off, or is not known, as a goroutine's.
#define CHUNKS_OF_ENDLESS 32
// The least period while a ring is filling up.
#define CROWDED_PERIOD 1000000

SETTING bool takes_stacks = false;
SETTING u8 stack_rules[ROW_I386] = {};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64[PACE_WORDS]);
} stack_pace SEC(".maps");

// The processes whose code the reader has. One that drops out is listed again.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, u32);
	__type(value, struct life);
} code_listed SEC(".maps");

struct backing_file {
	struct path user_path;
} KERNEL;

struct timespec64 {
	long tv_nsec;
} KERNEL;

// Linux 6.7 and 6.11 each renamed the time.
struct inode___time {
	struct timespec64 i_mtime;
	struct timespec64 __i_mtime;
	u32 i_mtime_nsec;
} KERNEL;

typedef struct {
	u32 val;
} kuid_t;

struct cred___owner {
	kuid_t fsuid;
} KERNEL;

struct mnt_namespace___id {
	struct ns_common ns;
} KERNEL;

struct nsproxy___mounts {
	struct mnt_namespace___id *mnt_ns;
} KERNEL;

struct mm_struct___stack {
	unsigned long start_stack;
} KERNEL;

struct thread_struct___tls {
	unsigned long fsbase; // x86
	struct {
		unsigned long tp_value;
	} uw; // arm64
} KERNEL;

struct task_struct___stack {
	u64 start_time;
	u64 self_exec_id;
	struct task_struct___stack *group_leader;
	struct mm_struct___stack *mm;
	struct cred___owner *cred;
	struct nsproxy___mounts *nsproxy;
	struct thread_struct___tls thread;
} KERNEL;

struct pt_regs___x86_stack {
	unsigned long ip, sp, bp;
} KERNEL;

struct pt_regs___arm64_stack {
	u64 regs[31];
	u64 sp, pc;
} KERNEL;

INLINE struct life running_life(void)
{
	struct task_struct___stack *task = (void *)bpf_get_current_task();
	return (struct life){ BPF_CORE_READ(task, group_leader, start_time), BPF_CORE_READ(task, self_exec_id) };
}

// What `struct buffer` holds while a mapping is described.
struct code_buffer {
	struct code code;
	u8 names[LONGEST_TEXT / 2 + 256];
};

struct code_path {
	u64 dentry;
	u64 length;
};

STEP(add_code_name, struct code_path)
{
	struct code_buffer *buffer = (void *)buffer_for(FOR_EXIT);
	struct dentry *dentry = (void *)context->dentry;
	u64 parent = (u64)BPF_CORE_READ(dentry, d_parent), length = context->length;
	OPAQUE(length);
	// A memory file has a name, and is its own parent.
	if (!buffer || length >= LONGEST_TEXT / 2 || (parent == context->dentry && index > 0))
		return 1;
	long copied = bpf_probe_read_kernel_str(buffer->names + length, 256, BPF_CORE_READ(dentry, d_name.name));
	if (copied <= 0)
		return 1;
	// Read back, so that the verifier has one state for each step, and not one for each length.
	length += copied;
	context->length = kernel_word(&length);
	context->dentry = parent;
	return 0;
}

INLINE u32 version_of(struct inode___time *inode)
{
	if (bpf_core_field_exists(inode->i_mtime_nsec))
		return BPF_CORE_READ(inode, i_mtime_nsec);
	if (bpf_core_field_exists(inode->__i_mtime))
		return BPF_CORE_READ(inode, __i_mtime.tv_nsec);
	return bpf_core_field_exists(inode->i_mtime) ? BPF_CORE_READ(inode, i_mtime.tv_nsec) : 0;
}

// Since Linux 6.7, a mapping of a file of overlayfs has the file beneath, and this holds the path
// that was opened. The flag that tells so has moved between releases, so the path has to prove it.
INLINE struct dentry *overlay_dentry(struct backing_file *file)
{
	if (OLD_KERNEL || !bpf_core_field_exists(file->user_path))
		return 0;
	struct dentry *dentry = BPF_CORE_READ(file, user_path.dentry);
	struct vfsmount *mount = BPF_CORE_READ(file, user_path.mnt);
	struct super_block *files = BPF_CORE_READ(dentry, d_inode, i_sb);
	bool is_overlay = BPF_CORE_READ(files, s_magic) == OVERLAYFS_MAGIC;
	return is_overlay && BPF_CORE_READ(mount, mnt_root, d_inode, i_sb) == files ? dentry : 0;
}

// Sends a mapping and the dentry of its file, given by their kernel addresses. Gives 1 if the ring
// had no room.
__noinline int send_code_file(u64 address, u64 file, u32 is_overlay)
{
	if (!takes_stacks)
		return 0;
	struct vm_area_struct *mapping = (void *)address;
	struct dentry *dentry = (void *)file;
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	struct code_path path = { (u64)dentry, kernel_word(0) };
	struct thread *thread = running_thread();
	struct code *code = (void *)buffer_for(FOR_EXIT);
	if (!inode || !thread || !code)
		return 0;
	code->head = head_at(thread->state.call.head.time, thread, RECORD_CODE);
	code->head.detail = is_overlay;
	code->life = running_life();
	code->start = BPF_CORE_READ(mapping, vm_start);
	code->end = BPF_CORE_READ(mapping, vm_end);
	code->first_page = BPF_CORE_READ(mapping, vm_pgoff);
	code->inode = BPF_CORE_READ(inode, i_ino);
	code->size = BPF_CORE_READ(inode, i_size);
	code->device = BPF_CORE_READ(inode, i_sb, s_dev);
	code->version = version_of((void *)inode);
	LOOP(add_code_name, 128, 128, &path);
	u64 size = sizeof *code + path.length;
	OPAQUE(size);
	return size <= sizeof(struct code_buffer) && !try_send(code, size);
}

// The same for any mapping, if it is a file's code.
INLINE bool fails_to_send_code(struct vm_area_struct *mapping)
{
	if (!(BPF_CORE_READ(mapping, vm_flags) & VM_EXEC))
		return false;
	struct file *file = BPF_CORE_READ(mapping, vm_file);
	if (send_code_file((u64)mapping, (u64)BPF_CORE_READ(file, f_path.dentry), false))
		return true;
	struct dentry *overlay = overlay_dentry((void *)file);
	return overlay && send_code_file((u64)mapping, (u64)overlay, true);
}

struct code_listing {
	u64 address;
	u64 has_failed;
};

STEP(list_code_at, struct code_listing)
{
	struct range range;
	struct vm_area_struct *mapping = mapping_at(bpf_get_current_task_btf(), context->address, &range);
	if (mapping && fails_to_send_code(mapping)) {
		context->has_failed = true;
		return 1;
	}
	context->address = range.last + 1;
	return context->address == 0;
}

__noinline int list_code_once(u32 pid)
{
	if (!takes_stacks)
		return 0;
	struct life life = running_life(), *listed = bpf_map_lookup_elem(&code_listed, &pid);
	if (listed && listed->started == life.started && listed->execs == life.execs)
		return 0;
	struct code_listing listing = { kernel_word(0), kernel_word(0) };
	LOOP(list_code_at, 1 << 16, 1 << 16, &listing);
	if (!listing.has_failed)
		bpf_map_update_elem(&code_listed, &pid, &life, BPF_ANY);
	return 0;
}

// Tells of the code that an mmap has put at `address`.
__noinline int add_code(u32 pid, u64 address)
{
	struct range range;
	if (takes_stacks && fails_to_send_code(mapping_at(bpf_get_current_task_btf(), address, &range)))
		bpf_map_delete_elem(&code_listed, &pid);
	return 0;
}

struct stack_copying {
	u64 base;
	u64 time;
	u32 tid, pid;
};

// A page that the thread has never touched cannot be read, and holds nothing.
STEP(send_stack_chunk, struct stack_copying)
{
	void *ring = this_ring();
	struct stack_chunk *chunk = ring ? bpf_ringbuf_reserve(ring, sizeof *chunk, 0) : 0;
	if (!chunk)
		return 1;
	chunk->head = (struct head){ context->time, context->tid, context->pid, RECORD_STACK_CHUNK, .number = index };
	if (bpf_probe_read_user(chunk->bytes, STACK_CHUNK, (void *)context->base + (u64)index * STACK_CHUNK))
		bpf_ringbuf_discard(chunk, BPF_RB_NO_WAKEUP);
	else
		bpf_ringbuf_submit(chunk, BPF_RB_NO_WAKEUP);
	return 0;
}

// The number of chunks from `base` to the stack's end. That is the end of its mapping, or before
// that, the main thread's arguments or another thread's control block.
__noinline int chunks_of_stack(u64 base)
{
	if (!takes_stacks)
		return 0;
	struct task_struct___stack *task = (void *)bpf_get_current_task();
	u64 bytes = BPF_CORE_READ(task, mm, start_stack) - base;
	u64 tls = bpf_core_field_exists(task->thread.fsbase) ? BPF_CORE_READ(task, thread.fsbase) : BPF_CORE_READ(task, thread.uw.tp_value);
	if (tls - base < bytes)
		bytes = tls - base;
	if (bytes > CHUNKS_OF_ENDLESS * STACK_CHUNK) {
		struct range range;
		mapping_at(bpf_get_current_task_btf(), base, &range);
		if (range.last - base < bytes)
			bytes = range.last - base;
	}
	return bytes < MOST_STACK_CHUNKS * STACK_CHUNK ? bytes / STACK_CHUNK + 1 : CHUNKS_OF_ENDLESS;
}

// Sends the stack's own record, and then its chunks if the ring has room for them.
__noinline int send_stack(u64 stands_for, u32 is_always, u32 has_room)
{
	struct thread *thread = takes_stacks ? running_thread() : 0;
	struct stack *stack = (void *)buffer_for(FOR_EXIT);
	if (!thread || !stack)
		return 0;
	struct task_struct___stack *task = (void *)bpf_get_current_task();
	void *saved = saved_registers(bpf_get_current_task_btf());
	struct pt_regs___x86_stack *x86 = saved;
	struct pt_regs___arm64_stack *arm = saved;
	stack->head = head_at(thread->state.call.head.time, thread, RECORD_STACK);
	stack->head.detail = !has_room;
	stack->life = running_life();
	if (ON_X86) {
		stack->pc = BPF_CORE_READ(x86, ip);
		stack->sp = BPF_CORE_READ(x86, sp);
		stack->fp = BPF_CORE_READ(x86, bp);
		stack->lr = 0;
	} else {
		stack->pc = BPF_CORE_READ(arm, pc);
		stack->sp = BPF_CORE_READ(arm, sp);
		stack->fp = BPF_CORE_READ(arm, regs[29]);
		stack->lr = BPF_CORE_READ(arm, regs[30]);
	}
	stack->stands_for = stands_for;
	stack->is_always = is_always;
	struct pid *pid = BPF_CORE_READ((struct task_struct *)task, group_leader, thread_pid);
	struct upid *innermost = id_at_level(pid, BPF_CORE_READ(pid, level));
	stack->inner_pid = BPF_CORE_READ(innermost, nr);
	stack->uid = BPF_CORE_READ(task, cred, fsuid.val);
	stack->mount_namespace = BPF_CORE_READ(task, nsproxy, mnt_ns, ns.inum);
	struct stack_copying copying = { stack->sp & -STACK_CHUNK, stack->head.time, thread->tid, thread->pid };
	if (try_send(stack, sizeof *stack) && has_room)
		LOOP(send_stack_chunk, chunks_of_stack(copying.base), MOST_STACK_CHUNKS, &copying);
	return 0;
}

INLINE bool is_sampled(u64 time, u64 period)
{
	return time >= period || ((u64)bpf_get_prandom_u32() * period >> 32) < time;
}

// Sends what the reader needs for the stack of the running thread's call, if that is to have one.
// Gives 1 if it sent anything. Calls come first: stacks never fill more than half of a ring.
__noinline int take_stack(u32 is_mmap)
{
	u32 only = 0;
	struct thread *thread = takes_stacks ? running_thread() : 0;
	u64 *pace = bpf_map_lookup_elem(&stack_pace, &only);
	if (!thread || !pace)
		return 0;
	struct call *call = &thread->state.call;
	u64 row = call->head.small, period = pace[PACE_PERIOD], time = call->head.time - call->start;
	OPAQUE(row);
	if (row >= ROW_I386 || !period)
		return 0;
	bool maps_code = is_mmap && call->registers[2] & PROT_EXEC && call->result > 0;
	if (maps_code)
		add_code(thread->pid, call->result);

	u32 rule = stack_rules[row], type = call->attributes.mode & S_IFMT;
	bool is_stream = call->head.detail & CALL_HAS_ATTRIBUTES && type != S_IFREG && type != S_IFDIR && type != S_IFBLK;
	bool is_always = rule == STACK_ALWAYS && !pace[PACE_SAMPLES_ALL];
	if (rule == STACK_NEVER || (rule == STACK_ON_STORAGE && is_stream) || !(is_always || is_sampled(time, period)))
		return maps_code;
	void *ring = this_ring();
	if (!ring)
		return maps_code;
	u64 used = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA), size = bpf_ringbuf_query(ring, BPF_RB_RING_SIZE);
	u64 stands_for = is_always || time >= period ? 0 : period;
	if (used > size / 4 && (stands_for ?: time) < CROWDED_PERIOD) {
		if (!is_sampled(stands_for ?: time, CROWDED_PERIOD))
			return maps_code;
		stands_for = CROWDED_PERIOD;
	}
	if (used < size / 2)
		list_code_once(thread->pid);
	send_stack(stands_for, is_always, used < size / 2);
	return 1;
}
