// Arguments that lie in the program's memory.
#pragma once
#include "files.h"

#define SOL_SOCKET 1
#define SCM_RIGHTS 1
#define BLKDISCARD 0x1277
#define BLKSECDISCARD 0x127d
#define BLKZEROOUT 0x127f
#define FICLONERANGE 0x4020940d

// A pointer or a size in the program's memory, 4 bytes wide in a 32-bit program.
INLINE long read_user_word(u64 *word, u64 address, bool compat)
{
	*word = 0;
	return bpf_probe_read_user(word, compat ? 4 : 8, (void *)address);
}

// Copies a string of the program's, and gives its length: LONGEST_TEXT or more if it cannot.
// For an empty one, older kernels give 0 where they otherwise count the zero byte.
INLINE u64 read_user_text(struct buffer *buffer, const void *from)
{
	u64 length = bpf_probe_read_user_str(buffer->bytes, LONGEST_TEXT, from);
	return length ? length - 1 : 0;
}

INLINE bool is_compat(struct call *call)
{
	return call->head.small >= ROW_I386;
}

INLINE u64 register_at(struct call *call, u64 index)
{
	OPAQUE(index);
	return index < 6 ? call->registers[index] : 0;
}

INLINE u32 lock_bytes(struct call *call)
{
	u32 command = call->registers[1];
	bool is_old = command >= 5 && command <= 7;
	if (is_old || (command >= 36 && command <= 38) || (command >= 12 && command <= 14))
		return !is_compat(call) ? 24 : is_old ? 12 : 20;
	return 0;
}

// The size of the range that an ioctl's argument points to, or 0.
INLINE u32 range_bytes(u32 request)
{
	if (request == FICLONERANGE)
		return 32;
	return request == BLKDISCARD || request == BLKSECDISCARD || request == BLKZEROOUT ? 16 : 0;
}

// The size of a struct file_handle, whose first member counts the bytes after its header.
INLINE u64 handle_bytes(void *handle, u64 most)
{
	u32 length;
	bpf_probe_read_user(&length, sizeof length, handle);
	return 8ull + length < most ? 8 + length : most;
}

// Sends one copy as a piece. False if its page is not resident: no program here can wait for one.
static __noinline bool send_copy(struct thread *thread, const volatile struct copy *copy, u32 piece, u32 owner)
{
	struct call *call = &thread->state.call;
	void *from = (void *)register_at(call, copy->index);
	struct buffer *buffer = buffer_for(owner);
	u64 size = copy->bytes;
	if (!from || !buffer)
		return true;
	if (copy->how == COPY_TEXT_IN) {
		size = read_user_text(buffer, from);
		OPAQUE(size);
		if (size >= LONGEST_TEXT)
			return false;
	} else {
		if (copy->how == COPY_LOCK_IN)
			size = lock_bytes(call);
		else if (copy->how == COPY_RANGE_IN)
			size = range_bytes(call->registers[1]);
		else if (copy->how == COPY_HANDLE_IN || copy->how == COPY_HANDLE_OUT)
			size = handle_bytes(from, size);
		else if (copy->how == COPY_RESULT_OUT)
			size = call->result;
		else if (copy->how == COPY_SIZED_IN && (u32)register_at(call, copy->index + 1) < size)
			size = (u32)register_at(call, copy->index + 1);
		OPAQUE(size);
		if (size == 0 || size > LONGEST_TEXT)
			return true;
		if (bpf_probe_read_user(buffer->bytes, size, from))
			return false;
	}
	send_piece(thread, &buffer->head, piece, size);
	return true;
}

struct summing {
	u64 address;
	u64 end;
	s64 total;
	u64 compat;
};

STEP(add_buffer, struct summing)
{
	u64 length, word = context->compat ? 4 : 8;
	bool failed = read_user_word(&length, context->address + (2 * (u64)index + 1) * word, context->compat);
	context->total = failed ? -1 : context->total + length;
	return failed;
}

// The summed length of an array of struct iovec, or -1.
__noinline s64 vector_bytes(u64 address, u64 count, u64 compat)
{
	// Read back from memory, the total starts as a number that the verifier does not know.
	struct summing sum = { .address = address, .compat = compat, .total = kernel_word(0) };
	if (count > 1024)
		return -1;
	LOOP(add_buffer, count, 1024, &sum);
	return sum.total;
}

STEP(count_entry, struct summing)
{
	u16 length = 0;
	if (context->address >= context->end)
		return 1;
	bpf_probe_read_user(&length, sizeof length, (void *)context->address + (context->compat ? 8 : 16));
	context->address += length;
	context->total = length ? context->total + 1 : -1;
	return !length;
}

// The number of entries that getdents left in a buffer, or -1.
__noinline s64 listed_entries(u64 address, u64 bytes, u64 compat)
{
	struct summing sum = { address, address + bytes, kernel_word(0), compat };
	LOOP(count_entry, 1 << 22, 1 << 16, &sum);
	return sum.total;
}

struct receiving {
	u64 address;
	u64 flags;
};

STEP(send_received_file, struct receiving)
{
	u32 fd;
	struct thread *thread = running_thread();
	if (!thread || bpf_probe_read_user(&fd, sizeof fd, (u32 *)context->address + index))
		return 1;
	struct file *file = file_of(bpf_get_current_task_btf(), fd);
	struct head head = head_at(0, thread, RECORD_FILE);
	// The flags of the call say whether the descriptors close on exec.
	head.number = context->flags;
	if (file)
		send_file(FOR_EXIT, head, file, fd, 0);
	return 0;
}

// Describes the descriptors that the running thread received in a struct msghdr.
__noinline int send_received_files(u64 message, u64 flags)
{
	struct thread *thread = running_thread();
	if (!thread)
		return 0;
	bool compat = is_compat(&thread->state.call);
	u64 word = compat ? 4 : 8, control, left, length, count = 0;
	if (read_user_word(&left, message + 5 * word, compat) || !left)
		return 0;
	read_user_word(&control, message + 4 * word, compat);
	// Credentials and a security label may come first.
	for (int tried = 0; tried < 3 && (s64)left > 0; tried++) {
		u32 kind[2];
		if (read_user_word(&length, control, compat) || bpf_probe_read_user(kind, sizeof kind, (void *)control + word))
			return 0;
		if (kind[0] == SOL_SOCKET && kind[1] == SCM_RIGHTS) {
			count = (length - word - 8) / 4 & 255;
			break;
		}
		length = (length + word - 1) & -word;
		control += length;
		left -= length;
	}
	struct receiving from = { control + word + 8, flags };
	if (count)
		LOOP(send_received_file, count, 255, &from);
	return 0;
}

struct messages {
	u64 address, size, flags;
};

STEP(send_files_of_message, struct messages)
{
	send_received_files(context->address + index * context->size, context->flags);
	return 0;
}

// The same for each struct mmsghdr, of eight words, that a recvmmsg filled.
INLINE void send_files_of_messages(struct call *call)
{
	struct messages messages = { call->registers[1], is_compat(call) ? 32 : 64, call->registers[3] };
	LOOP(send_files_of_message, call->result, 256, &messages);
}
