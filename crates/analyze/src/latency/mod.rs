//! Latency by interval, with alerts. Nothing outlives its interval but a bounded history, so a
//! [`Monitor`] can run for weeks while files come and go.
//!
//! [`Incidents`] groups its alerts for `watch`. A [`Meter`] cuts the same intervals for `top`, and gives
//! a [`Frame`] of who did what in each.

mod alerts;
mod cells;
mod frame;
mod history;
mod in_flight;
mod incidents;
mod intervals;
mod meter;
mod monitor;
mod prometheus;

pub use frame::{Frame, Grouping, Process, Subject, Usage};
pub use incidents::{Incident, Incidents};
pub use meter::Meter;
pub use monitor::Monitor;
pub use prometheus::Exposition;

use crate::{Measure, Op, Rule, Sample};
use iotape_model::{Bytes, Nanos, Operation, Pid, Unit};

const HANG: &str = "hang";

/// The most rules that one monitor can check.
pub const MOST_RULES: usize = u128::BITS as usize;

/// The time that has come, if the operation shows one.
#[inline]
fn time_of(operation: &Operation) -> Option<Nanos> {
    match *operation {
        Operation::Call(call) | Operation::Pending(call) => Some(call.finish),
        Operation::Submit(call) => Some(call.start),
        Operation::Request(request) => Some(request.completed.unwrap_or(request.start())),
        Operation::Tick(time) | Operation::Fault { time, .. } => Some(time),
        _ => None,
    }
}

/// What a [`Monitor`] is to do.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The length of an interval; without one, the whole trace is one.
    pub interval: Option<Nanos>,
    /// The unit of the buckets.
    pub unit: Nanos,
    /// What a row stands for.
    pub by: By,
    /// Single calls that take longer than this are reported.
    pub slower_than: Option<Nanos>,
    /// A call on storage that is still under way after this long is an alert.
    pub hang: Nanos,
    /// The rules to check in each interval; at most [`MOST_RULES`].
    pub rules: Vec<Rule>,
    /// Whether an interval far off a file's own history is an alert.
    pub auto: bool,
}

/// What a row stands for, beside its op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    /// A file or device.
    File,
    /// A mounted file system.
    Mount,
    /// A process.
    Process,
    /// A container or a service, or else a cgroup.
    Container,
    /// Nothing more.
    Op,
}

/// What a monitor has to say.
#[derive(Debug)]
pub enum Report {
    /// An interval is over.
    Interval(Interval),
    /// A call was slow.
    Slow(SlowCall),
    /// A call hangs. It is also among the alerts of each interval in which it does.
    Hang(Alert),
}

/// What happened in one interval. A call belongs to the interval in which it ends.
#[derive(Debug)]
pub struct Interval {
    /// Its start, since the trace's.
    pub start: Nanos,
    /// Its length.
    pub length: Nanos,
    /// The events that were dropped in it.
    pub lost: u64,
    /// Its rows, with the longest time first.
    pub rows: Vec<Row>,
    /// What was wrong.
    pub alerts: Vec<Alert>,
}

impl Interval {
    /// Keeps the first `top` rows, and sums the rest for each op.
    pub fn keep_top(&mut self, top: usize) {
        let rest = self.rows.split_off(top.min(self.rows.len()));
        let rest = rest.into_iter().map(|row| Row { name: None, cgroup: None, ..row });
        self.rows.extend(cells::merged(rest));
    }
}

/// The calls of one op on one file, mount or process.
#[derive(Clone, Debug)]
pub struct Row {
    /// The op.
    pub op: Op,
    /// The path or other name; absent for a sum of lesser rows.
    pub name: Option<Bytes>,
    /// Whether the calls were on storage. Others are never added to those that were.
    pub storage: bool,
    /// The cgroup, if the row stands for a process or a container.
    pub cgroup: Option<Bytes>,
    /// The totals.
    pub measure: Measure,
    /// The counts for 0, 1, 2 to 3, 4 to 7 units and so on. The histogram's own bins would
    /// straddle these bounds, which are powers of two of a power of ten.
    powers: Vec<u64>,
}

impl Row {
    fn add(&mut self, sample: &Sample, units: Option<u64>) {
        self.measure.add(sample);
        let Some(units) = units else { return };
        let power = (u64::BITS - units.leading_zeros()) as usize;
        if self.powers.len() <= power {
            self.powers.resize(power + 1, 0);
        }
        self.powers[power] += 1;
    }

    fn merge(&mut self, other: &Row) {
        self.measure.merge(&other.measure);
        self.powers.resize(self.powers.len().max(other.powers.len()), 0);
        self.powers.iter_mut().zip(&other.powers).for_each(|(count, more)| *count += more);
    }

    /// Its name in output.
    pub fn label(&self) -> Bytes {
        let rest = if self.storage { "(other)" } else { "(other, not storage)" };
        self.name.clone().unwrap_or_else(|| rest.into())
    }

    /// Each bucket's lower bound and count, from 0 to the last bucket that is not empty.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let bound = |power: u32| power.checked_sub(1).map_or(0, |power| 1 << power);
        (0..).zip(&self.powers).map(move |(power, &count)| (bound(power), count))
    }
}

/// One call, or one side of a copy.
#[derive(Clone, Debug)]
pub struct SlowCall {
    /// The op.
    pub op: Op,
    /// The file or device.
    pub path: Bytes,
    /// The process.
    pub pid: Pid,
    /// Its name.
    pub process: Option<Bytes>,
    /// Its cgroup.
    pub cgroup: Option<Bytes>,
    /// When the call started.
    pub start: Nanos,
    /// How long it took, or has taken so far.
    pub duration: Nanos,
    /// Where in the file.
    pub offset: Option<u64>,
    /// The bytes that it moved.
    pub bytes: u64,
    /// Whether it failed.
    pub failed: bool,
}

impl SlowCall {
    fn of(op: Op, path: &Bytes, sample: &Sample) -> SlowCall {
        SlowCall {
            op,
            path: path.clone(),
            pid: sample.pid(),
            process: sample.process().cloned(),
            cgroup: sample.cgroup().cloned(),
            start: sample.start,
            duration: sample.duration.unwrap_or_default(),
            offset: sample.offset,
            bytes: sample.bytes,
            failed: sample.failed,
        }
    }

    /// The process as `name (pid)`, and then `in UNIT` if it runs in a container or a service.
    pub fn who(&self) -> Bytes {
        let process = process_label(self.process.as_ref(), self.pid);
        match self.cgroup.as_deref().and_then(Unit::of) {
            Some(unit) => [&process[..], b" in ", &unit.name()].concat().into(),
            None => process,
        }
    }

    /// The alert for a call that `hangs` or has hung.
    fn as_hang(&self, hangs: bool) -> Alert {
        let SlowCall { op, path, duration, .. } = self;
        let verb = if hangs { "still hangs after" } else { "hung for" };
        Alert {
            rule: HANG.into(),
            op: Some(*op),
            path: Some(path.clone()),
            value: duration.seconds(),
            longest: *duration,
            message: format!("{} {path} by {} {verb} {duration}", op.name(), self.who()),
        }
    }
}

/// The container or service of a cgroup; without one, the cgroup's own path.
pub fn container_label(cgroup: Option<&Bytes>) -> Bytes {
    match cgroup.filter(|path| &***path != b"/") {
        Some(path) => Unit::of(path).map_or_else(|| path.clone(), |unit| unit.name()),
        None => "(no container)".into(),
    }
}

fn process_label(name: Option<&Bytes>, pid: Pid) -> Bytes {
    [name.map_or(&b"process"[..], |name| name), format!(" ({pid})").as_bytes()].concat().into()
}

/// Something that was wrong in an interval.
#[derive(Clone, Debug)]
pub struct Alert {
    /// The rule as it was written, or `auto` or `hang`.
    pub rule: String,
    /// The op, unless the alert is about a sum.
    pub op: Option<Op>,
    /// The file or device, unless the alert is about a sum.
    pub path: Option<Bytes>,
    /// The figure that was wrong; a time is in seconds.
    pub value: f64,
    /// The longest of the calls whose latency was wrong; 0 for an alert about a sum.
    pub longest: Nanos,
    /// All this as a sentence, escaped for a terminal.
    pub message: String,
}

impl Alert {
    /// Whether it is about a call that hangs, and not about a rule.
    pub fn is_hang(&self) -> bool {
        self.rule == HANG
    }
}
