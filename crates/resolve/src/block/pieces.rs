//! The pieces (bios) that wait to be issued, and how an event finds the ones that it covers.

use super::appends;
use super::in_flight::{Found, InFlight, Rank};
use super::pending::{Pending, Side, Step};
use iotape_model::block_flags::ZONE_APPEND;
use iotape_model::{BlockOp, Queued, Sector};

#[derive(Default)]
pub struct Pieces {
    pub waiting: InFlight,
    /// Whether the device has been seen to take zone appends.
    pub has_appends: bool,
}

impl Pieces {
    pub fn queue(&mut self, step: Step, part: Queued) {
        let mut piece = step.pending();
        piece.parts = vec![part];
        self.has_appends |= step.has(ZONE_APPEND);
        piece.standing.queues_up = self.has_appends && appends::may_be(&piece, true);
        self.waiting.put(piece);
    }

    pub fn merge(&mut self, step: Step, side: Side) {
        if let Some(piece) = self.waiting.newest(step.place()) {
            piece.merged = Some(side);
        }
    }

    pub fn allocate(&mut self, step: Step) {
        // A passed-through command is not described yet, so nothing later could be matched to it.
        if step.block.bytes > 0
            && let Some(found) = self.reach_before(step, |piece| piece.allocated.is_some())
            && let Some(piece) = self.waiting.get(found.key)
        {
            let rest = piece.cut(step.bytes());
            piece.allocated.get_or_insert(step.time);
            rest.map(|rest| self.waiting.put(rest));
        }
    }

    pub fn insert(&mut self, step: Step) {
        let found = self.reach_before(step, |piece| piece.inserted.is_some());
        let key = found.map_or_else(|| self.waiting.put(step.pending()), |found| found.key);
        if let Some(request) = self.waiting.get(key) {
            request.inserted.get_or_insert(step.time);
        }
    }

    pub fn split(&mut self, step: Step, at: Sector) {
        let spans = |piece: &Pending| piece.allocated.is_none() && piece.end() > at;
        if let Some(key) = self.waiting.find_before((step.block.op, at), spans) {
            self.waiting.cut(key, (at.0 - key.1.0) * 512);
        }
    }

    /// A stacked device, such as device-mapper's, completes pieces without issuing them. Of a
    /// piece that it split it may report only the last part, once all are done.
    pub fn gather_unissued(&mut self, step: Step) -> Option<Box<Pending>> {
        let mut request = self.gather(step)?;
        let is_bare_part = |part: &Pending| part.split && part.allocated.or(part.issued).is_none();
        while is_bare_part(&request) {
            let sibling = |other: &Pending| {
                is_bare_part(other)
                    && other.queued() == request.queued()
                    && other.end() == request.sector
            };
            let key = self.waiting.find_before((request.op, request.sector), sibling);
            let Some(mut front) = key.and_then(|key| self.waiting.take(key)) else { break };
            front.join(&mut request);
            if let [first, last] = &mut front.parts[..] {
                first.bytes = first.bytes.saturating_add(last.bytes);
                front.parts.pop();
            }
            request = front;
        }
        Some(request)
    }

    /// The waiting piece for a step on its way to the issue, by preference one not `past` that step.
    fn reach_before(&mut self, step: Step, past: impl Fn(&Pending) -> bool) -> Option<Found> {
        self.reach(step, |_, piece| Rank {
            misfit: past(piece),
            preference: u8::from(piece.bytes != step.bytes()),
        })
    }

    /// The waiting piece that starts where the event does.
    #[inline]
    fn reach(&mut self, step: Step, rank: impl Fn(&InFlight, &Pending) -> Rank) -> Option<Found> {
        let place = step.place();
        self.waiting.find(step, place, rank).or_else(|| {
            // A piece that merely spans that sector was split without a word, and is cut there.
            let spans = |piece: &Pending| piece.allocated.is_none() && piece.end() > place.1;
            if let Some(key) = self.waiting.find_before(place, spans) {
                return self.waiting.cut(key, (place.1.0 - key.1.0) * 512);
            }
            // The kernel turns an append into a plain write for a device that has no appends.
            let found =
                self.has_appends.then(|| appends::find(step, &mut self.waiting, false))??;
            let mut append = self.waiting.claim(found)?;
            append.move_to(place.1);
            Some(self.waiting.put(append).into())
        })
    }

    /// Takes the waiting pieces that the event covers, as one request.
    pub fn gather(&mut self, step: Step) -> Option<Box<Pending>> {
        // Many traces show no queueing at all.
        if self.waiting.len() == 0 {
            return None;
        }
        let bytes = step.bytes();
        let found = self.reach(step, |waiting, piece| Rank {
            misfit: piece.bytes > bytes
                || piece.bytes < bytes && !waiting.has((piece.op, piece.end())),
            preference: 2 * u8::from(piece.allocated.is_none()) + u8::from(piece.bytes != bytes),
        });
        let first = found.and_then(|found| self.take_waiting(found, bytes));
        let mut request = first.or_else(|| self.after_hole(step, step.block.sector))?;
        let end = step.block.sector.0.saturating_add(bytes / 512);
        while request.end().0 < end && request.op != BlockOp::Other {
            let missing = (end - request.end().0) * 512;
            // A piece with a request of its own is the less likely to have been merged.
            let rank = |_: &InFlight, next: &Pending| Rank {
                misfit: next.bytes > missing,
                preference: u8::from(next.allocated.is_some()),
            };
            let found = self.waiting.find(step, (request.op, request.end()), rank);
            let next = found.and_then(|found| self.take_waiting(found, missing));
            let Some(mut next) = next.or_else(|| self.after_hole(step, request.end())) else {
                break;
            };
            request.bytes = (next.sector.0 - request.sector.0) * 512;
            request.join(&mut next);
        }
        request.parts.sort_by_key(|part| part.time);
        (request.sector, request.bytes) = (step.place().1, bytes);
        request.flags |= step.block.flags;
        Some(request)
    }

    /// Takes up to `bytes` of a waiting piece.
    fn take_waiting(&mut self, found: Found, bytes: u64) -> Option<Box<Pending>> {
        let mut piece = self.waiting.claim(found)?;
        piece.cut(bytes).map(|rest| self.waiting.put(rest));
        Some(piece)
    }

    /// Takes the next merged piece within the event's range, where the one at `hole` is missing.
    fn after_hole(&mut self, step: Step, hole: Sector) -> Option<Box<Pending>> {
        let end = Sector(step.block.sector.0.saturating_add(step.bytes() / 512));
        let fits = |piece: &Pending| piece.merged.is_some() && piece.end() <= end;
        let key = self.waiting.find_within(step.place().0, hole..end, fits)?;
        self.waiting.take(key)
    }
}
