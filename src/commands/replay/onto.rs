//! `iotape replay --onto`: block requests onto a device or an image.

use super::alerts::Verdicts;
use crate::input::{self, Pass, ReadArgs};
use crate::output;
use anyhow::{Result, bail};
use iotape_model::{
    BlockRequest, Bytes, Device, DeviceInfo, Header, Health, Layers, Nanos, Operation, Origin,
    Scope, Sector,
};
use iotape_replay::onto::{self, Access, Finished, Fit, Level, Planner, Target};
use iotape_replay::{Report, Timing};
use std::path::{Path, PathBuf};

/// The flags of a block replay.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Block requests")]
pub struct OntoArgs {
    /// Replay the trace's block requests onto this device or image, read-only by default
    #[arg(long, value_name = "DEV_OR_IMAGE", group = "place")]
    onto: Option<PathBuf>,
    /// Also issue writes, discards and zeroing, which destroy the target's data
    #[arg(long, requires = "onto")]
    allow_writes: bool,
    /// Write even if the target holds data that iotape did not write, or backs a loop device
    #[arg(long, requires = "allow_writes")]
    destroy: bool,
    /// Replay requests as they were queued (the default), or as they were issued after merging
    #[arg(long, value_enum, requires = "onto")]
    events: Option<Events>,
    /// On a smaller target, wrap offsets around (the default), or scale them all down
    #[arg(long, value_enum, requires = "onto")]
    fit: Option<Fitting>,
    /// Replay only this traced device, by name or as MAJOR,MINOR; repeatable
    #[arg(long, value_name = "DEV", requires = "onto")]
    only_device: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Events {
    Queue,
    Issue,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fitting {
    Wrap,
    Scale,
}

/// What these two flags allow.
pub fn access(allow_writes: bool, destroy: bool) -> Access {
    match (allow_writes, destroy) {
        (false, _) => Access::Read,
        (true, false) => Access::Write,
        (true, true) => Access::Destroy,
    }
}

/// Replays the trace if `--onto` was given.
pub fn run(
    args: &OntoArgs,
    trace: &Path,
    read: &ReadArgs,
    timing: Timing,
    scale: f64,
    verdicts: &mut Verdicts,
) -> Result<Option<Report>> {
    let Some(path) = &args.onto else { return Ok(None) };
    if iotape_formats::files_of(trace).iter().any(|file| output::is_same_file(path, file)) {
        bail!(
            "{}: it is the trace itself, or one of its files; give --onto a device or an image",
            Bytes::from(path.as_path())
        );
    }
    let target = Target::open(path, access(args.allow_writes, args.destroy))?;
    let pass = Pass::open(trace, read)?;
    let devices = args
        .only_device
        .iter()
        .map(|name| device_named(name, pass.header()))
        .collect::<Result<Vec<_>>>()?;
    let level = if args.events == Some(Events::Issue) { Level::Issue } else { Level::Queue };
    let mut planner = Planner::new(args.allow_writes)?;
    let health = pass.operations(|operation| match operation {
        Operation::Request(request) if devices.is_empty() || devices.contains(&request.device) => {
            Ok(planner.add(request, level)?)
        }
        _ => Ok(()),
    })?;
    input::warn_about(&health);
    let plan = planner.finish()?;
    if plan.is_empty() {
        bail!(
            "{}: there are no block requests to replay; record some with `iotape record --device DEV`, or replay a program's calls with --root",
            Bytes::from(trace)
        );
    }
    let fit = if args.fit == Some(Fitting::Scale) { Fit::Scale } else { Fit::Wrap };
    let name = path.file_name().unwrap_or_default().into();
    let header = Header {
        origin: Origin::Replay,
        layers: Layers { block: true, ..Layers::default() },
        devices: vec![DeviceInfo { device: Device::default(), name, bytes: None }],
        ..Header::default()
    };
    let mut monitor = verdicts.has_rules().then(|| verdicts.monitor(&header));
    let mut watch = |finished: Finished| {
        if let Some(monitor) = &mut monitor {
            monitor.push(&Operation::Request(&request_of(finished)), Scope::Selected);
        }
    };
    let report = onto::run(&plan, &target, onto::Options { timing, scale, fit }, &mut watch)?;
    if let Some(monitor) = monitor {
        let duration = Nanos((report.elapsed_s * 1e9) as u64);
        verdicts.conclude(monitor, &Health { duration, ..Health::default() });
    }
    Ok(Some(report))
}

/// A replayed request as a trace would show it.
fn request_of(Finished { op, range, span, error }: Finished) -> BlockRequest {
    BlockRequest {
        device: Device::default(),
        op,
        flags: 0,
        sector: Sector(range.start / 512),
        bytes: range.end - range.start,
        parts: Vec::new(),
        split: false,
        allocated: None,
        inserted: None,
        issued: Some(span.start),
        data_done: None,
        completed: Some(span.end),
        requeues: 0,
        depth: None,
        seek: None,
        error,
    }
}

fn device_named(name: &str, header: &Header) -> Result<Device> {
    let numbers = |(major, minor): (&str, &str)| {
        Some(Device { major: major.parse().ok()?, minor: minor.parse().ok()? })
    };
    let known = header
        .devices
        .iter()
        .find(|device| *device.name == *name.trim_start_matches("/dev/").as_bytes());
    match known.map(|known| known.device).or_else(|| name.split_once([',', ':']).and_then(numbers))
    {
        Some(device) => Ok(device),
        None => bail!(
            "the trace names no device {}; give its MAJOR,MINOR as `iotape stats` shows it",
            Bytes::from(name)
        ),
    }
}
