//! Internal to iotape: a model of storage, and the predictions that are made with it.
//!
//! - A [`Survey`] takes a trace's operations and gives a [`Program`]: its workload graph, and what
//!   each call demands of storage.
//! - A [`Scenario`] says which files are on which [`Disk`], and how large the page cache is.
//! - [`Program::predict`] simulates the one in the other. The simulator's threads make their calls
//!   on a `machine`, whose `kernel` has a page cache, writeback and a journal above each disk.
//! - [`Program::size_for`], [`Program::misses`], [`Program::critical_path`] and
//!   [`Program::curves`] answer further questions with the same model.
//! - [`probe`] measures a real disk. It is the only part that does I/O, temporary files aside.

mod block;
mod critical_path;
mod curves;
mod demand;
mod disk;
mod kernel;
mod machine;
mod misses;
mod outcome;
mod pages;
mod prediction;
mod probe;
mod program;
mod records;
mod scenario;
mod sizing;
mod survey;

pub use critical_path::{Contribution, CriticalPath};
pub use curves::Curves;
pub use disk::{Disk, DiskFile, FileSystem, Limit, SpecError, Traffic};
pub use iotape_workload::Assumption;
pub use kernel::cache::{CacheStart, Misses};
pub use outcome::Outcome;
pub use prediction::{Prediction, Server};
pub use probe::{ProbeError, Probed, probe};
pub use program::{Basis, Program};
pub use scenario::Scenario;
pub use sizing::{Sizing, Verdict};
pub use survey::Survey;

use iotape_model::{Header, Origin};

/// Why nothing could be predicted.
#[derive(Debug, thiserror::Error)]
pub enum PredictError {
    /// The trace does not say how long its calls took. This has the cure.
    #[error(
        "the trace has no durations, so the program's own time cannot be told from its storage's; {0}"
    )]
    NoDurations(&'static str),
    /// The trace, or the selected part of it, has nothing that reaches storage.
    #[error("the trace has neither system calls nor block requests to predict from")]
    Empty,
    /// A rule is about calls that the trace lacks.
    #[error(
        "no call in the trace comes under '{0}'; `iotape latency` lists its operations and files"
    )]
    NoSuchCalls(String),
    /// A temporary file could not be written or read.
    #[error("cannot keep the model's data in {directory} ({0}); free some space there, or set TMPDIR to another directory", directory = std::env::temp_dir().display())]
    Spool(#[from] std::io::Error),
    /// The workload graph could not be built.
    #[error(transparent)]
    Build(#[from] iotape_workload::BuildError),
    /// The simulation did not end.
    #[error(transparent)]
    Simulate(#[from] iotape_simulate::SimulateError),
}

impl PredictError {
    fn no_durations(header: &Header) -> PredictError {
        PredictError::NoDurations(match header.origin {
            Origin::Strace | Origin::Ioapps => {
                "record it again with `iotape record`, or with `strace -f -ttt -T`"
            }
            _ => "record the program with `iotape record`",
        })
    }
}

/// Does the same work for each item, on as many threads as there are CPUs.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, PredictError> + Sync,
) -> Result<Vec<R>, PredictError> {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let work_through = |share: &[T]| share.iter().map(&work).collect::<Result<Vec<R>, _>>();
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(cpus).max(1));
        let start = |share| {
            let thread =
                std::thread::Builder::new().spawn_scoped(scope, move || work_through(share));
            (share, thread.ok())
        };
        let mut results = Vec::new();
        for (share, thread) in Vec::from_iter(shares.map(start)) {
            results.extend(match thread {
                Some(thread) => {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?
                }
                None => work_through(share)?,
            });
        }
        Ok(results)
    })
}
