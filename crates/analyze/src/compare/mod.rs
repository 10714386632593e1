//! Two traces side by side, for each op and file on storage.

mod align;
mod profile;
mod totals;
mod verdict;

pub use profile::{Profile, Profiler};
pub use totals::{Total, Unit};
pub use verdict::Verdict;

use crate::{Measure, Op, Rule};
use foldhash::HashMap;
use iotape_model::{Bytes, Nanos};
use std::cmp::Reverse;

/// What the two traces are called.
pub const SIDES: [&str; 2] = ["A", "B"];

/// What changed from trace A to trace B. Each pair has A first; lists have the largest change first.
#[derive(Debug)]
pub struct Comparison {
    /// The main figures.
    pub totals: Vec<Total>,
    /// All calls on storage; in a trace that has only block requests, those.
    pub total: [Measure; 2],
    /// A row for each op; block requests beside calls have one for each device too.
    pub ops: Vec<Change>,
    /// A row for each op and file.
    pub files: Vec<Change>,
    /// What became of each rule, in the order given.
    pub verdicts: Vec<Verdict>,
}

/// One op in both traces.
#[derive(Debug)]
pub struct Change {
    /// The op.
    pub op: Op,
    /// The file or device. A `*` stands for the part of temporary names that differs, and a
    /// leading `.` for each trace's own working directory.
    pub path: Option<Bytes>,
    /// The totals in A and in B.
    pub sides: [Measure; 2],
    /// The trace that could not have shown it, if one could not. Such a row is no change, and comes last.
    pub untraced: Option<usize>,
}

impl Comparison {
    /// Compares two traces, and checks `rules` against them.
    pub fn new(a: Profile, b: Profile, rules: &[Rule]) -> Comparison {
        let profiles = [a, b];
        let renamed = align::common_names(&profiles);
        let has_calls = profiles.iter().any(|profile| profile.has_calls);
        let (mut ops, mut files) = (Changes::default(), Changes::default());
        for (side, profile) in profiles.iter().enumerate() {
            for file in &profile.files {
                let path = renamed[side].get(&file.path).unwrap_or(&file.path);
                let device = (file.is_device() && has_calls).then(|| path.clone());
                // Two block traces are compared op by op, whichever devices they are of.
                let is_pooled = file.is_device() && !has_calls;
                for (op, measure) in &file.ops {
                    let untraced = (!profiles[1 - side].traces(*op, file)).then_some(1 - side);
                    files.add((*op, Some(path.clone())), side, measure, untraced);
                    if !(is_pooled && profile.is_stacked(file)) {
                        ops.add(
                            (*op, device.clone()),
                            side,
                            measure,
                            untraced.filter(|_| !is_pooled),
                        );
                    }
                }
            }
        }
        let total = |profile: &Profile| match profile.is_block_only() {
            true => totals::requests(profile, Op::ALL),
            false => profile.calls.clone(),
        };
        Comparison {
            totals: totals::list(&profiles),
            total: profiles.each_ref().map(total),
            ops: ops.sorted(),
            files: files.sorted(),
            verdicts: rules.iter().map(|rule| Verdict::of(rule, &profiles)).collect(),
        }
    }
}

impl Change {
    /// Each trace's totals, unless it could not have shown them.
    pub fn traced_sides(&self) -> [Option<&Measure>; 2] {
        [0, 1].map(|side| (self.untraced != Some(side)).then_some(&self.sides[side]))
    }

    /// `not traced in B`, if that is so.
    pub fn untraced_remark(&self) -> Option<String> {
        self.untraced.map(|side| format!("not traced in {}", SIDES[side]))
    }

    /// The sum of the rows that both traces could show.
    pub fn sum(changes: &[Change]) -> [Measure; 2] {
        let mut sum: [Measure; 2] = Default::default();
        for change in changes.iter().filter(|change| change.untraced.is_none()) {
            sum.iter_mut().zip(&change.sides).for_each(|(sum, side)| sum.merge(side));
        }
        sum
    }
}

#[derive(Default)]
struct Changes {
    rows: Vec<Change>,
    places: HashMap<(Op, Option<Bytes>), usize>,
}

impl Changes {
    fn add(
        &mut self,
        key: (Op, Option<Bytes>),
        side: usize,
        measure: &Measure,
        untraced: Option<usize>,
    ) {
        let at = *self.places.entry(key).or_insert_with_key(|(op, path)| {
            self.rows.push(Change {
                op: *op,
                path: path.clone(),
                sides: Default::default(),
                untraced,
            });
            self.rows.len() - 1
        });
        self.rows[at].sides[side].merge(measure);
    }

    fn sorted(self) -> Vec<Change> {
        let mut changes = self.rows;
        drop(self.places);
        changes.sort_by_cached_key(|Change { op, path, sides: [a, b], untraced }| {
            let time = a.time().0.abs_diff(b.time().0);
            let size = (time, a.count.abs_diff(b.count), a.bytes.abs_diff(b.bytes));
            (untraced.is_some(), Reverse(size), *op, path.clone())
        });
        changes
    }
}

impl Measure {
    /// Their summed time, unless there are calls and none has a duration.
    pub fn known_time(&self) -> Option<Nanos> {
        (self.count == 0 || self.latency.count() > 0).then(|| self.time())
    }
}

/// The change from `a` to `b` in a few characters: `+12%`, `x31`, `new`, `gone` or `=`.
pub fn change(a: f64, b: f64) -> String {
    let percent = (b / a - 1.0) * 100.0;
    match percent.abs() {
        _ if a == b => "=".into(),
        _ if a == 0.0 => "new".into(),
        _ if b == 0.0 => "gone".into(),
        ..10.0 | 99.5..100.0 => format!("{percent:+.1}%"),
        ..900.0 => format!("{percent:+.0}%"),
        _ => format!("x{:.0}", b / a),
    }
}
