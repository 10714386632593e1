//! The files that blktrace writes for one device: `NAME.blktrace.CPU`.

use iotape_model::Bytes;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const INFIX: &[u8] = b".blktrace.";
const COMPRESSED: [&[u8]; 4] = [b"", b".gz", b".zst", b".xz"];

/// One device's files.
#[derive(Clone, Debug)]
pub struct Set {
    /// What their names start with: as a rule, the device's name.
    pub name: Bytes,
    /// Each CPU's file.
    pub members: BTreeMap<u32, PathBuf>,
}

/// A member's name in parts: the set's name, the CPU, and the suffix of its compression.
pub(crate) fn member_name(path: &Path) -> Option<(&[u8], u32, &[u8])> {
    let name = path.file_name()?.as_bytes();
    let at = memchr::memmem::rfind(name, INFIX)?;
    let rest = &name[at + INFIX.len()..];
    let (digits, suffix) = rest.split_at(rest.iter().take_while(|c| c.is_ascii_digit()).count());
    let cpu = str::from_utf8(digits).ok()?.parse().ok()?;
    COMPRESSED.contains(&suffix).then_some((&name[..at], cpu, suffix))
}

impl Set {
    /// The set that has this member or prefix, if any of its files exists.
    pub fn find(path: &Path) -> Option<Set> {
        let whole = path.file_name()?.as_bytes();
        let prefix = whole.strip_suffix(b".blktrace").or(whole.strip_suffix(INFIX));
        let (name, _, suffix) = member_name(path).unwrap_or((prefix.unwrap_or(whole), 0, b""));
        let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty());
        // The directory keeps its spelling, which blkparse prints.
        let spelled = path.as_os_str().as_bytes().strip_suffix(whole)?;
        let mut members = BTreeMap::new();
        for entry in std::fs::read_dir(directory.unwrap_or(Path::new("."))).ok()?.flatten() {
            let member =
                PathBuf::from(OsStr::from_bytes(&[spelled, entry.file_name().as_bytes()].concat()));
            // A file beside its compressed copy is read once.
            if let Some((its_name, cpu, its_suffix)) = member_name(&member)
                && its_name == name
                && (its_suffix == suffix || !members.contains_key(&cpu))
            {
                members.insert(cpu, member);
            }
        }
        (!members.is_empty()).then(|| Set { name: name.into(), members })
    }

    /// A warning, if the file of a CPU below the highest is missing.
    pub fn gap(&self) -> Option<String> {
        let (&highest, path) = self.members.last_key_value()?;
        let first = (0..highest).find(|cpu| !self.members.contains_key(cpu))?;
        let name = [&self.name, INFIX, first.to_string().as_bytes()].concat();
        let name = Bytes::from(path.with_file_name(OsStr::from_bytes(&name)).as_path());
        let which = match u64::from(highest) - self.members.len() as u64 {
            0 => "is missing from the set".into(),
            more => format!("and {more} more are missing from the set"),
        };
        Some(format!("{name} {which}, so the figures are too low unless that CPU was offline"))
    }
}

/// A member of the set that has this prefix.
pub fn first_member(prefix: &Path) -> Option<PathBuf> {
    if prefix.exists() && !prefix.is_dir() {
        return None;
    }
    Set::find(prefix)?.members.into_values().next()
}
