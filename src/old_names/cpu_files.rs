//! Finding the files named `DEVICE.KIND.CPU` that btrecord and btreplay read.

use anyhow::{Context, Result, bail};
use iotape_model::Bytes;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Each device's files, by CPU.
pub type Sets = BTreeMap<String, BTreeMap<u32, PathBuf>>;

/// The sets of these devices in `directory`, or with `all` every set there.
pub fn find(directory: &Path, kind: &str, devices: &[String], all: bool) -> Result<Sets> {
    let (mut sets, shown) = (Sets::new(), Bytes::from(directory));
    for entry in std::fs::read_dir(directory).with_context(|| format!("cannot read {shown}"))? {
        let path = entry?.path();
        let parts = || {
            let (rest, cpu) = path.file_name()?.to_str()?.rsplit_once('.')?;
            Some((rest.strip_suffix(kind)?.strip_suffix('.')?.to_owned(), cpu.parse::<u32>().ok()?))
        };
        if let Some((device, cpu)) = parts().filter(|(device, _)| all || devices.contains(device)) {
            sets.entry(device).or_default().insert(cpu, path);
        }
    }
    if let Some(device) = devices.iter().find(|device| !sets.contains_key(*device)) {
        bail!(
            "{shown} has no file {}.{kind}.CPU; give the device's name without /dev/, and the directory with -d",
            Bytes::from(&device[..])
        );
    }
    if sets.is_empty() {
        bail!(
            "name a device whose files DEVICE.{kind}.CPU are in {shown}, or give -F to take all that are there"
        );
    }
    Ok(sets)
}
