//! `report`: one HTML page, or its overview as a picture.

use super::{predict, several};
use crate::Status;
use crate::input::{Pass, ReadArgs, Rereadable};
use crate::output::{self, OutputFile};
use anyhow::{Context, Result};
use iotape_model::{Bytes, escape};
use iotape_report::{Collected, Collector, page, picture};
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Write an HTML page that shows where the time went; it opens offline
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape report app.iot\n  \
    iotape report before.iot after.iot -o change.html\n  \
    iotape report app.iot --path '*.db' --from 2s --to 3s -o detail.png")]
pub struct Args {
    /// The traces, in any format; several are shown side by side
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// The file to write: .html, or .svg or .png for the overview as a picture [default: the first trace's name with .html, in this directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<Status> {
    announce(&write(&args.traces, &args.read, args.output.as_deref())?);
    Ok(Status::Done)
}

/// Writes the report on `traces`, and gives its name. It is a page, unless `named` ends in `.svg`
/// or `.png`.
pub fn write(traces: &[PathBuf], read: &ReadArgs, named: Option<&Path>) -> Result<PathBuf> {
    let inputs: Vec<&Path> = traces.iter().map(PathBuf::as_path).collect();
    several::refuse_standard_input_twice(&inputs)?;
    let file = OutputFile::named_or(named, &default_name(&traces[0]), &inputs)?;
    let output = file.path().to_owned();
    if has_ending(&output, "svg") || has_ending(&output, "png") {
        save_picture(&picture::overview(&collect_all(traces, read, collect_once)?), file)?;
    } else {
        let mut traces = collect_all(traces, read, collect)?;
        iotape_report::compare(&mut traces);
        save_page(&traces, file)?;
    }
    Ok(output)
}

fn collect_all(
    traces: &[PathBuf],
    read: &ReadArgs,
    collect: fn(&Path, String, &ReadArgs, usize) -> Result<Collected>,
) -> Result<Vec<Collected>> {
    let one = |trace: &PathBuf| {
        let collected = collect(trace, label(trace, traces), read, traces.len())?;
        several::warn_about(&collected.label, &collected.summary.health, traces.len());
        Ok(collected)
    };
    traces.iter().map(one).collect()
}

/// Reads one of the `traces` that share a page, and simulates it. It warns of nothing.
pub fn collect(trace: &Path, label: String, read: &ReadArgs, traces: usize) -> Result<Collected> {
    let trace = Rereadable::new(trace)?;
    let mut collected = collect_once(trace.path(), label, read, traces)?;
    collected.what_if = Some(predict::what_if(trace.path(), read));
    Ok(collected)
}

fn collect_once(trace: &Path, label: String, read: &ReadArgs, traces: usize) -> Result<Collected> {
    let pass = Pass::open(trace, read)?;
    let mut collector = Collector::within(pass.header(), pass.window(), traces);
    let health = pass.scoped(|operation, scope| {
        collector.observe(operation, scope);
        Ok(())
    })?;
    let mut collected = collector.finish(label, health);
    collected.selection = selection(read);
    collected.span_the_run();
    Ok(collected)
}

/// Writes the page into `file`.
pub fn save_page(traces: &[Collected], file: OutputFile) -> Result<()> {
    page::write(traces, &mut BufWriter::new(file.writer()?)).with_context(|| file.failure())?;
    file.keep()
}

/// Writes a picture into `file`: as PNG if its name ends in `.png`.
pub fn save_picture(svg: &str, file: OutputFile) -> Result<()> {
    let save = || -> Result<()> {
        let png = has_ending(file.path(), "png").then(|| picture::png(svg)).transpose()?;
        Ok(file.writer()?.write_all(png.as_deref().unwrap_or(svg.as_bytes()))?)
    };
    save().with_context(|| file.failure())?;
    file.keep()
}

/// Says which file was written.
pub fn announce(output: &Path) {
    if output != Path::new("-") {
        output::note(format_args!("wrote {}", Bytes::from(output)));
    }
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending))
}

/// What to call a trace among others: as much of its path's end as tells it from them.
pub fn label(trace: &Path, all: &[PathBuf]) -> String {
    if trace == Path::new("-") {
        return "standard input".into();
    }
    let names: Vec<_> = trace.iter().collect();
    let mut ends = (0..names.len()).rev().map(|first| PathBuf::from_iter(&names[first..]));
    let unique = ends.find(|end| all.iter().all(|other| other == trace || !other.ends_with(end)));
    Bytes::from(unique.as_deref().unwrap_or(trace)).to_string()
}

/// `app.html` for `dir/app.iot`, `app.strace.zst` or `app.blktrace.0`.
fn default_name(trace: &Path) -> PathBuf {
    let name = trace.file_name().filter(|name| *name != "-");
    let mut name = PathBuf::from(name.unwrap_or("report".as_ref()));
    let in_set = name.file_stem().is_some_and(|stem| has_ending(stem.as_ref(), "blktrace"));
    if in_set || ["gz", "zst", "xz"].iter().any(|ending| has_ending(&name, ending)) {
        name.set_extension("");
    }
    name.with_extension("html")
}

fn selection(read: &ReadArgs) -> Option<String> {
    let paths = read.path.iter().map(|glob| format!("--path '{}'", escape(glob.as_bytes())));
    let flags: Vec<String> = paths
        .chain(read.pid.iter().map(|pid| format!("--pid {pid}")))
        .chain(read.from.map(|from| format!("--from {}s", from.seconds())))
        .chain(read.to.map(|to| format!("--to {}s", to.seconds())))
        .collect();
    (!flags.is_empty()).then(|| flags.join(" "))
}
