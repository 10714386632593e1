//! Threads' names, and the totals of `-s`.

use super::totals::{Counts, Row, pair};
use crate::block::{harmless, put};
use foldhash::HashMap;
use iotape_formats::blktrace::Record;
use iotape_model::Bytes;
use std::cmp::{Ordering, Reverse};

/// The waits of `-t` whose longest is kept.
#[derive(Clone, Copy)]
pub enum Wait {
    Allocation,
    Dispatch,
    Completion,
}

/// What `-S` sorts the processes by, the most first.
#[derive(Clone, Copy, Debug)]
pub struct SortKey {
    row: Row,
    /// Whether reads count, and whether writes do.
    directions: [bool; 2],
    by_bytes: bool,
}

impl std::str::FromStr for SortKey {
    type Err = &'static str;

    fn from_str(letter: &str) -> Result<SortKey, &'static str> {
        let (row, directions) = match letter {
            "Q" | "q" => (Row::Queued, [true, true]),
            "R" | "r" => (Row::Queued, [true, false]),
            "W" | "w" => (Row::Queued, [false, true]),
            "C" | "c" => (Row::Completed, [true, true]),
            _ => return Err("give Q, R, W or C to sort by KiB, or q, r, w or c to sort by count"),
        };
        Ok(SortKey { row, directions, by_bytes: letter.starts_with(char::is_uppercase) })
    }
}

impl SortKey {
    fn of(self, counts: &Counts) -> u64 {
        let amounts = counts.row(self.row).into_iter().zip(self.directions);
        let chosen = amounts.filter(|(_, is_chosen)| *is_chosen).map(|(amount, _)| amount);
        chosen
            .fold(0, |sum, it| sum.saturating_add(if self.by_bytes { it.bytes } else { it.count }))
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Pid(u32),
    Name(Bytes),
}

#[derive(Default)]
struct Process {
    name: Bytes,
    pid: u32,
    has_other_pids: bool,
    counts: Counts,
    longest: [[u64; 2]; 3],
}

pub struct Processes {
    by_name: bool,
    names: HashMap<u32, Bytes>,
    totals: HashMap<Key, Process>,
}

impl Processes {
    pub fn new(by_name: bool) -> Processes {
        Processes { by_name, names: HashMap::default(), totals: HashMap::default() }
    }

    /// Names a thread, unless it has a name.
    pub fn name(&mut self, pid: u32, name: &[u8]) {
        self.names.entry(pid).or_insert_with(|| harmless(name)[..].into());
    }

    #[inline]
    pub fn name_of(&self, pid: u32) -> &[u8] {
        self.names.get(&pid).map_or(b"(null)", |name| name)
    }

    /// Makes sure that a thread has a name, as blkparse does for those that it keeps figures on.
    pub fn enrol(&mut self, pid: u32) {
        self.name(pid, b"unknown");
    }

    fn key(&self, pid: u32) -> Key {
        match self.by_name {
            true => Key::Name(self.names.get(&pid).cloned().unwrap_or_default()),
            false => Key::Pid(pid),
        }
    }

    /// Gives the running thread of an event its table, though the event may count for another.
    pub fn see(&mut self, record: &Record) {
        if Counts::takes(record) {
            self.process(record.pid);
        }
    }

    pub fn count(&mut self, record: &Record) {
        if Counts::takes(record) {
            self.process(record.pid).counts.count(record);
        }
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.enrol(pid);
        let new = || Process { name: self.names[&pid].clone(), pid, ..Process::default() };
        let key = self.key(pid);
        let process = self.totals.entry(key).or_insert_with(new);
        process.has_other_pids |= process.pid != pid;
        process
    }

    pub fn wait(&mut self, pid: u32, wait: Wait, write: bool, time: u64) {
        if let Some(process) = self.totals.get_mut(&self.key(pid)) {
            let longest = &mut process.longest[wait as usize][usize::from(write)];
            *longest = time.max(*longest);
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, sort_key: Option<SortKey>) {
        let mut processes: Vec<&Process> = self.totals.values().collect();
        processes.sort_by(|a, b| compare_versions(&a.name, &b.name).then(a.pid.cmp(&b.pid)));
        if let Some(key) = sort_key {
            processes.sort_by_key(|process| Reverse(key.of(&process.counts)));
        }
        for process in processes {
            out.extend_from_slice(&process.name);
            put!(out, " ({}{})\n", process.pid, if process.has_other_pids { ", ..." } else { "" });
            process.counts.write(out, None);
            let labels = ["Allocation wait:", "Dispatch wait:", "Completion wait:"];
            for (label, [read, write]) in labels.into_iter().zip(process.longest) {
                pair(out, (label, read / 1000), (label, write / 1000));
            }
        }
        out.push(b'\n');
    }
}

/// Orders names as `strverscmp` does: `a2` before `a10`, and digits after a leading 0 as a fraction.
fn compare_versions(a: &[u8], b: &[u8]) -> Ordering {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let start = same - a[..same].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let digits =
        |name: &[u8]| name[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (in_a, in_b) = (digits(a), digits(b));
    let by_number = if in_a == 0 || in_b == 0 {
        Ordering::Equal
    } else if a[start] != b'0' && b[start] != b'0' {
        in_a.cmp(&in_b)
    } else if same > start && a[start..same].iter().all(|digit| *digit == b'0') {
        // Of two runs of zeros, the one that goes on comes first.
        (start + in_a == same).cmp(&(start + in_b == same))
    } else {
        Ordering::Equal
    };
    by_number.then_with(|| a[same..].cmp(&b[same..]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_sort_as_the_c_library_sorts_versions() {
        let sorted =
            ["000", "00", "01", "010", "09", "0", "1", "9", "10", "k/2:1", "k/10:0", "k/u4"];
        for (i, a) in sorted.iter().enumerate() {
            for (j, b) in sorted.iter().enumerate() {
                assert_eq!(
                    super::compare_versions(a.as_bytes(), b.as_bytes()),
                    i.cmp(&j),
                    "{a} {b}"
                );
            }
        }
    }
}
