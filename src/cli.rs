//! The list of commands. Each command's flags and help are in its own file.

use crate::{Status, commands, old_names, open_files};
use clap::Parser;
use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use std::ffi::OsString;
use std::path::Path;

/// The older tools that iotape answers to, as a command or through a link of that name.
pub const OLD_NAMES: &[&str] = &[
    "ioreplay",
    "ioprofiler",
    "ioprofiler-trace",
    "dcsnoop",
    "dcstat",
    "blktrace",
    "blkparse",
    "btrace",
    "btt",
    "blkiomon",
    "btrecord",
    "btreplay",
    "bno_plot",
    "iowatcher",
];

/// Record a Linux program's I/O, explain it, and replay it on other storage
#[derive(Parser)]
#[command(
    name = "iotape",
    version,
    after_help = "Example:\n  iotape profile --replay-on /dev/shm -- git status"
)]
pub enum Command {
    Profile(commands::profile::Args),
    Record(commands::record::Args),
    Print(commands::print::Args),
    Stats(commands::stats::Args),
    Explain(commands::explain::Args),
    Latency(commands::latency::Args),
    Top(commands::top::Args),
    Watch(commands::watch::Args),
    Report(commands::report::Args),
    Check(commands::check::Args),
    Prepare(commands::prepare::Args),
    Replay(commands::replay::Args),
    Predict(commands::predict::Args),
    Probe(commands::probe::Args),
    Compare(commands::compare::Args),
    Convert(commands::convert::Args),
    Doctor(commands::doctor::Args),
    InstallLinks(commands::install_links::Args),
    Manual(commands::manual::Args),
    Ioreplay(old_names::ioreplay::Args),
    Ioprofiler(old_names::ioprofiler::Args),
    IoprofilerTrace(old_names::ioprofiler_trace::Args),
    Dcsnoop(old_names::dcsnoop::Args),
    Dcstat(old_names::dcstat::Args),
    Blktrace(old_names::blktrace::Args),
    Blkparse(old_names::blkparse::Args),
    Btrace(old_names::btrace::Args),
    Btt(old_names::btt::Args),
    Blkiomon(old_names::blkiomon::Args),
    Btrecord(old_names::btrecord::Args),
    Btreplay(old_names::btreplay::Args),
    #[command(name = "bno_plot")]
    BnoPlot(old_names::bno_plot::Args),
    Iowatcher(old_names::iowatcher::Args),
}

/// Reads the command line. Run through a link with an old tool's name, it is that tool's.
pub fn parse() -> Command {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let program = words.first().and_then(|word| Path::new(word).file_name());
    if let Some(name) = OLD_NAMES.iter().find(|name| program == Some(name.as_ref())) {
        words.splice(..1, ["iotape".into(), name.into()]);
    }
    // A program that iotape starts must have the user's own limit. It comes after `--`, but the
    // older tools have other ways to name one.
    let is_old = OLD_NAMES.iter().any(|name| words.get(1).is_some_and(|word| word == name));
    if !is_old && !words.iter().any(|word| word == "--") {
        open_files::raise_limit();
    }
    Command::try_parse_from(&words).unwrap_or_else(|mut error| {
        suggest_dashes(&mut error, &words);
        // Scripts know these two by other statuses for a wrong flag.
        let status = match words.get(1).and_then(|word| word.to_str()) {
            Some("ioreplay") if error.use_stderr() => 255,
            Some("ioprofiler-trace") if error.use_stderr() => 1,
            _ => error.exit_code(),
        };
        let _ = error.print();
        std::process::exit(status)
    })
}

/// Answers `iotape record make`, which is how strace and time take a command.
fn suggest_dashes(error: &mut clap::Error, words: &[OsString]) {
    let (Some(command), Some(ContextValue::String(word))) =
        (words.get(1), error.get(ContextKind::InvalidArg))
    else {
        return;
    };
    let runs_one = command == "record" || command == "profile";
    if runs_one && error.kind() == ErrorKind::UnknownArgument && !word.starts_with('-') {
        let tip =
            format!("put -- before the command to trace: iotape {} -- {word} …", command.display());
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![StyledStr::from(tip)]));
    }
}

impl Command {
    pub fn run(self) -> anyhow::Result<Status> {
        match self {
            Self::Profile(args) => commands::profile::run(args),
            Self::Record(args) => commands::record::run(args),
            Self::Print(args) => commands::print::run(args),
            Self::Stats(args) => commands::stats::run(args),
            Self::Explain(args) => commands::explain::run(args),
            Self::Latency(args) => commands::latency::run(args),
            Self::Top(args) => commands::top::run(args),
            Self::Watch(args) => commands::watch::run(args),
            Self::Report(args) => commands::report::run(args),
            Self::Check(args) => commands::check::run(args),
            Self::Prepare(args) => commands::prepare::run(args),
            Self::Replay(args) => commands::replay::run(args),
            Self::Predict(args) => commands::predict::run(args),
            Self::Probe(args) => commands::probe::run(args),
            Self::Compare(args) => commands::compare::run(args),
            Self::Convert(args) => commands::convert::run(args),
            Self::Doctor(args) => commands::doctor::run(args),
            Self::InstallLinks(args) => commands::install_links::run(args),
            Self::Manual(args) => commands::manual::run(args),
            Self::Ioreplay(args) => old_names::ioreplay::run(args),
            Self::Ioprofiler(args) => old_names::ioprofiler::run(args),
            Self::IoprofilerTrace(args) => old_names::ioprofiler_trace::run(args),
            Self::Dcsnoop(args) => old_names::dcsnoop::run(args),
            Self::Dcstat(args) => old_names::dcstat::run(args),
            Self::Blktrace(args) => old_names::blktrace::run(args),
            Self::Blkparse(args) => old_names::blkparse::run(args),
            Self::Btrace(args) => old_names::btrace::run(args),
            Self::Btt(args) => old_names::btt::run(args),
            Self::Blkiomon(args) => old_names::blkiomon::run(args),
            Self::Btrecord(args) => old_names::btrecord::run(args),
            Self::Btreplay(args) => old_names::btreplay::run(args),
            Self::BnoPlot(args) => old_names::bno_plot::run(args),
            Self::Iowatcher(args) => old_names::iowatcher::run(args),
        }
    }
}
