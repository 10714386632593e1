//! Internal to iotape: writes operations for other tools.
//!
//! Each format is an [`Exporter`]. All of them see an operation as the same flat row, whose
//! columns `docs/sharing.md` describes, and all of them stream.

mod parquet;
mod perfetto;
mod row;
mod text;

pub use self::parquet::Parquet;
pub use perfetto::Perfetto;
pub use row::Origin;
pub use text::{Csv, JsonLines};

use iotape_model::Operation;
use std::io;

/// A file that operations are written to.
pub trait Exporter {
    /// Adds a call, async request, fault, lookup or block request; passes over all else.
    fn write(&mut self, operation: &Operation) -> io::Result<()>;

    /// Ends the file.
    fn finish(self) -> io::Result<()>;
}
