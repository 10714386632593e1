//! One plot's content, already reduced to its resolution.

use super::axis::Axis;
use std::ops::Range;

pub struct Panel {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
}

pub struct Series {
    pub label: String,
    /// Its place in the palette.
    pub colour: usize,
    pub marks: Marks,
}

pub enum Marks {
    /// A value for each equal stretch of the x axis, where there is one.
    Line(Vec<Option<f64>>),
    Dots(Raster),
}

/// Amounts over equal stretches of an axis.
#[derive(Clone)]
pub struct Bins(pub Vec<f64>);

impl Bins {
    /// Shares `amount` evenly among the stretches between two places, each from 0 to 1.
    pub fn spread(&mut self, places: Range<f64>, amount: f64) {
        let count = self.0.len();
        let (from, to) = (places.start * count as f64, places.end * count as f64);
        for at in covered(&places, count) {
            let inside = to.min(at as f64 + 1.0) - from.max(at as f64);
            self.0[at] += if to > from { amount * inside / (to - from) } else { amount };
        }
    }

    /// Makes each amount the mean of the last `window`.
    pub fn roll(&mut self, window: usize) {
        let mean = |at: usize| {
            let recent = &self.0[(at + 1).saturating_sub(window.max(1))..=at];
            recent.iter().sum::<f64>() / recent.len() as f64
        };
        self.0 = (0..self.0.len()).map(mean).collect();
    }
}

/// Counts on a grid, from the bottom row up.
pub struct Raster {
    pub columns: usize,
    pub rows: usize,
    pub counts: Vec<f32>,
}

impl Raster {
    pub fn new(columns: usize, rows: usize) -> Raster {
        Raster { columns, rows, counts: vec![0.0; columns * rows] }
    }

    /// Shares `count` among the cells of a box, whose sides are places from 0 to 1.
    pub fn fill(&mut self, x: Range<f64>, y: Range<f64>, count: u64) {
        let (columns, rows) = (covered(&x, self.columns), covered(&y, self.rows));
        let share = count as f32 / (columns.len() * rows.len()) as f32;
        for row in rows {
            let line = &mut self.counts[row * self.columns..][columns.clone()];
            line.iter_mut().for_each(|count| *count += share);
        }
    }
}

/// Which of `count` equal stretches the places touch.
fn covered(places: &Range<f64>, count: usize) -> Range<usize> {
    if places.end < 0.0 || places.start > 1.0 {
        return 0..0;
    }
    let at = |place: f64| ((place * count as f64) as usize).min(count - 1);
    at(places.start)..at(places.end.max(places.start)) + 1
}
