//! Adds up the I/O that is not replayed, and finds the directories that hold it.

use super::{Difference, LeftOut};
use foldhash::HashMap;
use iotape_model::units::Size;
use iotape_model::{Bytes, Nanos, path};

/// The directories of programs, libraries and settings, which stay where they are when a program's
/// data moves to another disk.
pub const SYSTEM_DIRECTORIES: &[&str] = &[
    "/bin",
    "/boot",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/sbin",
    "/snap",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/etc",
    "/usr/local/include",
    "/usr/local/lib",
    "/usr/local/libexec",
    "/usr/local/sbin",
    "/usr/local/share",
    "/usr/sbin",
    "/usr/share",
];

/// Deeper directories count as the one above them.
const DEEPEST: usize = 12;
/// Once this many directories are known, a new one counts as the nearest known one above it.
const MOST_DIRECTORIES: usize = 10_000;
const MOST_NAMED: usize = 3;
/// Less time than this, or fewer bytes, say nothing about any storage.
const LEAST: (Nanos, u64) = (Nanos::MILLISECOND, 256 << 10);

/// One call or fault that is not replayed.
pub struct Omitted<'a> {
    pub path: &'a [u8],
    pub time: Nanos,
    pub written: u64,
    /// Whether it changed or synced something.
    pub alters: bool,
    /// Whether it had storage read.
    pub fetches: bool,
}

#[derive(Default)]
pub struct Omissions {
    time: Nanos,
    /// The part of that time in calls that the page cache alone could not serve.
    storage_time: Nanos,
    written: u64,
    /// The weight of each directory, with all that is under it. A call weighs its nanoseconds and
    /// one more, so that a trace without durations goes by counts.
    weights: HashMap<Bytes, u64>,
    /// The directory of the last calls, and their weight, which is not in the table yet.
    last: (Vec<u8>, u64),
}

impl Omissions {
    pub fn add(&mut self, call: Omitted) {
        let is_systems = |system: &&str| path::under(call.path, system.as_bytes()).is_some();
        if !call.alters && SYSTEM_DIRECTORIES.iter().any(is_systems) {
            return;
        }
        self.time += call.time;
        if call.alters || call.fetches {
            self.storage_time += call.time;
        }
        self.written = self.written.saturating_add(call.written);
        let directory = path::split(call.path).0;
        if self.last.0 != directory {
            self.settle();
            self.last.0.extend(directory);
        }
        self.last.1 = self.last.1.saturating_add(call.time.0).saturating_add(1);
    }

    /// Moves the weight of the last calls into the table.
    pub fn settle(&mut self) {
        let (directory, weight) = (&self.last.0, std::mem::take(&mut self.last.1));
        let slashes = (2..directory.len()).filter(|&at| directory[at] == b'/');
        let ends = slashes.chain([directory.len()]).filter(|&end| end > 1);
        for end in ends.take(DEEPEST) {
            if let Some(sum) = self.weights.get_mut(&directory[..end]) {
                *sum = sum.saturating_add(weight);
            } else if self.weights.len() < MOST_DIRECTORIES {
                self.weights.insert(directory[..end].into(), weight);
            }
        }
        self.last.0.clear();
    }

    /// The deepest directories that between them hold most of what is under `directory`.
    fn holders<'a>(&'a self, directory: &'a [u8], weight: u64, least: u64) -> Vec<(u64, &'a [u8])> {
        let inside = self
            .weights
            .iter()
            .filter(|&(child, &weight)| weight >= least && path::split(child).0 == directory);
        let inside = Vec::from_iter(inside);
        let held = inside.iter().fold(0, |sum: u64, (_, weight)| sum.saturating_add(**weight));
        if inside.is_empty() || inside.len() > MOST_NAMED || held < weight / 5 * 4 {
            return vec![(weight, directory)];
        }
        inside.into_iter().flat_map(|(child, &weight)| self.holders(child, weight, least)).collect()
    }

    fn directories(&self) -> Vec<String> {
        let tops = self.weights.iter().filter(|(directory, _)| path::split(directory).0 == b"/");
        let tops = Vec::from_iter(tops);
        let least = tops.iter().map(|(_, weight)| **weight / 10).max().unwrap_or(0).max(1);
        let heavy = tops.into_iter().filter(|(_, weight)| **weight >= least);
        let mut found =
            Vec::from_iter(heavy.flat_map(|(top, &weight)| self.holders(top, weight, least)));
        found.sort_unstable_by(|a, b| b.cmp(a));
        found.iter().take(MOST_NAMED).map(|&(_, path)| Bytes::from(path).to_string()).collect()
    }

    /// Its figures beside the `time` and the bytes `written` of the calls that are replayed, and a
    /// difference if it is much.
    pub fn beside(&self, time: Nanos, written: u64) -> (LeftOut, Option<Difference>) {
        let all = (self.time + time).seconds();
        let share_of = |part: Nanos| if part > Nanos::ZERO { part.seconds() / all } else { 0.0 };
        let left_out = LeftOut {
            time_s: self.time.seconds(),
            share: share_of(self.time),
            written_bytes: self.written,
            directories: self.directories(),
        };
        let is_long = left_out.share > 0.5 || share_of(self.storage_time) > 0.25;
        let amount = if is_long && self.time >= LEAST.0 {
            format!("{:.0}% of the time in I/O was", 100.0 * left_out.share)
        } else if self.written >= LEAST.1 && self.written / 9 > written {
            let all = Size(self.written.saturating_add(written));
            format!("{} of the {all} written were", Size(self.written))
        } else {
            return (left_out, None);
        };
        let place = match left_out.directories.join(", ") {
            none if none.is_empty() => none,
            directories => format!(", in {directories}"),
        };
        (left_out, Some(Difference::new("left_out", format!("{amount} left out{place}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn omitted(calls: &[(&str, u64, bool)]) -> Omissions {
        let mut omissions = Omissions::default();
        for &(path, millis, alters) in calls {
            let (path, time) = (path.as_bytes(), Nanos(millis * Nanos::MILLISECOND.0));
            omissions.add(Omitted { path, time, written: 0, alters, fetches: false });
        }
        omissions.settle();
        omissions
    }

    #[test]
    fn the_deepest_directories_that_hold_most_of_it_are_named() {
        let wal = ("/srv/db/wal/1", 60, true);
        assert_eq!(omitted(&[wal, ("/srv/db/pid", 1, true)]).directories(), ["/srv/db/wal"]);
        assert_eq!(omitted(&[wal, ("/srv/db/heap", 30, true)]).directories(), ["/srv/db"]);
        let apart = [wal, ("/var/log/db", 30, true), ("/tmp/x", 1, true), ("/top", 9, true)];
        assert_eq!(omitted(&apart).directories(), ["/srv/db/wal", "/var/log"]);
        let many = Vec::from_iter((0..20_000).map(|number| format!("/src/{number}/f")));
        let many = Vec::from_iter(many.iter().map(|path| (path.as_str(), 1, false)));
        assert_eq!(omitted(&many).directories(), ["/src"]);
    }

    #[test]
    fn half_of_the_time_is_much_or_a_quarter_if_it_reached_storage() {
        let is_much =
            |call| omitted(&[call]).beside(Nanos(60 * Nanos::MILLISECOND.0), 0).1.is_some();
        assert!(is_much(("/a/f", 61, false)) && !is_much(("/a/f", 59, false)));
        assert!(is_much(("/a/f", 21, true)) && !is_much(("/a/f", 19, true)));
        assert!(is_much(("/usr/share/f", 99, true)) && !is_much(("/usr/share/f", 99, false)));
    }
}
