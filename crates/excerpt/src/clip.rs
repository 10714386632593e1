//! A stretch of a [`History`](crate::History), as a trace of its own.

use crate::history::Segment;
use iotape_formats::{Input, Reader, tape};
use iotape_model::{Event, EventKind, Header, Nanos, Source, SourceError, Tid};
use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

/// Events that stand on their own. It shares its memory with the history, and can outlive it.
pub struct Clip {
    /// The header of the trace, whose time 0 is the clip's start.
    pub header: Header,
    span: Range<Nanos>,
    tapes: Vec<Arc<[u8]>>,
}

impl Clip {
    pub(crate) fn new(header: &Header, segments: Vec<Segment>, end: Nanos) -> Clip {
        let start = segments.first().map_or(end, |first| first.start);
        let checkpoint = segments.first().and_then(|first| first.checkpoint.clone());
        let header = Header {
            attached: header.attached || checkpoint.is_some(),
            wall_clock: header.wall_clock.map(|clock| clock + start),
            ..header.clone()
        };
        let events = segments.into_iter().map(|segment| segment.events);
        Clip { header, span: start..end, tapes: checkpoint.into_iter().chain(events).collect() }
    }

    /// Its start and end, in the time of the history's source.
    pub fn span(&self) -> Range<Nanos> {
        self.span.clone()
    }

    /// The memory that it holds, which is about the size of its tape.
    pub fn bytes(&self) -> usize {
        self.tapes.iter().map(|tape| tape.len()).sum()
    }

    /// Its events.
    pub fn play(&self) -> impl Source {
        let event = Event { time: Nanos::ZERO, tid: Tid(0), pid: None, kind: EventKind::Tick };
        Playback { clip: self, tapes: self.tapes.iter(), reader: None, event }
    }
}

struct Playback<'a> {
    clip: &'a Clip,
    tapes: std::slice::Iter<'a, Arc<[u8]>>,
    reader: Option<Reader>,
    event: Event,
}

impl Source for Playback<'_> {
    fn header(&self) -> &Header {
        &self.clip.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        loop {
            if let Some(reader) = &mut self.reader
                && let Some(event) = reader.next_event()?
            {
                self.event.clone_from(event);
                count_from(self.clip.span.start, &mut self.event);
                return Ok(Some(&self.event));
            }
            let Some(next) = self.tapes.next() else { return Ok(None) };
            let input = Input::stream("the events in memory", Cursor::new(next.clone()))?;
            self.reader = Some(tape::open(input)?);
        }
    }
}

/// Makes `start` time 0. What was under way then counts from there, as it does after an attach.
fn count_from(start: Nanos, event: &mut Event) {
    let time = event.time - start;
    event.time = time;
    let cut = |duration: &mut Nanos| *duration = time.min(*duration);
    match &mut event.kind {
        EventKind::Call(call) | EventKind::Pending(call) => call.duration.iter_mut().for_each(cut),
        EventKind::Fault(fault) => fault.duration.iter_mut().for_each(cut),
        EventKind::Lookup(lookup) => lookup.duration.iter_mut().for_each(cut),
        EventKind::Wait(wait) => [&mut wait.duration, &mut wait.runnable].into_iter().for_each(cut),
        EventKind::KernelWait(wait) => cut(&mut wait.duration),
        _ => {}
    }
}
