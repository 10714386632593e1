//! Reads one file's counts: each function here is one habit's test and its evidence.

use super::habits::{Direction, Habits, Slow, Troubles, Who};
use super::kinds::{self, Kind};
use super::rank::Suspicion;
use crate::visit::SMALL;
use crate::{FileSummary, Tally};
use iotape_model::Nanos;
use iotape_model::units::{Size, count, counted};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// With fewer calls than this, a share of them means little.
const FEWEST: u64 = 16;
/// A transfer of this size is long enough to pay for a seek, a sync or an empty queue.
const LARGE: u64 = 256 * KIB;

struct Judge<'a> {
    habits: &'a Habits,
    file: &'a FileSummary,
}

pub(super) fn file(habits: &Habits, file: &FileSummary) -> impl Iterator<Item = Suspicion> {
    let judge = Judge { habits, file };
    let mut all = vec![
        judge.small(&kinds::SMALL_READS, &habits.reads, "read"),
        judge.small(&kinds::SMALL_WRITES, &habits.writes, "write"),
        judge.sync_every_write(),
        judge.random_access(),
        judge.repeated_reads(),
        judge.misaligned(),
        judge.repeated_opens(),
        judge.queue_depth_one(),
    ];
    if let Some(troubles) = &habits.troubles {
        all.extend([judge.refused(troubles), judge.lock_waits(troubles), judge.stalls(troubles)]);
        all.push(judge.outliers(troubles));
    }
    all.into_iter().flatten()
}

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

fn worst(slow: &Slow) -> String {
    let Slow { worst, worst_name, worst_start, .. } = slow;
    format!("the longest ({worst_name}) took {worst}, at {:.3} s", worst_start.seconds())
}

impl Judge<'_> {
    fn by(&self, who: &Who, kind: &'static Kind, calls: Tally, evidence: String) -> Suspicion {
        Suspicion { kind, path: self.file.path.clone(), who: who.clone(), calls, evidence }
    }

    fn habit(&self, kind: &'static Kind, calls: Tally, evidence: String) -> Suspicion {
        let note =
            if self.habits.partial { " The file's first calls are not counted." } else { "" };
        self.by(&self.habits.who, kind, calls, evidence + note)
    }

    /// The transfers of both directions, and their mean size.
    fn transfers(&self) -> (u64, u64) {
        let Habits { reads, writes, .. } = self.habits;
        let calls = reads.all.count + writes.all.count;
        (calls, reads.bytes.saturating_add(writes.bytes) / calls.max(1))
    }

    fn small(&self, kind: &'static Kind, direction: &Direction, noun: &str) -> Option<Suspicion> {
        let Direction { small, small_bytes, all, .. } = *direction;
        is_mostly(small.count, all.count, 80.0).then(|| {
            let (some, all) = (count(small.count), counted(all.count, noun));
            let (most, mean) = (Size(SMALL), Size(small_bytes / small.count));
            let evidence = format!("{some} of {all} were of {most} or less, {mean} on average.");
            self.habit(kind, small, evidence)
        })
    }

    fn sync_every_write(&self) -> Option<Suspicion> {
        let FileSummary { writes, syncs, bytes_written, .. } = *self.file;
        let own = self.habits.synced_writes;
        let all = sum(syncs, own);
        let each = bytes_written / all.count.max(1);
        // One row put into a database is a handful of writes: headers, pages and checksums.
        let most_writes = all.count * if each < 32 * KIB { 7 } else { 2 };
        let every = all.count >= FEWEST && (FEWEST..=most_writes).contains(&writes.count);
        (every && each < LARGE).then(|| {
            let how = if own.count > syncs.count { " (by O_SYNC or O_DSYNC)" } else { "" };
            let (syncs, writes) = (counted(all.count, "sync"), counted(writes.count, "write"));
            let evidence = format!("{writes} had {syncs}{how}, one for each {}.", Size(each));
            self.habit(&kinds::SYNC_EVERY_WRITE, all, evidence)
        })
    }

    fn random_access(&self) -> Option<Suspicion> {
        let Habits { reads, writes, .. } = self.habits;
        let (mut jumps, mut calls, mut span, mut nouns) = (Tally::default(), 0, 0, Vec::new());
        for (direction, noun) in [(reads, "reads"), (writes, "writes")] {
            let Direction { all, bytes, .. } = *direction;
            let scattered = is_mostly(direction.jumps.count, all.count, 60.0);
            if scattered && bytes / all.count < LARGE && direction.span() >= MIB / 2 {
                jumps.merge(direction.jumps);
                (calls, span) = (calls + all.count, span.max(direction.span()));
                nouns.push(noun);
            }
        }
        (calls > 0).then(|| {
            let (some, all, nouns) = (count(jumps.count), count(calls), nouns.join(" and "));
            let evidence = format!("{some} of {all} {nouns} jumped about, over {}.", Size(span));
            self.habit(&kinds::RANDOM_ACCESS, jumps, evidence)
        })
    }

    /// Two lower bounds: the very same reads made again, and more bytes than their range holds.
    fn repeated_reads(&self) -> Option<Suspicion> {
        let Habits { reads, writes, repeats, repeated_bytes, earlier_spans, .. } = self.habits;
        let fresh = reads.span().saturating_add(*earlier_spans).saturating_add(writes.bytes);
        let again = reads.placed_bytes.saturating_sub(fresh).max(*repeated_bytes);
        let share = percent(again, reads.bytes);
        (share >= 50.0 && (again >= 4 * MIB || repeats.count >= 200)).then(|| {
            let (again, all) = (Size(again), Size(reads.bytes));
            let evidence = format!("Of {all} read, at least {again} had been read before.");
            let calls = Tally { time: part_of(reads.all.time, share), ..reads.all };
            self.habit(&kinds::REPEATED_READS, calls, evidence)
        })
    }

    fn misaligned(&self) -> Option<Suspicion> {
        let Habits { misaligned, uncached, .. } = *self.habits;
        is_mostly(misaligned.count, uncached, 10.0).then(|| {
            let (some, all) = (count(misaligned.count), counted(uncached, "direct transfer"));
            let evidence = format!("{some} of {all} did not start and end on a 4 KiB boundary.");
            self.habit(&kinds::MISALIGNED_DIRECT, misaligned, evidence)
        })
    }

    fn refused(&self, troubles: &Troubles) -> Option<Suspicion> {
        let refused = troubles.refused_direct;
        (refused.count > 0).then(|| {
            let evidence =
                format!("{} failed with EINVAL.", counted(refused.count, "direct transfer"));
            self.by(&self.habits.who, &kinds::REFUSED_DIRECT, refused, evidence)
        })
    }

    fn repeated_opens(&self) -> Option<Suspicion> {
        let Habits { opens, reopens, closes, .. } = *self.habits;
        is_mostly(reopens, opens.count, 50.0).then(|| {
            let time = part_of(opens.time + closes.time, percent(reopens, opens.count));
            let (some, all) = (count(reopens), counted(opens.count, "open"));
            let evidence = format!("{some} of {all} were by a process that had opened it before.");
            self.habit(&kinds::REPEATED_OPENS, Tally { count: reopens, time }, evidence)
        })
    }

    fn queue_depth_one(&self) -> Option<Suspicion> {
        let Habits { alone, uncached, synced_writes, .. } = *self.habits;
        let (calls, size) = self.transfers();
        // A log that syncs each record cannot start the next one early.
        let ordered = (synced_writes.count + self.file.syncs.count) * 3 >= calls;
        let timed = alone.time > Nanos::ZERO;
        (is_mostly(alone.count, uncached, 95.0) && size < LARGE && !ordered && timed).then(|| {
            let (some, all) = (count(alone.count), counted(uncached, "uncached transfer"));
            let (size, mean) = (Size(size), Nanos(alone.time.0 / alone.count));
            let evidence =
                format!("{some} of {all} started with no other in flight: {size} in {mean} each.");
            self.habit(&kinds::QUEUE_DEPTH_ONE, alone, evidence)
        })
    }

    fn lock_waits(&self, troubles: &Troubles) -> Option<Suspicion> {
        let Troubles { lock_waits: waits, lock_refusals: refusals, waiter, .. } = troubles;
        let all = sum(*waits, *refusals);
        (all.time >= Nanos(20_000_000)).then(|| {
            let mut parts = Vec::new();
            if waits.count > 0 {
                parts.push(format!("{} waited for {}", counted(waits.count, "call"), waits.time));
            }
            if refusals.count > 0 {
                let tries = counted(refusals.count, "refusal");
                parts.push(format!("{tries} led to {} of trying again", refusals.time));
            }
            self.by(waiter, &kinds::LOCK_WAITS, all, parts.join(", and ") + ".")
        })
    }

    fn outliers(&self, troubles: &Troubles) -> Option<Suspicion> {
        let FileSummary { reads, writes, syncs, other, .. } = *self.file;
        let classes = [(reads, "read"), (writes, "write"), (syncs, "sync"), (other, "other call")];
        let odd = classes.into_iter().zip(&troubles.outliers).filter_map(|((all, noun), slow)| {
            let Tally { count: calls, time } = slow.calls;
            let few = all.count >= FEWEST && calls > 0 && calls * 4 <= all.count;
            let rest = few.then(|| all.time - time - troubles.stalls.calls.time)?;
            let (usual, mean) = (Nanos(rest.0 / (all.count - calls)), Nanos(time.0 / calls));
            (time >= Nanos(50_000_000) && mean.0 / 20 >= usual.0).then(|| {
                let (some, all, worst) = (count(calls), counted(all.count, noun), worst(slow));
                let evidence = format!(
                    "{some} of {all} took {mean} on average and the rest {usual}; {worst}."
                );
                self.by(&slow.who, &kinds::OUTLIERS, slow.calls, evidence)
            })
        });
        odd.max_by_key(|suspicion| suspicion.calls.time)
    }

    fn stalls(&self, Troubles { stalls, .. }: &Troubles) -> Option<Suspicion> {
        (stalls.calls.count > 0).then(|| {
            let calls = counted(stalls.calls.count, "call");
            let evidence =
                format!("{calls} stood still for over half a second; {}.", worst(stalls));
            self.by(&stalls.who, &kinds::STALLS, stalls.calls, evidence)
        })
    }
}
