//! Which calls set the run time, and how much shorter the run would be without them.

use crate::outcome::{Groups, Labels, Outcome, Source};
use crate::program::{Program, Work};
use crate::{PredictError, Scenario, in_parallel};
use foldhash::HashMap;
use iotape_model::path::{split, under};
use iotape_model::{Bytes, Nanos, Sys};
use std::cmp::Reverse;

/// A file or a directory has a line of its own if it has one part in this many of all calls' time.
const PARTS: u64 = 25;
/// How many lines are listed, and for how many the saving is simulated.
const LISTED: usize = 10;
const SIMULATED: usize = 3;

/// Some calls on the critical path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contribution {
    /// The system call, or `fault`.
    pub what: &'static str,
    /// The file, or `DIR/*` for several under one directory; none for calls that have no file.
    pub path: Option<Bytes>,
    /// Their time on the critical path.
    pub time: Nanos,
    /// How much shorter the run is if they take no time. Other threads may then set it, so this can
    /// be less than `time`; and the disk has less to do, so it can be more.
    pub saved: Option<Nanos>,
}

/// The chain of calls that ends last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CriticalPath {
    /// Its length, which is the run's.
    pub time: Nanos,
    /// The calls that took longest.
    pub calls: Vec<Contribution>,
    /// The time between its calls on storage: the program's own work, and its sleeps.
    pub think_time: Nanos,
}

/// What a group's sources have in common.
#[derive(Clone, Copy)]
struct Label<'a> {
    sys: u16,
    /// Its one path, or else the deepest directory above all of them.
    top: &'a [u8],
    is_one: bool,
}

impl<'a> Label<'a> {
    fn widen(&mut self, path: &'a [u8]) {
        if path != self.top {
            let mut tops = std::iter::once(self.top).chain(directories(self.top));
            self.top = tops.find(|top| under(path, top).is_some()).unwrap_or_default();
            self.is_one = false;
        }
    }

    fn path(&self) -> Option<Bytes> {
        let below: &[u8] = if self.is_one { b"" } else { b"/*" };
        Some([self.top, below].concat()).filter(|path| !path.is_empty()).map(Bytes::from)
    }
}

impl Program {
    /// The critical path in a scenario; for a block trace, only its length.
    pub fn critical_path(&self, scenario: &Scenario) -> Result<CriticalPath, PredictError> {
        let plan = scenario.plan(self);
        let Outcome { totals, time, .. } = self.run(scenario, &plan, &Labels::Totals)?;
        let Work::Calls(calls) = &self.work else {
            return Ok(CriticalPath { time, ..CriticalPath::default() });
        };
        let (labels, of_source) = self.group(&totals);
        // One thread's calls are all on the path, and at their recorded times none affects another.
        let is_serial = calls.graph.threads.len() <= 2;
        let mut times = vec![Nanos::ZERO; labels.len()];
        if is_serial {
            totals.iter().for_each(|(source, &total)| times[of_source[source]] += total);
        } else {
            let groups = Groups { of_source: of_source.clone(), count: labels.len() };
            times = self.run(scenario, &plan, &Labels::Follow(groups))?.labelled;
        }
        let think_time = time - times.iter().copied().sum();
        let mut order = Vec::from_iter((0..labels.len()).filter(|&at| times[at] > Nanos::ZERO));
        order.sort_by_key(|&at| Reverse(times[at]));
        order.truncate(LISTED);

        let saving = |&at: &usize| {
            if is_serial && plan.disks.is_empty() {
                return Ok(times[at]);
            }
            let sources = of_source.iter().filter(|(_, label)| **label == at).map(|(&one, _)| one);
            Ok(time - self.run(scenario, &plan, &Labels::Without(sources.collect()))?.time)
        };
        let worth_it = order.iter().take(SIMULATED).take_while(|&&at| times[at].0 >= time.0 / 20);
        let mut savings = in_parallel(&Vec::from_iter(worth_it.copied()), saving)?.into_iter();
        let contribution = |at: usize| {
            let (sys, path) = (labels[at].sys, labels[at].path());
            let sys = Sys::ALL.get(usize::from(sys)).filter(|&&sys| sys != Sys::Other);
            let what = sys.map_or("fault", |sys| sys.name());
            Contribution { what, path, time: times[at], saved: savings.next() }
        };
        Ok(CriticalPath { time, calls: order.into_iter().map(contribution).collect(), think_time })
    }

    /// Groups the sources of each system call by the narrowest place that has a fair share of the
    /// time: a file, one of the directories above it, or else anywhere.
    fn group(&self, totals: &HashMap<Source, Nanos>) -> (Vec<Label<'_>>, HashMap<Source, usize>) {
        let least = Nanos(totals.values().copied().sum::<Nanos>().0 / PARTS);
        let mut sources = Vec::from_iter(totals.iter().map(|(&source, &time)| (source, time)));
        sources.sort_unstable();
        let path = |source: &Source| &self.names[source.name as usize][..];
        let mut within: HashMap<(u16, &[u8]), Nanos> = HashMap::default();
        for (source, time) in sources.iter().filter(|(_, time)| *time < least) {
            for directory in directories(path(source)) {
                *within.entry((source.sys, directory)).or_default() += *time;
            }
        }
        let (mut labels, mut numbers) = (Vec::new(), HashMap::default());
        let of_source = HashMap::from_iter(sources.iter().map(|(source, time)| {
            let (sys, path, is_alone) = (source.sys, path(source), *time >= least);
            let mut places = directories(path).filter(|&top| within[&(sys, top)] >= least);
            let place = if is_alone { Some(path) } else { places.next() };
            let number = *numbers.entry((sys, place, is_alone)).or_insert_with(|| {
                labels.push(Label { sys, top: path, is_one: true });
                labels.len() - 1
            });
            labels[number].widen(path);
            (*source, number)
        }));
        (labels, of_source)
    }
}

/// The directories above a path, the deepest first, without the root.
fn directories(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| Some(split(path).0).filter(|up| up.len() > 1)).skip(1)
}
