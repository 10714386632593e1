//! The requests to issue, in start order, kept in a temporary file.

use super::OntoError;
use bytemuck::{Pod, Zeroable};
use iotape_model::{BlockOp, BlockRequest, Nanos, block_flags};
use iotape_workload::{FineHistogram, Skip};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

/// Requests arrive as they complete. One that more than this many overtake is issued a little late.
const WINDOW: usize = 1 << 17;
/// The most requests in flight.
pub(super) const MOST_DEPTH: u32 = 1024;
/// The depth for a trace that shows no completions.
const BLIND_DEPTH: u32 = 32;
const SPOOLING: &str = "write the replay's plan to a temporary file (TMPDIR chooses its directory)";

/// Which of a request's events to replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Level {
    /// What was handed to the block layer, before merging.
    #[default]
    Queue,
    /// What went to the driver.
    Issue,
}

/// One request to issue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// When it started.
    pub start: Nanos,
    /// When it was done, if that is known.
    pub finish: Option<Nanos>,
    /// Where, in bytes.
    pub offset: u64,
    /// Its length.
    pub bytes: u64,
    /// What it does.
    pub op: BlockOp,
    /// Whether a write goes past the device's cache.
    pub fua: bool,
}

pub(super) const OPS: [BlockOp; 5] =
    [BlockOp::Read, BlockOp::Write, BlockOp::Flush, BlockOp::Discard, BlockOp::WriteZeroes];

/// A request with what it waits for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Step {
    /// Its time since the first request.
    pub start: u64,
    /// Its time since the start or the completion that came just before it.
    pub gap: u64,
    pub offset: u64,
    pub bytes: u64,
    /// The most other requests that may be in flight when it starts.
    pub others: u32,
    /// An index into [`OPS`].
    pub op: u16,
    pub fua: u8,
    /// Whether the gap counts from a completion.
    pub follows_completion: u8,
}

/// Gathers requests into a [`Plan`].
pub struct Planner {
    allows_writes: bool,
    waiting: BinaryHeap<Reverse<(Nanos, u64, Request)>>,
    /// When each request that is in flight will be done.
    finishes: BinaryHeap<Reverse<Nanos>>,
    first_start: Option<Nanos>,
    last_start: Nanos,
    out: BufWriter<File>,
    summary: Summary,
}

/// What is known of a plan as a whole.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    pub requests: u64,
    pub skipped: BTreeMap<&'static str, u64>,
    pub span: Option<(Nanos, Nanos)>,
    /// The end of the furthest request.
    pub extent: u64,
    /// The longest read or write.
    pub longest: u64,
    /// The number of each of [`OPS`], and their recorded time if each has one.
    pub recorded: [(u64, Option<Nanos>); OPS.len()],
    /// The bytes and the recorded durations of each.
    pub bytes: [u64; OPS.len()],
    pub latencies: [FineHistogram; OPS.len()],
    /// The recorded time of the requests that are skipped, and the bytes of the writes among them.
    pub left_out: (Nanos, u64),
}

/// The requests of one replay.
pub struct Plan {
    file: File,
    pub(super) summary: Summary,
}

impl Planner {
    /// Unless it `allows_writes`, requests that change data are counted as skipped.
    pub fn new(allows_writes: bool) -> Result<Planner, OntoError> {
        let out = BufWriter::new(tempfile::tempfile().map_err(OntoError::io(SPOOLING))?);
        let summary =
            Summary { recorded: [(0, Some(Nanos::ZERO)); OPS.len()], ..Summary::default() };
        let (waiting, finishes) = Default::default();
        Ok(Planner {
            allows_writes,
            waiting,
            finishes,
            first_start: None,
            last_start: Nanos::ZERO,
            out,
            summary,
        })
    }

    /// Counts time from `start`, so that several plans keep in step; else from the first request.
    pub fn begin_at(&mut self, start: Nanos) {
        self.summary.span = Some((start, start));
    }

    /// Adds a traced request. Where the trace lacks one level, the other stands in.
    pub fn add(&mut self, traced: &BlockRequest, level: Level) -> Result<(), OntoError> {
        let whole = Request {
            start: traced.issued.filter(|_| level == Level::Issue).unwrap_or(traced.start()),
            finish: traced.completed,
            offset: traced.sector.0.saturating_mul(512),
            bytes: traced.bytes,
            op: traced.op,
            fua: traced.flags & block_flags::FUA != 0,
        };
        // The parts of a flush are those who waited for it, and a split's lie beyond the request.
        let parts_tile =
            traced.parts.iter().map(|part| u64::from(part.bytes)).sum::<u64>() == traced.bytes;
        if level == Level::Issue || traced.bytes == 0 || !parts_tile {
            return self.push(whole);
        }
        traced.parts.iter().try_for_each(|part| {
            self.push(Request {
                start: part.time,
                offset: part.sector.0.saturating_mul(512),
                bytes: part.bytes.into(),
                ..whole
            })
        })
    }

    /// Adds a request. They may come a little out of order.
    pub fn push(&mut self, request: Request) -> Result<(), OntoError> {
        let summary = &mut self.summary;
        summary.requests += 1;
        let finish = request.finish.unwrap_or(request.start);
        let (first, last) = summary.span.unwrap_or((request.start, finish));
        summary.span = Some((first.min(request.start), last.max(finish)));
        let skip = match request.op {
            BlockOp::Flush => None,
            _ if request.op == BlockOp::Other || request.bytes == 0 => Some(Skip::Unsupported),
            BlockOp::Read => None,
            _ => (!self.allows_writes).then_some(Skip::Device),
        };
        if let Some(reason) = skip {
            *summary.skipped.entry(reason.name()).or_default() += 1;
            let written = if request.op == BlockOp::Write { request.bytes } else { 0 };
            summary.left_out.0 += finish - request.start;
            summary.left_out.1 = summary.left_out.1.saturating_add(written);
            return Ok(());
        }
        self.waiting.push(Reverse((request.start, summary.requests, request)));
        if self.waiting.len() > WINDOW { self.write_earliest() } else { Ok(()) }
    }

    /// The plan.
    pub fn finish(mut self) -> Result<Plan, OntoError> {
        while !self.waiting.is_empty() {
            self.write_earliest()?;
        }
        let file =
            self.out.into_inner().map_err(|error| OntoError::io(SPOOLING)(error.into_error()))?;
        Ok(Plan { file, summary: self.summary })
    }

    fn write_earliest(&mut self) -> Result<(), OntoError> {
        let Some(Reverse((start, _, request))) = self.waiting.pop() else { return Ok(()) };
        let first = *self.first_start.get_or_insert_with(|| {
            self.last_start = self.summary.span.map_or(start, |(first, _)| first);
            self.last_start
        });
        let start = start.max(self.last_start);
        let mut cause = self.last_start;
        while let Some(&Reverse(finish)) = self.finishes.peek()
            && (finish <= start || self.finishes.len() >= MOST_DEPTH as usize)
        {
            cause = cause.max(finish.min(start));
            self.finishes.pop();
        }
        let op = OPS.iter().position(|&op| op == request.op).unwrap_or(0);
        let step = Step {
            start: (start - first).0,
            gap: (start - cause).0,
            offset: request.offset,
            bytes: request.bytes,
            others: (self.finishes.len() as u32).max(if request.finish.is_some() {
                0
            } else {
                BLIND_DEPTH - 1
            }),
            op: op as u16,
            fua: request.fua.into(),
            follows_completion: (cause > self.last_start).into(),
        };
        self.last_start = start;
        self.finishes.extend(request.finish.map(Reverse));
        self.summary.note(op, &request);
        self.out.write_all(bytemuck::bytes_of(&step)).map_err(OntoError::io(SPOOLING))
    }
}

impl Summary {
    fn note(&mut self, op: usize, request: &Request) {
        let (count, time) = &mut self.recorded[op];
        *count += 1;
        *time = time.zip(request.finish).map(|(time, finish)| time + (finish - request.start));
        self.bytes[op] = self.bytes[op].saturating_add(request.bytes);
        if let Some(finish) = request.finish {
            self.latencies[op].add(finish - request.start);
        }
        if request.op != BlockOp::Flush {
            self.extent = self.extent.max(request.offset.saturating_add(request.bytes));
        }
        if matches!(request.op, BlockOp::Read | BlockOp::Write) {
            self.longest = self.longest.max(request.bytes);
        }
    }
}

impl Plan {
    /// Whether no request was added at all.
    pub fn is_empty(&self) -> bool {
        self.summary.requests == 0
    }

    pub(super) fn steps(&self) -> io::Result<impl Iterator<Item = io::Result<Step>>> {
        let mut reader = BufReader::new(&self.file);
        reader.rewind()?;
        let count: u64 = self.summary.recorded.iter().map(|(count, _)| count).sum();
        Ok((0..count).map(move |_| {
            let mut step = Step::zeroed();
            reader.read_exact(bytemuck::bytes_of_mut(&mut step)).map(|()| step)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_come_in_start_order_with_their_depth_and_gap() {
        let mut planner = Planner::new(false).unwrap();
        for (start, finish, op) in [
            (20, 30, BlockOp::Read),
            (10, 50, BlockOp::Read),
            (52, 54, BlockOp::Write),
            (57, 60, BlockOp::Flush),
        ] {
            let (start, finish) = (Nanos(start), Some(Nanos(finish)));
            planner.push(Request { start, finish, offset: 0, bytes: 512, op, fua: false }).unwrap();
        }
        let plan = planner.finish().unwrap();
        let steps = plan.steps().unwrap().map(Result::unwrap);
        let steps: Vec<_> = steps
            .map(|step| (step.start, step.gap, step.others, step.follows_completion))
            .collect();
        assert_eq!(steps, [(0, 0, 0, 0), (10, 10, 1, 0), (47, 7, 0, 1)]);
        assert_eq!(plan.summary.skipped["device-write"], 1);
    }
}
