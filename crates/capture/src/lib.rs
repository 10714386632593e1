//! Internal to iotape: the BPF and ptrace recorders, and what this kernel offers.

pub mod block;
pub mod bpf;
pub mod dcache;
pub mod doctor;
pub mod launch;
pub mod ptrace;
pub mod snapshot;
