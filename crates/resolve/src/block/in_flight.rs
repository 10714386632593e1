//! Unfinished requests, found by their place on the device, and how they are cut and joined.

use iotape_model::{BlockEvent, BlockOp, BlockRequest, Nanos, Queued, Sector, block_flags};
use std::collections::BTreeMap;

/// How many requests a search looks at, so that a pile-up at one sector cannot make it slow.
const REACH: usize = 256;

/// A block event at its time.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub time: Nanos,
    pub block: &'a BlockEvent,
    /// When events were last dropped. What began earlier may have ended unseen.
    pub last_loss: Nanos,
}

impl Step<'_> {
    /// The request that this event describes, with no stage known.
    pub fn request(&self) -> BlockRequest {
        let block = self.block;
        let passed_through = block.flags & block_flags::PASSTHROUGH != 0;
        BlockRequest {
            device: block.device,
            op: if passed_through { BlockOp::Other } else { block.op },
            flags: block.flags,
            sector: if passed_through { Sector(0) } else { block.sector },
            bytes: block.bytes.into(),
            parts: Vec::new(),
            split: false,
            allocated: None,
            inserted: None,
            issued: None,
            completed: None,
            requeues: 0,
            depth: None,
            seek: None,
            error: 0,
        }
    }
}

/// The sector after a request's last.
pub fn end(request: &BlockRequest) -> Sector {
    Sector(request.sector.0.saturating_add(request.bytes / 512))
}

/// Direction, first sector, and order of arrival.
pub type Key = (BlockOp, Sector, u64);

/// Requests at one stage. They are boxed so that the tree moves little.
#[derive(Default)]
pub struct InFlight {
    requests: BTreeMap<Key, Box<BlockRequest>>,
    arrivals: u64,
}

impl InFlight {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn put(&mut self, request: Box<BlockRequest>) -> Key {
        self.arrivals += 1;
        let key = (request.op, request.sector, self.arrivals);
        self.requests.insert(key, request);
        key
    }

    pub fn get(&mut self, key: Key) -> Option<&mut BlockRequest> {
        self.requests.get_mut(&key).map(Box::as_mut)
    }

    pub fn take(&mut self, key: Key) -> Option<Box<BlockRequest>> {
        self.requests.remove(&key)
    }

    /// Of the requests that start at `sector`, the earliest with the lowest `rank`.
    pub fn find<R: Ord>(
        &self,
        op: BlockOp,
        sector: Sector,
        rank: impl Fn(&BlockRequest) -> R,
    ) -> Option<Key> {
        let here = self.requests.range((op, sector, 0)..).take(REACH);
        let here = here.take_while(|(key, _)| (key.0, key.1) == (op, sector));
        here.min_by_key(|(_, request)| rank(request)).map(|(key, _)| *key)
    }

    /// The nearest request that starts before `sector` and passes `test`.
    pub fn find_before(
        &self,
        op: BlockOp,
        sector: Sector,
        test: impl Fn(&BlockRequest) -> bool,
    ) -> Option<Key> {
        let mut before = self.requests.range((op, Sector(0), 0)..(op, sector, 0)).rev().take(REACH);
        before.find(|(_, request)| test(request)).map(|(key, _)| *key)
    }

    /// Cuts a request after `bytes`, if it is longer. Both halves stay here.
    pub fn cut(&mut self, key: Key, bytes: u64) -> Option<Key> {
        let rest = cut(self.get(key)?, bytes)?;
        Some(self.put(rest))
    }

    /// Takes out the requests that started at or before `time`.
    pub fn take_until(&mut self, time: Nanos) -> impl Iterator<Item = BlockRequest> {
        let taken = self.requests.extract_if(.., move |_, request| request.start() <= time);
        taken.map(|(_, request)| *request)
    }

    pub fn starts(&self) -> impl Iterator<Item = Nanos> {
        self.requests.values().map(|request| request.start())
    }
}

/// Shortens `request` to `bytes` and gives the rest, whose parts keep their times.
pub fn cut(request: &mut BlockRequest, bytes: u64) -> Option<Box<BlockRequest>> {
    if bytes == 0 || bytes >= request.bytes || request.op == BlockOp::Other {
        return None;
    }
    request.split = true;
    let mut rest = Box::new(request.clone());
    request.bytes = bytes;
    rest.bytes -= bytes;
    rest.sector = end(request);
    clip_parts(request);
    clip_parts(&mut rest);
    Some(rest)
}

fn clip_parts(request: &mut BlockRequest) {
    let (from, to) = (request.sector.0, end(request).0);
    request.parts.retain_mut(|part: &mut Queued| {
        let last = part.sector.0.saturating_add(u64::from(part.bytes / 512)).min(to);
        part.sector.0 = part.sector.0.max(from);
        part.bytes = (last.saturating_sub(part.sector.0) * 512) as u32;
        part.bytes > 0
    });
}

/// Appends `next` to `request`. Each stage counts from whichever reached it first.
pub fn join(request: &mut BlockRequest, next: &mut BlockRequest) {
    let earlier = |a: Option<Nanos>, b: Option<Nanos>| a.into_iter().chain(b).min();
    request.bytes += next.bytes;
    request.split |= next.split;
    request.requeues = request.requeues.max(next.requeues);
    request.allocated = earlier(request.allocated, next.allocated);
    request.inserted = earlier(request.inserted, next.inserted);
    request.parts.append(&mut next.parts);
}
