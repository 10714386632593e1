//! From a plan to a report: prepare, run, and do so again.

use crate::log::{Log, Logged};
use crate::plan::Plan;
use crate::prepare::{self, Prepared};
use crate::run::{self, Outcome};
use crate::{Options, Place, ReplayError, Report, Spread, Timing, check};
use iotape_model::units::counted;
use iotape_model::{Nanos, Sys};
use iotape_resolve::StartingTree;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

/// The descriptors that the process needs beside the trace's.
const OWN_DESCRIPTORS: u64 = 16;

/// A replay that is planned, and has changed nothing yet.
pub struct Planned<'a> {
    plan: Plan,
    tree: StartingTree,
    options: &'a Options,
}

/// How far a replay has come.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// The bytes of the starting tree that are written, and their total.
    Preparing(u64, u64),
    /// The steps that are done, and their total.
    Replaying(u64, u64),
}

impl<'a> Planned<'a> {
    pub(crate) fn new(plan: Plan, tree: StartingTree, options: &'a Options) -> Planned<'a> {
        Planned { plan, tree, options }
    }

    /// Prepares and replays, as often as the options say.
    pub fn run(&self, progress: &mut dyn FnMut(Progress)) -> Result<Report, ReplayError> {
        self.repeat(None, progress)
    }

    /// As [`Planned::run`], and also gives the calls of the last run's first copy.
    pub fn run_logged(
        &self,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(Report, Logged), ReplayError> {
        let log = Log::new(&self.plan).map_err(ReplayError::Spool)?;
        let report = self.repeat(Some(&log), progress)?;
        Ok((report, log.finish(&self.plan)))
    }

    fn repeat(
        &self,
        log: Option<&Log>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Report, ReplayError> {
        self.check()?;
        let (options, mut warnings, mut outcomes) = (self.options, Vec::new(), Vec::new());
        let steps = self.plan.lanes.iter().map(|lane| lane.needed).sum::<u64>()
            * u64::from(options.copies.get());
        let repeat = u64::from(options.repeat.get());
        for round in 0..repeat {
            let prepared = self.prepare(progress)?;
            warnings = prepared.first().map(|first| first.warnings.clone()).unwrap_or_default();
            let mut roots =
                Vec::from_iter(prepared.iter().map(|prepared| Some(prepared.root.as_fd())));
            roots.resize(roots.len().max(1), None);
            outcomes.push(run::run(
                (&self.plan, &self.tree, options),
                &roots,
                options.start_at.filter(|_| round == 0),
                log.filter(|_| round + 1 == repeat),
                &mut |done| progress(Progress::Replaying(round * steps + done, repeat * steps)),
            )?);
        }
        let mut report = self.report(outcomes);
        report.warnings.extend(warnings);
        Ok(report)
    }

    fn check(&self) -> Result<(), ReplayError> {
        let options = self.options;
        if !(options.scale >= 0.0 && options.scale.is_finite()) {
            return Err(ReplayError::Options("--scale takes a number that is not negative"));
        }
        if let Place::InPlace { overwrite } = options.place {
            if options.copies.get() > 1 || options.repeat.get() > 1 {
                return Err(ReplayError::Options(
                    "--repeat and --copies need --root: each run starts from a fresh tree",
                ));
            }
            if let Some(limit) = &self.tree.beyond_limit {
                return Err(ReplayError::BeyondLimit(limit.clone()));
            }
            let endangered = check::endangered(&self.tree, &options.map);
            if !overwrite && !endangered.is_empty() {
                return Err(ReplayError::Endangered(endangered));
            }
        }
        run::require_room(self.plan.lanes.len() as u64 * u64::from(options.copies.get()))?;
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // If this fails, an open that finds no descriptor left says so.
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let needed =
            (self.plan.needs.descriptors + 2) * u64::from(options.copies.get()) + OWN_DESCRIPTORS;
        match maximum {
            Some(limit) if limit < needed => Err(ReplayError::Descriptors { needed, limit }),
            _ => Ok(()),
        }
    }

    fn prepare(&self, progress: &mut dyn FnMut(Progress)) -> Result<Vec<Prepared>, ReplayError> {
        let Options { place, map, cache, copies, stop, .. } = self.options;
        let Place::Root(root) = place else {
            prepare::set_cache_in_place(&self.tree, map, *cache);
            return Ok(Vec::new());
        };
        let mut progress = |done, total| progress(Progress::Preparing(done, total));
        let mut prepare = |tree: &StartingTree, root: &Path| {
            let prepared = prepare::prepare(stop, tree, root, map, *cache, &mut progress);
            if stop.load(Relaxed) { Err(ReplayError::Stopped) } else { Ok(prepared?) }
        };
        let copies = u64::from(copies.get());
        if copies == 1 {
            return Ok(vec![prepare(&self.tree, root)?]);
        }
        // The folder around the copies is a root too, with room for what they all will write.
        let growth = self.tree.growth.iter();
        let growth = growth.map(|(folder, bytes)| (folder.clone(), bytes.saturating_mul(copies)));
        let _locked =
            prepare(&StartingTree { growth: growth.collect(), ..Default::default() }, root)?;
        (1..=copies).map(|copy| prepare(&self.tree, &root.join(format!("copy-{copy}")))).collect()
    }

    /// The report of the run whose time is the median, with the mismatches of the worst.
    fn report(&self, mut outcomes: Vec<Outcome>) -> Report {
        let mut report = self.plan.report.clone();
        let copies = u64::from(self.options.copies.get());
        report.runs_s = outcomes.iter().map(|outcome| outcome.elapsed.seconds()).collect();
        if let Some(delay) = outcomes
            .first()
            .map(|first| Nanos::from(first.delay))
            .filter(|delay| *delay > Nanos::ZERO)
        {
            report.warnings.push(format!("the replay started {delay} after the time of --start-at; allow more time to read the trace and prepare"));
        }
        if let Some(worst) = outcomes.iter().max_by_key(|outcome| outcome.tally.mismatches) {
            report.mismatches = worst.tally.mismatches;
            report.first_mismatches =
                worst.tally.first_mismatches.iter().map(|(_, first)| first.clone()).collect();
            let troubles = worst.tally.troubles.iter();
            report.warnings.extend(
                troubles.map(|(what, &count)| format!("{what} ({})", counted(count, "time"))),
            );
        }
        outcomes.sort_by_key(|outcome| outcome.elapsed);
        let [min, max] = [0, outcomes.len() - 1].map(|at| outcomes[at].elapsed.seconds());
        report.spread_s = Spread { min, max };
        let (middle, other) = (&outcomes[outcomes.len() / 2], &outcomes[(outcomes.len() - 1) / 2]);
        report.elapsed_s = (middle.elapsed + other.elapsed).seconds() / 2.0;
        (report.bytes_read, report.bytes_written) =
            (middle.tally.bytes_read, middle.tally.bytes_written);
        report.lateness_us = middle.tally.lateness.summary();
        report.warnings.extend(self.limit(middle));
        for call in &mut report.by_call {
            let sys = Sys::from_name(call.name.as_bytes());
            call.replayed_s =
                sys.and_then(|sys| middle.tally.times.get(sys as usize)).map(|time| time.seconds());
            call.count *= copies;
            call.recorded_s = call.recorded_s.map(|time| time * copies as f64);
        }
        let Report { calls, replayed, outside_changes, faults, skipped, .. } = &mut report;
        [calls, replayed, outside_changes, faults]
            .into_iter()
            .chain(skipped.values_mut())
            .for_each(|count| *count *= copies);
        report
    }

    /// Says so if the run's time is the replayer's or this machine's, and not the storage's.
    fn limit(&self, outcome: &Outcome) -> Option<String> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (self.plan.lanes.len() - 1) * self.options.copies.get() as usize;
        // The program's own threads are meant to compete for the CPUs as they did.
        let models_cpus = self.plan.works
            && self.plan.report.timing == Timing::Diff
            && self.options.copies.get() == 1;
        let load = Load { threads, cpus, models_cpus };
        load.limit(outcome.elapsed, outcome.tally.behind, outcome.cpu)
    }
}

/// The threads of a run, and the CPUs that they had.
#[derive(Clone, Copy)]
struct Load {
    threads: usize,
    cpus: usize,
    models_cpus: bool,
}

impl Load {
    /// The warning for a run in which a lane fell `behind`, and which used `cpu`.
    fn limit(self, elapsed: Nanos, behind: Nanos, cpu: Nanos) -> Option<String> {
        let Load { threads, cpus, models_cpus } = self;
        let limit = "the replayer, not the storage, was the limit";
        if elapsed < Nanos(20_000_000) {
            None
        } else if behind.0 > elapsed.0 / 10 {
            Some(format!("{limit}: a thread lost {} of the {elapsed} to it", behind.min(elapsed)))
        } else if threads > cpus
            && !models_cpus
            && cpu.seconds() > 0.9 * cpus as f64 * elapsed.seconds()
        {
            Some(format!(
                "{limit}: its {threads} threads kept all {} busy",
                counted(cpus as u64, "CPU")
            ))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replayer_is_the_limit_if_it_fell_behind_or_filled_the_cpus() {
        let blames = |load: Load, millis: [u64; 3], cause: &str| {
            let [elapsed, behind, cpu] = millis.map(|millis| Nanos(millis * 1_000_000));
            load.limit(elapsed, behind, cpu).map(|warning| warning.contains(cause))
        };
        let few = Load { threads: 2, cpus: 2, models_cpus: false };
        let many = Load { threads: 3, ..few };
        assert_eq!(blames(few, [100, 11, 0], "a thread lost"), Some(true));
        assert_eq!(blames(many, [100, 0, 181], "3 threads kept all 2 CPUs busy"), Some(true));
        assert_eq!(blames(few, [100, 10, 200], ""), None);
        assert_eq!(blames(many, [100, 0, 179], ""), None);
        assert_eq!(blames(Load { models_cpus: true, ..many }, [100, 0, 200], ""), None);
        assert_eq!(blames(many, [19, 19, 38], ""), None, "too short to judge");
    }
}
