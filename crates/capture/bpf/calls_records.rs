// Made by tools/build-bpf from calls_records.h.
pub const ROW_I386: u32 = 512;
pub const ROW_SOCKETCALL: u32 = 1024;
pub const ROWS: u32 = 1056;
pub const COPIES: u32 = 3;
pub const LONGEST_TEXT: u32 = 4096;
pub const PLAN_NONE: u32 = 0;
pub const PLAN_PLAIN: u32 = 1;
pub const PLAN_OPEN: u32 = 2;
pub const PLAN_EXEC: u32 = 3;
pub const PLAN_VECTOR: u32 = 4;
pub const PLAN_LIST: u32 = 5;
pub const PLAN_SOCKETCALL: u32 = 6;
pub const PLAN_RECEIVE: u32 = 7;
pub const PLAN_AIO_SUBMIT: u32 = 8;
pub const PLAN_AIO_REAP: u32 = 9;
pub const PLAN_URING_SETUP: u32 = 10;
pub const PLAN_URING_ENTER: u32 = 11;
pub const PLAN_URING_REGISTER: u32 = 12;
pub const PLAN_COMPAT_LIST: u32 = 13;
pub const PLAN_RECEIVE_MANY: u32 = 14;
pub const PLAN_MAP: u32 = 15;
pub const PLAN_ADVISE_MAP: u32 = 16;
pub const PLAN_LOCK_RANGE: u32 = 17;
pub const PLAN_LOCK_ALL: u32 = 18;
pub const COPY_NONE: u32 = 0;
pub const COPY_TEXT_IN: u32 = 1;
pub const COPY_BYTES_IN: u32 = 2;
pub const COPY_SIZED_IN: u32 = 3;
pub const COPY_LOCK_IN: u32 = 4;
pub const COPY_RANGE_IN: u32 = 5;
pub const COPY_HANDLE_IN: u32 = 6;
pub const COPY_BYTES_OUT: u32 = 7;
pub const COPY_RESULT_OUT: u32 = 8;
pub const COPY_HANDLE_OUT: u32 = 9;
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Copy {
    pub how: u8,
    pub index: u8,
    pub bytes: u16,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Plan {
    pub kind: u8,
    pub registers: u8,
    pub fd: u8,
    pub fd2: u8,
    pub copies: [Copy; COPIES as usize],
}
pub const RECORD_CALL: u32 = 1;
pub const RECORD_PENDING: u32 = 2;
pub const RECORD_PIECE: u32 = 3;
pub const RECORD_SPAWN: u32 = 4;
pub const RECORD_SUPERSEDED: u32 = 5;
pub const RECORD_EXIT: u32 = 6;
pub const RECORD_NAME: u32 = 7;
pub const RECORD_WAIT: u32 = 8;
pub const RECORD_ATTACHED: u32 = 9;
pub const RECORD_FOREIGN: u32 = 10;
pub const RECORD_FILE: u32 = 11;
pub const RECORD_URING_SUBMIT: u32 = 12;
pub const RECORD_URING_COMPLETE: u32 = 13;
pub const RECORD_AIO_SUBMIT: u32 = 14;
pub const RECORD_AIO_COMPLETE: u32 = 15;
pub const RECORD_FAULT: u32 = 16;
pub const RECORD_AUDIT: u32 = 17;
pub const RECORD_KERNEL_WAIT: u32 = 30;
pub const RECORD_CGROUP: u32 = 24;
pub const CALL_HAS_ATTRIBUTES: u32 = 1;
pub const CALL_HAS_PIECES: u32 = 2;
pub const CALL_NEVER_RETURNED: u32 = 4;
pub const CALL_HAS_FETCHED: u32 = 8;
pub const CALL_POLLED: u32 = 16;
pub const PIECE_ATTRIBUTES2: u32 = 3;
pub const PIECE_OPENED: u32 = 4;
pub const PIECE_RING: u32 = 5;
pub const PIECES: u32 = 6;
pub const URING_FILE: u32 = 1;
pub const URING_VECTOR: u32 = 2;
pub const URING_PATH: u32 = 4;
pub const URING_PATH2: u32 = 8;
pub const URING_PATH3: u32 = 16;
pub const URING_OPEN_HOW: u32 = 32;
pub const OPEN_HOW_BYTES: u32 = 24;
pub const FILE_DESCRIPTOR: u32 = 0;
pub const FILE_REGISTERED: u32 = 1;
pub const FILE_MAPPED: u32 = 2;
pub const FILE_BROUGHT: u32 = 3;
pub const FILE_DIRECTORY: u32 = 4;
pub const ATTACHED_UNDESCRIBED: u32 = 0;
pub const ATTACHED_DESCRIBED: u32 = 1;
pub const ATTACHED_SIBLING: u32 = 2;
pub const FAULT_WRITE: u32 = 1;
pub const FAULT_MAJOR: u32 = 2;
pub const FAULT_HAS_FETCHED: u32 = 4;
pub const FAULT_POPULATED: u32 = 8;
pub const FAULT_UNTIMED: u32 = 16;
pub const FAULT_ON_DATA: u32 = 32;
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Head {
    pub time: u64,
    pub tid: u32,
    pub pid: u32,
    pub kind: u8,
    pub detail: u8,
    pub small: u16,
    pub number: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Attributes {
    pub device: u32,
    pub mode: u32,
    pub inode: u64,
    pub size: i64,
    pub position: i64,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Call {
    pub head: Head,
    pub start: u64,
    pub result: i64,
    pub overhead: u64,
    pub attributes: Attributes,
    pub registers: [u64; 6],
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Spawn {
    pub head: Head,
    pub flags: u64,
    pub inner_id: u64,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Name {
    pub head: Head,
    pub text: [u8; 16],
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Wait {
    pub head: Head,
    pub duration: u64,
    pub runnable: u64,
    pub object: u64,
}
pub const KERNEL_WAIT_UNINTERRUPTIBLE: u32 = 1;
pub const KERNEL_WAIT_FOR_IO: u32 = 2;
pub const KERNEL_WAIT_HAS_WAKER: u32 = 4;
pub const KERNEL_WAIT_UNFINISHED: u32 = 8;
pub const KERNEL_WAIT_RECLAIM: u32 = 16;
pub const KERNEL_WAIT_PERIOD_NS: u32 = 250000;
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct KernelWait {
    pub head: Head,
    pub duration: u64,
    pub frames: [u64; 32],
    pub waker_frames: [u64; 16],
    pub waker_tid: u32,
    pub waker_pid: u32,
    pub waker_name: [u8; 16],
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct OpenFile {
    pub attributes: Attributes,
    pub place: u64,
    pub owner: u64,
    pub blocks: u64,
    pub cached_pages: u64,
    pub links: u32,
    pub special: u32,
    pub file_system: u32,
    pub flags: u32,
    pub below_start: i32,
    pub has_path: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct FileRecord {
    pub head: Head,
    pub file: OpenFile,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Sqe {
    pub opcode: u8,
    pub flags: u8,
    pub priority: u16,
    pub fd: i32,
    pub offset: u64,
    pub address: u64,
    pub length: u32,
    pub op_flags: u32,
    pub user_data: u64,
    pub buffer: u16,
    pub personality: u16,
    pub file_index: u32,
    pub address3: u64,
    pub reserved: u64,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct UringSubmit {
    pub head: Head,
    pub ring: u64,
    pub request: u64,
    pub bytes: i64,
    pub attributes: Attributes,
    pub sqe: Sqe,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct AioRequest {
    pub data: u64,
    pub key: u32,
    pub rw_flags: u32,
    pub opcode: u16,
    pub priority: i16,
    pub fd: i32,
    pub buffer: u64,
    pub count: u64,
    pub offset: i64,
    pub reserved: u64,
    pub flags: u32,
    pub event_fd: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct AioSubmit {
    pub head: Head,
    pub ring: u64,
    pub request: u64,
    pub bytes: i64,
    pub attributes: Attributes,
    pub iocb: AioRequest,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Completion {
    pub head: Head,
    pub ring: u64,
    pub request: u64,
    pub user_data: u64,
    pub result: i64,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Fault {
    pub head: Head,
    pub start: u64,
    pub address: u64,
    pub offset: u64,
    pub bytes: u64,
    pub around_offset: u64,
    pub inode: u64,
    pub device: u32,
    pub around_bytes: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct AuditCounts {
    pub head: Head,
    pub reads: u64,
    pub writes: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub fetched: u64,
    pub fetched_in_open_calls: u64,
    pub fetched_in_open_faults: u64,
    pub dirtied: u64,
    pub cancelled: u64,
    pub cpu_time: u64,
}
