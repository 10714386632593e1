//! `blktrace`: the block recorder, writing blktrace's files.

use crate::Status;
use crate::output::{self, OutputFile};
use anyhow::{Context, Result, anyhow, bail};
use iotape_capture::block::Recorder;
use iotape_capture::probe::Session;
use iotape_formats::blktrace::{Writer, category};
use iotape_model::units::counted;
use iotape_model::{Bytes, Device, EventKind, Header, Nanos, Source};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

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
    /// The folder for the files; made if missing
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

/// The flags that `blktrace` and `btrace` share.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Recording {
    /// The devices to record
    #[arg(value_name = "DEV")]
    devices: Vec<PathBuf>,
    /// Stop after this many seconds, and not only at Ctrl-C
    #[arg(short = 'w', long, value_name = "SECONDS")]
    stopwatch: Option<Nanos>,
    /// Record only this category, such as read, write, queue, issue or complete; repeatable
    #[arg(short = 'a', long, value_name = "CATEGORY", value_parser = category::by_name)]
    act_mask: Vec<u16>,
    /// The size of a buffer in KiB; each CPU's ring has that times -n
    #[arg(short = 'b', long, value_name = "KIB", value_parser = clap::value_parser!(u64).range(1..=16 << 10))]
    buffer_size: Option<u64>,
    /// The number of buffers
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..=1 << 16))]
    num_sub_buffers: Option<u64>,
}

impl Recording {
    /// Starts to record. A signal or the stopwatch ends the events.
    pub fn start(&self) -> Result<Recorder> {
        if self.devices.is_empty() {
            bail!("name a device to record, such as /dev/sda");
        }
        let mut session = Session::starting_now();
        if self.buffer_size.or(self.num_sub_buffers).is_some() {
            session.ring_bytes =
                Some(self.buffer_size.unwrap_or(512) * self.num_sub_buffers.unwrap_or(4) * 1024);
        }
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, session.stop.clone())?;
        }
        let recorder = Recorder::start(&self.devices, &session)?;
        if let Some(time) = self.stopwatch {
            std::thread::spawn(move || {
                std::thread::sleep(time.into());
                session.stop.store(true, Relaxed);
            });
        }
        Ok(recorder)
    }

    /// The categories of `-a` together with `more`; `None` for all.
    pub fn mask(&self, more: Option<u16>) -> Option<u16> {
        self.act_mask.iter().copied().chain(more).reduce(|all, one| all | one)
    }

    /// Writes the events until they end, and gives the number that were dropped.
    fn write(
        &self,
        mut recorder: Recorder,
        writer: &mut Writer<impl Write>,
        mask: Option<u16>,
    ) -> Result<u64> {
        if let Some(mask) = self.mask(mask) {
            writer.set_mask(mask);
        }
        let mut dropped = 0;
        while let Some(event) = recorder.next_event().map_err(|error| anyhow!(error))? {
            if let EventKind::Lost(count) = event.kind {
                dropped += count;
            }
            let written = if matches!(event.kind, EventKind::Tick) {
                writer.flush()
            } else {
                writer.write(event)
            };
            written.context("cannot write the trace")?;
        }
        writer.flush().context("cannot write the trace")?;
        if dropped > 0 {
            output::warn(format_args!(
                "dropped {}; larger buffers (-b, -n) help",
                counted(dropped, "event")
            ));
        }
        Ok(dropped)
    }
}

pub fn run(mut args: Args) -> Result<Status> {
    args.recording.devices.append(&mut args.more_devices);
    if let Some(list) = &args.input_devs {
        let text = std::fs::read(list)
            .with_context(|| format!("cannot read {}", Bytes::from(list.as_path())))?;
        let text = iotape_model::encoding::decode(&text);
        args.recording
            .devices
            .extend(String::from_utf8_lossy(&text).split_whitespace().map(PathBuf::from));
    }
    let is_piped = args.output.as_deref() == Some("-".as_ref());
    if args.output.is_some() && !is_piped && args.recording.devices.len() > 1 {
        bail!(
            "-o names one device's files; for several devices leave it out, or choose a folder with -D"
        );
    }
    let recorder = args.recording.start()?;
    let header = recorder.header().clone();
    if is_piped {
        let mut writer =
            Writer::merged(&header, OutputFile::create(Path::new("-"), &[])?.writer()?);
        args.recording.write(recorder, &mut writer, args.set_mask)?;
        return Ok(Status::Done);
    }
    let mut writer = Writer::new(&header, |device, cpu| {
        create(&args, &header, device, cpu).map_err(|error| io::Error::other(format!("{error:#}")))
    })?;
    let dropped = args.recording.write(recorder, &mut writer, args.set_mask)?;
    summarize(&header, &writer.totals().collect::<Vec<_>>(), dropped)?;
    Ok(Status::Done)
}

fn name_of(header: &Header, device: Device) -> Bytes {
    let known = header.devices.iter().find(|known| known.device == device);
    known.map(|known| known.name.clone()).unwrap_or_default()
}

fn create(args: &Args, header: &Header, device: Device, cpu: u32) -> Result<File> {
    let mut name = args.output.clone().unwrap_or_else(|| name_of(header, device).as_path().into());
    name.push(format!(".blktrace.{cpu}"));
    std::fs::create_dir_all(&args.output_dir)
        .with_context(|| format!("cannot make {}", Bytes::from(args.output_dir.as_path())))?;
    let file = OutputFile::create(&args.output_dir.join(name), &[])?;
    let writer = file.writer()?;
    file.keep().map(|()| writer)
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
