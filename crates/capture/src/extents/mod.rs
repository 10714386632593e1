//! Adds to a live source the holes and unwritten extents of the files that its target uses.
//!
//! A thread of its own asks the file system, so neither the target nor the reader of the rings
//! waits for the answer. That comes a few milliseconds after the open; the resolver works out what
//! the target's first writes have changed by then.

mod fiemap;
mod finding;

use crate::probe::threadless;
use finding::Wanted;
use foldhash::HashSet;
use iotape_model::{
    Action, Bytes, Damage, Device, Event, EventKind, Extent, Header, Nanos, Source, SourceError,
};
use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant, SystemTime};

/// The files that can wait for their turn, and those that are remembered as done.
const WAITING: usize = 1 << 12;
const REMEMBERED: usize = 1 << 16;
/// How long the end of a recording waits for the last answers. A disk may hang.
const PATIENCE: Duration = Duration::from_secs(1);

/// A live source, with [`Extent`] events among its own.
pub struct WithExtents<S> {
    source: S,
    mapper: Mapper,
    /// The time of the source's last event, other than a tick.
    time: Nanos,
    has_ended: bool,
    lent: Event,
}

/// The recorder's side of the thread that maps files.
struct Mapper {
    seen: HashSet<(Device, u64)>,
    /// The directory that the target started in.
    cwd: Option<Bytes>,
    questions: Option<SyncSender<Wanted>>,
    answers: Receiver<(Nanos, Vec<Extent>)>,
    /// The extents that are yet to be told, each with the time by which it was found.
    found: VecDeque<(Nanos, Extent)>,
}

impl<S: Source> WithExtents<S> {
    /// Wraps a source that has just started.
    pub fn new(source: S) -> WithExtents<S> {
        let header = source.header();
        let now = Nanos::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let (since, age) = (Instant::now(), now - header.wall_clock.unwrap_or(now));
        let (questions, asked) = mpsc::sync_channel::<Wanted>(WAITING);
        let (answer, answers) = mpsc::channel();
        let work = move || {
            for wanted in asked {
                let extents = wanted.open().map(|file| fiemap::extents(&file, wanted.file));
                _ = answer.send((age + since.elapsed().into(), extents.unwrap_or_default()));
            }
        };
        // Without the thread nothing is answered, as on a file system that has no extents.
        _ = std::thread::Builder::new().name("extents".into()).spawn(work);
        let mapper = Mapper {
            seen: HashSet::default(),
            cwd: header.cwd.clone(),
            questions: Some(questions),
            answers,
            found: VecDeque::new(),
        };
        let lent = threadless(Nanos::ZERO, EventKind::Tick);
        WithExtents { source, mapper, time: Nanos::ZERO, has_ended: false, lent }
    }
}

impl Mapper {
    #[inline]
    fn see(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Call(call) if call.action() != Action::Open => {}
            EventKind::Tick => {
                while let Ok(answer) = self.answers.try_recv() {
                    self.keep(answer);
                }
            }
            _ => self.ask_about(event),
        }
    }

    fn ask_about(&mut self, event: &Event) {
        let Some((file, attributes)) = finding::file_of(event) else { return };
        // An empty file gets all its blocks from calls that the trace has.
        let is_wanted = Extent::are_recorded_for(attributes);
        if !is_wanted && attributes.get(iotape_model::Field::Size) != Some(0) {
            return;
        }
        if self.seen.len() >= REMEMBERED {
            self.seen.clear();
        }
        if self.seen.insert(file)
            && is_wanted
            && let Some(questions) = &self.questions
            && questions.try_send(Wanted::new(file, event, self.cwd.as_ref())).is_err()
        {
            // The next open asks again.
            self.seen.remove(&file);
        }
    }

    fn keep(&mut self, (time, extents): (Nanos, Vec<Extent>)) {
        self.found.extend(extents.into_iter().map(|extent| (time, extent)));
    }

    fn finish(&mut self) {
        self.questions = None;
        let end = Instant::now() + PATIENCE;
        while let Ok(answer) =
            self.answers.recv_timeout(end.saturating_duration_since(Instant::now()))
        {
            self.keep(answer);
        }
    }
}

impl<S: Source> Source for WithExtents<S> {
    fn header(&self) -> &Header {
        self.source.header()
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        // Every call that could have changed an extent has started by the time of its event.
        let is_due = |(time, _): &mut (Nanos, Extent)| *time <= self.time || self.has_ended;
        if let Some((_, extent)) = self.mapper.found.pop_front_if(is_due) {
            self.lent = threadless(self.time, EventKind::Extent(extent));
            return Ok(Some(&self.lent));
        }
        if self.has_ended {
            return Ok(None);
        }
        let Some(event) = self.source.next_event()? else {
            self.has_ended = true;
            self.mapper.finish();
            let Some((_, extent)) = self.mapper.found.pop_front() else { return Ok(None) };
            self.lent = threadless(self.time, EventKind::Extent(extent));
            return Ok(Some(&self.lent));
        };
        // A tick is not stored, so an extent at its time would make the trace longer.
        self.time = if matches!(event.kind, EventKind::Tick) { self.time } else { event.time };
        self.mapper.see(event);
        Ok(Some(event))
    }

    fn damage(&self) -> Damage {
        self.source.damage()
    }
}
