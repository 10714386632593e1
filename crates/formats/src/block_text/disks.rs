//! Numbers for disks that a trace knows only by name.

use iotape_model::{Bytes, Device, DeviceInfo};
use std::collections::BTreeMap;

/// Gives each name a device whose major number is 0, which no real disk has.
#[derive(Default)]
pub(super) struct Disks(BTreeMap<Vec<u8>, u32>);

impl Disks {
    /// The device in the kernel's form.
    pub fn number(&mut self, name: &[u8]) -> u32 {
        self.0.get(name).copied().unwrap_or_else(|| {
            let number = self.0.len() as u32;
            self.0.insert(name.into(), number);
            number
        })
    }

    /// The disks so far.
    pub fn infos(&self) -> Vec<DeviceInfo> {
        let info = |(name, &number): (&Vec<u8>, _)| DeviceInfo {
            device: Device::from_kernel(number),
            name: Bytes::from(&name[..]),
            bytes: None,
        };
        self.0.iter().map(info).collect()
    }
}
