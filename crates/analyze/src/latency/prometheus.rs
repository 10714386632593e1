//! Running totals in Prometheus' text format, with a bounded number of series.

use super::{Alert, Interval};
use crate::Op;
use iotape_model::Bytes;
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
    /// The label that tells these series from those of another iotape on the same host.
    monitor: String,
    /// By op and label, which is absent for the rest.
    series: BTreeMap<(Op, Option<String>), Series>,
    named: usize,
    intervals: u64,
    lost: u64,
    alerts: Tally,
    hangs: Tally,
    /// For a flight recorder, the tapes that it has written, and those that wait for the disk.
    pub tapes: Option<[u64; 2]>,
}

/// A scrape can miss an interval, so a count is kept for all of them too.
#[derive(Default)]
struct Tally {
    last: u64,
    total: u64,
}

impl Tally {
    fn add(&mut self, count: usize) {
        *self = Tally { last: count as u64, total: self.total + count as u64 };
    }
}

impl Exposition {
    /// Totals of nothing yet, whose series all have the label `monitor` with this value.
    pub fn new(monitor: &Bytes) -> Exposition {
        let monitor = format!("monitor=\"{}\"", label(&monitor.to_string()));
        Exposition { monitor, ..Exposition::default() }
    }

    /// Adds the alerts of an interval.
    pub fn add_alerts(&mut self, alerts: &[Alert]) {
        self.alerts.add(alerts.len());
        self.hangs.add(alerts.iter().filter(|alert| alert.is_hang()).count());
    }

    /// Adds the rows of an interval, which must not have been cut to the top few.
    pub fn add(&mut self, interval: &Interval) {
        self.intervals += 1;
        self.lost = self.lost.saturating_add(interval.lost);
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
            series.count += row.measure.latency.count();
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
            (format!("{},op=\"{}\",path=\"{name}\"", self.monitor, op.name()), series)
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
        let tapes = self.tapes.into_iter().flat_map(|[written, waiting]| {
            [
                ("tapes_written_total", "counter", "The tapes that were written.", written),
                ("tapes_waiting", "gauge", "The tapes that wait for the disk.", waiting),
            ]
        });
        let totals = [
            ("lost_events_total", "counter", "The events that were dropped.", self.lost),
            ("alerts", "gauge", "The alerts of the last interval.", self.alerts.last),
            ("alerts_raised_total", "counter", "The alerts of all intervals.", self.alerts.total),
            ("hanging_calls", "gauge", "The hangs of the last interval.", self.hangs.last),
            ("hangs_total", "counter", "The hangs of all intervals.", self.hangs.total),
        ];
        for (name, kind, help, value) in totals.into_iter().chain(tapes) {
            head(f, name, kind, help)?;
            writeln!(f, "iotape_{name}{{{}}} {value}", self.monitor)?;
        }
        Ok(())
    }
}
