//! The layouts of bcc's `dcsnoop` and `dcstat`, and the sums behind them.

use crate::clock;
use foldhash::HashMap;
use iotape_model::{Bytes, Lookup, LookupResult, Nanos};
use std::cmp::Reverse;
use std::io::{self, Write};

/// `dcsnoop`'s first line.
pub const SNOOP_HEADING: &str = "TIME(s)     PID     COMM             T FILE";
/// `dcstat`'s first line.
pub const STAT_HEADING: &str = "TIME         REFS/s   SLOW/s   MISS/s     HIT%";

/// A lookup, with who made it and when.
pub struct Seen<'a> {
    /// When it ended.
    pub time: Nanos,
    /// The process.
    pub pid: u32,
    /// The thread's name.
    pub command: &'a Bytes,
    /// The lookup.
    pub lookup: &'a Lookup,
}

impl Seen<'_> {
    /// Writes `dcsnoop`'s lines: R for the reference if `all` are wanted, then M if it missed.
    pub fn write(&self, out: &mut impl Write, all: bool) -> io::Result<()> {
        let Seen { time, pid, command, lookup } = self;
        let kinds = [('R', all), ('M', lookup.result == LookupResult::Miss)];
        for (kind, _) in kinds.into_iter().filter(|&(_, shown)| shown) {
            let (seconds, file) = (time.seconds(), &lookup.name);
            writeln!(out, "{seconds:<11.6} {pid:<7} {command:<16} {kind} {file}")?;
        }
        Ok(())
    }
}

/// Numbers of lookups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// All of them.
    pub references: u64,
    /// Those that left the lock-free path.
    pub slow: u64,
    /// Those that the file system had to answer.
    pub misses: u64,
    /// Those that the cache answered with "no such file".
    pub negative_hits: u64,
}

impl Tally {
    /// Counts a lookup.
    pub fn add(&mut self, lookup: &Lookup) {
        self.references += 1;
        self.slow += u64::from(lookup.slow);
        self.misses += u64::from(lookup.result == LookupResult::Miss);
        self.negative_hits += u64::from(lookup.result == LookupResult::NegativeHit);
    }

    /// What was counted after `earlier`.
    pub fn since(self, earlier: Tally) -> Tally {
        Tally {
            references: self.references - earlier.references,
            slow: self.slow - earlier.slow,
            misses: self.misses - earlier.misses,
            negative_hits: self.negative_hits - earlier.negative_hits,
        }
    }

    /// The share of references that the cache answered, either way; `None` without references.
    pub fn hit_percent(&self) -> Option<f64> {
        let hits = self.references.saturating_sub(self.misses);
        (self.references > 0).then(|| 100.0 * hits as f64 / self.references as f64)
    }

    /// Writes `dcstat`'s line for an interval of `length` that ended at `end`, since the Unix epoch.
    pub fn write(&self, out: &mut impl Write, end: Nanos, length: Nanos) -> io::Result<()> {
        write!(out, "{}: ", clock::local(end.0).strftime("%H:%M:%S"))?;
        for count in [self.references, self.slow, self.misses] {
            write!(out, " {:8.0}", count as f64 / length.max(Nanos(1)).seconds())?;
        }
        match self.hit_percent() {
            Some(percent) => writeln!(out, " {percent:8.2}"),
            None => writeln!(out, " {:>7}%", "-"),
        }
    }
}

/// The misses of one path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missed {
    /// How many there were.
    pub count: u64,
    /// The time that the file system took over them.
    pub time: Nanos,
}

impl Missed {
    fn add(&mut self, time: Nanos) {
        self.count += 1;
        self.time += time;
    }
}

/// The paths that missed most, in bounded memory.
#[derive(Default)]
pub struct Ranking {
    /// The misses of all paths.
    pub total: Missed,
    /// Whether rare paths had to be forgotten, so that a path's figures may be too low.
    pub is_approximate: bool,
    paths: HashMap<Bytes, Missed>,
}

impl Ranking {
    const MOST_PATHS: usize = 100_000;

    /// Counts the lookup if it missed.
    pub fn add(&mut self, lookup: &Lookup) {
        if lookup.result != LookupResult::Miss {
            return;
        }
        let time = lookup.duration.unwrap_or_default();
        self.total.add(time);
        self.paths.entry(lookup.name.clone()).or_default().add(time);
        if self.paths.len() > Self::MOST_PATHS {
            self.paths = self.top(Self::MOST_PATHS / 2).into_iter().collect();
            self.is_approximate = true;
        }
    }

    /// The `count` paths with the most misses; among equals, the slowest.
    pub fn top(&self, count: usize) -> Vec<(Bytes, Missed)> {
        let mut paths: Vec<_> = self.paths.iter().collect();
        paths.sort_unstable_by_key(|&(path, missed)| (Reverse((missed.count, missed.time)), path));
        paths.into_iter().take(count).map(|(path, missed)| (path.clone(), *missed)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn miss(name: &str) -> Lookup {
        let duration = Some(Nanos(10));
        Lookup { name: name.into(), result: LookupResult::Miss, slow: true, duration }
    }

    #[test]
    fn a_frequent_path_outlives_a_flood_of_rare_ones() {
        let mut ranking = Ranking::default();
        for number in 0..150_000 {
            ranking.add(&miss(&number.to_string()));
            if number % 1000 == 0 {
                ranking.add(&miss("often"));
            }
        }
        assert_eq!(ranking.top(1), [("often".into(), Missed { count: 150, time: Nanos(1500) })]);
        assert!(ranking.is_approximate && ranking.paths.len() <= Ranking::MOST_PATHS);
        assert_eq!(ranking.total.count, 150_150);
    }
}
