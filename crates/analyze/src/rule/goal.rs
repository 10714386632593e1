//! A rule as what a disk must achieve, for `predict --size-for`.

use super::{Comparison, Metric, Rule, RuleError};
use crate::{Measure, Op};
use iotape_model::Nanos;

impl Rule {
    /// Reads a goal. Nobody wants slower storage, so a time's limit is always the most that it may
    /// be and a rate's the least: the alert `fsync p99 > 5ms` and the wish `fsync p99 < 5ms` are one.
    pub fn goal(text: &str) -> Result<Rule, RuleError> {
        let mut rule = Rule::gate(text)?;
        if matches!(rule.metric, Metric::Count | Metric::Errors | Metric::Bytes) {
            let problem = "is the same on any disk; use a percentile, max, mean, time, duration, \
                           throughput or iops";
            return Err(RuleError::at_metric(text, problem));
        }
        rule.comparison = match (rule.comparison, rule.metric.is_time()) {
            (Comparison::Below, true) => Comparison::AtLeast,
            (Comparison::AtMost, true) => Comparison::Above,
            (Comparison::Above, false) => Comparison::AtMost,
            (Comparison::AtLeast, false) => Comparison::Below,
            (comparison, _) => comparison,
        };
        Ok(rule)
    }

    /// Whether it is about this op, on the paths that it matches.
    #[inline]
    pub fn covers_op(&self, op: Op) -> bool {
        self.ops.contains(&op)
    }

    /// Its measure for the calls that it covers in a run of this `length`, if there are any.
    pub fn value(&self, calls: &Measure, length: Nanos) -> Option<f64> {
        self.metric.of(calls, length).filter(|_| calls.count > 0 || self.metric == Metric::Duration)
    }

    /// Whether a value meets it as a goal; `before` is what a change is counted from.
    pub fn is_met(&self, before: f64, value: f64) -> bool {
        !self.is_broken(before, value)
    }

    /// A value with the measure's name and unit, such as `p99 4.10 ms`.
    pub fn show(&self, value: f64) -> String {
        format!("{} {}", self.metric, self.metric.show(value))
    }

    /// A value as JSON has it: times are in seconds.
    pub fn export(&self, value: f64) -> f64 {
        self.metric.export(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_and_its_opposite_are_one_goal() {
        for (rule, good, bad) in [
            ("fsync p99 > 5ms", 4e6, 6e6),
            ("fsync p99 < 5ms", 4e6, 6e6),
            ("duration > +50%", 140.0, 160.0),
            ("read iops < 100", 110.0, 90.0),
            ("read iops >= 100", 100.0, 90.0),
        ] {
            let goal = Rule::goal(rule).unwrap();
            assert!(goal.is_met(100.0, good) && !goal.is_met(100.0, bad), "{rule}");
        }
        let error = Rule::goal("read count > 5").unwrap_err().to_string();
        assert!(error.ends_with("read count > 5\n         ^^^^^"), "{error}");
    }
}
