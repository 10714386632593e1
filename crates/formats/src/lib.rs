//! Internal to iotape: readers and writers of trace files, one module a format.
//!
//! [`open`] tells the format from the content, and gives a [`Trace`] whose source yields events.
//! Each format's module has `detect`, which judges the first bytes, and `open`, which takes an
//! [`Input`]: the bytes, already decompressed.

pub mod blktrace;
mod block_text;
mod detect;
mod error;
pub mod fio;
mod input;
pub mod ioapps;
mod left_out;
pub mod strace;
pub mod tape;
mod text;

pub use detect::{Trace, files_of, from_input, open};
pub use error::{Error, Place};
pub use input::{Input, Progress};
pub use left_out::LeftOut;
pub use text::LINE_LIMIT;

/// A source that reads a file.
pub type Reader = Box<dyn iotape_model::Source + Send>;
