//! Why a replay could not run.

use crate::prepare::PrepareError;
use iotape_model::{Bytes, SourceError};
use iotape_resolve::Alteration;
use std::fmt::Write;
use std::io;

/// Why a replay could not run. Each message names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The trace could not be read, or the replay's own could not be written.
    #[error("{0}")]
    Trace(SourceError),
    /// The trace has nothing to replay.
    #[error("the trace has no system calls; a trace of a block device is replayed with --onto")]
    NoCalls,
    /// A timing was asked for that needs times.
    #[error(
        "the trace has no times, so only --timing asap applies, not {0}; record with strace -tttT, or with `iotape record`"
    )]
    NoTimes(&'static str),
    /// The options do not go together.
    #[error("{0}")]
    Options(&'static str),
    /// The root could not be prepared.
    #[error(transparent)]
    Prepare(#[from] PrepareError),
    /// A replay in place would alter these files.
    #[error("a replay in place would alter files that exist:{}\nreplay under --root, move them with --map, or allow this with --overwrite", list(.0))]
    Endangered(Vec<(Bytes, Alteration)>),
    /// A replay in place was stopped before a step that would have altered this file.
    #[error(
        "the replay was stopped before it could {how} {0}, which it did not make and which is under no mapped target; its earlier calls were made\nreplay under --root, move the file with --map, or allow this with --overwrite",
        how = .1.name()
    )]
    Spared(Bytes, Alteration),
    /// The trace is beyond a limit of the starting tree.
    #[error("{0}")]
    BeyondLimit(String),
    /// The kernel offers no way to keep the replay inside its root.
    #[error(
        "cannot keep the replay inside its root ({0}); that needs root's privilege, or openat2 (Linux 5.6)"
    )]
    Unconfined(io::Error),
    /// The plan could not be written or read.
    #[error("cannot keep the replay's plan in {folder} ({0}); free some space there, or set TMPDIR to another folder", folder = std::env::temp_dir().display())]
    Spool(io::Error),
    /// Threads or memory ran out.
    #[error(
        "cannot start the replay's threads ({0}); raise `ulimit -u` and `ulimit -v`, or replay fewer with --pid"
    )]
    Resources(io::Error),
    /// The trace has more files open at once than this process may.
    #[error("the replay needs {needed} open files and may have {limit}; raise `ulimit -n`")]
    Descriptors {
        /// How many it needs.
        needed: u64,
        /// The hard limit.
        limit: u64,
    },
    /// The trace has too many threads alive at once.
    #[error("the trace has more than 29,999 threads alive at once; replay a part with --to")]
    TooManyThreads,
    /// The trace has too many files open or mapped at once.
    #[error(
        "the trace has more than 16 million files open or mapped at once; replay a part with --pid, --path or --to"
    )]
    TooManyFiles,
    /// [`Options::stop`](crate::Options::stop) was set.
    #[error("the replay was interrupted")]
    Stopped,
}

fn list(files: &[(Bytes, Alteration)]) -> String {
    files.iter().fold(String::new(), |mut text, (path, how)| {
        _ = write!(text, "\n  {:<9} {path}", how.name());
        text
    })
}
