//! Write amplification: far more bytes reach the device than the program wrote.

use super::habits::Habits;
use super::kinds;
use super::rank::Suspicion;
use crate::{FileSummary, Tally};
use foldhash::HashSet;
use iotape_model::units::Size;
use iotape_model::{BlockOp, BlockRequest, Device, Nanos, Operation, Tid};
use std::collections::BTreeMap;

const FACTOR: f64 = 3.0;

#[derive(Clone, Copy, Default)]
struct Written {
    requests: u64,
    own: u64,
    journal: u64,
}

/// Counts what the traced threads queued themselves, and what a journal wrote. Background
/// writeback could be anyone's, so it is left out.
#[derive(Default)]
pub(super) struct Amplification {
    traced: HashSet<Tid>,
    devices: BTreeMap<Device, Written>,
}

impl Amplification {
    pub(super) fn note(&mut self, operation: &Operation) {
        match operation {
            Operation::Spawn { thread, .. } => drop(self.traced.insert(thread.tid)),
            Operation::Exit { thread, .. } => drop(self.traced.remove(&thread.tid)),
            Operation::Request(request) if request.op == BlockOp::Write => self.write(request),
            _ => {}
        }
    }

    fn write(&mut self, request: &BlockRequest) {
        let Some(owner) = request.parts.first() else { return };
        let written = self.devices.entry(request.device).or_default();
        if self.traced.contains(&owner.tid) {
            written.requests += 1;
            written.own = written.own.saturating_add(request.bytes);
        } else if owner.name.as_ref().is_some_and(|name| name.starts_with(b"jbd2/")) {
            written.journal = written.journal.saturating_add(request.bytes);
        }
    }

    pub(super) fn judge(self, files: &[FileSummary], habits: &[Habits]) -> Option<Suspicion> {
        // A stacked device sees the same bytes as the one under it, so devices are not added up.
        let (device, Written { requests, own, journal }) =
            self.devices.into_iter().max_by_key(|(_, written)| written.own)?;
        let stored = files.iter().filter(|file| file.kind.is_storage());
        let mapped = |file: &FileSummary| file.faults.as_ref().map_or(0, |all| all.bytes_written);
        let bytes = stored.clone().flat_map(|file| [file.bytes_written, mapped(file)]);
        let asked = bytes.fold(0, u64::saturating_add);
        let factor = own.saturating_add(journal) as f64 / asked as f64;
        if asked == 0 || factor < FACTOR {
            return None;
        }
        let cost = |file: &FileSummary| file.writes.time + file.syncs.time;
        let written = habits.iter().filter(|habits| habits.writes.bytes > 0);
        let worst = written.max_by_key(|habits| cost(&files[habits.file]))?;
        let time = stored.map(cost).sum::<Nanos>().0 as f64 * (1.0 - 1.0 / factor);
        let (asked, own, journal) = (Size(asked), Size(own), Size(journal));
        Some(Suspicion {
            kind: &kinds::WRITE_AMPLIFICATION,
            path: files[worst.file].path.clone(),
            who: worst.who.clone(),
            calls: Tally { count: requests, time: Nanos(time as u64) },
            evidence: format!(
                "The program wrote {asked} to all files, and device {device} got {factor:.1} times \
                 that: {own} from the program's threads and {journal} from the shared journal."
            ),
        })
    }
}
