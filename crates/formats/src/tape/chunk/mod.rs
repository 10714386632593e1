//! A chunk's content: a table for each shape of row, and the order in which their rows interleave.
//!
//! Rows that share a table are alike (the same call, with the same columns), so each column
//! predicts well. A row's time is kept as the gap since its thread's last event.

mod build;
mod parse;

pub use build::Builder;
pub use parse::Chunk;

/// Limits that keep a hostile chunk from exhausting memory. The writer stays far below them.
const MOST_EVENTS: usize = 1 << 20;
const MOST_VALUES: usize = 1 << 22;
const MOST_TABLES: usize = 1 << 16;
const MOST_STRINGS: usize = 1 << 20;

/// The type of a column of numbers.
const NUMBERS: u64 = 0;
/// The type of a column of indexes into the chunk's strings.
const STRINGS: u64 = 1;
