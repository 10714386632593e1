//! Block devices as sysfs describes them.

use crate::probe::ProbeError;
use iotape_model::{BlockEvent, Bytes, Device, DeviceInfo, KernelCounter};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// A device to record. The kernel's events are for whole disks, so a partition is a range of one.
pub struct Traced {
    pub info: DeviceInfo,
    pub disk: Device,
    partition: Option<Range<u64>>,
}

impl Traced {
    pub fn at(path: &Path) -> Result<Traced, ProbeError> {
        let problem = |what: &dyn std::fmt::Display| {
            ProbeError::Target(format!(
                "{}: {what}; `lsblk` lists the block devices",
                Bytes::from(path)
            ))
        };
        let node = fs::metadata(path).map_err(|cause| problem(&cause))?;
        if !node.file_type().is_block_device() {
            return Err(problem(&"it is not a block device"));
        }
        let described = Traced::in_directory(&directory_of(Device::from_stat(node.rdev())));
        described.ok_or_else(|| problem(&"sysfs does not know this device"))
    }

    fn in_directory(directory: &Path) -> Option<Traced> {
        let directory = fs::canonicalize(directory).ok()?;
        let info = describe(&directory)?;
        let Some(start) = number(&directory, "start") else {
            return Some(Traced { disk: info.device, info, partition: None });
        };
        let partition = Some(start..start + number(&directory, "size")?);
        Some(Traced { disk: describe(directory.parent()?)?.device, info, partition })
    }

    /// Whether an event of a whole disk concerns this device. Plugs and flushes have no place, and
    /// concern every partition.
    pub fn holds(&self, event: &BlockEvent) -> bool {
        let placeless = event.bytes == 0 && event.sector.0 == 0;
        event.device == self.disk
            && self
                .partition
                .as_ref()
                .is_none_or(|range| placeless || range.contains(&event.sector.0))
    }
}

/// The whole disks that have a size.
pub fn disks() -> Vec<DeviceInfo> {
    let directories = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    directories
        .filter_map(|directory| describe(&directory.path()))
        .filter(|disk| disk.bytes != Some(0))
        .collect()
}

/// The devices of each mounted btrfs file system.
pub fn btrfs_pools() -> Vec<Vec<Traced>> {
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let members = |pool: fs::DirEntry| {
        let devices = entries(&pool.path().join("devices"));
        devices.filter_map(|device| Traced::in_directory(&device.path())).collect()
    };
    entries(Path::new("/sys/fs/btrfs")).map(members).collect()
}

/// A reading of a device's `stat` file.
pub struct Statistics {
    fields: Vec<u64>,
    pub in_flight: u64,
}

impl Statistics {
    pub fn count(&self, counter: KernelCounter) -> u64 {
        let (field, unit) = match counter {
            KernelCounter::Reads => (0, 1),
            KernelCounter::BytesRead | KernelCounter::BytesFetched => (2, 512),
            KernelCounter::Writes => (4, 1),
            KernelCounter::BytesWritten => (6, 512),
            KernelCounter::Discards => (11, 1),
        };
        self.fields.get(field).map_or(0, |count| count * unit)
    }
}

pub fn statistics(device: Device) -> Option<Statistics> {
    let text = fs::read_to_string(directory_of(device).join("stat")).ok()?;
    let fields: Vec<u64> =
        text.split_whitespace().map(|field| field.parse().ok()).collect::<Option<_>>()?;
    Some(Statistics { in_flight: *fields.get(8)?, fields })
}

/// Whether the device's driver takes requests, and not bios.
pub fn takes_requests(device: Device) -> bool {
    disk_directory_of(device).join("mq").exists()
}

/// The most bytes that the block layer puts in one of the device's requests.
pub fn largest_request(device: Device) -> Option<u64> {
    number(&disk_directory_of(device), "queue/max_sectors_kb").map(|kib| kib * 1024)
}

fn directory_of(Device { major, minor }: Device) -> PathBuf {
    format!("/sys/dev/block/{major}:{minor}").into()
}

fn disk_directory_of(device: Device) -> PathBuf {
    let directory = directory_of(device);
    if directory.join("partition").exists() { directory.join("..") } else { directory }
}

fn number(directory: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(directory.join(name)).ok()?.trim().parse().ok()
}

fn describe(directory: &Path) -> Option<DeviceInfo> {
    let numbers = fs::read_to_string(directory.join("dev")).ok()?;
    let (major, minor) = numbers.trim().split_once(':')?;
    Some(DeviceInfo {
        device: Device { major: major.parse().ok()?, minor: minor.parse().ok()? },
        name: directory.file_name()?.into(),
        bytes: number(directory, "size").map(|sectors| sectors * 512),
    })
}
