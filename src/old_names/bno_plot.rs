//! `bno_plot`: a picture of the files that `btt -B` writes.

use crate::Status;
use crate::commands::report;
use crate::output::{self, OutputFile};
use anyhow::{Context, Result, bail};
use iotape_model::units::counted;
use iotape_model::{
    BlockOp, BlockRequest, Device, DeviceInfo, Glob, Header, Health, Nanos, Operation, Sector,
};
use iotape_report::picture::{self, Graph, Options};
use iotape_report::{Collected, Collector};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const LONGEST_LINE: u64 = 256;

/// Plot the offsets and sizes in the files of `btt -B`, against time
#[derive(clap::Args)]
#[command(after_help = "Example:\n  btt -i sda.blktrace.0 -B blknos; bno_plot")]
pub struct Args {
    /// The files [default: blknos*r.dat and blknos*w.dat]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The picture to write: .svg or .png [default: bno_plot.svg]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Say how many requests each file has
    #[arg(short, long)]
    verbose: bool,
    /// Keep the keys off the plots, as they always are
    #[arg(short = 'K', long)]
    keys_below: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let files = if args.files.is_empty() { usual_files()? } else { args.files };
    let inputs: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
    let file = OutputFile::named_or(args.output.as_deref(), Path::new("bno_plot.svg"), &inputs)?;
    let picture = file.path().to_owned();
    let mut traces = Vec::new();
    for path in &files {
        let trace = read(path, &files)?;
        if args.verbose {
            let requests = counted(trace.summary.health.events, "request");
            output::note(format_args!("{}: {requests}", trace.label));
        }
        traces.push(trace);
    }
    let title = Some("Block accesses".into());
    let options = Options { title, size: (900, 300), ..Options::default() };
    let svg = picture::requests(&traces, &[Graph::Offsets, Graph::Sizes], &options);
    report::save_picture(&svg, file)?;
    report::announce(&picture);
    Ok(Status::Done)
}

fn usual_files() -> Result<Vec<PathBuf>> {
    let patterns = ["blknos*r.dat", "blknos*w.dat"].map(|pattern| Glob(pattern.into()));
    let mut files = Vec::new();
    for entry in fs::read_dir(".").context("cannot list this directory")? {
        let name = entry?.file_name();
        if patterns.iter().any(|pattern| pattern.matches(name.as_bytes())) {
            files.push(PathBuf::from(name));
        }
    }
    if files.is_empty() {
        bail!("there is no blknos*[rw].dat here; make them with `btt -i TRACE -B blknos`");
    }
    files.sort();
    Ok(files)
}

fn read(path: &Path, all: &[PathBuf]) -> Result<Collected> {
    let label = report::label(path, all);
    let cannot_read = || format!("cannot read {label}");
    let mut input = BufReader::new(File::open(path).with_context(cannot_read)?);
    let name = path.file_name().unwrap_or_default();
    let device = DeviceInfo { device: Device::default(), name: name.into(), bytes: None };
    let header = Header { devices: vec![device], ..Header::default() };
    let op = if name.as_bytes().ends_with(b"w.dat") { BlockOp::Write } else { BlockOp::Read };
    let (mut collector, mut health) = (Collector::new(&header, all.len()), Health::default());
    let mut line = Vec::new();
    for number in 1u64.. {
        line.clear();
        let length = input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
        if length.with_context(cannot_read)? == 0 {
            break;
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        let request = parse(&line, op).with_context(|| {
            format!("{label}:{number}: expected a time, a first block and an end block, as `btt -B` writes them")
        })?;
        collector.push(&Operation::Request(&request));
        health.events += 1;
    }
    Ok(collector.finish(label, health))
}

fn parse(line: &[u8], op: BlockOp) -> Option<BlockRequest> {
    let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let time: Nanos = words.next()?.parse().ok()?;
    let (first, end): (u64, u64) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    words.next().is_none().then_some(BlockRequest {
        device: Device::default(),
        op,
        flags: 0,
        sector: Sector(first),
        bytes: end.checked_sub(first)?.checked_mul(512)?,
        parts: Vec::new(),
        split: false,
        allocated: None,
        inserted: None,
        issued: Some(time),
        data_done: None,
        completed: None,
        requeues: 0,
        depth: None,
        seek: None,
        error: 0,
    })
}
