//! An object's records in time order, with its losses and the passing of time.

use super::records::{COUNTER_LIVING, COUNTER_LOST};
use super::{Object, Session, Target, now};
use iotape_model::units::counted;
use iotape_model::{Event, EventKind, Nanos, Tid};
use rustix::process::{getpriority_process, setpriority_process};
use std::sync::atomic::Ordering;

/// How often the rings are read. Polling spares the traced threads the cost of waking the reader.
const PERIOD: Nanos = Nanos(10_000_000);
/// How long a program may take between reading the clock and sending its record.
const SLACK: Nanos = Nanos(500_000);
const VISIT_PERIOD: Nanos = Nanos(500_000_000);
/// How often the kernel is asked for the runs that it skipped, which takes a call for each program.
const SKIPS_PERIOD: Nanos = Nanos(100_000_000);

/// What a [`Stream`] yields. Its times are those of the trace.
#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A record, aligned to 8 bytes. [`Session::time`] converts the time that it starts with.
    Record(&'a [u8]),
    /// This many events were dropped shortly before this time.
    Lost(Nanos, u64),
    /// No record earlier than this is still to come.
    Tick(Nanos),
    /// The recording is over, and the next call fixes its end. The last records follow.
    Closing,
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
    Due,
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
    /// All losses so far, and those of them that have been yielded.
    lost: u64,
    told_lost: u64,
    /// The runs that the kernel has skipped since the stream began, and before.
    skipped: u64,
    skipped_before: u64,
    asked_for_skips: Nanos,
    is_last_pass: bool,
    visitor: Option<(&'static str, Nanos)>,
    _urgency: Option<Urgency>,
}

impl Stream {
    pub(super) fn new(mut object: Object) -> Stream {
        object.release_types();
        let (looked, horizon) = (Nanos::ZERO, Nanos::ZERO);
        Stream {
            skipped_before: object.skipped_runs(),
            object,
            step: Step::Rest,
            looked,
            horizon,
            lost: 0,
            told_lost: 0,
            skipped: 0,
            asked_for_skips: Nanos::ZERO,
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

    /// The next item, within about 10 ms; `None` at the end. The programs stay attached until the
    /// stream is dropped: detaching takes a while, and the other recorders would run on meanwhile.
    #[inline(always)]
    pub fn next_item(&mut self) -> Option<Item<'_>> {
        loop {
            match self.step {
                Step::Records if self.object.rings.advance() => {
                    return Some(Item::Record(self.object.rings.record()));
                }
                Step::Records => {
                    self.step = Step::Tick;
                    let new = self.lost.saturating_sub(self.told_lost);
                    self.told_lost += new;
                    if new > 0 {
                        return Some(Item::Lost(self.session().time(self.horizon.0), new));
                    }
                }
                Step::Tick => {
                    self.step = Step::Rest;
                    return Some(Item::Tick(self.session().time(self.horizon.0)));
                }
                Step::Rest if self.is_last_pass => return None,
                Step::Rest => {
                    self.step = Step::Due;
                    if self.rest() {
                        return Some(Item::Closing);
                    }
                }
                Step::Due => self.start_pass(),
            }
        }
    }

    /// Waits until the next pass is due, and says whether that is the last.
    #[cold]
    fn rest(&mut self) -> bool {
        std::thread::sleep((self.looked + PERIOD - now()).into());
        let can_end = self.object.target.as_ref().is_some_and(Target::can_end);
        self.is_last_pass = self.session().is_stopped()
            || can_end && self.object.counter(COUNTER_LIVING) as i64 <= 0;
        self.is_last_pass
    }

    #[cold]
    fn start_pass(&mut self) {
        if let Some((program, last)) = &mut self.visitor
            && (self.is_last_pass || now() - *last >= VISIT_PERIOD)
        {
            *last = now();
            // A visit that fails for want of memory or descriptors is made up for by the next.
            let _ = self.object.visit_tasks(program);
        }
        if !self.is_last_pass {
            self.object.grow_rings();
        }
        self.looked = now();
        self.horizon = if self.is_last_pass { self.looked } else { self.looked - SLACK };
        self.session().ended.store(self.is_last_pass, Ordering::Relaxed);
        self.count_losses();
        self.object.rings.look(self.horizon.0);
        self.step = Step::Records;
    }

    /// Adds up what the programs dropped, and the runs of them that the kernel skipped.
    fn count_losses(&mut self) {
        if self.is_last_pass || self.looked - self.asked_for_skips >= SKIPS_PERIOD {
            self.asked_for_skips = self.looked;
            self.skipped = self.object.skipped_runs().saturating_sub(self.skipped_before);
        }
        self.lost = self.object.counter(COUNTER_LOST) + self.skipped;
    }

    /// The cause of losses that a larger ring would not cure, if there were any.
    pub fn warning(&self) -> Option<String> {
        (self.skipped > 0).then(|| {
            let cause = self.object.exposed_to_preemption();
            format!(
                "the kernel skipped {} of the recorder's programs, which count as lost though some may have been for untraced tasks: {}",
                counted(self.skipped, "run"),
                cause.unwrap_or("another BPF program or call was under way on the CPU"),
            )
        })
    }
}
