// Made by tools/build-bpf from stacks_records.h.
pub const RECORD_CODE: u32 = 64;
pub const RECORD_STACK: u32 = 65;
pub const RECORD_STACK_CHUNK: u32 = 66;
pub const STACK_NEVER: u32 = 0;
pub const STACK_ON_STORAGE: u32 = 1;
pub const STACK_ON_ANY: u32 = 2;
pub const STACK_ALWAYS: u32 = 3;
pub const PACE_PERIOD: u32 = 0;
pub const PACE_SAMPLES_ALL: u32 = 1;
pub const PACE_WORDS: u32 = 2;
pub const STACK_CHUNK: u32 = 1024;
pub const MOST_STACK_CHUNKS: u32 = 128;
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Life {
    pub started: u64,
    pub execs: u64,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Code {
    pub head: Head,
    pub life: Life,
    pub start: u64,
    pub end: u64,
    pub first_page: u64,
    pub inode: u64,
    pub size: u64,
    pub device: u32,
    pub version: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Stack {
    pub head: Head,
    pub life: Life,
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub lr: u64,
    pub stands_for: u64,
    pub inner_pid: u32,
    pub uid: u32,
    pub mount_namespace: u32,
    pub is_always: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct StackChunk {
    pub head: Head,
    pub bytes: [u8; STACK_CHUNK as usize],
}
