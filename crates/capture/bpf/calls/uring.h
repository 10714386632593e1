// io_uring. A request is sent as the program wrote it into the submission queue, whose layout is
// fixed, where the kernel's own structs for each operation change from release to release.
#pragma once
#include "memory.h"

#define IORING_SETUP_SQPOLL 2
#define IORING_SETUP_SQE128 (1 << 10)
#define IOSQE_FIXED_FILE 1

enum {
	IORING_REGISTER_FILES = 2,
	IORING_REGISTER_FILES_UPDATE = 6,
	IORING_REGISTER_FILES2 = 13,
	IORING_REGISTER_FILES_UPDATE2 = 14,
};

struct io_cqe {
	u64 user_data;
} KERNEL;

struct io_fixed_file {
	unsigned long file_ptr;
} KERNEL;

struct io_file_table {
	struct io_fixed_file *files;
} KERNEL;

struct io_uring {
	u32 head;
	u32 tail;
} KERNEL;

struct io_rings {
	struct io_uring sq, cq;
} KERNEL;

struct io_ring_ctx {
	unsigned int flags;
	struct io_rings *rings;
	unsigned int cached_cq_tail;
	u32 *sq_array;
	void *sq_sqes;
	unsigned int cached_sq_head;
	unsigned int sq_entries;
	struct io_file_table file_table;
	unsigned int nr_user_files;
} KERNEL;

struct io_kiocb {
	u8 opcode;
	struct io_cqe cqe;
	// Before Linux 5.19
	u64 user_data;
	struct io_ring_ctx *ctx;
} KERNEL;

// Since Linux 6.13, a registered file is behind a node.
struct io_rsrc_node___files {
	unsigned long file_ptr;
} KERNEL;

struct io_rsrc_data___nodes {
	unsigned int nr;
	void **nodes;
} KERNEL;

struct io_file_table___nodes {
	struct io_rsrc_data___nodes data;
} KERNEL;

struct io_uring_task___rings {
	struct file *registered_rings[16];
} KERNEL;

struct task_struct___uring {
	struct io_uring_task___rings *io_uring;
} KERNEL;

// The rings that the target has submitted to. A completion can come in any thread's context.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, u64);
	__type(value, u32);
} urings SEC(".maps");

struct registration {
	u64 ring, slot, file;
};

// The registered files whose paths have been sent.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, struct registration);
	__type(value, u32);
} registrations SEC(".maps");

INLINE struct file *registered_file(struct io_ring_ctx *ring, u32 slot)
{
	struct io_file_table___nodes *table = (void *)ring + bpf_core_field_offset(ring->file_table);
	u64 tagged = 0;
	if (bpf_core_field_exists(table->data)) {
		if (slot < BPF_CORE_READ(table, data.nr)) {
			struct io_rsrc_node___files *node = (void *)kernel_word(BPF_CORE_READ(table, data.nodes) + slot);
			tagged = node ? BPF_CORE_READ(node, file_ptr) : 0;
		}
	} else if (slot < BPF_CORE_READ(ring, nr_user_files)) {
		tagged = kernel_word((u64 *)BPF_CORE_READ(ring, file_table.files) + slot);
	}
	return (void *)(tagged & ~7ull);
}

// Reads the queue's entry that the kernel has just taken, which is one or two places long.
INLINE bool read_entry(struct sqe *sqe, struct io_kiocb *request, u32 places)
{
	struct io_ring_ctx *ring = READ(request, ctx);
	u32 index = (READ(ring, cached_sq_head) - places) & (READ(ring, sq_entries) - 1);
	u32 *order = (void *)kernel_word(&ring->sq_array);
	if (order)
		bpf_probe_read_kernel(&index, sizeof index, order + index);
	if (READ(ring, flags) & IORING_SETUP_SQE128)
		index *= 2;
	bpf_probe_read_kernel(sqe, sizeof *sqe, (struct sqe *)kernel_word(&ring->sq_sqes) + index);
	u64 user_data = bpf_core_field_exists(request->cqe) ? READ(request, cqe.user_data) : READ(request, user_data);
	return sqe->user_data == user_data && sqe->opcode == READ(request, opcode);
}

// What each operation needs beyond its entry: URING_* bits.
SETTING u8 uring_needs[256] = {};

INLINE bool send_request_piece(struct uring_submit *submit, struct buffer *buffer, u8 piece, u64 size)
{
	submit->head.detail |= CALL_HAS_PIECES;
	buffer->head = submit->head;
	buffer->head.kind = RECORD_PIECE;
	buffer->head.detail = piece;
	buffer->head.number = submit->head.time;
	return try_send(buffer, sizeof buffer->head + size);
}

// Sends a path, or with `bytes` a struct. False if it found no room.
static __noinline bool send_request_memory(struct uring_submit *submit, u8 piece, u64 address, u64 bytes)
{
	struct buffer *buffer = buffer_for(FOR_URING);
	if (!buffer)
		return false;
	if (!bytes)
		bytes = read_user_text(buffer, (void *)address);
	else if (bpf_probe_read_user(buffer->bytes, OPEN_HOW_BYTES, (void *)address))
		return true;
	OPAQUE(bytes);
	return bytes >= LONGEST_TEXT || send_request_piece(submit, buffer, piece, bytes);
}

// The registration may be older than the recording, so a slot's first use brings its file's path.
INLINE void send_path_once(struct uring_submit *submit, struct file *file)
{
	struct registration key = { submit->ring, submit->sqe.fd, (u64)file };
	struct buffer *buffer = buffer_for(FOR_URING);
	u32 nothing = 0;
	if (!buffer || bpf_map_lookup_elem(&registrations, &key))
		return;
	if (send_request_piece(submit, buffer, PIECE_OPENED, described_size(FOR_URING, file, 0)))
		bpf_map_update_elem(&registrations, &key, &nothing, BPF_ANY);
}

INLINE void submitted(struct thread *thread, struct io_kiocb *request)
{
	if (!thread->state.introduced)
		introduce(thread);
	struct uring_submit submit = { head_now(thread, RECORD_URING_SUBMIT), kernel_word(&request->ctx), address_of(request), -1 };
	struct sqe *sqe = &submit.sqe;
	if (!read_entry(sqe, request, 1) && !read_entry(sqe, request, 2)) {
		count_lost();
		return;
	}
	if (!bpf_map_lookup_elem(&urings, &submit.ring))
		bpf_map_update_elem(&urings, &submit.ring, &thread->pid, BPF_ANY);
	struct io_ring_ctx *ring = READ(request, ctx);
	struct io_rings *queues = (void *)kernel_word(&ring->rings);
	submit.head.number = READ(ring, cached_cq_tail) - BPF_CORE_READ(queues, cq.head);
	if (READ(ring, flags) & IORING_SETUP_SQPOLL) {
		submit.head.detail = CALL_POLLED;
		submit.head.small = BPF_CORE_READ(queues, sq.tail) - READ(ring, cached_sq_head);
	}

	u8 needs = uring_needs[sqe->opcode];
	if (needs & URING_FILE) {
		bool is_fixed = sqe->flags & IOSQE_FIXED_FILE;
		struct file *file = is_fixed ? registered_file((void *)submit.ring, sqe->fd)
					     : (void *)address_of(file_of(bpf_get_current_task_btf(), sqe->fd));
		if (file) {
			read_attributes(&submit.attributes, file);
			submit.head.detail |= CALL_HAS_ATTRIBUTES;
			if (is_fixed)
				send_path_once(&submit, file);
		}
	}
	if (needs & URING_VECTOR)
		submit.bytes = vector_bytes(sqe->address, sqe->length, thread->state.compat);
	if ((needs & URING_PATH && !send_request_memory(&submit, 0, sqe->address, 0)) ||
	    (needs & URING_PATH2 && !send_request_memory(&submit, 1, sqe->offset, 0)) ||
	    (needs & URING_PATH3 && !send_request_memory(&submit, 1, sqe->address3, 0)) ||
	    (needs & URING_OPEN_HOW && !send_request_memory(&submit, 1, sqe->offset, OPEN_HOW_BYTES)))
		count_lost();
	else
		send(&submit, sizeof submit);
}

SEC("tp_btf/io_uring_submit_req")
int submit_request(u64 *arguments)
{
	struct thread *thread = current_thread();
	// Before Linux 6.0 the ring comes first, and several of the request's fields follow it.
	if (thread)
		submitted(thread, (void *)(io_uring_submit_sqe_arguments > 2 ? ARGUMENT(arguments, 1) : ARGUMENT(arguments, 0)));
	return 0;
}

struct trace_event_raw_io_uring_submit_req {
	void *req;
} KERNEL;

PERF_TWIN(submit_request, struct trace_event_raw_io_uring_submit_req)
{
	struct thread *thread = current_thread();
	if (thread)
		submitted(thread, record->req);
}

INLINE void send_completion(u64 ring, u64 request, u64 user_data, s32 result)
{
	if (!bpf_map_lookup_elem(&urings, &ring))
		return;
	struct head head = { .time = bpf_ktime_get_ns(), .kind = RECORD_URING_COMPLETE };
	struct completion completion = { head, ring, request, user_data, result };
	send(&completion, sizeof completion);
}

// Since Linux 6.13 the tracepoint has the completion queue's entry; before, each of its fields.
struct io_uring_cqe {
	u64 user_data;
	s32 res;
} KERNEL;

SEC("tp_btf/io_uring_complete")
int complete_entry(u64 *arguments)
{
	struct io_uring_cqe *entry = (void *)kernel_word(&arguments[2]);
	send_completion(kernel_word(&arguments[0]), kernel_word(&arguments[1]), READ(entry, user_data), READ(entry, res));
	return 0;
}

SEC("tp_btf/io_uring_complete")
int complete_fields(u64 *arguments)
{
	// Before Linux 5.18 the request is not among them.
	if (io_uring_complete_arguments < 5)
		send_completion(kernel_word(&arguments[0]), 0, ARGUMENT(arguments, 1), ARGUMENT(arguments, 2));
	else
		send_completion(kernel_word(&arguments[0]), kernel_word(&arguments[1]), ARGUMENT(arguments, 2), ARGUMENT(arguments, 3));
	return 0;
}

struct trace_event_raw_io_uring_complete {
	void *ctx, *req;
	u64 user_data;
	int res;
} KERNEL;

// The record is the same for both forms.
PERF_TWIN(complete_fields, struct trace_event_raw_io_uring_complete)
{
	send_completion((u64)record->ctx, (u64)record->req, record->user_data, record->res);
}

SEC("tp_btf/io_uring_cqe_overflow")
int complete_overflowing(u64 *arguments)
{
	send_completion(kernel_word(&arguments[0]), 0, arguments[1], arguments[2]);
	return 0;
}

struct trace_event_raw_io_uring_cqe_overflow {
	void *ctx;
	u64 user_data;
	s32 res;
} KERNEL;

PERF_TWIN(complete_overflowing, struct trace_event_raw_io_uring_cqe_overflow)
{
	send_completion((u64)record->ctx, 0, record->user_data, record->res);
}

struct registering {
	u64 ring;
	u64 descriptors;
	u64 first_slot;
};

STEP(send_registered_file, struct registering)
{
	struct thread *thread = running_thread();
	if (!thread)
		return 1;
	struct head head = head_at(0, thread, RECORD_FILE);
	head.detail = FILE_REGISTERED;
	if (bpf_probe_read_user(&head.number, sizeof head.number, (u32 *)context->descriptors + index))
		return 1;
	struct file *file = file_of(bpf_get_current_task_btf(), head.number);
	if (file)
		send_file(FOR_EXIT, head, file, context->first_slot + index, context->ring);
	return 0;
}

INLINE void send_registered_files(struct thread *thread, u64 ring)
{
	struct call *call = &thread->state.call;
	u32 operation = call->registers[1] & ~(1u << 31), count = call->registers[3];
	struct registering from = { ring, call->registers[2], kernel_word(0) };
	// The start of struct io_uring_rsrc_register has a count where an update has its first slot.
	struct {
		u32 number, unused;
		u64 words[2];
	} argument = {};
	if (operation == IORING_REGISTER_FILES2) {
		bpf_probe_read_user(&argument, 24, (void *)from.descriptors);
		from.descriptors = argument.words[1];
		count = argument.number;
	} else if (operation == IORING_REGISTER_FILES_UPDATE || operation == IORING_REGISTER_FILES_UPDATE2) {
		bpf_probe_read_user(&argument, 16, (void *)from.descriptors);
		from.descriptors = argument.words[0];
		from.first_slot = argument.number;
		count = call->result;
	} else if (operation != IORING_REGISTER_FILES) {
		return;
	}
	LOOP(send_registered_file, count, 1 << 15, &from);
}

// Tells which ring a call of io_uring_setup, io_uring_enter or io_uring_register was about.
INLINE void finish_uring_call(struct thread *thread, u32 fd, u8 kind)
{
	struct task_struct___uring *task = (void *)bpf_get_current_task_btf();
	struct call *call = &thread->state.call;
	if (!bpf_core_field_exists(task->io_uring))
		return;
	bool by_index = kind == PLAN_URING_ENTER ? call->registers[3] & 16 : kind == PLAN_URING_REGISTER && call->registers[1] & 1u << 31;
	struct io_uring_task___rings *own = (void *)kernel_word(&task->io_uring);
	struct file *file = (void *)address_of(file_of((void *)task, fd));
	if (by_index && bpf_core_field_exists(own->registered_rings)) {
		file = (void *)kernel_word((void *)own + bpf_core_field_offset(own->registered_rings) + 8 * (fd & 15));
		call->head.detail &= ~CALL_HAS_ATTRIBUTES;
	}
	struct {
		struct head head;
		u64 ring;
	} piece = { .ring = (u64)BPF_CORE_READ(file, private_data) };
	if (!piece.ring)
		return;
	send_piece(thread, &piece.head, PIECE_RING, sizeof piece.ring);
	if (kind == PLAN_URING_REGISTER && call->result >= 0)
		send_registered_files(thread, piece.ring);
}
