//! `iotape convert`: a trace in another format, in part, or without its names.

mod summaries;

use self::summaries::Weight;
use crate::input::{self, Item, Pass, ReadArgs, Rereadable};
use crate::mapping::MapArgs;
use crate::output::{self, OutputFile};
use crate::{Status, key_file};
use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, ValueEnum};
use iotape_excerpt::Excerpt;
use iotape_export::{Csv, Exporter, JsonLines, Origin, Parquet, Perfetto};
use iotape_formats::{LeftOut, blktrace, fio, ioapps, tape};
use iotape_model::units::counted;
use iotape_model::{Bytes, EventKind, Glob, Header, Health, Source};
use iotape_transform::anonymize::{Anonymized, Pseudonyms, Spared};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Write a trace in another format, or anonymise it
#[derive(clap::Args)]
#[command(
    mut_arg("to", |arg| arg.long("until").hide(true)),
    after_help = "Example:\n  iotape convert app.strace -o app.iot\n  iotape convert app.iot -o app.parquet\n  iotape convert app.iot --anonymize --key team.key -o for-vendor.iot"
)]
pub struct Args {
    /// The trace; - for standard input
    trace: PathBuf,
    /// The file to write; - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The format, if the output's name does not tell it: iot, ioapps, blktrace, fio, fio2,
    /// fio-job, parquet, csv, jsonl, perfetto, folded or pprof. Given a time, keep only what starts before it
    #[arg(long = "to", id = "format_or_time", value_name = "FORMAT|TIME", action = ArgAction::Append, value_parser = format_or_time)]
    to: Vec<To>,
    /// Replace every name with a pseudonym
    #[arg(long, alias = "anonymise")]
    anonymize: bool,
    /// The secret that keeps pseudonyms the same across tapes; made if missing. FILE.names lists
    /// what each pseudonym stands for
    #[arg(long, value_name = "FILE", requires = "anonymize")]
    key: Option<PathBuf>,
    /// In absolute paths that match, leave what the pattern spells out, such as the .wal of *.wal; repeatable
    #[arg(long, value_name = "GLOB", requires = "anonymize")]
    keep: Vec<OsString>,
    /// In fio's log, name NEW for the traced file, directory or device OLD, in place of a scratch
    /// file; fio writes to it. Repeatable
    #[arg(long, value_name = "OLD=NEW|FILE", conflicts_with = "anonymize")]
    map: Vec<OsString>,
    /// What the numbers of folded stacks count [default: time]
    #[arg(long, value_enum)]
    weight: Option<Weight>,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Iot,
    Ioapps,
    Blktrace,
    Fio,
    Fio2,
    FioJob,
    Parquet,
    Csv,
    Jsonl,
    Perfetto,
    Folded,
    Pprof,
}

/// `--to` names the format here, and ends the selection in every command. No word is both.
#[derive(Clone, Copy)]
enum To {
    Format(Format),
    Time(iotape_model::Nanos),
}

const FORMATS: &str =
    "iot, ioapps, blktrace, fio, fio2, fio-job, parquet, csv, jsonl, perfetto, folded or pprof";

fn format_or_time(word: &str) -> Result<To, String> {
    let format = Format::from_str(word, true).map(To::Format);
    format
        .or_else(|_| word.parse().map(To::Time))
        .map_err(|_| format!("give a format ({FORMATS}) or a time"))
}

impl Format {
    fn of_name(path: &Path) -> Option<Format> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "iolog" => Format::Fio,
            "ndjson" => Format::Jsonl,
            "pftrace" | "perfetto-trace" => Format::Perfetto,
            number if number.parse::<u32>().is_ok() => {
                return Format::of_name(&path.with_extension(""));
            }
            extension => return Format::from_str(extension, true).ok(),
        })
    }

    /// Whether it holds events, as opposed to resolved operations.
    fn holds_events(self) -> bool {
        matches!(self, Format::Iot | Format::Ioapps | Format::Blktrace)
    }
}

pub fn run(mut args: Args) -> Result<Status> {
    let mut format = Format::of_name(&args.output);
    for to in &args.to {
        match *to {
            To::Format(chosen) => format = Some(chosen),
            To::Time(time) => args.read.to = Some(time),
        }
    }
    let name = Bytes::from(args.output.as_path());
    let format = format.with_context(|| {
        format!("{name}: the name does not tell the format; add --to with {FORMATS}")
    })?;
    let is_fio = matches!(format, Format::Fio | Format::Fio2);
    ensure!(is_fio || args.map.is_empty(), "--map is for fio's log, which names files to write to");
    ensure!(format == Format::Folded || args.weight.is_none(), "--weight is for --to folded");
    let weight = args.weight.unwrap_or_default();
    let rules = MapArgs { map: args.map.clone(), ..MapArgs::default() };
    let table = args.key.as_deref().map(key_file::table_of);
    let inputs: Vec<&Path> = [Some(&args.trace), args.key.as_ref(), table.as_ref()]
        .into_iter()
        .flatten()
        .map(AsRef::as_ref)
        .chain(rules.files())
        .collect();

    let health = if args.anonymize {
        let trace = Rereadable::new(&args.trace)?;
        let (spared, original) = spared_names(trace.path(), &args)?;
        let mut pseudonyms = Pseudonyms::new(&key_file::secret(args.key.as_deref())?, spared);
        pseudonyms.is_listed = args.key.is_some();
        let file = OutputFile::create(&args.output, &inputs)?;
        let mut selected = excerpt(trace.path(), &args.read)?;
        let source = Anonymized::new(&mut *selected, &mut pseudonyms, original.blind_spots);
        let health = write(
            Pass::over(Box::new(source), &ReadArgs::default())?,
            format,
            &file,
            &args.output,
            &Beside { rules: &rules, inputs: &inputs, weight },
        )?;
        args.key.iter().try_for_each(|key| key_file::add_to_table(key, &pseudonyms))?;
        file.keep().map(|()| health)?
    } else {
        let pass = if format.holds_events() {
            Pass::over(excerpt(&args.trace, &args.read)?, &ReadArgs::default())?
        } else {
            Pass::open(&args.trace, &args.read)?
        };
        let file = OutputFile::create(&args.output, &inputs)?;
        let health = write(
            pass,
            format,
            &file,
            &args.trace,
            &Beside { rules: &rules, inputs: &inputs, weight },
        )?;
        file.keep().map(|()| health)?
    };
    input::warn_about(&health);
    Ok(Status::Done)
}

/// The selected events of a trace.
fn excerpt(trace: &Path, read: &ReadArgs) -> Result<Box<dyn Source>> {
    let (source, selection) = (Pass::open(trace, read)?, read.selection());
    Ok(if selection.is_everything() {
        Box::new(source)
    } else {
        Box::new(Excerpt::new(source, selection))
    })
}

fn spared_names(trace: &Path, args: &Args) -> Result<(Spared, Health)> {
    let mut spared =
        Spared::new(args.keep.iter().map(|glob| Glob(glob.as_os_str().into())).collect());
    let health = Pass::open(trace, &args.read)?.events_and_operations(|item| {
        match item {
            Item::Event(event) => spared.see_event(event),
            Item::Operation(operation) => spared.see_operation(operation),
        }
        Ok(())
    })?;
    Ok((spared, health))
}

/// What some formats need beside their output.
struct Beside<'a> {
    rules: &'a MapArgs,
    inputs: &'a [&'a Path],
    weight: Weight,
}

/// Writes the pass. Exports carry the file name of `label`, to tell this trace from others.
fn write(
    pass: Pass,
    format: Format,
    file: &OutputFile,
    label: &Path,
    beside: &Beside,
) -> Result<Health> {
    let origin = Origin::new(pass.header(), label.file_name().unwrap_or_default().into());
    let out = file.writer()?;
    let written = match format {
        Format::Iot => write_tape(pass, out),
        Format::Blktrace => write_blktrace(pass, out, file.path(), beside.inputs),
        Format::Ioapps => write_ioapps(pass, out),
        Format::Fio => write_fio(pass, file, fio::Version::Three, beside.rules),
        Format::Fio2 => write_fio(pass, file, fio::Version::Two, beside.rules),
        Format::FioJob => summaries::write_fio_job(pass, out),
        Format::Folded => summaries::write_folded(pass, beside.weight, out),
        Format::Pprof => summaries::write_pprof(pass, out),
        Format::Parquet => export(pass, Parquet::new(out, origin)),
        Format::Csv => export(pass, Csv::new(out, origin)),
        Format::Jsonl => export(pass, Ok(JsonLines::new(out, origin))),
        Format::Perfetto => export(pass, Ok(Perfetto::new(out, origin))),
    };
    // The readers' errors have types of their own, so a bare one is the output's.
    written.map_err(
        |error| if error.is::<io::Error>() { error.context(file.failure()) } else { error },
    )
}

fn export(pass: Pass, exporter: io::Result<impl Exporter>) -> Result<Health> {
    let mut exporter = exporter?;
    let health = pass.operations(|operation| Ok(exporter.write(operation)?))?;
    exporter.finish()?;
    Ok(health)
}

fn write_tape(pass: Pass, out: File) -> Result<Health> {
    let mut writer = tape::Writer::new(out, pass.header())?;
    let health = pass.events(|event| Ok(writer.write(event)?))?;
    writer.finish(&health.damage)?;
    Ok(health)
}

/// blkparse takes a file named `X.blktrace.0` to be CPU 0's alone, so that name gets a whole set.
fn write_blktrace(pass: Pass, out: File, path: &Path, inputs: &[&Path]) -> Result<Health> {
    let header = Header { devices: Vec::new(), ..pass.header().clone() };
    if !path.as_os_str().as_bytes().ends_with(b".blktrace.0") {
        return write_block_events(pass, blktrace::Writer::merged(&header, out));
    }
    let (mut first, mut members) = (Some(out), Vec::new());
    let create = |_, cpu: u32| {
        let mut member = || {
            if cpu == 0 {
                return first.take().context("a set holds one device, and the trace has several; for one merged file, choose a name such as X.blktrace");
            }
            members
                .push(OutputFile::create_default(&path.with_extension(cpu.to_string()), inputs)?);
            members[members.len() - 1].writer()
        };
        member().map_err(|error| io::Error::other(format!("{error:#}")))
    };
    let health = write_block_events(pass, blktrace::Writer::new(&header, create)?)?;
    // What is left of an earlier, larger set would be read as part of this one.
    let is_new = |found: &PathBuf| {
        let mut written = members.iter().map(OutputFile::path).chain([path]);
        written.any(|member| member.file_name() == found.file_name())
    };
    let mut stale = iotape_formats::files_of(path);
    stale.retain(|found| !is_new(found));
    members.into_iter().try_for_each(OutputFile::keep)?;
    stale.iter().try_for_each(|member| output::set_aside(member)).map(|()| health)
}

fn write_block_events(pass: Pass, mut writer: blktrace::Writer<File>) -> Result<Health> {
    let (mut blocks, mut calls) = (0, 0);
    let health = pass.events(|event| {
        blocks += u64::from(matches!(event.kind, EventKind::Block(_)));
        calls += u64::from(matches!(event.kind, EventKind::Call(_) | EventKind::Submit(_)));
        Ok(writer.write(event)?)
    })?;
    writer.finish()?;
    if blocks == 0 {
        bail!(
            "the trace has no block events, and blktrace's format holds nothing else; record with --device or --with block"
        );
    }
    if calls > 0 {
        output::warn(format_args!(
            "left out {}, which blktrace's format cannot hold",
            counted(calls, "call")
        ));
    }
    Ok(health)
}

fn write_ioapps(pass: Pass, out: File) -> Result<Health> {
    let mut writer = ioapps::Writer::new(out, pass.header());
    let health = pass.operations(|operation| Ok(writer.write(operation)?))?;
    warn_about_left_out(&writer.finish()?, "ioapps' format");
    Ok(health)
}

fn write_fio(
    pass: Pass,
    file: &OutputFile,
    version: fio::Version,
    rules: &MapArgs,
) -> Result<Health> {
    let map = rules.load(pass.header(), false)?;
    let mut writer = fio::Writer::new(file.writer()?, pass.header(), version, &map)?;
    let health = pass.operations(|operation| Ok(writer.write(operation)?))?;
    warn_about_left_out(&writer.finish()?, "fio's log");
    if !map.is_empty() {
        output::note("fio will write to the files and devices that --map leads to");
    }
    let log = if file.path() == "-" { "LOG".into() } else { std::path::absolute(file.path())? };
    let log = Bytes::from(&*log);
    output::note(format_args!(
        "the log names scratch files; to make them in a new directory DIR, and replay there:\n  iotape prepare '{log}' --cwd / --root DIR\n  cd DIR && fio --name=replay --read_iolog='{log}'"
    ));
    Ok(health)
}

fn warn_about_left_out(left_out: &LeftOut, format: &str) {
    if left_out.total() > 0 {
        output::warn(format_args!("left out what {format} cannot hold: {left_out}"));
    }
}
