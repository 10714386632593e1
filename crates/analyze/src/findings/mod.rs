//! Findings: habits of a program, and troubles of its storage, that cost it time.
//!
//! While the trace is read, a [`Watcher`] keeps `counters` for each busy file. At the end `judge`
//! turns them into candidates, `groups` joins the candidates that a person would see as one, and
//! `rank` keeps those with enough calls and enough of the run's time behind them, so that a healthy
//! program gets none.
//!
//! No decision depends on how a name is spelled, so anonymising a trace changes no finding.

mod amplification;
mod cold_files;
mod competing;
mod counters;
mod groups;
mod judge;
mod kinds;
mod lookups;
mod pattern;
mod processes;
mod rank;
mod run_length;
mod watcher;

pub(crate) use competing::add_competing_io;
pub(crate) use run_length::RunLength;
pub(crate) use watcher::Watcher;

use iotape_model::{Bytes, Nanos, Pid};
use std::ops::Range;

/// The most processes that [`Finding::who`] spells out.
const NAMED_PIDS: usize = 3;

/// Something that cost the program time, with the evidence and what to try.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// Its kind, such as `small-writes`.
    pub id: &'static str,
    /// The file, or the worst of several. For failed lookups and small files, it can be a directory.
    pub path: Bytes,
    /// A glob for the files that have most of the time, if those are several.
    pub pattern: Option<Bytes>,
    /// The number of files that it is about.
    pub files: u64,
    /// Those files, the worst first, up to a thousand.
    pub paths: Vec<Bytes>,
    /// From the start of the first call that it may be about to the end of the last.
    pub during: Range<Nanos>,
    /// The process that did more of it than any other, if the trace names one.
    pub pid: Option<Pid>,
    /// The processes of that one's program that together did most of it, starting with that one.
    pub pids: Vec<Pid>,
    /// Whether those processes were too many to keep apart, so that `pids` has only some.
    pub more_pids: bool,
    /// The name of those processes.
    pub process: Option<Bytes>,
    /// The time at stake.
    pub time: Nanos,
    /// The kind in a few words, such as `Small writes`.
    pub title: &'static str,
    /// What the trace shows, as a sentence. Text from the trace is escaped for a terminal.
    pub evidence: String,
    /// What to try, as a sentence.
    pub advice: &'static str,
}

impl Finding {
    /// What it is about: a path, or a pattern such as `/db/*.sst`.
    pub fn subject(&self) -> Bytes {
        self.pattern.as_ref().unwrap_or(&self.path).clone()
    }

    /// Who did it, such as `dd (12)` or `8 postgres processes (12, 13, 14, …)`. It is safe to print.
    pub fn who(&self) -> Option<String> {
        let name = self.process.as_ref();
        if let ([pid], false) = (&self.pids[..], self.more_pids) {
            return Some(name.map_or(format!("process {pid}"), |name| format!("{name} ({pid})")));
        }
        self.pid?;
        let mut pids: Vec<String> = self.pids.iter().take(NAMED_PIDS).map(Pid::to_string).collect();
        if self.more_pids || self.pids.len() > NAMED_PIDS {
            pids.push("…".into());
        }
        let number = if self.more_pids { "many".into() } else { self.pids.len().to_string() };
        let name = name.map(|name| format!("{name} ")).unwrap_or_default();
        Some(format!("{number} {name}processes ({})", pids.join(", ")))
    }
}
