//! Reads a rule, and points at the word that is wrong.

use super::{Comparison, Limit, Metric, Rule};
use crate::Op;
use iotape_model::units::Size;
use iotape_model::{Glob, Nanos, escape};
use std::ops::Range;

const METRICS: &str = "p50, p99 or another percentile, max, mean, time, count, errors, bytes, \
                       throughput or iops";
const SIGNS: [char; 4] = ['<', '>', '=', '!'];

/// A rule that cannot be read. Its message shows the rule, with the bad word marked.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}\n    {rule}\n    {marks}")]
pub struct RuleError {
    problem: String,
    rule: String,
    marks: String,
}

struct Word<'a> {
    text: &'a str,
    place: Range<usize>,
    quoted: bool,
}

struct Parser<'a> {
    text: &'a str,
    /// Whether there are two traces, and so a change to speak of.
    comparing: bool,
}

impl Rule {
    /// Reads a rule about one interval.
    pub fn alert(text: &str) -> Result<Rule, RuleError> {
        Parser { text: text.trim(), comparing: false }.rule()
    }

    /// Reads a rule about two traces, whose limit may be a change.
    pub fn gate(text: &str) -> Result<Rule, RuleError> {
        Parser { text: text.trim(), comparing: true }.rule()
    }
}

impl RuleError {
    /// An error that marks the measure of a rule which could be read.
    pub(super) fn at_metric(text: &str, problem: &str) -> RuleError {
        let parser = Parser { text: text.trim(), comparing: true };
        let words = parser.words().unwrap_or_default();
        let before_sign =
            words.windows(2).find(|pair| !pair[1].quoted && pair[1].text.starts_with(SIGNS));
        before_sign.map_or_else(
            || parser.error(0..0, problem.into()),
            |pair| parser.bad(&pair[0], problem),
        )
    }
}

fn metric_named(word: &str) -> Option<Metric> {
    Some(match word {
        "max" => Metric::Percentile(100.0),
        "median" => Metric::Percentile(50.0),
        "p999" => Metric::Percentile(99.9),
        "mean" | "avg" => Metric::Mean,
        "time" => Metric::Time,
        "count" | "calls" => Metric::Count,
        "errors" | "error" => Metric::Errors,
        "bytes" => Metric::Bytes,
        "throughput" => Metric::Throughput,
        "iops" => Metric::Iops,
        "duration" => Metric::Duration,
        _ => Metric::Percentile(number(word.strip_prefix('p')?).filter(|&p| p <= 100.0)?),
    })
}

/// Plain digits only: `inf` and `NaN` would make a rule that never fires.
fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}

impl<'a> Parser<'a> {
    fn error(&self, place: Range<usize>, problem: String) -> RuleError {
        let width = |text: &str| escape(text.as_bytes()).to_string().chars().count();
        let indent = " ".repeat(width(&self.text[..place.start]));
        let marks = indent + &"^".repeat(width(&self.text[place]).max(1));
        RuleError { problem, rule: escape(self.text.as_bytes()).to_string(), marks }
    }

    fn bad(&self, word: &Word, problem: &str) -> RuleError {
        self.error(word.place.clone(), format!("'{}' {problem}", escape(word.text.as_bytes())))
    }

    fn words(&self) -> Result<Vec<Word<'a>>, RuleError> {
        let (mut words, mut rest) = (Vec::new(), self.text);
        while let Some(first) = rest.chars().next() {
            let start = self.text.len() - rest.len();
            let quoted = matches!(first, '"' | '\'');
            let length = if quoted {
                let unclosed = || self.error(start..start + 1, "this quote is not closed".into());
                rest[1..].find(first).ok_or_else(unclosed)? + 2
            } else if SIGNS.contains(&first) {
                rest.find(|c| !SIGNS.contains(&c)).unwrap_or(rest.len())
            } else {
                rest.find(|c: char| c.is_whitespace() || c == '<' || c == '>').unwrap_or(rest.len())
            };
            let text = if quoted { &rest[1..length - 1] } else { &rest[..length] };
            words.push(Word { text, place: start..start + length, quoted });
            rest = rest[length..].trim_start();
        }
        Ok(words)
    }

    fn rule(&self) -> Result<Rule, RuleError> {
        let words = self.words()?;
        let end = self.text.len()..self.text.len();
        let Some(at) = words.iter().position(|word| !word.quoted && word.text.starts_with(SIGNS))
        else {
            let after_metric = words.windows(2).find(|pair| metric_named(pair[0].text).is_some());
            return Err(match after_metric {
                Some(pair) => self.bad(&pair[1], "stands where > or < should"),
                None => self.error(end, "write a rule like 'fsync p99 > 20ms'".into()),
            });
        };
        let Some((metric_word, scope)) = words[..at].split_last() else {
            return Err(self.bad(&words[at], &format!("needs a measure before it: {METRICS}")));
        };
        let (ops, glob) = self.scope(scope)?;
        let metric = self.metric(metric_word, scope.is_empty())?;
        let comparison = match words[at].text {
            ">" => Comparison::Above,
            ">=" => Comparison::AtLeast,
            "<" => Comparison::Below,
            "<=" => Comparison::AtMost,
            _ => return Err(self.bad(&words[at], "is not a comparison; use >, >=, < or <=")),
        };
        let limit = match &words[at + 1..] {
            [] => return Err(self.error(end, "the limit is missing".into())),
            [limit] => self.limit(limit, metric)?,
            [figure, unit] if figure.text.ends_with(|c: char| c.is_ascii_digit()) => {
                let place = figure.place.start..unit.place.end;
                self.limit(&Word { text: &self.text[place.clone()], place, quoted: false }, metric)?
            }
            [_, extra, ..] => {
                return Err(self.bad(extra, "follows the limit; give each rule its own flag"));
            }
        };
        Ok(Rule { text: self.text.into(), ops, glob, metric, comparison, limit })
    }

    fn scope(&self, words: &[Word]) -> Result<(Vec<Op>, Option<Glob>), RuleError> {
        let Some((first, rest)) = words.split_first() else { return Ok((Op::ALL.into(), None)) };
        let (ops, globs) = match Op::named(first.text) {
            Some(ops) => (ops, rest),
            None if first.quoted || first.text.contains(['/', '*']) => (Op::ALL.into(), words),
            None => {
                let names: Vec<&str> = Op::ALL.iter().map(|op| op.name()).collect();
                let names = names.join(", ");
                let problem = format!("is not an operation; use {names}, metadata or any");
                return Err(self.bad(first, &problem));
            }
        };
        match globs {
            [] => Ok((ops, None)),
            [word, ..] if !word.quoted && metric_named(word.text).is_some() => {
                Err(self.bad(word, "is out of place; the order is operation, path, one measure"))
            }
            [glob] => Ok((ops, Some(Glob(glob.text.into())))),
            [_, extra, ..] => {
                Err(self.bad(extra, "is one word too many; quote a path that has spaces"))
            }
        }
    }

    fn metric(&self, word: &Word, alone: bool) -> Result<Metric, RuleError> {
        match metric_named(word.text) {
            Some(Metric::Duration) if !(self.comparing && alone) => Err(self.bad(
                word,
                "is the length of a whole trace, for compare; for calls use time, mean or max",
            )),
            Some(metric) => Ok(metric),
            None => Err(self.bad(word, &format!("is not a measure; use {METRICS}"))),
        }
    }

    fn limit(&self, word: &Word, metric: Metric) -> Result<Limit, RuleError> {
        let (sign, amount) = match word.text.split_at_checked(1) {
            Some(("+", amount)) => (Some(1.0), amount),
            Some(("-", amount)) => (Some(-1.0), amount),
            _ => (None, word.text),
        };
        if !self.comparing && (sign.is_some() || amount.ends_with('%')) {
            return Err(self.bad(word, "is a change, which only compare has; give a plain limit"));
        }
        if let Some(percent) = amount.strip_suffix('%') {
            let percent = number(percent.trim_end());
            let percent = percent.ok_or_else(|| self.bad(word, "is not a percentage like +10%"))?;
            return Ok(Limit::Percent(sign.unwrap_or(1.0) * percent));
        }
        let size = |text: &str| text.parse().ok().map(|size: Size| size.0 as f64);
        let each_second = amount.strip_suffix("/s").unwrap_or(amount);
        let (value, problem) = match metric {
            // A bare 20 is more likely a slip for 20ms than a wish for seconds.
            _ if metric.is_time() => (
                (amount.parse().ok().map(|time: Nanos| time.0 as f64))
                    .filter(|&time| time == 0.0 || number(amount).is_none()),
                "is not a time with a unit, like 500us, 20ms or 1.5s",
            ),
            Metric::Bytes => (size(amount), "is not a size like 64KiB or 1.5GiB"),
            Metric::Throughput => (size(each_second), "is not a rate like 10MiB/s"),
            Metric::Iops => (number(each_second), "is not a number of calls a second"),
            _ => (number(amount), "is not a number of calls"),
        };
        let value = value.ok_or_else(|| self.bad(word, problem))?;
        Ok(sign.map_or(Limit::Value(value), |sign| Limit::Change(sign * value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_rule_has_its_bad_word_marked() {
        for (rule, bad) in [
            ("fsnyc p99 > 20ms", "fsnyc"),
            ("fsync p101 > 20ms", "p101"),
            ("fsync /é/* speed > 20ms", "speed"),
            ("fsync p99 => 20ms", "=>"),
            ("fsync p99 20ms", "20ms"),
            ("fsync p99 > 20", "20"),
            ("fsync p99 > 20 MiB", "20 MiB"),
            ("fsync p99 > 20ms and more", "and"),
            ("fsync p99 /wal > 20ms", "p99"),
            ("fsync count > +10%", "+10%"),
            ("write errors > inf", "inf"),
            ("write /a b max > 1s", "b"),
            ("write '/a max > 1s", "'"),
            ("duration > 1s", "duration"),
        ] {
            let error = Rule::alert(rule).unwrap_err();
            let pairs = rule.chars().zip(error.marks.chars());
            let marked: String = pairs.filter(|pair| pair.1 == '^').map(|pair| pair.0).collect();
            assert_eq!(marked, bad, "{error}");
        }
    }

    #[test]
    fn spacing_and_quotes_do_not_change_a_rule() {
        for text in ["write '/a b/*' p99.9>=1.5ms", "pwrite64  \"/a b/*\"  p99.9 >= 1500 us"] {
            let rule = Rule::alert(text).unwrap();
            assert_eq!(rule.metric, Metric::Percentile(99.9));
            assert!(rule.covers(Op::Write, b"/a b/c") && !rule.covers(Op::Read, b"/a b/c"));
            assert!(!rule.covers(Op::Write, b"/x/a b/c"));
            assert!(rule.is_broken(0.0, 1_500_000.0) && !rule.is_broken(0.0, 1_499_999.0));
        }
    }

    #[test]
    fn fsync_covers_fdatasync_and_a_relative_glob_starts_at_any_directory() {
        let rule = Rule::alert("fsync wal max > 1s").unwrap();
        assert!(rule.covers(Op::Fdatasync, b"/db/wal") && !rule.covers(Op::Fsync, b"/db/narwal"));
    }

    #[test]
    fn a_change_is_exact_at_its_edge_and_from_nothing() {
        let broken = |text, before, after| Rule::gate(text).unwrap().is_broken(before, after);
        assert!(!broken("count > +10%", 100.0, 110.0) && broken("count > +10%", 100.0, 111.0));
        assert!(broken("count > +10%", 0.0, 1.0) && !broken("count >= +10%", 0.0, 0.0));
        assert!(broken("bytes < -50%", 100.0, 49.0) && !broken("bytes < -50%", 100.0, 50.0));
        assert!(broken("count > +5", 10.0, 16.0) && !broken("count > +5", 10.0, 15.0));
    }

    #[test]
    fn no_text_makes_the_parser_panic_or_emit_a_control_character() {
        let parts = ["fsync", "p99", ">", "=", "'", " ", "é", "+", "1", "%", "ms", "\x1b", "/"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let length = random.usize(..9);
            let text: String = (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
            if let Err(error) = Rule::gate(&text) {
                assert!(!error.to_string().contains('\x1b'), "{text:?}");
            }
        }
    }
}
