//! Builds the tree that a trace started from.

use iotape_model::PathMap;
use iotape_resolve::{Content, StartingTree};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

/// What the page cache holds of the prepared files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    /// Nothing.
    Cold,
    /// Everything.
    Warm,
    /// What it held when the trace was recorded.
    #[default]
    Recorded,
}

/// A prepared root. No other iotape can reset it while this lives.
#[derive(Debug)]
pub struct Prepared {
    /// The folder, open for reading.
    pub root: OwnedFd,
    /// The files, links and pipes made, without padding.
    pub files: u64,
    /// The folders made.
    pub folders: u64,
    /// The bytes written.
    pub bytes: u64,
    /// What could not be made as the trace shows it; safe to print.
    pub warnings: Vec<String>,
}

/// Why a root could not be prepared.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    /// Placeholder.
    #[error("prepare is not built yet")]
    NotBuilt,
}

/// Makes or resets `root`, and builds `tree` in it. `progress` gets the bytes done and their total.
pub fn prepare(
    _tree: &StartingTree,
    _root: &Path,
    _map: &PathMap,
    _cache: Cache,
    _progress: &mut dyn FnMut(u64, u64),
) -> Result<Prepared, PrepareError> {
    Err(PrepareError::NotBuilt)
}

/// Evicts or loads the tree's files where they really are, for a replay in place.
pub fn set_cache_in_place(_tree: &StartingTree, _map: &PathMap, _cache: Cache) {}

/// Makes `name`, which must not exist, in `folder`.
pub fn make(_folder: BorrowedFd, _name: &[u8], _content: &Content) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Removes `name` from `folder` with all that is under it, following no link and crossing no mount.
pub fn remove(_folder: BorrowedFd, _name: &[u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
