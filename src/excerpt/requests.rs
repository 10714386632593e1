//! Which block events an excerpt keeps.
//!
//! A request's later steps run in other threads and at later times, so they go with its queueing.

use foldhash::HashMap;
use iotape_model::{BlockAction, BlockEvent, Device, Sector};

/// More requests in flight than this mean that the trace lacks completions.
const MOST: usize = 1 << 20;

/// Whether each request in flight is kept, by its first sector.
#[derive(Default)]
pub struct Requests(HashMap<(Device, Sector), bool>);

impl Requests {
    /// Whether to keep a step. `selected` says whether its own thread and time are.
    pub fn keeps(&mut self, step: &BlockEvent, selected: bool) -> bool {
        let place = (step.device, step.sector);
        let is_kept = self.0.get(&place).copied().unwrap_or(selected);
        match step.action {
            BlockAction::Queue => {
                if self.0.len() >= MOST {
                    self.0.clear();
                }
                *self.0.entry(place).or_default() |= selected;
                selected
            }
            BlockAction::Complete | BlockAction::BackMerge => {
                self.0.remove(&place);
                is_kept
            }
            BlockAction::FrontMerge => {
                let former = Sector(step.sector.0.saturating_add((step.bytes / 512).into()));
                let joins_kept = self.0.remove(&(step.device, former)) == Some(true);
                self.0.insert(place, is_kept || joins_kept);
                is_kept
            }
            BlockAction::Split { at } => {
                self.0.insert((step.device, at), is_kept);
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
