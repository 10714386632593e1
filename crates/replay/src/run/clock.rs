//! One lane's time.
//!
//! In `diff` timing the lane keeps one absolute deadline, `due`. Own time moves it on by what was
//! recorded, and a call or a wait by what it took in the replay. Nothing else moves it, so the
//! replayer's own work, and any lateness, come out of the gaps that follow. The plan has own
//! time as on a warm CPU; after a call that slept, a [`Chill`] stretches it.

use super::Run;
use super::board::Board;
use super::kernel::{self, stopwatch};
use crate::chill::Chill;
use crate::idling::{Idling, Sample};
use crate::pace::{self, Lateness, Pacer, Timing, now};
use crate::plan::{Mark, Op, Step, traits};
use iotape_model::{Action, Nanos, RecorderCost, WarmUp};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Work shorter than this is not worth asking the kernel whether it was interrupted.
const SHORT_WORK: Nanos = Nanos(10_000);
/// The most of the recorder's cost that is carried over from gaps that were shorter than it.
const MOST_CREDIT: Nanos = Nanos::MILLISECOND;

pub struct Clock<'a> {
    pub timing: Timing,
    pub lateness: Lateness,
    /// The time that the lane lost to the replayer itself.
    pub behind: Nanos,
    pub start: Nanos,
    scale: f64,
    cost: RecorderCost,
    works: bool,
    warm_up: Option<WarmUp>,
    chill: Option<Chill>,
    idling: Option<&'a Idling>,
    sample: Sample,
    /// What the last changes of a file's mode or times took.
    attributes: [Option<Nanos>; 3],
    /// How often the thread had slept when it last asked, and its CPU then.
    sleeps: i64,
    cpu: usize,
    /// What a reading of the clock adds to the time of a call.
    reading: Nanos,
    stop: &'a AtomicBool,
    pacer: Pacer,
    due: Nanos,
    credit: Nanos,
    /// The clock's last reading.
    seen: Nanos,
}

impl<'a> Clock<'a> {
    pub fn new(run: &'a Run<'a>, timing: Timing) -> Clock<'a> {
        Clock {
            timing,
            lateness: Lateness::default(),
            behind: Nanos::ZERO,
            start: Nanos::ZERO,
            scale: run.options.scale,
            cost: run.plan.cost,
            works: run.plan.works,
            warm_up: run.plan.warm_up,
            chill: None,
            idling: run.idling.as_ref(),
            sample: Sample::default(),
            attributes: [None; 3],
            sleeps: 0,
            cpu: 0,
            reading: pace::reading_time(),
            stop: &run.options.stop,
            pacer: Pacer::for_this_thread().crowded(run.crowded),
            due: Nanos::ZERO,
            credit: Nanos::ZERO,
            seen: Nanos::ZERO,
        }
    }

    /// Sets the replay's time 0; the first step waits for it.
    pub fn set(&mut self, start: Nanos) {
        (self.start, self.due) = (start, start);
    }

    /// Waits for time 0. A lane that begins by waiting for `first` sleeps through it.
    pub fn await_start(&mut self, first: Option<Mark>, board: &Board) {
        if let Some(mark) = first {
            board.wait(&[mark], None, self.stop);
            self.due = self.due.max(now());
        }
        self.seen = self.pacer.wait_until(self.start, self.stop);
        self.last_sleep();
    }

    /// Waits until `step` may be made.
    #[inline]
    pub fn reach(&mut self, step: &Step, after: &[u64], board: &Board) {
        if self.timing == Timing::Diff {
            self.spend(step);
        }
        for &mark in after {
            if !board.has(Mark(mark)) {
                self.block(Mark(mark), board);
            }
        }
        if self.timing == Timing::Exact && step.time > 0 {
            self.due = self.start + pace::scaled(Nanos(step.time as u64 - 1), self.scale);
            let ready = self.seen.max(self.due);
            self.seen = self.pacer.wait_until(self.due, self.stop);
            self.behind += self.seen - ready;
            self.note_lateness(step);
        }
    }

    #[inline]
    fn note_lateness(&mut self, step: &Step) {
        if step.has(traits::COUNTED) {
            self.lateness.add(self.seen - self.due);
        }
    }

    /// Spends the own time before `step`, less what the recorder added to it.
    #[inline]
    fn spend(&mut self, step: &Step) {
        let RecorderCost { inside, outside } = self.cost;
        let skipped = Nanos((inside + outside).0.saturating_mul(step.skipped as u64));
        let cost =
            self.credit + skipped + if step.has(traits::COUNTED) { outside } else { Nanos::ZERO };
        let recorded = Nanos(step.time as u64);
        self.credit = (cost - recorded).min(MOST_CREDIT);
        let mut own = Chill::with(&mut self.chill, recorded - cost);
        if let Some(idling) = self.idling {
            own = idling.stretch(own, self.seen, &mut self.sample);
        }
        self.due += pace::scaled(own, self.scale);
        if self.works {
            self.work();
        } else {
            self.seen = self.pacer.wait_until(self.due, self.stop);
        }
        self.note_lateness(step);
    }

    /// Keeps the CPU busy until `due`, which moves on by any time that another thread had the CPU.
    #[inline]
    fn work(&mut self) {
        self.seen = now();
        while self.seen < self.due && !self.stop.load(Relaxed) {
            if self.due - self.seen < SHORT_WORK {
                self.seen = now();
                continue;
            }
            let (from, used) = (self.seen, pace::cpu_time());
            let mut interrupted = false;
            while !interrupted && self.seen < self.due && !self.stop.load(Relaxed) {
                let before = std::mem::replace(&mut self.seen, now());
                interrupted = self.seen - before > Nanos(4_000);
            }
            if interrupted {
                self.discount(from, used);
            }
        }
    }

    /// Moves `due` on by the time since `from` that was not spent on a CPU.
    fn discount(&mut self, from: Nanos, used: Nanos) {
        let used = pace::cpu_time() - used;
        self.seen = now();
        self.due += self.seen - from - used;
    }

    /// Waits for a mark that has not been posted.
    pub fn block(&mut self, mark: Mark, board: &Board) {
        if self.timing != Timing::Diff {
            // Most waits are for a single short call, and a sleep costs many of those.
            let until = now() + Nanos(3_000);
            while !board.has(mark) && now() < until {}
            board.wait(&[mark], None, self.stop);
            self.seen = now();
            return;
        }
        // Having been on time would have gained nothing here.
        self.behind += self.seen - self.due;
        self.due = self.seen;
        let (from, used) = (self.seen, pace::cpu_time());
        board.wait(&[mark], None, self.stop);
        self.discount(from, used);
        self.chill = None;
        self.last_sleep();
    }

    /// If that matters and the thread has slept since it last asked, whether it is on another CPU.
    fn last_sleep(&mut self) -> Option<bool> {
        if self.warm_up.is_none() && self.idling.is_none() {
            return None;
        }
        let (sleeps, cpu) = (kernel::sleeps(), rustix::thread::sched_getcpu());
        let moved = std::mem::replace(&mut self.cpu, cpu) != cpu;
        let has_slept = std::mem::replace(&mut self.sleeps, sleeps) != sleeps;
        if has_slept {
            self.sample.woken.at = self.seen;
        }
        has_slept.then_some(moved)
    }

    /// Posts a mark, and wakes those who wait for it.
    #[inline]
    pub fn post(&mut self, mark: Mark, board: &Board) {
        if board.post(mark) {
            let before = (self.timing == Timing::Diff).then(|| (now(), pace::cpu_time()));
            board.wake(mark);
            if let Some((from, used)) = before {
                self.discount(from, used);
            }
        }
    }

    /// Sleeps for `length`, or until one of `cuts` is posted.
    pub fn sleep(&mut self, length: Nanos, cuts: &[Mark], board: &Board) {
        self.due += pace::scaled(length, self.scale);
        if cuts.is_empty() {
            self.seen = self.pacer.wait_until(self.due, self.stop);
        } else {
            board.wait(cuts, Some(self.due), self.stop);
            self.seen = now();
            self.due = self.due.min(self.seen);
        }
        self.chill = None;
        self.last_sleep();
    }

    /// Lets a change of attributes that is not made take the median of the lane's last three, or
    /// before there are three, as long as `recorded`.
    pub fn imitate(&mut self, recorded: Nanos) {
        let mut times = self.attributes;
        times.sort();
        self.due += match times {
            // The recorder's part of it was taken out of the gap, as for any skipped call.
            [Some(_), Some(median), _] => median + self.cost.inside,
            _ => recorded,
        };
        self.seen = self.pacer.wait_until(self.due, self.stop);
        self.last_sleep();
    }

    /// Notes that the step that was just reached is about to be made.
    #[inline]
    pub fn call_starts(&mut self, step: &Step) {
        // Other steps spend their time elsewhere too: in a ring, or on a page.
        let is_calls = matches!(
            step.op,
            Op::Read | Op::Write | Op::OnFile | Op::OnPath | Op::Open | Op::Close | Op::CloseCopy
        );
        if is_calls && !step.has(traits::VIA_RING) {
            stopwatch::arm();
        } else {
            self.seen = now();
        }
    }

    /// Notes the end of that step, and gives its start and its duration.
    #[inline]
    pub fn call_ended(&mut self, step: &Step) -> (Nanos, Nanos) {
        let started;
        (started, self.seen) = stopwatch::take().unwrap_or_else(|| (self.seen, now()));
        let took = self.seen - started;
        if step.has(traits::TIMED) {
            self.due += took - self.reading;
            if matches!(step.sys.action(), Action::Chmod | Action::Utimes) && step.expect >= 0 {
                self.attributes = [Some(took), self.attributes[0], self.attributes[1]];
            }
            if took > SHORT_WORK
                && let Some(moved) = self.last_sleep()
            {
                self.chill = self.warm_up.map(|work| Chill::after(work, took, moved));
                self.idling.inspect(|idling| idling.slept(took, self.seen));
            }
        }
        (started, took)
    }

    /// Gives the time at which the lane ends.
    pub fn finish(&mut self) -> Nanos {
        let end = now();
        if self.timing == Timing::Diff {
            self.behind += end - self.due;
        }
        end
    }
}
