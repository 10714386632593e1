//! `-I`: tables in the manner of iostat.

use super::device::{DeviceState, Piece};
use super::measures::between;
use crate::block::put;
use iotape_formats::blktrace::{Record, category};

pub const HEADING: &str = "Device:       rrqm/s   wrqm/s     r/s     w/s    rsec/s    wsec/s     \
    rkB/s     wkB/s avgrq-sz avgqu-sz   await   svctm  %util   Stamp\n";
const WIDTHS: [usize; 13] = [8, 8, 7, 7, 9, 9, 9, 9, 8, 8, 7, 7, 6];

/// Pairs are for reads and writes.
#[derive(Clone, Copy, Default)]
struct Sums {
    merges: [u64; 2],
    requests: [u64; 2],
    sectors: [u64; 2],
    wait: f64,
    service: f64,
    queue_seconds: f64,
    idle_seconds: f64,
}

/// A number of requests, and when it last changed.
#[derive(Default)]
struct Level {
    now: i64,
    since: f64,
}

impl Level {
    /// Changes it, and gives its old value and how long it had that.
    fn change(&mut self, by: i64, time: u64) -> (i64, f64) {
        let time = time as f64 / 1e9;
        let old = std::mem::replace(self, Level { now: self.now + by, since: time });
        (old.now, time - old.since)
    }
}

#[derive(Default)]
pub struct Iostat {
    /// For this interval, and for the whole trace.
    sums: [Sums; 2],
    queue: Level,
    device: Level,
}

fn direction(record: &Record) -> usize {
    usize::from(!record.is(category::READ))
}

impl Iostat {
    pub fn allocate(&mut self, time: u64) {
        self.change_queue(1, time);
    }

    pub fn free(&mut self, requests: u32, time: u64) {
        if requests > 0 {
            self.change_queue(-i64::from(requests), time);
        }
    }

    pub fn leave_device(&mut self, time: u64) {
        self.change_device(-1, time);
    }

    pub fn merge(&mut self, record: &Record) {
        self.add(|sums| sums.merges[direction(record)] += 1);
    }

    pub fn issue(&mut self, record: &Record) {
        self.add(|sums| {
            sums.requests[direction(record)] += 1;
            sums.sectors[direction(record)] += u64::from(record.bytes / 512);
        });
        self.change_device(1, record.time);
    }

    pub fn complete(&mut self, piece: &Piece, time: u64) {
        self.add(|sums| {
            sums.wait += piece
                .inserted
                .or(piece.merged)
                .or(piece.allocated)
                .map_or(0, |from| between(from, time)) as f64;
            sums.service += between(piece.queued, time) as f64;
        });
    }

    fn add(&mut self, change: impl Fn(&mut Sums)) {
        self.sums.iter_mut().for_each(change);
    }

    fn change_queue(&mut self, by: i64, time: u64) {
        let (length, seconds) = self.queue.change(by, time);
        self.add(|sums| sums.queue_seconds += seconds * length as f64);
    }

    fn change_device(&mut self, by: i64, time: u64) {
        let (depth, seconds) = self.device.change(by, time);
        if depth == 0 {
            self.add(|sums| sums.idle_seconds += seconds);
        }
    }
}

fn figures(sums: &Sums, seconds: f64) -> [f64; 13] {
    let per = |total: f64, count: u64| if count > 0 { total / count as f64 } else { 0.0 };
    let rates = |pair: [u64; 2]| pair.map(|count| count as f64 / seconds);
    let [merges, requests, sectors] =
        [sums.merges, sums.requests, sums.sectors].map(|[reads, writes]| reads + writes);
    let pairs = [sums.merges, sums.requests, sums.sectors, sums.sectors.map(|sectors| sectors / 2)];
    let mut figures = [0.0; 13];
    figures[..8].copy_from_slice(pairs.map(rates).as_flattened());
    figures[8..].copy_from_slice(&[
        per(sectors as f64, requests),
        sums.queue_seconds / seconds,
        per(sums.wait / 1e6, requests + merges),
        per(sums.service / 1e6, requests),
        100.0 * (1.0 - sums.idle_seconds / seconds).max(0.0),
    ]);
    figures
}

fn row(out: &mut Vec<u8>, label: &str, figures: [f64; 13], stamp: &str) {
    put!(out, "{label:<11}");
    for (figure, width) in figures.into_iter().zip(WIDTHS) {
        put!(out, " {figure:width$.2}");
    }
    put!(out, "{stamp:>8}\n");
}

/// The rows for the time from `start` to `end`, or for the whole trace if there is no start.
fn rows(devices: &mut [DeviceState], chosen: &[usize], start: Option<u64>, end: u64) -> Vec<u8> {
    let seconds = end.saturating_sub(start.unwrap_or(0)).max(1) as f64 / 1e9;
    let stamp = start.map_or("TOTAL".into(), |_| format!("{:.2}", end as f64 / 1e9));
    let (mut out, mut total) = (Vec::new(), [0.0; 13]);
    for &place in chosen {
        let label = devices[place].label();
        let iostat = &mut devices[place].iostat;
        iostat.change_device(0, end);
        iostat.change_queue(0, end);
        let sums = std::mem::take(&mut iostat.sums[usize::from(start.is_none())]);
        let figures = figures(&sums, seconds);
        row(&mut out, &label, figures, &stamp);
        total = std::array::from_fn(|column| total[column] + figures[column]);
    }
    if chosen.len() > 1 {
        total[8..].iter_mut().for_each(|sum| *sum /= chosen.len() as f64);
        row(&mut out, "TOTAL", total, &stamp);
    }
    out
}

pub fn interval(devices: &mut [DeviceState], chosen: &[usize], start: u64, end: u64) -> Vec<u8> {
    [&rows(devices, chosen, Some(start), end)[..], b"\n"].concat()
}

pub fn whole(devices: &mut [DeviceState], chosen: &[usize], end: u64) -> Vec<u8> {
    [b"\n", HEADING.as_bytes(), &rows(devices, chosen, None, end)].concat()
}
