//! Writing a tape.

use super::chunk::Builder;
use super::column::Plain;
use super::frame::{self, Label};
use super::{MAGIC, VERSION, header};
use iotape_model::{Damage, Event, EventKind, Header, Nanos};
use std::io::{self, Write};

/// A tick that finds an event this old flushes the chunk. With the ticks' own spacing and the
/// recorder's delay, no event waits a second.
const HOLD: Nanos = Nanos(500_000_000);

/// Writes events to a tape. It needs no buffer under it. A tape that is not finished reads as
/// truncated.
pub struct Writer<W> {
    out: W,
    chunk: Builder,
    zstd: zstd::zstd_safe::CCtx<'static>,
    events: u64,
    bytes: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a tape with this header.
    pub fn new(mut out: W, header: &Header) -> io::Result<Writer<W>> {
        let preamble = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&preamble)?;
        let zstd = zstd::zstd_safe::CCtx::create();
        let mut writer =
            Writer { out, chunk: Builder::new(), zstd, events: 0, bytes: preamble.len() as u64 };
        writer.frame(Label { kind: frame::HEADER, ..Label::default() }, &header::encode(header))?;
        Ok(writer)
    }

    /// Adds an event. Pass ticks on too: they are what flushes a quiet recording.
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        let due = match event.kind {
            EventKind::Tick => {
                self.chunk.earliest().is_some_and(|earliest| event.time - earliest >= HOLD)
            }
            _ => {
                self.chunk.push(event);
                self.chunk.is_full()
            }
        };
        if due { self.flush() } else { Ok(()) }
    }

    /// Ends the tape, and gives its size in bytes. `damage` is that of the events' source.
    pub fn finish(mut self, damage: &Damage) -> io::Result<u64> {
        self.flush()?;
        let label = Label { kind: frame::END, events_before: self.events, ..Label::default() };
        self.frame(label, &header::encode_end(damage))?;
        Ok(self.bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some((label, plain)) = self.chunk.take(self.events) else { return Ok(()) };
        self.events += u64::from(label.events);
        self.frame(label, &plain)
    }

    fn frame(&mut self, label: Label, plain: &Plain) -> io::Result<()> {
        let frame = frame::encode(label, plain, &mut self.zstd)?;
        self.bytes += frame.len() as u64;
        self.out.write_all(&frame)?;
        self.out.flush()
    }
}
