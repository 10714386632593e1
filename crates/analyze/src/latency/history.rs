//! `--alert auto`: an interval that is far slower than the same file's earlier ones.

use super::Alert;
use super::alerts::{by_file, first_few};
use super::cells::Cell;
use crate::{Measure, Op};
use foldhash::HashMap;
use iotape_model::{Bytes, Nanos};
use std::collections::VecDeque;

/// The intervals with calls that a file needs before it is judged, and the most that it keeps.
const FEWEST_INTERVALS: usize = 3;
const MOST_INTERVALS: usize = 30;
const MOST_FILES: usize = 4096;
const FACTOR: u64 = 4;
/// Each percentile with the least rise that counts. Less is what a busy CPU does to cached calls.
const WATCHED: [(f64, Nanos); 2] = [(50.0, Nanos(500_000)), (99.0, Nanos(5_000_000))];
/// Fewer slow calls than this are chance, unless they are this much too slow.
const FEWEST_SLOW: u64 = 3;
const STALL: Nanos = Nanos(100_000_000);

#[derive(Default)]
struct Past {
    percentiles: VecDeque<[u64; WATCHED.len()]>,
    last_seen: u64,
}

#[derive(Default)]
pub(super) struct History {
    files: HashMap<(Op, Bytes), Past>,
    intervals: u64,
    pub(super) has_judged: bool,
}

impl History {
    /// Judges an interval, and adds it to the history: a lasting change becomes the new normal.
    pub(super) fn check(&mut self, cells: &[Cell]) -> Vec<Alert> {
        self.intervals += 1;
        let mut alerts = Vec::new();
        let watched = cells.iter().filter(|cell| cell.row.storage && cell.row.op != Op::Lock);
        for ((op, path), calls) in by_file(watched) {
            let Some(path) = path else { continue };
            let past = self.files.entry((op, path.clone())).or_default();
            if calls.latency.count() == 0 {
                continue;
            }
            if past.percentiles.len() >= FEWEST_INTERVALS {
                self.has_judged = true;
                alerts.extend(past.judge(op, path, &calls));
            }
            if past.percentiles.len() == MOST_INTERVALS {
                past.percentiles.pop_front();
            }
            let now = WATCHED.map(|(percent, _)| calls.latency.percentile(percent).unwrap_or(0));
            past.percentiles.push_back(now);
            past.last_seen = self.intervals;
        }
        self.forget_passing_files();
        alerts.sort_by(|a: &Alert, b| b.value.total_cmp(&a.value));
        first_few(alerts)
    }

    /// Each interval of history is worth one of silence, so a flood of names that are each used
    /// once does not push out the files that are used all the time.
    fn forget_passing_files(&mut self) {
        if self.files.len() > MOST_FILES {
            let mut files: Vec<_> = self.files.drain().collect();
            files.sort_by_key(|(_, past)| past.last_seen + past.percentiles.len() as u64);
            self.files.extend(files.into_iter().rev().take(MOST_FILES));
        }
    }
}

impl Past {
    fn judge(&self, op: Op, path: &Bytes, calls: &Measure) -> Option<Alert> {
        WATCHED.into_iter().enumerate().find_map(|(which, (percent, least_rise))| {
            let mut earlier: Vec<u64> = self.percentiles.iter().map(|then| then[which]).collect();
            earlier.sort_unstable();
            let usual = Nanos(earlier[earlier.len() / 2]);
            let limit = Nanos(usual.0.saturating_mul(FACTOR)).max(usual + least_rise);
            let now = calls.percentile(percent).filter(|&now| now > limit)?;
            let slow = calls.latency.values().filter(|&(time, _)| time > limit.0);
            let slow: u64 = slow.map(|(_, count)| count).sum();
            (slow >= FEWEST_SLOW || now > limit + STALL).then(|| Alert {
                rule: "auto".into(),
                op: Some(op),
                path: Some(path.clone()),
                value: now.seconds(),
                longest: calls.percentile(100.0).unwrap_or(now),
                message: format!("{} {path}: p{percent} is {now}, and usually {usual}", op.name()),
            })
        })
    }
}
