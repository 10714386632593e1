//! `blktrace`: the block recorder, writing blktrace's files.

use super::block_recording::{self, Recording};
use super::device_lists;
use crate::Status;
use crate::output::{self, OutputFile};
use anyhow::{Context, Result, bail};
use iotape_capture::block::Recorder;
use iotape_formats::blktrace::{Writer, category};
use iotape_model::units::counted;
use iotape_model::{Bytes, Device, Header, Source};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Record block devices into blktrace's files; works without debugfs
#[derive(clap::Args)]
#[command(
    version,
    disable_help_flag = true,
    after_help = "Example:\n  blktrace -w 30 /dev/sda\n  blktrace /dev/sda -o - | blkparse -i -"
)]
pub struct Args {
    #[command(flatten)]
    recording: Recording,
    /// A device to record; repeatable
    #[arg(short = 'd', long = "dev", value_name = "DEV")]
    more_devices: Vec<PathBuf>,
    /// A file that lists devices to record
    #[arg(short = 'I', long, value_name = "FILE")]
    input_devs: Option<PathBuf>,
    /// The start of the files' names, in place of the device's name; - for standard output
    #[arg(short, long, value_name = "NAME")]
    output: Option<OsString>,
    /// The directory for the files; made if missing
    #[arg(short = 'D', long, value_name = "DIR", default_value = ".")]
    output_dir: PathBuf,
    /// Record the categories of this mask, in hexadecimal
    #[arg(short = 'A', long, value_name = "MASK", value_parser = category::from_hex)]
    set_mask: Option<u16>,
    #[arg(short = 'v', action = clap::ArgAction::Version, hide = true)]
    short_version: (),
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
}

pub fn run(mut args: Args) -> Result<Status> {
    args.recording.devices.append(&mut args.more_devices);
    if let Some(list) = &args.input_devs {
        args.recording.devices.extend(device_lists::read_list(list)?);
    }
    let is_piped = args.output.as_deref() == Some("-".as_ref());
    if args.output.is_some() && !is_piped && args.recording.devices.len() > 1 {
        bail!(
            "-o names one device's files; for several devices leave it out, or choose a directory with -D"
        );
    }
    let recorder = args.recording.start()?;
    let header = recorder.header().clone();
    if is_piped {
        let mut writer =
            Writer::merged(&header, OutputFile::create(Path::new("-"), &[])?.writer()?);
        record(&args, recorder, &mut writer, "cannot write the trace to standard output")?;
        return Ok(Status::Done);
    }
    let mut files = Vec::new();
    let mut writer = Writer::new(&header, |device, cpu| {
        let mut start = || {
            files.push(create(&args, &header, device, cpu)?);
            files[files.len() - 1].writer()
        };
        start().map_err(|error| io::Error::other(format!("{error:#}")))
    })?;
    let failure = format!("cannot write the trace in {}", Bytes::from(args.output_dir.as_path()));
    let dropped = record(&args, recorder, &mut writer, &failure)?;
    let totals = Vec::from_iter(writer.totals());
    drop(writer);
    files.into_iter().try_for_each(OutputFile::keep)?;
    summarize(&header, &totals, dropped)?;
    Ok(Status::Done)
}

/// Writes the chosen categories, and gives the number of events that were dropped.
fn record(
    args: &Args,
    recorder: Recorder,
    writer: &mut Writer<File>,
    failure: &str,
) -> Result<u64> {
    if let Some(mask) = args.recording.mask(args.set_mask) {
        writer.set_mask(mask);
    }
    let dropped = block_recording::write(recorder, writer, failure)?;
    if dropped > 0 {
        let events = counted(dropped, "event");
        output::warn(format_args!("dropped {events}; larger buffers (-b, -n) help"));
    }
    Ok(dropped)
}

fn name_of(header: &Header, device: Device) -> Bytes {
    let known = header.devices.iter().find(|known| known.device == device);
    known.map(|known| known.name.clone()).unwrap_or_default()
}

fn create(args: &Args, header: &Header, device: Device, cpu: u32) -> Result<OutputFile> {
    let mut name = args.output.clone().unwrap_or_else(|| name_of(header, device).as_path().into());
    name.push(format!(".blktrace.{cpu}"));
    std::fs::create_dir_all(&args.output_dir)
        .with_context(|| format!("cannot make {}", Bytes::from(args.output_dir.as_path())))?;
    let path = args.output_dir.join(name);
    let list = args.input_devs.as_deref();
    let mut file =
        OutputFile::named_or(args.output.as_ref().map(|_| &*path), &path, list.as_slice())?;
    file.go_live().map(|()| file)
}

/// Events are dropped from rings that all devices share, so each device's line has all the drops.
fn summarize(header: &Header, files: &[(Device, u32, u64, u64)], dropped: u64) -> Result<()> {
    let mut out = output::stdout();
    for device in &header.devices {
        writeln!(out, "=== {} ===", device.name)?;
        let (mut all_events, mut all_bytes) = (0, 0);
        for (_, cpu, events, bytes) in files.iter().filter(|file| file.0 == device.device) {
            writeln!(out, "  CPU{cpu:3}: {events:20} events, {:8} KiB data", bytes.div_ceil(1024))?;
            (all_events, all_bytes) = (all_events + events, all_bytes + bytes);
        }
        writeln!(
            out,
            "  Total:  {all_events:20} events (dropped {dropped}), {:8} KiB data",
            all_bytes.div_ceil(1024)
        )?;
    }
    Ok(out.flush()?)
}
