//! ioapps' binary format.

use crate::{Error, Input, Place, Reader};

/// Whether a file that starts so is of this format.
pub fn detect(_head: &[u8]) -> bool {
    false
}

/// Reads the trace.
pub fn open(input: Input) -> Result<Reader, Error> {
    Err(Error::invalid(&input.name, Place::Whole, "not built yet"))
}
