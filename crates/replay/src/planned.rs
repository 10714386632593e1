//! From a plan to a report: prepare, run, and do so again.

use crate::audit::{Circumstances, Recording};
use crate::holes::Unwritten;
use crate::log::Logged;
use crate::prepare::{self, Prepared};
use crate::run::{self, Outcome, Roots};
use crate::sites::{self, Sites};
use crate::{CallTimes, DirectUse, Options, Place, ReplayError, Report, Spread, Timing, check};
use iotape_model::units::counted;
use iotape_model::{Bytes, Nanos, Sys};
use iotape_resolve::StartingTree;
use iotape_workload::{Graph, Inference, Skip};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

/// The descriptors that the process needs beside the trace's.
const OWN_DESCRIPTORS: u64 = 16;

/// A replay that is planned, and has changed nothing yet.
pub struct Planned<'a> {
    pub(crate) graph: Graph,
    pub(crate) inference: Inference,
    pub(crate) tree: StartingTree,
    pub(crate) options: &'a Options,
    pub(crate) timing: Timing,
    /// What the trace's kind and the options mean for the result.
    pub(crate) warnings: Vec<String>,
    /// Whether the trace tells the program's own time from its tracer's.
    pub(crate) untraced_time: bool,
    pub(crate) recording: Recording,
    pub(crate) direct: DirectUse,
}

/// Takes the calls of each run's first copy.
pub type TakeLog<'a> = &'a mut dyn FnMut(Logged) -> Result<(), ReplayError>;

/// How far a replay has come.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// The bytes of the starting tree that are written, and their total.
    Preparing(u64, u64),
    /// The nodes that are done, and their total.
    Replaying(u64, u64),
}

impl<'a> Planned<'a> {
    /// Prepares and replays, as often as the options say.
    pub fn run(&self, progress: &mut dyn FnMut(Progress)) -> Result<Report, ReplayError> {
        self.run_in(&self.options.place, None, progress)
    }

    /// As [`Planned::run`], in the options' place or in another root than theirs.
    pub fn run_in(
        &self,
        place: &Place,
        mut take_log: Option<TakeLog>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Report, ReplayError> {
        self.check(place)?;
        let (options, mut warnings, mut outcomes) = (self.options, Vec::new(), Vec::new());
        let nodes = self.graph.threads.iter().map(|thread| thread.needed).sum::<u64>()
            * u64::from(options.copies.get());
        let repeat = u64::from(options.repeat.get());
        let mut unwritten = Unwritten::default();
        let sites = match place {
            Place::Root(root) => Some(Sites::claim(&self.tree, root, options)?),
            Place::InPlace { overwrite } => {
                warnings.extend(self.set_cache_in_place(*overwrite, &mut unwritten));
                None
            }
        };
        for round in 0..repeat {
            let built = sites.as_ref().map(|sites| self.build(sites, progress)).transpose()?;
            let roots = match sites.as_ref().zip(built.as_ref()) {
                Some((sites, built)) => {
                    warnings = built.iter().flat_map(|copies| copies[0].warnings.clone()).collect();
                    unwritten = Unwritten::default();
                    built.iter().flatten().for_each(|copy| unwritten += copy.unwritten);
                    sites.roots(built)
                }
                None => vec![Roots::default()],
            };
            let log = take_log.as_ref().map(|_| Logged::new(&self.graph));
            let log = log.transpose().map_err(ReplayError::spool)?;
            outcomes.push(run::run(
                self,
                &roots,
                options.start_at.filter(|_| round == 0),
                log.as_ref(),
                &mut |done| progress(Progress::Replaying(round * nodes + done, repeat * nodes)),
            )?);
            take_log.as_mut().zip(log).map_or(Ok(()), |(take, log)| take(log))?;
        }
        let target = self.recording.target(place, options);
        let seen = Circumstances { options, target, nodes, unwritten };
        let mut report = self.report(outcomes, &seen)?;
        if let Place::Root(root) = place {
            report.root = Some(Bytes::from(root.as_path()).to_string());
        }
        let misfit = self.direct.misfit(place, options);
        report.warnings.extend(misfit.map(|misfit| format!("{}: {}", misfit.path, misfit.detail)));
        report.warnings.extend(warnings);
        report.conclude();
        Ok(report)
    }

    /// Fails if a replay in any of these roots could not start. Changes nothing.
    pub fn check_roots(&self, roots: &[&Path]) -> Result<(), ReplayError> {
        let placed = roots.iter().take(1).flat_map(|first| self.options.roots(first)).skip(1);
        sites::require_apart(&Vec::from_iter(roots.iter().copied().chain(placed)))?;
        for &root in roots {
            self.check(&Place::Root(root.into()))?;
            for (root, map) in sites::shares(root, self.options) {
                check::admit(&self.tree, root, &map, self.options.copies.get().into())?;
            }
        }
        Ok(())
    }

    fn check(&self, place: &Place) -> Result<(), ReplayError> {
        let options = self.options;
        if let Place::Root(root) = place {
            sites::require_apart(&options.roots(root))?;
        }
        if let Some(misfit) = self.direct.misfit(place, options).filter(|it| it.is_fatal) {
            return Err(ReplayError::Misaligned(misfit.path, misfit.detail));
        }
        if !(options.scale >= 0.0 && options.scale.is_finite()) {
            return Err(ReplayError::Options("--scale takes a number that is not negative"));
        }
        if let Place::InPlace { overwrite } = *place {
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
        run::require_room(self.graph.threads.len() as u64 * u64::from(options.copies.get()))?;
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // If this fails, an open that finds no descriptor left says so.
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let needed =
            (self.graph.needs.descriptors + 2) * u64::from(options.copies.get()) + OWN_DESCRIPTORS;
        match maximum {
            Some(limit) if limit < needed => Err(ReplayError::Descriptors { needed, limit }),
            _ => Ok(()),
        }
    }

    fn build(
        &self,
        sites: &Sites,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Vec<Vec<Prepared>>, ReplayError> {
        let mut progress = |done, total| progress(Progress::Preparing(done, total));
        let built = sites.build(self.options, &mut progress);
        if self.options.stop.load(Relaxed) { Err(ReplayError::Stopped) } else { Ok(built?) }
    }

    /// Gives a warning if the cache could not be made what it was in the recording.
    fn set_cache_in_place(&self, overwrite: bool, unwritten: &mut Unwritten) -> Option<String> {
        let Options { map, cache, .. } = self.options;
        let spared;
        (spared, *unwritten) = prepare::set_cache_in_place(&self.tree, map, *cache, overwrite);
        (spared > 0).then(|| format!(
            "the replay may be too fast: the recording read {} from storage, whose pages stay in the page cache since other programs may need them; --cache cold evicts them",
            counted(spared, "file")
        ))
    }

    /// The part of the report that is known before a run.
    fn recorded(&self) -> Report {
        let summary = &self.graph.summary;
        let mut calls = Vec::from_iter(
            Sys::ALL.iter().zip(&summary.replayed).filter(|(_, (count, _))| *count > 0),
        );
        calls.sort_by_key(|&(_, &(count, time))| std::cmp::Reverse((time, count)));
        let has_durations = calls.first().is_some_and(|(_, (_, time))| *time > Nanos::ZERO);
        let by_call = Vec::from_iter(calls.into_iter().map(|(sys, &(count, time))| CallTimes {
            name: sys.name(),
            count,
            recorded_s: has_durations.then(|| time.seconds()),
            replayed_s: None,
            recorded_us: has_durations.then(|| self.recording.latencies[*sys as usize].summary()),
            replayed_us: None,
        }));
        let replayed = by_call.iter().map(|call| call.count).sum();
        let is_idle = replayed == 0 && summary.faults == 0;
        let idle = is_idle.then(|| "no call was replayed; the reasons are under `skipped`".into());
        Report {
            calls: replayed + summary.skipped.values().sum::<u64>(),
            replayed,
            skipped: summary.skipped.iter().map(|(why, &count)| (why.name(), count)).collect(),
            original_s: summary.length.seconds(),
            timing: self.timing,
            untraced_time: self.untraced_time,
            untraced_s: self.recording.untraced(&self.graph).filter(|_| self.untraced_time),
            outside_changes: summary.outside_changes,
            faults: summary.faults,
            by_call,
            warnings: self.warnings.iter().cloned().chain(idle).collect(),
            ..Report::default()
        }
    }

    /// The report of the run whose time is the median, with the mismatches of the worst.
    fn report(
        &self,
        mut outcomes: Vec<Outcome>,
        seen: &Circumstances,
    ) -> Result<Report, ReplayError> {
        let mut report = self.recorded();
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
        report.confinement = middle.confinement;
        for (sys, &count) in &middle.tally.withheld {
            report.replayed -= count;
            *report.skipped.entry(Skip::LiveFile.name()).or_default() += count;
            if let Some(call) = report.by_call.iter_mut().find(|call| call.name == *sys) {
                call.count = call.count.saturating_sub(count);
            }
        }
        report.by_call.retain(|call| call.count > 0);
        report.lateness_us = middle.tally.lateness.summary();
        report.warnings.extend(self.limit(middle));
        for call in &mut report.by_call {
            let sys = Sys::from_name(call.name.as_bytes());
            let times = sys.and_then(|sys| middle.tally.times.get(&sys));
            // A call that has no node of its own, as most of a ring's, takes none of the replay's time.
            let is_timed = !middle.tally.times.is_empty();
            call.replayed_s = is_timed.then(|| times.map_or(0.0, |(sum, _)| sum.seconds()));
            call.replayed_us = times.map(|(_, histogram)| histogram.summary());
            call.count *= copies;
            call.recorded_s = call.recorded_s.map(|time| time * copies as f64);
        }
        let Report { calls, replayed, outside_changes, faults, skipped, .. } = &mut report;
        [calls, replayed, outside_changes, faults]
            .into_iter()
            .chain(skipped.values_mut())
            .for_each(|count| *count *= copies);
        for (sys, &count) in &middle.tally.shared_syncs {
            report.replayed -= count;
            *report.skipped.entry(Skip::SharedSync.name()).or_default() += count;
            let calls = report.by_call.iter_mut().filter(|call| call.name == sys.name());
            calls.for_each(|call| call.count = call.count.saturating_sub(count));
        }
        report.added_syncs = middle.tally.added_syncs;
        report.load = self.recording.audit(&report, middle, seen);
        self.forecast(middle, &mut report)?;
        Ok(report)
    }

    /// Says so if the run's time is the replayer's or this machine's, and not the storage's.
    fn limit(&self, outcome: &Outcome) -> Option<String> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (self.graph.threads.len() - 1) * self.options.copies.get() as usize;
        // The program's own threads are meant to compete for the CPUs as they did.
        let models_cpus =
            self.graph.has_waits && self.timing == Timing::Diff && self.options.copies.get() == 1;
        let crowding = Crowding { threads, cpus, models_cpus };
        crowding.limit(outcome.elapsed, outcome.tally.behind, outcome.usage.cpu())
    }
}

/// The threads of a run, and the CPUs that they had.
#[derive(Clone, Copy)]
struct Crowding {
    threads: usize,
    cpus: usize,
    models_cpus: bool,
}

impl Crowding {
    /// The warning for a run in which a thread fell `behind`, and which used `cpu`.
    fn limit(self, elapsed: Nanos, behind: Nanos, cpu: Nanos) -> Option<String> {
        let Crowding { threads, cpus, models_cpus } = self;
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
        let blames = |crowding: Crowding, millis: [u64; 3], cause: &str| {
            let [elapsed, behind, cpu] = millis.map(|millis| Nanos(millis * 1_000_000));
            crowding.limit(elapsed, behind, cpu).map(|warning| warning.contains(cause))
        };
        let few = Crowding { threads: 2, cpus: 2, models_cpus: false };
        let many = Crowding { threads: 3, ..few };
        assert_eq!(blames(few, [100, 11, 0], "a thread lost"), Some(true));
        assert_eq!(blames(many, [100, 0, 181], "3 threads kept all 2 CPUs busy"), Some(true));
        assert_eq!(blames(few, [100, 10, 200], ""), None);
        assert_eq!(blames(many, [100, 0, 179], ""), None);
        assert_eq!(blames(Crowding { models_cpus: true, ..many }, [100, 0, 200], ""), None);
        assert_eq!(blames(many, [19, 19, 38], ""), None, "too short to judge");
    }
}
