//! `iotape profile`: record, summarise, report and replay, in one step.

use super::record::Recording;
use super::{replay, report, stats};
use crate::Status;
use crate::input::{self, ReadArgs};
use crate::mapping::MapArgs;
use crate::output::{self, OutputFile};
use crate::table::Table;
use crate::target::TargetArgs;
use anyhow::{Context, Result, ensure};
use iotape_model::units::{count, counted};
use iotape_model::{Bytes, Nanos};
use iotape_replay::{CallTimes, Options, Place, Report, prepare};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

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
    if let Some(status @ 1..) = Recording::start(&args.target, &tape)?.run(|_| Ok(()))? {
        output::warn(format_args!("the command ended with status {status}"));
    }

    let collected = report::collect(&tape, report::label(&tape, &[]), &ReadArgs::default(), 1)?;
    stats::print(&collected.summary)?;
    input::warn_about(&collected.summary.health);
    report::save_page(&[collected], page_file, &page)?;

    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let replays = args
        .replay_on
        .iter()
        .map(|folder| replay_on(folder, &tape, &args, &stop))
        .collect::<Result<Vec<_>>>()?;
    compare(&args.replay_on, &replays)?;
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
        let made = tempfile::Builder::new().prefix("iotape-replay-").tempdir_in(folder);
        // The system's reason is enough without the random name that goes with it.
        let made = made.map_err(|error| error.kind()).map_err(std::io::Error::from);
        Ok(Fresh(
            made.with_context(|| {
                format!("--replay-on {}: cannot make a folder there", Bytes::from(folder))
            })?
            .keep(),
        ))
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
    report.warnings.iter().for_each(|warning| output::warn(format_args!("on {shown}: {warning}")));
    for mismatch in &report.first_mismatches {
        let iotape_replay::Mismatch { call, path, recorded, replayed } = mismatch;
        output::warn(format_args!(
            "on {shown}: {call} of {path} gave {replayed}, and had given {recorded}"
        ));
    }
    Ok(report)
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
