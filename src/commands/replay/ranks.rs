//! What lets many replays work together under `mpirun` or `srun`: a rank, and a common start.

use anyhow::{Context, Result};
use iotape_model::Nanos;
use jiff::{Timestamp, Zoned, civil::DateTime, tz::TimeZone};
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
    let after = |wait: &str| SystemTime::now().checked_add(wait.parse::<Nanos>().ok()?.into());
    let since_1970 = || {
        let seconds = text.trim_start_matches('@').parse().ok()?;
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
    };
    let local = || {
        let today = text.parse().ok().map(|time| Zoned::now().date().to_datetime(time));
        let time: DateTime = text.parse().ok().or(today)?;
        Some(time.to_zoned(TimeZone::system()).ok()?.timestamp())
    };
    let dated = || text.parse::<Timestamp>().ok().or_else(local).map(SystemTime::from);
    let time = text.strip_prefix('+').map_or_else(|| since_1970().or_else(dated), after);
    time.ok_or(
        "give a time of day such as 14:30:00, a date and time such as 2030-01-31T12:00:00Z, \
         seconds since 1970, or a wait such as +30s",
    )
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
        assert!(start_time("14:30").is_ok() && start_time("2028-03-01 14:30").is_ok());
        for text in ["", "-1", "nan", "25:30", "2027-02-29T00:00Z", "+soon"] {
            assert!(start_time(text).is_err(), "{text}");
        }
    }
}
