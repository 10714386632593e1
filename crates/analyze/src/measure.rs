//! The totals that rules are checked against.

use crate::{Access, Histogram};
use iotape_model::Nanos;

/// The totals of some calls or requests.
#[derive(Clone, Debug, Default)]
pub struct Measure {
    /// How many there were.
    pub count: u64,
    /// How many failed.
    pub errors: u64,
    /// The bytes that they moved.
    pub bytes: u64,
    /// The nanoseconds that each took, where the trace says.
    pub latency: Histogram,
}

impl Measure {
    /// Adds a call or request.
    #[inline]
    pub fn add(&mut self, access: &Access) {
        self.count += 1;
        self.errors += u64::from(access.failed);
        self.bytes = self.bytes.saturating_add(access.bytes);
        if let Some(duration) = access.duration {
            self.latency.record(duration.0);
        }
    }

    /// Adds other calls.
    pub fn merge(&mut self, other: &Measure) {
        self.count += other.count;
        self.errors += other.errors;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.latency.merge(&other.latency);
    }

    /// Their summed time.
    pub fn time(&self) -> Nanos {
        Nanos(self.latency.sum())
    }

    /// The time that `percent` of them did not exceed.
    pub fn percentile(&self, percent: f64) -> Option<Nanos> {
        self.latency.percentile(percent).map(Nanos)
    }
}
