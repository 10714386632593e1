//! Any number of samples in bounded memory: one by one while they are few, and then in bins.
//!
//! Binning drops nothing. Each [`Table`] counts every sample, and keeps apart only what its views
//! need, so all tables of a [`Layer`] have the same totals.

mod reach;
mod row;
mod table;
mod workers;

pub use row::{Cell, Row};
pub use table::{Detail, Layout, Table};

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use workers::Workers;

/// How many samples go to the tables at a time.
const BATCH: usize = 8192;

/// Takes the samples of one kind: calls, block requests, or traffic.
pub struct Binner {
    layouts: &'static [Layout],
    share: usize,
    /// The samples that are in no table yet, and how many those may be.
    held: Vec<Row>,
    held_limit: usize,
    workers: Option<Workers>,
    slowest: BinaryHeap<Reverse<Row>>,
    slowest_limit: usize,
}

/// What a [`Binner`] kept.
pub struct Layer {
    /// Every sample, or only the slowest if there are tables; in the order of their starts.
    pub samples: Vec<Row>,
    /// The bins, if the samples were too many.
    pub tables: Vec<Table>,
}

impl Binner {
    /// Keeps up to `exact` samples, or else the `slowest` and a table of each layout.
    /// All limits are divided by `share`.
    pub fn new(layouts: &'static [Layout], exact: usize, slowest: usize, share: usize) -> Binner {
        Binner {
            layouts,
            share,
            held: Vec::new(),
            held_limit: exact / share,
            workers: None,
            slowest: BinaryHeap::new(),
            slowest_limit: slowest.div_ceil(share),
        }
    }

    #[inline]
    pub fn add(&mut self, sample: Row) {
        self.held.push(sample);
        if self.held.len() > self.held_limit {
            self.bin_held();
        }
    }

    #[inline(never)]
    fn bin_held(&mut self) {
        self.held_limit = BATCH - 1;
        let batch = std::mem::replace(&mut self.held, Vec::with_capacity(BATCH));
        for &sample in &batch {
            if self.slowest.len() < self.slowest_limit {
                self.slowest.push(Reverse(sample));
            } else if let Some(mut least) = self.slowest.peek_mut()
                && sample.duration > least.0.duration
            {
                least.0 = sample;
            }
        }
        self.workers.get_or_insert_with(|| Workers::start(self.layouts, self.share)).send(batch);
    }

    /// Moves every sample to a new place, which is given by its old one.
    pub fn renumber(&mut self, places: &Arc<[u32]>) {
        let moved = |sample: Row| Row { place: places[sample.place as usize], ..sample };
        self.held.iter_mut().for_each(|sample| *sample = moved(*sample));
        self.slowest = self.slowest.drain().map(|sample| Reverse(moved(sample.0))).collect();
        self.workers.iter().for_each(|workers| workers.renumber(places));
    }

    pub fn finish(mut self) -> Layer {
        if self.workers.is_some() {
            self.bin_held();
            self.held = self.slowest.into_iter().map(|sample| sample.0).collect();
        }
        self.held.sort_by_key(|sample| sample.start);
        Layer { samples: self.held, tables: self.workers.map_or(Vec::new(), Workers::finish) }
    }
}

impl Layer {
    /// The cells of the table of that name; without tables, a cell for each sample.
    pub fn cells(&self, name: &str) -> impl Iterator<Item = Cell> {
        let table = self.tables.iter().find(|table| table.layout.name == name);
        let samples = if table.is_some() { &[][..] } else { &self.samples };
        let cells = table.map_or(&[][..], |table| &table.cells);
        cells.iter().copied().chain(samples.iter().map(Cell::from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn layout(name: &'static str, detail: Detail) -> Layout {
        Layout { name, place: true, actor: false, op: false, detail, bits: 12, budget: 500 }
    }
    const LAYOUTS: &[Layout] = &[
        layout("plain", Detail::None),
        layout("offsets", Detail::Offset),
        layout("latency", Detail::Latency),
        layout("shape", Detail::Shape),
    ];

    fn samples(count: u64, largest: u64) -> Vec<Row> {
        let mut random = fastrand::Rng::with_seed(count);
        let sample = |at: u64| Row {
            start: at * 1000 + random.u64(..5000),
            duration: random.u64(..1 << 20),
            place: random.u32(..40),
            bytes: random.u64(..1 << 16),
            offset: random.bool().then(|| random.u64(..=largest)),
            ..Row::default()
        };
        (0..count).map(sample).collect()
    }

    fn layer(samples: &[Row]) -> Layer {
        let mut binner = Binner::new(LAYOUTS, 1000, 10, 1);
        samples.iter().for_each(|sample| binner.add(*sample));
        binner.finish()
    }

    #[test]
    fn few_samples_are_kept_one_by_one() {
        let layer = layer(&samples(1000, 1 << 30));
        assert_eq!((layer.samples.len(), layer.tables.len()), (1000, 0));
    }

    #[test]
    fn bins_are_bounded_and_keep_each_files_totals_and_the_slowest() {
        for largest in [1 << 30, u64::MAX] {
            let mut samples = samples(50_000, largest);
            let layer = layer(&samples);
            let totals = |cells: &mut dyn Iterator<Item = Cell>| {
                cells.fold([[0; 3]; 40], |mut totals, cell| {
                    let [count, bytes, time] = totals[cell.place as usize];
                    totals[cell.place as usize] =
                        [count + cell.count, bytes + cell.bytes, time + cell.duration];
                    totals
                })
            };
            for Layout { name, .. } in LAYOUTS {
                assert!(layer.cells(name).count() <= 500 + 40, "{name}");
                let expected = totals(&mut samples.iter().map(Cell::from));
                assert_eq!(totals(&mut layer.cells(name)), expected, "{name}");
            }
            samples.sort_by_key(|sample| Reverse(sample.duration));
            assert!(samples[..10].iter().all(|sample| layer.samples.contains(sample)));
        }
    }

    #[test]
    fn a_busy_file_keeps_its_detail_among_idle_ones() {
        let mut samples = samples(40_000, 1 << 30);
        for (at, sample) in (0..).zip(&mut samples) {
            sample.place = if at % 2 == 0 { 0 } else { 1 + at % 4000 };
        }
        let layer = layer(&samples);
        assert!(layer.cells("offsets").filter(|cell| cell.place == 0).count() > 125);
    }

    #[test]
    fn extreme_numbers_do_not_overflow() {
        let edges = [0, u64::MAX, 1, u64::MAX / 2];
        let sample = |at: usize| Row {
            start: edges[at % 4],
            duration: edges[at / 4 % 4],
            bytes: edges[at / 16 % 4],
            offset: Some(edges[at / 64 % 4]),
            ..Row::default()
        };
        let layer = layer(&(0..3000).map(sample).collect::<Vec<_>>());
        assert_eq!(layer.cells("offsets").map(|cell| cell.count).sum::<u64>(), 3000);
    }
}
