//! What the lanes count.

use crate::Mismatch;
use crate::pace::Lateness;
use crate::plan::{ANY_ERROR, Op, Step, traits};
use iotape_model::{Action, Errno, Nanos, Outcome, Sys, escape};
use std::collections::BTreeMap;

/// The mismatches that are described.
const SHOWN: usize = 10;

/// The figures of one lane, or of many.
#[derive(Default)]
pub struct Tally {
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub mismatches: u64,
    pub first_mismatches: Vec<(Nanos, Mismatch)>,
    /// By call; empty if calls are not timed.
    pub times: Vec<Nanos>,
    pub lateness: Lateness,
    /// The most time that a lane lost to the replayer.
    pub behind: Nanos,
    pub end: Nanos,
    /// What else went wrong, and how often.
    pub troubles: BTreeMap<&'static str, u64>,
}

impl Tally {
    /// Counts the bytes of a call of the trace.
    #[inline]
    pub fn count(&mut self, step: &Step, result: i64) {
        if !step.has(traits::EXACT) || result <= 0 {
            return;
        }
        let (reads, writes) = match (step.op, step.sys.action()) {
            (Op::Read, _) | (Op::Expect, Action::Read) => (1, 0),
            (Op::Write | Op::Expect, _) => (0, 1),
            _ => (1, 1),
        };
        self.bytes_read += reads * result as u64;
        self.bytes_written += writes * result as u64;
    }

    #[inline]
    pub fn time(&mut self, sys: Sys, took: Nanos) {
        if self.times.is_empty() {
            self.times.resize(Sys::ALL.len(), Nanos::ZERO);
        }
        self.times[sys as usize] += took;
    }

    #[cold]
    pub fn mismatch(&mut self, step: &Step, result: i64, path: &[u8]) {
        self.mismatches += 1;
        match Outcome::from_kernel(result).errno() {
            Some(Errno::ENOSPC | Errno::EDQUOT) => {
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
            let show = |value: i64| match Outcome::from_kernel(value) {
                _ if value == ANY_ERROR => "an error".to_string(),
                Outcome::Failed(Some(errno)) => errno.to_string(),
                _ if step.has(traits::EXACT) => iotape_model::units::counted(value as u64, "byte"),
                _ => "success".to_string(),
            };
            let mismatch = Mismatch {
                call: step.sys.name(),
                path: escape(path).to_string(),
                recorded: show(step.expect),
                replayed: show(result),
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
        self.mismatches += other.mismatches;
        self.first_mismatches.extend(other.first_mismatches);
        self.first_mismatches.sort_by_key(|&(time, _)| time);
        self.first_mismatches.truncate(SHOWN);
        Sys::ALL.iter().zip(other.times).for_each(|(&sys, took)| self.time(sys, took));
        self.lateness.merge(&other.lateness);
        self.behind = self.behind.max(other.behind);
        self.end = self.end.max(other.end);
        for (what, count) in other.troubles {
            *self.troubles.entry(what).or_default() += count;
        }
    }
}
