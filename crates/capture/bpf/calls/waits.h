// Times off the CPU, and who ended them.
#pragma once
#include "files.h"

#define TS_COMPAT 2
#define TASK_INTERRUPTIBLE 1
#define TASK_UNINTERRUPTIBLE 2
// The least that a task's kernel stack has.
#define STACK_BYTES 16384
// A wake-up can overtake the switch that puts the thread to sleep, by about this much.
#define OVERTAKING_NS 20000

// Stands for what a sleeping task waits on: its call, and that call's first argument. A condition
// variable takes turns with two futexes in one word.
INLINE u64 object_of(struct task_struct *task)
{
	void *saved = saved_registers(task);
	struct pt_regs___x86 *x86 = saved;
	u64 first = !ON_X86 ? GET((struct pt_regs___arm64 *)saved, orig_x0) : GET(task, thread_info.status) & TS_COMPAT ? kernel_word(&x86->bx) : GET(x86, di);
	return (first < 4096 ? first : first & ~7ull) << 10 | ((call_number(saved) + 1) & 1023);
}

INLINE bool is_on_own_stack(struct task_struct *task, void *on_this_stack)
{
	return address_of(on_this_stack) - (u64)GET(task, stack) < STACK_BYTES;
}

// Whether the wake-up is the running thread's own doing, and not an interrupt's that landed on it.
// An interrupt that lands in the kernel runs on another stack. So does delivery over the loopback
// network, which is the sender's doing.
INLINE bool wakes_on_purpose(struct thread *waker, struct task_struct *task, void *on_this_stack)
{
	if (!waker->state.in_kernel && !(GET(task, flags) & PF_EXITING))
		return false;
	struct call *call = &waker->state.call;
	if (waker->state.active && call->head.detail & CALL_HAS_ATTRIBUTES && (call->attributes.mode & S_IFMT) == S_IFSOCK)
		return true;
	return is_on_own_stack(task, on_this_stack);
}

// Whether the thread was running before the recording, and has all its waits told from the attach on.
// On the whole machine, threads are followed from their first call.
INLINE bool waits_from_attach(struct thread *thread)
{
	return thread->adopted && scope != SCOPE_ALL;
}

INLINE void note_sleep(struct state *state, struct task_struct *task, u32 sleep)
{
	state->sleeping = sleep != 0;
	state->uninterruptible = (sleep & TASK_UNINTERRUPTIBLE) != 0;
	state->slept_on = sleep & TASK_INTERRUPTIBLE ? object_of(task) : 0;
}

SEC("tp_btf/sched_waking")
int note_waking(u64 *arguments)
{
	struct thread *thread = thread_of((void *)arguments[0]);
	if (!thread)
		return 0;
	if (!thread->state.has_left_cpu)
		note_sleep(&thread->state, (void *)arguments[0], task_state((struct task_struct *)arguments[0]));
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *waker = thread_of(task);
	bool has_waker = waker && waker != thread && wakes_on_purpose(waker, task, arguments);
	thread->state.waker = has_waker ? waker->tid : 0;
	thread->state.woken_by_untraced = !waker && !(GET(task, flags) & PF_KTHREAD) && call_number(saved_registers(task)) >= 0 && is_on_own_stack(task, arguments);
	thread->state.woken_at = bpf_ktime_get_ns();
	return 0;
}

INLINE void end_wait(struct thread *thread, u64 now)
{
	struct state *state = &thread->state;
	u64 duration = now - state->off_since;
	struct wait wait = { head_at(now, thread, RECORD_WAIT), duration + state->unsent_wait, duration };
	if (state->sleeping) {
		bool was_woken = state->woken_at + OVERTAKING_NS >= state->off_since && state->woken_at <= now;
		wait.head.detail = state->uninterruptible;
		wait.head.number = was_woken ? state->waker : 0;
		wait.object = was_woken && state->woken_by_untraced ? 0 : state->slept_on;
		if (!was_woken || state->woken_at > state->off_since)
			wait.runnable = was_woken ? now - state->woken_at : 0;
	}
	// A wait that finds no room is added to the next, so that `lost` counts only what the
	// program did.
	state->unsent_wait = try_send(&wait, sizeof wait) ? 0 : wait.duration;
	state->woken_at = 0;
}

SEC("tp_btf/sched_switch")
int note_switch(u64 *arguments)
{
	struct task_struct *arriving = (void *)arguments[2];
	struct thread *from = thread_of((void *)arguments[1]), *to = thread_of(arriving);
	u64 now = 0;
	if (from) {
		now = bpf_ktime_get_ns();
		u32 sleep = (u8)arguments[0] ? 0 : switched_out_state(arguments);
		bool is_told = from->state.introduced || waits_from_attach(from);
		from->state.off_since = from->held || from->exited || !is_told ? 0 : now;
		from->state.has_left_cpu = true;
		note_sleep(&from->state, (void *)arguments[1], sleep);
	}
	if (to && !to->state.has_left_cpu && !to->held && waits_from_attach(to))
		to->state.off_since = following_since();
	if (to && to->state.off_since && !(GET(arriving, flags) & PF_IO_WORKER)) {
		end_wait(to, now ?: bpf_ktime_get_ns());
		to->state.off_since = 0;
	}
	return 0;
}
