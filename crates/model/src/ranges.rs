//! Sets of a file's bytes.

use std::collections::BTreeMap;
use std::ops::Range;

/// The unit in which files are cached and allocated, as far as a trace tells.
pub const PAGE: u64 = 4096;

/// The whole pages that hold `range`.
#[inline]
pub fn pages_of(range: Range<u64>) -> Range<u64> {
    if range.is_empty() {
        return 0..0;
    }
    range.start / PAGE * PAGE..range.end.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
}

/// A set of bytes, kept as ranges that neither overlap nor touch. One range needs no allocation.
#[derive(Clone, Debug)]
pub struct Ranges(Form);

#[derive(Clone, Debug)]
#[expect(clippy::box_collection, reason = "every file has several sets, and most have one range")]
enum Form {
    /// It may be empty.
    One(Range<u64>),
    /// Each range's end, by its start.
    Many(Box<BTreeMap<u64, u64>>),
}

impl Ranges {
    /// Adds the bytes of `range`.
    #[inline]
    pub fn insert(&mut self, range: Range<u64>) {
        match &mut self.0 {
            _ if range.is_empty() => {}
            Form::One(one) if one.is_empty() => *one = range,
            Form::One(one) if range.start <= one.end && one.start <= range.end => {
                *one = one.start.min(range.start)..one.end.max(range.end);
            }
            _ => self.insert_among_many(range),
        }
    }

    fn insert_among_many(&mut self, Range { mut start, mut end }: Range<u64>) {
        let many = self.many();
        while let Some((&from, &to)) =
            many.range(..=end).next_back().filter(|(_, to)| **to >= start)
        {
            if from <= start && end <= to {
                return;
            }
            many.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        match many.is_empty() {
            true => self.0 = Form::One(start..end),
            false => _ = many.insert(start, end),
        }
    }

    /// Takes out the bytes of `range`.
    pub fn remove(&mut self, range: Range<u64>) {
        match &mut self.0 {
            _ if range.is_empty() => {}
            Form::One(one) if range.start <= one.start => one.start = one.start.max(range.end),
            Form::One(one) if range.end >= one.end => one.end = one.end.min(range.start),
            _ => {
                let many = self.many();
                while let Some((&from, &to)) =
                    many.range(..range.end).next_back().filter(|(_, to)| **to > range.start)
                {
                    many.remove(&from);
                    many.extend((from < range.start).then_some((from, range.start)));
                    many.extend((range.end < to).then_some((range.end, to)));
                }
            }
        }
    }

    fn many(&mut self) -> &mut BTreeMap<u64, u64> {
        if let Form::One(_) = self.0 {
            self.0 = Form::Many(Box::new(self.iter().map(|one| (one.start, one.end)).collect()));
        }
        match &mut self.0 {
            Form::Many(many) => many,
            Form::One(_) => unreachable!("the form was just changed"),
        }
    }

    /// If there are more than `most` ranges, joins the half of them that have the smallest gaps.
    #[inline]
    pub fn limit(&mut self, most: usize) {
        if matches!(&self.0, Form::Many(many) if many.len() > most) {
            self.halve();
        }
    }

    fn halve(&mut self) {
        let pairs = self.iter().zip(self.iter().skip(1));
        let mut gaps = Vec::from_iter(pairs.map(|(before, after)| before.end..after.start));
        gaps.sort_by_key(|gap| gap.end - gap.start);
        gaps.truncate(gaps.len().div_ceil(2));
        self.extend(gaps);
    }

    /// The ranges, in order.
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.within(0..u64::MAX)
    }

    /// The parts of `range` that are in the set, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (one, many) = match &self.0 {
            Form::One(one) => (Some(one.clone()), None),
            Form::Many(many) => {
                let first = many.range(..=range.start).next_back().map_or(0, |(&from, _)| from);
                (None, Some(many.range(first..range.end.max(first)).map(|(&from, &to)| from..to)))
            }
        };
        let all = one.into_iter().chain(many.into_iter().flatten());
        all.map(move |part| part.start.max(range.start)..part.end.min(range.end))
            .filter(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let mut from = range.start;
        let parts = self.within(range.clone()).chain(std::iter::once(range.end..range.end));
        parts
            .map(move |part| std::mem::replace(&mut from, part.end)..part.start)
            .filter(|gap| !gap.is_empty())
    }

    /// Whether the byte at `offset` is in the set.
    pub fn contains(&self, offset: u64) -> bool {
        self.overlaps(offset..offset.saturating_add(1))
    }

    /// Whether any byte of `range` is in the set.
    #[inline]
    pub fn overlaps(&self, range: Range<u64>) -> bool {
        let last = self.last_before(range.end);
        last.start.max(range.start) < last.end.min(range.end)
    }

    /// Whether every byte of `range` is in the set.
    #[inline]
    pub fn covers(&self, range: Range<u64>) -> bool {
        let last = self.last_before(range.end);
        range.is_empty() || last.start <= range.start && range.end <= last.end
    }

    /// The last range that starts before `end`, or else one that holds no byte before it.
    #[inline]
    fn last_before(&self, end: u64) -> Range<u64> {
        match &self.0 {
            Form::One(one) => one.clone(),
            Form::Many(many) => many.range(..end).next_back().map_or(0..0, |(&from, &to)| from..to),
        }
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// How many bytes it has.
    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }
}

/// The first `bytes` of some ranges.
pub fn first_bytes(
    ranges: impl Iterator<Item = Range<u64>>,
    mut bytes: u64,
) -> impl Iterator<Item = Range<u64>> {
    ranges.map_while(move |range| {
        let taken = bytes.min(range.end - range.start);
        bytes -= taken;
        (taken > 0).then(|| range.start..range.start + taken)
    })
}

impl Default for Ranges {
    fn default() -> Ranges {
        Ranges::from(0..0)
    }
}

impl From<Range<u64>> for Ranges {
    fn from(range: Range<u64>) -> Ranges {
        Ranges(Form::One(range))
    }
}

impl Extend<Range<u64>> for Ranges {
    fn extend<I: IntoIterator<Item = Range<u64>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Ranges {
        let mut set = Ranges::default();
        set.extend(ranges);
        set
    }
}

impl PartialEq for Ranges {
    fn eq(&self, other: &Ranges) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Ranges {}

#[cfg(test)]
mod tests {
    use super::*;

    fn bits(ranges: impl IntoIterator<Item = Range<u64>>) -> u64 {
        ranges.into_iter().flatten().map(|bit| 1 << bit).sum()
    }

    #[test]
    fn a_set_agrees_with_a_bitmap_after_any_three_changes() {
        let all = Vec::from_iter((0..6).flat_map(|from| (0..6).map(move |to| from..to)));
        let changes = || all.iter().flat_map(|range| [(true, range), (false, range)]);
        for (first, second) in all.iter().flat_map(|one| changes().map(move |two| (one, two))) {
            for third in changes() {
                let (mut set, mut bitmap) = (Ranges::from(first.clone()), bits([first.clone()]));
                for (adds, range) in [second, third] {
                    if adds {
                        set.insert(range.clone());
                        bitmap |= bits([range.clone()]);
                    } else {
                        set.remove(range.clone());
                        bitmap &= !bits([range.clone()]);
                    }
                }
                assert_eq!(bits(set.iter()), bitmap);
                assert_eq!(set.iter().count() as u32, (bitmap & !(bitmap << 1)).count_ones());
                assert_eq!(bits(set.within(1..4)), bitmap & 0b1110);
                assert_eq!(bits(set.gaps(2..5)), !bitmap & 0b11100);
            }
        }
    }

    #[test]
    fn the_nearest_ranges_are_joined_first() {
        let mut set = Ranges::from_iter([0..3, 100..101, 104..105, 500..501, 900..901]);
        set.limit(5);
        assert_eq!(set.bytes(), 7);
        set.limit(4);
        assert_eq!(Vec::from_iter(set.iter()), [0..105, 500..501, 900..901]);
    }
}
