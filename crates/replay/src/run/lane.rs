//! The loop of one lane: wait until a step is due, issue it, judge it, post it.

use super::Copy;
use super::clock::Clock;
use super::kernel::{Finished, Guard, Issuer, stopwatch};
use super::tally::Tally;
use crate::Timing;
use crate::log::LaneLog;
use crate::pace;
use crate::plan::{Loaded, Mark, Op, Reader, Step, WORLD, traits};
use iotape_model::{FileId, Nanos};
use std::io;
use std::sync::atomic::Ordering::Relaxed;

pub struct Lane<'a> {
    copy: &'a Copy<'a>,
    index: usize,
    clock: Clock<'a>,
    issuer: Issuer<'a>,
    tally: Tally,
    log: Option<LaneLog<'a>>,
    times_calls: bool,
    done: u64,
    signalled: u64,
}

impl<'a> Lane<'a> {
    /// Sets the calling thread up as a lane.
    pub fn new(copy: &'a Copy<'a>, index: usize) -> Lane<'a> {
        let run = copy.run;
        let timing = if index == WORLD { Timing::Asap } else { run.plan.report.timing };
        let log = run.log.filter(|_| copy.number == 0).map(|log| log.lane(index));
        Lane {
            copy,
            index,
            clock: Clock::new(run, timing),
            issuer: Issuer::new(
                &copy.slots,
                &copy.way,
                run.memory.buffers(copy.number * run.plan.lanes.len() + index),
            ),
            tally: Tally::default(),
            times_calls: timing != Timing::Asap || run.options.time_calls || log.is_some(),
            log,
            done: 0,
            signalled: 0,
        }
    }

    /// Plays the lane. `ready` is called once it could start, and gives the time to start at.
    pub fn play(mut self, ready: impl FnOnce() -> Nanos) -> io::Result<Tally> {
        let plan = self.copy.run.plan;
        let own = &plan.lanes[self.index];
        let mut reader = plan.spool.read(&own.chunks)?;
        if self.index == WORLD {
            self.steps(&mut reader, plan.prelude, 0)?;
        }
        self.clock.set(ready());
        let first = reader.peek()?.filter(|(step, _)| step.op == Op::Wait && step.time == 0);
        self.clock.await_start(first.and_then(|(_, mark)| mark), self.copy.board);
        let before = self.done;
        self.steps(&mut reader, own.needed, own.signals)?;
        if self.done > before {
            self.tally.end = self.clock.finish();
        }
        (self.tally.behind, self.tally.lateness) = (self.clock.behind, self.clock.lateness);
        self.log.map_or(Ok(()), LaneLog::finish)?;
        Ok(self.tally)
    }

    fn steps(&mut self, reader: &mut Reader, steps: u64, signals: u64) -> io::Result<()> {
        let (board, run) = (self.copy.board, self.copy.run);
        while (self.done < steps || self.signalled < signals)
            && let Some(loaded) = reader.next()?
        {
            let step = &loaded.step;
            self.clock.reach(step, loaded.after, board);
            // A lane that stopped has let its waiters go before their time.
            if run.options.stop.load(Relaxed) || run.failed.load(Relaxed) {
                break;
            }
            match step.op {
                Op::Wait => {}
                Op::Sleep if step.has(traits::TIMED) => {
                    self.clock.imitate(Nanos(step.count as u64))
                }
                Op::Sleep => self.sleep(step),
                Op::Signal => {
                    self.signalled = self.signalled.max(step.count as u64);
                    self.clock.post(Mark::signal(self.index, self.signalled), board);
                    continue;
                }
                _ => self.call(&loaded)?,
            }
            self.done += 1;
            self.clock.post(Mark::step(self.index, self.done), board);
        }
        Ok(())
    }

    fn sleep(&mut self, step: &Step) {
        let (board, run) = (self.copy.board, self.copy.run);
        let (length, cuts) = (Nanos(step.count as u64), &run.plan.cuts);
        if let Some(&wake_up) = cuts.wake_ups.get(&step.other) {
            let shortcut = run.plan.lanes[self.index].shortcuts.range(self.done + 1..).next();
            let shortcut = shortcut.and_then(|(_, &mark)| mark).unwrap_or(wake_up);
            return self.clock.sleep(length, &[wake_up, shortcut], board);
        }
        let Some(poll) = cuts.polls.get(&step.offset).filter(|poll| step.mode <= poll.last) else {
            return self.clock.sleep(length, &[], board);
        };
        if !board.has(poll.mark) {
            self.clock.sleep(length, &[], board);
        }
        if poll.insists && step.mode == poll.last && !board.has(poll.mark) {
            self.clock.block(poll.mark, board);
        }
    }

    #[inline]
    fn call(&mut self, loaded: &Loaded) -> io::Result<()> {
        let step = &loaded.step;
        if self.times_calls {
            self.clock.call_starts(step);
        }
        let result = match &self.copy.run.guard {
            Some(guard) if step.op != Op::Read => self.issue_guarded(loaded, guard),
            _ => self.issue(loaded),
        };
        let counted = step.has(traits::COUNTED) && step.op != Op::Expect;
        if self.times_calls {
            let (started, took) = self.clock.call_ended(step);
            if counted {
                self.tally.time(step.sys, took);
            }
            if let Some(log) = self
                .log
                .as_mut()
                .filter(|_| step.op != Op::Expect && self.clock.start > Nanos::ZERO)
            {
                log.add(step, loaded.texts, started - self.clock.start, took, result)?;
            }
        }
        if counted {
            self.judge(step, loaded.texts[0], result);
        } else if result < 0 {
            self.note_failure(step);
        }
        if !self.issuer.finished.is_empty() {
            self.judge_requests()?;
        }
        Ok(())
    }

    #[inline(never)]
    fn issue_guarded(&mut self, loaded: &Loaded, guard: &Guard) -> i64 {
        // The guard's lookups spare the call its own, so they count as its time.
        if matches!(loaded.step.op, Op::Open | Op::OnPath) {
            stopwatch::around(|| ());
        }
        let leave = match guard.before(&self.issuer, loaded) {
            Ok(leave) => leave,
            Err(result) => return result,
        };
        let result = self.issue(loaded);
        guard.after(leave, &self.issuer, loaded, result);
        result
    }

    #[inline(always)]
    fn issue(&mut self, loaded: &Loaded) -> i64 {
        let (issuer, step, run) = (&mut self.issuer, &loaded.step, self.copy.run);
        match step.op {
            Op::Read => issuer.read(step),
            Op::Write => issuer.write(step),
            Op::OnFile => issuer.on_file(step),
            Op::OnPath => issuer.on_path(loaded),
            Op::Open => issuer.open(loaded),
            Op::Reopen => issuer.reopen(step),
            Op::CloseCopy => issuer.close_copy(step),
            Op::Close => issuer.close(step),
            Op::OnMapping => issuer.on_mapping(step),
            Op::Touch => issuer.touch(step),
            Op::Arrive => match run.tree.arrivals.get(&FileId(step.other as u64)) {
                Some(content) => issuer.replace(loaded, Some(content)),
                None => -1,
            },
            Op::Vanish => issuer.replace(loaded, None),
            Op::Resize => issuer.resize(loaded),
            Op::SetUp => issuer.set_up(step, run.plan.needs.depth),
            Op::Queue => issuer.queue(step),
            Op::Expect => issuer.expect(step),
            Op::Enter => issuer.enter_ring(step),
            Op::TearDown => issuer.tear_down(step),
            Op::Wait | Op::Sleep | Op::Signal => 0,
        }
    }

    #[inline]
    fn judge(&mut self, step: &Step, path: &[u8], result: i64) {
        self.tally.count(step, result);
        if !step.accepts(result) {
            self.differs(step, &path[..path.len() - 1], result);
        }
    }

    #[cold]
    fn differs(&mut self, step: &Step, path: &[u8], result: i64) {
        let raced = self.copy.run.plan.lenient.contains(&Mark::step(self.index, self.done + 1));
        if raced && result >= 0 {
            return;
        }
        self.note_failure(step);
        let of_slot = self.copy.slots.rest(step.slot).path.clone();
        self.tally.mismatch(step, result, if path.is_empty() { &of_slot } else { path });
    }

    fn note_failure(&mut self, step: &Step) {
        self.tally.trouble(match step.op {
            Op::Touch => "a page of a mapped file could not be touched",
            Op::Arrive | Op::Vanish | Op::Resize => "a change from outside the program could not be made",
            Op::SetUp => "this kernel refused an AIO context or io_uring, so its requests were made one by one",
            _ => return,
        });
    }

    fn judge_requests(&mut self) -> io::Result<()> {
        let mut finished = std::mem::take(&mut self.issuer.finished);
        for news in finished.drain(..) {
            match news {
                Finished::Judged { expected, result } => self.judge(&expected, b"\0", result),
                Finished::Ended { request, result, took } => {
                    if self.times_calls {
                        self.tally.time(request.sys, took);
                    }
                    if let Some(log) = &mut self.log {
                        let (step, time) =
                            (Step { op: Op::Expect, ..request }, pace::now() - self.clock.start);
                        log.add(&step, [b"\0"; 2], time, Nanos::ZERO, result)?;
                    }
                }
            }
        }
        self.issuer.finished = finished;
        Ok(())
    }
}
