//! Internal to iotape: writes operations for other tools.
//!
//! Each format is an [`Exporter`]. All of them see an operation as the same flat row, whose
//! columns `docs/sharing.md` describes, and all of them stream.
//!
//! Three more formats sum a trace up: [`write_folded`] and [`write_pprof`] by stack, and a
//! [`FioJob`] by its [`Mix`] of requests.

mod fio_job;
mod folded;
mod parquet;
mod perfetto;
mod pprof;
mod row;
mod text;

pub use self::parquet::Parquet;
pub use fio_job::{FioJob, Mix};
pub use folded::write_folded;
pub use perfetto::Perfetto;
pub use pprof::write_pprof;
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
