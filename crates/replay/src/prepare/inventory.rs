//! What iotape made in a root, as the root's marker lists it.
//!
//! A reset removes only what this list accounts for. The list has two states:
//!
//! - **Planned.** Before anything is made, the marker gets every path that the preparation or the
//!   replay may make. That is all that is known of a root whose iotape was killed.
//! - **Sealed.** At the end, the kind, size and modification time of each planned entry that is
//!   there are appended. From then on, an entry that differs holds somebody else's data.
//!
//! The marker is a line of text, then each state as a count and that many little-endian 64-bit
//! words. Paths stand in it only as hashes. A state that was not written whole counts for nothing.

use super::layout::Layout;
use super::removal::is_directory;
use foldhash::{HashMap, HashSet};
use iotape_model::path;
use rustix::fs::{FileType, Statx};
use twox_hash::XxHash64;

/// The start of a marker.
pub const HEADING: &[u8] =
    b"iotape prepared this directory. A reset removes only what the rest of this file lists.\n";
/// FAT rounds times down to even seconds.
const COARSEST_TIME: i64 = 2;

/// What a hash stands for; it is the hash's seed.
#[derive(Clone, Copy)]
enum Key {
    Path,
    /// The last name of a planned path.
    Name,
    /// A path that a directory may be moved to.
    Renamed,
    Attributes,
}

fn hash(key: Key, bytes: &[u8]) -> u64 {
    XxHash64::oneshot(key as u64, bytes)
}

/// Whose an entry of a root is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Iotape,
    /// iotape made it, and something else has written to it or replaced it since.
    Changed,
    Other,
}

/// The list in a marker. The default accounts for nothing.
#[derive(Default)]
pub struct Inventory {
    /// When the plan was made, in seconds by the file system's clock.
    since: i64,
    planned: HashSet<u64>,
    /// By the hash of each entry's path, that of its attributes.
    sealed: Option<HashMap<u64, u64>>,
}

impl Inventory {
    /// The plan for a layout that is built in each of these directories of the root.
    pub fn plan(layout: &Layout, directories: &[String], since: i64) -> Inventory {
        let mut planned = HashSet::default();
        for directory in directories {
            let inside = |path: &[u8]| [directory.as_bytes(), path].concat();
            let items = layout.items.iter().map(|placed| &placed.path);
            let paths = items.chain(&layout.holders).chain(&layout.created);
            for path in paths.map(|path| inside(path)).chain([inside(b"")]) {
                let mut rest = &path[..];
                while rest.len() > 1 && planned.insert(hash(Key::Path, rest)) {
                    let (parent, name) = path::split(rest);
                    planned.insert(hash(Key::Name, name));
                    rest = parent;
                }
            }
            planned.extend(layout.renamed.iter().map(|path| hash(Key::Renamed, &inside(path))));
        }
        planned.extend(layout.left_out.iter().map(|path| hash(Key::Name, path::split(path).1)));
        Inventory { since, planned, sealed: None }
    }

    /// Reads a marker, unless it is some other file.
    pub fn decode(marker: &[u8]) -> Option<Inventory> {
        let Some(rest) = marker.strip_prefix(HEADING) else {
            return HEADING.starts_with(marker).then(Inventory::default);
        };
        let words = Vec::from_iter(rest.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let mut left = &words[..];
        let mut next_state = || {
            let count = usize::try_from(*left.split_off_first()?).ok()?;
            left.split_off(..count)
        };
        let Some([since, planned @ ..]) = next_state() else { return Some(Inventory::default()) };
        let pairs = |words: &[u64]| words.as_chunks().0.iter().map(|&[a, b]| (a, b)).collect();
        let sealed = next_state().map(pairs);
        let planned = planned.iter().copied().filter(|_| sealed.is_none()).collect();
        Some(Inventory { since: *since as i64, planned, sealed })
    }

    /// The bytes that follow the [`HEADING`].
    pub fn encode_plan(&self) -> Vec<u8> {
        encode(&Vec::from_iter([self.since as u64].into_iter().chain(self.planned.iter().copied())))
    }

    /// Whose the entry at this path under the root is.
    pub fn owner(&self, path: &[u8], found: &Statx) -> Owner {
        let is_empty = is_empty_file(found);
        match self.sealed.as_ref().map(|sealed| sealed.get(&hash(Key::Path, path))) {
            Some(Some(&known)) if is_empty || known == attributes(found) => Owner::Iotape,
            Some(Some(_)) => Owner::Changed,
            Some(None) => Owner::Other,
            // Data that was moved or copied here with its times is older than the plan.
            None if found.stx_mtime.tv_sec + COARSEST_TIME < self.since => Owner::Other,
            None if self.is_planned(path, is_empty) => Owner::Iotape,
            None => Owner::Other,
        }
    }

    fn is_planned(&self, path: &[u8], is_empty: bool) -> bool {
        let has = |key, bytes: &[u8]| self.planned.contains(&hash(key, bytes));
        let name = path::split(path).1;
        let mut above = (1..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..at]);
        has(Key::Path, path)
            || is_empty && is_padding(name) && !self.planned.is_empty()
            || has(Key::Name, name) && above.any(|directory| has(Key::Renamed, directory))
    }
}

/// The entries that a root has at the end.
#[derive(Default)]
pub struct Seal(Vec<u64>);

impl Seal {
    pub fn add(&mut self, path: &[u8], found: &Statx) {
        self.0.extend([hash(Key::Path, path), attributes(found)]);
    }

    /// The bytes that follow the plan.
    pub fn encode(&self) -> Vec<u8> {
        encode(&self.0)
    }
}

fn encode(words: &[u64]) -> Vec<u8> {
    [words.len() as u64].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect()
}

/// A directory's size and time change with its entries, which are judged one by one.
fn attributes(found: &Statx) -> u64 {
    if is_directory(found) {
        return 0;
    }
    let kind = FileType::from_raw_mode(found.stx_mode.into()).as_raw_mode();
    let time = found.stx_mtime;
    let words = [kind.into(), found.stx_size, time.tv_sec as u64, time.tv_nsec.into()];
    hash(Key::Attributes, words.map(u64::to_le_bytes).as_flattened())
}

fn is_empty_file(found: &Statx) -> bool {
    FileType::from_raw_mode(found.stx_mode.into()) == FileType::RegularFile && found.stx_size == 0
}

/// Whether this is a name that pads a directory, such as `~~~1f`.
fn is_padding(name: &[u8]) -> bool {
    let number = &name[name.iter().take_while(|&&byte| byte == b'~').count()..];
    name.starts_with(b"~") && !number.is_empty() && number.iter().all(u8::is_ascii_hexdigit)
}
