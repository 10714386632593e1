// Faults on file mappings. A tracepoint tells where a fault begins, and a perf event that it ended.
#pragma once
#include "files.h"

#define PAGE_SHIFT 12
#define PAGE (1ull << PAGE_SHIFT)
#define TABLE_SPAN (512 * PAGE)
// The kernel's default for fault_around_bytes, which only debugfs can change.
#define AROUND (16 * PAGE)
#define FAULT_WAS_PRESENT 1
#define FAULT_WAS_WRITE 2
#define VM_SHARED 8
#define VM_MAYSHARE 0x80
#define S_PRIVATE 512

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

struct mm_struct {
	struct maple_tree mm_mt;
	unsigned long env_end;
} KERNEL;

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	unsigned long vm_flags;
	unsigned long vm_pgoff;
	struct file *vm_file;
} KERNEL;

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

struct range {
	u64 first, last;
};

// Goes down one node of the tree of mappings. `range->last` ends up at the end of the child's range.
__noinline u64 maple_child(u64 node, u64 address, struct range *range)
{
	u64 pivots[15];
	bool has_gaps = (node >> 3 & 15) == bpf_core_enum_value(enum maple_type, maple_arange_64);
	u64 count = has_gaps ? 9 : 15, *start = (u64 *)(node & ~255ull) + 1, index;
	if (!range || bpf_probe_read_kernel(pivots, sizeof pivots, start))
		return 0;
	for (index = 0; index < count && pivots[index]; index++) {
		if (pivots[index] >= address) {
			range->last = pivots[index];
			break;
		}
	}
	return kernel_word(start + count + index);
}

// The mapping at an address, and where it or the hole there ends. bpf_find_vma would take a lock,
// and fail while another thread maps memory; the tree can be read without one.
INLINE struct vm_area_struct *mapping_at(struct task_struct *task, u64 address, struct range *range)
{
	u64 node = kernel_word(&task->mm->mm_mt.ma_root);
	*range = (struct range){ address, -1 };
	for (int depth = 0; depth < 8 && node; depth++) {
		bool is_leaf = (node >> 3 & 15) == bpf_core_enum_value(enum maple_type, maple_leaf_64);
		node = maple_child(node, address, range);
		if (is_leaf)
			return (void *)node;
	}
	return 0;
}

// The mapping's file, unless it is a device's memory or the kernel's stand-in for shared memory.
INLINE struct file *mapped_file(struct vm_area_struct *mapping)
{
	struct file *file = mapping ? BPF_CORE_READ(mapping, vm_file) : 0;
	if (!file)
		return 0;
	struct inode *inode = READ(file, f_inode);
	u32 type = READ(inode, i_mode) & S_IFMT;
	return (type == S_IFREG || type == S_IFBLK) && !(READ(inode, i_flags) & S_PRIVATE) ? file : 0;
}

INLINE int begin_fault(u64 address, u64 cause)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = current_thread();
	if (!thread || thread->held || !thread->state.introduced)
		return 0;
	struct faulting *faulting = &thread->state.faulting;
	struct fault *fault = &faulting->fault;
	struct range range;
	fault->start = 0;
	address &= -PAGE;
	struct vm_area_struct *mapping = mapping_at(task, address, &range);
	struct file *file = mapped_file(mapping);
	if (!file || thread->state.executing)
		return 0;
	u64 start = READ(mapping, vm_start), end = READ(mapping, vm_end);
	bool writes = cause & FAULT_WAS_WRITE && READ(mapping, vm_flags) & VM_SHARED;
	// Copying a private page that is already there does nothing to the file.
	if (address < start || address >= end || (cause & FAULT_WAS_PRESENT && !writes))
		return 0;
	struct inode *inode = READ(file, f_inode);
	fault->head = head_at(0, thread, RECORD_FAULT);
	fault->head.detail = writes ? FAULT_WRITE : 0;
	fault->address = address;
	fault->offset = (READ(mapping, vm_pgoff) << PAGE_SHIFT) + address - start;
	fault->inode = READ(inode, i_ino);
	fault->device = READ(READ(inode, i_sb), s_dev);

	// The kernel maps nothing beyond the mapping or the page table.
	u64 table = address & -TABLE_SPAN;
	faulting->lowest = start > table ? start : table;
	faulting->highest = end < table + TABLE_SPAN ? end : table + TABLE_SPAN;
	faulting->looks_around = !(cause & FAULT_WAS_WRITE);
	faulting->maps_folios = !(cause & FAULT_WAS_PRESENT) && (writes || faulting->looks_around);
	faulting->pages = (u64)BPF_CORE_READ((struct file *)address_of(file), f_mapping);
	faulting->file_bytes = READ(READ(READ(file, f_mapping), host), i_size);
	fault->start = bpf_ktime_get_ns();
	return 0;
}

SEC("tp_btf/page_fault_user")
int begin_user_fault(u64 *arguments)
{
	return begin_fault(arguments[0], arguments[2]);
}

// The kernel faults on the program's behalf when a mapping is the buffer of a call.
SEC("tp_btf/page_fault_kernel")
int begin_kernel_fault(u64 *arguments)
{
	return begin_fault(arguments[0], arguments[2]);
}

// Widens `bytes`, a range of a file, to the cached folio around `offset` if that fits in `limit`.
__noinline int widen_to_folio(u64 pages, u64 offset, struct range *bytes, struct range *limit)
{
	u64 entry = (u64)BPF_CORE_READ((struct address_space___pages *)pages, i_pages.xa_head);
	u64 *slots = 0, slot = 0, shift = 0;
	// An entry that ends in binary 10 is a node, or if small, the number of the slot that it is part of.
	for (int depth = 0; depth < 8 && (entry & 3) == 2 && entry > PAGE; depth++) {
		struct xa_node *node = (void *)(entry - 2);
		shift = BPF_CORE_READ(node, shift) + PAGE_SHIFT;
		slots = (void *)node + bpf_core_field_offset(node->slots);
		slot = offset >> shift & 63;
		entry = kernel_word(slots + slot);
	}
	if (!bytes || !limit || !slots)
		return 0;
	if ((entry & 3) == 2 && entry < 256)
		entry = kernel_word(slots + (slot = entry >> 2));
	if (!entry || entry & 3)
		return 0;
	u64 count = 1;
	while (count < 64 && kernel_word(slots + slot + count) == (slot << 2 | 2))
		count *= 2;
	u64 first = offset & -(count << shift), last = first + (count << shift) - 1;
	if (first >= limit->first && last <= limit->last) {
		bytes->first = first < bytes->first ? first : bytes->first;
		bytes->last = last > bytes->last ? last : bytes->last;
	}
	return 0;
}

INLINE int end_fault(u8 kind)
{
	struct thread *thread = thread_of(bpf_get_current_task_btf());
	if (!thread || !thread->state.faulting.fault.start)
		return 0;
	struct faulting *faulting = &thread->state.faulting;
	struct fault *fault = &faulting->fault;
	fault->head.time = bpf_ktime_get_ns();
	fault->head.detail |= kind;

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
	if (MAPS_WHOLE_FOLIOS && faulting->maps_folios) {
		u64 last = bytes.last;
		widen_to_folio(faulting->pages, bytes.first, &bytes, &limit);
		widen_to_folio(faulting->pages, last, &bytes, &limit);
	}
	fault->around_offset = bytes.first;
	fault->around_bytes = bytes.last - bytes.first + 1;
	send(fault, sizeof *fault);
	fault->start = 0;
	return 0;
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
	struct thread *thread;
	u64 address;
	u64 owner;
};

static long send_mapping(u32 step, struct listing *listing)
{
	struct range range;
	struct vm_area_struct *mapping = mapping_at(bpf_get_current_task_btf(), listing->address, &range);
	struct file *file = mapped_file(mapping);
	if (file) {
		struct head head = head_at(0, listing->thread, RECORD_FILE);
		head.detail = FILE_MAPPED;
		head.small = BPF_CORE_READ(mapping, vm_flags);
		head.number = BPF_CORE_READ(mapping, vm_pgoff);
		send_file(listing->owner, head, file, BPF_CORE_READ(mapping, vm_start), BPF_CORE_READ(mapping, vm_end));
	}
	listing->address = range.last + 1;
	return listing->address == 0;
}

// Tells of mappings that no recorded mmap made, such as those of execve.
INLINE void send_mappings(struct thread *thread, u32 owner)
{
	struct listing listing = { thread, kernel_word(0), owner };
	bpf_loop(1 << 17, send_mapping, &listing, 0);
}
