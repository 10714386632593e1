//! The older tools' command lines, one a file.

pub mod blkiomon;
pub mod blkparse;
pub mod blktrace;
mod block_files;
mod block_recording;
pub mod bno_plot;
pub mod btrace;
pub mod btrecord;
pub mod btreplay;
pub mod btt;
mod cpu_files;
pub mod dcsnoop;
pub mod dcstat;
mod device_lists;
pub mod ioprofiler;
pub mod ioprofiler_trace;
pub mod ioreplay;
pub mod iowatcher;
mod lookups;
