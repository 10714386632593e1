//! Tells md and device-mapper from the disks that have their major numbers.
//!
//! Those numbers are given out as drivers load, so a virtio disk often has one. Only a disk gives
//! requests to its pieces. Since a piece is filed as soon as it is queued, events wait here until
//! their device has shown which it is.

use foldhash::HashMap;
use iotape_formats::blktrace::{Record, action, category};
use std::collections::VecDeque;

/// A disk gives a request to one of its first so many pieces.
const FIRST_PIECES: u32 = 256;
/// A device that is still in doubt when so many events wait is taken for a stacked one.
const MOST_HELD: usize = 1 << 16;

#[derive(Default)]
pub struct Stacking {
    /// The devices in doubt, with the number of their pieces.
    doubtful: HashMap<u32, u32>,
    /// Whether each of the others is stacked.
    known: HashMap<u32, bool>,
    held: VecDeque<Record>,
}

impl Stacking {
    /// Holds on to `record` and says so, if it or an earlier one has to wait.
    #[inline]
    pub fn holds(&mut self, record: &Record) -> bool {
        let device = record.device;
        if matches!(device >> 20, 9 | 253 | 254)
            && !record.is(category::NOTE)
            && !self.known.contains_key(&device)
        {
            let pieces = self.doubtful.entry(device).or_default();
            *pieces += u32::from(record.code == action::QUEUE);
            let is_disk =
                matches!(record.code, action::GET_REQUEST | action::INSERT | action::ISSUE);
            if is_disk || *pieces > FIRST_PIECES {
                self.doubtful.remove(&device);
                self.known.insert(device, !is_disk);
            }
        }
        if self.doubtful.is_empty() && self.held.is_empty() {
            return false;
        }
        self.held.push_back(record.clone());
        if self.held.len() > MOST_HELD {
            self.settle();
        }
        true
    }

    /// Takes the devices in doubt for stacked ones.
    pub fn settle(&mut self) {
        self.known.extend(self.doubtful.drain().map(|(device, _)| (device, true)));
    }

    /// The next record that need wait no more.
    pub fn release(&mut self) -> Option<Record> {
        self.doubtful.is_empty().then(|| self.held.pop_front())?
    }

    pub fn is_stacked(&self, device: u32) -> bool {
        self.known.get(&device) == Some(&true)
    }
}
