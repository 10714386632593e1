//! blkiomon: each device's sizes and times from issue to completion, an interval at a time.
//!
//! Intervals follow the wall clock, as the original's do: it is a monitor for live streams.

use super::input::{Step, Supply};
use super::{Error, Input, Output, put};
use crate::clock;
use foldhash::HashMap;
use iotape_formats::blktrace::{Next, Record, category};
use iotape_model::Device;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

/// More unmatched events than this mean that the trace lacks their other halves.
const MOST_UNMATCHED: usize = 1 << 20;
/// How often an idle monitor looks whether it is to stop.
const GLANCE: Duration = Duration::from_millis(200);

/// Reads `input` to its end, and reports every `interval` and once more at the end.
pub fn run(
    input: &mut Input,
    interval: Duration,
    text: Option<Output>,
    binary: Option<Output>,
) -> Result<(), Error> {
    let (unmatched, devices) = Default::default();
    let due = Instant::now() + interval;
    let mut monitor = Monitor { interval, due, text, binary, unmatched, devices };
    let read = monitor.read(input);
    monitor.report().and(read)
}

struct Monitor<'a, 'b> {
    interval: Duration,
    due: Instant,
    text: Option<Output<'a>>,
    binary: Option<Output<'b>>,
    /// The latest issue or completion that has no partner, by device, sector and kind.
    unmatched: HashMap<(u32, u64, u16), Half>,
    devices: Vec<Figures>,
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
                if let Step::Event(_, record) = step {
                    self.take(record);
                }
                self.keep_time().map(|()| true)
            });
        };
        while !input.stop.load(Relaxed) {
            match feed.next(|| self.due.saturating_duration_since(Instant::now()).min(GLANCE))? {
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
        while Instant::now() >= self.due {
            self.due += self.interval;
            self.report()?;
        }
        Ok(())
    }

    fn take(&mut self, record: &Record) {
        use category::*;
        if !record.is(ISSUE | COMPLETE) || record.is(DRIVER_DATA) {
            return;
        }
        if self.unmatched.len() >= MOST_UNMATCHED {
            self.unmatched.clear();
        }
        let kind = record.categories & (READ | WRITE | FS | PASSTHROUGH);
        let key = (record.device, record.sector, kind);
        let this = Half { time: record.time, bytes: record.bytes, is_issue: record.is(ISSUE) };
        let (older, younger) = match self.unmatched.remove(&key) {
            Some(other) if other.time < this.time => (Some(other), this),
            Some(other) => (Some(this), other),
            None => (None, this),
        };
        let Some(issue) = older.filter(|older| older.is_issue && !younger.is_issue) else {
            self.unmatched.insert(key, younger);
            return;
        };
        let known = self.devices.iter().position(|figures| figures.device == record.device);
        let place = known.unwrap_or_else(|| {
            self.devices.push(Figures { device: record.device, ..Figures::default() });
            self.devices.len() - 1
        });
        self.devices[place].add(kind, issue.bytes, (younger.time - issue.time) / 1000);
    }

    fn report(&mut self) -> Result<(), Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for figures in self.devices.drain(..).rev() {
            if let Some(text) = &mut self.text {
                figures.write_text(&mut text.buffer, now);
            }
            if let Some(binary) = &mut self.binary {
                figures.write_binary(&mut binary.buffer, now);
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
    without_direction: u64,
}

impl Figures {
    fn add(&mut self, kind: u16, bytes: u32, micros: u64) {
        // The original multiplies in 32 bits, so its throughput is too low above 4 MiB a request.
        let throughput = u64::from(bytes.wrapping_mul(1000)) / micros.max(1);
        let bytes = u64::from(bytes);
        if kind & (category::READ | category::WRITE) == 0 {
            self.without_direction += 1;
        } else {
            let values = [bytes, micros, throughput];
            for (moments, value) in self.moments.iter_mut().zip(values) {
                moments[usize::from(kind & category::READ == 0)].add(value);
            }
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
        put!(out, "bidirectional requests: {}\n", self.without_direction);
    }

    fn write_binary(&self, out: &mut Vec<u8>, now: Duration) {
        out.extend(now.as_secs().to_be_bytes());
        let words = self.sizes.0.iter().chain(&self.times.0).chain([&self.device]);
        out.extend(words.flat_map(|word| word.to_be_bytes()));
        for &Moments { min, max, sum, squares, count } in self.moments.as_flattened() {
            out.extend([min, max, sum, squares, count].map(u64::to_be_bytes).as_flattened());
        }
        out.extend(self.without_direction.to_be_bytes());
    }
}
