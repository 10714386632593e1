// The system call recorder. src/bpf/plan.rs turns the table of calls into `plans`, and the programs
// here send what those ask for: registers, attributes of files, and copies of the program's memory.
#include "calls/aio.h"
#include "calls/audit.h"
#include "calls/fanotify.h"
#include "calls/faults.h"
#include "calls/populate.h"
#include "calls/sockets.h"
#include "calls/stacks.h"
#include "calls/attached.h"
#include "calls/uring.h"
#include "calls/waits.h"

#define X32_CALL 0x40000000
#define TIF_32BIT (1 << 22)
#define FOREIGN (-1)
#define SIGSYS 31

SETTING struct plan plans[ROWS] = {};

// The call's row in `plans`, ROWS if it has none, or FOREIGN.
INLINE long row_of(struct task_struct *task, u64 number)
{
	if (!ON_X86 && GET(task, thread_info.flags) & TIF_32BIT)
		return FOREIGN;
	if (number >= ROW_I386)
		return ON_X86 && number >> 30 == X32_CALL >> 30 ? FOREIGN : ROWS;
	return ON_X86 && GET(task, thread_info.status) & TS_COMPAT ? ROW_I386 + number : number;
}

INLINE void read_registers(u64 *to, void *saved, bool compat)
{
	struct pt_regs___x86 *x86 = saved;
	struct pt_regs___arm64 *arm = saved;
	if (!ON_X86) {
		to[0] = GET(arm, orig_x0), to[1] = GET(arm, regs[1]), to[2] = GET(arm, regs[2]);
		to[3] = GET(arm, regs[3]), to[4] = GET(arm, regs[4]), to[5] = GET(arm, regs[5]);
	} else if (compat) {
		to[0] = (u32)GET(x86, bx), to[1] = (u32)GET(x86, cx), to[2] = (u32)GET(x86, dx);
		to[3] = (u32)GET(x86, si), to[4] = (u32)GET(x86, di), to[5] = (u32)GET(x86, bp);
		asm volatile("" ::: "memory"); // or the compiler shares the loads of the two branches
	} else {
		to[0] = GET(x86, di), to[1] = GET(x86, si), to[2] = GET(x86, dx);
		to[3] = GET(x86, r10), to[4] = GET(x86, r8), to[5] = GET(x86, r9);
	}
}

// Makes a socketcall the call that it stands for, where the table has that.
INLINE u64 unwrap_socketcall(struct call *call, u64 row)
{
	u64 inner = ROW_SOCKETCALL + call->registers[0];
	u32 words[6] = {};
	OPAQUE(inner);
	if (inner < ROW_SOCKETCALL || inner >= ROWS || plans[inner].kind == PLAN_NONE)
		return row;
	u64 size = 4 * plans[inner].registers;
	OPAQUE(size);
	if (size > sizeof words || bpf_probe_read_user(words, size, (void *)call->registers[1]))
		return row;
	for (int i = 0; i < 6; i++)
		call->registers[i] = words[i];
	return inner;
}

// Notes the start of a call whose registers are in place.
INLINE void begin_call(struct thread *thread, struct task_struct *task, u64 row)
{
	struct call *call = &thread->state.call;
	call->head = head_now(thread, RECORD_CALL);
	call->head.small = row;
	call->start = call->head.time;
	thread->state.incomplete = false;
	thread->state.unread = 0;
	struct file *file = plans[row].fd ? file_of(task, register_at(call, plans[row].fd - 1)) : 0;
	if (file) {
		read_attributes(&call->attributes, file);
		if ((call->attributes.mode & S_IFMT) == S_IFSOCK)
			call->attributes.position = connection_of(file);
		call->head.detail = CALL_HAS_ATTRIBUTES;
	}
	thread->state.fetched_before = fetched_by(task);
}

static __noinline void send_second_attributes(struct thread *thread, u32 fd)
{
	struct {
		struct head head;
		struct attributes attributes;
	} piece;
	struct file *file = file_of(bpf_get_current_task_btf(), fd);
	if (!file)
		return;
	read_attributes(&piece.attributes, file);
	send_piece(thread, &piece.head, PIECE_ATTRIBUTES2, sizeof piece.attributes);
}

INLINE void enter(struct thread *thread, void *saved, u64 number)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct state *state = &thread->state;
	end_untimed_fault(thread);
	state->in_kernel = state->in_step = true;
	// Had the last call's exit been skipped, this call's result would be taken for its own.
	state->active = false;
	u64 row = row_of(task, number);
	if (row == FOREIGN && !state->told_foreign) {
		state->told_foreign = true;
		send_note(thread, RECORD_FOREIGN, 0);
	}
	OPAQUE(row);
	if (row >= ROWS || plans[row].kind == PLAN_NONE || (thread->held && plans[row].kind != PLAN_EXEC))
		return;
	audit_entry(thread, task);
	thread->held = false;
	state->compat = row >= ROW_I386;
	state->executing = plans[row].kind == PLAN_EXEC;
	if (scope != SCOPE_CHOSEN && !state->introduced && !thread->adopted)
		describe_attached(thread);
	state->introduced = true;
	note_cgroup(thread);

	read_registers(state->call.registers, saved, row >= ROW_I386);
	if (plans[row].kind == PLAN_SOCKETCALL)
		row = unwrap_socketcall(&state->call, row);
	const volatile struct plan *plan = &plans[row];
	begin_call(thread, task, row);
	if (plan->fd2)
		send_second_attributes(thread, register_at(&state->call, plan->fd2 - 1));
	for (int i = 0; i < COPIES && plan->copies[i].how; i++)
		if (plan->copies[i].how < COPY_BYTES_OUT && !send_copy(thread, &plan->copies[i], i, FOR_ENTER))
			state->unread |= 1 << i;
	if (plan->kind == PLAN_AIO_SUBMIT) {
		state->requests_sent = 0;
		send_aio_requests(thread, state->call.registers[1]);
	}
	state->active = true;
}

SEC("tp_btf/sys_enter")
int enter_call(u64 *arguments)
{
	struct thread *thread = current_thread();
	if (thread)
		enter(thread, (void *)arguments[0], arguments[1]);
	return 0;
}

struct trace_event_raw_sys_enter {
	long id;
} KERNEL;

PERF_TWIN(enter_call, struct trace_event_raw_sys_enter)
{
	struct thread *thread = current_thread();
	if (thread)
		enter(thread, saved_registers(bpf_get_current_task_btf()), record->id);
}

INLINE void send_call(struct thread *thread, u64 registers)
{
	struct call *call = &thread->state.call;
	u64 size = sizeof *call - sizeof call->registers + 8 * registers;
	OPAQUE(size);
	if (thread->state.incomplete || size > sizeof *call)
		count_lost();
	else
		send(call, size);
}

static __noinline void finish_special(struct thread *thread, const volatile struct plan *plan)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct call *call = &thread->state.call;
	u64 *registers = call->registers;
	u8 kind = plan->kind;
	if (kind == PLAN_VECTOR)
		registers[1] = vector_bytes(registers[1], (u32)registers[2], is_compat(call));
	else if (kind == PLAN_LIST || kind == PLAN_COMPAT_LIST)
		registers[1] = call->result < 0 ? -1 : listed_entries(registers[1], call->result, kind == PLAN_COMPAT_LIST);
	else if (kind == PLAN_URING_ENTER || kind == PLAN_URING_REGISTER)
		finish_uring_call(thread, registers[0], kind);
	else if (call->result < 0)
		return;
	else if (kind == PLAN_OPEN)
		send_opened(thread, task, plan->copies[0].index == 1, call->result);
	else if (kind == PLAN_RECEIVE)
		send_received_files(registers[1], registers[2]);
	else if (kind == PLAN_RECEIVE_MANY)
		send_files_of_messages(call);
	else if (kind == PLAN_AIO_SUBMIT)
		send_aio_requests(thread, call->result);
	else if (kind == PLAN_AIO_REAP)
		send_aio_completions(thread);
	else if (kind == PLAN_URING_SETUP)
		finish_uring_call(thread, call->result, kind);
}

// Makes `call` the one that the thread is in, though its entry was not seen, as if it had begun at
// `start`. False if there is none to record.
static __noinline bool join_call(struct call *call, struct thread *thread, struct task_struct *task, u64 start)
{
	void *saved = saved_registers(task);
	u64 row = row_of(task, call_number(saved));
	OPAQUE(row);
	if (thread->held || GET(task, flags) & PF_IO_WORKER || row >= ROWS || plans[row].kind == PLAN_NONE || plans[row].kind == PLAN_EXEC)
		return false;
	read_registers(call->registers, saved, row >= ROW_I386);
	call->start = start;
	call->head = head_at(call->start, thread, RECORD_CALL);
	call->head.small = row;
	return call->start != 0;
}

// Takes up a call at its exit. Either an adopted thread was in it when the recording began, or a
// seccomp filter refused it, which the kernel does before the tracepoint of a call's entry.
static __noinline void join_at_exit(struct thread *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct state *state = &thread->state;
	// A new thread starts with an exit, and one that has left the cgroup has only those.
	if (state->in_step ? !current_thread() : !thread->adopted)
		return;
	if (!join_call(&state->call, thread, task, state->in_step ? bpf_ktime_get_ns() : following_since()))
		return;
	if (!state->introduced)
		introduce(thread);
	// A filter that answers with a signal leaves no result.
	if (state->in_step && kernel_word(&task->pending.signal) & 1 << (SIGSYS - 1))
		state->call.head.detail = CALL_NEVER_RETURNED;
	state->active = true;
	state->incomplete = false;
	state->requests_sent = 0;
	state->unread = -1;
}

INLINE void finish_call(struct thread *thread, struct task_struct *task, s64 result)
{
	struct state *state = &thread->state;
	struct call *call = &state->call;
	end_untimed_fault(thread);
	if (!state->in_kernel) {
		join_at_exit(thread);
	} else if (state->active && COUNTS_FETCHES) {
		call->head.number = (fetched_by(task) - state->fetched_before) >> 9;
		call->head.detail |= CALL_HAS_FETCHED;
	}
	u64 row = call->head.small;
	state->in_kernel = state->executing = false;
	state->in_step = true;
	OPAQUE(row);
	if (!state->active || row >= ROWS)
		return;
	state->active = false;
	const volatile struct plan *plan = &plans[row];
	call->head.time = bpf_ktime_get_ns();
	call->result = call->head.detail & CALL_NEVER_RETURNED ? -1 : result;
	bool is_special = plan->kind != PLAN_PLAIN && plan->kind < PLAN_MAP, does_more = is_special;
	// The call itself has brought in the pages that were absent at entry.
	for (int i = 0; i < COPIES && plan->copies[i].how; i++) {
		if (plan->copies[i].how >= COPY_BYTES_OUT ? call->result >= 0 : state->unread & 1 << i) {
			send_copy(thread, &plan->copies[i], i, FOR_EXIT);
			does_more = true;
		}
	}
	if (is_special)
		finish_special(thread, plan);
	if (takes_stacks && take_stack(plan->kind == PLAN_MAP))
		does_more = true;
	call->overhead = does_more ? bpf_ktime_get_ns() - call->head.time : 0;
	bool populates = traces_faults && plan->kind >= PLAN_MAP && may_populate(call, task, plan->kind);
	// What such a call fetched goes with the pages that it brought in.
	u32 sectors = call->head.number;
	if (populates)
		call->head.number = 0;
	send_call(thread, plan->registers);
	if (populates)
		send_populated(plan->kind, sectors);
	else if (traces_faults && plan->kind == PLAN_EXEC && call->result == 0)
		send_mappings(FOR_EXIT);
	else if (may_have_read_events(call))
		send_files_of_events();
}

INLINE void leave(struct thread *thread, struct task_struct *task, s64 result)
{
	bool was_exec = thread->state.executing;
	finish_call(thread, task, result);
	audit_return(thread, task, result, was_exec);
}

SEC("tp_btf/sys_exit")
int exit_call(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (thread)
		leave(thread, task, arguments[1]);
	return 0;
}

struct trace_event_raw_sys_exit {
	long ret;
} KERNEL;

PERF_TWIN(exit_call, struct trace_event_raw_sys_exit)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (thread)
		leave(thread, task, record->ret);
}

// Calls shorter than this are not worth a note while they run.
#define PENDING_NS 250000000

SEC("iter/task")
int report_pending(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread = task ? thread_of(task) : 0;
	if (!thread)
		return 0;
	volatile struct state *state = &thread->state;
	bool joins = !state->in_step && thread->adopted && task_state(task) & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE);
	u64 start = joins ? following_since() : state->call.start, now = bpf_ktime_get_ns();
	if (!(joins || (state->active && !state->incomplete)) || now - start < PENDING_NS)
		return 0;
	void *ring = this_ring();
	struct call *call = ring ? bpf_ringbuf_reserve(ring, sizeof *call, 0) : 0;
	if (!call)
		return 0;
	*call = thread->state.call;
	bool has_call = !joins || join_call(call, thread, task, start);
	call->head.time = now;
	call->head.kind = RECORD_PENDING;
	// If the call is still the same now, its own record will come after this one.
	if (has_call && (joins ? !state->in_step : state->active && state->call.start == start))
		bpf_ringbuf_submit(call, BPF_RB_NO_WAKEUP);
	else
		bpf_ringbuf_discard(call, BPF_RB_NO_WAKEUP);
	return 0;
}

SEC("tp_btf/task_rename")
int note_name(u64 *arguments)
{
	struct thread *thread = thread_of((void *)arguments[0]);
	if (thread)
		send_name(thread, (void *)arguments[1]);
	return 0;
}

struct trace_event_raw_task_rename {
	int pid;
	char newcomm[16];
} KERNEL;

PERF_TWIN(note_name, struct trace_event_raw_task_rename)
{
	// Some kernels leave the id out. A thread nearly always renames itself.
	int id = bpf_core_field_exists(record->pid) ? record->pid : bpf_get_current_pid_tgid();
	struct task_struct *task = task_from_pid(id);
	if (!task)
		return;
	struct thread *thread = thread_of(task);
	if (thread)
		send_name(thread, record->newcomm);
	task_release(task);
}

INLINE void on_spawn(struct thread *parent, struct thread *child, struct task_struct *task, u64 flags)
{
	if (!parent->state.introduced)
		introduce(parent);
	u32 level = GET(bpf_get_current_task_btf(), thread_pid, level);
	struct upid *inner = id_at_level((void *)kernel_word(&task->thread_pid), level);
	struct spawn spawn = { head_now(parent, RECORD_SPAWN), flags, BPF_CORE_READ(inner, nr) };
	spawn.head.number = child->tid;
	child->state.introduced = true;
	child->state.cgroup = parent->state.cgroup;
	audit_spawn(child);
	send(&spawn, sizeof spawn);
}

INLINE void on_exec(struct thread *thread, struct task_struct *task, u32 former)
{
	struct state *state = &thread->state;
	if (!state->introduced)
		return;
	if (former != thread->tid)
		send_note(thread, RECORD_SUPERSEDED, former);
	state->call.head.tid = thread->tid;
	// The old memory is gone, but the kernel puts the path on the new stack too.
	struct buffer *buffer = buffer_for(FOR_EXEC);
	if (state->active && state->unread && buffer) {
		void *path = (void *)GET(task, mm, env_end);
		u64 size = read_user_text(buffer, path);
		OPAQUE(size);
		state->call.head.time = bpf_ktime_get_ns();
		if (size < LONGEST_TEXT)
			send_piece(thread, &buffer->head, 0, size);
	}
	state->unread = 0;
}

INLINE void on_exit(struct thread *thread, struct task_struct *task)
{
	struct state *state = &thread->state;
	end_untimed_fault(thread);
	if (state->active) {
		state->active = false;
		state->call.head.time = bpf_ktime_get_ns();
		state->call.head.detail |= CALL_NEVER_RETURNED;
		send_call(thread, 6);
	}
	audit_exit(thread, task);
	if (state->introduced || thread->adopted)
		send_note(thread, RECORD_EXIT, GET(task, exit_code));
}

#include "calls/causes.h"
