//! The text files that name devices: `blktrace -I` and `btreplay -M`.

use anyhow::{Context, Result, bail, ensure};
use iotape_model::{Bytes, encoding};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// A device given in place of the list must not be read to its end.
const LONGEST: u64 = 1 << 20;

/// The devices in a list.
pub fn read_list(path: &Path) -> Result<Vec<PathBuf>> {
    Ok(text(path)?.split_whitespace().map(PathBuf::from).collect())
}

/// The new name of each recorded device, without `/dev/`.
pub fn read_maps(paths: &[PathBuf]) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for path in paths {
        let name = Bytes::from(path.as_path());
        for (number, line) in (1..).zip(text(path)?.lines()) {
            let words = line.split_whitespace().map(|word| word.trim_start_matches("/dev/"));
            let (old, new) = match words.collect::<Vec<_>>()[..] {
                [] => continue,
                [first, ..] if first.starts_with('#') => continue,
                [old, new] => (old, new),
                _ => bail!(
                    "{name}:{number}: a line has a recorded and a new device's name, such as `sda sdg`"
                ),
            };
            let known = map.entry(old.to_owned()).or_insert_with(|| new.to_owned());
            ensure!(
                known == new,
                "{name}:{number}: {} is already mapped to {}; remove one rule",
                Bytes::from(old),
                Bytes::from(&known[..])
            );
        }
    }
    Ok(map)
}

fn text(path: &Path) -> Result<String> {
    let (name, mut raw) = (Bytes::from(path), Vec::new());
    File::open(path)
        .and_then(|file| file.take(LONGEST + 1).read_to_end(&mut raw))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        raw.len() as u64 <= LONGEST,
        "{name}: it is larger than the limit of 1 MiB; give a text file of devices' names"
    );
    Ok(String::from_utf8_lossy(&encoding::decode(&raw)).into_owned())
}
