//! `btrecord`: blktrace's files to btreplay's.

use super::cpu_files;
use crate::Status;
use crate::output::{self, OutputFile};
use anyhow::{Context, Result};
use iotape_compat::btrecord::{Limits, MOST_PACKETS, Totals, Writer};
use iotape_formats::Input;
use iotape_formats::blktrace::RecordReader;
use iotape_model::{Bytes, Nanos};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

/// Turn blktrace's files into btreplay's, as btrecord does
#[derive(clap::Args)]
#[command(version, after_help = "Example:\n  btrecord -D replays sda")]
pub struct Args {
    /// The devices' names, without /dev/
    #[arg(value_name = "DEV")]
    devices: Vec<String>,
    /// Where the files DEV.blktrace.CPU are
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    input_directory: PathBuf,
    /// Where the files DEV.BASE.CPU go
    #[arg(short = 'D', long, value_name = "DIR", default_value = ".")]
    output_directory: PathBuf,
    /// Take every device that has files
    #[arg(short = 'F', long)]
    find_traces: bool,
    /// The time that a bunch may span
    #[arg(short = 'm', long, value_name = "NANOSECONDS", default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    max_bunch_time: u64,
    /// The I/Os that a bunch may hold
    #[arg(short = 'M', long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..=MOST_PACKETS))]
    max_pkts: u64,
    /// The middle of the output files' names
    #[arg(short, long, value_name = "BASE", default_value = "replay")]
    output_base: String,
    /// Print totals, and list each file's content in FILE.rec
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

pub fn run(args: Args) -> Result<Status> {
    let mut out = output::stdout();
    for (device, files) in
        cpu_files::find(&args.input_directory, "blktrace", &args.devices, args.find_traces)?
    {
        for (cpu, input) in files {
            let path = args.output_directory.join(format!("{device}.{}.{cpu}", args.output_base));
            let Totals { records, packets, bunches, genesis, declared } =
                convert(&input, &path, &args)?;
            if args.verbose > 0 {
                let (path, device) = (Bytes::from(path.as_path()), Bytes::from(&device[..]));
                let _ = writeln!(
                    std::io::stderr(),
                    "\t{path}: 10000 0 0 0\n\t{path}: 10000 {genesis:x} {:x} {:x}",
                    declared.0,
                    declared.1
                );
                if bunches > 0 {
                    let each = packets as f64 / bunches as f64;
                    writeln!(
                        out,
                        "{device}:{cpu}: {records} pkts (tot), {packets} pkts (replay), {bunches} bunches, {each:.1} pkts/bunch"
                    )?;
                    out.flush()?;
                }
            }
        }
    }
    Ok(Status::Done)
}

fn convert(input: &Path, path: &Path, args: &Args) -> Result<Totals> {
    let mut records = RecordReader::new(Input::open(input, &Default::default())?);
    let file = OutputFile::create_default(path, &[input])?;
    let listing = (args.verbose > 0)
        .then(|| OutputFile::create_default(&path.with_added_extension("rec"), &[input]))
        .transpose()?;
    let buffered = |file: &OutputFile| file.writer().map(BufWriter::new);
    let limits = Limits { time: Nanos(args.max_bunch_time), packets: args.max_pkts };
    let mut writer =
        Writer::new(buffered(&file)?, listing.as_ref().map(buffered).transpose()?, limits)
            .with_context(|| file.failure())?;
    while let Some(record) = records.read()? {
        writer.write(&record).with_context(|| file.failure())?;
    }
    records.cut_off().map_or(Ok(()), Err)?;
    let totals = writer.finish().with_context(|| file.failure())?;
    listing.into_iter().chain([file]).try_for_each(OutputFile::keep)?;
    Ok(totals)
}
