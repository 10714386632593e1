//! Running totals in Prometheus' text format, with a bounded number of series.

use super::Interval;
use crate::Op;
use std::collections::BTreeMap;
use std::fmt;

/// The most pairs of op and name that have series of their own; the rest are summed for each op.
const MOST_NAMED: usize = 50;
/// A pair that is not among the longest for this many intervals gives up its place to one that is.
const PATIENCE: u64 = 6;
const BOUNDS: [f64; 12] =
    [1e-5, 5e-5, 2.5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0];

#[derive(Default)]
struct Series {
    within: [u64; BOUNDS.len()],
    count: u64,
    seconds: f64,
    bytes: u64,
    errors: u64,
    last_wanted: u64,
}

/// The totals of all intervals so far. `Display` gives the exposition file.
#[derive(Default)]
pub struct Exposition {
    /// By op and label, which is absent for the rest.
    series: BTreeMap<(Op, Option<String>), Series>,
    named: usize,
    intervals: u64,
    lost: u64,
    alerts: usize,
    hangs: usize,
}

impl Exposition {
    /// Adds an interval, whose rows must not have been cut to the top few.
    pub fn add(&mut self, interval: &Interval) {
        self.intervals += 1;
        self.lost = self.lost.saturating_add(interval.lost);
        self.alerts = interval.alerts.len();
        self.hangs = interval.alerts.iter().filter(|alert| alert.rule == "hang").count();
        for (rank, row) in interval.rows.iter().filter(|row| row.storage).enumerate() {
            let wanted = rank < MOST_NAMED;
            let mut key = (row.op, row.name.as_ref().map(|name| label(&name.to_string())));
            if key.1.is_some() && !self.series.contains_key(&key) && !(wanted && self.make_room()) {
                key.1 = None;
            }
            let series = self.series.entry(key).or_default();
            if wanted {
                series.last_wanted = self.intervals;
            }
            series.count += row.measure.count;
            series.seconds += row.measure.time().seconds();
            series.bytes = series.bytes.saturating_add(row.measure.bytes);
            series.errors += row.measure.errors;
            for (time, count) in row.measure.latency.values() {
                let first = BOUNDS.partition_point(|&bound| bound < time as f64 / 1e9);
                series.within[first..].iter_mut().for_each(|within| *within += count);
            }
        }
    }

    fn make_room(&mut self) -> bool {
        if self.named < MOST_NAMED {
            self.named += 1;
            return true;
        }
        let named = self.series.iter().filter(|(key, _)| key.1.is_some());
        let idle = named.filter(|(_, series)| series.last_wanted + PATIENCE < self.intervals);
        let idlest = idle.min_by_key(|(_, series)| series.last_wanted).map(|(key, _)| key.clone());
        idlest.is_some_and(|key| self.series.remove(&key).is_some())
    }

    fn labelled(&self) -> impl Iterator<Item = (String, &Series)> {
        self.series.iter().map(|((op, name), series)| {
            let name = name.as_deref().unwrap_or("(other)");
            (format!("op=\"{}\",path=\"{name}\"", op.name()), series)
        })
    }
}

/// Quotes a name that is escaped for the terminal already, and so is UTF-8 without line breaks.
fn label(name: &str) -> String {
    name.replace('\\', "\\\\").replace('"', "\\\"")
}

fn head(f: &mut fmt::Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(f, "# HELP iotape_{name} {help}\n# TYPE iotape_{name} {kind}")
}

impl fmt::Display for Exposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        head(f, "latency_seconds", "histogram", "The time that calls on storage took.")?;
        for (labels, Series { within, count, seconds, .. }) in self.labelled() {
            for (bound, within) in BOUNDS.iter().zip(within) {
                writeln!(f, "iotape_latency_seconds_bucket{{{labels},le=\"{bound}\"}} {within}")?;
            }
            writeln!(f, "iotape_latency_seconds_bucket{{{labels},le=\"+Inf\"}} {count}")?;
            writeln!(f, "iotape_latency_seconds_sum{{{labels}}} {seconds}")?;
            writeln!(f, "iotape_latency_seconds_count{{{labels}}} {count}")?;
        }
        head(f, "moved_bytes_total", "counter", "The bytes that calls on storage moved.")?;
        for (labels, series) in self.labelled().filter(|(_, series)| series.bytes > 0) {
            writeln!(f, "iotape_moved_bytes_total{{{labels}}} {}", series.bytes)?;
        }
        head(f, "errors_total", "counter", "The calls on storage that failed.")?;
        for (labels, series) in self.labelled() {
            writeln!(f, "iotape_errors_total{{{labels}}} {}", series.errors)?;
        }
        for (name, kind, help, value) in [
            ("lost_events_total", "counter", "The events that were dropped.", self.lost),
            ("alerts", "gauge", "The alerts of the last interval.", self.alerts as u64),
            ("hanging_calls", "gauge", "The hangs of the last interval.", self.hangs as u64),
        ] {
            head(f, name, kind, help)?;
            writeln!(f, "iotape_{name} {value}")?;
        }
        Ok(())
    }
}
