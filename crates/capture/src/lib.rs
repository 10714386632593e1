//! Internal to iotape: the BPF and ptrace recorders, and what this kernel offers.
//!
//! Each recorder is a [`Source`](iotape_model::Source) of live events: [`bpf`] and [`ptrace`] for
//! system calls, [`block`] for block requests and [`dcache`] for name lookups. [`recorders`]
//! starts several as one source. The BPF recorders stand on [`probe`], and their C
//! sources are in this crate's `bpf` directory.
//!
//! [`launch`] starts a command and holds it until a recorder is ready, [`snapshot`] describes a
//! process that already runs, and [`doctor`] finds out which recorders can work here. [`named`]
//! finds a process, a service or a container by its name. [`extents`] adds how files are allocated.

pub mod block;
pub mod bpf;
mod convention;
pub mod dcache;
pub mod doctor;
pub mod extents;
pub mod heap;
pub mod launch;
mod merge;
pub mod named;
pub mod probe;
pub mod ptrace;
pub mod recorders;
pub mod snapshot;
