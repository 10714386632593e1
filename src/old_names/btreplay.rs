//! `btreplay`: btrecord's files onto the devices that they are named after.

use super::{cpu_files, device_lists};
use crate::commands::replay::onto::access;
use crate::{Status, output};
use anyhow::{Result, anyhow, bail};
use iotape_compat::btrecord::{Packet, Reader};
use iotape_formats::Input;
use iotape_model::units::{Size, counted};
use iotape_model::{BlockOp, Bytes, Nanos};
use iotape_replay::onto::{self, Fit, Plan, Planner, Request, Target};
use iotape_replay::{Report, Timing};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Replay btrecord's files, as btreplay does
///
/// The files DEV.replay.CPU go to /dev/DEV, unless -M maps DEV to another device. Without -W,
/// writes are issued as reads.
#[derive(clap::Args)]
#[command(version, after_help = "Example:\n  echo 'sda loop7' > map\n  btreplay -M map sda")]
pub struct Args {
    /// The recorded devices' names, without /dev/
    #[arg(value_name = "DEV")]
    devices: Vec<String>,
    /// Where the files DEV.BASE.CPU are
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    input_directory: PathBuf,
    /// Refused: btreplay writes no files
    #[arg(short = 'D', hide = true)]
    output_directory: Option<PathBuf>,
    /// Take every device that has files
    #[arg(short = 'F', long)]
    find_records: bool,
    /// The middle of the files' names
    #[arg(short, long, value_name = "BASE", default_value = "replay")]
    input_base: String,
    /// How many times to go through the files
    #[arg(short = 'I', long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    iterations: u32,
    /// A file with a recorded and a new device's name on each line; repeatable
    #[arg(short = 'M', long, value_name = "FILE")]
    map_devs: Vec<PathBuf>,
    /// Issue bunches without waiting between them
    #[arg(short = 'N', long)]
    no_stalls: bool,
    /// Divide the waits by this
    #[arg(short = 'x', long, value_name = "FACTOR", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    acc_factor: u32,
    /// Say what was issued
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Issue writes, which destroy the device's data
    #[arg(short = 'W', long)]
    write_enable: bool,
    /// Write even if the device holds data that iotape did not write, or backs a loop device
    #[arg(long, requires = "write_enable")]
    destroy: bool,
}

/// The files that go to one device.
type Files = Vec<PathBuf>;

pub fn run(args: Args) -> Result<Status> {
    if args.output_directory.is_some() {
        bail!(
            "-D is btrecord's: btreplay writes no files, and -d names the directory that it reads"
        );
    }
    let map = device_lists::read_maps(&args.map_devs)?;
    let mut devices: BTreeMap<PathBuf, Files> = BTreeMap::new();
    for (name, files) in
        cpu_files::find(&args.input_directory, &args.input_base, &args.devices, args.find_records)?
    {
        let device = Path::new("/dev").join(map.get(&name).unwrap_or(&name));
        devices.entry(device).or_default().extend(files.into_values());
    }
    // Every file is read and every guard passed before any device is touched.
    let firsts =
        devices.values().flatten().map(|file| Ok(open(file)?.peek()?.map(|packet| packet.time)));
    let genesis =
        firsts.collect::<Result<Vec<_>>>()?.into_iter().flatten().min().unwrap_or_default();
    let plans = devices
        .values()
        .map(|files| plan(files, genesis, args.write_enable))
        .collect::<Result<Vec<_>>>()?;
    let targets =
        devices.keys().map(|device| Target::open(device, access(args.write_enable, args.destroy)));
    let targets = targets.collect::<Result<Vec<_>, _>>()?;

    let mut status = Status::Done;
    for iteration in 0..args.iterations {
        for (device, report) in devices.keys().zip(replay_all(&plans, &targets, &args)?) {
            report.warnings.iter().filter(|_| iteration == 0).for_each(output::warn);
            if tell(&Bytes::from(device.as_path()), &report, args.verbose > 0) == Status::Found {
                status = Status::Found;
            }
        }
    }
    Ok(status)
}

fn tell(device: &Bytes, report: &Report, verbose: bool) -> Status {
    if verbose {
        let (requests, read, written) = (
            counted(report.replayed, "request"),
            Size(report.bytes_read),
            Size(report.bytes_written),
        );
        output::note(format_args!(
            "{device}: {requests}, {read} read and {written} written in {:.3} s",
            report.elapsed_s
        ));
    }
    let Some(first) = report.first_mismatches.first() else { return Status::Done };
    let failed = counted(report.mismatches, "request");
    output::warn(format_args!(
        "{failed} failed; the first {} of {} gave {}",
        first.call, first.path, first.replayed
    ));
    Status::Found
}

fn open(file: &Path) -> Result<Reader> {
    Ok(Reader::new(Input::open(file, &Default::default())?)?)
}

/// Merges the files by time.
fn plan(files: &Files, genesis: Nanos, writes: bool) -> Result<Plan> {
    let mut readers = files.iter().map(|file| open(file)).collect::<Result<Vec<_>>>()?;
    let mut planner = Planner::new(writes)?;
    planner.begin_at(genesis);
    loop {
        let mut earliest: Option<(Packet, &mut Reader)> = None;
        for reader in &mut readers {
            if let Some(packet) = reader.peek()?.filter(|packet| {
                earliest.as_ref().is_none_or(|(first, _)| packet.time < first.time)
            }) {
                earliest = Some((packet, reader));
            }
        }
        let Some((Packet { time, sector, bytes, reads }, reader)) = earliest else {
            return Ok(planner.finish()?);
        };
        reader.advance();
        let op = match bytes {
            0 => BlockOp::Flush,
            _ if reads || !writes => BlockOp::Read,
            _ => BlockOp::Write,
        };
        planner.push(Request {
            start: time,
            finish: None,
            offset: sector.saturating_mul(512),
            bytes,
            op,
            fua: false,
        })?;
    }
}

fn replay_all(plans: &[Plan], targets: &[Target], args: &Args) -> Result<Vec<Report>> {
    let timing = if args.no_stalls { Timing::Asap } else { Timing::Exact };
    let options = onto::Options { timing, scale: 1.0 / f64::from(args.acc_factor), fit: Fit::Wrap };
    std::thread::scope(|scope| {
        let start =
            |(plan, target)| scope.spawn(move || onto::run(plan, target, options, &mut drop));
        let threads: Vec<_> = plans.iter().zip(targets).map(start).collect();
        threads
            .into_iter()
            .map(|thread| Ok(thread.join().map_err(|_| anyhow!("a replay failed"))??))
            .collect()
    })
}
