// Made by tools/build-bpf from probe_records.h.
pub const MOST_RINGS: u32 = 16;
pub const COUNTER_LOST: u32 = 0;
pub const COUNTER_LIVING: u32 = 1;
pub const COUNTER_ADOPTED: u32 = 2;
pub const COUNTER_BEGUN: u32 = 3;
pub const COUNTER_GROWN: u32 = 4;
pub const COUNTERS: u32 = 5;
pub const SCOPE_CHOSEN: u32 = 0;
pub const SCOPE_CGROUP: u32 = 1;
pub const SCOPE_ALL: u32 = 2;
pub const SCOPE_NAMED: u32 = 3;
pub const CHOSEN_RUNNING: u32 = 1;
pub const CHOSEN_HELD: u32 = 2;
pub const CHOSEN_MEMBER: u32 = 3;
pub const MOST_CGROUP_STEPS: u32 = 32;
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct CgroupStep {
    pub distance: u32,
    pub name: [u8; 256],
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct NamePattern {
    pub advancing: [u64; 256],
    pub stars: u64,
    pub accepting: u64,
}
