//! `-t`: the time since a request's step before.
//!
//! Where a request skipped that step, blkparse prints what its memory happened to hold. Here the
//! time counts from the latest step that the request did have.

use super::processes::{Processes, Wait};
use foldhash::HashMap;
use iotape_formats::blktrace::{Record, action, category};

/// More requests than this mean that the trace lacks completions.
const MOST: usize = 1 << 18;

#[derive(Default)]
struct Track {
    pid: u32,
    allocated: Option<u64>,
    inserted: Option<u64>,
    issued: Option<u64>,
}

/// Requests by device and first sector.
#[derive(Default)]
pub struct Tracks(HashMap<(u32, u64), Track>);

impl Tracks {
    pub fn step(&mut self, record: &Record, processes: &mut Processes) -> Option<u64> {
        if record.is(category::PASSTHROUGH) {
            return None;
        }
        let (key, now) = ((record.device, record.sector), Some(record.time));
        let (pid, wait, since) = match record.code {
            // md and device-mapper never issue, so their time counts from the queueing.
            action::QUEUE if matches!(record.device >> 20, 9 | 253) => {
                self.start(record, processes).issued = now;
                return None;
            }
            action::GET_REQUEST => {
                self.start(record, processes).allocated = now;
                return None;
            }
            action::FRONT_MERGE => {
                let old = record.sector.wrapping_add((record.bytes / 512).into());
                let track = self.0.remove(&(record.device, old))?;
                self.0.entry(key).or_insert(track);
                return None;
            }
            action::INSERT => {
                let track = self.start(record, processes);
                track.inserted = now;
                (track.pid, Wait::Allocation, track.allocated.filter(|time| *time > 0))
            }
            action::ISSUE if record.is(category::FS) => {
                let track = self.0.get_mut(&key)?;
                track.issued = now;
                (track.pid, Wait::Dispatch, track.inserted.or(track.allocated))
            }
            action::COMPLETE => {
                let track = self.0.remove(&key)?;
                (track.pid, Wait::Completion, track.issued)
            }
            _ => return None,
        };
        let elapsed = record.time.saturating_sub(since?);
        processes.wait(pid, wait, record.is(category::WRITE), elapsed);
        Some(elapsed)
    }

    fn start(&mut self, record: &Record, processes: &mut Processes) -> &mut Track {
        if self.0.len() >= MOST {
            self.0.clear();
        }
        self.0.entry((record.device, record.sector)).or_insert_with(|| {
            processes.enrol(record.pid);
            Track { pid: record.pid, ..Track::default() }
        })
    }
}
