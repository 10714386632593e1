//! `iowatcher`: static plots of block traces, which it can also record.

use super::block_files::refuse;
use super::block_recording;
use crate::Status;
use crate::commands::{report, several};
use crate::input::{Pass, ReadArgs};
use crate::output::{self, OutputFile};
use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use iotape_capture::probe::Session;
use iotape_formats::blktrace::Writer;
use iotape_model::{BlockRequest, Bytes, Nanos, Operation, Source, escape};
use iotape_report::picture::{self, Graph, Options, Stage};
use iotape_report::{Collected, Collector};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;

/// The graphs' names, in the order in which they are drawn. Those of CPUs need mpstat's logs.
const GRAPHS: [(&str, Option<Graph>); 11] = [
    ("io", Some(Graph::Offsets)),
    ("tput", Some(Graph::Throughput)),
    ("latency", Some(Graph::Latency)),
    ("queue-depth", Some(Graph::QueueDepth)),
    ("iops", Some(Graph::Iops)),
    ("seeks", Some(Graph::Seeks)),
    ("cpu-sys", None),
    ("cpu-io", None),
    ("cpu-irq", None),
    ("cpu-soft", None),
    ("cpu-user", None),
];

/// Plot block traces as SVG or PNG, and record one first with -d
#[derive(clap::Args)]
#[command(
    disable_help_flag = true,
    after_help = "Example:\n  iowatcher -t ext4 -t xfs -l Ext4 -l XFS -O tput -O latency -o both.svg\n  \
        iowatcher -d /dev/sda -t trace.dump -p fio job.fio"
)]
pub struct Args {
    /// A trace, the start of its files' names, or a directory of traces; repeatable
    #[arg(short, long = "trace", value_name = "TRACE", required_unless_present = "devices")]
    traces: Vec<PathBuf>,
    /// What to call the trace of the same position; repeatable
    #[arg(short, long = "label", value_name = "TEXT")]
    labels: Vec<OsString>,
    /// The picture to write: .svg or .png [default: trace.svg]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The heading
    #[arg(short = 'T', long, value_name = "TEXT")]
    title: Option<OsString>,
    /// Draw only this graph: io, tput, latency, queue-depth, iops or seeks; repeatable
    #[arg(short = 'O', long, value_name = "GRAPH", value_parser = graph)]
    only_graph: Vec<Option<Graph>>,
    /// Leave this graph out; repeatable
    #[arg(short = 'N', long, value_name = "GRAPH", value_parser = graph)]
    no_graph: Vec<Option<Graph>>,
    /// Smooth the lines over this many seconds
    #[arg(short, long, value_name = "SECONDS")]
    rolling: Option<Nanos>,
    /// The width of each graph
    #[arg(short, long, value_name = "PIXELS", value_parser = clap::value_parser!(u32).range(50..=20_000))]
    width: Option<u32>,
    /// The height of each graph
    #[arg(short, long, value_name = "PIXELS", value_parser = clap::value_parser!(u32).range(20..=20_000))]
    height: Option<u32>,
    /// How many graphs stand side by side
    #[arg(short, long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    columns: u32,
    /// Keep only the requests of these seconds; either end may be left out
    #[arg(short, long, value_name = "MIN:MAX", default_value = ":", hide_default_value = true)]
    xzoom: Zoom<Nanos>,
    /// Keep only the requests that touch these sectors
    #[arg(short, long, value_name = "MIN:MAX", default_value = ":", hide_default_value = true)]
    yzoom: Zoom<u64>,
    /// Draw offsets when requests are queued (Q), issued (D) or completed (C)
    #[arg(short = 'a', long, value_name = "ACTION", default_value = "Q", value_parser = stage())]
    io_plot_action: Stage,
    /// Colour offsets by process
    #[arg(short = 'P', long)]
    per_process_io: bool,
    /// Record this device first, into the first trace's name with .dump; repeatable
    #[arg(short, long = "device", value_name = "DEV")]
    devices: Vec<PathBuf>,
    /// The directory to record into
    #[arg(short = 'D', long, value_name = "DIR", requires = "devices")]
    blktrace_destination: Option<PathBuf>,
    /// Record while PROGRAM runs, and not until Ctrl-C
    #[arg(short, long, requires_all = ["devices", "program"])]
    prog: bool,
    /// The program to run, with its arguments
    #[arg(trailing_var_arg = true, requires = "prog")]
    program: Vec<OsString>,
    #[command(flatten)]
    refused: Refused,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
}

/// The original's flags that are refused.
#[derive(clap::Args)]
struct Refused {
    #[arg(short, long, hide = true, num_args = 0..=1, default_missing_value = "")]
    movie: Option<OsString>,
    #[arg(short = 'K', long, hide = true)]
    keep_movie_svgs: bool,
    #[arg(short = 'C', long, hide = true)]
    codec: Option<OsString>,
    #[arg(short = 'F', long, hide = true)]
    fio_trace: Vec<OsString>,
}

impl Refused {
    fn refuse(&self) -> Result<()> {
        let page = "`iotape report` writes a page that zooms and pans";
        let flags = [
            (self.movie.is_some(), "-m (--movie)", page),
            (self.keep_movie_svgs, "-K (--keep-movie-svgs)", page),
            (self.codec.is_some(), "-C (--codec)", page),
            (!self.fio_trace.is_empty(), "-F (--fio-trace)", "record fio with -d"),
        ];
        refuse("iowatcher", &flags)
    }
}

/// A range, either end of which may be open.
#[derive(Clone, Copy)]
struct Zoom<T>(Option<T>, Option<T>);

impl<T: FromStr + PartialOrd> FromStr for Zoom<T> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Zoom<T>, Self::Err> {
        const EXPECTED: &str = "write two numbers as MIN:MAX, the smaller first";
        let end =
            |text: &str| (!text.is_empty()).then(|| text.parse().map_err(|_| EXPECTED)).transpose();
        let (min, max) = text.split_once(':').ok_or(EXPECTED)?;
        match Zoom(end(min)?, end(max)?) {
            Zoom(Some(min), Some(max)) if min >= max => Err(EXPECTED),
            zoom => Ok(zoom),
        }
    }
}

fn graph(name: &str) -> Result<Option<Graph>, &'static str> {
    let known = GRAPHS.iter().find(|(known, _)| *known == name.replace('_', "-"));
    known
        .map(|(_, graph)| *graph)
        .ok_or("the graphs are io, tput, latency, queue-depth, iops and seeks")
}

fn stage() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(["Q", "D", "C"]).map(|letter| match &letter[..] {
        "Q" => Stage::Queued,
        "D" => Stage::Issued,
        _ => Stage::Completed,
    })
}

pub fn run(mut args: Args) -> Result<Status> {
    args.refused.refuse()?;
    ensure!(!args.only_graph.contains(&None), "-O cpu-… is not supported: no CPU use is recorded");
    let is_chosen = |graph: &Option<Graph>| {
        (args.only_graph.is_empty() || args.only_graph.contains(graph))
            && !args.no_graph.contains(graph)
    };
    let graphs: Vec<Graph> =
        GRAPHS.iter().map(|(_, graph)| *graph).filter(is_chosen).flatten().collect();
    ensure!(!graphs.is_empty(), "-N and -O leave no graph to draw");
    if !args.devices.is_empty() {
        let dump = record(&args)?;
        args.traces.splice(..args.traces.len().min(1), [dump]);
    }
    let paths = args.traces.iter().map(|trace| find(trace)).collect::<Result<Vec<_>>>()?.concat();
    ensure!(args.labels.len() <= paths.len(), "there are more labels (-l) than traces (-t)");
    let inputs: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
    let file = OutputFile::named_or(args.output.as_deref(), Path::new("trace.svg"), &inputs)?;
    let picture = file.path().to_owned();
    let traces =
        (0..paths.len()).map(|at| collect(&paths, at, &args)).collect::<Result<Vec<_>>>()?;
    report::save_picture(&picture::requests(&traces, &graphs, &options(&args)), file)?;
    report::announce(&picture);
    Ok(Status::Done)
}

fn options(args: &Args) -> Options {
    let (width, height) = Options::default().size;
    let bytes = |sector: Option<u64>| sector.map(|sector| sector.saturating_mul(512));
    Options {
        title: args.title.as_ref().map(|title| escape(title.as_bytes()).to_string()),
        size: (args.width.unwrap_or(width), args.height.unwrap_or(height)),
        columns: args.columns,
        rolling: args.rolling.unwrap_or_default(),
        stage: args.io_plot_action,
        by_program: args.per_process_io,
        times: (args.xzoom.0, args.xzoom.1),
        offsets: (bytes(args.yzoom.0), bytes(args.yzoom.1)),
    }
}

/// The traces that `-t` means. As in the original, `NAME` and `NAME.dump` stand for each other.
fn find(trace: &Path) -> Result<Vec<PathBuf>> {
    let dump = trace.with_added_extension("dump");
    if !trace.is_dir() {
        let prefix = Some(trace.with_extension("")).filter(|_| report::has_ending(trace, "dump"));
        let set = prefix.filter(|prefix| iotape_formats::blktrace::first_member(prefix).is_some());
        let other = if dump.is_file() { Some(dump) } else { set };
        return Ok(vec![other.filter(|_| !trace.exists()).unwrap_or_else(|| trace.into())]);
    }
    let mut sets = BTreeMap::new();
    for entry in trace.read_dir().with_context(|| format!("cannot list {}", Bytes::from(trace)))? {
        let path = entry?.path();
        if report::has_ending(&path.with_extension(""), "blktrace") {
            sets.insert(path.with_extension("").with_extension(""), path);
        }
    }
    ensure!(!sets.is_empty(), "{} has no files named DEV.blktrace.CPU", Bytes::from(trace));
    let name = |(prefix, member): (PathBuf, PathBuf)| if prefix.exists() { member } else { prefix };
    Ok(sets.into_iter().map(name).collect())
}

fn collect(paths: &[PathBuf], at: usize, args: &Args) -> Result<Collected> {
    let read = ReadArgs { from: args.xzoom.0, to: args.xzoom.1, ..ReadArgs::default() };
    let pass = Pass::open(&paths[at], &read)?;
    let mut collector = Collector::new(pass.header(), paths.len());
    let Zoom(min, max) = args.yzoom;
    let is_wanted = |request: &BlockRequest| {
        let end = request.sector.0.saturating_add(request.bytes / 512);
        min.is_none_or(|min| end > min) && max.is_none_or(|max| request.sector.0 <= max)
    };
    let health = pass.operations(|operation| {
        if matches!(operation, Operation::Request(request) if is_wanted(request)) {
            collector.push(operation);
        }
        Ok(())
    })?;
    let label = args.labels.get(at).map(|label| escape(label.as_bytes()).to_string());
    let trace = collector.finish(label.unwrap_or_else(|| report::label(&paths[at], paths)), health);
    several::warn_about(&trace.label, &trace.summary.health, paths.len());
    if !trace.has_requests() {
        output::warn(format_args!("{} has no block requests to draw", trace.label));
    }
    Ok(trace)
}

/// Records the devices until the program ends or a signal comes, and gives the trace's path.
fn record(args: &Args) -> Result<PathBuf> {
    let device = args.devices[0].file_name().unwrap_or("trace".as_ref());
    let name = args.traces.first().map_or(Path::new(device), PathBuf::as_path);
    let mut dump = args.blktrace_destination.clone().unwrap_or_default().join(name);
    if !report::has_ending(&dump, "dump") {
        dump.add_extension("dump");
    }
    let session = Session::starting_now();
    let recorder = block_recording::start(&args.devices, &session)?;
    let cannot_write = || format!("cannot write {}", Bytes::from(dump.as_path()));
    args.blktrace_destination
        .iter()
        .try_for_each(std::fs::create_dir_all)
        .with_context(cannot_write)?;
    let named = (!args.traces.is_empty()).then_some(dump.as_path());
    let file = OutputFile::named_or(named, &dump, &[])?;
    let dump = file.path().to_owned();
    let mut writer = Writer::merged(recorder.header(), file.writer()?);
    match args.program.split_first() {
        Some((program, arguments)) => run_program(program, arguments, &session)?,
        None => output::note("recording; press Ctrl-C to stop and draw"),
    }
    // Dropped events leave gaps in the numbering, which reading the dump warns of.
    block_recording::write(recorder, &mut writer, &file.failure())?;
    file.keep()?;
    Ok(dump)
}

/// Starts the program, whose end stops the recording.
fn run_program(program: &OsString, arguments: &[OsString], session: &Session) -> Result<()> {
    let name = escape(program.as_bytes()).to_string();
    let mut child = Command::new(program)
        .args(arguments)
        .spawn()
        .with_context(|| format!("cannot run {name}"))?;
    let stop = session.stop.clone();
    std::thread::spawn(move || {
        if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
            output::warn(format_args!("{name} failed ({status})"));
        }
        stop.store(true, Relaxed);
    });
    Ok(())
}
