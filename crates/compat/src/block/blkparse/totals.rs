//! blkparse's totals. Reads and writes are those that carry data, as in `/proc/diskstats`.

use crate::block::{moves_data, put};
use iotape_formats::blktrace::{Record, action, category};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub count: u64,
    pub bytes: u64,
}

/// What is counted for each direction.
#[derive(Clone, Copy, Debug)]
pub enum Row {
    Queued,
    Dispatched,
    Requeued,
    Completed,
    Merged,
}

/// A table of counts: by whether passed through, by [`Row`], by whether written.
#[derive(Default)]
pub struct Counts {
    amounts: [[[Amount; 2]; 5]; 2],
    unplugs: [u64; 2],
}

impl Counts {
    /// Whether blkparse counts events of this kind.
    pub fn takes(record: &Record) -> bool {
        row(record).is_some() || matches!(record.code, action::UNPLUG | action::UNPLUG_TIMER)
    }

    #[inline]
    pub fn count(&mut self, record: &Record) {
        let rows = &mut self.amounts[usize::from(record.is(category::PASSTHROUGH))];
        let (write, bytes) = (usize::from(record.is(category::WRITE)), u64::from(record.bytes));
        if let Some(row) = row(record)
            && (moves_data(record) || record.is(category::PASSTHROUGH))
        {
            let amount = &mut rows[row as usize][write];
            amount.count += 1;
            amount.bytes = amount.bytes.saturating_add(bytes);
        } else if let action::UNPLUG | action::UNPLUG_TIMER = record.code {
            self.unplugs[usize::from(record.code == action::UNPLUG_TIMER)] += 1;
        }
    }

    /// The reads and the writes of a row.
    pub fn row(&self, row: Row) -> [Amount; 2] {
        self.amounts[0][row as usize]
    }

    fn add(&mut self, other: &Counts) {
        let theirs = other.amounts.as_flattened().as_flattened();
        for (sum, part) in self.amounts.as_flattened_mut().as_flattened_mut().iter_mut().zip(theirs)
        {
            sum.count += part.count;
            sum.bytes = sum.bytes.saturating_add(part.bytes);
        }
        self.unplugs = [0, 1].map(|kind| self.unplugs[kind] + other.unplugs[kind]);
    }

    pub fn write(&self, out: &mut Vec<u8>, depths: Option<[u64; 2]>) {
        let [plain, passed] = &self.amounts;
        let rows = |out: &mut Vec<u8>,
                    amounts: &[[Amount; 2]; 5],
                    rows: &[(Row, &str, &str, bool)]| {
            for &(row, read, write, with_bytes) in rows {
                let [reads, writes] = [0, 1].map(|direction| {
                    let Amount { count, mut bytes } = amounts[row as usize][direction];
                    if let Row::Dispatched = row {
                        bytes =
                            bytes.saturating_sub(amounts[Row::Requeued as usize][direction].bytes);
                    }
                    let size = with_bytes.then(|| format!(", {}iB", scaled(bytes / 1024, 1, 1024)));
                    format!("{}{}", scaled(count, 0, 1000), size.unwrap_or_default())
                });
                let gap = if with_bytes { "\t" } else { "\t\t" };
                put!(out, " {read:<17}{reads}{gap} {write:<18}{writes}\n");
            }
        };
        rows(out, plain, &PLAIN_ROWS);
        if let Some([read, write]) = depths {
            pair(out, ("Read depth:", read), ("Write depth:", write));
        }
        if passed.as_flattened().iter().any(|amount| amount.count > 0) {
            rows(out, passed, &PASSED_ROWS);
        }
        pair(out, ("IO unplugs:", self.unplugs[0]), ("Timer unplugs:", self.unplugs[1]));
    }
}

/// Each row with its labels, and whether it shows bytes.
const PLAIN_ROWS: [(Row, &str, &str, bool); 5] = [
    (Row::Queued, "Reads Queued:", "Writes Queued:", true),
    (Row::Dispatched, "Read Dispatches:", "Write Dispatches:", true),
    (Row::Requeued, "Reads Requeued:", "Writes Requeued:", false),
    (Row::Completed, "Reads Completed:", "Writes Completed:", true),
    (Row::Merged, "Read Merges:", "Write Merges:", true),
];
const PASSED_ROWS: [(Row, &str, &str, bool); 4] = [
    (Row::Queued, "PC Reads Queued:", "PC Writes Queued:", true),
    (Row::Dispatched, "PC Read Disp.:", "PC Write Disp.:", true),
    (Row::Requeued, "PC Reads Req.:", "PC Writes Req.:", false),
    (Row::Completed, "PC Reads Compl.:", "PC Writes Compl.:", false),
];

#[inline]
fn row(record: &Record) -> Option<Row> {
    match record.code {
        action::QUEUE => Some(Row::Queued),
        action::ISSUE => Some(Row::Dispatched),
        action::REQUEUE => Some(Row::Requeued),
        action::COMPLETE => Some(Row::Completed),
        action::BACK_MERGE | action::FRONT_MERGE => Some(Row::Merged),
        _ => None,
    }
}

/// Appends a line of two plain figures.
pub fn pair(out: &mut Vec<u8>, left: (&str, u64), right: (&str, u64)) {
    put!(out, " {:<17}{:8}{:8}\t {:<18}{:8}\n", left.0, left.1, "", right.0, right.1);
}

/// A figure of at most a million, in steps of `factor` from the prefix at `step`.
fn scaled(mut number: u64, mut step: usize, factor: u64) -> impl fmt::Display {
    const PREFIXES: [&str; 6] = ["", "K", "M", "G", "T", "P"];
    while number > 1_000_000 && step < PREFIXES.len() - 1 {
        (number, step) = (number / factor, step + 1);
    }
    fmt::from_fn(move |f| write!(f, "{number:8}{}", PREFIXES[step]))
}

#[derive(Default)]
struct Cpu {
    counts: Counts,
    last_sequence: Option<u32>,
}

/// The totals of one set, or of one device in a stream.
#[derive(Default)]
pub struct DeviceTotals {
    name: String,
    cpus: BTreeMap<u32, Cpu>,
    events: u64,
    first_time: u64,
    pub last_time: u64,
    depths: [u64; 2],
    deepest: [u64; 2],
    /// The gaps in the CPUs' numbering, and the events in them.
    skips: (u64, u64),
}

impl DeviceTotals {
    pub fn new(name: String) -> DeviceTotals {
        DeviceTotals { name, ..DeviceTotals::default() }
    }

    /// Notes an event, shown or not. blkparse looks for gaps only in a stream.
    #[inline]
    pub fn see(&mut self, record: &Record, in_stream: bool) {
        let cpu = self.cpus.entry(record.cpu).or_default();
        if in_stream
            && !record.is(category::NOTE)
            && let Some(last) = cpu.last_sequence.replace(record.sequence)
            && let missing @ 1.. = record.sequence.saturating_sub(last).saturating_sub(1)
        {
            self.skips = (self.skips.0 + 1, self.skips.1 + u64::from(missing));
        }
    }

    #[inline]
    pub fn count_event(&mut self, time: u64) {
        if self.events == 0 {
            self.first_time = time;
        }
        self.events += 1;
    }

    #[inline]
    pub fn count(&mut self, record: &Record) {
        self.cpus.entry(record.cpu).or_default().counts.count(record);
        if !moves_data(record) {
            return;
        }
        let write = usize::from(record.is(category::WRITE));
        let depth = &mut self.depths[write];
        match record.code {
            action::ISSUE => *depth += 1,
            action::COMPLETE | action::REQUEUE => *depth = depth.saturating_sub(1),
            _ => {}
        }
        self.deepest[write] = self.deepest[write].max(*depth);
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let name = &self.name;
        let mut total = Counts::default();
        for (number, cpu) in &self.cpus {
            put!(out, "CPU{number} ({name:.31}):\n");
            cpu.counts.write(out, Some(self.deepest));
            total.add(&cpu.counts);
        }
        if self.cpus.len() > 1 {
            put!(out, "\nTotal ({name:.31}):\n");
            total.write(out, None);
        }
        let milliseconds = self.last_time.saturating_sub(self.first_time) / 1_000_000;
        let [read, written] = total.row(Row::Completed).map(|done| {
            (u128::from(done.bytes) * 1000)
                .checked_div(u128::from(milliseconds) * 1024)
                .unwrap_or(0)
        });
        put!(out, "\nThroughput (R/W): {read}KiB/s / {written}KiB/s\n");
        put!(out, "Events ({name:.47}): {} entries\n", self.events);
        let (gaps, missing) = self.skips;
        let share = 100.0 * (missing as f64 / (self.events + missing).max(1) as f64);
        put!(out, "Skips: {gaps} forward ({missing} - {share:5.1}%)\n");
    }
}
