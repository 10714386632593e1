//! The plain values that the library returns.

use iotape_model::{self as model, CallOp, Outcome};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// A finished system call or async request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operation {
    /// The call's name, such as `pwrite64`.
    pub name: String,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// Its start since the trace's, if the trace has times.
    pub start: Option<Duration>,
    /// How long it took, if the trace says.
    pub duration: Option<Duration>,
    /// The file that it acted on: an absolute path, or a label such as `pipe`.
    pub path: Option<PathBuf>,
    /// What it read. A copy both reads and writes.
    pub read: Option<Transfer>,
    /// What it wrote.
    pub write: Option<Transfer>,
    /// Its result, or its error number (0 if the trace does not say which); `None` if it never returned.
    pub result: Option<Result<i64, i32>>,
}

/// The bytes that an operation moved from or to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The path that the file had when it was opened.
    pub path: PathBuf,
    /// Where in the file, unless it is a stream or the trace does not show that.
    pub offset: Option<u64>,
    /// How many.
    pub bytes: u64,
}

impl Operation {
    pub(super) fn of(op: &CallOp, timed: bool) -> Operation {
        let transfer = |model::Transfer { file, offset, bytes, .. }| Transfer {
            path: file.path.as_path().into(),
            offset,
            bytes,
        };
        Operation {
            name: String::from_utf8_lossy(op.call.name()).into(),
            pid: op.thread.pid.0,
            tid: op.thread.tid.0,
            start: timed.then(|| op.start.into()),
            duration: op.call.duration.map(Duration::from),
            path: op.file().map(|(path, _)| path.as_path().into()),
            read: op.read.map(transfer),
            write: op.write.map(transfer),
            result: match op.call.outcome {
                Outcome::Returned(value) => Some(Ok(value)),
                Outcome::Failed(errno) => Some(Err(errno.map_or(0, |errno| errno.0.into()))),
                Outcome::Unknown => None,
            },
        }
    }
}

/// What a trace lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The events dropped in recording or in damaged chunks.
    pub lost: u64,
    /// The lines that should have been events and were not understood.
    pub unparsed: u64,
    /// Whether the trace ends early.
    pub truncated: bool,
    /// Its faults and blind spots, in words.
    pub warnings: Vec<String>,
}

impl Health {
    pub(super) fn of(model::Health { lost, damage, blind_spots, .. }: model::Health) -> Health {
        let warnings =
            damage.messages().chain(blind_spots.iter().map(|spot| spot.message().into())).collect();
        Health { lost, unparsed: damage.unparsed, truncated: damage.truncated, warnings }
    }
}

/// A trace's totals.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of events.
    pub events: u64,
    /// From the first event's start to the last one's finish.
    pub duration: Duration,
    /// What the trace lacks.
    pub health: Health,
    /// An entry for each call's name.
    pub calls: Vec<CallTotals>,
    /// An entry for each path.
    pub files: Vec<FileTotals>,
}

/// The calls of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallTotals {
    /// The name.
    pub name: String,
    /// How many there were.
    pub count: u64,
    /// How many failed.
    pub errors: u64,
    /// Their summed duration.
    pub time: Duration,
}

/// The calls on one path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileTotals {
    /// The absolute path that the file had when it was opened.
    pub path: PathBuf,
    /// The number of reads.
    pub reads: u64,
    /// The number of writes.
    pub writes: u64,
    /// The bytes read.
    pub bytes_read: u64,
    /// The bytes written.
    pub bytes_written: u64,
    /// The summed duration of all calls on it.
    pub time: Duration,
}

impl Summary {
    pub(super) fn of(summary: iotape_analyze::Summary) -> Summary {
        let call = |call: &iotape_analyze::CallSummary| CallTotals {
            name: call.name.lossy(),
            count: call.all.count,
            errors: call.errors,
            time: call.all.time.into(),
        };
        let file = |file: &iotape_analyze::FileSummary| FileTotals {
            path: file.path.as_path().into(),
            reads: file.reads.count,
            writes: file.writes.count,
            bytes_read: file.bytes_read,
            bytes_written: file.bytes_written,
            time: file.time().into(),
        };
        Summary {
            events: summary.health.events,
            duration: summary.health.duration.into(),
            calls: summary.calls.iter().map(call).collect(),
            files: summary.files.iter().map(file).collect(),
            health: Health::of(summary.health),
        }
    }
}

/// How a replay places its calls in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// Keep each thread's think time between calls, so that faster storage finishes sooner.
    /// For a trace without times this is [`Timing::Asap`].
    #[default]
    Diff,
    /// Start each call at its recorded time.
    Exact,
    /// Keep only the dependencies between calls.
    Asap,
}

/// What a replay did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replay {
    /// The calls that were issued.
    pub replayed: u64,
    /// The others, by reason.
    pub skipped: BTreeMap<String, u64>,
    /// The issued calls that ended otherwise than in the trace.
    pub mismatches: u64,
    /// The bytes read.
    pub bytes_read: u64,
    /// The bytes written.
    pub bytes_written: u64,
    /// How long the recording took.
    pub original: Duration,
    /// How long the replay took, without preparation.
    pub elapsed: Duration,
    /// What to know before trusting the figures.
    pub warnings: Vec<String>,
}

impl Replay {
    pub(super) fn of(report: iotape_replay::Report) -> Replay {
        let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        Replay {
            replayed: report.replayed,
            skipped: report
                .skipped
                .into_iter()
                .map(|(reason, calls)| (reason.into(), calls))
                .collect(),
            mismatches: report.mismatches,
            bytes_read: report.bytes_read,
            bytes_written: report.bytes_written,
            original: duration(report.original_s),
            elapsed: duration(report.elapsed_s),
            warnings: report.warnings,
        }
    }
}
