//! Why a replay could not run.

use crate::prepare::PrepareError;
use iotape_model::{Bytes, SourceError};
use iotape_resolve::Alteration;
use iotape_workload::BuildError;
use std::fmt::Write;
use std::io;

/// Why a replay could not run. Each message names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The trace could not be read, or the replay's own could not be written.
    #[error("{0}")]
    Trace(SourceError),
    /// Its graph could not be built, or read again.
    #[error(transparent)]
    Graph(#[from] BuildError),
    /// A timing was asked for that needs times.
    #[error(
        "the trace has no times, so only --timing asap applies, not {0}; record with strace -tttT, or with `iotape record`"
    )]
    NoTimes(&'static str),
    /// `--assume` names no pattern.
    #[error("--assume knows no pattern {0:?}; give group-commit, lock, independent or pool")]
    UnknownPattern(String),
    /// The simulation that gives the range failed.
    #[error(transparent)]
    Simulation(#[from] iotape_simulate::SimulateError),
    /// The options do not go together.
    #[error("{0}")]
    Options(&'static str),
    /// The first of two roots is the second, or lies in it.
    #[error("the root {0} lies within the root {1}; give each a directory of its own")]
    Nested(Bytes, Bytes),
    /// The target would refuse the direct I/O on this file, for this cause.
    #[error("{0}: {1}")]
    Misaligned(Bytes, String),
    /// The root could not be prepared.
    #[error(transparent)]
    Prepare(#[from] PrepareError),
    /// A replay in place would alter these files.
    #[error("a replay in place would alter files that exist, or create files among those of the system or of another user:{}\nreplay under --root, move them with --map, or allow this with --overwrite", list(.0))]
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
    /// The kernel has Landlock, and refused the replay's rules.
    #[error("cannot put up Landlock around the replay's root: {0}")]
    Landlock(landlock::RulesetError),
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
    /// [`Options::stop`](crate::Options::stop) was set.
    #[error("the replay was interrupted")]
    Stopped,
}

impl ReplayError {
    pub(crate) fn spool(cause: io::Error) -> ReplayError {
        BuildError::Spool(cause).into()
    }
}

fn list(files: &[(Bytes, Alteration)]) -> String {
    files.iter().fold(String::new(), |mut text, (path, how)| {
        _ = write!(text, "\n  {:<9} {path}", how.name());
        text
    })
}
