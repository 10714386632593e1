//! The thread that turns incidents into files. While the disk is stalled or full, they wait in
//! memory.

use super::directory::Directory;
use super::{Args, log, summary};
use crate::commands::latency::json::alert;
use crate::json::with_hex;
use anyhow::{Result, anyhow};
use iotape_analyze::latency::Incident;
use iotape_excerpt::Clip;
use iotape_formats::tape;
use iotape_model::{Bytes, Damage, Nanos, Source};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The first and the longest pause before a tape that could not be written is tried again.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(8)];
const MOST_WAITING: u64 = 64;

/// An incident, and the events around it.
pub struct Job {
    pub clip: Clip,
    pub incident: Incident,
    /// The time before the incident that the clip should have.
    pub keep: Nanos,
}

impl Job {
    /// A time of the recording as a time on the tape.
    pub fn on_tape(&self, time: Nanos) -> Nanos {
        time - self.clip.span().start
    }

    /// When the incident began.
    pub fn began(&self) -> Timestamp {
        let zero = self.clip.header.wall_clock.unwrap_or_default();
        let since_epoch = zero + self.on_tape(self.incident.start);
        Timestamp::from_nanosecond(since_epoch.0.into()).unwrap_or_default()
    }

    /// Whether memory ran out for some of the time before the incident.
    pub fn is_short(&self) -> bool {
        self.clip.span().start > self.incident.start - self.keep
    }
}

#[derive(Default)]
struct Shared {
    written: AtomicU64,
    unwritten: AtomicU64,
    waiting: AtomicU64,
    waiting_bytes: AtomicU64,
    is_ending: AtomicBool,
}

pub struct Writer {
    jobs: Sender<Job>,
    shared: Arc<Shared>,
    most_bytes: u64,
    log: log::Sender,
    thread: JoinHandle<()>,
}

impl Writer {
    pub fn start(directory: Directory, log: log::Sender, args: &Args) -> Writer {
        let ((sender, jobs), shared) = (channel(), Arc::<Shared>::default());
        let worker =
            Worker { directory, log: log.clone(), json: args.json, shared: shared.clone() };
        let thread = thread::spawn(|| worker.run(jobs));
        Writer { jobs: sender, shared, most_bytes: args.memory.0, log, thread }
    }

    /// Queues a tape, unless the earlier ones that wait fill the memory. The first sign of trouble
    /// is worth the most, so those stay.
    pub fn submit(&self, job: Job) {
        let Shared { waiting, waiting_bytes, unwritten, .. } = &*self.shared;
        let (bytes, count) = (job.clip.bytes() as u64, waiting.load(Relaxed));
        let fits = count < MOST_WAITING && waiting_bytes.load(Relaxed) + bytes <= self.most_bytes;
        if count > 0 && !fits {
            unwritten.fetch_add(1, Relaxed);
            return self.log.warn(format!(
                "the incident of {:.0} gets no tape, since earlier ones still wait for the disk",
                job.began()
            ));
        }
        waiting.fetch_add(1, Relaxed);
        waiting_bytes.fetch_add(bytes, Relaxed);
        _ = self.jobs.send(job);
    }

    pub fn written_and_waiting(&self) -> [u64; 2] {
        [&self.shared.written, &self.shared.waiting].map(|count| count.load(Relaxed))
    }

    /// Gives each waiting tape a last try, and says how many were written and how many were not.
    pub fn finish(self) -> (u64, u64) {
        self.shared.is_ending.store(true, Relaxed);
        drop(self.jobs);
        self.thread.thread().unpark();
        _ = self.thread.join();
        let Shared { written, unwritten, waiting, .. } = &*self.shared;
        (written.load(Relaxed), unwritten.load(Relaxed) + waiting.load(Relaxed))
    }
}

struct Worker {
    directory: Directory,
    log: log::Sender,
    json: bool,
    shared: Arc<Shared>,
}

impl Worker {
    fn run(mut self, jobs: Receiver<Job>) {
        for job in jobs {
            let is_written = self.persist(&job);
            let Shared { written, unwritten, waiting, waiting_bytes, .. } = &*self.shared;
            if is_written { written } else { unwritten }.fetch_add(1, Relaxed);
            waiting_bytes.fetch_sub(job.clip.bytes() as u64, Relaxed);
            waiting.fetch_sub(1, Relaxed);
        }
    }

    /// Tries until the tape is written or the watch ends.
    fn persist(&mut self, job: &Job) -> bool {
        let summary = summary::of(job);
        let mut pause = PAUSES[0];
        loop {
            let is_last_try = self.shared.is_ending.load(Relaxed);
            let tape = |out: &mut dyn Write| write_tape(&job.clip, out);
            match self.directory.add(
                job.began(),
                job.clip.bytes() as u64,
                tape,
                &summary,
                &self.log,
            ) {
                Ok(path) => {
                    self.tell_of(job, &path);
                    return true;
                }
                Err(error) if is_last_try => {
                    self.log.warn(format!("{error:#}"));
                    return false;
                }
                Err(error) if pause == PAUSES[0] => {
                    self.log.warn(format!("{error:#}; the tape waits in memory until it can be"));
                }
                Err(_) => {}
            }
            thread::park_timeout(pause);
            pause = PAUSES[1].min(pause * 2);
        }
    }

    fn tell_of(&self, job: &Job, path: &Path) {
        let (name, incident) = (Bytes::from(path), &job.incident);
        let before = job.on_tape(incident.start);
        if job.is_short() {
            self.log.warn(format!(
                "{name} has only {before} of the time before the incident; raise --memory"
            ));
        }
        if !self.json {
            return self.log.result(name.to_string());
        }
        let line = json!({
            "path": name.lossy(),
            "summary": path.with_extension("txt").to_string_lossy(),
            "start_unix_s": job.clip.header.wall_clock.map(Nanos::seconds),
            "duration_s": job.on_tape(job.clip.span().end).seconds(),
            "incident_s": before.seconds(),
            "requested": incident.requested.is_some(),
            "cut_off": incident.is_cut_off,
            "alerts": incident.alerts.iter().map(|(_, one)| alert(one)).collect::<Value>(),
        });
        self.log.result(with_hex(line, Some(&name)).to_string());
    }
}

fn write_tape(clip: &Clip, out: &mut dyn Write) -> Result<()> {
    let (mut tape, mut events) = (tape::Writer::new(out, &clip.header)?, clip.play());
    while let Some(event) = events.next_event().map_err(|error| anyhow!(error))? {
        tape.write(event)?;
    }
    tape.finish(&Damage::default())?;
    Ok(())
}
