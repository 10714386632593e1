//! The bytes that reached each device for each file.

use super::FileSummary;
use crate::explain::{Role, Traffic};
use iotape_model::Device;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub(crate) struct DeviceBytes {
    pub read: u64,
    /// The file's contents that were written.
    pub data: u64,
    /// The journal and metadata that were written for it.
    pub overhead: u64,
    pub writes: u64,
}

/// By device, and then by the file's place among the summary's files.
#[derive(Default)]
pub(crate) struct FileTraffic(pub BTreeMap<Device, BTreeMap<u32, DeviceBytes>>);

impl FileTraffic {
    pub(super) fn add(&mut self, file: u32, traffic: &Traffic) {
        let bytes = self.0.entry(traffic.device).or_default().entry(file).or_default();
        let sum = match (traffic.write, traffic.role) {
            (false, _) => &mut bytes.read,
            (true, Role::Data) => &mut bytes.data,
            (true, _) => &mut bytes.overhead,
        };
        *sum = sum.saturating_add(traffic.bytes);
        bytes.writes += u64::from(traffic.write);
    }

    /// Follows the files to their new places, which several may share.
    pub(super) fn renumber(&mut self, places: &[u32]) {
        for files in self.0.values_mut() {
            for (file, bytes) in std::mem::take(files) {
                let sum = files.entry(places[file as usize]).or_default();
                sum.read = sum.read.saturating_add(bytes.read);
                sum.data = sum.data.saturating_add(bytes.data);
                sum.overhead = sum.overhead.saturating_add(bytes.overhead);
                sum.writes += bytes.writes;
            }
        }
    }

    /// Raises each file's fetched bytes to what a device read for it, and gives the increase.
    /// A stacked device sees the same bytes as the one under it, so devices are not added up.
    pub(super) fn add_fetched(&self, files: &mut [FileSummary]) -> u64 {
        let mut added = 0u64;
        for (&file, bytes) in self.0.values().flatten() {
            let file = &mut files[file as usize];
            if file.is_listed() && bytes.read > file.fetched {
                added = added.saturating_add(bytes.read - file.fetched);
                file.fetched = bytes.read;
            }
        }
        added
    }
}
