//! What the storage model predicts for a trace.

/// Three curves, each in rising order, with times in nanoseconds. One may be empty.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WhatIf {
    /// How long the simulated part of the trace took in the recording.
    pub recorded: u64,
    /// Whether that is only its start.
    pub is_part: bool,
    /// The latency of the disks whose IOPS vary.
    pub iops_latency: u64,
    /// The run time by the limit on IOPS.
    pub iops: Vec<(f64, u64)>,
    /// The run time by the latency.
    pub latency: Vec<(u64, u64)>,
    /// The miss ratio by the bytes of the page cache.
    pub memory: Vec<(u64, f64)>,
}
