//! The rule language of `latency --alert` and `compare --fail-if`: `fsync '*/wal' p99 > 20ms`.

mod goal;
mod parse;

pub use parse::RuleError;

use crate::{Measure, Op};
use iotape_model::units::{Size, count};
use iotape_model::{Glob, Nanos, escape};
use std::fmt;

/// A condition on some calls. It is broken when it is true.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    text: String,
    ops: Vec<Op>,
    glob: Option<Glob>,
    pub(crate) metric: Metric,
    comparison: Comparison,
    limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Metric {
    Percentile(f64),
    Mean,
    Time,
    Count,
    Errors,
    Bytes,
    Throughput,
    Iops,
    /// The length of the whole trace.
    Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comparison {
    Above,
    AtLeast,
    Below,
    AtMost,
}

/// In the metric's unit: nanoseconds, bytes or calls.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Value(f64),
    Change(f64),
    Percent(f64),
}

impl Rule {
    /// Whether it is about this op on this path.
    pub(crate) fn covers(&self, op: Op, path: &[u8]) -> bool {
        self.ops.contains(&op) && self.matches_path(path)
    }

    /// Whether it is about this path.
    pub fn matches_path(&self, path: &[u8]) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.matches_tail(path))
    }

    pub(crate) fn has_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// Whether only block requests can come under it.
    pub(crate) fn is_for_devices(&self) -> bool {
        self.ops.iter().all(|op| matches!(op, Op::Flush | Op::Discard))
    }

    /// Whether any block request can come under it.
    pub(crate) fn can_cover_requests(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Read | Op::Write | Op::Flush | Op::Discard))
    }

    /// Whether only page faults can come under it.
    pub(crate) fn is_for_faults(&self) -> bool {
        self.ops == [Op::Fault]
    }

    /// Whether its limit is counted from another trace's figure.
    pub(crate) fn is_change(&self) -> bool {
        !matches!(self.limit, Limit::Value(_))
    }

    /// Whether it is broken by too much, and not by too little.
    pub(crate) fn is_ceiling(&self) -> bool {
        matches!(self.comparison, Comparison::Above | Comparison::AtLeast)
    }

    /// Whether `value` breaks it; `before` is what a change is counted from.
    pub(crate) fn is_broken(&self, before: f64, value: f64) -> bool {
        let (value, limit) = match self.limit {
            Limit::Value(limit) => (value, limit),
            Limit::Change(change) => (value - before, change),
            Limit::Percent(percent) if before == 0.0 && value == 0.0 => (0.0, percent),
            // No division, so that 100 to 110 is exactly +10%.
            Limit::Percent(percent) => ((value - before) * 100.0, before * percent),
        };
        match self.comparison {
            Comparison::Above => value > limit,
            Comparison::AtLeast => value >= limit,
            Comparison::Below => value < limit,
            Comparison::AtMost => value <= limit,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(self.text.as_bytes()).fmt(f)
    }
}

impl Metric {
    /// Whether it describes single calls, and is not a sum over them.
    pub(crate) fn is_latency(self) -> bool {
        matches!(self, Metric::Percentile(_) | Metric::Mean)
    }

    /// Whether more calls can never lower it.
    pub(crate) fn only_grows(self) -> bool {
        use Metric::*;
        matches!(self, Time | Count | Errors | Bytes | Duration) || self == Percentile(100.0)
    }

    /// Its value for calls that were made in `span`, if they have one.
    pub(crate) fn of(self, calls: &Measure, span: Nanos) -> Option<f64> {
        let span = Some(span).filter(|&span| span > Nanos::ZERO);
        match self {
            Metric::Percentile(percent) => Some(calls.latency.percentile(percent)? as f64),
            Metric::Mean => calls.latency.mean(),
            Metric::Time => Some(calls.known_time()?.0 as f64),
            Metric::Count => Some(calls.count as f64),
            Metric::Errors => Some(calls.errors as f64),
            Metric::Bytes => Some(calls.bytes as f64),
            Metric::Throughput => Some(calls.bytes as f64 / span?.seconds()),
            Metric::Iops => Some(calls.count as f64 / span?.seconds()),
            Metric::Duration => Some(span?.0 as f64),
        }
    }

    fn is_time(self) -> bool {
        self.is_latency() || matches!(self, Metric::Time | Metric::Duration)
    }

    /// A value of it as JSON has it: times are in seconds.
    pub(crate) fn export(self, value: f64) -> f64 {
        if self.is_time() { value / 1e9 } else { value }
    }

    /// A value of it, with its unit.
    pub(crate) fn show(self, value: f64) -> String {
        match self {
            _ if self.is_time() => Nanos(value as u64).to_string(),
            Metric::Bytes => Size(value as u64).to_string(),
            Metric::Throughput => format!("{}/s", Size(value as u64)),
            Metric::Iops => format!("{value:.1}/s"),
            _ => count(value as u64).to_string(),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Metric::Percentile(100.0) => "max",
            Metric::Percentile(percent) => return write!(f, "p{percent}"),
            Metric::Mean => "mean",
            Metric::Time => "time",
            Metric::Count => "count",
            Metric::Errors => "errors",
            Metric::Bytes => "bytes",
            Metric::Throughput => "throughput",
            Metric::Iops => "iops",
            Metric::Duration => "duration",
        })
    }
}
