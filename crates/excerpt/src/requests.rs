//! Which block events an excerpt keeps.
//!
//! A request's later steps run in other threads and at later times, so they go with its queueing.

use foldhash::HashMap;
use iotape_analyze::explain::Link;
use iotape_model::{BlockAction, BlockEvent, BlockOp, Device, Nanos, Sector};
use std::collections::BTreeSet;

/// More requests in flight than this mean that the trace lacks completions.
const MOST: usize = 1 << 20;

#[derive(Default)]
pub struct Requests {
    /// Whether each request in flight is kept, by its first sector.
    in_flight: HashMap<(Device, Sector), bool>,
    /// The times of the steps still to come of requests that selected calls waited for.
    needed: BTreeSet<(Nanos, Device)>,
    /// The device whose latest flush is kept. The writes that waited for it end just after it.
    flushed: Option<Device>,
}

impl Requests {
    /// Keeps a request that a selected call waited for, whoever queued it and when.
    pub fn need(&mut self, link: &Link) {
        self.needed
            .extend([link.queued, link.issued, link.completed].map(|time| (time, link.device)));
    }

    /// Whether to keep a step. `selected` says whether its own thread and time are.
    pub fn keeps(&mut self, time: Nanos, step: &BlockEvent, selected: bool) -> bool {
        // Different CPUs' events can be slightly out of order.
        while self.needed.first().is_some_and(|(first, _)| *first + Nanos::SECOND < time) {
            self.needed.pop_first();
        }
        let is_needed = self.needed.contains(&(time, step.device));
        let mut is_kept = self.follows_queueing(step, selected || is_needed) || is_needed;
        match (&step.action, step.op, step.bytes) {
            (BlockAction::Complete, BlockOp::Flush, _) => {
                self.flushed = is_kept.then_some(step.device)
            }
            (BlockAction::Complete, BlockOp::Write, 0) => {
                is_kept |= self.flushed == Some(step.device)
            }
            _ => {}
        }
        is_kept
    }

    fn follows_queueing(&mut self, step: &BlockEvent, selected: bool) -> bool {
        let place = (step.device, step.sector);
        let is_kept = self.in_flight.get(&place).copied().unwrap_or(selected);
        match step.action {
            BlockAction::Queue => {
                if self.in_flight.len() >= MOST {
                    self.in_flight.clear();
                }
                *self.in_flight.entry(place).or_default() |= selected;
                selected
            }
            BlockAction::Complete | BlockAction::BackMerge => {
                self.in_flight.remove(&place);
                is_kept
            }
            BlockAction::FrontMerge => {
                let former = Sector(step.sector.0.saturating_add((step.bytes / 512).into()));
                let joins_kept = self.in_flight.remove(&(step.device, former)) == Some(true);
                self.in_flight.insert(place, is_kept || joins_kept);
                is_kept
            }
            BlockAction::Split { at } => {
                self.in_flight.insert((step.device, at), is_kept);
                is_kept
            }
            BlockAction::GetRequest
            | BlockAction::SleepRequest
            | BlockAction::Insert
            | BlockAction::Issue
            | BlockAction::Requeue
            | BlockAction::Bounce => is_kept,
            BlockAction::Plug
            | BlockAction::Unplug { .. }
            | BlockAction::Remap { .. }
            | BlockAction::Message
            | BlockAction::Other(_) => selected,
        }
    }
}
