//! Where events come from: a file or a running program, alike to those who read them.

use crate::{Bytes, Device, Event, Nanos};

/// An error from a source. Its message names the file, the place and the cause.
pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// A stream of events in finish order.
pub trait Source {
    /// What is known before the first event.
    fn header(&self) -> &Header;

    /// The next event, lent so that the source can reuse its memory; `None` at the end.
    fn next_event(&mut self) -> Result<Option<&Event>, SourceError>;

    /// What was wrong with the input so far.
    fn damage(&self) -> Damage {
        Damage::default()
    }
}

/// What a trace says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// What observed the events. A converted trace keeps its origin.
    pub origin: Origin,
    /// Which times the events have.
    pub times: Times,
    /// The trace's time 0, since the Unix epoch.
    pub wall_clock: Option<Nanos>,
    /// The host's name.
    pub host: Option<Bytes>,
    /// The kernel's release.
    pub kernel: Option<Bytes>,
    /// The machine, as `uname -m` names it.
    pub architecture: Option<Bytes>,
    /// The recorded command and its arguments.
    pub command: Vec<Bytes>,
    /// The folder that the first thread started in.
    pub cwd: Option<Bytes>,
    /// The first thread's file mode creation mask.
    pub umask: Option<u32>,
    /// The user id that the first thread ran as.
    pub uid: Option<u32>,
    /// The number of CPUs that were online.
    pub cpus: Option<u32>,
    /// Whether the program was already running when the trace began.
    pub attached: bool,
    /// Whether its names are pseudonyms, from which nothing can be inferred.
    pub anonymized: bool,
    /// The kinds of event that were recorded beside calls.
    pub layers: Layers,
    /// What the recorder was measured to add to a call.
    pub cost: Option<RecorderCost>,
    /// How a sleep slows the work that follows it, on the machine that recorded.
    pub warm_up: Option<WarmUp>,
    /// The block devices that were traced.
    pub devices: Vec<DeviceInfo>,
}

/// What observed a trace's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// Something that this version does not know.
    #[default]
    Unknown,
    /// iotape's BPF recorder.
    Bpf,
    /// iotape's ptrace recorder.
    Ptrace,
    /// iotape's replayer.
    Replay,
    /// strace.
    Strace,
    /// strace, by way of ioapps' binary format.
    Ioapps,
    /// blktrace.
    Blktrace,
    /// fio's I/O log.
    Fio,
}

impl Origin {
    /// Every origin.
    pub const ALL: &[Origin] = &[
        Self::Unknown,
        Self::Bpf,
        Self::Ptrace,
        Self::Replay,
        Self::Strace,
        Self::Ioapps,
        Self::Blktrace,
        Self::Fio,
    ];

    /// Whether it stops a thread at each call, which adds far more than a cached call takes.
    pub fn stops_threads(self) -> bool {
        matches!(self, Self::Strace | Self::Ioapps | Self::Ptrace)
    }

    /// Its name in tapes and output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Bpf => "bpf",
            Self::Ptrace => "ptrace",
            Self::Replay => "replay",
            Self::Strace => "strace",
            Self::Ioapps => "ioapps",
            Self::Blktrace => "blktrace",
            Self::Fio => "fio",
        }
    }
}

/// Which times a trace has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Times {
    /// Events have no place in time, though calls may have durations.
    None,
    /// Calls have a start, which stands in for their finish, and no duration.
    Starts,
    /// Calls have a start and a duration.
    #[default]
    Full,
}

/// The kinds of event that a recording asked for beside calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layers {
    /// Faults on file mappings.
    pub faults: bool,
    /// Dentry lookups.
    pub lookups: bool,
    /// Block events.
    pub block: bool,
    /// Times off the CPU, and who ended them.
    pub waits: bool,
}

/// The time that a recorder adds to each call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecorderCost {
    /// The part that falls within the call's recorded duration.
    pub inside: Nanos,
    /// The part that falls in the gaps around it.
    pub outside: Nanos,
}

/// A thread that has slept finds the CPU's caches and predictors cold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WarmUp {
    /// The time of a short stretch of ordinary code that has just run.
    pub warm: Nanos,
    /// Its time after a sleep of [`WarmUp::SLEEP`] and a move to another CPU.
    pub cold: Nanos,
}

impl WarmUp {
    /// The sleep that it is measured with.
    pub const SLEEP: Nanos = Nanos(500_000);
}

/// A traced block device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its number.
    pub device: Device,
    /// Its name, such as `nvme0n1p2`.
    pub name: Bytes,
    /// Its size in bytes.
    pub bytes: Option<u64>,
}

/// What a reader could not read. Events that a recorder dropped are events of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// Lines that should have been events and were not understood.
    pub unparsed: u64,
    /// Whether the trace ends early.
    pub truncated: bool,
    /// The first few faults and remarks, each naming its place; safe to print.
    pub warnings: Vec<String>,
}

/// How complete a trace was, once it has been read through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// The events that were read, without ticks and notes of loss.
    pub events: u64,
    /// The events dropped in recording or in damaged chunks.
    pub lost: u64,
    /// From the first event's start to the last one's finish.
    pub duration: Nanos,
    /// What the reader could not read.
    pub damage: Damage,
    /// What the program did that the trace does not show.
    pub blind_spots: Vec<crate::BlindSpot>,
}

/// Events held in memory.
#[derive(Debug)]
pub struct Recorded {
    header: Header,
    events: Vec<Event>,
    next: usize,
}

impl Recorded {
    /// A source that yields `events`.
    pub fn new(header: Header, events: Vec<Event>) -> Recorded {
        Recorded { header, events, next: 0 }
    }
}

impl Source for Recorded {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        self.next += 1;
        Ok(self.events.get(self.next - 1))
    }
}

impl<S: Source + ?Sized> Source for &mut S {
    fn header(&self) -> &Header {
        (**self).header()
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        (**self).next_event()
    }

    fn damage(&self) -> Damage {
        (**self).damage()
    }
}
