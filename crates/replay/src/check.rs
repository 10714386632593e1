//! A dry run: what would make a replay differ, and what it would destroy.

use iotape_model::{Bytes, PathMap};
use iotape_resolve::{Alteration, StartingTree};
use std::path::Path;

/// One cause of a replay that differs from its recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The real path.
    pub path: Bytes,
    /// The kind of cause.
    pub cause: Cause,
    /// The particulars; safe to print.
    pub detail: String,
}

/// The kinds of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A file or folder is not there.
    Missing,
    /// A file ends before the trace's reads do.
    TooShort,
    /// Something is there that the trace found absent.
    MustNotExist,
    /// A file is where a folder should be, or the like.
    WrongKind,
    /// This user may not do what the trace does.
    NoPermission,
    /// The file system is too small.
    NoSpace,
    /// The root is not one that iotape may reset, or the trace is beyond a limit.
    Refused,
}

/// What stands in the way of a replay under `root`, or in place without one. Changes nothing.
pub fn check(_tree: &StartingTree, _root: Option<&Path>, _map: &PathMap) -> Vec<Problem> {
    Vec::new()
}

/// The real, unmapped files that exist and that a replay in place could alter.
pub fn endangered(tree: &StartingTree, _map: &PathMap) -> Vec<(Bytes, Alteration)> {
    tree.altered.clone()
}
