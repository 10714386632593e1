//! One simulation of a program in a scenario, and what it came to.

use crate::PredictError;
use crate::block::Pacing;
use crate::demand::Demand;
use crate::disk::{Device, Limit, Traffic};
use crate::machine::Machine;
use crate::program::{Calls, Program, Work};
use crate::scenario::{Plan, Scenario};
use foldhash::{HashMap, HashSet};
use iotape_analyze::Measure;
use iotape_model::Nanos;
use iotape_simulate::{Cpus, keeps_up, simulate_reading};
use iotape_workload::{Reading, Service};
use std::num::NonZeroU32;

/// The calls of one kind on one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Source {
    pub sys: u16,
    pub name: u32,
}

impl Source {
    #[inline]
    pub fn of(demand: &Demand) -> Source {
        Source { sys: demand.sys, name: demand.name }
    }
}

/// Sources in groups, which are numbered from 0.
#[derive(Default)]
pub(crate) struct Groups {
    pub of_source: HashMap<Source, usize>,
    pub count: usize,
}

/// What a simulation does about the sources of its calls.
pub(crate) enum Labels {
    None,
    /// Adds up each one's time.
    Totals,
    /// Adds up each group's time on the critical path.
    Follow(Groups),
    /// Has the calls of these take no time, and put no load on the disk.
    Without(HashSet<Source>),
}

impl Labels {
    pub fn count(&self) -> usize {
        if let Labels::Follow(groups) = self { groups.count } else { 0 }
    }

    #[inline]
    pub fn leaves_out(&self, demand: &Demand) -> bool {
        matches!(self, Labels::Without(sources) if sources.contains(&Source::of(demand)))
    }
}

/// What one simulation came to.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// How long the program took.
    pub time: Nanos,
    /// What most of that went to.
    pub limit: Limit,
    /// The part of it in which the critical path waited for the disks.
    pub disk_time: Nanos,
    /// What each disk was asked to do: the scenario's own if it has one, then those of its places.
    pub traffic: Vec<Traffic>,
    /// Whether a disk spent credit that a longer run would use up.
    pub has_burst: bool,
    /// The calls that the scenario's goal is about.
    pub watched: Measure,
    /// Whether it is a server that fell behind its clients.
    pub(crate) is_behind: bool,
    pub(crate) service: Option<Service>,
    /// What all calls together waited for most, if they waited for a disk at all.
    pub(crate) longest_wait: Option<Limit>,
    pub(crate) totals: HashMap<Source, Nanos>,
    pub(crate) labelled: Vec<Nanos>,
}

impl Outcome {
    /// The waits `on_path` and those of `all` calls are indexed by [`Limit`].
    pub(crate) fn new(
        time: Nanos,
        devices: &[&Device],
        on_path: [Nanos; 4],
        all: [Nanos; 4],
        watched: Measure,
    ) -> Outcome {
        let longest = |waits: [Nanos; 4]| {
            let waited = Limit::OF_DISK.into_iter().filter(|&limit| waits[limit as usize].0 > 0);
            waited.max_by_key(|&limit| waits[limit as usize])
        };
        let saturated = |time| devices.iter().find_map(|device| device.saturated(time));
        let disk_time = on_path.into_iter().sum::<Nanos>().min(time);
        // A thread with several requests in flight waits for the oldest, which has long passed the
        // limit that holds the others back. And it may compute meanwhile, so wait for only a part.
        let of_disk = match disk_time {
            most if most > time - most => saturated(most).or(longest(on_path)),
            some => saturated(time).filter(|_| some.0 > time.0 / 10),
        };
        Outcome {
            time,
            limit: of_disk.unwrap_or(Limit::Cpu),
            disk_time,
            traffic: devices.iter().map(|device| device.traffic).collect(),
            has_burst: devices.iter().any(|device| device.has_burst(time)),
            watched,
            longest_wait: saturated(time).or(longest(all)),
            ..Outcome::default()
        }
    }
}

impl Calls {
    pub fn run(
        &self,
        scenario: &Scenario,
        plan: &Plan,
        labels: &Labels,
        reading: &Reading,
    ) -> Result<Outcome, PredictError> {
        let mut machine = Machine::new(self, scenario, plan, labels);
        let run = simulate_reading(&self.graph, reading, 1.0, self.cpus(plan), &mut machine)?;
        let served = reading.clients.as_ref().zip(run.service.as_ref());
        let is_behind = served.is_some_and(|(clients, service)| !keeps_up(clients, service, 1.0));
        Ok(Outcome { is_behind, service: run.service, ..machine.finish(run.time)? })
    }

    pub fn cpus(&self, plan: &Plan) -> Cpus {
        // Without waits, think time may as well be sleep, for which threads do not compete.
        let count = self.cpus.filter(|_| self.graph.has_waits).and_then(NonZeroU32::new);
        if plan.disks.is_empty() {
            Cpus::AsRecorded
        } else {
            Cpus::Count(count.unwrap_or(NonZeroU32::MAX))
        }
    }
}

impl Program {
    /// Simulates the program once. In a scenario without any disk, each call takes its recorded time.
    pub fn simulate(&self, scenario: &Scenario) -> Result<Outcome, PredictError> {
        self.run(scenario, &scenario.plan(self), &Labels::None)
    }

    pub(crate) fn run(
        &self,
        scenario: &Scenario,
        plan: &Plan,
        labels: &Labels,
    ) -> Result<Outcome, PredictError> {
        match &self.work {
            // With the recorded times, the threads meet as they did.
            Work::Calls(calls) if plan.disks.is_empty() => {
                calls.run(scenario, plan, labels, &Reading::default())
            }
            Work::Calls(calls) => calls.run(scenario, plan, labels, &calls.inference.likely),
            Work::Requests(list) => Ok(list.run(scenario, plan, Pacing::likeliest(list))?.outcome),
        }
    }
}
