//! `replay`.

use super::replay_onto::{self, OntoArgs};
use super::{replay_ranks as ranks, replay_text};
use crate::Status;
use crate::input::{self, Pass, ReadArgs};
use crate::mapping::{CacheArg, MapArgs};
use crate::output::{self, OutputFile};
use crate::progress::{Bar, Unit};
use anyhow::{Context, Result, bail};
use iotape_formats::tape;
use iotape_model::{Damage, Header, Health};
use iotape_replay::{
    Confinement, Logged, Options, Place, Planned, Planner, Progress, Report, Timing,
};
use iotape_resolve::Resolver;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

/// Make a trace's calls again, on other storage, without the program or its data
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("place").required(true),
    group = clap::ArgGroup::new("files").multiple(true).conflicts_with("onto").args([
        "overwrite", "cache", "repeat", "copies", "start_at", "confine", "output", "map", "ignore", "only",
    ]),
    after_help = "Example:\n  iotape replay app.iot --root /mnt/new/scratch --only /srv/data --repeat 5"
)]
pub struct Args {
    /// The trace, or - for standard input
    trace: PathBuf,
    /// Build the trace's files under this new or empty folder, and replay there; {rank} stands for the rank under mpirun or srun
    #[arg(long, value_name = "DIR", group = "place")]
    root: Option<PathBuf>,
    /// Replay on the real paths
    #[arg(long, group = "place")]
    in_place: bool,
    /// With --in-place, allow files that exist to be overwritten, truncated, renamed or removed
    #[arg(long, conflicts_with = "root")]
    overwrite: bool,
    /// How to place the calls in time [default: diff; asap for a trace without times]
    #[arg(long)]
    timing: Option<TimingArg>,
    /// Multiply the gaps between calls by this
    #[arg(long, value_name = "X", default_value = "1", value_parser = scale, allow_negative_numbers = true)]
    scale: f64,
    /// What the page cache holds of the files at the start
    #[arg(long, value_enum, default_value_t)]
    cache: CacheArg,
    /// Replay this many times, and give the median and the spread
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// Run this many independent copies at once, in DIR/copy-1 and so on
    #[arg(long, value_name = "N", default_value = "1")]
    copies: NonZeroU32,
    /// Make the first call at this time: 14:30:00, 2030-01-31T12:00:00Z, seconds since 1970, or +30s
    #[arg(long, value_name = "TIME", value_parser = ranks::start_time)]
    start_at: Option<SystemTime>,
    /// How the kernel keeps the replay inside the root [default: the first that works]
    #[arg(long, value_name = "WAY", conflicts_with = "in_place")]
    confine: Option<ConfineArg>,
    /// Write the replay's own calls as a tape, for `compare`; {rank} works here too
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    map: MapArgs,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    onto: OntoArgs,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum TimingArg {
    /// Keep each thread's own time between calls, so that faster storage finishes sooner
    Diff,
    /// Start each call at its recorded time
    Exact,
    /// Keep only the dependencies
    Asap,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum ConfineArg {
    /// Make the folder the root of the replay's threads; needs root
    PrivateRoot,
    /// Resolve each path to a descriptor within the folder
    Descriptors,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale: &f64| scale.is_finite() && *scale >= 0.0);
    scale.ok_or("give a number that is not negative, such as 0.5")
}

impl Args {
    fn timing(&self) -> Option<Timing> {
        self.timing.map(|timing| match timing {
            TimingArg::Diff => Timing::Diff,
            TimingArg::Exact => Timing::Exact,
            TimingArg::Asap => Timing::Asap,
        })
    }

    fn options(&self, header: &Header) -> Result<Options> {
        let mut options = Options::new(match &self.root {
            Some(root) => Place::Root(ranks::with_rank(root)?),
            None => Place::InPlace { overwrite: self.overwrite },
        });
        options.timing = self.timing();
        options.scale = self.scale;
        options.cache = self.cache.into();
        options.map = self.map.load(header)?;
        (options.from, options.to) = (self.read.from, self.read.to);
        (options.repeat, options.copies) = (self.repeat, self.copies);
        options.start_at = self.start_at;
        options.confinement = self.confine.map(|way| match way {
            ConfineArg::PrivateRoot => Confinement::PrivateRoot,
            ConfineArg::Descriptors => Confinement::Descriptors,
        });
        Ok(options)
    }
}

pub fn run(args: Args) -> Result<Status> {
    // The plan and the unfinished tape have no names, so there is nothing to tidy up.
    for signal in [SIGINT, SIGTERM] {
        let always = Arc::new(AtomicBool::new(true));
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, always)?;
    }
    let timing = args.timing().unwrap_or_default();
    let onto = replay_onto::run(&args.onto, &args.trace, &args.read, timing, args.scale)?;
    let report = onto.map_or_else(|| on_files(&args), Ok)?;
    report.warnings.iter().for_each(output::warn);
    if args.json {
        output::even_if_unread(output::json(&report))?
    } else {
        output::even_if_unread(replay_text::print(&report).map_err(Into::into))?
    }
    Ok(if report.mismatches > 0 { Status::Found } else { Status::Done })
}

fn on_files(args: &Args) -> Result<Report> {
    let tape = args.output.as_deref().map(ranks::with_rank).transpose()?;
    if tape.as_deref() == Some(Path::new("-")) {
        bail!("standard output is for the report; give -o a file");
    }
    let tape = tape.map(|tape| OutputFile::create(&tape, &[&args.trace])).transpose()?;
    let pass = Pass::open(&args.trace, &args.read)?;
    let header = pass.header().clone();
    let options = args.options(&header)?;
    if let Place::Root(root) = &options.place {
        input::refuse_under(root, &args.trace)?;
    }
    let (planned, health) = plan(pass, &options)?;
    input::warn_about(&health);
    let Some(tape) = tape else { return Ok(planned.run(&mut shown_progress())?) };
    let (report, logged) = planned.run_logged(&mut shown_progress())?;
    write_tape(&tape, &logged, &header).with_context(|| tape.failure())?;
    tape.keep()?;
    Ok(report)
}

/// Replays `trace` with the options that `choose` gives for its header. The caller shows the
/// report's warnings, and those of the trace's health.
pub fn replay(
    trace: &Path,
    read: &ReadArgs,
    choose: impl FnOnce(&Header) -> Result<Options>,
) -> Result<(Report, Health)> {
    let pass = Pass::open(trace, read)?;
    let mut options = choose(pass.header())?;
    (options.from, options.to) = (read.from, read.to);
    let (planned, health) = plan(pass, &options)?;
    Ok((planned.run(&mut shown_progress())?, health))
}

fn plan<'a>(pass: Pass, options: &'a Options) -> Result<(Planned<'a>, Health)> {
    let mut resolver = Resolver::with_tree(pass.header());
    let mut planner = Planner::new(pass.header(), options)?;
    let health =
        pass.resolve(&mut resolver, |operation, selected| Ok(planner.push(operation, selected)?))?;
    Ok((planner.finish(resolver.starting_tree())?, health))
}

fn shown_progress() -> impl FnMut(Progress) {
    let (mut preparing, mut replaying) = (None, None);
    move |progress| match progress {
        Progress::Preparing(done, total) => {
            replaying.take();
            preparing.get_or_insert_with(|| Bar::new("preparing", Unit::Bytes)).set(done, total);
        }
        Progress::Replaying(done, total) => {
            preparing.take();
            replaying.get_or_insert_with(|| Bar::new("replaying", Unit::Items)).set(done, total);
        }
    }
}

fn write_tape(file: &OutputFile, logged: &Logged, recorded: &Header) -> Result<()> {
    let mut writer = tape::Writer::new(file.writer()?, &logged.header(recorded))?;
    logged.events(&mut |event| Ok(writer.write(event)?))?;
    writer.finish(&Damage::default())?;
    Ok(())
}
