//! What a replay did.

use crate::Confinement;
use crate::audit::Load;
use iotape_workload::{Percentiles, Timing};
use serde::Serialize;
use std::collections::BTreeMap;

/// The outcome of a replay; as JSON, the output of `replay --json`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The root that it ran in, if any; safe to print.
    pub root: Option<String>,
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
    /// The recording's time without a tracer's delay, where that is known.
    pub untraced_s: Option<f64>,
    /// The replay's time as a multiple of that. It is absent if the load was not the recording's.
    pub ratio: Option<f64>,
    /// How long the program would run on the target: `elapsed_s` in `diff` timing, if the load was
    /// the recording's and the trace tells the program's own time.
    pub predicted_s: Option<f64>,
    /// The range that the program's time is expected in.
    pub range_s: Option<Range>,
    /// Whether the trace tells the program's own time from its tracer's.
    #[serde(skip)]
    pub untraced_time: bool,
    /// The patterns of concurrency that were found.
    pub patterns: Vec<&'static str>,
    /// What would narrow the range; safe to print.
    pub advice: Vec<String>,
    /// The syncs that the replay made and the recording did not.
    pub added_syncs: u64,
    /// The verdict on a server that untraced clients drive.
    pub server: Option<Server>,
    /// Its load beside the recording's.
    pub load: Load,
    /// How late calls started.
    pub lateness_us: Percentiles,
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
    /// What kept the replay inside its root; absent without a root.
    pub confinement: Option<Fences>,
    /// What the reader of these figures should know; safe to print.
    pub warnings: Vec<String>,
}

impl Report {
    /// The time in the replayed calls: in the recording, and in the replay.
    pub fn time_in_calls(&self) -> [Option<f64>; 2] {
        let parts: [fn(&CallTimes) -> Option<f64>; 2] = [|it| it.recorded_s, |it| it.replayed_s];
        parts.map(|part| self.by_call.iter().map(part).sum::<Option<f64>>().map(f64::abs))
    }

    /// Gives it a ratio and a prediction, or takes away all that rests on the run's time.
    pub(crate) fn conclude(&mut self) {
        if self.untraced_time && self.load.faults().next().is_none() {
            self.ratio = self.untraced_s.filter(|&time| time > 0.0).map(|it| self.elapsed_s / it);
            self.predicted_s = (self.timing == Timing::Diff).then_some(self.elapsed_s);
        } else {
            (self.range_s, self.server) = (None, None);
            self.advice.clear();
        }
    }
}

/// The times between which a program is expected to take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Range {
    /// The least.
    pub low: f64,
    /// The greatest.
    pub high: f64,
}

/// How a server fares under its recorded load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Server {
    /// Whether it answers as fast as the requests come.
    pub keeps_up: bool,
    /// The multiple of that load at which it no longer does.
    pub headroom: f64,
    /// The times from a request to its reply.
    pub response_us: Percentiles,
}

/// What kept a replay inside its root.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Fences {
    /// How paths were kept within it.
    pub paths: Confinement,
    /// Whether Landlock forbade changes outside it as well.
    pub landlock: bool,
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
    /// The durations of single calls in the recording.
    pub recorded_us: Option<Percentiles>,
    /// Those in the replay.
    pub replayed_us: Option<Percentiles>,
}
