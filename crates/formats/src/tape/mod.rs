//! The tape (`.iot`), which `docs/tape.md` specifies.
//!
//! A tape is a preamble and then frames: a header, chunks of events, and an end. Each frame has
//! its own checksums and says how many events came before it, and no chunk refers to another.
//! So a reader that meets damage finds the next frame, knows how many events it lost, and reads
//! on; and a tape without its end frame is known to be truncated. The writer hands a frame to the
//! system in one piece, and on a live source holds no event for a second.
//!
//! From the outside in: `frame` finds frames, `chunk` lays a chunk out as tables, `column` codes
//! one column, and `row` says which columns an event has.

mod audit;
mod chunk;
mod column;
mod frame;
mod header;
mod read;
mod row;
#[cfg(test)]
mod tests;
mod wire;
mod write;

pub use read::open;
pub use write::Writer;

const MAGIC: &[u8; 8] = b"\x89IOT\r\n\x1a\n";
const VERSION: u32 = 1;
/// The magic number and the version.
const PREAMBLE: usize = 12;

/// Whether a file that starts so is a tape, or the start of one.
pub fn detect(head: &[u8]) -> bool {
    head.starts_with(&MAGIC[..4])
}
