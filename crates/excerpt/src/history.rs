//! The latest events of a live source, compressed in memory, for a flight recorder.
//!
//! Time is cut into segments. Each has its events, and a checkpoint: the events that tell what the
//! threads had open when it began. Both are small tapes. So the oldest segment can be dropped at
//! any time, and a [`Clip`] is one checkpoint and the events of the segments from there on.

use crate::Clip;
use crate::surroundings::Surroundings;
use iotape_formats::tape;
use iotape_model::{Damage, Event, EventKind, Header, Nanos, Operation};
use iotape_resolve::Resolver;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;

/// A clip starts at a checkpoint, so it has up to this share more than was asked for.
const SEGMENTS_IN_TIME: u64 = 4;
const SHORTEST_SEGMENT: Nanos = Nanos(250_000_000);
/// When memory runs out, this share of it is dropped at once.
const SEGMENTS_IN_MEMORY: usize = 8;

/// A stretch of time that is over.
#[derive(Clone)]
pub(crate) struct Segment {
    pub start: Nanos,
    /// Absent at the source's own start.
    pub checkpoint: Option<Arc<[u8]>>,
    pub events: Arc<[u8]>,
}

impl Segment {
    fn bytes(&self) -> usize {
        self.events.len() + self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.len())
    }
}

#[derive(Clone, Default)]
struct Buffer(Rc<RefCell<Vec<u8>>>);

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A tape that is being written to memory.
struct Draft {
    writer: tape::Writer<Buffer>,
    buffer: Buffer,
}

impl Draft {
    fn new() -> io::Result<Draft> {
        let buffer = Buffer::default();
        Ok(Draft { writer: tape::Writer::new(buffer.clone(), &Header::default())?, buffer })
    }

    fn bytes(&self) -> usize {
        self.buffer.0.borrow().len()
    }

    fn finish(self) -> io::Result<Arc<[u8]>> {
        self.writer.finish(&Damage::default())?;
        Ok(self.buffer.0.take().into())
    }
}

/// Takes a live source's events, resolves them, and keeps the latest.
pub struct History {
    header: Header,
    resolver: Resolver,
    surroundings: Surroundings,
    segment_time: Nanos,
    most_bytes: usize,
    segments: VecDeque<Segment>,
    /// The segment that is being written, without its events.
    open: Segment,
    draft: Draft,
}

impl History {
    /// A history for clips that reach back by about `keep`, in `most_bytes` of memory.
    pub fn new(header: &Header, keep: Nanos, most_bytes: usize) -> io::Result<History> {
        Ok(History {
            header: header.clone(),
            resolver: Resolver::new(header),
            surroundings: Surroundings::default(),
            segment_time: Nanos(keep.0 / SEGMENTS_IN_TIME).max(SHORTEST_SEGMENT),
            most_bytes,
            segments: VecDeque::new(),
            open: Segment { start: Nanos::ZERO, checkpoint: None, events: Arc::default() },
            draft: Draft::new()?,
        })
    }

    /// Takes the next event, and gives `sink` the operations that it completes.
    #[inline]
    pub fn push(&mut self, event: &Event, sink: &mut impl FnMut(&Operation)) -> io::Result<()> {
        if !matches!(event.kind, EventKind::Call(_) | EventKind::Wait(_)) {
            for introduction in self.surroundings.note(event) {
                self.draft.writer.write(&introduction)?;
            }
        }
        self.draft.writer.write(event)?;
        self.resolver.push(event, sink);
        if matches!(event.kind, EventKind::Tick)
            && (event.time - self.open.start >= self.segment_time
                || self.draft.bytes() >= self.most_bytes / SEGMENTS_IN_MEMORY)
        {
            self.cut(event.time)?;
        }
        Ok(())
    }

    /// The resolver, which knows how complete the events were.
    pub fn resolver(&mut self) -> &mut Resolver {
        &mut self.resolver
    }

    /// Drops what ended before `time`.
    pub fn forget_before(&mut self, time: Nanos) {
        while !self.segments.is_empty() && self.segments.get(1).unwrap_or(&self.open).start <= time
        {
            self.segments.pop_front();
        }
    }

    /// Drops the oldest events until a quarter of the memory is free, for those of an incident.
    pub fn make_room(&mut self) {
        while self.bytes() > self.most_bytes / 4 * 3 && self.segments.len() > 1 {
            self.segments.pop_front();
        }
    }

    /// Whether it has used up its memory.
    pub fn is_full(&self) -> bool {
        self.bytes() >= self.most_bytes
    }

    /// The events from `from` at the latest, as far as they are still here, until `now`. No event
    /// earlier than `now` may be still to come.
    pub fn clip(&mut self, from: Nanos, now: Nanos) -> io::Result<Clip> {
        self.cut(now)?;
        let first = self.segments.partition_point(|segment| segment.start <= from);
        let segments = self.segments.range(first.saturating_sub(1)..).cloned().collect();
        Ok(Clip::new(&self.header, segments, now))
    }

    fn bytes(&self) -> usize {
        self.segments.iter().chain([&self.open]).map(Segment::bytes).sum::<usize>()
            + self.draft.bytes()
    }

    #[cold]
    fn cut(&mut self, now: Nanos) -> io::Result<()> {
        let events = std::mem::replace(&mut self.draft, Draft::new()?).finish()?;
        let (mut checkpoint, mut written) = (Draft::new()?, Ok(()));
        let mut write = |event: &Event| {
            if written.is_ok() {
                written = checkpoint.writer.write(event);
            }
        };
        self.surroundings.checkpoint(now, &mut write);
        self.resolver.checkpoint(now, &mut write);
        written?;
        let next =
            Segment { start: now, checkpoint: Some(checkpoint.finish()?), events: Arc::default() };
        self.segments.push_back(Segment { events, ..std::mem::replace(&mut self.open, next) });
        Ok(())
    }
}
