//! The shared traces, which live beside the checkout and are not part of it.

use std::path::PathBuf;

/// A path under `../shared`, such as `traces/strace/det`.
pub fn path(path: &str) -> PathBuf {
    crate::checkout("../shared").join(path)
}
