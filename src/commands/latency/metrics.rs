//! The file of `--prometheus`.
//!
//! Every user can read it, and a collector sends it on. So its series are by mount, and name no
//! file, unless `--by` asks for that. The terminal's rows can differ, so it has its own monitor.

use crate::output::{self, OutputFile};
use anyhow::{Context, Result, ensure};
use iotape_analyze::latency::{Alert, By, Exposition, Monitor, Report, Settings};
use iotape_model::{Header, Health, Operation, Scope};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

/// Refuses a file that cannot be written, before anything is traced.
pub fn check(path: &Path, inputs: &[&Path]) -> Result<()> {
    ensure!(path != Path::new("-"), "--prometheus needs a file, since it is rewritten");
    OutputFile::create_public(path, inputs).map(drop)
}

pub struct Metrics {
    path: PathBuf,
    monitor: Monitor,
    exposition: Exposition,
    /// For a live source, the thread that writes, so that a stalled disk holds up nothing else.
    writer: Option<(SyncSender<String>, JoinHandle<()>)>,
}

impl Metrics {
    /// Metrics for the intervals of the `shown` settings.
    pub fn new(path: &Path, header: &Header, shown: &Settings, by: By, is_live: bool) -> Self {
        let settings =
            Settings { by, slower_than: None, rules: Vec::new(), auto: false, ..shown.clone() };
        // The collector reads one directory, so no two of its files have one name.
        let exposition = Exposition::new(&path.file_stem().unwrap_or_default().into());
        let writer = is_live.then(|| {
            let (path, (sender, texts)) = (path.to_owned(), sync_channel(1));
            (sender, thread::spawn(move || write_each(&path, texts)))
        });
        Metrics { path: path.into(), monitor: Monitor::new(header, settings), exposition, writer }
    }

    /// The totals, for a command that has some of its own.
    pub fn exposition(&mut self) -> &mut Exposition {
        &mut self.exposition
    }

    /// Counts the alerts of an interval. They are written once [`Metrics::push`] has ended it too.
    pub fn add_alerts(&mut self, alerts: &[Alert]) {
        self.exposition.add_alerts(alerts);
    }

    pub fn push(&mut self, operation: &Operation, scope: Scope) {
        self.monitor.push(operation, scope);
        if self.add_intervals()
            && let Some((sender, _)) = &self.writer
        {
            // If the writer is busy, the next interval's totals include this one.
            _ = sender.try_send(self.exposition.to_string());
        }
    }

    /// Ends the last interval. For a saved trace, this is the only time that the file is written.
    pub fn finish(mut self, health: &Health) -> Result<()> {
        self.monitor.finish(health);
        self.add_intervals();
        let text = self.exposition.to_string();
        let Some((sender, writer)) = self.writer else { return write(&self.path, &text) };
        _ = sender.send(text);
        drop(sender);
        _ = writer.join();
        Ok(())
    }

    /// Says whether any interval has ended.
    fn add_intervals(&mut self) -> bool {
        let mut has_ended = false;
        for report in self.monitor.reports() {
            if let Report::Interval(interval) = report {
                self.exposition.add(&interval);
                has_ended = true;
            }
        }
        has_ended
    }
}

/// A full disk is when a monitor is needed most, so a failure gets a warning, once while it lasts.
fn write_each(path: &Path, texts: Receiver<String>) {
    let mut is_failing = false;
    for text in texts {
        let written = write(path, &text);
        if let (Err(error), false) = (&written, is_failing) {
            output::warn(format_args!("{error:#}"));
        }
        is_failing = written.is_err();
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    // The collector runs as a user of its own.
    let file = OutputFile::create_public(path, &[])?;
    file.writer()?.write_all(text.as_bytes()).with_context(|| file.failure())?;
    file.keep()
}
