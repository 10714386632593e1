//! An object's records in time order, with its losses and the passing of time.

use super::records::{COUNTER_LIVING, COUNTER_LOST};
use super::{Object, Session, Target, now};
use iotape_model::{Event, EventKind, Nanos, Tid};
use rustix::process::{getpriority_process, setpriority_process};

/// How often the rings are read. Polling spares the traced threads the cost of waking the reader.
const PERIOD: Nanos = Nanos(10_000_000);
/// How long a program may take between reading the clock and sending its record.
const SLACK: Nanos = Nanos(500_000);
const VISIT_PERIOD: Nanos = Nanos(500_000_000);

/// What a [`Stream`] yields. Its times are those of the trace.
#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A record, aligned to 8 bytes. [`Session::time`] converts the time that it starts with.
    Record(&'a [u8]),
    /// This many events were dropped shortly before this time.
    Lost(Nanos, u64),
    /// No record earlier than this is still to come.
    Tick(Nanos),
}

/// An event that belongs to no thread, such as a loss or a tick.
pub(crate) fn threadless(time: Nanos, kind: EventKind) -> Event {
    Event { time, tid: Tid(0), pid: None, kind }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Records,
    Tick,
    Rest,
}

/// Puts the reading thread ahead of the target for a while: on a busy machine, an equal share of
/// the CPU would let the rings overflow. Without the privilege it does nothing.
struct Urgency {
    thread: Option<rustix::process::Pid>,
    usual: i32,
}

impl Urgency {
    const NICE: i32 = -15;

    fn raise() -> Option<Urgency> {
        let thread = Some(rustix::thread::gettid());
        let usual = getpriority_process(thread).ok().filter(|&usual| usual > Self::NICE)?;
        setpriority_process(thread, Self::NICE).ok().map(|()| Urgency { thread, usual })
    }
}

impl Drop for Urgency {
    fn drop(&mut self) {
        let _ = setpriority_process(self.thread, self.usual);
    }
}

/// The records of an [`Object`].
pub struct Stream {
    object: Object,
    step: Step,
    looked: Nanos,
    horizon: Nanos,
    lost: u64,
    is_last_pass: bool,
    visitor: Option<(&'static str, Nanos)>,
    _urgency: Option<Urgency>,
}

impl Stream {
    pub(super) fn new(object: Object) -> Stream {
        let (looked, horizon) = (Nanos::ZERO, Nanos::ZERO);
        Stream {
            object,
            step: Step::Rest,
            looked,
            horizon,
            lost: 0,
            is_last_pass: false,
            visitor: None,
            _urgency: Urgency::raise(),
        }
    }

    /// Runs this `iter/task` program twice a second, and once more at the end.
    pub fn visiting(self, program: &'static str) -> Stream {
        Stream { visitor: Some((program, now())), ..self }
    }

    /// The object, for its maps.
    pub fn object(&mut self) -> &mut Object {
        &mut self.object
    }

    /// The session that the object was loaded with.
    pub fn session(&self) -> &Session {
        &self.object.session
    }

    /// The next item, within about 10 ms; `None` at the end, when the programs are detached.
    #[inline]
    pub fn next_item(&mut self) -> Option<Item<'_>> {
        loop {
            match self.step {
                Step::Records if self.object.rings.advance() => {
                    return Some(Item::Record(self.object.rings.record()));
                }
                Step::Records => {
                    self.step = Step::Tick;
                    let lost = self.object.counter(COUNTER_LOST);
                    let new = lost - std::mem::replace(&mut self.lost, lost);
                    if new > 0 {
                        return Some(Item::Lost(self.session().time(self.horizon.0), new));
                    }
                }
                Step::Tick => {
                    self.step = Step::Rest;
                    return Some(Item::Tick(self.session().time(self.horizon.0)));
                }
                Step::Rest if self.is_last_pass => return None,
                Step::Rest => self.start_pass(),
            }
        }
    }

    #[cold]
    fn start_pass(&mut self) {
        std::thread::sleep((self.looked + PERIOD - now()).into());
        let can_end = self.object.target.as_ref().is_some_and(Target::can_end);
        self.is_last_pass = self.session().is_stopped()
            || can_end && self.object.counter(COUNTER_LIVING) as i64 <= 0;
        if let Some((program, last)) = &mut self.visitor
            && (self.is_last_pass || now() - *last >= VISIT_PERIOD)
        {
            *last = now();
            // A visit that fails for want of memory or descriptors is made up for by the next.
            let _ = self.object.visit_tasks(program);
        }
        if self.is_last_pass {
            self.object.detach();
        }
        self.looked = now();
        self.horizon = if self.is_last_pass { self.looked } else { self.looked - SLACK };
        self.object.rings.look(self.horizon.0);
        self.step = Step::Records;
    }
}
