// Made by tools/build-bpf from dcache_records.h.
pub const RESULT_NONE: u32 = 0;
pub const RESULT_HIT: u32 = 1;
pub const RESULT_NEGATIVE_HIT: u32 = 2;
pub const RESULT_MISS: u32 = 3;
pub const RESULT_LONG_NAME: u32 = 4;
pub const SHORT_NAME: u32 = 256;
pub const LONG_NAME: u32 = 4096;
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Lookup {
    pub time: u64,
    pub duration: u64,
    pub tid: u32,
    pub pid: u32,
    pub comm: [u8; 16],
    pub result: u32,
    pub slow: u32,
}
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Totals {
    pub references: u64,
    pub slow: u64,
    pub misses: u64,
    pub negative_hits: u64,
    pub unused: [u64; 4],
}
