//! Judging a rule against two traces. A gate that cannot see must not pass.

use super::profile::{File, Profile};
use super::{SIDES, change};
use crate::rule::Metric;
use crate::{Measure, Op, Rule};
use iotape_model::BlindSpot;

/// What became of a rule.
#[derive(Debug)]
pub struct Verdict {
    /// The rule as it was written.
    pub rule: String,
    /// Whether it is true, and so broken; absent if it cannot be judged.
    pub broken: Option<bool>,
    /// How many calls of the two traces came under it.
    pub calls: u64,
    /// Its figure in A and in B; a time is in seconds.
    pub values: [Option<f64>; 2],
    /// The figures as a sentence, and why it cannot be judged if that is so.
    pub message: String,
}

impl Verdict {
    pub(super) fn of(rule: &Rule, profiles: &[Profile; 2]) -> Verdict {
        let metric = rule.metric;
        let case = Case::new(rule, profiles);
        let [a, b] =
            case.values.map(|value| value.map_or("nothing".into(), |value| metric.show(value)));
        let mut message = format!("{metric} went from {a} to {b}");
        if let [Some(a), Some(b)] = case.values {
            message += &format!(" ({})", change(a, b));
        }
        let judgement = case.judge();
        if let Err(reason) = &judgement {
            message += &format!(", but {reason}");
        }
        Verdict {
            rule: rule.to_string(),
            broken: judgement.ok(),
            calls: case.sums[0].count + case.sums[1].count,
            values: case.values.map(|value| value.map(|value| metric.export(value))),
            message,
        }
    }
}

/// A rule, and its figure in each trace.
struct Case<'a> {
    rule: &'a Rule,
    profiles: &'a [Profile; 2],
    sums: [Measure; 2],
    values: [Option<f64>; 2],
}

impl<'a> Case<'a> {
    fn new(rule: &'a Rule, profiles: &'a [Profile; 2]) -> Case<'a> {
        let sums = profiles.each_ref().map(|profile| {
            let mut sum = Measure::default();
            covered(rule, profile, profiles).for_each(|(_, _, measure)| sum.merge(measure));
            sum
        });
        let values = [0, 1].map(|side| rule.metric.of(&sums[side], profiles[side].health.duration));
        Case { rule, profiles, sums, values }
    }

    /// The traces that the verdict rests on: B, and for a change A too.
    fn sides(&self) -> std::ops::Range<usize> {
        usize::from(!self.rule.is_change())..2
    }

    /// Whether the rule is broken, or why that is not known.
    fn judge(&self) -> Result<bool, String> {
        let Case { rule, sums, values, .. } = self;
        if rule.metric != Metric::Duration {
            self.check_coverage()?;
        }
        let before = if rule.is_change() { values[0] } else { Some(0.0) };
        let broken = match before.zip(values[1]) {
            Some((before, after)) => rule.is_broken(before, after),
            // Calls that B no longer makes are not slow.
            None if rule.metric.is_latency() && sums[1].count == 0 && sums[0].count > 0 => false,
            None => {
                let side = usize::from(values[1].is_none());
                let lacks_calls = rule.metric.is_latency() && sums[side].count == 0;
                let lack = if lacks_calls { "such calls" } else { "times for it" };
                return Err(format!("{} has no {lack}", SIDES[side]));
            }
        };
        // What a trace lacks can only add to a sum, so a breach may hold in spite of it. A trace
        // that is cut off is of another run than the rule means, and is never judged.
        let only_worsens = |side: usize| {
            rule.metric.only_grows()
                && rule.is_ceiling() == (side == 1)
                && !self.profiles[side].health.damage.truncated
        };
        let mut doubted = self.sides().filter(|&side| !(broken && only_worsens(side)));
        doubted.find_map(|side| self.gap(side)).map_or(Ok(broken), Err)
    }

    /// Refuses a rule on something that the traces could not have shown.
    fn check_coverage(&self) -> Result<(), String> {
        let Case { rule, profiles, .. } = *self;
        let mut files = profiles.iter().flat_map(|profile| &profile.files);
        if !files.any(|file| rule.matches_path(&file.path)) {
            let subject = if rule.has_glob() { "a path that matches" } else { "I/O on storage" };
            return Err(format!("neither trace has {subject}"));
        }
        for side in self.sides() {
            let (profile, other) = (&profiles[side], &profiles[1 - side]);
            let has_devices =
                profile.devices().next().is_some() || !profile.header.devices.is_empty();
            // A rule that names no device takes whichever each run used.
            let misses = |(op, file, _): (Op, &File, _)| match file.is_device() && !rule.has_glob()
            {
                true => {
                    !has_devices
                        || profile.is_block_only() != other.is_block_only()
                            && !rule.is_for_devices()
                }
                false => !profile.traces(op, file),
            };
            let is_untraced = covered(rule, other, profiles).any(misses)
                || rule.is_for_devices() && !has_devices
                || rule.is_for_faults() && !profile.traces_faults()
                || !rule.can_cover_requests() && profile.is_block_only();
            if is_untraced {
                return Err(format!("what it is about was not traced in {}", SIDES[side]));
            }
        }
        Ok(())
    }

    /// What one trace is known to lack.
    fn gap(&self, side: usize) -> Option<String> {
        let (health, other) = (&self.profiles[side].health, &self.profiles[1 - side].health);
        if health.is_incomplete() {
            let lack = if health.damage.truncated { "is cut off" } else { "lacks events" };
            return Some(format!("{} {lack}", SIDES[side]));
        }
        // I/O that moved out of the tracer's sight would look like an improvement.
        // No call shows I/O through a mapping in any trace, so that blind spot hides none.
        let is_new =
            |spot: &&BlindSpot| **spot != BlindSpot::Mapping && !other.blind_spots.contains(spot);
        let spot = health.blind_spots.iter().find(is_new)?;
        (side == 1 && self.rule.metric != Metric::Duration)
            .then(|| format!("B has a blind spot that A has not ({})", spot.id()))
    }
}

/// The rows of a trace that `rule` covers. Beside calls, block requests count only if it names a
/// device, and page faults only if both traces record them.
fn covered<'a>(
    rule: &Rule,
    profile: &'a Profile,
    both: &[Profile; 2],
) -> impl Iterator<Item = (Op, &'a File, &'a Measure)> {
    let with_faults = rule.is_for_faults() || both.iter().all(Profile::traces_faults);
    let unnamed_devices = !profile.has_calls || rule.is_for_devices();
    let counts = move |file: &&File| {
        !file.is_device() || rule.has_glob() || unnamed_devices && !profile.is_stacked(file)
    };
    let files = profile.files.iter().filter(counts);
    let rows =
        files.flat_map(|file| file.ops.iter().map(move |(op, measure)| (*op, file, measure)));
    rows.filter(move |(op, file, _)| {
        (with_faults || *op != Op::Fault) && rule.covers(*op, &file.path)
    })
}
