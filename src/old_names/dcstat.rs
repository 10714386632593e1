//! `dcstat`: the rate of dentry-cache lookups and misses, a line an interval.

use super::lookups;
use crate::target::TargetArgs;
use crate::{Status, input, output};
use anyhow::{Context, Result, bail, ensure};
use iotape_capture::dcache::{Counter, Counts};
use iotape_capture::probe;
use iotape_compat::dcache::{STAT_HEADING, Tally};
use iotape_model::units::counted;
use iotape_model::{Nanos, Operation};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The kernel's counts are read no more often than this.
const SHORTEST: Nanos = Nanos(10_000_000);

/// Print the rate of dentry-cache lookups and misses, in bcc's columns
#[derive(clap::Args)]
#[command(override_usage = "iotape dcstat [OPTIONS] [TRACE] [INTERVAL [COUNT]] [-- CMD...]")]
#[command(after_help = "Example:\n  sudo iotape dcstat 5 12\n\n\
    Without a trace or a target it watches every process, until Ctrl-C.")]
pub struct Args {
    /// A tape from `iotape record --with dcache`; the seconds in each line (default 1); the
    /// number of lines, with 0 for no limit
    #[arg(value_name = "TRACE|INTERVAL|COUNT", num_args = 1..=3)]
    words: Vec<OsString>,
    /// Print a JSON object for each interval, with counts in place of rates
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let (trace, interval, left) = understand(&args.words)?;
    lookups::check_target(&args.target, trace.is_some())?;
    let (wall_clock, start, before) = Default::default();
    let mut lines =
        Lines { out: output::stdout(), json: args.json, interval, left, wall_clock, start, before };
    match trace {
        Some(path) => lines.read(&path)?,
        None => lines.watch(&args.target)?,
    }
    Ok(Status::Done)
}

/// The trace, the interval and the count. A word that reads as a time is not a trace.
fn understand(words: &[OsString]) -> Result<(Option<PathBuf>, Nanos, u64)> {
    let time = |word: &str| word.parse::<Nanos>().ok();
    let (numbers, traces): (Vec<_>, Vec<_>) =
        words.iter().partition(|word| word.to_str().and_then(time).is_some());
    if let [_, extra, ..] = traces[..] {
        bail!("{}: not an interval or a count, and a trace is already given", extra.display());
    }
    let mut numbers = numbers.into_iter().filter_map(|word| word.to_str());
    let interval = numbers.next().and_then(time).unwrap_or(Nanos::SECOND);
    ensure!(interval >= SHORTEST, "the interval must be at least {SHORTEST}");
    let count = numbers.next().map_or(Ok(u64::MAX), |word| {
        word.parse().with_context(|| format!("{word}: the count must be a whole number"))
    })?;
    // As in bcc, a count of 0 is never reached.
    let count = if count == 0 { u64::MAX } else { count };
    ensure!(numbers.next().is_none(), "too many numbers; give an interval and a count");
    Ok((traces.first().map(PathBuf::from), interval, count))
}

struct Lines<W> {
    out: W,
    json: bool,
    interval: Nanos,
    /// How many more lines are wanted.
    left: u64,
    wall_clock: Nanos,
    /// When the current interval began, and the counts then.
    start: Nanos,
    before: Tally,
}

impl<W: Write> Lines<W> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let pass = lookups::open(path)?;
        self.begin(pass.header().wall_clock.unwrap_or_default())?;
        let (mut tally, mut last) = (Tally::default(), Nanos::ZERO);
        let health = pass.operations(|operation| {
            let (time, lookup) = match *operation {
                Operation::Lookup { time, lookup, .. } => (time, Some(lookup)),
                Operation::Call(call) => (call.finish, None),
                _ => return Ok(()),
            };
            while self.left > 0 && time - self.start > self.interval {
                self.print(self.start + self.interval, tally)?;
            }
            lookup.into_iter().for_each(|lookup| tally.add(lookup));
            last = last.max(time);
            Ok(())
        })?;
        if self.left > 0 {
            self.print(last, tally)?;
        }
        input::warn_about(&health);
        Ok(())
    }

    fn watch(&mut self, target: &TargetArgs) -> Result<()> {
        let aim = target.aim()?;
        let session = aim.session.clone();
        let mut counter = Counter::start(&aim.target, &session)?;
        counter.warnings().iter().for_each(output::warn);
        let read = |counter: &Counter| {
            let Counts { references, slow, misses, negative_hits } = counter.read();
            Tally { references, slow, misses, negative_hits }
        };
        // The first interval leaves out the time that the hooks took to attach.
        self.before = read(&counter);
        let zero = session.time(probe::now().0);
        self.begin(session.wall_clock + zero)?;
        let mut running = aim.release()?;
        let mut due = self.interval;
        while self.left > 0 {
            let goes_on = counter.pause();
            let now = session.time(probe::now().0) - zero;
            running.tick();
            if now >= due || !goes_on {
                self.print(now, read(&counter))?;
                due = Nanos((now.0 / self.interval.0 + 1).saturating_mul(self.interval.0));
            }
            if !goes_on {
                break;
            }
        }
        if counter.lost() > 0 {
            let hooks = counted(counter.lost(), "hook");
            output::warn(format_args!(
                "lost: the kernel skipped {hooks}, so the counts may be too low"
            ));
        }
        drop(counter);
        running.finish().map(drop)
    }

    fn begin(&mut self, wall_clock: Nanos) -> io::Result<()> {
        self.wall_clock = wall_clock;
        if !self.json {
            writeln!(self.out, "{STAT_HEADING}")?;
        }
        self.out.flush()
    }

    /// Ends the interval at `end`, by when `total` had been counted.
    fn print(&mut self, end: Nanos, total: Tally) -> io::Result<()> {
        let (tally, length) = (total.since(self.before), end - self.start);
        if self.json {
            let mut line = lookups::tally_as_json(&tally);
            line["start_s"] = self.start.seconds().into();
            line["duration_s"] = length.seconds().into();
            lookups::write_line(&mut self.out, &line)?;
        } else {
            tally.write(&mut self.out, self.wall_clock + end, length)?;
        }
        (self.start, self.before, self.left) = (end, total, self.left - 1);
        self.out.flush()
    }
}
