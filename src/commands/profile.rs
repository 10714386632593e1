//! `iotape profile`: record, summarise, report and replay, in one step.

use super::record::Recording;
use super::{replay, report, stats};
use crate::Status;
use crate::input::{self, ReadArgs};
use crate::mapping::MapArgs;
use crate::output::{self, OutputFile};
use crate::table::Table;
use crate::target::{TargetArgs, ending_signals};
use anyhow::{Context, Result, ensure};
use iotape_model::units::{count, counted};
use iotape_model::{Bytes, Nanos};
use iotape_replay::{CallTimes, Mismatch, Options, Place, Report, prepare};
use signal_hook::flag;
use std::fmt::Display;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The calls that get a line of their own beside the replays' totals.
const CALLS_SHOWN: usize = 6;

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
    /// Replay in a fresh folder under DIR, which is removed afterwards; repeatable
    #[arg(long, value_name = "DIR")]
    replay_on: Vec<PathBuf>,
    /// Replay only the files under DIR, and keep the recorded time of the rest; repeatable
    #[arg(long, value_name = "DIR", requires = "replay_on")]
    only: Vec<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    fn file(&self, ending: &str) -> PathBuf {
        let program =
            self.target.command.first().and_then(|program| Path::new(program).file_name());
        let name = self.output.clone().or(program.map(PathBuf::from)).unwrap_or("profile".into());
        let has_ending = name.extension().is_some_and(|found| found == "iot" || found == "html");
        if has_ending { name.with_extension(ending) } else { name.with_added_extension(ending) }
    }
}

pub fn run(args: Args) -> Result<Status> {
    // What can go wrong later is checked before the command has its effects.
    ensure!(
        args.replay_on.is_empty() || args.target.names_processes() || !args.target.is_given(),
        "--replay-on replays a program's calls; for a device's requests use `iotape replay --onto`"
    );
    args.replay_on.iter().try_for_each(|folder| Fresh::under(folder).map(drop))?;
    let (tape, page) = (args.file("iot"), args.file("html"));
    let page_file = OutputFile::create(&page, &[])?;
    // The recorder hides what was ignored, by its own handlers.
    let signals: Vec<_> = ending_signals().collect();
    if let Some(status @ 1..) = Recording::start(&args.target, &tape)?.run()? {
        output::warn(format_args!("the command ended with status {status}"));
    }

    // A signal ends the command at once, until there is a replay's folder to remove first.
    let (at_once, stop) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicBool::new(false)));
    for signal in signals {
        flag::register_conditional_shutdown(signal, 128 + signal, at_once.clone())?;
        flag::register(signal, stop.clone())?;
    }
    let collected = report::collect(&tape, report::label(&tape, &[]), &ReadArgs::default(), 1)?;
    output::even_if_unread(stats::print(&collected.summary))?;
    input::warn_about(&collected.summary.health);
    report::save_page(&[collected], page_file, &page)?;

    at_once.store(false, Ordering::SeqCst);
    let replays = args
        .replay_on
        .iter()
        .map(|folder| replay_on(folder, &tape, &args, &stop))
        .collect::<Result<Vec<_>>>()?;
    warn_about(&args.replay_on, &replays);
    output::even_if_unread(compare(&args.replay_on, &replays))?;
    Ok(if replays.iter().any(|replay| replay.mismatches > 0) {
        Status::Found
    } else {
        Status::Done
    })
}

/// A folder of iotape's own, removed when it is dropped.
struct Fresh(PathBuf);

impl Fresh {
    fn under(folder: &Path) -> Result<Fresh> {
        // This way of making it keeps the random name out of the error.
        let make = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        let mut builder = tempfile::Builder::new();
        let made = builder.prefix("iotape-replay-").disable_cleanup(true).make_in(folder, make);
        let failure = || format!("--replay-on {}: cannot make a folder there", Bytes::from(folder));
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

fn replay_on(folder: &Path, tape: &Path, args: &Args, stop: &Arc<AtomicBool>) -> Result<Report> {
    let (root, shown) = (Fresh::under(folder)?, Bytes::from(folder));
    let paths = MapArgs { only: args.only.clone(), ..MapArgs::default() };
    let replayed = replay::replay(tape, &ReadArgs::default(), |header| {
        let mut options = Options::new(Place::Root(root.0.clone()));
        (options.map, options.stop) = (paths.load(header)?, stop.clone());
        Ok(options)
    });
    let (report, _) = replayed.with_context(|| format!("cannot replay on {shown}"))?;
    Ok(report)
}

/// Shows each replay's warnings and first mismatches; a warning that all have, only once.
fn warn_about(folders: &[PathBuf], replays: &[Report]) {
    let is_common =
        |warning: &&String| replays.iter().all(|report| report.warnings.contains(warning));
    replays
        .iter()
        .take(1)
        .flat_map(|first| &first.warnings)
        .filter(is_common)
        .for_each(output::warn);
    for (folder, report) in folders.iter().zip(replays) {
        let shown = Bytes::from(folder.as_path());
        for warning in report.warnings.iter().filter(|warning| !is_common(warning)) {
            output::warn(format_args!("on {shown}: {warning}"));
        }
        for Mismatch { call, path, recorded, replayed } in &report.first_mismatches {
            output::warn(format_args!(
                "on {shown}: {call} of {path} gave {replayed}, and had given {recorded}"
            ));
        }
    }
}

/// Prints the recording's times beside each replay's.
fn compare(folders: &[PathBuf], replays: &[Report]) -> Result<()> {
    let Some(first) = replays.first() else { return Ok(()) };
    let on: Vec<String> =
        folders.iter().map(|folder| format!(">on {}", Bytes::from(folder.as_path()))).collect();
    let mut table = Table::new(
        &["", ">recorded"].into_iter().chain(on.iter().map(String::as_str)).collect::<Vec<_>>(),
    );
    let mut row = |label: &str, recorded: String, replayed: &dyn Fn(&Report) -> String| {
        let cells: Vec<String> =
            [label.into(), recorded].into_iter().chain(replays.iter().map(replayed)).collect();
        table.row(&cells.iter().map(|cell| cell as &dyn Display).collect::<Vec<_>>());
    };
    let time = |seconds: Option<f64>| {
        seconds.map_or("-".into(), |seconds| Nanos((seconds * 1e9) as u64).to_string())
    };
    let sum = |report: &Report, part: fn(&CallTimes) -> Option<f64>| {
        report.by_call.iter().map(part).sum()
    };
    row("run time", time(Some(first.original_s)), &|replay| time(Some(replay.elapsed_s)));
    row("in the replayed calls", time(sum(first, |call| call.recorded_s)), &|replay| {
        time(sum(replay, |call| call.replayed_s))
    });
    for call in first.by_call.iter().take(CALLS_SHOWN) {
        let same = |replay: &Report| {
            replay.by_call.iter().find(|other| other.name == call.name)?.replayed_s
        };
        row(
            &format!("  {} ({})", call.name, count(call.count)),
            time(call.recorded_s),
            &|replay| time(same(replay)),
        );
    }
    row("mismatches", String::new(), &|replay| count(replay.mismatches).to_string());

    let mut out = output::stdout();
    writeln!(
        out,
        "\nReplayed {} of {}\n{table}",
        count(first.replayed),
        counted(first.calls, "call")
    )?;
    let skipped = first.skipped.iter().filter(|(_, calls)| **calls > 0);
    let skipped: Vec<String> =
        skipped.map(|(reason, calls)| format!("{} {reason}", count(*calls))).collect();
    if !skipped.is_empty() {
        writeln!(out, "  Not issued: {}.", skipped.join(", "))?;
    }
    Ok(out.flush()?)
}
