//! blkiomon: each device's sizes and times from issue to completion, an interval at a time.
//!
//! Intervals follow the trace's own times, from its first event. One is reported when the input
//! ends, or else once the wall clock has passed its end, which is when a live stream has brought it.

use super::input::{Step, Supply};
use super::{Error, Input, Output, moves_data, put};
use crate::clock;
use foldhash::HashMap;
use iotape_formats::blktrace::{Next, Record, action, category, note};
use iotape_model::Device;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

/// More unmatched events than this mean that the trace lacks their other halves.
const MOST_UNMATCHED: usize = 1 << 20;
/// How often an idle monitor looks whether it is to stop.
const GLANCE: Duration = Duration::from_millis(200);
/// blktrace empties its buffers twice a second, so an interval's events have come by then.
const LAG: Duration = Duration::from_millis(700);

/// Reads `input` to its end, and reports every `interval` and once more at the end.
pub fn run(
    input: &mut Input,
    interval: Duration,
    text: Option<Output>,
    binary: Option<Output>,
) -> Result<(), Error> {
    let (start, clock, latest, reported, unmatched, intervals) = Default::default();
    let interval = interval.as_nanos() as u64;
    let mut monitor =
        Monitor { interval, text, binary, start, clock, latest, reported, unmatched, intervals };
    let read = monitor.read(input);
    monitor.report(u64::MAX).and(read)
}

struct Monitor<'a, 'b> {
    /// In nanoseconds, as are the other times.
    interval: u64,
    text: Option<Output<'a>>,
    binary: Option<Output<'b>>,
    start: Option<Start>,
    /// The trace's note of the time of day: its own time, and the one that it gives.
    clock: Option<(u64, u64)>,
    /// The latest completion, since the start.
    latest: u64,
    /// The number of the first interval that has not been reported.
    reported: u64,
    /// The latest issue or completion that has no partner, by device, sector and kind.
    unmatched: HashMap<(u32, u64, u16), Half>,
    /// Each interval's figures by device.
    intervals: BTreeMap<u64, Vec<Figures>>,
}

/// The first event.
#[derive(Clone, Copy)]
struct Start {
    time: u64,
    arrived: Instant,
    time_of_day: u64,
}

#[derive(Clone, Copy)]
struct Half {
    time: u64,
    bytes: u32,
    is_issue: bool,
}

impl Monitor<'_, '_> {
    fn read(&mut self, input: &mut Input) -> Result<(), Error> {
        // Pairs are found in either order, so a stream is taken as it comes, without delay.
        let Supply::Stream(feed) = &mut input.supply else {
            return input.read(|step: Step| {
                match step {
                    Step::Event(_, record) => self.take(record),
                    Step::Aside(record) => self.take(record),
                    Step::Origin(_) | Step::Batch(_) | Step::Idle => {}
                }
                self.keep_time().map(|()| true)
            });
        };
        while !input.stop.load(Relaxed) {
            match feed.next(|| GLANCE)? {
                Next::Record(record) => self.take(&record),
                Next::Idle => {}
                Next::End => break,
            }
            self.keep_time()?;
        }
        input.fault = feed.take_cut_off().map(Error::from);
        Ok(())
    }

    fn keep_time(&mut self) -> Result<(), Error> {
        let Some(start) = self.start else { return Ok(()) };
        let over = start.arrived.elapsed().saturating_sub(LAG).as_nanos() as u64 / self.interval;
        if over > self.reported { self.report(over) } else { Ok(()) }
    }

    fn take(&mut self, record: &Record) {
        use category::*;
        if record.is(NOTE) {
            if record.code == note::CLOCK {
                self.clock = self.clock.or(record.wall_clock().map(|wall| (record.time, wall)));
            }
            return;
        }
        let start = *self.start.get_or_insert_with(|| {
            let noted =
                self.clock.map(|(at, wall)| wall.saturating_add(record.time.saturating_sub(at)));
            let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
            Start {
                time: record.time,
                arrived: Instant::now(),
                time_of_day: noted.unwrap_or_else(now),
            }
        });
        if !matches!(record.code, action::ISSUE | action::COMPLETE) || !moves_data(record) {
            return;
        }
        if self.unmatched.len() >= MOST_UNMATCHED {
            self.unmatched.clear();
        }
        let kind = record.categories & WRITE;
        let key = (record.device, record.sector, kind);
        let this =
            Half { time: record.time, bytes: record.bytes, is_issue: record.code == action::ISSUE };
        let (older, younger) = match self.unmatched.remove(&key) {
            Some(other) if other.time < this.time => (Some(other), this),
            Some(other) => (Some(this), other),
            None => (None, this),
        };
        let Some(issue) = older.filter(|older| older.is_issue && !younger.is_issue) else {
            self.unmatched.insert(key, younger);
            return;
        };
        let time = younger.time.saturating_sub(start.time);
        self.latest = self.latest.max(time);
        let devices = self.intervals.entry((time / self.interval).max(self.reported)).or_default();
        let known = devices.iter().position(|figures| figures.device == record.device);
        let place = known.unwrap_or_else(|| {
            devices.push(Figures { device: record.device, ..Figures::default() });
            devices.len() - 1
        });
        devices[place].add(
            record.is(WRITE),
            issue.bytes.into(),
            (younger.time - issue.time) / 1000,
        );
    }

    /// Reports the intervals before the one numbered `until`.
    fn report(&mut self, until: u64) -> Result<(), Error> {
        self.reported = until;
        let time_of_day = self.start.map_or(0, |start| start.time_of_day);
        for (number, devices) in self.intervals.extract_if(..until, |_, _| true) {
            let mut end = number.saturating_add(1).saturating_mul(self.interval);
            if until == u64::MAX {
                end = end.min(self.latest.max(end - self.interval));
            }
            let end = Duration::from_nanos(time_of_day.saturating_add(end));
            for figures in devices.iter().rev() {
                if let Some(text) = &mut self.text {
                    figures.write_text(&mut text.buffer, end);
                    text.spill()?;
                }
                if let Some(binary) = &mut self.binary {
                    figures.write_binary(&mut binary.buffer, end);
                    binary.spill()?;
                }
            }
        }
        self.text.as_mut().map_or(Ok(()), Output::flush)?;
        self.binary.as_mut().map_or(Ok(()), Output::flush)
    }
}

#[derive(Clone, Copy)]
struct Moments {
    min: u64,
    max: u64,
    sum: u64,
    squares: u64,
    count: u64,
}

impl Default for Moments {
    fn default() -> Moments {
        Moments { min: u64::MAX, max: 0, sum: 0, squares: 0, count: 0 }
    }
}

impl Moments {
    fn add(&mut self, value: u64) {
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.sum = self.sum.wrapping_add(value);
        self.squares = self.squares.wrapping_add(value.wrapping_mul(value));
        self.count += 1;
    }

    fn write(&self, out: &mut Vec<u8>, label: &str) {
        let Moments { min, max, sum, squares, count } = *self;
        let divisor = count.max(1) as f64;
        let mean = sum as f64 / divisor;
        let variance = (squares as f64 - sum as f64 * sum as f64 / divisor) / divisor;
        put!(out, "{label}: num {count}, min {}, max {max}, sum {sum}, ", min as i64);
        put!(out, "squ {}, avg {mean:.1}, var {variance:.1}\n", squares as i64);
    }
}

/// Counts by powers of two: 0, up to `UNIT`, up to twice that, and at last all the rest.
struct Buckets<const UNIT: u64, const N: usize>([u32; N]);

impl<const UNIT: u64, const N: usize> Default for Buckets<UNIT, N> {
    fn default() -> Self {
        Buckets([0; N])
    }
}

impl<const UNIT: u64, const N: usize> Buckets<UNIT, N> {
    fn limit(bucket: usize) -> u64 {
        bucket.checked_sub(1).map_or(0, |doublings| UNIT << doublings)
    }

    fn add(&mut self, value: u64) {
        let bucket = (0..N - 1).find(|&bucket| value <= Self::limit(bucket)).unwrap_or(N - 1);
        self.0[bucket] = self.0[bucket].saturating_add(1);
    }

    fn write(&self, out: &mut Vec<u8>, label: &str) {
        put!(out, "{label}:\n");
        for (bucket, count) in self.0[..N - 1].iter().enumerate() {
            let end = if bucket % 4 == 3 { "\n" } else { "" };
            put!(out, "   {:10}:{count:6}{end}", Self::limit(bucket));
        }
        put!(out, "    >{:8}:{:6}\n", Self::limit(N - 2), self.0[N - 1]);
    }
}

#[derive(Default)]
struct Figures {
    device: u32,
    /// Sizes, times and throughputs, each for reads and for writes.
    moments: [[Moments; 2]; 3],
    sizes: Buckets<1024, 16>,
    times: Buckets<8, 25>,
}

impl Figures {
    fn add(&mut self, is_write: bool, bytes: u64, micros: u64) {
        let throughput = bytes * 1000 / micros.max(1);
        for (moments, value) in self.moments.iter_mut().zip([bytes, micros, throughput]) {
            moments[usize::from(is_write)].add(value);
        }
        self.sizes.add(bytes);
        self.times.add(micros);
    }

    fn write_text(&self, out: &mut Vec<u8>, now: Duration) {
        let time = clock::local(now.as_nanos() as u64);
        put!(out, "\ntime: {}\n", time.strftime("%a %b %e %H:%M:%S %Y"));
        put!(out, "device: {}\n", Device::from_kernel(self.device));
        let labels = [("sizes", "bytes"), ("d2c", "usec"), ("throughput", "bytes/msec")];
        for ([reads, writes], (what, unit)) in self.moments.iter().zip(labels) {
            reads.write(out, &format!("{what} read ({unit})"));
            writes.write(out, &format!("{what} write ({unit})"));
        }
        self.sizes.write(out, "sizes histogram (bytes)");
        self.times.write(out, "d2c histogram (usec)");
        // The kernel has no bidirectional requests.
        put!(out, "bidirectional requests: 0\n");
    }

    fn write_binary(&self, out: &mut Vec<u8>, now: Duration) {
        out.extend(now.as_secs().to_be_bytes());
        let words = self.sizes.0.iter().chain(&self.times.0).chain([&self.device]);
        out.extend(words.flat_map(|word| word.to_be_bytes()));
        for &Moments { min, max, sum, squares, count } in self.moments.as_flattened() {
            out.extend([min, max, sum, squares, count].map(u64::to_be_bytes).as_flattened());
        }
        out.extend(0u64.to_be_bytes());
    }
}
