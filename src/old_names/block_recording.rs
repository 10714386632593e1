//! The block recorder, as `blktrace`, `btrace` and `iowatcher -d` run it.

use crate::target::stop_on_signals;
use anyhow::{Context, Result, anyhow, ensure};
use iotape_capture::block::Recorder;
use iotape_capture::probe::Session;
use iotape_formats::blktrace::{Writer, category};
use iotape_model::{EventKind, Nanos, Source};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

/// The flags that `blktrace` and `btrace` share.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Recording {
    /// The devices to record
    #[arg(value_name = "DEV")]
    pub devices: Vec<PathBuf>,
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
        ensure!(!self.devices.is_empty(), "name a device to record, such as /dev/sda");
        let mut session = Session::starting_now();
        if self.buffer_size.or(self.num_sub_buffers).is_some() {
            session.ring_bytes =
                Some(self.buffer_size.unwrap_or(512) * self.num_sub_buffers.unwrap_or(4) * 1024);
        }
        let recorder = start(&self.devices, &session)?;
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
}

/// Starts to record, until the session is stopped or a signal comes.
pub fn start(devices: &[PathBuf], session: &Session) -> Result<Recorder> {
    stop_on_signals(&session.stop)?;
    Ok(Recorder::start(devices, session)?)
}

/// Writes the events until they end, and gives the number that were dropped. `failure` starts the
/// message for an error in writing.
pub fn write(
    mut recorder: Recorder,
    writer: &mut Writer<impl Write>,
    failure: &str,
) -> Result<u64> {
    let mut dropped = 0;
    while let Some(event) = recorder.next_event().map_err(|error| anyhow!(error))? {
        if let EventKind::Lost(count) = event.kind {
            dropped += count;
        }
        let is_tick = matches!(event.kind, EventKind::Tick);
        let written = if is_tick { writer.flush() } else { writer.write(event) };
        written.with_context(|| failure.to_owned())?;
    }
    writer.flush().with_context(|| failure.to_owned())?;
    Ok(dropped)
}
