//! `replay`: makes a trace's calls or block requests again.

mod alerts;
pub mod onto;
pub mod places;
mod ranks;
pub mod table;
mod text;

use self::alerts::Verdicts;
use self::onto::OntoArgs;
use crate::Status;
use crate::input::{self, Pass, ReadArgs};
use crate::mapping::{self, CacheArg, MapArgs};
use crate::output::{self, OutputFile};
use crate::progress::{Bar, Unit};
use anyhow::{Context, Result, bail, ensure};
use iotape_formats::tape;
use iotape_model::{Damage, Glob, Header, Health};
use iotape_replay::{
    Confinement, Logged, Options, Order, Place, Planned, Planner, Progress, Report, Timing,
};
use iotape_resolve::Resolver;
use iotape_transform::RuleUse;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::SystemTime;

/// Make a trace's calls again, on other storage, without the program or its data
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("place").required(true),
    group = clap::ArgGroup::new("files").multiple(true).conflicts_with("onto").args([
        "overwrite", "cache", "repeat", "copies", "start_at", "confine", "output", "map", "ignore", "only",
        "placed", "order", "assume",
    ]),
    after_help = "Example:\n  iotape replay app.iot --root /mnt/new/scratch --only /srv/data --repeat 5\n  iotape replay etcd.iot --root /mnt/a/try --root /mnt/b/try --alert 'fdatasync *.wal p99 > 10ms'"
)]
pub struct Args {
    /// The trace, or - for standard input
    trace: PathBuf,
    /// Build the trace's files under this new or empty directory, and replay there; repeat it to compare several; {rank} stands for the rank under mpirun or srun
    #[arg(long, value_name = "DIR", group = "place")]
    root: Vec<PathBuf>,
    /// Put this traced directory under a root of its own, such as a log on another disk; repeatable
    #[arg(long = "place", value_name = "DIR=ROOT", conflicts_with_all = ["in_place", "confine"])]
    placed: Vec<OsString>,
    /// Replay on the real paths
    #[arg(long, group = "place")]
    in_place: bool,
    /// With --in-place, allow any file to be made, locked, overwritten, truncated, renamed or removed
    #[arg(long, conflicts_with = "root")]
    overwrite: bool,
    /// How to place the calls in time [default: diff; asap for a trace without times]
    #[arg(long)]
    timing: Option<TimingArg>,
    /// Whether threads share their work as they would on the target [default: adaptive in diff timing, else recorded]
    #[arg(long)]
    order: Option<OrderArg>,
    /// Take it that the program uses these files in this pattern, such as group-commit='*/wal/*'; repeatable
    #[arg(long, value_name = "PATTERN=GLOB", value_parser = assumption)]
    assume: Vec<(String, Glob)>,
    /// Exit with 1 if this rule of `latency` is true of the replayed calls, such as 'fsync p99 > 10ms'; repeatable
    #[arg(long, value_name = "RULE")]
    alert: Vec<String>,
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
    /// Print JSON; for several roots, a line each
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
    /// Keep each thread's think time between calls, so that faster storage finishes sooner
    Diff,
    /// Start each call at its recorded time
    Exact,
    /// Keep only the dependencies
    Asap,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum OrderArg {
    /// Let pools spread their jobs, and commits share their syncs
    Adaptive,
    /// Keep each thread's calls and each wake-up
    Recorded,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum ConfineArg {
    /// Make the directory the root of the replay's threads; needs root
    PrivateRoot,
    /// Resolve each path to a descriptor within the directory
    Descriptors,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale: &f64| scale.is_finite() && *scale >= 0.0);
    scale.ok_or("give a number that is not negative, such as 0.5")
}

pub fn assumption(text: &str) -> Result<(String, Glob), &'static str> {
    let parts = text.split_once('=').filter(|(name, glob)| !name.is_empty() && !glob.is_empty());
    let (name, glob) =
        parts.ok_or("give a pattern and its files, such as group-commit='*/wal/*'")?;
    Ok((name.into(), Glob(glob.into())))
}

impl Args {
    fn timing(&self) -> Option<Timing> {
        self.timing.map(|timing| match timing {
            TimingArg::Diff => Timing::Diff,
            TimingArg::Exact => Timing::Exact,
            TimingArg::Asap => Timing::Asap,
        })
    }

    fn options(&self, place: Place, header: &Header) -> Result<Options> {
        let mut options = Options::new(place);
        options.order = self.order.map(|order| match order {
            OrderArg::Adaptive => Order::Adaptive,
            OrderArg::Recorded => Order::Recorded,
        });
        options.assume.clone_from(&self.assume);
        options.timing = self.timing();
        options.scale = self.scale;
        options.cache = self.cache.into();
        options.map = self.map.load(header, self.in_place)?;
        places::add(&mut options, &self.placed, header)?;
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
    let (interrupt, mut verdicts) = (Interrupt::catch()?, Verdicts::new(&args.alert)?);
    let (timing, scale) = (args.timing().unwrap_or_default(), args.scale);
    let onto = onto::run(&args.onto, &args.trace, &args.read, timing, scale, &mut verdicts)?;
    let replays = match onto {
        Some(report) => Ok(vec![(report, verdicts)]),
        None => on_files(&args, &verdicts, &interrupt),
    };
    if let status @ 1.. = interrupt.status.load(SeqCst) {
        return Ok(Status::Code(status as u8));
    }
    let replays = replays?;
    text::warn_about(&replays);
    let print = if args.json { text::print_json } else { text::print };
    output::even_if_unread(print(&replays))?;
    let has_found = |(report, verdicts): &(Report, Verdicts)| {
        report.mismatches > 0 || !verdicts.alerts.is_empty()
    };
    Ok(if replays.iter().any(has_found) { Status::Found } else { Status::Done })
}

/// What SIGINT and SIGTERM do. They end the process at once, since the graph and the unfinished
/// tape have no names. But during a run the first only stops it, so that the root is left in order.
struct Interrupt {
    is_fatal: Arc<AtomicBool>,
    stop: Arc<AtomicBool>,
    /// The exit status that the last signal calls for.
    status: Arc<AtomicUsize>,
}

impl Interrupt {
    fn catch() -> Result<Interrupt> {
        let (is_fatal, stop, status) =
            (Arc::new(AtomicBool::new(true)), Arc::default(), Arc::default());
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&is_fatal))?;
            flag::register(signal, Arc::clone(&is_fatal))?;
            flag::register_usize(signal, Arc::clone(&status), 128 + signal as usize)?;
            flag::register(signal, Arc::clone(&stop))?;
        }
        Ok(Interrupt { is_fatal, stop, status })
    }

    fn during<T>(&self, run: impl FnOnce() -> T) -> T {
        self.is_fatal.store(false, SeqCst);
        let outcome = run();
        self.is_fatal.store(true, SeqCst);
        outcome
    }
}

/// Replays in each root in turn, or else in place.
fn on_files(
    args: &Args,
    rules: &Verdicts,
    interrupt: &Interrupt,
) -> Result<Vec<(Report, Verdicts)>> {
    let roots = args.root.iter().map(|root| ranks::with_rank(root)).collect::<Result<Vec<_>>>()?;
    ensure!(
        roots.len() < 2 || args.output.is_none() && args.start_at.is_none(),
        "-o and --start-at are for one replay, and several roots take turns; give one --root"
    );
    let mut places = Vec::from_iter(roots.iter().cloned().map(Place::Root));
    places.extend(args.in_place.then_some(Place::InPlace { overwrite: args.overwrite }));
    let tape = args.output.as_deref().map(ranks::with_rank).transpose()?;
    if tape.as_deref() == Some(Path::new("-")) {
        bail!("standard output is for the report; give -o a file");
    }
    let inputs = Vec::from_iter(args.map.files().chain([args.trace.as_path()]));
    let tape = tape.map(|tape| OutputFile::create(&tape, &inputs)).transpose()?;
    let pass = Pass::open(&args.trace, &args.read)?;
    let header = pass.header().clone();
    let mut options = args.options(places[0].clone(), &header)?;
    options.stop = Arc::clone(&interrupt.stop);
    let (planned, health) = plan(pass, &options, args.in_place)?;
    input::warn_about(&health);
    if roots.len() > 1 || !args.placed.is_empty() {
        planned.check_roots(&Vec::from_iter(roots.iter().map(PathBuf::as_path)))?;
    }
    let (mut replays, mut last_log) = (Vec::new(), None);
    for place in &places {
        let mut verdicts = rules.clone();
        let mut take_log = |logged: Logged| {
            if rules.has_rules() {
                verdicts.check(&logged, &header)?;
            }
            last_log = Some(logged);
            Ok(())
        };
        let take_log = (rules.has_rules() || tape.is_some()).then_some(&mut take_log as _);
        let report = interrupt.during(|| planned.run_in(place, take_log, &mut shown_progress()))?;
        replays.push((report, verdicts));
    }
    if let Some((tape, logged)) = tape.zip(last_log) {
        write_tape(&tape, &logged, &header).with_context(|| tape.failure())?;
        tape.keep()?;
    }
    Ok(replays)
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
    let may_overwrite = options.place == Place::InPlace { overwrite: true };
    let (planned, health) = plan(pass, &options, may_overwrite)?;
    Ok((planned.run(&mut shown_progress())?, health))
}

/// Plans the replay of a trace. If `rules_protect` real files, one that matches nothing is an error.
pub fn plan<'a>(
    pass: Pass,
    options: &'a Options,
    rules_protect: bool,
) -> Result<(Planned<'a>, Health)> {
    let mut resolver = Resolver::with_tree(pass.header());
    let mut planner = Planner::new(pass.header(), options)?;
    let mut rules = RuleUse::new(&options.map);
    let health = pass.resolve(&mut resolver, |operation, selected| {
        rules.see(operation);
        Ok(planner.push(operation, selected)?)
    })?;
    places::require_used(&rules)?;
    let unused = mapping::warn_about_unused(&rules);
    if rules_protect {
        mapping::refuse_unused(unused)?;
    }
    Ok((planner.finish(resolver, &health)?, health))
}

pub fn shown_progress() -> impl FnMut(Progress) {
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
