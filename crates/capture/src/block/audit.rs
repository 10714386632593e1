//! Comparing a device's events with its `stat` file in sysfs.
//!
//! The kernel counts a request a moment after its tracepoint. So the file is read once the programs
//! are attached and again before they are detached, and the requests that are in flight at either
//! reading are excused.

use super::devices::{self, Statistics};
use super::records::{BlockRecord, STEP_COMPLETE, STEP_QUEUE};
use crate::probe::now;
use foldhash::HashSet;
use iotape_model::KernelCounter::{self, *};
use iotape_model::{AuditCheck, BlockEvent, Device, DeviceAudit, block_flags};
use std::ops::Range;

/// Where the device takes FUA itself, nothing removes a sector from `flushing`.
const MOST_FLUSHING: usize = 4096;

/// One device's audit while the recording runs.
pub struct DeviceAuditor {
    device: Device,
    /// Whether the driver takes requests. The others, such as md and most of device-mapper, take
    /// bios, split them at will, and may complete them without a length.
    takes_requests: bool,
    /// The kernel's times between which events are counted.
    window: Range<u64>,
    before: Statistics,
    after: Option<Statistics>,
    recorded: [u64; KernelCounter::ALL.len()],
    /// The most bytes that a request can have.
    largest: u64,
    /// The first sectors of queued writes that may complete a second time, after a flush.
    flushing: HashSet<u64>,
}

impl DeviceAuditor {
    /// Starts to count now; `None` if the device has no statistics.
    pub fn start(device: Device) -> Option<DeviceAuditor> {
        let window = now().0..u64::MAX;
        Some(DeviceAuditor {
            before: devices::statistics(device)?,
            device,
            takes_requests: devices::takes_requests(device),
            window,
            after: None,
            recorded: Default::default(),
            largest: devices::largest_request(device).unwrap_or(0),
            flushing: HashSet::default(),
        })
    }

    /// Counts an event of this device.
    pub fn count(&mut self, record: &BlockRecord, event: &BlockEvent) {
        if !self.window.contains(&record.time) || event.flags & block_flags::PASSTHROUGH != 0 {
            return;
        }
        let flushes = event.flags & (block_flags::PREFLUSH | block_flags::FUA) != 0;
        if record.step == STEP_QUEUE && flushes && record.bytes > 0 {
            if self.flushing.len() >= MOST_FLUSHING {
                self.flushing.clear();
            }
            self.flushing.insert(record.sector);
        }
        let counted_step = if self.takes_requests { STEP_COMPLETE } else { STEP_QUEUE };
        if record.step != counted_step || record.value != 0 && self.flushing.remove(&record.sector)
        {
            return;
        }
        // To the kernel's statistics, any other operation with an odd number is a write.
        let (requests, bytes) = match record.flags & 0xff {
            // A flush is counted as the empty write that asked for it.
            2 => return,
            3 => (Discards, None),
            operation if operation & 1 == 1 => (Writes, Some(BytesWritten)),
            _ => (Reads, Some(BytesRead)),
        };
        self.recorded[requests as usize] += 1;
        if let Some(bytes) = bytes {
            self.recorded[bytes as usize] += u64::from(record.bytes);
            self.largest = self.largest.max(record.bytes.into());
        }
    }

    /// Takes the second reading. Events up to now are still to be counted.
    pub fn close(&mut self) {
        self.after = devices::statistics(self.device);
        self.window.end = now().0;
    }

    /// `None` until it is closed, and if the device was removed before that.
    pub fn result(&self) -> Option<DeviceAudit> {
        let after = self.after.as_ref()?;
        let in_flight = self.before.in_flight + after.in_flight;
        let check = |&counter: &KernelCounter| {
            let kernel = after.count(counter).saturating_sub(self.before.count(counter));
            let recorded = self.recorded[counter as usize];
            let size = if counter.is_bytes() { self.largest } else { 1 };
            let missing = kernel.saturating_sub(recorded + in_flight * size);
            AuditCheck { counter, kernel, recorded, missing }
        };
        let counters: &[KernelCounter] = match self.takes_requests {
            true => &[Reads, Writes, BytesRead, BytesWritten, Discards],
            false => &[BytesRead, BytesWritten],
        };
        Some(DeviceAudit { device: self.device, checks: counters.iter().map(check).collect() })
    }
}
