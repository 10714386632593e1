//! Where a replay puts each traced path.

use crate::{Bytes, Glob};

/// The rules of `--map` and `--ignore`.
#[derive(Clone, Debug, Default)]
pub struct PathMap {
    /// Paths that match are left out. This is tested first, on the unmapped path.
    pub ignored: Vec<Glob>,
    /// Whole paths, old and new.
    pub files: Vec<(Bytes, Bytes)>,
    /// Folders, old and new, with all that is under them.
    pub folders: Vec<(Bytes, Bytes)>,
}
