//! blkparse, btt and blkiomon: their layouts, with figures that agree with the kernel's.
//!
//! They work on blktrace's records and not on requests, because they show and count single
//! events. An [`Input`] gives records from any trace that has block events.

pub mod blkiomon;
pub mod blkparse;
pub mod btt;
mod input;
mod pipe_order;
mod set_order;

pub use input::Input;

use iotape_formats::blktrace::{Record, category};
use iotape_model::{Bytes, SourceError, escape};
use std::borrow::Cow;
use std::io;
use std::path::Path;

/// Why one of these tools failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The trace could not be read.
    #[error("{0}")]
    Read(SourceError),
    /// A result could not be written.
    #[error("cannot write {name}")]
    Write {
        /// Where it was to go.
        name: String,
        /// The system's reason.
        #[source]
        cause: io::Error,
    },
    /// The command line asks for something that cannot be done.
    #[error("{0}")]
    Usage(String),
}

impl From<iotape_formats::Error> for Error {
    fn from(error: iotape_formats::Error) -> Error {
        Error::Read(error.into())
    }
}

/// Somewhere to write to, with a name for when that fails.
pub struct Output<'a> {
    name: String,
    writer: Box<dyn io::Write + 'a>,
    /// What is still to be written.
    buffer: Vec<u8>,
}

impl<'a> Output<'a> {
    /// Writes to `writer`, which is the file at `path` or, for `-`, standard output.
    pub fn new(path: &Path, writer: impl io::Write + 'a) -> Output<'a> {
        let is_stdout = path == Path::new("-");
        let name = if is_stdout { "standard output".into() } else { Bytes::from(path).to_string() };
        Output { name, writer: Box::new(writer), buffer: Vec::new() }
    }

    /// Writes the buffer if it is full.
    #[inline]
    fn spill(&mut self) -> Result<(), Error> {
        if self.buffer.len() >= 64 << 10 { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Error> {
        let written = self.writer.write_all(&self.buffer).and_then(|()| self.writer.flush());
        self.buffer.clear();
        written.map_err(|cause| Error::Write { name: self.name.clone(), cause })
    }
}

/// Appends formatted text to a `Vec<u8>`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        use std::io::Write;
        let _ = write!($out, $($format)*);
    }};
}
use put;

/// Whether an event is about a read or a write of data, and not a flush, a discard or a command.
#[inline]
fn moves_data(record: &Record) -> bool {
    record.bytes > 0 && !record.is(category::DISCARD | category::PASSTHROUGH | category::NOTE)
}

/// Text from a trace as the old tools print it, unless it could act on a terminal.
fn harmless(text: &[u8]) -> Cow<'_, [u8]> {
    let acts = |c: char| c != '\t' && c.is_control();
    match str::from_utf8(text) {
        Ok(plain) if !plain.contains(acts) => text.into(),
        _ => escape(text).to_string().into_bytes().into(),
    }
}
