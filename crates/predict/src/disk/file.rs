//! The file that `probe` writes and `--disk` reads.

use super::{Disk, FileSystem, MIB};
use iotape_model::Nanos;
use serde::{Deserialize, Serialize};

/// A disk as JSON. A key that is left out or null sets no limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiskFile {
    latency_us: Option<f64>,
    iops: Option<f64>,
    throughput_mib_s: Option<f64>,
    flush_us: Option<f64>,
    write_latency_us: Option<f64>,
    write_iops: Option<f64>,
    write_throughput_mib_s: Option<f64>,
    burst_iops: Option<f64>,
    burst_throughput_mib_s: Option<f64>,
    burst_time_s: Option<f64>,
    depth: Option<u32>,
    op_size_bytes: Option<u64>,
    fua: bool,
    readahead_bytes: Option<u64>,
    fs: Option<FileSystem>,
}

impl From<&Disk> for DiskFile {
    fn from(disk: &Disk) -> DiskFile {
        let round = |value: f64| (value * 100.0).round() / 100.0;
        let mib = |rate: f64| round(rate / MIB);
        DiskFile {
            latency_us: Some(disk.latency.micros()),
            iops: disk.iops.map(round),
            throughput_mib_s: disk.throughput.map(mib),
            flush_us: Some(disk.flush.micros()),
            write_latency_us: disk.write_latency.map(Nanos::micros),
            write_iops: disk.write_iops.map(round),
            write_throughput_mib_s: disk.write_throughput.map(mib),
            burst_iops: disk.burst_iops.map(round),
            burst_throughput_mib_s: disk.burst_throughput.map(mib),
            burst_time_s: Some(disk.burst_time.seconds()).filter(|&seconds| seconds > 0.0),
            depth: disk.depth,
            op_size_bytes: disk.operation_size,
            fua: disk.fua,
            readahead_bytes: disk.readahead,
            fs: disk.file_system,
        }
    }
}

impl DiskFile {
    /// Reads a file's contents, or says what is wrong with them.
    pub(super) fn read(raw: &[u8]) -> Result<Disk, String> {
        let text = iotape_model::encoding::decode(raw);
        // Serde would also take a list for the values of the keys, in their order.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err("it is not a JSON object".into());
        }
        let file: DiskFile = serde_json::from_slice(&text).map_err(|error| error.to_string())?;
        let time = |key: &str, value: Option<f64>, unit: f64| match value {
            Some(..0.0) => Err(format!("{key} is negative")),
            value => Ok(value.map(|value| Nanos((value * unit).round() as u64))),
        };
        let rate = |key: &str, value: Option<f64>, unit: f64| match value {
            Some(..=0.0) => Err(format!("{key} is not above 0; leave it out for no limit")),
            value => Ok(value.map(|value| value * unit)),
        };
        rate("depth", file.depth.map(f64::from), 1.0)?;
        rate("op_size_bytes", file.op_size_bytes.map(|bytes| bytes as f64), 1.0)?;
        Ok(Disk {
            latency: time("latency_us", file.latency_us, 1e3)?.unwrap_or_default(),
            iops: rate("iops", file.iops, 1.0)?,
            throughput: rate("throughput_mib_s", file.throughput_mib_s, MIB)?,
            flush: time("flush_us", file.flush_us, 1e3)?.unwrap_or_default(),
            write_latency: time("write_latency_us", file.write_latency_us, 1e3)?,
            write_iops: rate("write_iops", file.write_iops, 1.0)?,
            write_throughput: rate("write_throughput_mib_s", file.write_throughput_mib_s, MIB)?,
            burst_iops: rate("burst_iops", file.burst_iops, 1.0)?,
            burst_throughput: rate("burst_throughput_mib_s", file.burst_throughput_mib_s, MIB)?,
            burst_time: time("burst_time_s", file.burst_time_s, 1e9)?.unwrap_or_default(),
            depth: file.depth,
            operation_size: file.op_size_bytes,
            fua: file.fua,
            readahead: file.readahead_bytes,
            file_system: file.fs,
            assumptions: None,
            most_sold: None,
        })
    }
}
