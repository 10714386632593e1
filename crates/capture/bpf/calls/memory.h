// Arguments that lie in the program's memory.
#pragma once
#include "files.h"

#define SOL_SOCKET 1
#define SCM_RIGHTS 1

// A pointer or a size in the program's memory, 4 bytes wide in a 32-bit program.
INLINE long read_user_word(u64 *word, u64 address, bool narrow)
{
	*word = 0;
	return bpf_probe_read_user(word, narrow ? 4 : 8, (void *)address);
}

// Copies a string of the program's, and gives its length: LONGEST_TEXT or more if it cannot.
// For an empty one, older kernels give 0 where they otherwise count the zero byte.
INLINE u64 read_user_text(struct buffer *buffer, const void *from)
{
	u64 length = bpf_probe_read_user_str(buffer->bytes, LONGEST_TEXT, from);
	return length ? length - 1 : 0;
}

INLINE bool is_narrow(struct call *call)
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
		return !is_narrow(call) ? 24 : is_old ? 12 : 20;
	return 0;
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
	u64 narrow;
};

static long add_buffer(u32 index, struct summing *sum)
{
	u64 length, word = sum->narrow ? 4 : 8;
	bool failed = read_user_word(&length, sum->address + (2 * (u64)index + 1) * word, sum->narrow);
	sum->total = failed ? -1 : sum->total + length;
	return failed;
}

// The summed length of an array of struct iovec, or -1.
__noinline s64 vector_bytes(u64 address, u64 count, u64 narrow)
{
	// Read back from memory, the total starts as a number that the verifier does not know.
	struct summing sum = { .address = address, .narrow = narrow, .total = kernel_word(0) };
	if (count > 1024)
		return -1;
	bpf_loop(count, add_buffer, &sum, 0);
	return sum.total;
}

static long count_entry(u32 index, struct summing *sum)
{
	u16 length = 0;
	if (sum->address >= sum->end)
		return 1;
	bpf_probe_read_user(&length, sizeof length, (void *)sum->address + (sum->narrow ? 8 : 16));
	sum->address += length;
	sum->total = length ? sum->total + 1 : -1;
	return !length;
}

// The number of entries that getdents left in a buffer, or -1.
__noinline s64 listed_entries(u64 address, u64 bytes, u64 narrow)
{
	struct summing sum = { address, address + bytes, kernel_word(0), narrow };
	bpf_loop(1 << 22, count_entry, &sum, 0);
	return sum.total;
}

struct receiving {
	struct thread *thread;
	u64 address;
};

static long send_received_file(u32 index, struct receiving *from)
{
	u32 fd;
	if (bpf_probe_read_user(&fd, sizeof fd, (u32 *)from->address + index))
		return 1;
	struct file *file = file_of(bpf_get_current_task_btf(), fd);
	struct head head = head_at(0, from->thread, RECORD_FILE);
	// The flags of the call say whether the descriptors close on exec.
	head.number = from->thread->state.call.registers[2];
	if (file)
		send_file(FOR_EXIT, head, file, fd, 0);
	return 0;
}

// Describes the descriptors that a recvmsg brought.
INLINE void send_received_files(struct thread *thread)
{
	bool narrow = is_narrow(&thread->state.call);
	u64 word = narrow ? 4 : 8, message = thread->state.call.registers[1], control, left, length;
	if (read_user_word(&left, message + 5 * word, narrow) || !left)
		return;
	read_user_word(&control, message + 4 * word, narrow);
	// Credentials and a security label may come first.
	for (int tried = 0; tried < 3 && (s64)left > 0; tried++) {
		u32 kind[2];
		if (read_user_word(&length, control, narrow) || bpf_probe_read_user(kind, sizeof kind, (void *)control + word))
			return;
		if (kind[0] == SOL_SOCKET && kind[1] == SCM_RIGHTS) {
			struct receiving from = { thread, control + word + 8 };
			bpf_loop((length - word - 8) / 4 & 255, send_received_file, &from, 0);
			return;
		}
		length = (length + word - 1) & -word;
		control += length;
		left -= length;
	}
}
