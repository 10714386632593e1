//! Block devices as sysfs describes them.

use crate::probe::ProbeError;
use iotape_model::{BlockEvent, Bytes, Device, DeviceInfo};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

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
        let Device { major, minor } = Device::from_stat(node.rdev());
        let described =
            fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok().and_then(|folder| {
                let info = describe(&folder)?;
                let Some(start) = number(&folder, "start") else {
                    return Some(Traced { disk: info.device, info, partition: None });
                };
                let partition = Some(start..start + number(&folder, "size")?);
                Some(Traced { disk: describe(folder.parent()?)?.device, info, partition })
            });
        described.ok_or_else(|| problem(&"sysfs does not know this device"))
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
    let folders = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    folders
        .filter_map(|folder| describe(&folder.path()))
        .filter(|disk| disk.bytes != Some(0))
        .collect()
}

fn number(folder: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(folder.join(name)).ok()?.trim().parse().ok()
}

fn describe(folder: &Path) -> Option<DeviceInfo> {
    let numbers = fs::read_to_string(folder.join("dev")).ok()?;
    let (major, minor) = numbers.trim().split_once(':')?;
    Some(DeviceInfo {
        device: Device { major: major.parse().ok()?, minor: minor.parse().ok()? },
        name: folder.file_name()?.into(),
        bytes: number(folder, "size").map(|sectors| sectors * 512),
    })
}
