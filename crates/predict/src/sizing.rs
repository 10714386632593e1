//! The least IOPS and throughput with which a program meets a goal.

use crate::disk::{Disk, MIB};
use crate::{PredictError, Program, Scenario};
use iotape_analyze::Rule;
use std::ops::RangeInclusive;

/// What is added to the least that the model needs, since the model is not exact.
const MARGIN: f64 = 1.18;
/// The part of that by which the IOPS are raised while the throughput is looked for. With none at
/// all, the slightest wait for throughput would break the goal.
const SLACK: f64 = 1.05;
/// The search ends when its bounds are this close.
const PRECISION: f64 = 1.02;
const IOPS: RangeInclusive<f64> = 1.0..=1e8;
const THROUGHPUT: RangeInclusive<f64> = 1024.0..=1e13;

/// A rule's measure in one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// Its value, in the unit that [`Rule::show`] takes.
    pub value: f64,
    /// Whether that is good enough.
    pub is_met: bool,
    /// Whether the program is a server that fell behind its clients, which never is good enough.
    pub is_behind: bool,
}

/// The answer to what a disk must offer.
#[derive(Clone, Debug, PartialEq)]
pub enum Sizing {
    /// This disk meets the goal, with this figure. A limit that it lacks may be as low as one likes.
    Found(Box<Disk>, Verdict),
    /// This disk would, but the preset is not sold with such limits.
    NotSold(Box<Disk>, Verdict),
    /// Even if this disk takes no time the figure is this, because of those of the places.
    PlaceForbids(Verdict),
    /// Even without any limit the figure is this, because of the disk's latency and flushes.
    LatencyForbids(Verdict),
    /// Even on a disk that takes no time the figure is this.
    ProgramForbids(Verdict),
}

impl Program {
    /// Finds the limits that `like`, with its latency and flushes, needs to meet a goal.
    pub fn size_for(
        &self,
        goal: &Rule,
        like: &Disk,
        scenario: &Scenario,
    ) -> Result<Sizing, PredictError> {
        let scenario = Scenario { goal: Some(goal.clone()), ..scenario.clone() };
        let recorded =
            self.simulate(&Scenario { goal: Some(goal.clone()), ..Scenario::default() })?;
        let judge_in = |scenario: &Scenario| {
            let outcome = self.simulate(scenario)?;
            let value = goal.value(&outcome.watched, outcome.time);
            let value = value.ok_or_else(|| PredictError::NoSuchCalls(goal.to_string()))?;
            let before = goal.value(&recorded.watched, recorded.time).unwrap_or(0.0);
            Ok::<_, PredictError>(Verdict {
                value,
                is_met: goal.is_met(before, value) && !outcome.is_behind,
                is_behind: outcome.is_behind,
            })
        };
        let judge = |disk: &Disk| judge_in(&scenario.on(disk));
        let unlimited = Disk {
            latency: like.latency,
            write_latency: like.write_latency,
            flush: like.flush,
            depth: like.depth,
            operation_size: like.operation_size,
            fua: like.fua,
            readahead: like.readahead,
            file_system: like.file_system,
            ..Disk::default()
        };
        let best = judge(&unlimited)?;
        if !best.is_met {
            let instant = |like: &Disk| Disk { readahead: like.readahead, ..Disk::default() };
            let mut ideal = scenario.on(&instant(like));
            let with_places = judge_in(&ideal)?;
            ideal.places.iter_mut().for_each(|(_, disk)| *disk = instant(disk));
            return Ok(match judge_in(&ideal)? {
                _ if with_places.is_met => Sizing::LatencyForbids(best),
                verdict if verdict.is_met => Sizing::PlaceForbids(with_places),
                verdict => Sizing::ProgramForbids(verdict),
            });
        }
        let iops =
            least(IOPS, |iops| Ok(judge(&Disk { iops: Some(iops), ..unlimited.clone() })?.is_met))?;
        let mut disk = Disk { iops: iops.map(|iops| iops * SLACK), ..unlimited };
        let meets = |rate| Ok(judge(&Disk { throughput: Some(rate), ..disk.clone() })?.is_met);
        let throughput = least(THROUGHPUT, meets)?.map(|rate| rate * MARGIN);
        disk.iops = iops.map(|iops| round_up(iops * MARGIN));
        let unit = if throughput < Some(MIB) { 1024.0 } else { MIB };
        disk.throughput = throughput.map(|rate| round_up(rate / unit) * unit);
        // A percentile need not fall with every step up, so the answer itself is checked.
        loop {
            let verdict = judge(&disk)?;
            if verdict.is_met {
                let Some([iops, rate]) = like.most_sold else {
                    return Ok(Sizing::Found(Box::new(disk), verdict));
                };
                let sold = Disk {
                    iops: disk.iops.map(|needed| needed.min(iops)),
                    throughput: disk.throughput.map(|needed| needed.min(rate)),
                    ..disk.clone()
                };
                return Ok(match judge(&sold)? {
                    within if within.is_met => Sizing::Found(Box::new(sold), within),
                    _ => Sizing::NotSold(Box::new(disk), verdict),
                });
            }
            let raise =
                |limit: f64, most: &f64| Some(round_up(limit * MARGIN)).filter(|l| l < most);
            disk.iops = disk.iops.and_then(|iops| raise(iops, IOPS.end()));
            disk.throughput = disk.throughput.and_then(|rate| raise(rate, THROUGHPUT.end()));
        }
    }
}

/// The least value that is `enough`, by bisection; none if even the smallest is.
fn least(
    range: RangeInclusive<f64>,
    enough: impl Fn(f64) -> Result<bool, PredictError>,
) -> Result<Option<f64>, PredictError> {
    let (mut low, mut high) = range.clone().into_inner();
    while high / low > PRECISION {
        let middle = (low * high).sqrt();
        *if enough(middle)? { &mut high } else { &mut low } = middle;
    }
    Ok((low > *range.start()).then_some(high))
}

/// Rounds up to three digits.
fn round_up(value: f64) -> f64 {
    let unit = 10f64.powi(value.log10().floor() as i32 - 2);
    (value / unit).ceil() * unit
}
