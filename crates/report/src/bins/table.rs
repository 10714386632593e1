//! Bins that grow coarser until they fit a budget.
//!
//! A cell knows its own extent, so its bin can be worked out again at any coarseness. A place's bins
//! divide its own reach, and their number follows its share of the samples. So a busy file keeps
//! its detail among a hundred thousand idle ones.

use super::reach::Reach;
use super::{Cell, Row};
use foldhash::{HashMap, HashSet};
use std::collections::hash_map::Entry;

/// What a table keeps apart. Samples that agree in place, actor and op are a series.
pub struct Layout {
    pub name: &'static str,
    pub place: bool,
    pub actor: bool,
    /// Whether ops are kept apart, or only their classes.
    pub op: bool,
    pub detail: Detail,
    /// A series is cut into at most two to this power of bins by time and offset.
    pub bits: i32,
    /// How many cells it may have beyond one for each series.
    pub budget: usize,
}

/// What bins a series beside time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    None,
    Offset,
    Latency,
    /// Size and latency.
    Shape,
}

/// While there is room, a place keeps all its bins down to a share of two to minus this power.
const SPARE_BITS: i32 = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(u64, u64);

pub struct Table {
    pub layout: &'static Layout,
    pub cells: Vec<Cell>,
    /// The width of the busiest place's bins in nanoseconds, once it is finished.
    pub width: u64,
    numbers: HashMap<Key, u32>,
    /// By place.
    reaches: Vec<Reach>,
    samples: u64,
    budget: usize,
    /// The number of cells at which they are merged.
    limit: usize,
    /// How often the number of bins was halved.
    level: i32,
}

impl Table {
    pub(super) fn new(layout: &'static Layout, share: usize) -> Table {
        let budget = layout.budget.div_ceil(share);

        Table {
            layout,
            cells: Vec::new(),
            width: 1,
            numbers: HashMap::default(),
            reaches: Vec::new(),
            samples: 0,
            budget,
            limit: 2 * budget,
            level: 0,
        }
    }

    pub(super) fn add_all(&mut self, samples: &[Row]) {
        self.samples += samples.len() as u64;
        for sample in samples {
            let place = if self.layout.place { sample.place as usize } else { 0 };
            if self.reaches.len() <= place {
                self.reaches.resize(place + 1, Reach::default());
            }
            self.reaches[place].note(sample);
        }
        samples.iter().for_each(|sample| self.add(&sample.into(), sample.class));
    }

    #[inline]
    fn add(&mut self, cell: &Cell, class: u16) {
        let place = if self.layout.place { cell.place } else { 0 };
        let actor = if self.layout.actor { cell.actor } else { 0 };
        let op = if self.layout.op { cell.op } else { class };
        match self.numbers.entry(self.key((place, actor, op), cell)) {
            Entry::Occupied(entry) => self.cells[*entry.get() as usize].merge(cell),
            Entry::Vacant(entry) => {
                entry.insert(self.cells.len() as u32);
                self.cells.push(Cell { place, actor, op, ..*cell });
                if self.cells.len() > self.limit {
                    self.fit();
                }
            }
        }
    }

    pub(super) fn renumber(&mut self, places: &[u32]) {
        if !self.layout.place {
            return;
        }
        let mut reaches = vec![Reach::default(); places.len()];
        for (reach, &place) in self.reaches.iter().zip(places) {
            reaches[place as usize].merge(reach);
        }
        self.reaches = reaches;
        self.cells.iter_mut().for_each(|cell| cell.place = places[cell.place as usize]);
        self.merge();
    }

    pub(super) fn finish(mut self) -> Table {
        self.fit();
        self.numbers = HashMap::default();
        self.cells.sort_by_cached_key(|cell| cell.start);
        if let Some(busiest) = self.reaches.iter().max_by_key(|reach| reach.count) {
            self.width = 1 << shift(busiest.times, self.bits(busiest).0).min(63);
        }
        self
    }

    /// The powers of two of a place's bins by time and by offset. Below 0, the first says how far
    /// the buckets of size and latency give way.
    #[inline]
    fn bits(&self, reach: &Reach) -> (i32, i32) {
        let Layout { place, detail, bits, .. } = *self.layout;
        let share = length(reach.count) - length(self.samples);
        let allowed = bits + share + if place { SPARE_BITS } else { 0 } - self.level;
        // Bins that would hold only a sample or two cost as much as the samples.
        let worthwhile = match detail {
            Detail::None | Detail::Offset => length(reach.count) - 4,
            Detail::Shape => length(reach.count) - 8,
            Detail::Latency => bits,
        };
        let bits = allowed.min(worthwhile).min(bits);
        let offset_bits = if detail == Detail::Offset { (bits - 1).max(0) / 2 } else { 0 };
        (bits - offset_bits, offset_bits)
    }

    #[inline(always)]
    fn key(&self, (place, actor, op): (u32, u32, u16), cell: &Cell) -> Key {
        let reach = &self.reaches[place as usize];
        let (time_bits, offset_bits) = self.bits(reach);
        let coarser = 2 * time_bits.min(0).unsigned_abs();
        let bucket = |sum| quarter_octave(cell.mean(sum)).unbounded_shr(coarser);
        let detail = match self.layout.detail {
            Detail::Offset if cell.has_offset() => bin(cell.low, reach.offsets, offset_bits),
            Detail::None | Detail::Offset => 0,
            Detail::Latency => bucket(cell.duration),
            Detail::Shape => bucket(cell.duration) << 8 | bucket(cell.bytes),
        };
        let bins = detail << 24 | bin(cell.start, reach.times, time_bits);
        Key(u64::from(place) << 32 | u64::from(actor), u64::from(op) << 48 | bins)
    }

    /// Merges cells, ever more coarsely, until the budget holds.
    #[inline(never)]
    fn fit(&mut self) {
        if self.cells.len() <= self.budget {
            return;
        }
        let series = self.cells.iter().map(|cell| (cell.place, cell.actor, cell.op));
        let room = self.budget + series.collect::<HashSet<_>>().len();
        let mut is_first = true;
        while self.cells.len() > room {
            // Merging what earlier reaches left apart may be enough.
            self.level += i32::from(!std::mem::take(&mut is_first));
            self.merge();
        }
        self.limit = 2 * room;
    }

    fn merge(&mut self) {
        self.numbers.clear();
        let mut kept = 0;
        for at in 0..self.cells.len() {
            let cell = self.cells[at];
            let key = self.key((cell.place, cell.actor, cell.op), &cell);
            let number = *self.numbers.entry(key).or_insert(kept);
            if number == kept {
                self.cells[kept as usize] = cell;
                kept += 1;
            } else {
                self.cells[number as usize].merge(&cell);
            }
        }
        self.cells.truncate(kept as usize);
    }
}

/// The number of binary digits.
#[inline]
fn length(number: u64) -> i32 {
    (u64::BITS - number.leading_zeros()) as i32
}

/// The power of two of the width of the bins that cut a span into at most two to `bits`.
#[inline]
fn shift((low, high): (u64, u64), bits: i32) -> u32 {
    (length(high.saturating_sub(low)) - bits.max(0)).max(0) as u32
}

/// A value's bin in 24 bits, among them the bins' width; 0 if there is but one bin.
#[inline]
fn bin(value: u64, span: (u64, u64), bits: i32) -> u64 {
    let shift = shift(span, bits);
    if bits <= 0 { 0 } else { u64::from(shift + 1) << 16 | (value >> shift) & 0xffff }
}

/// A bucket below 256, of which there are four to each doubling.
#[inline]
fn quarter_octave(number: u64) -> u64 {
    let shift = (length(number) - 3).max(0) as u32;
    u64::from(shift) * 4 + (number >> shift)
}
