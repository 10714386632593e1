// What the system call recorder sends, and the plans that the loader gives it.
#pragma once

enum {
	// Rows of `plans`: the machine's own calls by number, then those of i386, then socketcall's.
	ROW_I386 = 512,
	ROW_SOCKETCALL = 1024,
	ROWS = 1056,
	COPIES = 3,
	LONGEST_TEXT = 4096,
};

// What a call needs beyond its registers, attributes and copies.
enum {
	PLAN_NONE = 0,
	PLAN_PLAIN = 1,
	PLAN_OPEN = 2,
	PLAN_EXEC = 3,
	// The second register becomes the summed length of the buffers, or -1.
	PLAN_VECTOR = 4,
	// The second register becomes the number of entries, or -1.
	PLAN_LIST = 5,
	PLAN_SOCKETCALL = 6,
	PLAN_RECEIVE = 7,
	PLAN_AIO_SUBMIT = 8,
	PLAN_AIO_REAP = 9,
	PLAN_URING_SETUP = 10,
	PLAN_URING_ENTER = 11,
	PLAN_URING_REGISTER = 12,
	// As PLAN_LIST, where the entries have 32-bit numbers.
	PLAN_COMPAT_LIST = 13,
	// As PLAN_RECEIVE, for as many messages as the call returns.
	PLAN_RECEIVE_MANY = 14,
	// From here on, calls that can bring in the pages of a mapping: mmap, madvise, mlock, mlockall.
	PLAN_MAP = 15,
	PLAN_ADVISE_MAP = 16,
	PLAN_LOCK_RANGE = 17,
	PLAN_LOCK_ALL = 18,
};

enum {
	COPY_NONE = 0,
	COPY_TEXT_IN = 1,
	COPY_BYTES_IN = 2,
	// As many bytes as the next register says, up to `bytes`.
	COPY_SIZED_IN = 3,
	// A struct flock, if the second register is a lock command.
	COPY_LOCK_IN = 4,
	// A range to discard or clone, if the second register is an ioctl request that takes one.
	COPY_RANGE_IN = 5,
	// A struct file_handle, up to `bytes`.
	COPY_HANDLE_IN = 6,
	// This one and those after it are made when the call returns.
	COPY_BYTES_OUT = 7,
	// As many bytes as the call returns.
	COPY_RESULT_OUT = 8,
	COPY_HANDLE_OUT = 9,
};

// Memory that a register points to.
struct copy {
	u8 how;
	u8 index;
	u16 bytes;
};

struct plan {
	u8 kind;
	u8 registers;
	// One more than the index of a register with a descriptor whose attributes are wanted, or 0.
	u8 fd;
	u8 fd2;
	struct copy copies[COPIES];
};

// Each kind of record, and what its head's `detail`, `small` and `number` mean.
enum {
	// struct call; CALL_* bits, the row, the sectors fetched
	RECORD_CALL = 1,
	RECORD_PENDING = 2,
	// A head and bytes that belong to the thread's next call or request; PIECE_*, -, its tag
	RECORD_PIECE = 3,
	// struct spawn; -, -, the child
	RECORD_SPAWN = 4,
	// A head; -, -, the thread's former id
	RECORD_SUPERSEDED = 5,
	// A head; -, -, the status
	RECORD_EXIT = 6,
	// struct name
	RECORD_NAME = 7,
	// struct wait; whether uninterruptible, whether it moved to another CPU, the waker
	RECORD_WAIT = 8,
	// A head; ATTACHED_*: the first sight of a thread whose making was not seen
	RECORD_ATTACHED = 9,
	// A head: the thread made a call in a convention that has no rows
	RECORD_FOREIGN = 10,
	// struct file_record; FILE_*
	RECORD_FILE = 11,
	// struct uring_submit; CALL_* bits, the entries behind it, the completions not yet taken
	RECORD_URING_SUBMIT = 12,
	// struct completion
	RECORD_URING_COMPLETE = 13,
	// struct aio_submit; CALL_* bits, -, its place in the batch
	RECORD_AIO_SUBMIT = 14,
	// struct completion
	RECORD_AIO_COMPLETE = 15,
	// struct fault; FAULT_* bits, -, the sectors fetched
	RECORD_FAULT = 16,
	// struct audit_counts; whether the thread uses io_uring
	RECORD_AUDIT = 17,
	// struct kernel_wait; KERNEL_WAIT_* bits
	RECORD_KERNEL_WAIT = 30,
	// number: the lower half of the cgroup's id; detail: whether the thread was in another before
	RECORD_CGROUP = 24,
};

enum {
	CALL_HAS_ATTRIBUTES = 1,
	CALL_HAS_PIECES = 2,
	CALL_NEVER_RETURNED = 4,
	CALL_HAS_FETCHED = 8,
	CALL_POLLED = 16,
};

// Below COPIES, a piece is the copy with that index.
enum {
	// struct attributes
	PIECE_ATTRIBUTES2 = 3,
	// As a file_record after its head
	PIECE_OPENED = 4,
	// The u64 that stands for an io_uring
	PIECE_RING = 5,
	PIECES = 6,
};

// What an io_uring operation needs beyond its entry. A path is a piece: the first from `address`,
// the second from `offset` or `address3`.
enum {
	URING_FILE = 1,
	URING_VECTOR = 2,
	URING_PATH = 4,
	URING_PATH2 = 8,
	URING_PATH3 = 16,
	// A struct open_how at `offset`, as the second piece
	URING_OPEN_HOW = 32,
	OPEN_HOW_BYTES = 24,
};

enum {
	// `place` is the descriptor. In the head, `number` has the flags of the recvmsg that brought it.
	FILE_DESCRIPTOR = 0,
	// `place` is a slot of the io_uring `owner`. In the head, `number` is the descriptor that it
	// was registered from.
	FILE_REGISTERED = 1,
	// It is mapped from the address `place` up to `owner`. In the head, `small` has the low bits
	// of vm_flags, and `number` the first page.
	FILE_MAPPED = 2,
	// A newly attached process's descriptor `place`; `owner` stands for the open file. In the head, `number` is
	// whether it closes on exec.
	FILE_BROUGHT = 3,
	// A newly attached process's working directory; only the path is filled in.
	FILE_DIRECTORY = 4,
};

enum {
	ATTACHED_UNDESCRIBED = 0,
	// Its name, directory and descriptors follow.
	ATTACHED_DESCRIBED = 1,
	// Another thread with the same descriptors was described.
	ATTACHED_SIBLING = 2,
};

enum {
	FAULT_WRITE = 1,
	FAULT_MAJOR = 2,
	FAULT_HAS_FETCHED = 4,
	// No fault of the program's: the call before it brought in `bytes` from `offset` on.
	FAULT_POPULATED = 8,
	// It ended unseen, at some time before the record's.
	FAULT_UNTIMED = 16,
	// Its mapping holds data, and no program, library or locale.
	FAULT_ON_DATA = 32,
};

struct head {
	u64 time;
	u32 tid;
	u32 pid;
	u8 kind;
	u8 detail;
	u16 small;
	u32 number;
};

struct attributes {
	u32 device;
	u32 mode;
	u64 inode;
	s64 size;
	// For the socket that a call acts on, what connection_of gave.
	s64 position;
};

// Only the registers that the plan counts are sent. The low half of `start` tags its pieces.
struct call {
	struct head head;
	u64 start;
	s64 result;
	// The time taken after `head.time` to send the pieces.
	u64 overhead;
	struct attributes attributes;
	u64 registers[6];
};

struct spawn {
	struct head head;
	u64 flags;
	// The child's id as its parent sees it.
	u64 inner_id;
};

struct name {
	struct head head;
	u8 text[16];
};

struct wait {
	struct head head;
	u64 duration;
	u64 runnable;
	// What the thread slept on, or 0.
	u64 object;
};

enum {
	KERNEL_WAIT_UNINTERRUPTIBLE = 1,
	// The kernel counts it as I/O wait.
	KERNEL_WAIT_FOR_IO = 2,
	KERNEL_WAIT_HAS_WAKER = 4,
	KERNEL_WAIT_UNFINISHED = 8,
	// No sleep, but a time in memory reclaim. The record ends after `duration`.
	KERNEL_WAIT_RECLAIM = 16,
	// A call's sleeps are sampled this often.
	KERNEL_WAIT_PERIOD_NS = 250000,
};

// Stacks start with the innermost frame, and are filled up with zeros.
struct kernel_wait {
	struct head head;
	u64 duration;
	u64 frames[32];
	u64 waker_frames[16];
	u32 waker_tid;
	u32 waker_pid;
	u8 waker_name[16];
};

// The names of its path follow, from the file up to the root, each ending in a zero byte.
struct open_file {
	struct attributes attributes;
	u64 place;
	u64 owner;
	u64 blocks;
	u64 cached_pages;
	u32 links;
	u32 special;
	u32 file_system;
	u32 flags;
	// How many bytes of the names lie below the directory that the open started from, or -1.
	s32 below_start;
	// Whether the names reach the root.
	u32 has_path;
};

struct file_record {
	struct head head;
	struct open_file file;
};

// The kernel's struct io_uring_sqe.
struct sqe {
	u8 opcode;
	u8 flags;
	u16 priority;
	s32 fd;
	u64 offset;
	u64 address;
	u32 length;
	u32 op_flags;
	u64 user_data;
	u16 buffer;
	u16 personality;
	u32 file_index;
	u64 address3;
	u64 reserved;
};

// The low half of its time tags its pieces.
struct uring_submit {
	struct head head;
	u64 ring;
	u64 request;
	// The summed length of a vector's buffers, or -1.
	s64 bytes;
	struct attributes attributes;
	struct sqe sqe;
};

// The kernel's struct iocb.
struct aio_request {
	u64 data;
	u32 key;
	u32 rw_flags;
	u16 opcode;
	s16 priority;
	s32 fd;
	u64 buffer;
	u64 count;
	s64 offset;
	u64 reserved;
	u32 flags;
	u32 event_fd;
};

struct aio_submit {
	struct head head;
	u64 ring;
	u64 request;
	s64 bytes;
	struct attributes attributes;
	struct aio_request iocb;
};

// Where the kernel does not name an io_uring request, `request` is 0.
struct completion {
	struct head head;
	u64 ring;
	u64 request;
	u64 user_data;
	s64 result;
};

struct fault {
	struct head head;
	u64 start;
	u64 address;
	u64 offset;
	u64 bytes;
	u64 around_offset;
	u64 inode;
	u32 device;
	u32 around_bytes;
};

// What the kernel counted for a thread while it was traced.
struct audit_counts {
	struct head head;
	u64 reads;
	u64 writes;
	u64 bytes_read;
	u64 bytes_written;
	u64 fetched;
	// The parts of `fetched` that belong to calls and faults whose start or end was not seen.
	u64 fetched_in_open_calls;
	u64 fetched_in_open_faults;
	u64 dirtied;
	u64 cancelled;
	u64 cpu_time;
};
