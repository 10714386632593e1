//! Where events come from: a file or a running program, alike to those who read them.

use crate::{Audit, Bytes, Device, Event, Nanos};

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
    /// The recorded program, and any of its arguments that the trace has.
    pub command: Vec<Bytes>,
    /// Whether the user asked for the arguments to be recorded.
    pub with_arguments: bool,
    /// The directory that the first thread started in.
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
    /// How a sleep slows the work that follows it, on the machine that recorded. Only older tapes
    /// have it.
    pub warm_up: Option<WarmUp>,
    /// The block devices that were traced.
    pub devices: Vec<DeviceInfo>,
}

impl Header {
    /// As much of the command as an output may hold. Arguments often carry passwords, so they
    /// are passed on only if the user asked for them.
    pub fn shareable_command(&self) -> Vec<Bytes> {
        if self.with_arguments {
            return self.command.clone();
        }
        // A running program may have put its whole command line in its first word.
        let is_in_name = |byte: &u8| !self.attached || !byte.is_ascii_whitespace();
        let name = |word: &Bytes| Vec::from_iter(word.iter().copied().take_while(is_in_name));
        self.command.iter().take(1).map(|word| name(word).into()).collect()
    }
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
    /// The kernel's block tracepoints, by way of ftrace or perf.
    Tracepoints,
    /// biosnoop.
    Biosnoop,
    /// Whatever recorded one of the published sets of block traces.
    Published,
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
        Self::Tracepoints,
        Self::Biosnoop,
        Self::Published,
    ];

    /// Whether it stops a thread at each call, which adds far more than a cached call takes.
    pub fn stops_threads(self) -> bool {
        matches!(self, Self::Strace | Self::Ioapps | Self::Ptrace)
    }

    /// Whether it sees block requests alone, and never a call.
    pub fn sees_only_requests(self) -> bool {
        matches!(self, Self::Blktrace | Self::Tracepoints | Self::Biosnoop | Self::Published)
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
            Self::Tracepoints => "tracepoints",
            Self::Biosnoop => "biosnoop",
            Self::Published => "published",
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
    /// The user stacks of syncs, of slow calls, and of a sample of the others.
    pub stacks: bool,
    /// Block events.
    pub block: bool,
    /// Times off the CPU, and who ended them.
    pub waits: bool,
    /// Whether those begin at the attach for a thread that was running then. If not, what it did
    /// before its first call is unknown.
    pub first_waits: bool,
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
    /// Its time after a sleep of 0.5 ms and a move to another CPU.
    pub cold: Nanos,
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

/// What a reader could not read, and what the recording's audit found. Events that a recorder
/// dropped are events of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// Lines that should have been events and were not understood.
    pub unparsed: u64,
    /// Whether the trace ends early.
    pub truncated: bool,
    /// The first few faults and remarks, each naming its place, and the audit's shortfalls; safe to
    /// print. They go into reports, so they never quote the input.
    pub warnings: Vec<String>,
    /// The first few of the `unparsed` lines.
    pub bad_lines: Vec<BadLine>,
    /// The recording's comparison with the kernel's counters. It is known once the events have
    /// ended, and is empty for a trace that has none.
    pub audit: Audit,
}

impl Damage {
    const MOST_BAD_LINES: usize = 5;

    /// The damage with this audit, and with a warning for each of its shortfalls.
    pub fn audited(mut self, audit: Audit, header: &Header) -> Damage {
        self.warnings.extend(audit.warnings(&header.devices));
        Damage { audit, ..self }
    }

    /// Counts a line that was not understood. `problem` is asked only for the first few.
    pub fn add_bad_line(&mut self, file: &str, line: u64, problem: impl FnOnce() -> String) {
        self.unparsed += 1;
        if self.bad_lines.len() < Self::MOST_BAD_LINES {
            self.bad_lines.push(BadLine { place: format!("{file}:{line}"), problem: problem() });
        }
    }

    /// All that there is to tell the user at the terminal, with quotations of the input.
    pub fn messages(&self) -> impl Iterator<Item = String> {
        let lines = self.bad_lines.iter().map(|line| format!("{}: {}", line.place, line.problem));
        lines.chain(self.warnings.iter().cloned())
    }

    /// The same for a file that may leave this machine: of a bad line, only its place.
    pub fn shareable_messages(&self) -> impl Iterator<Item = String> {
        let lines = self.bad_lines.iter().map(|line| format!("{}: not understood", line.place));
        lines.chain(self.warnings.iter().cloned())
    }
}

/// A line of a text trace that was not understood. Its texts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadLine {
    /// `FILE:LINE`.
    pub place: String,
    /// What is wrong. It may quote the line, and so the data that the program read or wrote.
    pub problem: String,
}

/// How complete a trace was, once it has been read through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// The events that were read, without ticks and notes of loss.
    pub events: u64,
    /// The events dropped in recording or in damaged chunks.
    pub lost: u64,
    /// When the first event started, or the selected window if that is later.
    pub start: Nanos,
    /// From then to the last event's finish, or to the end of the window.
    pub duration: Nanos,
    /// What the reader could not read.
    pub damage: Damage,
    /// What the program did that the trace does not show.
    pub blind_spots: Vec<crate::BlindSpot>,
    /// Each device that was seen to pass requests down to a traced one, with that one.
    pub stacked: Vec<(Device, Device)>,
}

impl Health {
    /// Whether events are known to be missing: lost, not understood, cut off, or short of the
    /// kernel's counts.
    pub fn is_incomplete(&self) -> bool {
        let Damage { unparsed, truncated, audit, .. } = &self.damage;
        self.lost > 0 || *unparsed > 0 || *truncated || audit.has_shortfall()
    }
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
