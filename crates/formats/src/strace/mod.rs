//! strace's text.

use crate::{Error, Input, Place, Reader};

/// Whether a file that starts so is of this format, or is an empty member of a set.
pub fn detect(_head: &[u8], _path: Option<&std::path::Path>) -> bool {
    false
}

/// Reads the trace.
pub fn open(input: Input) -> Result<Reader, Error> {
    Err(Error::invalid(&input.name, Place::Whole, "not built yet"))
}

/// A member of the set that has this prefix.
pub fn first_member(_prefix: &std::path::Path) -> Option<std::path::PathBuf> {
    None
}
