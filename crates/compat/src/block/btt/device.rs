//! What btt keeps for one device.

use super::iostat::Iostat;
use super::measures::{Average, Busy, Measures, Seeks, WAIT_LIMITS};
use super::tree::{Id, Tree};
use iotape_model::Device;

/// A queued piece that has not completed.
#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub start: u64,
    /// The sector after its last.
    pub end: u64,
    /// The process that queued it, by its place in the analysis.
    pub process: usize,
    /// The sectors that have not completed.
    pub left: u64,
    /// The requests that it was given, one for each part if it was split.
    pub requests: u32,
    pub queued: u64,
    pub slept: Option<u64>,
    pub allocated: Option<u64>,
    pub inserted: Option<u64>,
    pub merged: Option<u64>,
    pub issued: Option<u64>,
}

/// The time with requests held back, and the unplugs that ended it: plain ones, then the timer's.
#[derive(Default)]
pub struct Plugs {
    pub since: Option<f64>,
    pub time: f64,
    pub unplugs: [u64; 2],
    pub requests: [u64; 2],
}

impl Plugs {
    pub fn unplug(&mut self, now: f64, requests: u64, timer: bool) {
        if let Some(since) = self.since.take() {
            let kind = usize::from(timer);
            self.time += now - since;
            self.unplugs[kind] += 1;
            self.requests[kind] = self.requests[kind].saturating_add(requests);
        }
    }
}

#[derive(Default)]
pub struct DeviceState {
    pub device: Device,
    /// Whether it is md or device-mapper, which pass their pieces on.
    pub is_remapper: bool,
    /// Events count only from the first queueing or remap.
    pub has_started: bool,
    /// The times of its first and last event.
    pub span: (f64, f64),
    pub pieces: Tree<Piece>,
    pub measures: Measures,
    pub queued: u64,
    pub issued: u64,
    /// The pieces that are neither merged nor issued, and the sum of that number at each queueing.
    pub waiting: (u64, u64),
    pub at_device: u64,
    pub completed_sectors: Average,
    pub queue_seeks: Seeks,
    pub issue_seeks: Seeks,
    pub plugs: Plugs,
    pub busy: Busy,
    pub waits: [u64; WAIT_LIMITS.len() + 1],
    pub iostat: Iostat,
}

/// A device's heading in a table.
pub fn label(device: Device) -> String {
    format!("({:3},{:3})", device.major, device.minor)
}

impl DeviceState {
    pub fn label(&self) -> String {
        label(self.device)
    }

    /// Counts a queueing, or a requeue.
    pub fn count_queued(&mut self) {
        self.queued += 1;
        self.waiting = (self.waiting.0 + 1, self.waiting.1 + self.waiting.0);
    }

    pub fn piece_at(&mut self, sector: u64) -> Option<&mut Piece> {
        let id =
            self.pieces.descend(sector, |start, piece| (start..piece.end).contains(&sector))?;
        Some(self.pieces.value(id))
    }

    /// The pieces that have any of these sectors.
    pub fn pieces_over(&self, start: u64, end: u64, found: &mut Vec<Id>) {
        found.clear();
        self.pieces.top_down(&mut |id, first, piece| {
            found.extend((start < piece.end && first < end).then_some(id));
            [start < first, piece.end < end]
        });
    }
}
