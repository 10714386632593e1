//! Steps back of the wall clock, by NTP or at the end of summer time.
//!
//! A line can also be earlier than the one before it because strace printed it late (`-z`), or
//! because files were joined. But one thread's own lines never go back in time.

use super::batch::{Batch, Kind, Record};
use super::survey::is_call;

/// A smaller step back is not looked into.
pub(super) const SMALLEST_STEP: u64 = 100_000_000;
/// How many lines before and after a step are searched for two of one thread.
const BEFORE: usize = 256;
const AFTER: usize = 16;

/// The last call that was read.
#[derive(Clone, Copy, Default)]
pub(super) struct LastCall {
    tid: u32,
    start: u64,
    end: u64,
}

impl LastCall {
    /// The last call among records whose times have been read, if there is one nearby.
    pub fn among(batch: &Batch, records: &[Record]) -> Option<LastCall> {
        calls(batch, records.iter().rev().take(BEFORE)).next().map(LastCall::of)
    }

    fn of(record: &Record) -> LastCall {
        let (tid, start) = (record.leader.tid, record.leader.nanos);
        let is_whole = record.kind == Kind::Call;
        let end = start.saturating_add(record.duration.filter(|_| is_whole).unwrap_or(0));
        LastCall { tid, start, end }
    }
}

fn calls<'a>(
    batch: &Batch,
    records: impl Iterator<Item = &'a Record>,
) -> impl Iterator<Item = &'a Record> {
    records.filter(|record| record.kind != Kind::Raw || is_call(batch.line(record)))
}

/// If the clock stepped back before the record at `position`: the time from which to go on.
///
/// That record reads as `time`. Those before it have been read, and those after it have their
/// stamps. `earlier` is the last call of the batches before.
pub(super) fn find(
    batch: &Batch,
    position: usize,
    time: u64,
    earlier: Option<LastCall>,
) -> Option<u64> {
    let (read, unread) = batch.records.split_at(position);
    calls(batch, unread[..1].iter()).next()?;
    let before = calls(batch, read.iter().rev().take(BEFORE)).map(LastCall::of);
    let before: Vec<LastCall> = before.chain(earlier).collect();
    let has_stepped = calls(batch, unread.iter().take(AFTER)).find_map(|later| {
        let own = before.iter().find(|call| call.tid == later.leader.tid)?;
        let its_time =
            time.saturating_add(later.leader.nanos.saturating_sub(unread[0].leader.nanos));
        Some(its_time.saturating_add(SMALLEST_STEP / 2) < own.start)
    });
    before.first().filter(|last| has_stepped == Some(true) && last.end > time).map(|last| last.end)
}
