//! `probe`: measures a disk, and describes it for `predict --disk`.

use crate::Status;
use crate::output::{self, OutputFile};
use crate::table::Table;
use anyhow::{Context, Result, ensure};
use iotape_model::units::{Size, count};
use iotape_model::{Bytes, Nanos};
use iotape_predict::{Disk, DiskFile, probe};
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

/// Measure the disk under a directory, for predict --disk
///
/// It loads the disk fully while it runs, through one scratch file of at most 1 GiB that has no name.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape probe /mnt/new -o new.json\n  \
    iotape predict app.iot --disk new.json")]
pub struct Args {
    /// A directory on the disk, in which a file can be made
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Write the disk's description to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// About how long to measure for
    #[arg(long, value_name = "TIME", default_value = "16s")]
    duration: Nanos,
    /// Print the description as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Status> {
    ensure!(args.duration >= Nanos::SECOND, "--duration must be at least 1s");
    let is_piped = args.output.as_deref() == Some("-".as_ref());
    let file =
        args.output.filter(|_| !is_piped).map(|path| OutputFile::create(&path, &[])).transpose()?;
    let progress = |phase: &str| {
        if std::io::stderr().is_terminal() {
            output::note(phase);
        }
    };
    let directory = Bytes::from(args.directory.as_path());
    let probed = probe(&args.directory, args.duration.into(), progress)
        .with_context(|| format!("cannot probe {directory}"))?;
    if probed.is_in_memory {
        output::warn(format_args!("{directory} is on tmpfs, so these figures are the memory's"));
    }
    let description = DiskFile::from(&probed.disk);
    if let Some(file) = file {
        let text = serde_json::to_string_pretty(&description)? + "\n";
        file.writer()?.write_all(text.as_bytes()).with_context(|| file.failure())?;
        let path = file.path().to_owned();
        file.keep()?;
        super::report::announce(&path);
    }
    if args.json || is_piped {
        output::json(&description)?;
    } else {
        let mut out = output::stdout();
        writeln!(out, "{directory}, through a scratch file of {}\n", Size(probed.bytes))?;
        writeln!(out, "{}", table(&probed.disk))?;
        writeln!(out, "--disk {}", probed.disk)?;
        out.flush()?;
    }
    Ok(Status::Done)
}

fn table(disk: &Disk) -> Table {
    let mut table = Table::new(&["", ">latency", ">IOPS", ">throughput"]);
    let mut row = |name: &str, latency: Option<Nanos>, iops: Option<f64>, rate: Option<f64>| {
        let iops = iops.map_or(String::new(), |iops| count(iops.round() as u64).to_string());
        let rate = rate.map_or(String::new(), |rate| format!("{}/s", Size(rate as u64)));
        table.row(&[&name, &latency.unwrap_or_default(), &iops, &rate]);
    };
    row("read", Some(disk.latency), disk.iops, disk.throughput);
    row("write", disk.write_latency, disk.write_iops, disk.write_throughput);
    row("flush", Some(disk.flush), None, None);
    table
}
