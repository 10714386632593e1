//! Works out a file's holes and unwritten extents at the start.
//!
//! The recorder maps a file soon after its open, so the first writes can come before the map. A
//! block that such a write has filled is taken to have been unwritten if it borders on an unwritten
//! extent, and a hole if the file's block count at the open leaves room for one; without that count,
//! if it borders on one.

use iotape_model::{Extent, ExtentState, Nanos, Ranges, first_bytes, pages_of};
use std::ops::Range;

/// The most separate writes that are kept while the map is awaited. An older tape never has one.
const EARLY_WRITES: usize = 1 << 14;

#[derive(Default)]
pub struct Allocation {
    /// The bytes that the file's blocks took up when it was opened, if the trace says.
    allocated: Option<u64>,
    /// When the map was made.
    mapped: Option<Nanos>,
    /// When the first part came that was not about dirty pages.
    blocks_mapped: Option<Nanos>,
    holes: Ranges,
    unwritten: Ranges,
    delayed: Ranges,
    /// What was written before the map was made.
    written: Ranges,
    /// What was cut off, punched or reserved before then, so that the map says nothing of it.
    reshaped: Ranges,
}

impl Allocation {
    pub fn new(allocated: Option<u64>) -> Allocation {
        Allocation { allocated, ..Allocation::default() }
    }

    fn is_early(&self, start: Nanos) -> bool {
        self.mapped.is_none_or(|mapped| start < mapped)
    }

    /// Takes a write that began at `start`.
    #[inline]
    pub fn write(&mut self, range: Range<u64>, start: Nanos) {
        if self.is_early(start) {
            self.written.insert(pages_of(range));
            self.written.limit(EARLY_WRITES);
        }
    }

    /// Takes a call, begun at `start`, that changed how `range` is allocated without writing it.
    pub fn reshape(&mut self, range: Range<u64>, start: Nanos) {
        if self.is_early(start) {
            self.reshaped.insert(pages_of(range));
            self.reshaped.limit(EARLY_WRITES);
        }
    }

    /// Takes a part of a map. Only the first map tells of the start. An excerpt can tell of dirty
    /// pages before that map comes.
    pub fn map(&mut self, extent: &Extent, time: Nanos) {
        self.mapped.get_or_insert(time);
        let first = match extent.state {
            ExtentState::Delayed => self.mapped,
            _ => Some(*self.blocks_mapped.get_or_insert(time)),
        };
        if first != Some(time) {
            return;
        }
        match extent.state {
            ExtentState::Data => {}
            ExtentState::Hole => self.holes.insert(extent.range.clone()),
            ExtentState::Unwritten => self.unwritten.insert(extent.range.clone()),
            ExtentState::Delayed => self.delayed.insert(extent.range.clone()),
        }
    }

    /// Whether the file had blocks when it was opened, even if it was empty.
    pub fn were_reserved(&self) -> bool {
        self.allocated > Some(0)
    }

    /// Whether the map shows that writes can need new blocks inside the file.
    pub fn has_holes(&self) -> bool {
        !self.holes.is_empty()
    }

    /// What was dirty at the start, as far as delayed allocation shows that.
    pub fn dirty(&self, size: u64) -> Ranges {
        let delayed = self.delayed.within(0..size).flat_map(|range| self.written.gaps(range));
        delayed.flat_map(|range| self.reshaped.gaps(range)).collect()
    }

    /// The written and the unwritten parts of a file that started with `size` bytes, if it was mapped.
    pub fn at_start(&self, size: u64) -> Option<(Ranges, Ranges)> {
        self.mapped?;
        let end = pages_of(0..size).end;
        let (mut holes, mut unwritten) = (self.holes.clone(), self.unwritten.clone());
        holes.extend(self.written.iter().flat_map(|written| self.delayed.within(written)));
        let borders = |set: &Ranges, range: &Range<u64>| {
            set.contains(range.end) || range.start > 0 && set.contains(range.start - 1)
        };
        let bytes_in =
            |set: &Ranges| set.within(0..end).map(|part| part.end - part.start).sum::<u64>();
        // A write into a hole that is still on its way to the disk shows as an unwritten extent.
        let gained = (end - bytes_in(&holes)).saturating_sub(self.allocated.unwrap_or(0));
        let under_way = self.unwritten.within(0..end).filter(|range| {
            self.written.covers(range.clone())
                && borders(&self.holes, range)
                && range.end - range.start <= gained
        });
        for range in under_way {
            unwritten.remove(range.clone());
            holes.insert(range);
        }
        let mut filled = self.written.clone();
        for known in holes.iter().chain(unwritten.iter()).chain(self.reshaped.iter()) {
            filled.remove(known);
        }
        for range in self.reshaped.iter() {
            holes.remove(range.clone());
            unwritten.remove(range);
        }
        let (reserved, others): (Vec<_>, Vec<_>) =
            filled.iter().partition(|range| borders(&unwritten, range));
        unwritten.extend(reserved);

        let mut without_blocks = holes.clone();
        without_blocks.extend(self.delayed.iter());
        let with_blocks = end - bytes_in(&without_blocks);
        let mut inside = Vec::from_iter(
            others
                .into_iter()
                .map(|range| range.start..range.end.min(end))
                .filter(|r| !r.is_empty()),
        );
        inside.sort_by_key(|range| !borders(&holes, range));
        inside.retain(|range| self.allocated.is_some() || borders(&holes, range));
        let room = with_blocks.saturating_sub(self.allocated.unwrap_or(0));
        holes.extend(first_bytes(inside.into_iter(), room));

        // XFS reserves blocks beyond the end as the program appends, and so it will in a replay.
        let spare = self.allocated.map_or(u64::MAX, |bytes| bytes.saturating_sub(with_blocks));
        let beyond = first_bytes(unwritten.within(end..u64::MAX), spare);
        let unwritten = Ranges::from_iter(unwritten.within(0..end).chain(beyond));
        holes.extend(unwritten.iter());
        Some((holes.gaps(0..size).collect(), unwritten))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ExtentState::*;
    use iotape_model::{Device, PAGE};

    /// The written and unwritten pages of a file of 100 pages with `blocks`, whose pages `early`
    /// were written before the map.
    fn start(blocks: u64, early: Range<u64>, map: &[(Range<u64>, ExtentState)]) -> String {
        let bytes = |pages: &Range<u64>| pages.start * PAGE..pages.end * PAGE;
        let mut allocation = Allocation::new(Some(blocks * PAGE));
        allocation.write(bytes(&early), Nanos(1));
        for (pages, state) in map {
            let extent =
                Extent { file: (Device::from_kernel(1), 1), range: bytes(pages), state: *state };
            allocation.map(&extent, Nanos(2));
        }
        allocation.write(0..100 * PAGE, Nanos(3));
        let pages = |set: Ranges| Vec::from_iter(set.iter().map(|r| r.start / PAGE..r.end / PAGE));
        let (written, unwritten) = allocation.at_start(100 * PAGE).unwrap();
        format!("{:?} {:?}", pages(written), pages(unwritten))
    }

    #[test]
    fn writes_that_came_before_the_map_are_taken_back() {
        assert_eq!(start(100, 10..20, &[(0..20, Data), (20..100, Unwritten)]), "[0..10] [10..100]");
        assert_eq!(
            start(25, 0..9, &[(0..9, Data), (9..75, Hole), (75..100, Data)]),
            "[75..100] []"
        );
        assert_eq!(start(90, 40..50, &[(0..100, Data)]), "[0..40, 50..100] []");
        assert_eq!(start(0, 0..9, &[(0..9, Delayed), (9..100, Hole)]), "[] []");
    }

    #[test]
    fn a_write_that_is_under_way_into_a_hole_is_no_reserved_extent() {
        let map = [(0..8, Data), (8..9, Unwritten), (9..75, Hole), (75..100, Data)];
        assert_eq!(start(25, 0..9, &map), "[75..100] []");
        assert_eq!(start(34, 0..9, &map), "[75..100] [0..9]");
    }

    #[test]
    fn a_map_counts_though_dirty_pages_were_told_before_it() {
        let (mut allocation, file) = (Allocation::new(None), (Device::from_kernel(1), 1));
        allocation.map(&Extent { file, range: 0..PAGE, state: Delayed }, Nanos(1));
        allocation.map(&Extent { file, range: PAGE..2 * PAGE, state: Unwritten }, Nanos(2));
        assert!(allocation.at_start(2 * PAGE).unwrap().1.contains(PAGE));
    }

    #[test]
    fn overwritten_data_stays_data() {
        assert_eq!(start(100, 0..100, &[(0..100, Data)]), "[0..100] []");
        assert_eq!(start(50, 40..50, &[(0..50, Data), (50..100, Hole)]), "[0..50] []");
        assert_eq!(start(100, 0..9, &[(0..50, Data), (50..100, Unwritten)]), "[0..50] [50..100]");
    }

    #[test]
    fn blocks_beyond_the_end_count_only_if_the_file_had_them_at_its_open() {
        let map = [(0..110, Data), (110..200, Unwritten)];
        assert_eq!(start(200, 100..110, &map), "[0..100] [100..200]");
        assert_eq!(start(100, 100..110, &map), "[0..100] []");
    }
}
