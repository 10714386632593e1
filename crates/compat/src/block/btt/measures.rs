//! The things that btt measures for the system, a device and a process alike.

use super::tree::Tree;
use std::collections::BTreeMap;

/// A time in seconds, rounded as btt rounds it.
pub fn seconds(nanos: u64) -> f64 {
    (nanos / 1_000_000_000) as f64 + (nanos % 1_000_000_000) as f64 / 1e9
}

/// The time from one event to another, which for btt is never less than a nanosecond.
pub fn between(from: u64, to: u64) -> u64 {
    to.saturating_sub(from).max(1)
}

/// From one action to another. Those with `Dm` are on md or device-mapper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Q2Qdm,
    Q2Adm,
    Q2Cdm,
    Q2Q,
    Q2A,
    Q2G,
    S2G,
    G2I,
    Q2M,
    I2D,
    M2D,
    D2C,
    Q2C,
}

#[derive(Clone, Copy, Default)]
pub struct Average {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
}

impl Average {
    pub fn add(&mut self, value: u64) {
        self.merge(&Average { count: 1, total: value, min: value, max: value });
    }

    pub fn merge(&mut self, other: &Average) {
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        self.max = self.max.max(other.max);
        self.total = self.total.saturating_add(other.total);
        self.count += other.count;
    }
}

/// Stretches of time with no long pause between events.
#[derive(Default)]
pub struct Activity(pub Vec<(u64, u64)>);

impl Activity {
    pub fn add(&mut self, time: u64, pause: f64) {
        match self.0.last_mut() {
            Some((_, end)) if seconds(time.saturating_sub(*end)) < pause => *end = time.max(*end),
            _ => self.0.push((time, time)),
        }
    }
}

#[derive(Default)]
pub struct Measures {
    stages: [Average; Stage::Q2C as usize + 1],
    last_queued: Option<u64>,
    pub queueing: Activity,
    pub completing: Activity,
}

impl Measures {
    pub fn stage(&self, stage: Stage) -> &Average {
        &self.stages[stage as usize]
    }

    pub fn add(&mut self, stage: Stage, time: u64) {
        self.stages[stage as usize].add(time);
    }

    pub fn queue(&mut self, stage: Stage, time: u64, pause: f64) {
        if let Some(last) = self.last_queued.replace(time) {
            self.add(stage, between(last, time));
        }
        self.queueing.add(time, pause);
    }
}

/// The periods with a request at the device: each one's end by its start.
#[derive(Default)]
pub struct Busy(pub BTreeMap<u64, u64>);

impl Busy {
    pub fn add(&mut self, mut start: u64, mut end: u64) {
        end = end.max(start);
        while let Some((&from, &to)) = self.0.range(..=end).next_back()
            && to >= start
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }
}

/// The distances from one request to the next.
#[derive(Default)]
pub struct Seeks {
    pub count: u64,
    pub total: f64,
    last: (u64, u64),
    distances: Tree<u64>,
}

impl Seeks {
    /// Takes a request's sectors and gives the distance. Unless `absolute`, touching or overlapping
    /// the request before is no seek, and a seek backwards counts from that request's start.
    pub fn add(&mut self, start: u64, end: u64, absolute: bool) -> i64 {
        let (last_start, last_end) = std::mem::replace(&mut self.last, (start, end));
        let last = last_start..=last_end;
        let from = match absolute {
            false if last.contains(&start) || last.contains(&end) => start,
            false if start < last_start => last_start,
            _ => last_end,
        };
        let distance = start.wrapping_sub(from) as i64;
        let id = self.distances.entry(distance.unsigned_abs());
        *self.distances.value(id) += 1;
        self.count += 1;
        self.total += distance.unsigned_abs() as f64;
        distance
    }

    /// The median distance over all of `seeks`.
    pub fn median<'a>(seeks: impl IntoIterator<Item = &'a Seeks>) -> u64 {
        let (mut counts, mut all) = (Vec::new(), 0);
        for seeks in seeks {
            seeks.distances.bottom_up(&mut |distance, &count| counts.push((distance, count)));
            all += seeks.count;
        }
        counts.sort_unstable();
        let mut passed = 0;
        let middle = counts.into_iter().find(|(_, count)| {
            passed += count;
            2 * passed >= all
        });
        middle.map_or(0, |(distance, _)| distance)
    }

    /// The most common distances, and how often each occurs.
    pub fn modes(&self) -> (Vec<u64>, u64) {
        let (mut modes, mut most) = (Vec::new(), 0);
        self.distances.bottom_up(&mut |distance, &count| {
            if count > most {
                (modes, most) = (Vec::new(), count);
            }
            modes.extend((count == most).then_some(distance));
        });
        (modes, most)
    }
}

/// The limits of the Q2D histogram's buckets, in seconds.
pub const WAIT_LIMITS: [f64; 9] = [0.005, 0.010, 0.025, 0.050, 0.075, 0.100, 0.250, 0.500, 1.0];

/// Counts by size: a bucket for each number of sectors up to 1,024, and one for the rest.
pub struct Sizes(pub Vec<u64>);

impl Default for Sizes {
    fn default() -> Sizes {
        Sizes(vec![0; 1025])
    }
}

impl Sizes {
    pub fn add(&mut self, bytes: u32) {
        self.0[(bytes as usize / 512).clamp(1, 1025) - 1] += 1;
    }
}
