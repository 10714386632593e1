//! Reads one file's counters, or the sum of several files'. Each test gives its own evidence.

use super::counters::{Counters, Direction, Slow, place_of};
use super::kinds::{self, Kind};
use super::processes::Processes;
use super::rank::Verdict;
use crate::access::SMALL;
use crate::{Class, FileSummary, Tally};
use iotape_model::Nanos;
use iotape_model::units::{Size, count, counted};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// With fewer calls than this, a share of them means little.
const FEWEST: u64 = 16;
/// A transfer of this size is long enough to pay for a seek, a sync or an empty queue.
const LARGE: u64 = 256 * KIB;

#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub counters: &'a Counters,
    pub file: &'a FileSummary,
}

pub(super) type Test = fn(&Judge) -> Option<Verdict>;

pub(super) const TESTS: &[(&Kind, Test)] = &[
    (&kinds::SMALL_READS, |judge| judge.small(&judge.counters.reads, Class::Read, "read")),
    (&kinds::SMALL_WRITES, |judge| judge.small(&judge.counters.writes, Class::Write, "write")),
    (&kinds::SYNC_EVERY_WRITE, |judge| judge.sync_every_write()),
    (&kinds::RANDOM_ACCESS, |judge| judge.random_access()),
    (&kinds::MAPPED_READAHEAD, |judge| judge.mapped_readahead()),
    (&kinds::COLD_CODE, |judge| judge.cold_code()),
    (&kinds::REPEATED_READS, |judge| judge.repeated_reads()),
    (&kinds::MISALIGNED_DIRECT, |judge| judge.misaligned()),
    (&kinds::REFUSED_DIRECT, |judge| judge.refused()),
    (&kinds::REPEATED_OPENS, |judge| judge.repeated_opens()),
    (&kinds::QUEUE_DEPTH_ONE, |judge| judge.queue_depth_one()),
    (&kinds::LOCK_WAITS, |judge| judge.lock_waits()),
    (&kinds::OUTLIERS, |judge| judge.outliers()),
    (&kinds::STALLS, |judge| judge.stalls()),
];

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn is_mostly(part: u64, whole: u64, at_least: f64) -> bool {
    part >= FEWEST && percent(part, whole) >= at_least
}

fn part_of(time: Nanos, percent: f64) -> Nanos {
    Nanos((time.0 as f64 * percent / 100.0) as u64)
}

fn sum(mut a: Tally, b: Tally) -> Tally {
    a.merge(b);
    a
}

fn is_scattered(direction: &Direction) -> bool {
    let Direction { all, bytes, jumps, .. } = *direction;
    is_mostly(jumps.count, all.count, 60.0)
        && bytes / all.count < LARGE
        && direction.span() >= MIB / 2
}

fn of_slow(slow: &Slow, evidence: String) -> Verdict {
    let Slow { worst, worst_name, worst_start, .. } = slow;
    let start = worst_start.seconds();
    let evidence = format!("{evidence}; the longest ({worst_name}) took {worst}, at {start:.3} s.");
    Verdict { calls: slow.calls, who: slow.by.leaders(), during: slow.during, evidence }
}

impl Judge<'_> {
    fn habit(&self, by: &Processes, calls: Tally, mut evidence: String) -> Verdict {
        if self.counters.partial {
            evidence += " A file's first calls are not counted.";
        }
        Verdict { calls, who: by.leaders(), during: self.counters.during, evidence }
    }

    /// Those who read and wrote.
    fn movers(&self) -> Processes {
        let mut movers = self.counters.reads.by.clone();
        movers.merge(&self.counters.writes.by);
        movers
    }

    /// All the calls of a class, without the time of stalls.
    fn calls(&self, class: Class) -> Tally {
        let all = match class {
            Class::Read => self.file.reads,
            Class::Write => self.file.writes,
            Class::Sync => self.file.syncs,
            _ => self.file.other,
        };
        Tally { time: all.time - self.counters.stalled(class), ..all }
    }

    /// The syncs but for `sync_file_range`, with which databases only pace their writeback.
    fn durable_syncs(&self) -> Tally {
        let (all, paced) = (self.calls(Class::Sync), self.counters.range_syncs);
        Tally { count: all.count - paced.count, time: all.time - paced.time }
    }

    /// A class's slow calls and the mean time of the rest, if they are few and far slower.
    fn odd_ones(&self, class: Class) -> Option<(&Slow, Nanos)> {
        let (all, slow) =
            (self.calls(class), &self.counters.troubles.as_ref()?.outliers[place_of(class)]);
        let Tally { count, time } = slow.calls;
        let are_few = all.count >= FEWEST && count > 0 && count * 4 <= all.count;
        let usual = are_few.then(|| Nanos((all.time - time).0 / (all.count - count)))?;
        (time.0 / count / 20 >= usual.0).then_some((slow, usual))
    }

    /// The part of `time` that making fewer calls would save. An outlier would happen all the same.
    fn without_outliers(&self, class: Class, time: Nanos) -> Nanos {
        let all = self.calls(class).time;
        let odd = self.odd_ones(class).map(|(slow, _)| percent(slow.calls.time.0, all.0));
        odd.map_or(time, |odd| part_of(time, 100.0 - odd))
    }

    fn small(&self, direction: &Direction, class: Class, noun: &str) -> Option<Verdict> {
        let Direction { small, small_bytes, all, .. } = *direction;
        is_mostly(small.count, all.count, 80.0).then(|| {
            let (some, all) = (count(small.count), counted(all.count, noun));
            let (most, mean) = (Size(SMALL), Size(small_bytes / small.count));
            let evidence = format!("{some} of {all} were of {most} or less, {mean} on average.");
            let calls = Tally { time: self.without_outliers(class, small.time), ..small };
            self.habit(&direction.by, calls, evidence)
        })
    }

    fn sync_every_write(&self) -> Option<Verdict> {
        let FileSummary { writes, bytes_written, .. } = *self.file;
        let (syncs, own) = (self.durable_syncs(), self.counters.synced_writes);
        let all = sum(syncs, own);
        let each = bytes_written / all.count.max(1);
        // One row put into a database is a handful of writes: headers, pages and checksums.
        let most_writes = all.count * if each < 32 * KIB { 7 } else { 2 };
        let every = all.count >= FEWEST && (FEWEST..=most_writes).contains(&writes.count);
        (every && each < LARGE).then(|| {
            let how = if own.count > syncs.count { " (by O_SYNC or O_DSYNC)" } else { "" };
            let (syncs, writes) = (counted(all.count, "sync"), counted(writes.count, "write"));
            let evidence = format!("{writes} had {syncs}{how}, one for each {}.", Size(each));
            self.habit(&self.counters.syncers, all, evidence)
        })
    }

    fn random_access(&self) -> Option<Verdict> {
        let Counters { reads, writes, faults, executable, .. } = self.counters;
        let mut directions = vec![(reads, "reads"), (writes, "writes")];
        let mapped = self.file.mapped();
        // Faults that the page cache serves cost the same in any order.
        if is_mostly(mapped.major, mapped.all.count, 10.0)
            && !executable
            && self.mapped_readahead().is_none()
        {
            directions.extend(faults.as_deref().map(|faults| (faults, "page faults")));
        }
        directions.retain(|(direction, _)| is_scattered(direction));
        let (mut all, mut span, mut nouns) = (Direction::default(), 0, Vec::new());
        for (direction, noun) in directions {
            all.merge(direction);
            span = span.max(direction.span());
            nouns.push(noun);
        }
        (all.all.count > 0).then(|| {
            let (some, calls, nouns) =
                (count(all.jumps.count), count(all.all.count), nouns.join(" and "));
            let evidence = format!("{some} of {calls} {nouns} jumped about, over {}.", Size(span));
            self.habit(&all.by, all.jumps, evidence)
        })
    }

    /// The kernel reads around each major fault, which is wasted on a program that jumps about.
    fn mapped_readahead(&self) -> Option<Verdict> {
        let faults = self.counters.faults.as_deref().filter(|faults| is_scattered(faults))?;
        let used = self.file.mapped().bytes().saturating_add(self.file.bytes_read);
        let fetched = self.file.fetched;
        // Code cannot be told not to read ahead, and mostly gains by it.
        (!self.counters.executable && fetched >= 4 * MIB && fetched / 4 >= used).then(|| {
            let evidence = format!(
                "{} of {} jumped about. They touched {}, and readahead made storage read {}.",
                count(faults.jumps.count),
                counted(faults.all.count, "page fault"),
                Size(faults.bytes),
                Size(fetched)
            );
            let time = part_of(faults.all.time, percent(fetched - used, fetched));
            self.habit(&faults.by, Tally { time, ..faults.all }, evidence)
        })
    }

    fn cold_code(&self) -> Option<Verdict> {
        let Counters { cold_faults, executable, .. } = *self.counters;
        let faults =
            self.counters.faults.as_deref().filter(|_| executable && cold_faults.count > 0)?;
        let (some, fetched) = (counted(cold_faults.count, "page fault"), Size(self.file.fetched));
        let evidence = format!("{some} went to storage, and {fetched} was fetched.");
        Some(self.habit(&faults.by, cold_faults, evidence))
    }

    /// Two lower bounds: the very same reads made again, and more bytes than their range holds.
    fn repeated_reads(&self) -> Option<Verdict> {
        let Counters { reads, writes, repeats, repeated_bytes, .. } = self.counters;
        let fresh = reads.span().saturating_add(writes.bytes);
        let again = reads.placed_bytes.saturating_sub(fresh).max(*repeated_bytes);
        let share = percent(again, reads.bytes);
        (share >= 50.0 && (again >= 4 * MIB || repeats.count >= 200)).then(|| {
            let (again, all) = (Size(again), Size(reads.bytes));
            let evidence = format!("Of {all} read, at least {again} had been read before.");
            let time = part_of(self.without_outliers(Class::Read, reads.all.time), share);
            self.habit(&reads.by, Tally { time, ..reads.all }, evidence)
        })
    }

    fn misaligned(&self) -> Option<Verdict> {
        let Counters { misaligned, uncached, .. } = *self.counters;
        is_mostly(misaligned.count, uncached, 10.0).then(|| {
            let (some, all) = (count(misaligned.count), counted(uncached, "direct transfer"));
            let evidence = format!("{some} of {all} did not start and end on a block's boundary.");
            self.habit(&self.movers(), misaligned, evidence)
        })
    }

    fn refused(&self) -> Option<Verdict> {
        let troubles = self.counters.troubles.as_ref()?;
        let calls = troubles.refused_direct;
        (calls.count > 0).then(|| {
            let evidence =
                format!("{} failed with EINVAL.", counted(calls.count, "direct transfer"));
            Verdict {
                calls,
                who: troubles.refused.leaders(),
                during: self.counters.during,
                evidence,
            }
        })
    }

    fn repeated_opens(&self) -> Option<Verdict> {
        let Counters { opens, reopens, closes, .. } = *self.counters;
        is_mostly(reopens, opens.count, 50.0).then(|| {
            let time = self.without_outliers(Class::Other, opens.time + closes.time);
            let time = part_of(time, percent(reopens, opens.count));
            let (some, all) = (count(reopens), counted(opens.count, "open"));
            let evidence =
                format!("{some} of {all} were by a process that had opened the file before.");
            self.habit(&self.counters.openers, Tally { count: reopens, time }, evidence)
        })
    }

    fn queue_depth_one(&self) -> Option<Verdict> {
        let Counters { alone, uncached, synced_writes, ref reads, ref writes, .. } = *self.counters;
        let calls = reads.all.count + writes.all.count;
        let size = reads.bytes.saturating_add(writes.bytes) / calls.max(1);
        // A log that syncs each record cannot start the next one early.
        let ordered = (synced_writes.count + self.durable_syncs().count) * 3 >= calls;
        let timed = alone.time > Nanos::ZERO;
        (is_mostly(alone.count, uncached, 95.0) && size < LARGE && !ordered && timed).then(|| {
            let (some, all) = (count(alone.count), counted(uncached, "uncached transfer"));
            let (size, mean) = (Size(size), Nanos(alone.time.0 / alone.count));
            let evidence =
                format!("{some} of {all} started with no other in flight: {size} in {mean} each.");
            self.habit(&self.movers(), alone, evidence)
        })
    }

    fn lock_waits(&self) -> Option<Verdict> {
        let troubles = self.counters.troubles.as_ref()?;
        let (waits, refusals) = (troubles.lock_waits, troubles.lock_refusals);
        let calls = sum(waits, refusals);
        (calls.time >= Nanos(20_000_000)).then(|| {
            let mut parts = Vec::new();
            if waits.count > 0 {
                parts.push(format!("{} waited for {}", counted(waits.count, "call"), waits.time));
            }
            if refusals.count > 0 {
                let tries = counted(refusals.count, "refusal");
                parts.push(format!("{tries} led to {} of trying again", refusals.time));
            }
            let evidence = parts.join(", and ") + ".";
            Verdict {
                calls,
                who: troubles.waiters.leaders(),
                during: self.counters.during,
                evidence,
            }
        })
    }

    fn outliers(&self) -> Option<Verdict> {
        let classes = [
            (Class::Read, "read"),
            (Class::Write, "write"),
            (Class::Sync, "sync"),
            (Class::Other, "other call"),
        ];
        let odd = classes.into_iter().filter_map(|(class, noun)| {
            let (slow, usual) = self.odd_ones(class)?;
            let Tally { count: calls, time } = slow.calls;
            (time >= Nanos(50_000_000)).then(|| {
                let (some, all) = (count(calls), counted(self.calls(class).count, noun));
                let mean = Nanos(time.0 / calls);
                of_slow(
                    slow,
                    format!("{some} of {all} took {mean} on average and the rest {usual}"),
                )
            })
        });
        odd.max_by_key(|verdict| verdict.calls.time)
    }

    fn stalls(&self) -> Option<Verdict> {
        let stalls = &self.counters.troubles.as_ref()?.stalls;
        let calls = counted(stalls.calls.count, "call");
        (stalls.calls.count > 0)
            .then(|| of_slow(stalls, format!("{calls} stood still for over half a second")))
    }
}
