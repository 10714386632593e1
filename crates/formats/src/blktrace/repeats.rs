//! Events that a trace has more than once, as when blkparse is given each file of a set.

use super::Record;
use iotape_model::units::counted;

/// How many events of one instant are compared. Clocks tick too fast for more to be distinct.
const MOST_COMPARED: usize = 64;

/// Finds the repeats among records in time order. Only numbered records can be told to be such.
#[derive(Default)]
pub(crate) struct Repeats {
    time: u64,
    /// The distinct events at that time.
    seen: Vec<[u64; 4]>,
    count: u64,
}

impl Repeats {
    /// Whether `record` has come before.
    #[inline]
    pub fn has(&mut self, record: &Record) -> bool {
        if record.sequence == 0 {
            return false;
        }
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let identity = [
            pair(record.cpu, record.sequence),
            pair(record.device, record.bytes),
            pair(record.code.into(), record.categories.into()),
            record.sector,
        ];
        if record.time != self.time || self.seen.len() == MOST_COMPARED {
            self.time = record.time;
            self.seen.clear();
        } else if self.seen.contains(&identity) {
            self.count += 1;
            return true;
        }
        self.seen.push(identity);
        false
    }

    pub fn warning(&self) -> Option<String> {
        let events = (self.count > 0).then(|| counted(self.count, "repeated event"))?;
        Some(format!(
            "left out {events}; blkparse prints a set once for each of its files that it is given"
        ))
    }
}
