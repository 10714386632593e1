//! Bins that grow coarser until they fit a budget.
//!
//! A cell knows its own extent, so its bin can be worked out again at any coarseness. Only the
//! cells of the current stretch of time are looked up, which keeps that map in the CPU's cache;
//! the duplicates that this leaves are merged now and then.

use super::Cell;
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
    /// The time is cut into at most two to this power of bins.
    pub time_bits: u32,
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

/// Offsets are cut into at most two to this power of bins.
const OFFSET_BITS: u32 = 9;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(u128);

pub struct Table {
    pub layout: &'static Layout,
    pub cells: Vec<Cell>,
    budget: usize,
    /// The number of cells at which they are merged.
    limit: usize,
    /// How often it was made coarser.
    level: u32,
    origin: u64,
    latest: u64,
    time_shift: u32,
    open: HashMap<Key, u32>,
    open_bin: u64,
    /// The lowest and highest start offset of each place.
    reach: Vec<(u64, u64)>,
}

impl Table {
    pub(super) fn new(layout: &'static Layout, share: usize) -> Table {
        let budget = layout.budget.div_ceil(share);
        Table {
            layout,
            cells: Vec::new(),
            budget,
            limit: 2 * budget,
            level: 0,
            origin: 0,
            latest: 0,
            time_shift: 0,
            open: HashMap::default(),
            open_bin: 0,
            reach: Vec::new(),
        }
    }

    /// Sizes the bins for samples that start between these times.
    pub(super) fn expect(&mut self, first: u64, last: u64) {
        self.origin = first;
        self.stretch(last);
    }

    /// The width of a bin, in nanoseconds.
    pub fn width(&self) -> u64 {
        1 << self.time_shift.min(63)
    }

    #[inline]
    pub(super) fn add(&mut self, cell: &Cell, class: u16) {
        let bin = self.bin(cell.end);
        if bin > self.open_bin {
            self.stretch(cell.end);
        }
        let cell = Cell {
            place: if self.layout.place { cell.place } else { 0 },
            actor: if self.layout.actor { cell.actor } else { 0 },
            op: if self.layout.op { cell.op } else { class },
            ..*cell
        };
        if self.layout.detail == Detail::Offset && cell.has_offset() {
            self.note_offset(cell.place as usize, cell.low);
        }
        match self.open.entry(self.key(&cell)) {
            Entry::Occupied(entry) => self.cells[*entry.get() as usize].merge(&cell),
            Entry::Vacant(entry) => {
                entry.insert(self.cells.len() as u32);
                self.cells.push(cell);
                if self.cells.len() > self.limit {
                    self.fit();
                }
            }
        }
    }

    pub(super) fn finish(&mut self) {
        self.fit();
        self.cells.sort_by_key(|cell| cell.start);
    }

    #[inline]
    fn note_offset(&mut self, place: usize, offset: u64) {
        if self.reach.len() <= place {
            self.reach.resize(place + 1, (u64::MAX, 0));
        }
        let (low, high) = self.reach[place];
        self.reach[place] = (low.min(offset), high.max(offset));
    }

    /// Widens the bins so that their number holds up to `time`, and closes the open cells.
    #[inline(never)]
    fn stretch(&mut self, time: u64) {
        self.latest = self.latest.max(time);
        self.time_shift =
            bits(self.latest.saturating_sub(self.origin)).saturating_sub(self.time_bits());
        self.open_bin = self.bin(self.latest);
        // Clearing takes as long as the map is roomy.
        let used = self.open.len();
        self.open.clear();
        self.open.shrink_to(4 * used + 64);
    }

    fn time_bits(&self) -> u32 {
        self.layout.time_bits.saturating_sub(self.level)
    }

    #[inline]
    fn bin(&self, time: u64) -> u64 {
        time.saturating_sub(self.origin).unbounded_shr(self.time_shift)
    }

    #[inline]
    fn key(&self, cell: &Cell) -> Key {
        // Once time has a single bin, the buckets give way.
        let coarser = self.level.saturating_sub(self.layout.time_bits);
        let bucket = |sum| quarter_octave(cell.mean(sum)).unbounded_shr(coarser);
        let detail = match self.layout.detail {
            Detail::None => 0,
            Detail::Offset => self.offset_bin(cell),
            Detail::Latency => bucket(cell.duration),
            Detail::Shape => bucket(cell.duration) << 9 | bucket(cell.bytes),
        };
        let series = u64::from(cell.place) << 32 | u64::from(cell.actor);
        let bin = u64::from(cell.op) << 48 | detail << 24 | self.bin(cell.start);
        Key(u128::from(series) << 64 | u128::from(bin))
    }

    #[inline]
    fn offset_bin(&self, cell: &Cell) -> u64 {
        if !cell.has_offset() {
            return 0;
        }
        let (low, high) = self.reach[cell.place as usize];
        let offset_bits = self.time_bits().saturating_sub(1).min(OFFSET_BITS);
        if offset_bits == 0 {
            return 1;
        }
        let shift = bits(high - low).saturating_sub(offset_bits);
        u64::from(shift + 1) << 16 | cell.low.unbounded_shr(shift) & 0xffff
    }

    /// Merges cells, ever more coarsely, until the budget holds.
    #[inline(never)]
    fn fit(&mut self) {
        self.merge();
        let series =
            self.cells.iter().map(|cell| (cell.place, cell.actor, cell.op, cell.has_offset()));
        let room = self.budget + series.collect::<HashSet<_>>().len();
        while self.cells.len() > room {
            self.level += 1;
            self.merge();
        }
        self.limit = 2 * room;
    }

    fn merge(&mut self) {
        self.stretch(self.latest);
        let mut places = HashMap::<Key, u32>::default();
        places.reserve(self.cells.len());
        let mut kept = 0;
        for at in 0..self.cells.len() {
            let cell = self.cells[at];
            let place = *places.entry(self.key(&cell)).or_insert(kept);
            if place == kept {
                self.cells[kept as usize] = cell;
                kept += 1;
            } else {
                self.cells[place as usize].merge(&cell);
            }
        }
        self.cells.truncate(kept as usize);
    }
}

#[inline]
fn bits(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// A bucket below 256, of which there are four to each doubling.
#[inline]
fn quarter_octave(number: u64) -> u64 {
    let shift = bits(number).saturating_sub(3);
    u64::from(shift) * 4 + (number >> shift)
}
