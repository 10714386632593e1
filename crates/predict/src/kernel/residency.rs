//! Which pages of which files are in the page cache.

use super::replacement::Replacement;
use crate::pages::{WORD, mask, words};
use foldhash::HashMap;
use std::ops::Range;

/// A word's worth of one file's pages, with a bit for each.
#[derive(Clone, Copy, Default)]
struct Chunk {
    resident: u64,
    /// The cache has held it at some time.
    seen: u64,
    /// It came from the disk, and has not been read since.
    unread: u64,
    /// Reading it starts more readahead.
    marked: u64,
}

/// What a page's state means for a read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Page {
    NeverSeen,
    Evicted,
    Marked,
    Present,
}

pub struct Residency {
    /// The place of each chunk, by its file and word.
    places: HashMap<u32, HashMap<u64, u32>>,
    last: Option<((u32, u64), u32)>,
    chunks: Vec<Chunk>,
    free: Vec<u32>,
    /// Only if memory is limited.
    order: Option<Replacement>,
}

impl Residency {
    pub fn new(capacity: Option<u64>) -> Residency {
        let order = capacity.map(Replacement::new);
        Residency { places: HashMap::default(), last: None, chunks: vec![], free: vec![], order }
    }

    pub fn capacity(&self) -> Option<u64> {
        self.order.as_ref().map(|order| order.capacity)
    }

    /// A page's chunk, its bit there, and its number among all pages.
    #[inline]
    fn find(&mut self, file: u32, page: u64) -> (&mut Chunk, u64, u32) {
        let key = (file, page / WORD);
        let place = match self.last {
            Some((last, place)) if last == key => place,
            _ => *self.places.entry(file).or_default().entry(key.1).or_insert_with(|| {
                self.free.pop().unwrap_or_else(|| {
                    self.chunks.push(Chunk::default());
                    self.chunks.len() as u32 - 1
                })
            }),
        };
        self.last = Some((key, place));
        let number = place.wrapping_mul(WORD as u32) | (page % WORD) as u32;
        (&mut self.chunks[place as usize], 1 << (page % WORD), number)
    }

    #[inline]
    pub fn state(&mut self, file: u32, page: u64) -> Page {
        let (chunk, bit, _) = self.find(file, page);
        match (chunk.resident & bit, chunk.seen & bit, chunk.marked & bit) {
            (0, 0, _) => Page::NeverSeen,
            (0, ..) => Page::Evicted,
            (.., 0) => Page::Present,
            _ => Page::Marked,
        }
    }

    pub fn has(&mut self, file: u32, page: u64) -> bool {
        matches!(self.state(file, page), Page::Present | Page::Marked)
    }

    /// Adds a page unless it is there, and says whether it did.
    #[inline]
    pub fn add(&mut self, file: u32, page: u64, is_fetched: bool) -> bool {
        let (chunk, bit, number) = self.find(file, page);
        if chunk.resident & bit != 0 {
            return false;
        }
        chunk.resident |= bit;
        chunk.seen |= bit;
        chunk.marked &= !bit;
        chunk.unread = chunk.unread & !bit | if is_fetched { bit } else { 0 };
        if let Some(victim) = self.order.as_mut().and_then(|order| order.add(number)) {
            self.chunks[victim as usize / WORD as usize].resident &=
                !(1 << (u64::from(victim) % WORD));
        }
        true
    }

    pub fn mark(&mut self, file: u32, page: u64) {
        let (chunk, bit, _) = self.find(file, page);
        chunk.marked |= bit;
    }

    /// Reads a page, and says whether that is the first read since it came from the disk.
    #[inline]
    pub fn read(&mut self, file: u32, page: u64) -> bool {
        let (chunk, bit, number) = self.find(file, page);
        let (is_resident, is_unread) = (chunk.resident & bit != 0, chunk.unread & bit != 0);
        chunk.unread &= !bit;
        chunk.marked &= !bit;
        if let Some(order) = self.order.as_mut().filter(|_| is_resident) {
            order.touch(number);
        }
        is_unread
    }

    /// Drops pages. Their memory here is freed too if they are `gone` from the file.
    pub fn remove(&mut self, file: u32, pages: &Range<u64>, gone: bool) {
        let (Some(places), wanted) = (self.places.get_mut(&file), words(pages)) else { return };
        self.last = None;
        let words = match wanted.end - wanted.start < places.len() as u64 {
            true => Vec::from_iter(wanted),
            false => places.keys().copied().filter(|word| wanted.contains(word)).collect(),
        };
        for word in words {
            let Some(&place) = places.get(&word) else { continue };
            let (chunk, bits) = (&mut self.chunks[place as usize], mask(word, pages));
            if let Some(order) = &mut self.order {
                let within = (0..WORD as u32).filter(|bit| bits >> bit & 1 != 0);
                within.for_each(|bit| order.remove(place.wrapping_mul(WORD as u32) | bit));
            }
            chunk.resident &= !bits;
            chunk.seen &= if gone { !bits } else { u64::MAX };
            if gone && chunk.seen == 0 {
                self.free.extend(places.remove(&word));
            }
        }
        if places.is_empty() {
            self.places.remove(&file);
        }
    }
}
