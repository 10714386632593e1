//! What `stats` says about a block device. Field names are JSON keys.

use crate::Histogram;
use serde::Serialize;

/// One device's figures. Counts are of completed requests; stages are of reads and writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeviceSummary {
    /// Its major and minor number, as `8,0`.
    pub device: String,
    /// Its name, if the trace gives it.
    pub name: Option<String>,
    /// Whether the trace shows any request complete. If not, `processes` has the issued requests.
    pub has_completions: bool,
    /// Reads.
    pub reads: u64,
    /// Writes; as in the kernel's own counts, those of zeros too.
    pub writes: u64,
    /// The bytes of the reads.
    pub bytes_read: u64,
    /// The bytes of the writes.
    pub bytes_written: u64,
    /// The mean time from the queueing of a request's first piece to its completion.
    pub q2c_mean_s: Option<f64>,
    /// The mean time from issue to completion.
    pub d2c_mean_s: Option<f64>,
    /// Flushes of the device's cache.
    pub flushes: u64,
    /// Discards.
    pub discards: u64,
    /// The bytes of the discards.
    pub bytes_discarded: u64,
    /// Requests that ended with an error. They are among the other counts too.
    pub errors: u64,
    /// Requests whose completion is not in the trace. They are in none of the counts above.
    pub unfinished: u64,
    /// Pieces that were merged into another's request.
    pub merges: u64,
    /// Requests that are a part of something larger.
    pub splits: u64,
    /// The times that the driver handed a request back.
    pub requeues: u64,
    /// From the first request's start to the last event of any, or the selected window.
    pub duration_s: f64,
    /// Reads and writes a second.
    pub iops: Option<f64>,
    /// The bytes read and written a second.
    pub bytes_per_s: Option<f64>,
    /// The requests at the device when one was issued, itself included.
    pub depth: Option<Spread>,
    /// Reads and writes that started where the one before ended.
    pub sequential: u64,
    /// The others.
    pub seeks: u64,
    /// How far those went, either way.
    pub seek_bytes: Option<Spread>,
    /// Each kind of request that occurred.
    pub ops: Vec<DeviceOp>,
    /// Each stage that the trace shows.
    pub stages: Vec<Stage>,
    /// Those who queued requests, the one with the most bytes first.
    pub processes: Vec<DeviceProcess>,
}

/// One kind of request on one device.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DeviceOp {
    /// `read`, `write`, `flush`, `discard` or `other`.
    pub op: &'static str,
    /// The completed requests.
    pub count: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The requests whose completion is not in the trace.
    pub unfinished: u64,
    /// Their bytes.
    pub unfinished_bytes: u64,
    /// The sizes of both.
    pub size_bytes: Option<Spread>,
    /// From queue to completion.
    pub q2c_s: Option<Spread>,
    /// From issue to completion.
    pub d2c_s: Option<Spread>,
}

/// The time between two steps of a request's life.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stage {
    /// btt's name for it, in lower case.
    pub id: &'static str,
    /// The same in words.
    pub meaning: &'static str,
    /// The times.
    pub time_s: Spread,
}

/// One process's use of one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeviceProcess {
    /// The process; the thread if the trace does not give its process. Absent for requests whose
    /// queueing is not in the trace, and for the sum of many small processes of one name.
    pub pid: Option<u32>,
    /// Its name.
    pub name: Option<String>,
    /// The reads whose first piece it queued.
    pub reads: u64,
    /// The writes whose first piece it queued.
    pub writes: u64,
    /// The bytes of all the pieces that it queued to be read.
    pub bytes_read: u64,
    /// The bytes of all the pieces that it queued to be written.
    pub bytes_written: u64,
    /// The flushes that it was the first to need.
    pub flushes: u64,
    /// The discards whose first piece it queued.
    pub discards: u64,
    /// From queue to completion, of its reads and writes.
    pub q2c_s: Option<Spread>,
    /// From issue to completion, of its reads and writes.
    pub d2c_s: Option<Spread>,
}

/// How some values are spread. Percentiles are within 1%, and the rest is exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Spread {
    pub count: u64,
    pub mean: f64,
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

impl Spread {
    /// The values of `histogram`, counted in units of `unit`.
    pub(super) fn of(histogram: &Histogram, unit: f64) -> Option<Spread> {
        let at = |percent| Some(histogram.percentile(percent)? as f64 / unit);
        Some(Spread {
            count: histogram.count(),
            mean: histogram.mean()? / unit,
            min: histogram.min()? as f64 / unit,
            p50: at(50.0)?,
            p90: at(90.0)?,
            p99: at(99.0)?,
            max: histogram.max()? as f64 / unit,
        })
    }

    pub(super) fn seconds(nanos: &Histogram) -> Option<Spread> {
        Spread::of(nanos, 1e9)
    }
}
