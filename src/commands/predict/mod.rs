//! `predict`: how a trace would run on disks that are only described.

mod curves;
mod json;
mod places;
mod text;

pub use curves::what_if;

use crate::input::{self, Pass, ReadArgs};
use crate::mapping::CacheArg;
use crate::{Status, output};
use anyhow::{Context, Result, bail, ensure};
use iotape_analyze::Rule;
use iotape_model::units::Size;
use iotape_model::{Bytes, Glob, Header, Health, Nanos, escape};
use iotape_predict::{
    Assumption, Basis, CacheStart, CriticalPath, Disk, Misses, Prediction, Program, Scenario,
    Sizing, Survey, in_parallel,
};
use iotape_replay::ReplayError;
use iotape_resolve::Resolver;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

/// The latency that `--size-for` assumes without a `--disk`: that of an ordinary cloud volume.
const ASSUMED_DISK: &str = "latency=1ms";

/// Predict the run time on a disk that you don't have, without root or I/O
///
/// A SPEC is a list such as iops=3000,latency=1ms,throughput=125MiB/s,flush=0s, in which a key that
/// is left out sets no limit. It may start with a file from `iotape probe`, or with a preset: gp2,
/// gp3, io2, pd-balanced, pd-ssd, hyperdisk-balanced or premium-ssd-v2.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape predict app.iot --disk gp3 --disk gp3,iops=12000\n  \
    iotape predict app.iot --disk gp3 --only /srv/db --size-for 'fsync p99 > 10ms'\n  \
    iotape predict app.iot --disk gp3 --place /srv/db/wal=io2 --memory 2GiB")]
pub struct Args {
    /// The trace, in any format that has durations
    trace: PathBuf,
    /// A disk to predict for; repeatable
    #[arg(long, value_name = "SPEC")]
    disk: Vec<String>,
    /// Give this traced directory a disk of its own; repeatable
    #[arg(long, value_name = "DIR=SPEC")]
    place: Vec<OsString>,
    /// Move only the files under this traced directory, and leave the others their recorded times; repeatable
    #[arg(long, value_name = "DIR")]
    only: Vec<OsString>,
    /// The size of the page cache [default: as in the recording]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// What the page cache holds at the start
    #[arg(long, value_enum, default_value_t)]
    cache: CacheArg,
    /// Leave out the syncs of the files that match, to see what batching them could gain; repeatable
    #[arg(long, value_name = "GLOB")]
    without_syncs: Vec<OsString>,
    /// Find the least IOPS and throughput that meet a rule, such as 'fsync p99 > 10ms' or 'duration > 30s', at each --disk's latency
    #[arg(long, value_name = "RULE")]
    size_for: Option<String>,
    /// Take it that the program uses these files in this pattern, such as group-commit='*/wal/*'; repeatable
    #[arg(long, value_name = "PATTERN=GLOB", value_parser = super::replay::assumption)]
    assume: Vec<(String, Glob)>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
}

/// One row of the table.
struct Row {
    /// The SPEC as it was given.
    name: String,
    disk: Option<Disk>,
    prediction: Prediction,
    /// The time with every sync, if some were left out.
    with_syncs: Option<Nanos>,
}

/// What `--size-for` found at one disk's latency.
struct Sized {
    like: String,
    sizing: Sizing,
}

/// All that the command prints.
struct Answers {
    recorded: Nanos,
    simulated: Nanos,
    basis: Basis,
    has_calls: bool,
    patterns: Vec<&'static str>,
    /// The file whose pattern the trace leaves open.
    open_file: Option<Bytes>,
    rows: Vec<Row>,
    /// Each `--place`'s directory and SPEC.
    places: Vec<(Bytes, String)>,
    /// With the recorded times, and on the first disk.
    recorded_path: CriticalPath,
    first_path: Option<CriticalPath>,
    memory: Option<(Size, Misses)>,
    goal: Option<(Rule, Vec<Sized>)>,
    is_without_syncs: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let named = |spec: &String| Ok((spec.clone(), places::disk(spec).context("--disk")?));
    let disks = args.disk.iter().map(named).collect::<Result<Vec<_>>>()?;
    let places = args.place.iter().map(|word| places::Place::read(word));
    let places = places.collect::<Result<Vec<_>>>()?;
    let goal = args.size_for.as_deref().map(Rule::goal).transpose().context("--size-for")?;
    let is_too_small = |size: Size| size.0 < 64 << 10;
    ensure!(
        !args.memory.is_some_and(is_too_small),
        "--memory must be at least 64KiB; write a size with its unit, like 512MiB"
    );

    let pass = Pass::open(&args.trace, &args.read)?;
    let header = pass.header().clone();
    let (program, health) = survey(pass, &args.assume)
        .with_context(|| format!("cannot predict from {}", Bytes::from(args.trace.as_path())))?;
    input::warn_about(&health);
    let scenario = scenario(&args, &places, &program, &header)?;
    let mut answers = answer(&program, &scenario, &disks)?;
    let directories = scenario.places.iter().map(|(directory, _)| directory.clone());
    answers.places = directories.zip(places.into_iter().map(|place| place.spec)).collect();
    if let Some(goal) = goal {
        size(&program, &scenario, &disks, goal, &mut answers)?;
    }
    warn(&program, &header, &answers);
    let mut sized = answers.goal.iter().flat_map(|(_, sized)| sized);
    let is_forbidden = sized.any(|one| !matches!(one.sizing, Sizing::Found(..)));
    output::even_if_unread(if args.json {
        output::json(&json::of(&answers))
    } else {
        print(&answers)
    })?;
    Ok(if is_forbidden { Status::Found } else { Status::Done })
}

fn print(answers: &Answers) -> Result<()> {
    let mut out = output::stdout();
    text::write(answers, &mut out)?;
    Ok(out.flush()?)
}

fn survey(pass: Pass, assumptions: &[(String, Glob)]) -> Result<(Program, Health)> {
    let mut resolver = Resolver::with_tree(pass.header());
    let mut survey = Survey::new(pass.header(), pass.window())?;
    for (name, glob) in assumptions {
        let known = Assumption::ALL.iter().find(|(known, _)| known == name);
        survey.assume(known.ok_or_else(|| ReplayError::UnknownPattern(name.clone()))?.1, glob);
    }
    let health =
        pass.resolve(&mut resolver, |operation, selected| Ok(survey.push(operation, selected)?))?;
    for (name, glob) in survey.unused_assumptions().map(|at| &assumptions[at]) {
        output::warn(format_args!("--assume {name}='{}' matches no file in the trace", glob.0));
    }
    Ok((survey.finish(resolver, &health)?, health))
}

fn scenario(
    args: &Args,
    places: &[places::Place],
    program: &Program,
    header: &Header,
) -> Result<Scenario> {
    let find = |flag, given: &Bytes| places::find(flag, given, program, header);
    let only = args.only.iter().map(|given| find("--only", &given.as_os_str().into()));
    let placed =
        places.iter().map(|place| Ok((find("--place", &place.directory)?, place.disk.clone())));
    let globs = args.without_syncs.iter().map(|glob| Glob(glob.as_os_str().into()));
    let scenario = Scenario {
        only: only.collect::<Result<_>>()?,
        places: placed.collect::<Result<_>>()?,
        memory: args.memory.map(|size| size.0),
        cache: match args.cache {
            CacheArg::Cold => CacheStart::Cold,
            CacheArg::Warm => CacheStart::Warm,
            CacheArg::Recorded => CacheStart::Recorded,
        },
        without_syncs: globs.collect(),
        ..Scenario::default()
    };
    let needs_calls = [
        ("--memory", scenario.memory.is_some()),
        ("--cache", scenario.cache != CacheStart::Recorded),
        ("--without-syncs", !scenario.without_syncs.is_empty()),
    ];
    if let Some((flag, _)) = needs_calls.iter().find(|flag| flag.1 && !program.has_calls()) {
        bail!(
            "{flag} needs the program's calls, and this trace has only the block requests below the page cache; record with `iotape record -- CMD`"
        );
    }
    for (at, (directory, _)) in scenario.places.iter().enumerate() {
        let is_repeated = scenario.places[..at].iter().any(|(earlier, _)| earlier == directory);
        ensure!(!is_repeated, "--place gives {directory} two disks");
    }
    for glob in &scenario.without_syncs {
        if !glob.matches(b"") && !program.paths().any(|path| glob.matches_tail(path)) {
            output::warn(format_args!("--without-syncs '{}' matches no path in the trace", glob.0));
        }
    }
    Ok(scenario)
}

fn row(
    program: &Program,
    name: &str,
    scenario: &Scenario,
) -> Result<Row, iotape_predict::PredictError> {
    let synced = Scenario { without_syncs: Vec::new(), ..scenario.clone() };
    let with_syncs = (!scenario.without_syncs.is_empty()).then(|| program.simulate(&synced));
    Ok(Row {
        name: escape(name.as_bytes()).to_string(),
        disk: scenario.disk.clone(),
        prediction: program.predict(scenario)?,
        with_syncs: with_syncs.transpose()?.map(|outcome| outcome.time),
    })
}

fn answer(program: &Program, scenario: &Scenario, disks: &[(String, Disk)]) -> Result<Answers> {
    let mut scenarios =
        Vec::from_iter(disks.iter().map(|(name, disk)| (&name[..], scenario.on(disk))));
    if disks.is_empty() && !scenario.places.is_empty() {
        scenarios.push(("as recorded", scenario.clone()));
    }
    let as_recorded =
        Scenario { without_syncs: scenario.without_syncs.clone(), ..Scenario::default() };
    let first = scenarios.first().map(|(_, first)| first);
    let misses = scenario.memory.map(|_| program.misses(first.unwrap_or(scenario)));
    let recorded_path = program.critical_path(&as_recorded)?;
    Ok(Answers {
        recorded: program.recorded,
        simulated: recorded_path.time,
        basis: program.basis,
        has_calls: program.has_calls(),
        patterns: program.patterns().into(),
        open_file: program.open_file().cloned(),
        rows: in_parallel(&scenarios, |(name, scenario)| row(program, name, scenario))?,
        places: Vec::new(),
        recorded_path,
        first_path: first.map(|first| program.critical_path(first)).transpose()?,
        memory: scenario.memory.map(Size).zip(misses.transpose()?.flatten()),
        goal: None,
        is_without_syncs: !scenario.without_syncs.is_empty(),
    })
}

/// Sizes a disk like each of those given, and adds a row for each that is found.
fn size(
    program: &Program,
    scenario: &Scenario,
    disks: &[(String, Disk)],
    goal: Rule,
    answers: &mut Answers,
) -> Result<()> {
    let assumed = [(ASSUMED_DISK.into(), places::disk(ASSUMED_DISK)?)];
    if disks.is_empty() {
        output::note(format_args!(
            "sizing a disk with {ASSUMED_DISK}; give --disk for another latency, or for flushes"
        ));
    }
    let sized =
        in_parallel(if disks.is_empty() { &assumed[..] } else { disks }, |(name, like)| {
            let like_name = escape(name.as_bytes()).to_string();
            Ok(Sized { like: like_name, sizing: program.size_for(&goal, like, scenario)? })
        })?;
    for one in &sized {
        if let Sizing::Found(disk, _) = &one.sizing {
            answers.rows.push(row(program, &disk.to_string(), &scenario.on(disk))?);
        }
    }
    answers.goal = Some((goal, sized));
    Ok(())
}

fn warn(program: &Program, header: &Header, answers: &Answers) {
    if header.origin.stops_threads() && !answers.rows.is_empty() {
        output::warn(format_args!(
            "the prediction is rough: a trace from {} shows neither waits nor misses, and its times are partly the tracer's; for a close one, record as root with `iotape record`",
            header.origin.name()
        ));
    }
    let is_never_flushed = |row: &Row| {
        let flushes = row.prediction.outcome.traffic.first().map(|traffic| traffic.flushes);
        row.disk.as_ref().is_some_and(|disk| disk.flush > Nanos::ZERO) && flushes == Some(0)
    };
    if !program.has_calls() && answers.rows.iter().any(is_never_flushed) {
        output::warn(
            "flush= has no effect, since the trace has no flushes; a disk without a write cache gets none, so record the program's calls to see its syncs",
        );
    }
    if answers.memory.is_some() && program.has_mapped_reads() {
        output::warn(
            "the misses may be too few: the program reads through mappings, and a page that is mapped already makes no fault that a trace could show",
        );
    }
}
