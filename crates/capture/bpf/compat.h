// How the kernels from Linux 5.10 on differ in what a BPF program may do.
//
// Each source is compiled twice, and the loader takes the build with OLD_KERNEL set where the kernel
// lacks bpf_loop (src/probe/kernel.rs). A SETTING cannot do that job, since an old kernel refuses
// a map, a callback or a pointer argument that it does not know, even in code that never runs.
// In that build:
//
// - The current task is a plain number, so its fields are read with GET.
// - Loops have a bound, and keep their context in a map (loop.h).
// - A thread's state is in a hash table (follow.h).
// - A function that is not static takes only numbers, and returns one.
// - A hash table that a perf event or a kprobe uses must be preallocated.
//
// Where only a struct's layout differs, the code that reads it asks bpf_core_field_exists.
#pragma once
#include "kernel.h"

SETTING u8 page_shift = 12;

// How many arguments these tracepoints have on this kernel.
SETTING u8 sched_switch_arguments = 0;
SETTING u8 block_bio_queue_arguments = 0;
SETTING u8 block_rq_issue_arguments = 0;
SETTING u8 io_uring_submit_sqe_arguments = 0;
SETTING u8 io_uring_complete_arguments = 0;

// A tp_btf program's argument. With a plain `arguments[index]` in each of two branches, the compiler
// may compute the address, which the verifier refuses.
#define ARGUMENT(arguments, index)                                                                       \
	({                                                                                               \
		u64 value_;                                                                              \
		asm volatile("%0 = *(u64 *)(%1 + %2)" : "=r"(value_) : "r"(arguments), "i"(8 * (index))); \
		value_;                                                                                  \
	})

#if OLD_KERNEL

// The size of a task's kernel stack.
SETTING u32 stack_bytes = 0;

// Linux 5.11
#define bpf_get_current_task_btf() ((struct task_struct *)bpf_get_current_task())
#pragma GCC poison bpf_task_storage_get
// Linux 5.13
#pragma GCC poison bpf_snprintf
// Linux 5.15
#pragma GCC poison bpf_task_pt_regs
// Linux 5.17
#pragma GCC poison bpf_loop bpf_get_func_ret bpf_find_vma

#define GET(pointer, ...) BPF_CORE_READ(pointer, __VA_ARGS__)

// Both architectures keep them at the top of the task's stack.
INLINE void *saved_registers(struct task_struct *task)
{
	return GET(task, stack) + stack_bytes - bpf_core_type_size(struct pt_regs___x86);
}

#else

// pointer->a->b->c, from the current task or its registers: GET(task, files, fdt).
#define GET(pointer, ...) GET_CHOOSE(__VA_ARGS__, GET_3, GET_2, GET_1)(pointer, __VA_ARGS__)
#define GET_CHOOSE(a, b, c, chosen, ...) chosen
#define GET_1(pointer, a) ((pointer)->a)
#define GET_2(pointer, a, b) ((pointer)->a->b)
#define GET_3(pointer, a, b, c) ((pointer)->a->b->c)

// The registers with which the task entered the kernel.
INLINE void *saved_registers(struct task_struct *task)
{
	return (void *)bpf_task_pt_regs(task);
}

#endif

// The call that these saved registers entered the kernel for; negative after an interrupt or a fault.
INLINE long call_number(void *saved)
{
	return ON_X86 ? GET((struct pt_regs___x86 *)saved, orig_ax) : GET((struct pt_regs___arm64 *)saved, syscallno);
}

// Whether the running task may not wait for a page. The helper that reads the count for an old
// kernel adds one to it meanwhile.
INLINE bool has_faults_disabled(struct task_struct *task)
{
	return GET(task, pagefault_disabled) > OLD_KERNEL;
}

// Before Linux 5.14 the field has another name.
struct task_struct___state {
	long state;
} KERNEL;

// The task's TASK_* bits.
INLINE u32 task_state(struct task_struct *task)
{
	if (OLD_KERNEL && !bpf_core_field_exists(task->__state))
		return GET((struct task_struct___state *)task, state);
	return GET(task, __state);
}

// The TASK_* bits of the task that leaves the CPU. sched_switch has them since Linux 5.18.
INLINE u32 switched_out_state(u64 *arguments)
{
	return sched_switch_arguments > 3 ? ARGUMENT(arguments, 3) : task_state((void *)ARGUMENT(arguments, 1));
}
