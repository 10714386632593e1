//! Sets of a file's pages.

use std::collections::BTreeMap;
use std::ops::Range;

pub use iotape_model::PAGE;

/// Every page of a file.
pub const ALL: Range<u64> = 0..u64::MAX / PAGE;
/// The pages of one word of a bitmap.
pub const WORD: u64 = 64;

/// The pages that hold some bytes.
#[inline]
pub fn pages_of(offset: u64, bytes: u64) -> Range<u64> {
    let first = (offset / PAGE).min(ALL.end);
    first..if bytes == 0 { first } else { offset.saturating_add(bytes).div_ceil(PAGE).min(ALL.end) }
}

#[inline]
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The words that hold some pages.
#[inline]
pub fn words(pages: &Range<u64>) -> Range<u64> {
    if pages.is_empty() { 0..0 } else { pages.start / WORD..pages.end.div_ceil(WORD) }
}

/// The bits of one of those words that stand for the pages.
#[inline]
pub fn mask(word: u64, pages: &Range<u64>) -> u64 {
    let below = pages.start.saturating_sub(word * WORD);
    let above = ((word + 1) * WORD).saturating_sub(pages.end);
    u64::MAX << below & u64::MAX >> above
}

/// A sparse bitmap. Adding takes time for each word of the range, and the rest only for the words
/// that are in the set.
#[derive(Clone, Debug, Default)]
pub struct PageSet(BTreeMap<u64, u64>);

impl PageSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds pages, and gives the number that are new.
    #[inline]
    pub fn insert(&mut self, pages: &Range<u64>) -> u64 {
        let add = |word| {
            let (bits, added) = (self.0.entry(word).or_default(), mask(word, pages));
            u64::from((added & !std::mem::replace(bits, *bits | added)).count_ones())
        };
        words(pages).map(add).sum()
    }

    #[inline]
    pub fn has_any(&self, pages: &Range<u64>) -> bool {
        self.0.range(words(pages)).any(|(&word, bits)| bits & mask(word, pages) != 0)
    }

    /// The first of the pages that is not in the set.
    pub fn first_absent(&self, pages: &Range<u64>) -> Option<u64> {
        words(pages).find_map(|word| {
            let absent = !self.0.get(&word).unwrap_or(&0) & mask(word, pages);
            (absent != 0).then(|| word * WORD + u64::from(absent.trailing_zeros()))
        })
    }

    /// Removes and gives the first run among `pages`, or its first `most` pages.
    pub fn take_run(&mut self, pages: &Range<u64>, most: u64) -> Option<Range<u64>> {
        let start = self.0.range(words(pages)).find_map(|(&word, bits)| {
            let present = bits & mask(word, pages);
            (present != 0).then(|| word * WORD + u64::from(present.trailing_zeros()))
        })?;
        let longest = start..pages.end.min(start + most);
        let run = start..self.first_absent(&longest).unwrap_or(longest.end);
        self.remove(&run);
        Some(run)
    }

    /// Removes pages, and gives the number that were there.
    pub fn remove(&mut self, pages: &Range<u64>) -> u64 {
        let mut removed = 0;
        let emptied = self.0.extract_if(words(pages), |&word, bits| {
            removed += u64::from((*bits & mask(word, pages)).count_ones());
            *bits &= !mask(word, pages);
            *bits == 0
        });
        emptied.for_each(drop);
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut plain) = (PageSet::default(), BTreeSet::new());
        for _ in 0..3000 {
            let start = random.u64(..400);
            let pages = start..start + (random.u64(..200) >> random.u32(..6));
            let present = plain.range(pages.clone()).count() as u64;
            assert_eq!(set.has_any(&pages), present > 0);
            assert_eq!(set.first_absent(&pages), pages.clone().find(|page| !plain.contains(page)));
            match random.u8(..4) {
                0 => {
                    assert_eq!(set.remove(&pages), present);
                    plain.retain(|page| !pages.contains(page));
                }
                1 => {
                    let from = pages.clone().skip_while(|page| !plain.contains(page));
                    let run = Vec::from_iter(from.take_while(|page| plain.contains(page)).take(70));
                    assert_eq!(Vec::from_iter(set.take_run(&pages, 70).unwrap_or_default()), run);
                    plain.retain(|page| !run.contains(page));
                }
                _ => {
                    assert_eq!(set.insert(&pages), pages.end - pages.start - present);
                    plain.extend(pages);
                }
            }
        }
        assert_eq!(set.remove(&ALL), plain.len() as u64);
        assert!(set.is_empty());
    }
}
