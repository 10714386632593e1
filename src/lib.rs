//! Read a trace of a Linux program's I/O, summarise it, and replay it on other storage.
//!
//! A [`Trace`] is a tape from `iotape record`, or a file of strace, ioapps, blktrace or fio. It can
//! give its [`Operation`]s one at a time, a [`Summary`], or a [`Replay`]. Each reads it through
//! once, so open it again for another.
//!
//! ```
//! use iotape::{Timing, Trace};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let directory = tempfile::tempdir()?;
//! let path = directory.path().join("app.strace");
//! std::fs::write(&path, r#"
//! 7 1.000100 openat(AT_FDCWD, "/srv/a.db", O_WRONLY|O_CREAT|O_EXCL, 0644) = 3 <0.000020>
//! 7 1.000200 write(3, ""..., 4096) = 4096 <0.000030>
//! 7 1.000300 fsync(3) = 0 <0.002000>
//! "#)?;
//!
//! for operation in Trace::open(&path)?.operations() {
//!     let operation = operation?;
//!     println!("{} of {:?} took {:?}", operation.name, operation.path, operation.duration);
//! }
//!
//! let summary = Trace::open(&path)?.summarize()?;
//! assert_eq!(summary.files[0].bytes_written, 4096);
//!
//! let replay = Trace::open(&path)?.replay(directory.path().join("root"), Timing::Diff)?;
//! assert_eq!((replay.replayed, replay.mismatches), (3, 0));
//! # Ok(())
//! # }
//! ```
//!
//! What is documented here keeps working in later releases. The `iotape-*` crates are internal.

mod library;

pub use library::{
    CallTotals, Error, FileTotals, Health, Operation, Operations, Replay, Summary, Timing, Trace,
    Transfer,
};
