//! Learning where a file lies on its device, to tell apart requests that are in flight together.

use foldhash::HashMap;
use iotape_model::FileId;

/// Past this many, the shifts that were seen only once are forgotten.
const MOST: usize = 1 << 18;

/// Votes for shifts: a place on the device less the offset in the file.
///
/// Within an extent the shift is constant. Each async request votes for the shift of every block
/// request that could be its own, so the true ones soon stand out from those of chance.
#[derive(Default)]
pub struct Extents {
    votes: HashMap<(FileId, u64), u32>,
}

impl Extents {
    /// Adds a vote, and gives the shift's votes so far.
    pub fn vote(&mut self, file: FileId, shift: u64) -> u32 {
        if self.votes.len() >= MOST {
            self.votes.retain(|_, votes| {
                *votes /= 2;
                *votes > 0
            });
        }
        let votes = self.votes.entry((file, shift)).or_default();
        *votes = votes.saturating_add(1);
        *votes
    }
}
