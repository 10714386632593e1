// The kernel's I/O accounting for each traced thread, which src/bpf/audit.rs holds against the events.
//
// The counts are sent once, when the thread exits or the recording ends. They leave out what no
// recording could show: a call that is still under way, and the kernel's own reads inside a call.
#pragma once
#include "state.h"
#include "waits.h"

struct task_io_accounting___audit {
	u64 rchar, wchar, syscr, syscw, read_bytes, write_bytes, cancelled_write_bytes;
} KERNEL;

struct sched_entity {
	u64 sum_exec_runtime;
} KERNEL;

struct task_struct___audit {
	struct task_io_accounting___audit ioac;
	struct sched_entity se;
	struct io_uring_task *io_uring;
} KERNEL;

// A kernel that counts fetches has the other counters too.
#define AUDITS COUNTS_FETCHES

INLINE struct io_counts counts_of(struct task_struct *task)
{
	struct task_struct___audit *counted = (void *)task;
	return (struct io_counts){ GET(counted, ioac.syscr), GET(counted, ioac.syscw), GET(counted, ioac.rchar),
				   GET(counted, ioac.wchar), GET(counted, ioac.read_bytes) };
}

// Another CPU can move the base of a running thread past a reading that was just taken.
INLINE u64 growth(u64 now, u64 before)
{
	return now > before ? now - before : 0;
}

static __noinline void begin_audit(struct audit *audit, struct task_struct *task)
{
	struct task_struct___audit *counted = (void *)task;
	audit->base = audit->mark = counts_of(task);
	audit->dirtied_base = GET(counted, ioac.write_bytes);
	audit->cancelled_base = GET(counted, ioac.cancelled_write_bytes);
	audit->cpu_base = GET(counted, se.sum_exec_runtime);
	audit->fetched_joined = 0;
	audit->begun = true;
}

// Leaves out the calls and bytes since the mark.
INLINE void leave_out_calls(struct audit *audit, const struct io_counts *now)
{
	audit->base.reads += now->reads - audit->mark.reads;
	audit->base.writes += now->writes - audit->mark.writes;
	audit->base.bytes_read += now->bytes_read - audit->mark.bytes_read;
	audit->base.bytes_written += now->bytes_written - audit->mark.bytes_written;
}

// Whether no more has been counted since the mark than one read, write or copy can explain.
INLINE bool is_one_call(const struct audit *audit, const struct io_counts *now)
{
	return now->reads - audit->mark.reads <= 1 && now->writes - audit->mark.writes <= 1;
}

INLINE bool is_outside_cgroup(struct thread *thread)
{
	return scope == SCOPE_CGROUP && !thread->chosen && !is_in_cgroup();
}

// The thread enters a call that will be recorded.
INLINE void audit_entry(struct thread *thread, struct task_struct *task)
{
	struct audit *audit = &thread->state.audit;
	if (!AUDITS)
		return;
	if (!audit->begun || thread->held)
		begin_audit(audit, task);
	audit->mark = counts_of(task);
	audit->away = false;
	audit->in_call = audit->in_step = true;
}

// The thread leaves any call, whose record has been sent if it has one.
INLINE void audit_return(struct thread *thread, struct task_struct *task, s64 result, bool was_exec)
{
	struct audit *audit = &thread->state.audit;
	if (!AUDITS || (audit->in_step && !audit->in_call && scope != SCOPE_CGROUP))
		return;
	struct io_counts now = counts_of(task);
	if (audit->in_call || !audit->in_step) {
		// The kernel also counts what it reads for itself: a program's headers in execve, a file
		// that IMA measures, or the lower file of eCryptfs.
		u64 read = now.bytes_read - audit->mark.bytes_read, written = now.bytes_written - audit->mark.bytes_written;
		if (was_exec || !is_one_call(audit, &now) || (read && read != result) || (written && written != result))
			leave_out_calls(audit, &now);
		if (!audit->in_step && audit->begun)
			audit->fetched_joined = now.fetched - audit->mark.fetched;
	} else if ((audit->away = is_outside_cgroup(thread))) {
		leave_out_calls(audit, &now);
		audit->base.fetched += now.fetched - audit->mark.fetched;
	}
	if (scope == SCOPE_CGROUP)
		audit->mark = now;
	asm volatile("" ::: "memory");
	audit->in_call = false;
	audit->in_step = true;
}

// What the thread has fetched since it began a fault that has not ended; 0 if there is none.
INLINE u64 fetched_in_open_fault(struct thread *thread, u64 fetched)
{
	struct faulting *faulting = &thread->state.faulting;
	return thread->state.in_fault ? growth(fetched, faulting->fetched_before) : 0;
}

INLINE void audit_spawn(struct thread *child)
{
	child->state.audit.begun = child->state.audit.in_step = true;
}

// The counts are read before the flags. So each call that they include has been sent, even if the
// thread is running on another CPU.
static __noinline void send_audit(struct thread *thread, struct task_struct *task, bool away)
{
	struct task_struct___audit *counted = (void *)task;
	struct audit *audit = &thread->state.audit;
	struct io_counts now = counts_of(task);
	asm volatile("" ::: "memory");
	bool is_joined = !audit->in_step && call_number(saved_registers(task)) >= 0 && is_one_call(audit, &now);
	bool is_open = audit->in_call || is_joined;
	struct io_counts calls = now;
	if (is_open || away)
		calls = audit->mark;
	u64 fetched = away && !is_open ? audit->mark.fetched : now.fetched;
	struct audit_counts record = {
		.head = head_now(thread, RECORD_AUDIT),
		.reads = growth(calls.reads, audit->base.reads),
		.writes = growth(calls.writes, audit->base.writes),
		.bytes_read = growth(calls.bytes_read, audit->base.bytes_read),
		.bytes_written = growth(calls.bytes_written, audit->base.bytes_written),
		.fetched = growth(fetched, audit->base.fetched),
		.fetched_in_open_calls = audit->fetched_joined + growth(fetched, calls.fetched),
		.fetched_in_open_faults = fetched_in_open_fault(thread, fetched),
		.dirtied = GET(counted, ioac.write_bytes) - audit->dirtied_base,
		.cancelled = GET(counted, ioac.cancelled_write_bytes) - audit->cancelled_base,
		.cpu_time = GET(counted, se.sum_exec_runtime) - audit->cpu_base,
	};
	record.head.detail = GET(task, flags) & PF_IO_WORKER || (bpf_core_field_exists(counted->io_uring) && GET(counted, io_uring));
	// This is no event, so it is not lost: the reader counts the thread as unchecked.
	try_send(&record, sizeof record);
}

INLINE void audit_exit(struct thread *thread, struct task_struct *task)
{
	struct audit *audit = &thread->state.audit;
	audit->ended = true;
	if (AUDITS && audit->begun && !thread->held)
		send_audit(thread, task, is_outside_cgroup(thread));
}

SEC("iter/task")
int begin_audits(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread = AUDITS && task ? thread_of(task) : 0;
	if (thread && !thread->state.audit.begun)
		begin_audit(&thread->state.audit, task);
	return 0;
}

SEC("iter/task")
int end_audits(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread = AUDITS && task ? thread_of(task) : 0;
	if (thread && thread->state.audit.begun && !thread->state.audit.ended && !thread->held)
		send_audit(thread, task, thread->state.audit.away);
	return 0;
}
