//! Times and sizes, and how people write them.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;
use std::time::Duration;

/// A length of time, or a time since a trace's start. Sums and differences saturate, since
/// a trace can hold any number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Nanos(pub u64);

impl Nanos {
    /// No time.
    pub const ZERO: Nanos = Nanos(0);
    /// One microsecond.
    pub const MICROSECOND: Nanos = Nanos(1_000);
    /// One millisecond.
    pub const MILLISECOND: Nanos = Nanos(1_000_000);
    /// One second.
    pub const SECOND: Nanos = Nanos(1_000_000_000);

    /// In seconds.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// In microseconds.
    pub fn micros(self) -> f64 {
        self.0 as f64 / 1e3
    }
}

impl Add for Nanos {
    type Output = Nanos;

    #[inline]
    fn add(self, other: Nanos) -> Nanos {
        Nanos(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Nanos) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Nanos;

    #[inline]
    fn sub(self, other: Nanos) -> Nanos {
        Nanos(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Nanos {
    fn sum<I: Iterator<Item = Nanos>>(times: I) -> Nanos {
        times.fold(Nanos::ZERO, Nanos::add)
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Nanos {
        Nanos(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    fn from(time: Nanos) -> Duration {
        Duration::from_nanos(time.0)
    }
}

/// A number of bytes, shown in binary units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A time or a size that could not be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{}' is not {expected}", crate::escape(.text.as_bytes()))]
pub struct UnitError {
    text: String,
    expected: &'static str,
}

/// Writes about three digits, in the largest unit that the value reaches.
fn show(f: &mut fmt::Formatter<'_>, value: u64, units: &[(&str, u64)]) -> fmt::Result {
    let (name, unit) = units.iter().rfind(|(_, unit)| value >= *unit).unwrap_or(&units[0]);
    let scaled = value as f64 / *unit as f64;
    let decimals = match scaled {
        _ if *unit == 1 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    f.pad(&format!("{scaled:.decimals$} {name}"))
}

fn parse(
    text: &str,
    expected: &'static str,
    unit_of: impl Fn(&str) -> Option<u64>,
) -> Result<u64, UnitError> {
    let trimmed = text.trim();
    let digits = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = trimmed.split_at(digits.unwrap_or(trimmed.len()));
    let value = unit_of(unit.trim_start()).and_then(|unit| match number.parse::<u64>() {
        Ok(whole) => whole.checked_mul(unit),
        Err(_) => {
            let scaled = (number.parse::<f64>().ok()? * unit as f64).round();
            (scaled < u64::MAX as f64).then_some(scaled as u64)
        }
    });
    value.ok_or_else(|| UnitError { text: text.into(), expected })
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, self.0, &[("ns", 1), ("us", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)])
    }
}

impl FromStr for Nanos {
    type Err = UnitError;

    /// Reads a time such as `20ms` or `1.5 s`. A bare number is seconds.
    fn from_str(text: &str) -> Result<Nanos, UnitError> {
        let second = Nanos::SECOND.0;
        let unit_of = |unit: &str| match unit {
            "ns" => Some(1),
            "us" | "µs" | "μs" => Some(1_000),
            "ms" => Some(1_000_000),
            "" | "s" | "sec" => Some(second),
            "m" | "min" => Some(60 * second),
            "h" => Some(3_600 * second),
            "d" => Some(86_400 * second),
            _ => None,
        };
        parse(text, "a time; write one like 500us, 20ms, 1.5s, 10m or 2h", unit_of).map(Nanos)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units =
            [("B", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];
        show(f, self.0, &units)
    }
}

impl FromStr for Size {
    type Err = UnitError;

    /// Reads a size such as `4k` or `1.5 GiB`. `kB`, `MB`, `GB` and `TB` are powers of 1000.
    fn from_str(text: &str) -> Result<Size, UnitError> {
        let unit_of = |unit: &str| {
            let unit = unit.to_ascii_lowercase();
            if matches!(&unit[..], "" | "b") {
                return Some(1);
            }
            let (prefix, rest) = unit.split_at_checked(1)?;
            let power = "kmgt".find(prefix)? as u32 + 1;
            match rest {
                "" | "i" | "ib" => Some(1024u64.pow(power)),
                "b" => Some(1000u64.pow(power)),
                _ => None,
            }
        };
        parse(text, "a size; write one like 512, 64KiB, 8M or 1.5GiB", unit_of).map(Size)
    }
}

/// Shows a count with commas between the thousands.
pub fn count(number: u64) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let mut digits = number.to_string();
        for at in (1..digits.len()).rev().skip(2).step_by(3) {
            digits.insert(at, ',');
        }
        f.pad(&digits)
    })
}

/// Shows a count with a regular noun: `1 call`, `2,000 calls`, `3 directories`.
pub fn counted(number: u64, noun: &str) -> String {
    let is_consonant_last = |stem: &&str| !stem.ends_with(['a', 'e', 'o', 'u']);
    match noun.strip_suffix('y').filter(is_consonant_last) {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ies", count(number)),
        None => format!("{} {noun}s", count(number)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noun_agrees_with_its_count() {
        let shown = [(1, "directory"), (2, "directory"), (2, "replay"), (2000, "call")];
        let expected = ["1 directory", "2 directories", "2 replays", "2,000 calls"];
        assert_eq!(shown.map(|(number, noun)| counted(number, noun)), expected);
    }

    #[test]
    fn times_and_sizes_read_as_people_write_them() {
        assert_eq!("20ms".parse(), Ok(Nanos(20_000_000)));
        assert_eq!("1.5 s".parse(), Ok(Nanos(1_500_000_000)));
        assert_eq!("2".parse(), Ok(Nanos(2_000_000_000)));
        assert_eq!("4k".parse(), Ok(Size(4096)));
        assert_eq!("2MB".parse(), Ok(Size(2_000_000)));
        for bad in ["", "ms", "-1s", "1e3", "1.2.3s", "99999999999h", "5é"] {
            assert!(bad.parse::<Nanos>().is_err() && bad.parse::<Size>().is_err(), "{bad}");
        }
    }

    #[test]
    fn values_show_three_digits() {
        assert_eq!(Nanos(7_912_000).to_string(), "7.91 ms");
        assert_eq!(format!("{:>8}", Nanos(999)), "  999 ns");
        assert_eq!(Size(300 << 20).to_string(), "300 MiB");
        assert_eq!(count(1_234_567).to_string(), "1,234,567");
        assert_eq!(counted(100, "call"), "100 calls");
    }
}
