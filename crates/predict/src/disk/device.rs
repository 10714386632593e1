//! A disk at work. Requests start in the order in which they come, as soon as the queue has room
//! and the limits on operations and bytes allow, and each then takes the disk's latency.

use super::Disk;
use iotape_model::Nanos;
use std::collections::VecDeque;

/// Linux's usual `nr_requests`.
const DEPTH: u32 = 128;
/// What AWS counts as one operation.
const OPERATION_SIZE: u64 = 256 << 10;
/// A limit that is in use for this much of a run is the run's limit, however short each wait is.
const SATURATED: f64 = 0.9;

/// What a run spends its time on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    /// Waiting for the limit on operations.
    Iops,
    /// Waiting for the limit on bytes.
    Throughput,
    /// Waiting for requests that the disk has started.
    #[default]
    Latency,
    /// Waiting for flushes.
    Flush,
    /// Anything but the disk: the program's own work, and its sleeps.
    Cpu,
}

impl Limit {
    pub(crate) const OF_DISK: [Limit; 4] =
        [Limit::Iops, Limit::Throughput, Limit::Latency, Limit::Flush];

    /// Its name in output.
    pub fn name(self) -> &'static str {
        ["iops", "throughput", "latency", "flush", "cpu"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// When something will be done, and why not sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    pub until: Nanos,
    /// Up to this time `cause` holds it back, and from then on the latency.
    pub held_until: Nanos,
    pub cause: Limit,
}

impl Wait {
    /// A wait that has one cause throughout.
    pub fn because(cause: Limit, until: Nanos) -> Wait {
        Wait { until, held_until: until, cause }
    }

    /// Adds the time from `from` to `to` to its causes, which are indexed by [`Limit`].
    #[inline]
    pub fn charge(self, from: Nanos, to: Nanos, causes: &mut [Nanos; 4]) {
        let held = self.held_until.min(to) - from;
        causes[self.cause as usize] += held;
        causes[Limit::Latency as usize] += to - from - held;
    }
}

/// What a disk was asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Traffic {
    /// The operations, as its limit counts them.
    pub operations: u64,
    /// The bytes read.
    pub read_bytes: u64,
    /// The bytes written.
    pub written_bytes: u64,
    /// The flushes.
    pub flushes: u64,
}

/// A limit on a rate, which may be exceeded up to a higher one while credit lasts.
struct Limiter {
    /// The nanoseconds that a unit costs, by [`Direction`].
    cost: [f64; 2],
    burst_cost: Option<f64>,
    /// How far `paid_until` may run ahead of the clock.
    credit: Nanos,
    paid_until: Nanos,
    burst_paid_until: Nanos,
    spent: Nanos,
}

impl Limiter {
    fn new(rate: Option<f64>, write: Option<f64>, burst: Option<f64>, lasts: Nanos) -> Limiter {
        let cost = |rate: Option<f64>| rate.map_or(0.0, |rate| 1e9 / rate);
        let burst = burst.zip(rate).filter(|(burst, rate)| burst > rate);
        let credit = burst.map_or(0.0, |(burst, rate)| lasts.0 as f64 * (burst / rate - 1.0));
        Limiter {
            cost: [cost(rate), cost(write.or(rate))],
            burst_cost: burst.map(|(burst, _)| 1e9 / burst),
            credit: Nanos(credit as u64),
            paid_until: Nanos::ZERO,
            burst_paid_until: Nanos::ZERO,
            spent: Nanos::ZERO,
        }
    }

    #[inline]
    fn ready(&self) -> Nanos {
        self.burst_paid_until.max(self.paid_until - self.credit)
    }

    #[inline]
    fn pay(&mut self, start: Nanos, direction: Direction, units: u64) {
        let price = |cost: f64| Nanos((cost * units as f64) as u64);
        let sustained = price(self.cost[direction as usize]);
        let peak = self.burst_cost.map_or(sustained, price);
        self.paid_until = self.paid_until.max(start) + sustained;
        self.burst_paid_until = start + peak;
        self.spent += peak;
    }
}

pub struct Device {
    /// By [`Direction`].
    latency: [Nanos; 2],
    flush_time: Nanos,
    depth: usize,
    operation_size: u64,
    operations: Limiter,
    bytes: Limiter,
    /// The ends of the latest requests, as many as the depth.
    ends: VecDeque<Nanos>,
    /// The latest request.
    last: Wait,
    /// The start of the latest flush, which lies ahead while it waits for the one before it.
    flush_start: Option<Nanos>,
    pub traffic: Traffic,
}

impl Device {
    pub fn new(disk: &Disk) -> Device {
        let Disk { iops, write_iops, burst_iops, burst_time, .. } = *disk;
        let Disk { throughput, write_throughput, burst_throughput, .. } = *disk;
        let latency = [disk.latency, disk.write_latency.unwrap_or(disk.latency)];
        // A depth that was not given must not keep the disk from the IOPS that were.
        let most_iops = [iops, write_iops, burst_iops].into_iter().flatten().fold(0.0, f64::max);
        let needed = (most_iops * latency[0].max(latency[1]).seconds()).ceil() as u32;
        Device {
            latency,
            flush_time: disk.flush,
            depth: disk.depth.unwrap_or(needed.clamp(DEPTH, 1 << 16)) as usize,
            operation_size: disk.operation_size.unwrap_or(OPERATION_SIZE),
            operations: Limiter::new(iops, write_iops, burst_iops, burst_time),
            bytes: Limiter::new(throughput, write_throughput, burst_throughput, burst_time),
            ends: VecDeque::new(),
            last: Wait::default(),
            flush_start: None,
            traffic: Traffic::default(),
        }
    }

    /// Takes a read or write.
    #[inline]
    pub fn submit(&mut self, now: Nanos, direction: Direction, bytes: u64) -> Wait {
        let (mut start, mut cause) = (now, Limit::Latency);
        let mut hold = |until: Nanos, reason: Limit| {
            if until > start {
                (start, cause) = (until, reason);
            }
        };
        hold(self.last.held_until, self.last.cause);
        match self.flush_start {
            Some(next) if next > now => hold(next, Limit::Flush),
            Some(running) => hold(running + self.flush_time, Limit::Flush),
            None => {}
        }
        if self.ends.len() >= self.depth {
            hold(self.ends.pop_front().unwrap_or_default(), Limit::Latency);
        }
        hold(self.operations.ready(), Limit::Iops);
        hold(self.bytes.ready(), Limit::Throughput);

        let operations = bytes.div_ceil(self.operation_size).max(1);
        self.operations.pay(start, direction, operations);
        self.bytes.pay(start, direction, bytes);
        self.traffic.operations = self.traffic.operations.saturating_add(operations);
        let total = match direction {
            Direction::Read => &mut self.traffic.read_bytes,
            Direction::Write => &mut self.traffic.written_bytes,
        };
        *total = total.saturating_add(bytes);
        let until = start + self.latency[direction as usize];
        self.ends.push_back(until);
        self.last = Wait { until, held_until: start, cause };
        self.last
    }

    /// Takes `bytes` in this many requests of equal size, and gives the wait for them all.
    pub fn submit_split(
        &mut self,
        now: Nanos,
        direction: Direction,
        bytes: u64,
        requests: u64,
    ) -> Wait {
        let each = bytes.div_ceil(requests.max(1));
        (0..requests.max(1)).fold(Wait::default(), |_, _| self.submit(now, direction, each))
    }

    /// The wait for a place in the queue, if that is full.
    #[inline]
    pub fn full(&self, now: Nanos) -> Option<Wait> {
        let oldest =
            *self.ends.front().filter(|&&end| self.ends.len() >= self.depth && end > now)?;
        Some(Wait::because(self.last.cause, oldest))
    }

    /// Asks for a flush. As in Linux, one runs at a time, and all who ask meanwhile share the next.
    pub fn flush(&mut self, now: Nanos) -> Wait {
        let start = match self.flush_start {
            Some(next) if next > now => next,
            earlier => {
                self.traffic.flushes += 1;
                earlier.map_or(now, |start| now.max(start + self.flush_time))
            }
        };
        self.flush_start = Some(start);
        Wait::because(Limit::Flush, start + self.flush_time)
    }

    /// The limit that was in use throughout a run of this length, if any.
    pub fn saturated(&self, length: Nanos) -> Option<Limit> {
        let limits = [(self.operations.spent, Limit::Iops), (self.bytes.spent, Limit::Throughput)];
        let (spent, limit) = limits.into_iter().max_by_key(|&(spent, _)| spent)?;
        (spent.seconds() > SATURATED * length.seconds()).then_some(limit)
    }

    /// Whether a run of this length took more than the disk can keep up, and so spent credit.
    pub fn has_burst(&self, length: Nanos) -> bool {
        let is_ahead = |limiter: &Limiter| {
            limiter.credit > Nanos::ZERO && limiter.paid_until - length > Nanos(length.0 / 10)
        };
        is_ahead(&self.operations) || is_ahead(&self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(spec: &str) -> Device {
        Device::new(&Disk::from_spec(spec, |_| None).unwrap())
    }

    /// The milliseconds until `count` reads that come at once are done, and the last one's cause.
    fn batch(spec: &str, count: u64, bytes: u64) -> (u64, Limit) {
        let wait = device(spec).submit_split(Nanos::ZERO, Direction::Read, bytes * count, count);
        ((wait.until.seconds() * 1e3).round() as u64, wait.cause)
    }

    #[test]
    fn the_tightest_limit_sets_the_pace() {
        assert_eq!(batch("latency=2ms", 100, 4096), (2, Limit::Latency));
        assert_eq!(batch("latency=2ms,depth=10", 100, 4096), (20, Limit::Latency));
        assert!(batch("latency=4ms,iops=80000", 8000, 4096).0 <= 104);
        assert_eq!(batch("latency=2ms,iops=1000", 100, 4096), (101, Limit::Iops));
        assert_eq!(batch("iops=1000", 101, 1 << 20), (400, Limit::Iops));
        assert_eq!(batch("iops=1000,throughput=100MiB/s", 101, 1 << 20), (1000, Limit::Throughput));
    }

    #[test]
    fn a_burst_lasts_for_its_time_and_its_credit_comes_back() {
        let spec = "iops=100,burst-iops=1000,burst-time=1s";
        assert_eq!(batch(spec, 1001, 4096).0, 1000);
        assert_eq!(batch(spec, 1101, 4096).0, 2000);
        let mut device = device(spec);
        device.submit_split(Nanos::ZERO, Direction::Read, 1000, 1000);
        assert!(device.has_burst(Nanos::SECOND));
        let again = device.submit_split(Nanos(10_000_000_000), Direction::Read, 1001, 1001);
        assert_eq!(again.until, Nanos(11_000_000_000));
    }

    #[test]
    fn those_who_ask_during_a_flush_share_the_next_and_requests_wait_for_it() {
        let mut device = device("flush=10ns");
        let ends = [0, 3, 7].map(|now| device.flush(Nanos(now)).until.0);
        assert_eq!((ends, device.traffic.flushes), ([10, 20, 20], 2));
        assert_eq!(device.submit(Nanos(8), Direction::Write, 1).until, Nanos(10));
        assert_eq!(device.submit(Nanos(11), Direction::Write, 1).until, Nanos(20));
    }
}
