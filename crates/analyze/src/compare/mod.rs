//! Two traces side by side, for each op and file on storage.

mod align;
mod profile;

pub use profile::{Profile, Profiler};

use crate::rule::Metric;
use crate::{Measure, Op, Rule};
use iotape_model::{Bytes, Nanos};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// What changed from trace A to trace B. Each pair has A first; lists have the largest change first.
#[derive(Debug)]
pub struct Comparison {
    /// The length of each trace.
    pub duration: [Nanos; 2],
    /// All calls on storage. Block requests are left out, being the effect of calls.
    pub total: [Measure; 2],
    /// A row for each op; block requests have one for each device too.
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
    /// leading `.` for each trace's own working folder.
    pub path: Option<Bytes>,
    /// The totals in A and in B.
    pub sides: [Measure; 2],
}

/// What became of a rule.
#[derive(Debug)]
pub struct Verdict {
    /// The rule as it was written.
    pub rule: String,
    /// Whether it is true, and so broken; absent if a trace lacks its figure.
    pub broken: Option<bool>,
    /// How many calls of the two traces came under it.
    pub calls: u64,
    /// Its figure in A and in B; a time is in seconds.
    pub values: [Option<f64>; 2],
    /// The figures as a sentence.
    pub message: String,
}

impl Comparison {
    /// Compares two traces, and checks `rules` against them.
    pub fn new(a: Profile, b: Profile, rules: &[Rule]) -> Comparison {
        let profiles = [a, b];
        let verdicts = rules.iter().map(|rule| Verdict::of(rule, &profiles)).collect();
        let duration = profiles.each_ref().map(|profile| profile.duration);
        let renamed = align::common_names(&profiles);
        let mut total: [Measure; 2] = Default::default();
        let (mut ops, mut files) = (Changes::default(), Changes::default());
        for (side, profile) in profiles.into_iter().enumerate() {
            for file in profile.files {
                let path = renamed[side].get(&file.path).unwrap_or(&file.path);
                let device = (file.is_device && profile.has_calls).then(|| path.clone());
                for (op, measure) in &file.ops {
                    if device.is_none() {
                        total[side].merge(measure);
                    }
                    ops.0.entry((*op, device.clone())).or_default()[side].merge(measure);
                    files.0.entry((*op, Some(path.clone()))).or_default()[side].merge(measure);
                }
            }
        }
        Comparison { duration, total, ops: ops.sorted(), files: files.sorted(), verdicts }
    }
}

#[derive(Default)]
struct Changes(BTreeMap<(Op, Option<Bytes>), [Measure; 2]>);

impl Changes {
    fn sorted(self) -> Vec<Change> {
        let changes = self.0.into_iter().map(|((op, path), sides)| Change { op, path, sides });
        let mut changes: Vec<Change> = changes.collect();
        changes.sort_by_key(|Change { sides: [a, b], .. }| {
            let time = a.time().0.abs_diff(b.time().0);
            Reverse((time, a.count.abs_diff(b.count), a.bytes.abs_diff(b.bytes)))
        });
        changes
    }
}

impl Verdict {
    fn of(rule: &Rule, profiles: &[Profile; 2]) -> Verdict {
        let metric = rule.metric;
        let sums = profiles.each_ref().map(|profile| profile.sum(rule));
        let values = [0, 1].map(|side| metric.of(&sums[side], profiles[side].duration));
        let before = values[0].or((!rule.is_change()).then_some(0.0));
        let broken = match before.zip(values[1]) {
            Some((before, after)) => Some(rule.is_broken(before, after)),
            // Calls that B does not make are not slow.
            None if metric != Metric::Duration && sums[1].count == 0 => Some(false),
            None => None,
        };
        let [a, b] = values.map(|value| value.map_or("nothing".into(), |value| metric.show(value)));
        let mut message = format!("{metric} went from {a} to {b}");
        if let [Some(a), Some(b)] = values {
            message += &format!(" ({})", change(a, b));
        }
        Verdict {
            rule: rule.to_string(),
            broken,
            calls: sums[0].count + sums[1].count,
            values: values.map(|value| value.map(|value| metric.export(value))),
            message,
        }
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
