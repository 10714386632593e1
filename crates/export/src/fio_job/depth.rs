//! How many requests were in flight as each one began.

use iotape_model::Nanos;
use std::collections::BTreeMap;
use std::ops::Range;

/// Requests come as they finish, so this many are gathered and sorted at a time.
const BATCH: usize = 1 << 16;
const DEEPEST: u64 = 1024;

struct Request<K> {
    during: Range<Nanos>,
    /// What it is counted for. One without, such as a sync, only adds to the depth of others.
    key: Option<K>,
    unreaped: u64,
}

pub struct Depths<K> {
    batch: Vec<Request<K>>,
    /// The number of requests, by key and depth.
    counts: BTreeMap<(K, u64), u64>,
}

impl<K: Copy + Ord> Depths<K> {
    pub fn new() -> Depths<K> {
        Depths { batch: Vec::new(), counts: BTreeMap::new() }
    }

    /// fio's depth includes the requests that are complete and `unreaped`.
    pub fn add(&mut self, during: Range<Nanos>, key: Option<K>, unreaped: u64) {
        self.batch.push(Request { during, key, unreaped });
        if self.batch.len() == BATCH {
            self.settle();
        }
    }

    /// Counts the requests so far.
    pub fn settle(&mut self) {
        self.batch.sort_by_key(|request| request.during.start);
        let mut ends: Vec<Nanos> = self.batch.iter().map(|request| request.during.end).collect();
        ends.sort_unstable();
        for (begun, request) in self.batch.drain(..).enumerate() {
            let ended = ends.partition_point(|&end| end <= request.during.start);
            let others = (begun.saturating_sub(ended) as u64).saturating_add(request.unreaped);
            if let Some(key) = request.key {
                *self.counts.entry((key, others.min(DEEPEST - 1) + 1)).or_default() += 1;
            }
        }
    }

    /// The depth to give fio for the requests with these keys. That is their mean, unless they kept
    /// close to a limit: fio will then fall short of that limit in the same way.
    pub fn of(&self, is_wanted: impl Fn(K) -> bool) -> u64 {
        let wanted = self.counts.iter().filter(|((key, _), _)| is_wanted(*key));
        let mut counts: Vec<(u64, u64)> =
            wanted.map(|(&(_, depth), &count)| (depth, count)).collect();
        counts.sort_unstable();
        let all: u64 = counts.iter().map(|(_, count)| count).sum();
        let sum: u64 = counts.iter().map(|(depth, count)| depth * count).sum();
        let (mean, mut below) = (sum as f64 / all.max(1) as f64, 0);
        let limit = counts.iter().find(|(_, count)| {
            below += count;
            below * 10 >= all * 9
        });
        match limit {
            Some(&(limit, _)) if limit as f64 <= mean * 1.2 && limit as f64 >= mean => limit,
            _ => (mean.round() as u64).max(1),
        }
    }
}
