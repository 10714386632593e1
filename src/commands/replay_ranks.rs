//! What lets many replays work together under `mpirun` or `srun`: a rank, and a common start.

use anyhow::{Context, Result};
use iotape_model::Nanos;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Slurm's comes last, because `mpirun` inside a Slurm job leaves it the same for many ranks.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// `path` with this process's rank in place of each `{rank}`.
pub fn with_rank(path: &Path) -> Result<PathBuf> {
    let (mut rest, mut ranked) = (path.as_os_str().as_bytes(), Vec::new());
    while let Some(at) = rest.windows(6).position(|text| text == b"{rank}") {
        let rank =
            RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
        let rank = rank.with_context(|| {
            let names = RANK_VARIABLES.join(", ");
            format!(
                "{} needs a rank; run under mpirun or srun, or set one of {names}",
                path.display()
            )
        })?;
        ranked.extend([&rest[..at], rank.to_string().as_bytes()].concat());
        rest = &rest[at + 6..];
    }
    Ok(OsString::from_vec([&ranked, rest].concat()).into())
}

/// Reads the value of `--start-at`.
pub fn start_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = match text.strip_prefix('+') {
        Some(wait) => {
            wait.parse::<Nanos>().ok().and_then(|wait| SystemTime::now().checked_add(wait.into()))
        }
        None => {
            let seconds = text.trim_start_matches('@').parse().ok().or_else(|| rfc3339(text));
            seconds.and_then(|seconds| {
                UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
            })
        }
    };
    time.ok_or(
        "give seconds since 1970, as from `date -d 14:30 +%s`; a date with its zone, such as \
         2030-01-31T12:00:00Z; or a wait, such as +30s",
    )
}

/// The seconds since 1970 of a date and time with a zone.
fn rfc3339(text: &str) -> Option<f64> {
    let (date, rest) = text.split_once(['T', 't', ' '])?;
    let (clock, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-'])?);
    let within = |text: Option<&str>, low, high| {
        text?.parse().ok().filter(|n: &i64| (low..=high).contains(n))
    };
    let (mut date, mut clock) = (date.splitn(3, '-'), clock.splitn(3, ':'));
    let (year, month) = (within(date.next(), 1970, 9999)?, within(date.next(), 1, 12)?);
    let leap = i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    let lengths = [31, 28 + leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let day = within(date.next(), 1, lengths[month as usize - 1])?;
    let leap_days = |year: i64| year / 4 - year / 100 + year / 400;
    let days = (year - 1970) * 365 + leap_days(year - 1) - leap_days(1969)
        + lengths[..month as usize - 1].iter().sum::<i64>()
        + day
        - 1;
    let minutes = within(clock.next(), 0, 23)? * 60 + within(clock.next(), 0, 59)?;
    let seconds: f64 = clock
        .next()
        .unwrap_or("0")
        .replace(',', ".")
        .parse()
        .ok()
        .filter(|s| (0.0..61.0).contains(s))?;
    let ahead = match (&zone[..1], zone[1..].replace(':', "")) {
        ("Z" | "z", rest) if rest.is_empty() => 0,
        (sign @ ("+" | "-"), digits) => {
            let minutes = within(digits.get(..2), 0, 23)? * 60 + within(digits.get(2..), 0, 59)?;
            if sign == "-" { -minutes } else { minutes }
        }
        _ => return None,
    };
    Some(((days * 1440 + minutes - ahead) * 60) as f64 + seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_reads_the_same_in_each_form() {
        let instant = Ok(UNIX_EPOCH + Duration::from_millis(1_835_481_600_500));
        for text in [
            "1835481600.5",
            "@1835481600.5",
            "2028-03-01T00:00:00.5Z",
            "2028-02-29 18:30:00,5-05:30",
        ] {
            assert_eq!(start_time(text), instant, "{text}");
        }
        for text in [
            "",
            "-1",
            "nan",
            "14:30",
            "2027-02-29T00:00Z",
            "2028-03-01T00:00:00",
            "2028-03-01T00:00+é",
        ] {
            assert!(start_time(text).is_err(), "{text}");
        }
    }
}
