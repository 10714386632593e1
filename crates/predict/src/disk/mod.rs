//! A disk: its description, the ways to write one, and its behaviour on a virtual clock.

mod device;
mod file;
mod presets;
mod spec;

pub(crate) use device::{Device, Direction, Wait};
pub use device::{Limit, Traffic};
pub use file::DiskFile;
pub use spec::SpecError;

use iotape_model::Nanos;
use iotape_model::units::Size;
use std::fmt;

/// The bytes of a mebibyte.
pub(crate) const MIB: f64 = (1 << 20) as f64;

/// The timing of a disk, and the settings of the file system on it. The default takes no time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    /// The time of a read or write that nothing holds back.
    pub latency: Nanos,
    /// The operations that it starts in a second.
    pub iops: Option<f64>,
    /// The bytes that it moves in a second.
    pub throughput: Option<f64>,
    /// The time of a flush of its write cache, during which it starts nothing else.
    pub flush: Nanos,
    /// The latency of a write, if that differs.
    pub write_latency: Option<Nanos>,
    /// The limit on operations while it only writes, if that differs.
    pub write_iops: Option<f64>,
    /// The limit on bytes while it only writes, if that differs.
    pub write_throughput: Option<f64>,
    /// The limit on operations while it has credit.
    pub burst_iops: Option<f64>,
    /// The limit on bytes while it has credit.
    pub burst_throughput: Option<f64>,
    /// How long full credit lasts at those limits.
    pub burst_time: Nanos,
    /// The requests that it works on at once; without a number, as many as Linux usually queues,
    /// or as its IOPS need.
    pub depth: Option<u32>,
    /// The bytes that count as one operation; without a number, 256 KiB.
    pub operation_size: Option<u64>,
    /// Whether a write can go past its cache, which saves a commit one of its two flushes.
    pub fua: bool,
    /// Its `read_ahead_kb`, in bytes; without a number, as in the recording.
    pub readahead: Option<u64>,
    /// Its file system; without one, as in the recording, or else ext4.
    pub file_system: Option<FileSystem>,
    /// What a preset takes for granted, in a sentence.
    pub assumptions: Option<String>,
    /// The most IOPS and bytes a second that a preset's vendor sells it with.
    pub most_sold: Option<[f64; 2]>,
}

/// The file systems whose syncs are modelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileSystem {
    /// ext4 with its default mount options.
    #[default]
    Ext4,
    /// XFS.
    Xfs,
    /// Btrfs.
    Btrfs,
}

impl FileSystem {
    /// Its name, as `mount` shows it.
    pub fn name(self) -> &'static str {
        ["ext4", "xfs", "btrfs"][self as usize]
    }

    pub(crate) fn named(name: &[u8]) -> Option<FileSystem> {
        [Self::Ext4, Self::Xfs, Self::Btrfs].into_iter().find(|kind| kind.name().as_bytes() == name)
    }
}

/// Writes it as a SPEC, with about three digits for each figure.
impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time: Nanos| (time > Nanos::ZERO).then(|| time.to_string());
        let number = |number: f64| format!("{}", (number * 100.0).round() / 100.0);
        let iops = |iops: f64| number(if iops < 100.0 { iops } else { iops.round() });
        let rate = |rate: f64| format!("{}/s", Size(rate as u64));
        let size = |bytes| Size(bytes).to_string();
        let keys = [
            ("iops", self.iops.map(iops)),
            ("throughput", self.throughput.map(rate)),
            ("latency", Some(self.latency.to_string())),
            ("flush", time(self.flush)),
            ("write-iops", self.write_iops.map(iops)),
            ("write-throughput", self.write_throughput.map(rate)),
            ("write-latency", self.write_latency.map(|latency| latency.to_string())),
            ("burst-iops", self.burst_iops.map(iops)),
            ("burst-throughput", self.burst_throughput.map(rate)),
            ("burst-time", time(self.burst_time)),
            ("depth", self.depth.map(|depth| depth.to_string())),
            ("op-size", self.operation_size.map(size)),
            ("fua", self.fua.then(|| "yes".into())),
            ("readahead", self.readahead.map(size)),
            ("fs", self.file_system.map(|kind| kind.name().into())),
        ];
        let words = keys.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?)));
        f.pad(&Vec::from_iter(words).join(",").replace(' ', ""))
    }
}
