//! `dcsnoop`: a line for each lookup that misses the dentry cache.

use super::lookups;
use crate::json::with_hex;
use crate::table::Table;
use crate::target::TargetArgs;
use crate::{Status, input, output};
use anyhow::{Result, anyhow};
use iotape_capture::dcache::Recorder;
use iotape_capture::probe;
use iotape_compat::dcache::{Missed, Ranking, SNOOP_HEADING, Seen, Tally};
use iotape_model::units::count;
use iotape_model::{Bytes, EventKind, Health, LookupResult, Operation, Source};
use serde_json::{Value, json};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// How many paths the summary lists.
const TOP: usize = 10;

/// Print the lookups that miss the dentry cache, in bcc's columns
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo iotape dcsnoop -a -- git status\n\n\
    Without a trace or a target it watches every process, until Ctrl-C.")]
pub struct Args {
    /// A tape from `iotape record --with dcache`
    trace: Option<PathBuf>,
    /// Print every lookup as R, and each miss also as M
    #[arg(short = 'a')]
    every: bool,
    /// Print a JSON object for each lookup, and one for the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status> {
    lookups::check_target(&args.target, args.trace.is_some())?;
    let (ranking, tally) = Default::default();
    let mut view = View { out: output::stdout(), args: &args, ranking, tally };
    match &args.trace {
        Some(path) => view.read(path)?,
        None => view.watch()?,
    }
    Ok(Status::Done)
}

struct View<'a, W> {
    out: W,
    args: &'a Args,
    ranking: Ranking,
    tally: Tally,
}

impl<W: Write> View<'_, W> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let pass = lookups::open(path)?;
        self.begin()?;
        let nameless = Bytes::from("?");
        let health = pass.operations(|operation| {
            if let &Operation::Lookup { thread, time, lookup } = operation {
                let command = thread.name.as_ref().unwrap_or(&nameless);
                self.show(Seen { time, pid: thread.pid.0, command, lookup })?;
            }
            Ok(())
        })?;
        self.end(&health)
    }

    fn watch(&mut self) -> Result<()> {
        let aim = self.args.target.aim()?;
        let mut recorder = Recorder::start(&aim.target, &aim.session)?;
        let zero = aim.session.time(probe::now().0);
        self.begin()?;
        let mut running = aim.release()?;
        let (mut command, mut health) = (Bytes::default(), Health::default());
        while let Some(event) = recorder.next_event().map_err(|error| anyhow!(error))? {
            match &event.kind {
                EventKind::Lookup(lookup) => {
                    let pid = event.pid.unwrap_or_default().0;
                    self.show(Seen { time: event.time - zero, pid, command: &command, lookup })?;
                }
                EventKind::Name(name) => command = name.clone(),
                EventKind::Lost(count) => health.lost += count,
                _ => {
                    running.tick();
                    self.out.flush()?;
                }
            }
        }
        health.damage = recorder.damage();
        self.end(&health)?;
        running.finish().map(drop)
    }

    fn begin(&mut self) -> io::Result<()> {
        if !self.args.json {
            writeln!(self.out, "{SNOOP_HEADING}")?;
        }
        self.out.flush()
    }

    fn show(&mut self, seen: Seen) -> io::Result<()> {
        let Seen { time, pid, command, lookup } = seen;
        self.ranking.add(lookup);
        self.tally.add(lookup);
        if !self.args.json {
            return seen.write(&mut self.out, self.args.every);
        }
        let result = match lookup.result {
            LookupResult::Miss => "miss",
            _ if !self.args.every => return Ok(()),
            LookupResult::Hit => "hit",
            LookupResult::NegativeHit => "negative-hit",
        };
        let line = json!({
            "time_s": time.seconds(), "pid": pid, "comm": command.lossy(), "result": result,
            "slow": lookup.slow, "duration_us": lookup.duration.map(|time| time.micros()),
        });
        lookups::write_line(&mut self.out, &with_path(line, &lookup.name))
    }

    fn end(&mut self, health: &Health) -> Result<()> {
        if self.args.json {
            self.summarise_as_json(health)?;
        }
        self.out.flush()?;
        // As in bcc, standard output has only the columns.
        if !self.args.json {
            self.summarise(io::stderr().lock())?;
        }
        if self.ranking.is_approximate {
            output::warn("too many paths missed to remember all, so a path's count may be too low");
        }
        input::warn_about(health);
        Ok(())
    }

    fn summarise(&mut self, mut out: impl Write) -> io::Result<()> {
        let Tally { references, misses, negative_hits, .. } = self.tally;
        let hits = references - misses - negative_hits;
        let [references, hits, negative_hits, missed] =
            [references, hits, negative_hits, misses].map(count);
        writeln!(
            out,
            "\nlookups {references}: hits {hits}, negative hits {negative_hits}, misses {missed} taking {}",
            self.ranking.total.time
        )?;
        if misses == 0 {
            return Ok(());
        }
        let mut table = Table::new(&[">misses", ">time", "path"]);
        for (path, missed) in self.ranking.top(TOP) {
            table.row(&[&count(missed.count), &missed.time, &path]);
        }
        write!(out, "{table}")
    }

    fn summarise_as_json(&mut self, health: &Health) -> io::Result<()> {
        let row = |(path, missed): &(Bytes, Missed)| {
            with_path(json!({"misses": missed.count, "time_s": missed.time.seconds()}), path)
        };
        let mut summary = lookups::tally_as_json(&self.tally);
        summary["miss_time_s"] = self.ranking.total.time.seconds().into();
        summary["lost"] = health.lost.into();
        summary["paths"] = self.ranking.top(TOP).iter().map(row).collect();
        lookups::write_line(&mut self.out, &json!({"summary": summary}))
    }
}

fn with_path(mut object: Value, path: &Bytes) -> Value {
    object["path"] = path.lossy().into();
    with_hex(object, Some(path))
}
