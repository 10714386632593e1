// Calls that bring in the pages of mapped files, so that no fault of the program's ever does.
#pragma once
#include "faults.h"

#define MAP_ANONYMOUS 0x20
#define MAP_POPULATE 0x8000
#define MAP_NONBLOCK 0x10000
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#define MCL_CURRENT 1
#define VM_LOCKED 0x2000
#define VM_LOCKONFAULT 0x80000

INLINE bool asks_to_populate(struct call *call, u8 kind)
{
	u32 advice = call->registers[2];
	if (kind == PLAN_MAP)
		return (call->registers[3] & (MAP_POPULATE | MAP_NONBLOCK)) == MAP_POPULATE;
	return kind == PLAN_ADVISE_MAP && (advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE);
}

// A quick test, which spares nearly every call the look at its mappings.
INLINE bool may_populate(struct call *call, struct task_struct *task, u8 kind)
{
	if ((u64)call->result >= -4095ull || (kind == PLAN_MAP && call->registers[3] & MAP_ANONYMOUS))
		return false;
	if (kind == PLAN_LOCK_ALL)
		return call->registers[0] & MCL_CURRENT;
	// After mlockall, a new mapping can be locked without asking.
	return asks_to_populate(call, kind) || (kind != PLAN_ADVISE_MAP && GET(task, mm, locked_vm));
}

struct populating {
	u64 address, end;
	// Those that the call fetched, until a range has been sent with them.
	u64 sectors;
	u64 only_locked, writes;
};

STEP(send_populated_range, struct populating)
{
	struct range range;
	u64 start = context->address;
	struct vm_area_struct *mapping = mapping_at(bpf_get_current_task_btf(), start, &range);
	struct file *file = mapped_file(mapping);
	bool is_last = range.last >= context->end - 1;
	context->address = range.last + 1;
	struct thread *thread = running_thread();
	if (!file || !thread)
		return is_last;
	u64 flags = READ(mapping, vm_flags);
	u64 offset = (READ(mapping, vm_pgoff) << PAGE_SHIFT) + start - READ(mapping, vm_start);
	u64 size = READ(READ(READ(file, f_mapping), host), i_size);
	if (!(flags & VM_ACCESS) || offset >= size || (context->only_locked && (flags & (VM_LOCKED | VM_LOCKONFAULT)) != VM_LOCKED))
		return is_last;

	struct inode *inode = READ(file, f_inode);
	u64 mapped = (is_last ? context->end : range.last + 1) - start;
	struct fault fault = {
		.head = head_at(thread->state.call.head.time, thread, RECORD_FAULT),
		.address = start,
		.offset = offset,
		.bytes = ((mapped < size - offset ? mapped : size - offset) + PAGE - 1) & -PAGE,
		.inode = READ(inode, i_ino),
		.device = READ(READ(inode, i_sb), s_dev),
	};
	fault.head.detail = FAULT_POPULATED | (COUNTS_FETCHES ? FAULT_HAS_FETCHED : 0) | (flags & VM_SHARED ? context->writes : 0);
	fault.head.number = context->sectors;
	context->sectors = kernel_word(0);
	send(&fault, sizeof fault);
	return is_last;
}

// Sends each range of a file that the running thread's last call brought in.
__noinline int send_populated(u32 kind, u64 sectors)
{
	struct thread *thread = running_thread();
	if (!thread)
		return 0;
	struct call *call = &thread->state.call;
	u64 start = kind == PLAN_MAP ? call->result : call->registers[0];
	struct populating walk = {
		.address = kind == PLAN_LOCK_ALL ? kernel_word(0) : start & -PAGE,
		.end = kind == PLAN_LOCK_ALL ? -1 : start + call->registers[1],
		.sectors = sectors,
		.only_locked = !asks_to_populate(call, kind),
		.writes = kind == PLAN_ADVISE_MAP && (u32)call->registers[2] == MADV_POPULATE_WRITE ? FAULT_WRITE : 0,
	};
	if (walk.end > walk.address)
		LOOP(send_populated_range, 1 << 17, 1 << 14, &walk);
	return 0;
}
