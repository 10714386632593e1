//! Watches the dentry cache: a [`Recorder`] yields each lookup, and a [`Counter`] only their totals.
//!
//! No tracepoint reports lookups, so both need function hooks. The C side is `bpf/dcache.bpf.c`.

mod hooks;

#[allow(dead_code, reason = "generated, and shared with C")]
mod records {
    include!("../../bpf/dcache_records.rs");
}

pub use hooks::Mechanism;

use crate::convention::until_zero;
use crate::probe::{Item, Object, ProbeError, Session, SharedWords, Stream, Target, threadless};
use crate::snapshot;
use foldhash::HashMap;
use iotape_model::{
    Bytes, Damage, Event, EventKind, Header, Lookup, LookupResult, Nanos, Origin, Pid, Source,
    SourceError, Tid,
};
use records::*;
use std::sync::atomic::Ordering::Relaxed;

static OBJECT: &[u8] = include_bytes!("../../bpf/dcache.bpf.o");

/// Why the dentry cache cannot be watched.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel has neither kind of function hook.
    #[error(
        "this kernel offers no function hooks (fentry: {trampolines}; kprobes: {kprobes}), and no \
         tracepoint reports dentry-cache lookups; use a kernel that has either, as those of Debian, \
         Ubuntu and Fedora do"
    )]
    NoFunctionHooks {
        /// Why fentry cannot be used.
        trampolines: String,
        /// Why kprobes cannot be used.
        kprobes: String,
    },
    /// BPF itself cannot be used.
    #[error(transparent)]
    Probe(#[from] ProbeError),
}

/// An object with its hooks attached.
struct Watch {
    object: Object,
    mechanism: Mechanism,
    warnings: Vec<String>,
}

impl Watch {
    /// Uses the first of `mechanisms` that works.
    fn start(
        target: &Target,
        session: &Session,
        only_count: bool,
        mechanisms: &[Mechanism],
    ) -> Result<Watch, Error> {
        let mut reasons = [const { String::new() }; 2];
        let mut session = session.clone();
        if only_count {
            session.ring_bytes = Some(0);
        }
        for &mechanism in mechanisms {
            let settings = [("only_count", &[u8::from(only_count)][..])];
            let mut object = Object::load(OBJECT, &settings, Some(target), &session)?;
            match hooks::attach(&mut object, mechanism) {
                Ok(warnings) => {
                    object.attach_following()?;
                    return Ok(Watch { object, mechanism, warnings });
                }
                Err(reason) => reasons[mechanism as usize] = reason,
            }
        }
        let [trampolines, kprobes] = reasons;
        Err(Error::NoFunctionHooks { trampolines, kprobes })
    }
}

/// Learns which hooks work here, by attaching them for no process.
pub fn check() -> Result<Mechanism, Error> {
    let nobody = Target::Processes(Vec::new());
    Ok(Watch::start(&nobody, &Session::starting_now(), true, &Mechanism::preferred())?.mechanism)
}

/// The target's lookups, and ticks. A name comes before each lookup whose thread, or its name, is
/// not that of the lookup before, so that a reader need not remember threads.
pub struct Recorder {
    header: Header,
    stream: Stream,
    session: Session,
    warnings: Vec<String>,
    /// The thread of the last lookup, and its name.
    named: Option<(Tid, [u8; 16])>,
    /// Whole names, for lookups whose records will hold only their start.
    long_names: HashMap<Tid, Bytes>,
    event: Event,
    /// A lookup that waits behind its thread's name.
    held_back: Option<EventKind>,
}

impl Recorder {
    /// Starts to record.
    pub fn start(target: &Target, session: &Session) -> Result<Recorder, Error> {
        Recorder::start_with(target, session, &Mechanism::preferred())
    }

    /// Starts to record, with the first of `mechanisms` that works.
    pub fn start_with(
        target: &Target,
        session: &Session,
        mechanisms: &[Mechanism],
    ) -> Result<Recorder, Error> {
        Loaded(Watch::start(target, session, false, mechanisms)?).begin(session)
    }

    /// The next event, which may be the name before a lookup.
    fn decode(&mut self) -> Option<Event> {
        let (record, name) = loop {
            let bytes = match self.stream.next_item()? {
                Item::Record(bytes) => bytes,
                Item::Lost(time, count) => return Some(threadless(time, EventKind::Lost(count))),
                Item::Tick(time) => return Some(threadless(time, EventKind::Tick)),
                Item::Closing => continue,
            };
            let (head, name) = bytes.split_at(size_of::<records::Lookup>());
            let record: records::Lookup = *bytemuck::from_bytes(head);
            let name = Bytes::from(until_zero(name));
            if record.result != RESULT_LONG_NAME {
                break (record, name);
            }
            self.long_names.insert(Tid(record.tid), name);
        };
        let tid = Tid(record.tid);
        let whole = self.long_names.remove(&tid);
        let whole =
            whole.filter(|whole| name.len() + 1 == SHORT_NAME as usize && whole.starts_with(&name));
        let mut kind = EventKind::Lookup(lookup(&record, whole.unwrap_or(name)));
        if self.named.replace((tid, record.comm)) != Some((tid, record.comm)) {
            self.held_back = Some(kind);
            kind = EventKind::Name(until_zero(&record.comm).into());
        }
        Some(Event { time: self.session.time(record.time), tid, pid: Some(Pid(record.pid)), kind })
    }
}

/// A [`Recorder`] whose hooks are attached, and follow nobody yet.
pub struct Loaded(Watch);

impl Loaded {
    /// Does the slow part of starting.
    pub fn new(target: &Target, session: &Session) -> Result<Loaded, Error> {
        Watch::start(target, session, false, &Mechanism::preferred()).map(Loaded)
    }

    /// Starts to record, with the session's time 0 as it is now.
    pub fn begin(self, session: &Session) -> Result<Recorder, Error> {
        let Watch { mut object, warnings, .. } = self.0;
        object.set_session(session);
        object.follow_target()?;
        let mut header = snapshot::header(Origin::Bpf);
        header.wall_clock = Some(session.wall_clock);
        header.layers.lookups = true;
        Ok(Recorder {
            header,
            stream: object.into_stream(),
            session: session.clone(),
            warnings,
            named: None,
            long_names: HashMap::default(),
            event: threadless(Nanos::ZERO, EventKind::Tick),
            held_back: None,
        })
    }
}

fn lookup(record: &records::Lookup, name: Bytes) -> Lookup {
    let (result, duration) = match record.result {
        RESULT_HIT => (LookupResult::Hit, None),
        RESULT_NEGATIVE_HIT => (LookupResult::NegativeHit, None),
        _ => (LookupResult::Miss, Some(Nanos(record.duration))),
    };
    Lookup { name, result, slow: record.slow != 0, duration }
}

impl Source for Recorder {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        if let Some(kind) = self.held_back.take() {
            self.event.kind = kind;
            return Ok(Some(&self.event));
        }
        Ok(self.decode().map(|event| {
            self.event = event;
            &self.event
        }))
    }

    fn damage(&self) -> Damage {
        let warnings = self.warnings.iter().cloned().chain(self.stream.warning()).collect();
        Damage { warnings, ..Damage::default() }
    }
}

/// Numbers of lookups since a [`Counter`] started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// All of them.
    pub references: u64,
    /// Those that left the lock-free path.
    pub slow: u64,
    /// Those that the file system had to answer.
    pub misses: u64,
    /// Those that the cache answered with "no such file".
    pub negative_hits: u64,
}

/// Counts the target's lookups in the kernel.
pub struct Counter {
    stream: Stream,
    totals: SharedWords,
    lost: u64,
    warnings: Vec<String>,
}

impl Counter {
    /// Starts to count.
    pub fn start(target: &Target, session: &Session) -> Result<Counter, Error> {
        let Watch { mut object, warnings, .. } =
            Watch::start(target, session, true, &Mechanism::preferred())?;
        let totals = object.shared_words("totals")?;
        object.follow_target()?;
        Ok(Counter { stream: object.into_stream(), totals, lost: 0, warnings })
    }

    /// What this kernel keeps it from seeing.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Waits for about 10 ms. False if the session or the target has ended.
    pub fn pause(&mut self) -> bool {
        loop {
            match self.stream.next_item() {
                Some(Item::Lost(_, count)) => self.lost += count,
                Some(Item::Tick(_)) => return true,
                Some(Item::Record(_) | Item::Closing) => {}
                None => return false,
            }
        }
    }

    /// The counts so far.
    pub fn read(&self) -> Counts {
        let mut sum = Counts::default();
        for place in self.totals.words().as_chunks::<{ size_of::<Totals>() / 8 }>().0 {
            let totals: Totals = bytemuck::cast(place.each_ref().map(|word| word.load(Relaxed)));
            sum.references += totals.references;
            sum.slow += totals.slow;
            sum.misses += totals.misses;
            sum.negative_hits += totals.negative_hits;
        }
        sum
    }

    /// How many lookups, or steps of them, the kernel has kept from it so far.
    pub fn lost(&self) -> u64 {
        self.lost
    }
}
