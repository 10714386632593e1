//! Standard output of a command whose exit status is a verdict.
//!
//! Elsewhere a closed pipe ends a command with success. A gate must not pass because `head` has
//! seen enough, so here the rest of the output is dropped and the command goes on to its verdict.

use std::io::{self, Write};

/// A writer that outlives its reader, if it is a gate's.
pub struct Gated<W> {
    out: W,
    is_gate: bool,
    is_closed: bool,
}

impl<W: Write> Gated<W> {
    pub fn new(out: W, is_gate: bool) -> Gated<W> {
        Gated { out, is_gate, is_closed: false }
    }

    /// The result of `write`, or `dropped` once the pipe is closed.
    fn pass<T>(
        &mut self,
        dropped: T,
        write: impl FnOnce(&mut W) -> io::Result<T>,
    ) -> io::Result<T> {
        if !self.is_closed {
            match write(&mut self.out) {
                Err(error) if self.is_gate && error.kind() == io::ErrorKind::BrokenPipe => {
                    self.is_closed = true
                }
                result => return result,
            }
        }
        Ok(dropped)
    }
}

impl<W: Write> Write for Gated<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pass(bytes.len(), |out| out.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pass((), W::flush)
    }
}
