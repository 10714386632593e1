//! Makes events of records, in order: gives each its thread and time, and adds the events that a
//! call implies. Lines that need their neighbours are in [`super::pieces`].

use super::aio::Rings;
use super::arguments::{Arguments, Mark};
use super::batch::Kind;
use super::blind::Watch;
use super::cursor::unescape;
use super::feed::Feed;
use super::line::{Leader, Naming, Stamp};
use super::pieces::Piece;
use super::survey::Dialect;
use super::threads::{Deed, Threads};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::CLONE_THREAD;
use iotape_model::{
    Action, Bytes, Call, Damage, Event, EventKind, Field, Nanos, Outcome, Sys, Text, Tid,
};
use std::collections::{BTreeSet, VecDeque};

/// How many strings are kept for reuse, so that a name or a `-y` path costs no allocation.
const MOST_STRINGS: usize = 4096;
/// As many as there can be process ids.
const MOST_CHILDREN: usize = 1 << 22;

/// A call whose text has been read.
pub(super) struct Finished {
    pub tid: u32,
    pub sys: Sys,
    pub outcome: Outcome,
    pub duration: Option<u64>,
    /// The times of its first line and its last.
    pub lines: (u64, u64),
    pub marks: (Mark, Mark),
}

pub(super) struct Assembler {
    pub dialect: Dialect,
    pub threads: Threads,
    /// Unfinished calls by thread.
    pub waiting: HashMap<u32, Piece>,
    /// A line that something else's output broke.
    pub broken: Option<Piece>,
    pub damage: Damage,
    /// The time of the latest line that was not part of a whole call.
    pub now: u64,
    /// The latest call; it is next unless `queue` has events.
    pub event: Event,
    pub queue: VecDeque<Event>,
    pub calls: u64,
    /// The names of flags that meant nothing to us.
    pub unknown_flags: BTreeSet<Bytes>,
    /// Whether a line has told of a thread's exit, so that strace is not keeping quiet about them.
    pub shows_exits: bool,
    /// Until then, the children that have started and not ended.
    children: HashSet<u32>,
    strings: HashSet<Bytes>,
    names: HashMap<u32, Vec<u8>>,
    rings: Rings,
    watch: Watch,
}

impl Assembler {
    pub fn new(dialect: Dialect) -> Assembler {
        let kind = EventKind::Call(Call::new(Sys::Other));
        let (waiting, broken, damage, now, queue, calls, strings, names, rings, watch) =
            Default::default();
        Assembler {
            threads: Threads::new(dialect.first_id),
            event: Event { time: Nanos(0), tid: Tid(0), pid: None, kind },
            dialect,
            waiting,
            broken,
            damage,
            now,
            queue,
            calls,
            unknown_flags: BTreeSet::new(),
            shows_exits: false,
            children: HashSet::default(),
            strings,
            names,
            rings,
            watch,
        }
    }

    /// Takes the feed's current record. True if `event` is the next event; else see `queue`.
    #[inline(always)]
    pub fn take(&mut self, feed: &Feed) -> bool {
        let record = feed.record();
        // The program's own output can look like a call that is not in the table.
        let doubtful = record.kind == Kind::Call
            && record.sys == Sys::Other
            && (!self.dialect.fits(&record.leader)
                || record.leader.is_empty() && self.broken.is_some());
        if record.kind == Kind::Raw || doubtful {
            self.take_raw(feed);
            return false;
        }
        if self.broken.is_some() {
            self.mend();
        }
        let tid = self.owner(feed, &record.leader, Deed::Starts);
        let now = record.leader.nanos;
        let start = match record.kind {
            Kind::SecondHalf(first) => feed.batch.records[first as usize].leader.nanos,
            Kind::FirstHalf => return false,
            _ => now,
        };
        let call = Finished {
            tid,
            sys: record.sys,
            outcome: record.outcome,
            duration: record.duration,
            lines: (start, now),
            marks: record.marks,
        };
        self.finish(&call, &feed.batch.arguments);
        if self.queue.is_empty() {
            return true;
        }
        self.queue.push_back(self.event.clone());
        false
    }

    #[inline(always)]
    pub fn owner(&mut self, feed: &Feed, leader: &Leader, deed: Deed) -> u32 {
        let tid = match feed.tid {
            Some(tid) if leader.naming == Naming::None => tid,
            _ => self.threads.owner(leader, deed, |tid| self.waiting.contains_key(&tid)),
        };
        if leader.named {
            self.note_name(tid, leader.nanos, feed.batch.line(feed.record()));
        }
        tid
    }

    fn note_name(&mut self, tid: u32, time: u64, line: &[u8]) {
        let shown = line.split(|byte| b"<>".contains(byte)).nth(1).unwrap_or_default();
        if self.names.get(&tid).is_none_or(|known| known != shown) {
            self.names.insert(tid, shown.to_vec());
            let mut name = Vec::new();
            unescape(shown, &mut name);
            self.emit(tid, time, EventKind::Name(name.into()));
        }
    }

    pub fn is_running(&self, child: u32) -> bool {
        self.children.contains(&child)
    }

    pub fn forget(&mut self, tid: u32) {
        self.children.remove(&tid);
        self.threads.remove(tid);
        self.names.remove(&tid);
    }

    #[inline(always)]
    fn since_start(&self, time: u64) -> Nanos {
        match self.dialect.clock.stamp {
            Stamp::None => Nanos(0),
            _ => Nanos(time.saturating_sub(self.dialect.zero)),
        }
    }

    pub fn emit(&mut self, tid: u32, time: u64, kind: EventKind) {
        self.queue.push_back(Event {
            time: self.since_start(time),
            tid: Tid(tid),
            pid: None,
            kind,
        });
    }

    /// Makes `event` of the call, and queues the events that come before it.
    #[inline(always)]
    pub fn finish(&mut self, finished: &Finished, arguments: &Arguments) {
        let ((start, last), (from, to)) = (finished.lines, finished.marks);
        let waited = || (last > start).then(|| last - start);
        let duration = finished.duration.or_else(waited);
        let end = start.saturating_add(duration.unwrap_or(0));
        self.event.time = self.since_start(end);
        self.event.tid = Tid(finished.tid);
        self.calls += 1;
        let EventKind::Call(call) = &mut self.event.kind else { return };
        call.reset(finished.sys);
        call.outcome = finished.outcome;
        call.duration = duration.map(Nanos);
        for &(field, value) in &arguments.fields[from.fields as usize..to.fields as usize] {
            call.set(field, value);
        }
        for (key, range) in &arguments.texts[from.texts as usize..to.texts as usize] {
            call.set_text(*key, intern(&mut self.strings, &arguments.bytes[range.clone()]));
        }
        match finished.sys.action() {
            Action::Read | Action::Write if !self.watch.wants_data() => {}
            Action::Seek | Action::Stat | Action::Sleep | Action::Fcntl => {}
            _ => self.follow_up(finished, arguments, end),
        }
    }

    fn follow_up(&mut self, finished: &Finished, arguments: &Arguments, end: u64) {
        let EventKind::Call(call) = &self.event.kind else { return };
        let (tid, (from, to)) = (finished.tid, finished.marks);
        let requests = &arguments.requests[from.requests as usize..to.requests as usize];
        let result = call.outcome.value().and_then(|value| u32::try_from(value).ok()).unwrap_or(0);
        let (blind, ring) = (self.watch.see(call, requests.len()), call.get(Field::Ring));
        match call.action() {
            Action::Clone if result > 0 => {
                self.threads.announce(result);
                let is_process =
                    call.get(Field::Flags).is_none_or(|flags| flags & CLONE_THREAD == 0);
                if is_process && !self.shows_exits && self.children.len() < MOST_CHILDREN {
                    self.children.insert(result);
                }
            }
            Action::Wait => {
                call.get(Field::EndedChild)
                    .into_iter()
                    .for_each(|child| _ = self.children.remove(&(child as u32)));
            }
            Action::Exit => self.threads.exiting(tid),
            Action::Other if result > 0 && self.threads.first_id.is_none() => {
                let name = call.text(Text::Name).map(|name| &name[..]);
                if matches!(name, Some(b"set_tid_address" | b"gettid")) {
                    self.threads.identify(tid, result);
                }
            }
            _ => {}
        }
        for request in requests.iter().take(result as usize) {
            let ring = ring.unwrap_or(0);
            let completion = if finished.sys == Sys::IoSubmit {
                let (submission, completion) = self.rings.submit(ring, request);
                self.emit(tid, finished.lines.0, submission);
                completion
            } else {
                let submitting = self.waiting.values().any(|piece| piece.sys == Sys::IoSubmit);
                self.rings.reap(ring, request, submitting)
            };
            if let Some(completion) = completion {
                self.emit(tid, end, completion);
            }
        }
        if let Some(spot) = blind {
            self.emit(tid, end, EventKind::Blind(spot));
        }
    }

    /// Queues what is left at the end. `several` says that the trace is a set of files.
    pub fn conclude(&mut self, several: bool) {
        self.leave_blocked();
        self.mend();
        let mut waiting: Vec<Piece> = self.waiting.drain().map(|(_, piece)| piece).collect();
        waiting.sort_by_key(|piece| (piece.start, piece.tid));
        self.now = self.now.max(self.event.time.0.saturating_add(self.dialect.zero));
        waiting.into_iter().for_each(|piece| self.abandon(piece));
        self.damage.warnings.extend(self.rings.warning());
        let spots: Vec<_> = self.watch.conclude(several || self.threads.any_named).collect();
        for spot in spots {
            self.emit(self.event.tid.0, self.now, EventKind::Blind(spot));
        }
    }
}

#[inline]
fn intern(strings: &mut HashSet<Bytes>, text: &[u8]) -> Bytes {
    if let Some(known) = strings.get(text) {
        return known.clone();
    }
    if strings.len() == MOST_STRINGS {
        strings.clear();
    }
    let text = Bytes::from(text);
    if text.len() <= 1024 {
        strings.insert(text.clone());
    }
    text
}
