//! Findings: habits of a program that cost it time.
//!
//! While the trace is read, a [`Watcher`] counts habits for each busy file. At the end `judge`
//! turns counts into suspicions, and `rank` keeps those with enough calls and enough of the run's
//! time behind them, so that a healthy program gets none.

mod amplification;
mod cpu_waits;
mod habits;
mod judge;
mod kinds;
mod lookups;
mod rank;
mod surroundings;
mod watcher;

pub(crate) use surroundings::Surroundings;
pub(crate) use watcher::Watcher;

use iotape_model::{Bytes, Nanos, Pid};

/// Something that cost the program time, with the evidence and what to try.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// Its kind, such as `small-writes`.
    pub id: &'static str,
    /// The file, or the worst of several; for failed lookups, the path or folder that failed most.
    pub path: Bytes,
    /// The process that did most of it, if the trace names one.
    pub pid: Option<Pid>,
    /// That process's name.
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
