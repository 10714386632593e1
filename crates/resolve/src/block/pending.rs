//! An unfinished request, and how requests are cut and joined.

use super::depth::Ticket;
use super::twins::Standing;
use iotape_model::{BlockEvent, BlockOp, BlockRequest, Nanos, Queued, Sector, block_flags};
use std::ops::{Deref, DerefMut};

/// A block event at its time.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub time: Nanos,
    pub block: &'a BlockEvent,
    /// When events were last dropped. What began earlier may have ended unseen.
    pub last_loss: Nanos,
}

impl Step<'_> {
    /// The operation and the first sector by which its request is found.
    pub fn place(&self) -> (BlockOp, Sector) {
        if self.has(block_flags::PASSTHROUGH) {
            (BlockOp::Other, Sector(0))
        } else {
            (self.block.op, self.block.sector)
        }
    }

    pub fn bytes(&self) -> u64 {
        self.block.bytes.into()
    }

    pub fn has(&self, flag: u16) -> bool {
        self.block.flags & flag != 0
    }

    /// The request that this event describes, with no stage known.
    pub fn pending(&self) -> Box<Pending> {
        let (op, sector) = self.place();
        let request = BlockRequest {
            device: self.block.device,
            op,
            flags: self.block.flags,
            sector,
            bytes: self.bytes(),
            parts: Vec::new(),
            split: false,
            allocated: None,
            inserted: None,
            issued: None,
            data_done: None,
            completed: None,
            requeues: 0,
            depth: None,
            seek: None,
            error: 0,
        };
        let standing = Standing::since(self.time);
        Box::new(Pending { request, standing, merged: None, ticket: None, cpu: None })
    }
}

/// The end of a request that a piece was merged into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Back,
    Front,
}

/// A request, with what the pairing knows about it. It is boxed so that it moves cheaply.
#[derive(Clone)]
pub struct Pending {
    pub request: BlockRequest,
    pub standing: Standing,
    /// Where an event said that this piece was merged.
    pub merged: Option<Side>,
    /// Its place in the count of the requests at the device.
    pub ticket: Option<Ticket>,
    /// The CPU that issued a flush.
    pub cpu: Option<u32>,
}

impl Deref for Pending {
    type Target = BlockRequest;

    fn deref(&self) -> &BlockRequest {
        &self.request
    }
}

impl DerefMut for Pending {
    fn deref_mut(&mut self) -> &mut BlockRequest {
        &mut self.request
    }
}

impl Pending {
    /// The sector after its last.
    pub fn end(&self) -> Sector {
        Sector(self.sector.0.saturating_add(self.bytes / 512))
    }

    /// Shortens it to `bytes` and gives the rest, whose parts keep their times.
    pub fn cut(&mut self, bytes: u64) -> Option<Box<Pending>> {
        if bytes == 0 || bytes >= self.bytes || self.op == BlockOp::Other {
            return None;
        }
        self.split = true;
        let mut rest = Box::new(self.clone());
        self.bytes = bytes;
        rest.bytes -= bytes;
        rest.sector = self.end();
        self.clip_parts();
        rest.clip_parts();
        Some(rest)
    }

    fn clip_parts(&mut self) {
        let (from, to) = (self.sector.0, self.end().0);
        self.parts.retain_mut(|part: &mut Queued| {
            let last = part.sector.0.saturating_add(u64::from(part.bytes / 512)).min(to);
            part.sector.0 = part.sector.0.max(from);
            part.bytes = (last.saturating_sub(part.sector.0) * 512) as u32;
            part.bytes > 0
        });
    }

    /// Appends `next`. Each stage counts from whichever reached it first.
    pub fn join(&mut self, next: &mut Pending) {
        let earlier = |a: Option<Nanos>, b: Option<Nanos>| a.into_iter().chain(b).min();
        self.bytes += next.bytes;
        self.split |= next.split;
        self.requeues = self.requeues.max(next.requeues);
        self.allocated = earlier(self.allocated, next.allocated);
        self.inserted = earlier(self.inserted, next.inserted);
        self.parts.append(&mut next.parts);
    }

    /// Moves it, and its parts, to start at `sector`.
    pub fn move_to(&mut self, sector: Sector) {
        let distance = sector.0.wrapping_sub(self.sector.0);
        self.sector = sector;
        for part in &mut self.parts {
            part.sector.0 = part.sector.0.wrapping_add(distance);
        }
    }
}

/// Joins pieces that were never issued, as their merge events told. They come in order of place.
pub fn merge_as_told(pieces: impl Iterator<Item = Pending>) -> Vec<Pending> {
    let mut requests: Vec<Pending> = Vec::new();
    for mut piece in pieces {
        match requests.last_mut() {
            Some(last)
                if (last.op, last.end()) == (piece.op, piece.sector)
                    && (piece.merged == Some(Side::Back) || last.merged == Some(Side::Front)) =>
            {
                last.join(&mut piece);
                last.merged = piece.merged;
            }
            _ => requests.push(piece),
        }
    }
    requests.iter_mut().for_each(|request| request.parts.sort_by_key(|part| part.time));
    requests
}
