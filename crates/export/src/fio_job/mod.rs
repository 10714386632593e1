//! A job file for fio with a trace's mix of sizes, directions, randomness, depth and syncs.
//!
//! `mix` measures that for each way of doing I/O, with `sizes` and `depth`, and `sections` says it
//! in fio's options. The file holds numbers and scratch files' names, and no text of the trace.

mod depth;
mod mix;
mod sections;
mod sizes;

pub use mix::Mix;
pub use sections::FioJob;
