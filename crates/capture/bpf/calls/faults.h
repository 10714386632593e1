// Faults on file mappings. A tracepoint (on aarch64, a perf event) tells where a fault begins, and a
// perf event that it ended.
//
// The event for minor faults slows every fault on the machine, so the reader turns it on only for a
// target that keeps data in mappings (src/bpf/faults.rs). Until then, a fault that is still open at
// the thread's next hook was a minor one, and is sent then, without its duration.
#pragma once
#include "arm64.h"
#include "files.h"

#define PAGE_SHIFT page_shift
#define PAGE (1ull << PAGE_SHIFT)
#define TABLE_SPAN (PAGE / 8 * PAGE)
// The kernel's default for fault_around_bytes, which only debugfs can change.
#define AROUND 65536ull
#define FAULT_WAS_PRESENT 1
#define FAULT_WAS_WRITE 2
#define VM_WRITE 2
#define VM_ACCESS 7
#define VM_SHARED 8
#define VM_MAYSHARE 0x80
#define S_PRIVATE 512
// The C library's shared caches are smaller than this.
#define LARGE_MAPPING (1 << 20)

SETTING bool traces_faults = false;

struct maple_tree {
	void *ma_root;
} KERNEL;

struct maple_range_64 {
	unsigned long pivot[15];
} KERNEL;

struct maple_arange_64 {
	unsigned long pivot[9];
} KERNEL;

enum maple_type { maple_leaf_64, maple_arange_64 };

struct rb_node {
	struct rb_node *rb_left, *rb_right;
} KERNEL;

struct rb_root {
	struct rb_node *rb_node;
} KERNEL;

struct mm_struct {
	struct rb_root mm_rb;
	struct maple_tree mm_mt;
	unsigned long locked_vm;
	unsigned long env_end;
} KERNEL;

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	unsigned long vm_flags;
	unsigned long vm_pgoff;
	struct file *vm_file;
	struct rb_node vm_rb;
} KERNEL;

#define HAS_MAPLE_TREE (!OLD_KERNEL && bpf_core_field_exists(((struct mm_struct *)0)->mm_mt))

struct xa_node {
	unsigned char shift;
	void *slots[64];
} KERNEL;

struct xarray {
	void *xa_head;
} KERNEL;

struct address_space___pages {
	struct xarray i_pages;
} KERNEL;

// Since Linux 6.18, a fault maps the whole of each large folio that it meets. No type shows that
// change, so this one, from the same release, stands for it.
typedef struct {
	unsigned long f;
} memdesc_flags_t;
#define MAPS_WHOLE_FOLIOS bpf_core_type_exists(memdesc_flags_t)

// As kernel_word, but with a plain load where the kernel allows one.
INLINE u64 number_at(u64 *address)
{
	return READ((struct vm_area_struct *)((void *)address - bpf_core_field_offset(((struct vm_area_struct *)0)->vm_pgoff)), vm_pgoff);
}

struct range {
	u64 first, last;
};

#if !OLD_KERNEL
// Goes down one node of the tree of mappings. `range->last` ends up at the end of the child's range.
__noinline u64 maple_child(u64 node, u64 address, struct range *range)
{
	u64 copied[15];
	if (!HAS_MAPLE_TREE)
		return 0;
	bool has_gaps = (node >> 3 & 15) == bpf_core_enum_value(enum maple_type, maple_arange_64);
	u64 count = has_gaps ? 9 : 15, *start = (u64 *)(node & ~255ull) + 1, index;
	// Both kinds of node start with their parent and their pivots. Every fault comes here, on
	// files or not, so it reads only as many as it needs where the kernel allows plain loads.
	struct maple_range_64 *pivots = (void *)(start - 1);
	if (can_cast)
		pivots = rdonly_cast(pivots, bpf_core_type_id_kernel(struct maple_range_64));
	if (!range || (!can_cast && bpf_probe_read_kernel(copied, sizeof copied, start)))
		return 0;
#pragma unroll
	for (index = 0; index < 15; index++) {
		u64 pivot = can_cast ? pivots->pivot[index] : copied[index];
		if (index == count || !pivot)
			break;
		if (pivot >= address) {
			range->last = pivot;
			break;
		}
	}
	return number_at(start + count + index);
}
#endif

// The first mapping that ends after the address, in the red-black tree of kernels before Linux 6.1.
__noinline u64 mapping_after(u64 address)
{
	if (HAS_MAPLE_TREE)
		return 0;
	u64 found = kernel_word(0);
	struct rb_node *node = (void *)kernel_word(&GET(bpf_get_current_task_btf(), mm)->mm_rb.rb_node);
	for (int depth = 0; depth < 40 && node; depth++) {
		struct vm_area_struct *mapping = (void *)node - bpf_core_field_offset(((struct vm_area_struct *)0)->vm_rb);
		if (BPF_CORE_READ(mapping, vm_end) <= address) {
			node = BPF_CORE_READ(node, rb_right);
			continue;
		}
		found = (u64)mapping;
		if (BPF_CORE_READ(mapping, vm_start) <= address)
			break;
		node = BPF_CORE_READ(node, rb_left);
	}
	return found;
}

// The mapping at an address, and where it or the hole there ends. bpf_find_vma would take a lock,
// and fail while another thread maps memory; the tree can be read without one.
INLINE struct vm_area_struct *mapping_at(struct task_struct *task, u64 address, struct range *range)
{
	*range = (struct range){ address, -1 };
	if (!HAS_MAPLE_TREE) {
		struct vm_area_struct *next = (void *)mapping_after(address);
		u64 start = BPF_CORE_READ(next, vm_start);
		range->last = (start > address ? start : BPF_CORE_READ(next, vm_end)) - 1;
		return start > address ? 0 : next;
	}
#if !OLD_KERNEL
	u64 node = kernel_word(&task->mm->mm_mt.ma_root);
	for (int depth = 0; depth < 8 && node; depth++) {
		bool is_leaf = (node >> 3 & 15) == bpf_core_enum_value(enum maple_type, maple_leaf_64);
		node = maple_child(node, address, range);
		if (is_leaf)
			return (void *)node;
	}
#endif
	return 0;
}

// The mapping's file, unless it is a device's memory or the kernel's stand-in for shared memory.
INLINE struct file *mapped_file(struct vm_area_struct *mapping)
{
	struct file *file = mapping ? READ(mapping, vm_file) : 0;
	if (!file)
		return 0;
	struct inode *inode = READ(file, f_inode);
	u32 type = READ(inode, i_mode) & S_IFMT;
	return (type == S_IFREG || type == S_IFBLK) && !(READ(inode, i_flags) & S_PRIVATE) ? file : 0;
}

#if !OLD_KERNEL
// Widens `bytes`, a range of a file, to the cached folio around `offset` if that fits in `limit`.
__noinline int widen_to_folio(u64 pages, u64 offset, struct range *bytes, struct range *limit)
{
	u64 entry = (u64)BPF_CORE_READ((struct address_space___pages *)pages, i_pages.xa_head);
	u64 *slots = 0, slot = 0, shift = 0;
	// An entry that ends in binary 10 is a node, or if small, the number of the slot that it is part of.
	for (int depth = 0; depth < 8 && (entry & 3) == 2 && entry > PAGE; depth++) {
		struct xa_node *node = (void *)(entry - 2);
		shift = READ(node, shift) + PAGE_SHIFT;
		slots = (void *)node + bpf_core_field_offset(node->slots);
		slot = offset >> shift & 63;
		entry = number_at(slots + slot);
	}
	if (!bytes || !limit || !slots)
		return 0;
	if ((entry & 3) == 2 && entry < 256)
		entry = kernel_word(slots + (slot = entry >> 2));
	if (!entry || entry & 3)
		return 0;
	u64 count = 1;
	while (count < 64 && number_at(slots + slot + count) == (slot << 2 | 2))
		count *= 2;
	u64 first = offset & -(count << shift), last = first + (count << shift) - 1;
	if (first >= limit->first && last <= limit->last) {
		bytes->first = first < bytes->first ? first : bytes->first;
		bytes->last = last > bytes->last ? last : bytes->last;
	}
	return 0;
}
#endif

// Sends the running thread's open fault, with these FAULT_* bits.
__noinline int end_fault(u32 kind)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (!thread || !thread->state.in_fault)
		return 0;
	thread->state.in_fault = false;
	struct faulting *faulting = &thread->state.faulting;
	struct fault *fault = &faulting->fault;
	fault->head.time = bpf_ktime_get_ns();
	fault->head.detail |= kind | (COUNTS_FETCHES ? FAULT_HAS_FETCHED : 0);
	// If the fault's end was not seen, what was fetched since may be the rest of a call's work.
	u64 fetched = kind & FAULT_UNTIMED && thread->state.in_kernel ? 0 : fetched_by(task) - faulting->fetched_before;
	fault->head.number = fetched >> 9;
	// The bytes are the fault's, and not also those of a call whose buffer it was in.
	thread->state.fetched_before += fetched;

	u64 to_offset = fault->offset - fault->address, file_end = (faulting->file_bytes - 1) | (PAGE - 1);
	struct range limit = { faulting->lowest + to_offset, faulting->highest + to_offset - 1 };
	struct range bytes = { fault->offset, fault->offset + PAGE - 1 };
	if (limit.last > file_end && file_end >= bytes.last)
		limit.last = file_end;
	if (faulting->looks_around) {
		u64 window = fault->address & -AROUND;
		bytes.first = (window > faulting->lowest ? window : faulting->lowest) + to_offset;
		bytes.last = bytes.first + AROUND - 1 < limit.last ? bytes.first + AROUND - 1 : limit.last;
	}
#if !OLD_KERNEL
	if (MAPS_WHOLE_FOLIOS && faulting->maps_folios) {
		u64 last = bytes.last;
		widen_to_folio(faulting->pages, bytes.first, &bytes, &limit);
		widen_to_folio(faulting->pages, last, &bytes, &limit);
	}
#endif
	fault->around_offset = bytes.first;
	fault->around_bytes = bytes.last - bytes.first + 1;
	send(fault, sizeof *fault);
	return 0;
}

// Call this first in each hook that shows the running thread to be past any fault.
INLINE void end_untimed_fault(struct thread *thread)
{
	if (traces_faults && thread->state.in_fault)
		end_fault(FAULT_UNTIMED);
}

// The FAULT_WAS_* bits, as x86 would give them, of a fault of the instruction at `pc`.
INLINE u64 cause_on_arm64(u64 address, u64 pc)
{
	u8 byte;
	if (!stores_at(pc))
		return 0;
	return FAULT_WAS_WRITE | (bpf_probe_read_user(&byte, 1, (void *)address) ? 0 : FAULT_WAS_PRESENT);
}

// Takes the cause on x86, and the instruction's address on aarch64.
INLINE int begin_fault(u64 address, u64 cause, bool on_arm64)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = current_thread();
	if (!thread || thread->held || !(thread->state.introduced || thread->adopted) || has_faults_disabled(task))
		return 0;
	end_untimed_fault(thread);
	struct faulting *faulting = &thread->state.faulting;
	struct fault *fault = &faulting->fault;
	struct range range;
	address &= -PAGE;
	struct vm_area_struct *mapping = mapping_at(task, address, &range);
	struct file *file = mapped_file(mapping);
	if (!file || thread->state.executing)
		return 0;
	if (on_arm64)
		cause = cause_on_arm64(address, cause);
	u64 start = READ(mapping, vm_start), end = READ(mapping, vm_end);
	u64 flags = READ(mapping, vm_flags);
	bool writes = cause & FAULT_WAS_WRITE && flags & VM_SHARED;
	// Copying a private page that is already there does nothing to the file.
	if (address < start || address >= end || (cause & FAULT_WAS_PRESENT && !writes))
		return 0;
	struct inode *inode = READ(file, f_inode);
	fault->head = head_at(0, thread, RECORD_FAULT);
	fault->head.detail = writes ? FAULT_WRITE : 0;
	if (writes || (flags & VM_MAYSHARE && end - start >= LARGE_MAPPING))
		fault->head.detail |= FAULT_ON_DATA;
	fault->address = address;
	fault->bytes = PAGE;
	fault->offset = (READ(mapping, vm_pgoff) << PAGE_SHIFT) + address - start;
	fault->inode = READ(inode, i_ino);
	fault->device = READ(READ(inode, i_sb), s_dev);

	// The kernel maps nothing beyond the mapping or the page table.
	u64 table = address & -TABLE_SPAN;
	faulting->lowest = start > table ? start : table;
	faulting->highest = end < table + TABLE_SPAN ? end : table + TABLE_SPAN;
	faulting->looks_around = !(cause & FAULT_WAS_WRITE);
	faulting->maps_folios = !(cause & FAULT_WAS_PRESENT) && (writes || faulting->looks_around);
	faulting->pages = number_at((u64 *)&((struct file *)number_at((u64 *)&mapping->vm_file))->f_mapping);
	faulting->file_bytes = READ(READ(READ(file, f_mapping), host), i_size);
	faulting->fetched_before = fetched_by(task);
	fault->start = bpf_ktime_get_ns();
	// Any other ends with a signal.
	thread->state.in_fault = fault->offset < faulting->file_bytes && flags & (cause & FAULT_WAS_WRITE ? VM_WRITE : VM_ACCESS);
	return 0;
}

SEC("tp_btf/page_fault_user")
int begin_user_fault(u64 *arguments)
{
	return begin_fault(arguments[0], arguments[2], false);
}

// The kernel faults on the program's behalf when a mapping is the buffer of a call.
SEC("tp_btf/page_fault_kernel")
int begin_kernel_fault(u64 *arguments)
{
	return begin_fault(arguments[0], arguments[2], false);
}

// The context of a perf event's program on aarch64.
struct arm64_sample {
	u64 registers[31], sp, pc, pstate;
	u64 period;
	u64 address;
};

SEC("perf_event")
int begin_arm64_fault(struct arm64_sample *sample)
{
	return begin_fault(sample->address, sample->pc, true);
}

SEC("perf_event")
int end_minor_fault(void *context)
{
	return end_fault(0);
}

SEC("perf_event")
int end_major_fault(void *context)
{
	return end_fault(FAULT_MAJOR);
}

struct listing {
	u64 address;
	u64 owner;
};

STEP(send_mapping, struct listing)
{
	struct range range;
	struct vm_area_struct *mapping = mapping_at(bpf_get_current_task_btf(), context->address, &range);
	struct file *file = mapped_file(mapping);
	struct thread *thread = running_thread();
	if (file && thread) {
		struct head head = head_at(0, thread, RECORD_FILE);
		head.detail = FILE_MAPPED;
		head.small = BPF_CORE_READ(mapping, vm_flags);
		head.number = BPF_CORE_READ(mapping, vm_pgoff);
		send_file(context->owner, head, file, BPF_CORE_READ(mapping, vm_start), BPF_CORE_READ(mapping, vm_end));
	}
	context->address = range.last + 1;
	return context->address == 0;
}

// Tells of mappings that no recorded mmap made, such as those of execve.
INLINE void send_mappings(u32 owner)
{
	struct listing listing = { kernel_word(0), owner };
	LOOP(send_mapping, 1 << 17, 1 << 14, &listing);
}
