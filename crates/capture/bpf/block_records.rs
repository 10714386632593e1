// Made by tools/build-bpf from block_records.h.
pub const STEP_QUEUE: u32 = 0;
pub const STEP_BACK_MERGE: u32 = 1;
pub const STEP_FRONT_MERGE: u32 = 2;
pub const STEP_GET_REQUEST: u32 = 3;
pub const STEP_REQUEUE: u32 = 4;
pub const STEP_ISSUE: u32 = 5;
pub const STEP_COMPLETE: u32 = 6;
pub const STEP_PLUG: u32 = 7;
pub const STEP_UNPLUG: u32 = 8;
pub const STEP_TIMER_UNPLUG: u32 = 9;
pub const STEP_INSERT: u32 = 10;
pub const STEP_SPLIT: u32 = 11;
pub const STEP_REMAP: u32 = 12;
pub const OP_ZONE_APPEND: u32 = 255;
pub const MOST_POOLED_DISKS: u32 = 32;
pub const QUEUED_BY_KERNEL: u32 = 1;
pub const QUEUED_AFTER_THROTTLING: u32 = 2;
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct DiskUser {
    pub time: u64,
    pub cgroup: u64,
    pub name: [u8; 16],
    pub pid: u32,
    pub disk: u32,
    pub dirtyings: u32,
    pub unused: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct BlockRecord {
    pub time: u64,
    pub sector: u64,
    pub value: u64,
    pub inode: u64,
    pub disk: u32,
    pub step: u32,
    pub bytes: u32,
    pub flags: u32,
    pub status: u32,
    pub cpu: u32,
    pub tid: u32,
    pub pid: u32,
    pub from: u32,
    pub to: u32,
    pub dirtier: u32,
    pub unused: u32,
    pub name: [u8; 16],
}
