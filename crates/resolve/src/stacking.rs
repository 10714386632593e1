//! Which block devices pass their requests down to which, as remap events show.

use iotape_model::{BlockAction, BlockEvent, Device};

/// More pairs than any machine has devices for; a damaged trace can name any number.
const MOST: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Stacking(foldhash::HashSet<(Device, Device)>);

impl Stacking {
    #[inline]
    pub(crate) fn note(&mut self, event: &BlockEvent) {
        if let BlockAction::Remap { from, .. } = event.action
            && from != event.device
            && self.0.len() < MOST
            && !self.0.contains(&(event.device, from))
        {
            self.0.insert((from, event.device));
        }
    }

    /// Each pair has the upper device first.
    pub(crate) fn pairs(&self) -> Vec<(Device, Device)> {
        let mut pairs: Vec<_> = self.0.iter().copied().collect();
        pairs.sort_unstable();
        pairs
    }
}
