//! The order in which blkparse prints a stream.
//!
//! It sorts a batch at a time. This does not quite sort a stream, but it is what its users get.
//! Once a CPU's numbering has a gap it holds everything to the end; here, only for as long as
//! memory and a live reader can bear.

use super::Error;
use super::input::{BATCH, Consumer, LONGEST_BATCH, Step, is_cgroup_message};
use foldhash::HashMap;
use iotape_formats::blktrace::{Feed, Next, Record, category};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a batch waits for a live pipe to fill it.
const PATIENCE: Duration = Duration::from_millis(700);
/// The original's `-d` shifts the times of events, and not those of messages that name a cgroup. A
/// message that is so many nanoseconds ahead of all events has not been shifted.
const UNSHIFTED: u64 = 2_000_000_000;
const MOST_HELD: usize = 1 << 19;

/// Time, device, sequence, and slot. Of equal events the later comes first.
type Key = (u64, u32, u32, Reverse<u64>, usize);

#[derive(Default)]
struct Held {
    order: BinaryHeap<Reverse<Key>>,
    slots: Vec<Record>,
    free: Vec<usize>,
    arrivals: u64,
    /// The number of the last event that went out, by device and CPU.
    sequences: HashMap<(u32, u32), u32>,
}

impl Held {
    fn add(&mut self, record: Record) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Record::default());
            self.slots.len() - 1
        });
        self.arrivals += 1;
        let arrival = Reverse(self.arrivals);
        self.order.push(Reverse((record.time, record.device, record.sequence, arrival, slot)));
        self.slots[slot] = record;
    }

    /// Passes on what it holds, but only up to a gap if `more` events are coming.
    fn release(&mut self, more: bool, take: &mut impl Consumer) -> Result<bool, Error> {
        while let Some(&Reverse((_, device, sequence, _, slot))) = self.order.peek() {
            let record = &mut self.slots[slot];
            let may_wait = more && self.order.len() < MOST_HELD;
            if !record.is(category::NOTE) {
                let last = self.sequences.entry((device, record.cpu));
                let last = last.or_insert(sequence.wrapping_sub(1));
                if may_wait && sequence != last.wrapping_add(1) {
                    break;
                }
                *last = sequence;
            }
            self.order.pop();
            self.free.push(slot);
            if !take(Step::Event(None, record))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

enum BatchEnd {
    Full,
    Idle,
    End,
}

fn read_batch(
    feed: &mut Feed,
    batch: &mut Vec<Record>,
    take: &mut impl Consumer,
) -> Result<BatchEnd, Error> {
    let deadline = Instant::now() + PATIENCE;
    let mut events = 0;
    while events < BATCH && batch.len() < LONGEST_BATCH {
        match feed.next(|| deadline.saturating_duration_since(Instant::now()))? {
            Next::Record(record) if record.is_aside() => drop(take(Step::Aside(&record))?),
            Next::Record(record) => {
                events += usize::from(!is_cgroup_message(&record));
                batch.push(record);
            }
            Next::Idle => return Ok(BatchEnd::Idle),
            Next::End => return Ok(BatchEnd::End),
        }
    }
    Ok(BatchEnd::Full)
}

/// Gives `take` the records of a stream.
pub fn read(feed: &mut Feed, stop: &AtomicBool, mut take: impl Consumer) -> Result<(), Error> {
    let (mut held, mut batch, mut origin) = (Held::default(), Vec::new(), None);
    let (mut stopped, mut latest) = (None, 0);
    loop {
        let end = read_batch(feed, &mut batch, &mut take);
        let times = batch.iter().filter(|record| !is_cgroup_message(record)).map(|it| it.time);
        let earliest = times.clone().min();
        latest = times.max().unwrap_or(latest);
        if let (None, Some(time)) = (origin, earliest) {
            origin = earliest;
            take(Step::Origin(time))?;
        }
        let since_origin = |time: u64| time.saturating_sub(origin.unwrap_or(0));
        let is_late = !take(Step::Batch(earliest.map_or(0, since_origin)))?;
        for mut record in batch.drain(..) {
            if is_cgroup_message(&record) && record.time.saturating_sub(latest) > UNSHIFTED {
                record.time = latest;
            }
            record.time = if origin.is_some() { since_origin(record.time) } else { 0 };
            held.add(record);
        }
        // Ctrl-C reaches the recorder too, which needs a moment to send the rest.
        let is_over =
            stop.load(Relaxed) && stopped.get_or_insert_with(Instant::now).elapsed() > 2 * PATIENCE;
        let goes_on = matches!(end, Ok(BatchEnd::Full | BatchEnd::Idle)) && !is_over && !is_late;
        let is_wanted = held.release(goes_on && earliest.is_some(), &mut take)?;
        if matches!(end?, BatchEnd::Idle) {
            take(Step::Idle)?;
        }
        if !(goes_on && is_wanted) {
            return Ok(());
        }
    }
}
