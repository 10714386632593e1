//! Traces of block requests alone, such as blktrace's.
//!
//! They do not show who waited for whom, so there are two readings. Either the requests come at
//! their recorded times whatever the disk does, as those of a server's many clients do. Or each
//! waits until as many have completed as had in the recording, as one program's would.

use crate::disk::{Device, Direction, Wait};
use crate::outcome::Outcome;
use crate::records::Records;
use crate::scenario::{Plan, Scenario};
use bytemuck::{Pod, Zeroable};
use iotape_analyze::{Histogram, Measure, Op};
use iotape_model::block_flags::{FUA, PREFLUSH};
use iotape_model::{BlockOp, BlockRequest, Bytes, Header, Health, Nanos, Origin};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

/// How many requests are held to put them in the order of their starts.
const HELD: usize = 1 << 16;
/// The most requests that are taken to be in flight at once.
const MOST_IN_FLIGHT: usize = 1 << 16;
/// A volume keeps up if it is done within this multiple of the time that its requests span.
const KEEPING_UP: f64 = 1.05;
const OPS: [Op; 5] = [Op::Read, Op::Write, Op::Flush, Op::Discard, Op::Write];
/// The place in [`OPS`] of a write that the recorded disk made durable by itself, with FUA.
const FORCED_WRITE: u16 = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Arrival {
    start: u64,
    /// Its place in the trace, which orders those that start together.
    number: u64,
    /// Its start, if the trace lacks its completion.
    end: u64,
    bytes: u32,
    /// Its places in the list of devices and in [`OPS`].
    device: u16,
    op: u16,
}

/// Takes requests in the order of their ends.
pub struct RequestSorter {
    held: BinaryHeap<Reverse<Arrival>>,
    sorted: Records<Arrival>,
    devices: Vec<iotape_model::Device>,
    /// The first start and the last end.
    span: Option<(Nanos, Nanos)>,
    has_ends: bool,
    has_fractions: bool,
}

impl RequestSorter {
    pub fn new() -> io::Result<RequestSorter> {
        let (held, devices, span, has_ends, has_fractions) = Default::default();
        Ok(RequestSorter { held, sorted: Records::new()?, devices, span, has_ends, has_fractions })
    }

    pub fn count(&self) -> u64 {
        self.sorted.len() + self.held.len() as u64
    }

    pub fn push(&mut self, request: &BlockRequest) -> io::Result<()> {
        let is_forced = request.flags & FUA != 0 && request.data_done.is_none();
        let op = match request.op {
            BlockOp::Read if request.bytes > 0 => 0,
            BlockOp::Write if request.bytes > 0 && is_forced => FORCED_WRITE,
            BlockOp::Write if request.bytes > 0 => 1,
            BlockOp::Flush => 2,
            BlockOp::Discard | BlockOp::WriteZeroes => 3,
            _ => return Ok(()),
        };
        let known = self.devices.iter().position(|&device| device == request.device);
        let device = known.unwrap_or(self.devices.len());
        let Ok(device) = u16::try_from(device) else {
            return Err(io::Error::other("the trace has more than 65,536 devices"));
        };
        self.devices.extend(known.is_none().then_some(request.device));
        // A write that waits for a flush first, or a flush for a write, is queued long before it can
        // start.
        let has_flush = request.flags & PREFLUSH != 0 || op == 2;
        let start = request.issued.filter(|_| has_flush).unwrap_or(request.start());
        let end = request.left_device().unwrap_or(start).max(start);
        self.has_ends |= end > start;
        self.has_fractions |= !end.0.is_multiple_of(Nanos::SECOND.0);
        let (first, last) = self.span.unwrap_or((start, end));
        self.span = Some((first.min(start), last.max(end)));
        let bytes = request.bytes.try_into().unwrap_or(u32::MAX);
        let number = self.count();
        self.held.push(Reverse(Arrival { start: start.0, number, end: end.0, bytes, device, op }));
        self.release(HELD)
    }

    fn release(&mut self, keep: usize) -> io::Result<()> {
        while self.held.len() > keep
            && let Some(Reverse(arrival)) = self.held.pop()
        {
            self.sorted.push(&arrival)?;
        }
        Ok(())
    }
}

/// Spreads the requests of each second evenly over it, for a trace whose clock has no finer unit.
fn spread(arrivals: &Records<Arrival>) -> io::Result<Records<Arrival>> {
    let (mut spread, mut reader, mut first) = (Records::new()?, arrivals.reader(), 0);
    while first < arrivals.len() {
        let (second, mut count) = (reader.get(first)?.start, 1);
        while first + count < arrivals.len() && reader.get(first + count)?.start == second {
            count += 1;
        }
        for nth in 0..count {
            let start = second.saturating_add(nth * Nanos::SECOND.0 / count);
            spread.push(&Arrival { start, end: start, ..reader.get(first + nth)? })?;
        }
        first += count;
    }
    spread.flush().map(|()| spread)
}

/// When requests come.
#[derive(Clone, Copy, PartialEq)]
pub enum Pacing {
    /// At their recorded times, divided by this multiple of the load.
    Open(f64),
    /// After the completions that preceded them in the recording.
    Closed,
}

impl Pacing {
    pub fn likeliest(list: &RequestList) -> Pacing {
        if list.is_served { Pacing::Open(1.0) } else { Pacing::Closed }
    }
}

pub struct RequestList {
    arrivals: Records<Arrival>,
    begin: Nanos,
    pub length: Nanos,
    /// By device, whether its requests are those of one below it over again.
    pub is_stacked: Vec<bool>,
    /// Whether it is of a volume that serves many clients, or has no completions to wait for.
    pub is_served: bool,
}

/// A simulation of a block trace.
pub struct Served {
    pub outcome: Outcome,
    /// The nanoseconds from each request's arrival to its completion.
    pub responses: Histogram,
}

impl RequestList {
    /// Gives the list, and the names of its devices.
    pub fn new(
        mut sorter: RequestSorter,
        header: &Header,
        health: &Health,
    ) -> io::Result<(RequestList, Vec<Bytes>)> {
        sorter.release(0)?;
        sorter.sorted.flush()?;
        let name = |&device| {
            let known = header.devices.iter().find(|info| info.device == device);
            known.map_or_else(|| device.to_string().into_bytes().into(), |info| info.name.clone())
        };
        let devices = &sorter.devices;
        let is_stacked =
            |device| health.stacked.iter().any(|(up, down)| up == device && devices.contains(down));
        let (begin, mut end) = sorter.span.unwrap_or_default();
        if !sorter.has_ends && !sorter.has_fractions && header.origin == Origin::Published {
            (sorter.sorted, end) = (spread(&sorter.sorted)?, end + Nanos::SECOND);
        }
        let names = devices.iter().map(name).collect();
        let list = RequestList {
            is_stacked: devices.iter().map(is_stacked).collect(),
            arrivals: sorter.sorted,
            begin,
            length: end - begin,
            is_served: !sorter.has_ends || header.origin == Origin::Published,
        };
        Ok((list, names))
    }

    pub fn run(&self, scenario: &Scenario, plan: &Plan, pacing: Pacing) -> io::Result<Served> {
        let mut devices = Vec::from_iter(plan.disks.iter().map(|(disk, _)| Device::new(disk)));
        let (mut responses, mut watched) = (Histogram::new(), Measure::default());
        let mut clock = ClosedLoop { recorded_now: self.begin, ..ClosedLoop::default() };
        let ([mut on_path, mut waited], mut end) = ([[Nanos::ZERO; 4]; 2], Nanos::ZERO);
        for arrival in self.arrivals.iter() {
            let Arrival { start, end: recorded_end, bytes, device, op, .. } = arrival?;
            if self.is_stacked[usize::from(device)] {
                continue;
            }
            let now = match pacing {
                Pacing::Closed if !plan.disks.is_empty() => clock.reach(Nanos(start)),
                Pacing::Open(load) => Nanos(((start - self.begin.0) as f64 / load) as u64),
                Pacing::Closed => Nanos(start) - self.begin,
            };
            let fate = plan.fates[usize::from(device)];
            let lacks_fua = |at: &usize| op == FORCED_WRITE && !plan.disks[*at].0.fua;
            let (to_flush, op) =
                (fate.disk.map(usize::from).filter(lacks_fua), OPS[usize::from(op)]);
            let mut wait = match (fate.disk.map(|at| &mut devices[usize::from(at)]), op) {
                (None, _) => Wait { until: now + Nanos(recorded_end - start), ..Wait::default() },
                (Some(device), Op::Read) => device.submit(now, Direction::Read, bytes.into()),
                (Some(device), Op::Write) => device.submit(now, Direction::Write, bytes.into()),
                (Some(device), Op::Flush) => device.flush(now),
                (Some(device), _) => device.submit(now, Direction::Write, 0),
            };
            let mut charge = |wait: Wait, from: Nanos| {
                // On the path each moment counts once, for the request that first reaches beyond it.
                wait.charge(from.max(end), wait.until, &mut on_path);
                wait.charge(from, wait.until, &mut waited);
            };
            if fate.disk.is_some() {
                charge(wait, now);
            }
            if let Some(at) = to_flush {
                let written = wait.until;
                wait = devices[at].flush(written);
                charge(wait, written);
            }
            end = end.max(wait.until);
            if pacing == Pacing::Closed && recorded_end > start && !plan.disks.is_empty() {
                clock.add(Nanos(recorded_end), wait.until);
            }
            responses.record((wait.until - now).0);
            if fate.is_watched && scenario.goal.as_ref().is_some_and(|goal| goal.covers_op(op)) {
                watched.count += 1;
                watched.bytes += u64::from(bytes);
                watched.latency.record((wait.until - now).0);
            }
        }
        let mut outcome = Outcome::new(end, &Vec::from_iter(&devices), on_path, waited, watched);
        let allowed = KEEPING_UP * self.length.0 as f64 + responses.min().unwrap_or(0) as f64;
        outcome.is_behind = self.is_served && end.0 as f64 > allowed;
        Ok(Served { outcome, responses })
    }
}

/// Places each request after the completions that it followed, with the same gap.
#[derive(Default)]
struct ClosedLoop {
    /// The latest arrival or completion, in the recording and in the simulation.
    recorded_now: Nanos,
    now: Nanos,
    recorded_ends: BinaryHeap<Reverse<Nanos>>,
    ends: BinaryHeap<Reverse<Nanos>>,
}

impl ClosedLoop {
    fn add(&mut self, recorded_end: Nanos, end: Nanos) {
        self.recorded_ends.push(Reverse(recorded_end));
        self.ends.push(Reverse(end));
    }

    fn reach(&mut self, start: Nanos) -> Nanos {
        while let Some(&Reverse(recorded)) = self.recorded_ends.peek()
            && (recorded <= start || self.ends.len() > MOST_IN_FLIGHT)
        {
            self.recorded_ends.pop();
            self.recorded_now = self.recorded_now.max(recorded.min(start));
            self.now = self.now.max(self.ends.pop().unwrap_or_default().0);
        }
        self.now += start - self.recorded_now;
        self.recorded_now = self.recorded_now.max(start);
        self.now
    }
}
