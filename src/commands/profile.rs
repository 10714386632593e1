//! `iotape profile`: record, summarise, report and replay, in one step.

use super::record::Recording;
use super::{replay, report, stats};
use crate::Status;
use crate::input::{self, Pass, ReadArgs};
use crate::mapping::MapArgs;
use crate::output::{self, OutputFile};
use crate::target::{Backend, Layer, Omission, TargetArgs, ending_signals};
use anyhow::{Context, Result, ensure};
use iotape_analyze::Summary;
use iotape_capture::probe::ProbeError;
use iotape_model::{Bytes, PathRule, Pattern, RuleEffect, path};
use iotape_replay::audit::SYSTEM_DIRECTORIES;
use iotape_replay::{Options, Place, Report, prepare};
use signal_hook::flag;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Record a program, show where its time went, and replay it on other storage
///
/// Writes the tape NAME.iot and the report NAME.html. The exit status is 1 if a replayed call
/// ended otherwise than it was recorded.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  iotape profile --replay-on /dev/shm -- git status\n  sudo iotape profile -p 4242 --duration 30s --only /var/lib/db --replay-on /mnt/nvme"
)]
pub struct Args {
    /// The name of the tape and the report; by default, the command's
    #[arg(short, long, value_name = "NAME")]
    output: Option<PathBuf>,
    /// Replay the program's data, but not the system's directories, in a fresh directory under DIR, which is removed afterwards; repeatable
    #[arg(long, value_name = "DIR")]
    replay_on: Vec<PathBuf>,
    /// Replay only the files under DIR, and keep the recorded time of the rest; repeatable
    #[arg(long, value_name = "DIR", requires = "replay_on")]
    only: Vec<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    fn file(&self, ending: &str) -> Result<OutputFile> {
        let program =
            self.target.command.first().and_then(|program| Path::new(program).file_name());
        let name = self.output.clone().or(program.map(PathBuf::from)).unwrap_or("profile".into());
        let has_ending = name.extension().is_some_and(|found| found == "iot" || found == "html");
        let path = if has_ending {
            name.with_extension(ending)
        } else {
            name.with_added_extension(ending)
        };
        // `-o app` names both files, and `-o app.iot` only the tape.
        if self.output.is_some() && (!has_ending || path == name) {
            OutputFile::create(&path, &[])
        } else {
            OutputFile::create_default(&path, &[])
        }
    }
}

pub fn run(args: Args) -> Result<Status> {
    // What can go wrong later is checked before the command has its effects.
    ensure!(
        args.replay_on.is_empty() || args.target.names_processes() || !args.target.is_given(),
        "--replay-on replays a program's calls; for a device's requests use `iotape replay --onto`"
    );
    args.replay_on.iter().try_for_each(|directory| Fresh::under(directory).map(drop))?;
    let (tape, page) = (args.file("iot")?, args.file("html")?);
    // The recorder hides what was ignored, by its own handlers.
    let signals: Vec<_> = ending_signals().collect();
    let recording = start(&args, tape)?;
    let tape = recording.path().to_owned();
    if let Some(status @ 1..) = recording.run()? {
        output::warn(format_args!("the command ended with status {status}"));
    }

    // A signal ends the command at once, until there is a replay's directory to remove first.
    let (at_once, stop) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicBool::new(false)));
    for signal in signals {
        flag::register_conditional_shutdown(signal, 128 + signal, at_once.clone())?;
        flag::register(signal, stop.clone())?;
    }
    let collected = report::collect(&tape, report::label(&tape, &[]), &ReadArgs::default(), 1)?;
    output::even_if_unread(stats::print(&collected.summary))?;
    input::warn_about(&collected.summary.health);
    let staying = system_directories(&collected.summary);
    report::save_page(&[collected], page)?;

    at_once.store(false, Ordering::SeqCst);
    let replays = replay_on_each(&tape, &args, staying, &stop)?;
    let targets = args.replay_on.iter().map(|it| Bytes::from(it.as_path()).to_string());
    let named = Vec::from_iter(targets.zip(&replays));
    replay::table::warn_about(&named);
    output::even_if_unread(print(&named))?;
    Ok(if replays.iter().any(|replay| replay.mismatches > 0) {
        Status::Found
    } else {
        Status::Done
    })
}

/// Starts to record all that `explain` can use, or as much of it as this user and kernel allow.
fn start(args: &Args, tape: OutputFile) -> Result<Recording> {
    let target = TargetArgs { prefers_stacks: true, ..args.target.clone() };
    let has_block = target.with.contains(&Layer::Block) || !target.devices.is_empty();
    let is_unwanted = target.without.contains(&Omission::Block);
    ensure!(!(has_block && is_unwanted), "--without block contradicts --with block and --device");
    let may_load = rustix::process::geteuid().is_root() && target.backend != Backend::Ptrace;
    if has_block || is_unwanted || !may_load || !target.names_processes() {
        return Recording::start(&target, tape);
    }
    let with = [&target.with[..], &[Layer::Block]].concat();
    match Recording::start(&TargetArgs { with, ..target.clone() }, tape) {
        // The programs are loaded before the command runs, so it has had no effect yet.
        Err(error)
            if error.downcast_ref().is_some_and(|it| !matches!(it, ProbeError::Target(_))) =>
        {
            output::note(format_args!("recording no block requests: {error}"));
            Recording::start(&target, args.file("iot")?)
        }
        started => started,
    }
}

/// A directory of iotape's own, removed when it is dropped.
struct Fresh(PathBuf);

impl Fresh {
    fn under(directory: &Path) -> Result<Fresh> {
        // This way of making it keeps the random name out of the error.
        let make = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        let mut builder = tempfile::Builder::new();
        let made = builder.prefix("iotape-replay-").disable_cleanup(true).make_in(directory, make);
        let failure =
            || format!("--replay-on {}: cannot make a directory there", Bytes::from(directory));
        Ok(Fresh(made.with_context(failure)?.path().into()))
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        let (Some(parent), Some(name)) = (self.0.parent(), self.0.file_name()) else { return };
        if let Err(error) =
            File::open(parent).and_then(|parent| prepare::remove(parent.as_fd(), name.as_bytes()))
        {
            output::warn(format_args!("cannot remove {}: {error}", Bytes::from(self.0.as_path())));
        }
    }
}

/// The system's directories that stay where they are: all but those in which the program started,
/// wrote or synced.
fn system_directories(summary: &Summary) -> Vec<Pattern> {
    let changed = summary.storage_files().filter(|it| it.bytes_written > 0 || it.syncs.count > 0);
    let own = Vec::from_iter(changed.map(|file| &file.path).chain(&summary.header.cwd));
    let stays = |system: &&&str| own.iter().all(|it| path::under(it, system.as_bytes()).is_none());
    SYSTEM_DIRECTORIES.iter().filter(stays).map(|&system| Pattern::Path(system.into())).collect()
}

/// Replays the tape under each directory of `--replay-on`, without the files that are `staying`.
fn replay_on_each(
    tape: &Path,
    args: &Args,
    staying: Vec<Pattern>,
    stop: &Arc<AtomicBool>,
) -> Result<Vec<Report>> {
    let Some(first) = args.replay_on.first() else { return Ok(Vec::new()) };
    let pass = Pass::open(tape, &ReadArgs::default())?;
    let mut options = Options::new(Place::Root(first.clone()));
    let paths = MapArgs { only: args.only.clone(), ..MapArgs::default() };
    (options.map, options.stop) = (paths.load(pass.header(), false)?, stop.clone());
    if args.only.is_empty() {
        let (effect, label) = (RuleEffect::Ignore, String::new());
        options.map.add(PathRule { effect, patterns: staying, recursive: true, label });
    }
    let (planned, _) = replay::plan(pass, &options, false).context("cannot replay the tape")?;
    let replay_on = |directory: &PathBuf| {
        let root = Fresh::under(directory)?;
        let report =
            planned.run_in(&Place::Root(root.0.clone()), None, &mut replay::shown_progress());
        report.with_context(|| format!("cannot replay on {}", Bytes::from(directory.as_path())))
    };
    args.replay_on.iter().map(replay_on).collect()
}

fn print(replays: &[(String, &Report)]) -> Result<()> {
    let mut out = output::stdout();
    if !replays.is_empty() {
        writeln!(out)?;
        replay::table::write(&mut out, replays)?;
    }
    Ok(out.flush()?)
}
