//! Which earlier steps a step must wait for, by what it uses: a name, an open file, a file's bytes.

use super::lanes::Lanes;
use crate::plan::Mark;
use foldhash::HashSet;
use iotape_model::Nanos;
use std::collections::VecDeque;
use std::ops::Range;

/// The last of some kind of step in each lane.
#[derive(Default)]
pub struct Marks {
    latest: Mark,
    others: Vec<Mark>,
}

impl Marks {
    #[inline]
    pub fn add(&mut self, mark: Mark) {
        let former = std::mem::replace(&mut self.latest, mark);
        if former.lane() != mark.lane() && former.value() != 0 {
            self.keep(former);
        }
    }

    fn keep(&mut self, mark: Mark) {
        if self.others.len() == self.others.capacity() {
            self.others.sort_unstable_by(|a, b| b.cmp(a));
            self.others.dedup_by_key(|mark| mark.lane());
            self.others.reserve(self.others.len());
        }
        self.others.push(mark);
    }

    /// Makes the next step wait for them all.
    pub fn precede(&self, lanes: &mut Lanes) {
        lanes.after(self.latest);
        self.others.iter().for_each(|&mark| lanes.after(mark));
    }
}

/// Something that many steps can use at once, and one at a time can change.
#[derive(Default)]
pub struct Shared {
    changed: Mark,
    users: Marks,
}

impl Shared {
    /// The next step uses it.
    #[inline]
    pub fn uses(&mut self, lanes: &mut Lanes) {
        lanes.after(self.changed);
        self.users.add(lanes.mark());
    }

    /// The next step changes it.
    pub fn changes(&mut self, lanes: &mut Lanes) {
        std::mem::take(&mut self.users).precede(lanes);
        take_turn(&mut self.changed, lanes);
    }
}

/// The next step follows the last of a chain, and becomes its last.
#[inline]
pub fn take_turn(last: &mut Mark, lanes: &mut Lanes) {
    lanes.after(std::mem::replace(last, lanes.mark()));
}

/// The writes of a file that are kept apart; older ones are merged, lane by lane.
const WRITES: usize = 32;
/// The reads of a file that are kept in case a write turns out to have overlapped them.
const READS: usize = 64;

/// One access to some bytes.
#[derive(Clone)]
pub struct Access {
    pub bytes: Range<u64>,
    pub start: Nanos,
    pub finish: Nanos,
}

#[derive(Clone)]
struct Past {
    bytes: Range<u64>,
    mark: Mark,
    finish: Nanos,
}

impl Past {
    #[inline]
    fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

fn span(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// A file's bytes, size and attributes.
#[derive(Default)]
pub struct Contents {
    /// Truncation and the like change this; every other call uses it.
    pub whole: Shared,
    /// A size that the file is known to have at least.
    size: u64,
    resized: Nanos,
    writes: Vec<Past>,
    reads: VecDeque<Past>,
    /// The reads that met the end, which would return more after a write that moves it.
    at_end: Marks,
}

impl Contents {
    /// Notes that the file is at least this long.
    #[inline]
    pub fn reaches(&mut self, size: u64) {
        self.size = self.size.max(size);
    }

    /// Whether a write that ends here may make the file longer.
    pub fn would_grow(&self, end: u64) -> bool {
        end > self.size
    }

    /// Orders a read that got `moved` bytes; says whether it overlapped an earlier write in time.
    #[inline]
    pub fn read(&mut self, access: Access, moved: u64, alone: bool, lanes: &mut Lanes) -> bool {
        self.whole.uses(lanes);
        let mut raced = self.resized > access.start && self.whole.changed.lane() != lanes.current;
        for write in self.writes.iter().filter(|write| write.overlaps(&access.bytes)) {
            raced |= write.finish > access.start && write.mark.lane() != lanes.current;
            lanes.after(write.mark);
        }
        if moved < access.bytes.end - access.bytes.start {
            self.at_end.add(lanes.mark());
        }
        if !alone {
            if self.reads.len() == READS {
                self.reads.pop_front();
            }
            let past = Past { bytes: access.bytes, mark: lanes.mark(), finish: access.finish };
            self.reads.push_back(past);
        }
        raced
    }

    /// Orders a write. An append, or a write at an unknown place, runs to the largest offset.
    pub fn write(&mut self, mut access: Access, lenient: &mut HashSet<Mark>, lanes: &mut Lanes) {
        self.whole.uses(lanes);
        if self.would_grow(access.bytes.end) {
            // A hole that the write leaves behind it is its doing too.
            access.bytes.start = access.bytes.start.min(self.size);
            self.at_end.precede(lanes);
            if access.bytes.end < u64::MAX {
                self.size = access.bytes.end;
            }
        }
        self.excuse_reads(&access, lenient, lanes);
        // This write ends after those that it waits for, so in a long list it stands for them.
        let (bytes, crowded) = (access.bytes.clone(), self.writes.len() >= WRITES);
        self.writes.retain(|write| {
            let overlaps = write.overlaps(&bytes);
            if overlaps {
                lanes.after(write.mark);
            }
            if overlaps && crowded {
                access.bytes = span(&access.bytes, &write.bytes);
            }
            !(overlaps && crowded)
        });
        self.written(access, lanes.mark());
    }

    /// Notes that the bytes are in the file once `mark` is reached.
    pub fn written(&mut self, Access { bytes, finish, .. }: Access, mark: Mark) {
        if self.writes.len() >= WRITES && self.writes.len() == self.writes.capacity() {
            self.coarsen();
        }
        self.writes.push(Past { bytes, mark, finish });
    }

    /// Merges each lane's older writes into one that spans them and has the last one's mark.
    fn coarsen(&mut self) {
        let newer = self.writes.split_off(self.writes.len() - WRITES / 4);
        self.writes.sort_unstable_by_key(|write| write.mark);
        self.writes.dedup_by(|later, kept| {
            let same = later.mark.lane() == kept.mark.lane();
            if same {
                *kept = Past { bytes: span(&kept.bytes, &later.bytes), ..*later };
            }
            same
        });
        self.writes.extend(newer);
        self.writes.reserve(self.writes.len() / 2);
    }

    /// Orders a sync, which is there to write out what came before it.
    pub fn sync(&mut self, start: Nanos, lanes: &mut Lanes) {
        self.whole.uses(lanes);
        let earlier = self.writes.iter().filter(|write| write.finish <= start);
        earlier.for_each(|write| lanes.after(write.mark));
    }

    /// Orders a change of size, to `size` if that is known.
    pub fn resize(
        &mut self,
        size: Option<u64>,
        (start, finish): (Nanos, Nanos),
        lenient: &mut HashSet<Mark>,
        lanes: &mut Lanes,
    ) {
        self.excuse_reads(&Access { bytes: 0..u64::MAX, start, finish }, lenient, lanes);
        self.whole.changes(lanes);
        self.writes.clear();
        self.at_end = Marks::default();
        (self.size, self.resized) = (size.unwrap_or(self.size), finish);
    }

    /// A read that ended while this change was under way may have seen it.
    fn excuse_reads(&self, change: &Access, lenient: &mut HashSet<Mark>, lanes: &Lanes) {
        let during = self.reads.iter().rev().take_while(|read| read.finish > change.start);
        let others = during.filter(|read| read.mark.lane() != lanes.current);
        lenient.extend(others.filter(|read| read.overlaps(&change.bytes)).map(|read| read.mark));
    }

    /// Gives back the memory that only an open file needs.
    pub fn rest(&mut self) {
        self.reads = VecDeque::new();
        if self.writes.len() > WRITES / 4 {
            self.coarsen();
            self.writes.shrink_to_fit();
        }
    }
}
