//! `-M`, `-C`, `-p` and `-r`, which take the recorded paths to be the real ones.

use super::{Args, guesses};
use crate::commands::prepare::{Survey, survey};
use crate::commands::replay::replay;
use crate::input::{self, Pass, ReadArgs};
use crate::mapping::MapArgs;
use crate::{Status, output};
use anyhow::{Context, Result, bail};
use iotape_model::units::counted;
use iotape_model::{Bytes, PathMap};
use iotape_replay::check::{Cause, check};
use iotape_replay::{Options, Place, Timing, prepare};
use iotape_resolve::{Content, StartingTree};
use iotape_transform::path_rules::Syntax;
use rustix::thread::{CpuSet, sched_setaffinity};
use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

/// A trace, where its paths lead, and how to read it.
struct Job<'a> {
    trace: &'a Path,
    read: ReadArgs,
    map: PathMap,
}

pub fn run(args: &Args, trace: &Path) -> Result<Status> {
    if let Some(cpu) = args.bind {
        bind(cpu)
            .with_context(|| format!("cannot run on CPU {cpu}; `nproc` says how many there are"))?;
    }
    let here = std::env::current_dir().context("cannot find the working directory")?;
    let mut header = iotape_formats::open(trace)?.source.header().clone();
    let read = ReadArgs { cwd: header.cwd.is_none().then(|| here.clone()), ..ReadArgs::default() };
    let directory = header.cwd.get_or_insert(here.as_path().into()).clone();
    let (map, ignore) = (args.map.clone(), args.ignore.clone());
    let rules = MapArgs { map, ignore, only: Vec::new(), syntax: Syntax::Ioreplay };
    let map = rules.load(&header, true)?;
    let guessed =
        if args.dont_fix { None } else { guesses::apply(trace, directory.as_path(), &map)? };
    let job = Job { trace: guessed.as_ref().map_or(trace, |copy| copy.path()), read, map };
    let start = Instant::now();
    let (seconds, differs) = if args.walk || args.check || args.prepare {
        let pass = Pass::open(job.trace, &job.read)?;
        let Survey { tree, health, .. } = survey(pass, job.trace, &job.map)?;
        input::warn_about(&health);
        if args.prepare && !args.walk && !args.check {
            for path in prepare::create_missing(&tree, &job.map, args.overwrite)? {
                output::note(format_args!("made {path}"));
            }
        }
        let differs = !args.walk && show_problems(&tree, &job.map);
        (start.elapsed().as_secs_f64(), differs)
    } else {
        job.replay(args)?
    };
    let mut out = output::stdout();
    writeln!(out, "Result: {seconds:.6}")?;
    out.flush()?;
    Ok(if differs { Status::Found } else { Status::Done })
}

fn bind(cpu: usize) -> Result<()> {
    if cpu >= CpuSet::MAX_CPU {
        bail!("there is no such CPU");
    }
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}

impl Job<'_> {
    /// The seconds that it took, and whether any call ended otherwise than in the trace.
    fn replay(self, args: &Args) -> Result<(f64, bool)> {
        let mut options = Options::new(Place::InPlace { overwrite: args.overwrite });
        options.timing = args.timing;
        options.scale =
            if matches!(args.timing, None | Some(Timing::Diff)) { args.scale } else { 1.0 };
        options.map = self.map;
        let (report, health) = replay(self.trace, &self.read, |_| Ok(options))?;
        input::warn_about(&health);
        report.warnings.iter().for_each(output::warn);
        for it in &report.first_mismatches {
            error_line(format_args!(
                "{} {}: {}, but the trace has {}",
                it.call, it.path, it.replayed, it.recorded
            ));
        }
        if report.mismatches > 0 {
            error_line(format_args!(
                "{} differed in all; -C lists the causes",
                counted(report.mismatches, "call")
            ));
        }
        Ok((report.elapsed_s, report.mismatches > 0))
    }
}

/// Scripts look for this prefix.
fn error_line(message: impl Display) {
    let _ = writeln!(io::stderr(), "E!! {message}");
}

/// Shows each cause, then the files to make with their sizes. True if there is any.
fn show_problems(tree: &StartingTree, map: &PathMap) -> bool {
    let problems = check(tree, None, map);
    problems.iter().for_each(error_line);
    let short = problems.iter().filter(|problem| problem.cause == Cause::TooShort);
    let short: HashSet<&Bytes> = short.map(|problem| &problem.path).collect();
    let mut heading = Some("Files to make (-p makes those that are absent):\n");
    // A missing directory is one cause, but each file under it is listed.
    for item in tree.items.iter().filter(|_| !problems.is_empty()) {
        let (Content::File(data), Some(path)) = (&item.content, map.apply(&item.path)) else {
            continue;
        };
        let path = Bytes::from(&path[..]);
        let reason = match path.as_path().symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => "absent",
            _ if short.contains(&path) => "too short",
            _ => continue,
        };
        let _ = writeln!(
            io::stderr(),
            "{}{path} {}: {reason}",
            heading.take().unwrap_or(""),
            data.size
        );
    }
    !problems.is_empty()
}
