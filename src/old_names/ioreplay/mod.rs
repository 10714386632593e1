//! `ioreplay`: its flags, and the choice of action. [`records`] lists and converts; [`in_place`]
//! checks, prepares and replays.

mod guesses;
mod in_place;
mod records;

use crate::Status;
use crate::output::{self, OutputFile};
use anyhow::Result;
use iotape_formats::Error;
use iotape_replay::Timing;
use records::Trace;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

/// ioreplay's status for a bad flag or a damaged binary trace.
const BAD_INPUT: Status = Status::Code(255);

/// List, convert, check or replay a trace in place, as ioapps' ioreplay does
#[derive(clap::Args)]
#[command(
    version,
    infer_long_args = true,
    args_override_self = true,
    after_help = "Of several actions, the first of -P, -c, -M, -C, -p and -r runs.\n\nExample:\n  iotape ioreplay -r -f app.strace -m paths.map -t asap"
)]
pub struct Args {
    /// The trace
    #[arg(short, long, value_name = "TRACE", default_value = "strace.file")]
    file: PathBuf,
    /// Its format; with strace, any that iotape reads
    #[arg(short = 'F', long, value_enum, default_value = "strace")]
    format: Format,
    /// List the calls that the binary form can hold
    #[arg(short = 'P', long)]
    print: bool,
    /// Write the binary form
    #[arg(short, long)]
    convert: bool,
    /// Where -c writes [default: strace.bin]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Go through the trace without any I/O
    #[arg(short = 'M')]
    walk: bool,
    /// List what would make a replay differ; changes nothing
    #[arg(short = 'C', long)]
    check: bool,
    /// Make the files that the trace needs and that are missing
    #[arg(short, long)]
    prepare: bool,
    /// Replay on the recorded paths
    #[arg(short, long)]
    replicate: bool,
    /// Let -r alter files that exist and are not mapped, and let -r and -p make files among the system's or another user's
    #[arg(long)]
    overwrite: bool,
    /// Show each call's count and total time first
    #[arg(short = 'S')]
    totals: bool,
    /// The same as -S; a word after it is ignored
    #[arg(long, value_name = "WORD", num_args = 0..=1)]
    stats: Option<Option<OsString>>,
    /// How -r paces the calls [default: diff]
    #[arg(short, long, value_name = "diff|exact|asap", value_parser = timing)]
    timing: Option<Timing>,
    /// Multiply the gaps between calls by this, in diff timing
    #[arg(short, long, value_name = "X", default_value = "1", value_parser = scale)]
    scale: f64,
    /// Run on this CPU only
    #[arg(short, long, value_name = "CPU")]
    bind: Option<usize>,
    /// Move paths as this file of "OLD NEW" lines says, or the directory OLD to NEW
    #[arg(short, long, value_name = "FILE|OLD=NEW")]
    map: Vec<OsString>,
    /// Leave out the paths that match a line of this file
    #[arg(short, long, value_name = "FILE")]
    ignore: Vec<PathBuf>,
    /// Do not take UNKNOWN_FILE_PID_FD for a descriptor that the trace never opens
    #[arg(short, long)]
    dont_fix: bool,
    /// Has no effect
    #[arg(short, long = "verbose")]
    _verbose: bool,
    #[arg(hide = true)]
    _operands: Vec<OsString>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Format {
    Strace,
    Bin,
}

fn timing(word: &str) -> Result<Timing, &'static str> {
    match word {
        "diff" => Ok(Timing::Diff),
        "exact" => Ok(Timing::Exact),
        "asap" => Ok(Timing::Asap),
        _ => Err("choose diff, exact or asap"),
    }
}

fn scale(word: &str) -> Result<f64, &'static str> {
    word.parse()
        .ok()
        .filter(|scale: &f64| scale.is_finite() && *scale > 0.0)
        .ok_or("give a number above 0")
}

pub fn run(args: Args) -> Result<Status> {
    let error = match act(&args) {
        Ok(status) => return Ok(status),
        Err(error) => error,
    };
    let status = match error.downcast_ref() {
        Some(Error::Io { cause, .. }) => {
            cause.raw_os_error().map(|errno| Status::Code(errno as u8))
        }
        Some(Error::Invalid { .. }) if args.format == Format::Bin => Some(BAD_INPUT),
        _ => None,
    };
    let Some(status) = status else { return Err(error) };
    output::note(format_args!("{error:#}"));
    Ok(status)
}

fn act(args: &Args) -> Result<Status> {
    let file = plain_file(&args.file);
    let trace = Trace::open(&file, args.format)?;
    let lists = args.print || args.convert;
    let runs = args.walk || args.check || args.prepare || args.replicate;
    if args.totals || args.stats.is_some() {
        trace.print_totals(!lists && !runs)?;
    } else if !lists && !runs {
        output::warn("nothing to do; choose an action, such as -P, -c, -C or -r");
    }
    match () {
        () if !lists && !runs => Ok(Status::Done),
        () if trace.is_empty => nothing_understood(),
        () if args.print => trace.print(),
        () if args.convert => {
            let named = args.output.as_deref().map(plain_file);
            let rules = args.map.iter().map(Path::new).chain(args.ignore.iter().map(AsRef::as_ref));
            let inputs = Vec::from_iter(rules.chain([file.as_path()]));
            trace.convert(OutputFile::named_or(named.as_deref(), "strace.bin".as_ref(), &inputs)?)
        }
        () => in_place::run(args, &file),
    }
}

/// Does what `ioreplay -c -f TEXT -o BINARY` does.
pub fn convert_text(text: &Path, binary: OutputFile) -> Result<Status> {
    Trace::open(text, Format::Strace)?.convert(binary)
}

/// To ioreplay, `-` is a file like any other.
fn plain_file(path: &Path) -> PathBuf {
    if path == Path::new("-") { "./-".into() } else { path.into() }
}

fn nothing_understood() -> Result<Status> {
    let mut out = output::stdout();
    writeln!(out, "The trace has no call that ioreplay knows.")?;
    out.flush()?;
    Ok(Status::Found)
}
