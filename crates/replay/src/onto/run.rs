//! Issuing a plan's requests at their times and depths.

use super::aio::Aio;
use super::engine::{Buffers, Engine, Transfer};
use super::fit::Placer;
use super::plan::{MOST_DEPTH, OPS, Step};
use super::{Fit, OntoError, Plan, Target, audit, holes, uring};
use crate::pace::{self, Pacer};
use crate::{CallTimes, Mismatch, Report, Timing};
use iotape_model::units::{Size, counted};
use iotape_model::{BlockOp, Nanos, Outcome};
use iotape_workload::{FineHistogram, Histogram, Skip};
use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, Sender};

/// No kernel makes a read or a write this long.
const LONGEST: Size = Size(256 << 20);
const MOST_MISMATCHES: usize = 10;
/// The last part of a wait is spent polling, since a sleep ends late.
const POLLED: Nanos = Nanos(100_000);
/// The longest wait for a completion in one call.
const LONGEST_WAIT: Nanos = Nanos(100_000_000);

/// The choices for a block replay.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How requests are placed in time.
    pub timing: Timing,
    /// What the gaps between them are multiplied by.
    pub scale: f64,
    /// What becomes of offsets that the target is too small for.
    pub fit: Fit,
}

/// A request that the replay has made, and that has ended.
#[derive(Clone, Debug)]
pub struct Finished {
    /// What it did.
    pub op: BlockOp,
    /// Its bytes on the target.
    pub range: Range<u64>,
    /// Its start and its end, since the replay's start.
    pub span: Range<Nanos>,
    /// Its error number, or 0.
    pub error: u16,
}

/// A request in flight.
#[derive(Clone, Copy)]
struct Flight {
    transfer: Transfer,
    bytes: u64,
    started: Nanos,
}

struct Run<'a> {
    target: &'a Target,
    options: Options,
    engine: &'a mut dyn Engine,
    /// Discards and zeroing have no async form on every kernel, so a thread makes those calls.
    eraser: (Sender<Flight>, Receiver<(u64, i64)>),
    erasing: usize,
    flights: Vec<Option<Flight>>,
    free: Vec<usize>,
    done: Vec<(u64, i64)>,
    /// When the latest completions came, oldest first.
    completions: VecDeque<Nanos>,
    pacer: Pacer,
    lateness: Histogram,
    times: [(Nanos, FineHistogram); OPS.len()],
    /// The flushes that succeeded.
    flushes: u64,
    begin: Nanos,
    watch: &'a mut dyn FnMut(Finished),
    report: Report,
}

/// Replays `plan` onto `target`, and gives `watch` each request as it ends.
pub fn run(
    plan: &Plan,
    target: &Target,
    options: Options,
    watch: &mut dyn FnMut(Finished),
) -> Result<Report, OntoError> {
    let summary = &plan.summary;
    if summary.longest > LONGEST.0 {
        let reason = format!(
            "the trace has a request of {}, over the limit of {LONGEST}",
            Size(summary.longest)
        );
        return Err(OntoError::Refused { target: target.name.clone(), reason });
    }
    let placer = || Placer::new(options.fit, summary.extent, target.size, target.block);
    let ranges = |ops| ranges(plan, placer(), ops).map_err(OntoError::io("read the plan"));
    target.require_expendable(ranges(&[
        BlockOp::Write,
        BlockOp::Discard,
        BlockOp::WriteZeroes,
    ])?)?;
    let holes = if target.writes {
        holes::fill(target, ranges(&[BlockOp::Read, BlockOp::Write])?).map(|()| 0)
    } else {
        holes::count(target, ranges(&[BlockOp::Read])?)
    };
    let holes = holes.map_err(OntoError::io(format!("prepare {}", target.name)))?;
    let buffers = Buffers::new(summary.longest.next_multiple_of(target.block) as usize);
    // After an error or a panic the kernel may still use them, so only a whole run frees them.
    let mut buffers = ManuallyDrop::new(buffers.map_err(OntoError::io("make the buffers"))?);
    let mut engine: Box<dyn Engine> = match uring::ring() {
        Some(ring) => Box::new(uring::Uring::new(ring, &target.file, &mut buffers)),
        None => Box::new(
            Aio::new(&target.file, &mut buffers)
                .map_err(OntoError::io("use io_uring or Linux AIO"))?,
        ),
    };
    let mut placer = placer();
    let (mut report, flushes) = std::thread::scope(|scope| {
        let ((to_eraser, erasures), (erased, from_eraser)) = (mpsc::channel(), mpsc::channel());
        scope.spawn(move || {
            erasures.into_iter().try_for_each(|flight| erased.send(erase(target, flight)))
        });
        let eraser = (to_eraser, from_eraser);
        Run::new(target, options, &mut *engine, eraser, watch).all(plan, &mut placer)
    })
    .map_err(OntoError::io(format!("replay onto {}", target.name)))?;
    drop(engine);
    drop(ManuallyDrop::into_inner(buffers));
    report.warnings = warnings(plan, target, &placer, options.fit);
    report.load = audit::load(summary, &report, flushes, holes);
    report.untraced_s = Some(report.original_s);
    report.conclude();
    Ok(report)
}

/// The ranges of the target that the plan's requests of these kinds go to.
fn ranges<'a>(
    plan: &'a Plan,
    mut placer: Placer,
    ops: &'a [BlockOp],
) -> io::Result<impl Iterator<Item = io::Result<Range<u64>>> + 'a> {
    let is_wanted = |step: &Step| ops.contains(&OPS[usize::from(step.op)]);
    let wanted = plan.steps()?.filter(move |step| step.as_ref().map_or(true, is_wanted));
    Ok(wanted.map(move |step| {
        let (offset, bytes) = step.map(|step| placer.place(step.offset, step.bytes))?;
        Ok(offset..offset + bytes)
    }))
}

fn erase(target: &Target, Flight { transfer, bytes, .. }: Flight) -> (u64, i64) {
    let result = target.erase(transfer.op, transfer.offset, bytes);
    (
        transfer.tag,
        result.map_or_else(|error| -i64::from(error.raw_os_error().unwrap_or(libc::EIO)), |()| 0),
    )
}

fn warnings(plan: &Plan, target: &Target, placer: &Placer, fit: Fit) -> Vec<String> {
    let requests = |count| counted(count, "request");
    let mut warnings = Vec::new();
    if let Some(&count) = plan.summary.skipped.get(Skip::Device.name()) {
        warnings.push(format!(
            "left out {} that would change {}; --allow-writes issues them",
            requests(count),
            target.name
        ));
    }
    if plan.summary.extent > target.size {
        let how = if fit == Fit::Wrap { "wrapped" } else { "scaled" };
        let (extent, size) = (Size(plan.summary.extent), Size(target.size));
        warnings.push(format!(
            "the trace reaches {extent} and {} has {size}, so the offsets of {} were {how}",
            target.name,
            requests(placer.moved)
        ));
    } else if placer.moved > 0 {
        warnings.push(format!(
            "aligned {} to the target's blocks of {} bytes",
            requests(placer.moved),
            target.block
        ));
    }
    if placer.resized > 0 {
        warnings.push(format!(
            "changed the length of {} to suit the target's size and its blocks of {} bytes",
            requests(placer.resized),
            target.block
        ));
    }
    warnings
}

impl<'a> Run<'a> {
    fn new(
        target: &'a Target,
        options: Options,
        engine: &'a mut dyn Engine,
        eraser: (Sender<Flight>, Receiver<(u64, i64)>),
        watch: &'a mut dyn FnMut(Finished),
    ) -> Self {
        Run {
            target,
            options,
            engine,
            eraser,
            erasing: 0,
            flights: vec![None; MOST_DEPTH as usize],
            free: (0..MOST_DEPTH as usize).collect(),
            done: Vec::new(),
            completions: VecDeque::new(),
            pacer: Pacer::for_this_thread(),
            lateness: Histogram::default(),
            times: Default::default(),
            flushes: 0,
            begin: Nanos::ZERO,
            watch,
            report: Report { timing: options.timing, untraced_time: true, ..Report::default() },
        }
    }

    fn in_flight(&self) -> usize {
        self.flights.len() - self.free.len()
    }

    /// Gives the report, and the number of flushes that succeeded.
    fn all(mut self, plan: &Plan, placer: &mut Placer) -> io::Result<(Report, u64)> {
        self.begin = pace::now();
        let begin = self.begin;
        let mut deadline = begin;
        for step in plan.steps()? {
            let step = step?;
            deadline = self.deadline(&step, begin, deadline)?;
            let time = self.wait_until(deadline)?;
            if self.options.timing != Timing::Asap {
                self.lateness.add(time - deadline);
            }
            self.issue(&step, placer, time)?;
        }
        self.wait_for_room(0)?;
        let elapsed_s = (pace::now() - begin).seconds();
        let by_call = (0..OPS.len()).map(|op| {
            let ((count, recorded), (time, replayed)) =
                (plan.summary.recorded[op], &self.times[op]);
            CallTimes {
                name: OPS[op].name(),
                count,
                recorded_s: recorded.map(Nanos::seconds),
                replayed_s: Some(time.seconds()),
                recorded_us: recorded.map(|_| plan.summary.latencies[op].summary()),
                replayed_us: Some(replayed.summary()),
            }
        });
        let report = Report {
            calls: plan.summary.requests,
            skipped: plan.summary.skipped.clone(),
            original_s: plan.summary.span.map_or(0.0, |(first, last)| (last - first).seconds()),
            elapsed_s,
            runs_s: vec![elapsed_s],
            lateness_us: self.lateness.summary(),
            by_call: by_call.filter(|call| call.count > 0).collect(),
            ..self.report
        };
        Ok((report, self.flushes))
    }

    /// Waits until the step's depth allows it, and gives the time that it is due. That counts from
    /// the last step's deadline and not from its start, so lateness does not add up.
    fn deadline(&mut self, step: &Step, begin: Nanos, last: Nanos) -> io::Result<Nanos> {
        let scaled = |time, scale| pace::scaled(Nanos(time), scale);
        if self.options.timing == Timing::Exact {
            self.wait_for_room(MOST_DEPTH as usize - 1)?;
            return Ok(begin + scaled(step.start, self.options.scale));
        }
        self.wait_for_room(step.others as usize)?;
        // The completion that brought the depth down to the step's; later ones may have followed.
        let later = step.others as usize - self.in_flight();
        let freed = self.completions.iter().rev().nth(later).copied().unwrap_or(begin);
        let gap = scaled(step.gap, self.options.scale);
        Ok(match (self.options.timing, step.follows_completion) {
            (Timing::Asap, _) => begin,
            (_, 0) => (last + gap).max(freed),
            _ => (freed + gap).max(last),
        })
    }

    fn wait_for_room(&mut self, others: usize) -> io::Result<()> {
        while self.in_flight() > others {
            self.reap(LONGEST_WAIT)?;
        }
        Ok(())
    }

    fn wait_until(&mut self, deadline: Nanos) -> io::Result<Nanos> {
        loop {
            let time = pace::now();
            if self.in_flight() == 0 || time >= deadline {
                return Ok(self.pacer.wait_until(deadline, &AtomicBool::new(false)));
            }
            self.reap((deadline - time - POLLED).min(LONGEST_WAIT))?;
        }
    }

    fn issue(&mut self, step: &Step, placer: &mut Placer, started: Nanos) -> io::Result<()> {
        let op = OPS[usize::from(step.op)];
        let (offset, bytes) =
            if op == BlockOp::Flush { (0, 0) } else { placer.place(step.offset, step.bytes) };
        let slot = self.free.pop().expect("the wait for room");
        let transfer =
            Transfer { tag: slot as u64, op, offset, bytes: bytes as u32, fua: step.fua != 0 };
        let flight = Flight { transfer, bytes, started };
        self.flights[slot] = Some(flight);
        self.report.replayed += 1;
        if matches!(op, BlockOp::Discard | BlockOp::WriteZeroes) {
            self.erasing += 1;
            return self.eraser.0.send(flight).map_err(|_| io::ErrorKind::BrokenPipe.into());
        }
        self.engine.submit(transfer)?;
        self.reap(Nanos::ZERO)
    }

    fn reap(&mut self, patience: Nanos) -> io::Result<()> {
        let mut done = std::mem::take(&mut self.done);
        if self.erasing == self.in_flight() {
            done.extend(self.eraser.1.recv_timeout(patience.into()));
            self.erasing -= done.len();
        } else {
            done.extend(self.eraser.1.try_iter());
            self.erasing -= done.len();
            let patience = match (done.len(), self.erasing) {
                (0, 0) => patience,
                (0, _) => patience.min(POLLED),
                _ => Nanos::ZERO,
            };
            self.engine.reap(patience, &mut done)?;
        }
        let time = pace::now();
        done.drain(..).for_each(|(slot, result)| self.complete(slot as usize, result, time));
        self.done = done;
        Ok(())
    }

    fn complete(&mut self, slot: usize, result: i64, time: Nanos) {
        let Some(Flight { transfer, bytes, started }) = self.flights[slot].take() else { return };
        self.free.push(slot);
        if self.completions.len() == MOST_DEPTH as usize {
            self.completions.pop_front();
        }
        self.completions.push_back(time);
        let (sum, durations) =
            &mut self.times[OPS.iter().position(|&op| op == transfer.op).unwrap_or(0)];
        *sum += time - started;
        durations.add(time - started);
        self.flushes += u64::from(transfer.op == BlockOp::Flush && result == 0);
        (self.watch)(Finished {
            op: transfer.op,
            range: transfer.offset..transfer.offset + bytes,
            span: started - self.begin..time - self.begin,
            error: result.min(0).unsigned_abs() as u16,
        });
        let report = &mut self.report;
        let (expected, moved) = match transfer.op {
            BlockOp::Read => (bytes, &mut report.bytes_read),
            BlockOp::Write => (bytes, &mut report.bytes_written),
            _ => (0, &mut 0),
        };
        *moved += result.max(0) as u64;
        if result != expected as i64 {
            report.mismatches += 1;
            if report.first_mismatches.len() < MOST_MISMATCHES {
                report.first_mismatches.push(Mismatch {
                    call: transfer.op.name(),
                    path: format!("{} at {}", self.target.name, transfer.offset),
                    recorded: expected.to_string(),
                    replayed: Outcome::from_kernel(result).to_string(),
                });
            }
        }
    }
}
