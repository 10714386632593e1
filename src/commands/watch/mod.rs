//! `watch`: a flight recorder, which writes a tape of the time around each incident.
//!
//! The thread that reads the recorder never writes anything, since any disk can stall: it keeps a
//! [`History`] in memory, and hands clips of it to the thread of [`writer`]. Messages go through the
//! thread of [`log`].

mod directory;
mod log;
mod summary;
mod writer;

use super::latency::metrics::{self, Metrics};
use super::latency::{By, alert_settings, warn_of_idle_rules};
use crate::target::{Live, TargetArgs};
use crate::{Status, output};
use anyhow::{Context, Result, ensure};
use directory::Directory;
use iotape_analyze::latency::{Alert, Incident, Incidents, Monitor, Report, Settings};
use iotape_capture::{launch, probe};
use iotape_excerpt::History;
use iotape_model::units::{Size, counted};
use iotape_model::{Bytes, EventKind, Nanos, Operation, Scope, Source};
use log::Log;
use rustix::mm::{MlockAllFlags, mlockall};
use signal_hook::consts::SIGUSR1;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;
use writer::{Job, Writer};

const LEAST_MEMORY: Size = Size(1 << 20);
/// A page fault or a block request is seen only once it has ended. One of this length still has
/// the time before it, which is when Linux takes a task to be hung.
const LONGEST_UNSEEN: Nanos = Nanos(120 * Nanos::SECOND.0);
/// Lost events are added up for this long, so that a lasting overload does not flood the log.
const LOSS_PERIOD: Nanos = Nanos(60 * Nanos::SECOND.0);

/// Keep a target's latest I/O in memory, and write a tape when a call hangs or a rule fires
#[derive(clap::Args)]
#[command(after_help = "Example:
  sudo iotape watch --service postgresql --dir /var/lib/iotape --alert 'fsync p99 > 50ms'

SIGUSR1 asks for a tape at any time. The rules are those of `iotape latency`.")]
pub struct Args {
    /// The directory for the tapes and their summaries
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// How much of the time before an incident its tape holds
    #[arg(long, value_name = "TIME", default_value = "30s")]
    keep: Nanos,
    /// An incident is over, and its tape ends, after this long without an alert
    #[arg(long, value_name = "TIME", default_value = "2s")]
    after: Nanos,
    /// Write a tape when the rule is true of an interval; `auto` compares each file with its own
    /// history; repeatable
    #[arg(long, value_name = "RULE")]
    alert: Vec<String>,
    /// Write a tape when a call on storage takes this long
    #[arg(long, value_name = "TIME", default_value = "1s")]
    hang: Nanos,
    /// How often the rules are checked
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: Nanos,
    /// Remove the oldest tapes that watch wrote in DIR once they take more than this
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    max_size: Size,
    /// The memory for the latest events, which are compressed; raise it if tapes lack some of --keep
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    memory: Size,
    /// Rewrite this file each interval, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
    /// What the series of --prometheus stand for, beside their operation [default: mount]
    #[arg(long, requires = "prometheus")]
    by: Option<By>,
    /// Print a line of JSON for each tape, in place of its name
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(mut args: Args) -> Result<Status> {
    args.target.keep_rings_small();
    let is_requested = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGUSR1, is_requested.clone())?;
    launch::keep_sigusr1();
    let settings = alert_settings(&args.alert, Some(args.interval), args.hang)?;
    ensure!(args.memory.0 >= LEAST_MEMORY.0, "--memory must be at least {LEAST_MEMORY}");
    ensure!(args.max_size.0 > 0, "--max-size must be more than 0");
    args.target.check()?;
    let directory = Directory::open(&args.dir, args.max_size)?;
    if let Some(path) = &args.prometheus {
        metrics::check(path, &[])?;
    }
    // The code that handles an incident must not have to be read from a disk that has stalled.
    // Without the privilege, it may have to.
    _ = mlockall(MlockAllFlags::CURRENT);
    // Each tape and its summary take large buffers for a moment.
    iotape_capture::heap::unmap_freed_buffers();
    // These threads start first, since the recorder raises the priority of this one.
    let log = Log::start();
    let writer = Writer::start(directory, log.sender(), &args);

    let mut live = args.target.start(true)?;
    let mut watch = Watch::new(&args, &live, settings, is_requested, log, writer)?;
    output::note(format_args!(
        "watching; tapes go to {}, and `kill -USR1 {}` asks for one",
        Bytes::from(&*args.dir),
        std::process::id()
    ));
    let status = watch.read(&mut live).and_then(|()| watch.finish(&live));
    live.finish_with_warning()?;
    status
}

struct Watch<'a> {
    args: &'a Args,
    arguments: Option<Vec<Bytes>>,
    history: History,
    judge: Judge,
    is_requested: Arc<AtomicBool>,
    writer: Writer,
    /// The wall clock's lead over the recorder's clock, when the recording began.
    clock_lead: Nanos,
    now: Nanos,
}

/// What turns operations into incidents.
struct Judge {
    monitor: Monitor,
    metrics: Option<Metrics>,
    incidents: Incidents,
    log: Log,
    has_alerted: bool,
    untold_losses: u64,
    next_loss_warning: Nanos,
}

impl<'a> Watch<'a> {
    fn new(
        args: &'a Args,
        live: &Live,
        settings: Settings,
        is_requested: Arc<AtomicBool>,
        log: Log,
        writer: Writer,
    ) -> Result<Watch<'a>> {
        let (header, by) = (live.header(), args.by.unwrap_or(By::Mount).into());
        let metrics = args.prometheus.as_ref();
        let judge = Judge {
            metrics: metrics.map(|path| Metrics::new(path, header, &settings, by, true)),
            monitor: Monitor::new(header, settings)
                .with_hanging_requests(!args.target.devices.is_empty()),
            incidents: Incidents::new(args.after),
            log,
            has_alerted: false,
            untold_losses: 0,
            next_loss_warning: Nanos::ZERO,
        };
        Ok(Watch {
            args,
            arguments: args.target.arguments(),
            history: History::new(header, args.keep, args.memory.0 as usize)?,
            judge,
            is_requested,
            writer,
            clock_lead: clock_lead(),
            now: Nanos::ZERO,
        })
    }

    fn read(&mut self, live: &mut Live) -> Result<()> {
        while let Some(event) = live.next_event().map_err(anyhow::Error::from_boxed)? {
            self.now = self.now.max(event.time);
            let pushed = self.history.push(event, &mut |operation| self.judge.push(operation));
            pushed.context("cannot keep the events in memory")?;
            if matches!(event.kind, EventKind::Tick) {
                self.tick()?;
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        self.judge.take_reports(self.now);
        self.take_request();
        let incidents = &mut self.judge.incidents;
        let over = if self.history.is_full() {
            incidents.take()
        } else {
            incidents.take_if_over(self.now)
        };
        if let Some(incident) = over {
            self.save(incident)?;
        }
        if self.judge.incidents.open().is_none() {
            // An alert comes some time after the start of the stall that it is about.
            let Args { keep, hang, interval, .. } = *self.args;
            self.history.forget_before(self.now - keep - hang - interval - LONGEST_UNSEEN);
            self.history.make_room();
        }
        if let Some(metrics) = &mut self.judge.metrics {
            metrics.exposition().tapes = Some(self.writer.written_and_waiting());
        }
        Ok(())
    }

    fn take_request(&mut self) {
        if self.is_requested.swap(false, Ordering::Relaxed) {
            self.judge.incidents.request(self.now);
        }
    }

    fn save(&mut self, incident: Incident) -> Result<()> {
        let mut clip = self.history.clip(incident.start - self.args.keep, self.now)?;
        // The wall clock may have been set since the recording began, as it is just after a boot.
        let corrected = |clock| clock + clock_lead() - self.clock_lead;
        clip.header.wall_clock = clip.header.wall_clock.map(corrected);
        if let Some(command) = &self.arguments {
            (clip.header.command, clip.header.with_arguments) = (command.clone(), true);
        }
        self.writer.submit(Job { clip, incident, keep: self.args.keep });
        Ok(())
    }

    /// Saves the incident that is still open, and waits for all tapes to be written.
    fn finish(mut self, live: &Live) -> Result<Status> {
        let resolver = self.history.resolver();
        resolver.finish(&mut |operation| self.judge.push(operation));
        let health = resolver.health(live.damage());
        self.judge.monitor.finish(&health);
        self.judge.take_reports(self.now);
        self.take_request();
        if let Some(incident) = self.judge.incidents.take() {
            self.save(incident)?;
        }
        let Judge { monitor, metrics, log, has_alerted, .. } = self.judge;
        let (written, unwritten) = self.writer.finish();
        log.finish();
        if let Some(mut metrics) = metrics {
            metrics.exposition().tapes = Some([written, 0]);
            metrics.finish(&health)?;
        }
        crate::input::warn_about(&health);
        warn_of_idle_rules(&monitor);
        ensure!(unwritten == 0, "could not write {}", counted(unwritten, "tape"));
        Ok(if has_alerted { Status::Found } else { Status::Done })
    }
}

impl Judge {
    #[inline]
    fn push(&mut self, operation: &Operation) {
        self.monitor.push(operation, Scope::Selected);
        if let Some(metrics) = &mut self.metrics {
            metrics.push(operation, Scope::Selected);
        }
    }

    fn take_reports(&mut self, now: Nanos) {
        let log = self.log.sender();
        let mut announce = |alert: &Alert| {
            self.has_alerted = true;
            log.note(format!("ALERT [{}] {}", alert.rule, alert.message));
        };
        for report in self.monitor.reports() {
            match report {
                Report::Hang(alert) if self.incidents.hang(&alert, now) => announce(&alert),
                Report::Interval(interval) => {
                    self.incidents.interval(&interval).into_iter().for_each(&mut announce);
                    self.untold_losses += interval.lost;
                    if let Some(metrics) = &mut self.metrics {
                        metrics.add_alerts(&interval.alerts);
                    }
                }
                Report::Hang(_) | Report::Slow(_) => {}
            }
        }
        if self.untold_losses > 0 && now >= self.next_loss_warning {
            let events = counted(std::mem::take(&mut self.untold_losses), "event");
            log.warn(format!("lost {events}; raise --buffer, or narrow the target"));
            self.next_loss_warning = now + LOSS_PERIOD;
        }
    }
}

/// The wall clock less the recorder's clock.
fn clock_lead() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().map_or(Nanos::ZERO, Nanos::from) - probe::now()
}
