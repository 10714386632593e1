//! What a replay did.

use crate::pace::{LatenessSummary, Timing};
use serde::Serialize;
use std::collections::BTreeMap;

/// The outcome of a replay; as JSON, the output of `replay --json`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The trace's calls and async requests: `replayed` and all of `skipped`.
    pub calls: u64,
    /// Those that were issued.
    pub replayed: u64,
    /// The others, by reason.
    pub skipped: BTreeMap<&'static str, u64>,
    /// Replayed calls that ended otherwise than in the trace.
    pub mismatches: u64,
    /// The bytes that replayed calls read.
    pub bytes_read: u64,
    /// The bytes that replayed calls wrote.
    pub bytes_written: u64,
    /// How long the recording took.
    pub original_s: f64,
    /// How long the replay took, without preparation; the median of `runs_s`.
    pub elapsed_s: f64,
    /// How late calls started.
    pub lateness_us: LatenessSummary,
    /// The timing that was used.
    pub timing: Timing,
    /// Changes that something untraced had made, and that the replay made in its stead.
    pub outside_changes: u64,
    /// The pages of mapped files that were touched.
    pub faults: u64,
    /// The time of each repetition.
    pub runs_s: Vec<f64>,
    /// The shortest and the longest of them.
    pub spread_s: Spread,
    /// The first few mismatches.
    pub first_mismatches: Vec<Mismatch>,
    /// The replayed calls by name, those that took longest in the recording first.
    pub by_call: Vec<CallTimes>,
    /// What the reader of these figures should know; safe to print.
    pub warnings: Vec<String>,
}

/// The range of some times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Spread {
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
}

/// A call that ended otherwise than in the trace. Its texts are safe to print.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mismatch {
    /// The call's name.
    pub call: &'static str,
    /// The file that it acted on.
    pub path: String,
    /// How it ended in the trace.
    pub recorded: String,
    /// How it ended in the replay.
    pub replayed: String,
}

/// The time that the replayed calls of one name took.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CallTimes {
    /// The name.
    pub name: &'static str,
    /// How many were replayed.
    pub count: u64,
    /// Their time in the recording, if the trace has durations.
    pub recorded_s: Option<f64>,
    /// Their time in the replay, if it was measured.
    pub replayed_s: Option<f64>,
}

/// Why a call was not issued. Its recorded time is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Skip {
    Pipe,
    Socket,
    Terminal,
    CharDevice,
    Proc,
    Sys,
    Anonymous,
    Unknown,
    NoFile,
    Interrupted,
    User,
    Mounts,
    Unsupported,
    Device,
    Outside,
    Ignored,
    Unselected,
}

impl Skip {
    /// The keys of `skipped`, in the order of the variants.
    pub const NAMES: [&str; 17] = [
        "pipe",
        "socket",
        "terminal",
        "character-device",
        "procfs",
        "sysfs",
        "anonymous",
        "unknown-descriptor",
        "no-file",
        "interrupted",
        "depends-on-user",
        "depends-on-mounts",
        "unsupported",
        "device-write",
        "outside-only",
        "ignored",
        "unselected",
    ];

    /// Its key in `skipped`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
