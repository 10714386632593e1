// Linux AIO. Requests are sent as io_submit is entered; the reader keeps those that it accepts.
#pragma once
#include "memory.h"

#define IOCB_CMD_PREADV 7
#define IOCB_CMD_PWRITEV 8

// All that the steps need is in the thread's state.
struct batch {};

STEP(send_aio_request, struct batch)
{
	struct thread *thread = running_thread();
	if (!thread)
		return 1;
	struct call *call = &thread->state.call;
	bool compat = is_compat(call);
	index = thread->state.requests_sent;
	struct aio_submit submit = { head_at(call->head.time, thread, RECORD_AIO_SUBMIT), call->registers[0] };
	if (read_user_word(&submit.request, call->registers[2] + (u64)index * (compat ? 4 : 8), compat) ||
	    bpf_probe_read_user(&submit.iocb, sizeof submit.iocb, (void *)submit.request))
		return 1;
	submit.head.number = index;
	submit.bytes = submit.iocb.count;
	if (submit.iocb.opcode == IOCB_CMD_PREADV || submit.iocb.opcode == IOCB_CMD_PWRITEV)
		submit.bytes = vector_bytes(submit.iocb.buffer, submit.iocb.count, compat);
	struct file *file = file_of(bpf_get_current_task_btf(), submit.iocb.fd);
	if (file) {
		read_attributes(&submit.attributes, file);
		submit.head.detail = CALL_HAS_ATTRIBUTES;
	}
	send(&submit, sizeof submit);
	thread->state.requests_sent = index + 1;
	return 0;
}

// Sends the first `count` requests, less those sent already: one that was not resident at entry
// is at exit.
INLINE void send_aio_requests(struct thread *thread, s64 count)
{
	struct batch batch = {};
	count = (count < 65535 ? count : 65535) - thread->state.requests_sent;
	if (count > 0)
		LOOP(send_aio_request, count, 1 << 16, &batch);
}

STEP(send_aio_completion, struct batch)
{
	struct thread *thread = running_thread();
	if (!thread)
		return 1;
	struct call *call = &thread->state.call;
	struct {
		u64 data, iocb;
		s64 result, result2;
	} event;
	if (bpf_probe_read_user(&event, sizeof event, (void *)call->registers[3] + index * sizeof event)) {
		count_lost();
		return 0;
	}
	struct completion completion = {
		head_at(call->head.time, thread, RECORD_AIO_COMPLETE),
		.ring = call->registers[0],
		.request = event.iocb,
		.result = event.result,
	};
	send(&completion, sizeof completion);
	return 0;
}

INLINE void send_aio_completions(struct thread *thread)
{
	struct batch batch = {};
	LOOP(send_aio_completion, thread->state.call.result, 1 << 16, &batch);
}
