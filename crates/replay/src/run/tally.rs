//! What the threads count.

use crate::Mismatch;
use crate::forecast::Durations;
use iotape_model::{Action, Errno, Nanos, Outcome, Sys, escape};
use iotape_workload::{Call, FineHistogram, Histogram};
use std::collections::BTreeMap;

/// The mismatches that are described.
const SHOWN: usize = 10;
/// The durations that a thread lists before it sorts them into histograms. Those take far more
/// memory, which only busy threads then need.
const LISTED: usize = 256;

/// The figures of one thread, or of many.
#[derive(Default)]
pub struct Tally {
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// The sync calls that succeeded.
    pub syncs: u64,
    /// By call, the syncs that another covered; and those that were made beyond the trace's.
    pub shared_syncs: BTreeMap<Sys, u64>,
    pub added_syncs: u64,
    pub durations: Durations,
    pub mismatches: u64,
    pub first_mismatches: Vec<(Nanos, Mismatch)>,
    /// By call, the sum and the distribution of the durations; whole only after a merge.
    pub times: BTreeMap<Sys, (Nanos, FineHistogram)>,
    listed: Vec<(Sys, Nanos)>,
    pub lateness: Histogram,
    /// The most time that a thread lost to the replayer.
    pub behind: Nanos,
    pub end: Nanos,
    /// By call, how many the guard of a replay in place did not let through.
    pub withheld: BTreeMap<&'static str, u64>,
    /// What else went wrong, and how often.
    pub troubles: BTreeMap<&'static str, u64>,
}

impl Tally {
    /// Counts the bytes of a call of the trace.
    #[inline]
    pub fn count(&mut self, call: &Call, outcome: Outcome) {
        let ((reads, writes), bytes) = (call.moves_data(), outcome.value().unwrap_or(0) as u64);
        self.bytes_read += if reads { bytes } else { 0 };
        self.bytes_written += if writes { bytes } else { 0 };
        if !reads && !writes {
            self.syncs += u64::from(call.sys.action() == Action::Sync && !outcome.failed());
        }
    }

    #[inline]
    pub fn time(&mut self, sys: Sys, took: Nanos) {
        self.listed.push((sys, took));
        if self.listed.len() == LISTED {
            self.sort_listed();
        }
    }

    fn sort_listed(&mut self) {
        for (sys, took) in self.listed.drain(..) {
            let (sum, histogram) = self.times.entry(sys).or_default();
            *sum += took;
            histogram.add(took);
        }
    }

    #[cold]
    pub fn mismatch(&mut self, call: &Call, outcome: Outcome, path: &[u8]) {
        self.mismatches += 1;
        match outcome.errno() {
            // A file's room for extended attributes ends long before the file system's does.
            Some(Errno::ENOSPC | Errno::EDQUOT) if call.sys.action() != Action::SetAttribute => {
                self.trouble(
                    "the file system filled up; free some space, or replay on a larger one",
                );
            }
            Some(Errno::EMFILE) => {
                self.trouble("the replay ran out of descriptors; raise `ulimit -n`")
            }
            _ => {}
        }
        if self.first_mismatches.len() < SHOWN {
            let show = |outcome| match outcome {
                Outcome::Failed(Some(errno)) => errno.to_string(),
                Outcome::Failed(None) | Outcome::Unknown => "an error".to_string(),
                _ if call.moves_data() == (false, false) => "success".to_string(),
                Outcome::Returned(bytes) => iotape_model::units::counted(bytes as u64, "byte"),
            };
            let mismatch = Mismatch {
                call: call.sys.name(),
                path: escape(path).to_string(),
                recorded: show(call.recorded),
                replayed: show(outcome),
            };
            self.first_mismatches.push((crate::pace::now(), mismatch));
        }
    }

    pub fn trouble(&mut self, what: &'static str) {
        *self.troubles.entry(what).or_default() += 1;
    }

    pub fn merge(&mut self, other: Tally) {
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
        self.syncs += other.syncs;
        for (sys, count) in other.shared_syncs {
            *self.shared_syncs.entry(sys).or_default() += count;
        }
        self.added_syncs += other.added_syncs;
        self.durations.merge(other.durations);
        self.mismatches += other.mismatches;
        self.first_mismatches.extend(other.first_mismatches);
        self.first_mismatches.sort_by_key(|&(time, _)| time);
        self.first_mismatches.truncate(SHOWN);
        self.listed.extend(other.listed);
        self.sort_listed();
        for (sys, (time, more)) in other.times {
            let (sum, histogram) = self.times.entry(sys).or_default();
            *sum += time;
            histogram.merge(&more);
        }
        self.lateness.merge(&other.lateness);
        self.behind = self.behind.max(other.behind);
        self.end = self.end.max(other.end);
        for (call, count) in other.withheld {
            *self.withheld.entry(call).or_default() += count;
        }
        for (what, count) in other.troubles {
            *self.troubles.entry(what).or_default() += count;
        }
    }
}
