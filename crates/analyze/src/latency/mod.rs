//! Latency by interval, with alerts. Nothing outlives its interval but a bounded history, so a
//! [`Monitor`] can run for weeks while files come and go.

mod alerts;
mod cells;
mod history;
mod in_flight;
mod monitor;
mod prometheus;

pub use monitor::Monitor;
pub use prometheus::Exposition;

use crate::sample::Sample;
use crate::{Measure, Op, Rule};
use iotape_model::{Bytes, Nanos, Pid};

/// The most rules that one monitor can check.
pub const MOST_RULES: usize = u128::BITS as usize;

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
        let rest = rest.into_iter().map(|row| Row { name: None, ..row });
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
    /// The totals.
    pub measure: Measure,
    /// The counts for 0, 1, 2 to 3, 4 to 7 units and so on. The histogram's own bins would
    /// straddle these bounds, which are powers of two of a power of ten.
    powers: Vec<u64>,
}

impl Row {
    fn add(&mut self, sample: &Sample, units: u64) {
        self.measure.add(sample);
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
    fn of(sample: &Sample) -> SlowCall {
        SlowCall {
            op: sample.op,
            path: sample.path.clone(),
            pid: sample.pid,
            process: sample.process.cloned(),
            start: sample.start(),
            duration: sample.duration.unwrap_or_default(),
            offset: sample.offset,
            bytes: sample.bytes,
            failed: sample.failed,
        }
    }

    /// The process as `name (pid)`.
    pub fn who(&self) -> Bytes {
        process_label(self.process.as_ref(), self.pid)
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
    /// All this as a sentence, escaped for a terminal.
    pub message: String,
}
