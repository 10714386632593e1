//! One thread's time.
//!
//! In `diff` timing the thread keeps one absolute deadline, `due`. Think time moves it on by what
//! was recorded, and a call or a wait by what it took in the replay. Nothing else moves it, so the
//! replayer's own work, and any lateness, come out of the think times that follow.

use super::Run;
use super::kernel::stopwatch;
use super::progress::ProgressCounters;
use crate::pace::{self, Pacer, Timing, now};
use iotape_model::{Action, Nanos};
use iotape_workload::{Call, Dependency, FileOp, Histogram, Node, Op};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Work shorter than this is not worth asking the kernel whether it was interrupted.
const SHORT_WORK: Nanos = Nanos(10_000);

pub struct Clock<'a> {
    timing: Timing,
    pub lateness: Histogram,
    /// The time that the thread lost to the replayer itself.
    pub behind: Nanos,
    pub start: Nanos,
    scale: f64,
    progress: &'a ProgressCounters,
    /// What the recorder added to the time of a call.
    inside_cost: Nanos,
    works: bool,
    /// What the last changes of a file's mode or times took.
    attributes: [Option<Nanos>; 3],
    /// What a reading of the clock adds to the time of a call.
    reading: Nanos,
    stop: &'a AtomicBool,
    pacer: Pacer,
    due: Nanos,
    /// The clock's last reading.
    seen: Nanos,
}

impl<'a> Clock<'a> {
    pub fn new(run: &'a Run<'a>, timing: Timing, progress: &'a ProgressCounters) -> Clock<'a> {
        Clock {
            timing,
            lateness: Histogram::default(),
            behind: Nanos::ZERO,
            start: Nanos::ZERO,
            scale: run.options.scale,
            progress,
            inside_cost: run.graph.cost.inside,
            works: run.graph.has_waits,
            attributes: [None; 3],
            reading: pace::reading_time(),
            stop: &run.options.stop,
            pacer: Pacer::for_this_thread()
                .crowded(run.crowded)
                .spinning_briefly(timing == Timing::Diff && run.graph.has_waits),
            due: Nanos::ZERO,
            seen: Nanos::ZERO,
        }
    }

    /// Waits for the replay's time 0. A thread that begins by waiting for `first` sleeps through it.
    pub fn await_start(&mut self, start: Nanos, first: Option<Dependency>) {
        (self.start, self.due) = (start, start);
        if let Some(dependency) = first {
            self.progress.wait(&[dependency], None, self.stop);
            self.due = self.due.max(now());
        }
        self.seen = self.pacer.wait_until(self.start, self.stop);
    }

    /// Waits until `time` after the start, for `node`.
    #[inline]
    pub fn start_at(&mut self, time: Nanos, node: &Node) {
        self.due = self.start + pace::scaled(time, self.scale);
        let ready = self.seen.max(self.due);
        self.seen = self.pacer.wait_until(self.due, self.stop);
        self.behind += self.seen - ready;
        self.note_lateness(node);
    }

    #[inline]
    fn note_lateness(&mut self, node: &Node) {
        if node.kind.is_traced() {
            self.lateness.add(self.seen - self.due);
        }
    }

    /// Spends the think time before `node`.
    #[inline]
    pub fn think(&mut self, time: Nanos, node: &Node) {
        self.due += pace::scaled(time, self.scale);
        if self.works {
            self.work();
        } else {
            self.seen = self.pacer.wait_until(self.due, self.stop);
        }
        self.note_lateness(node);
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

    /// Waits for any of some dependencies.
    pub fn block(&mut self, points: &[Dependency]) {
        let is_reached = || points.iter().any(|&point| self.progress.has(point));
        if is_reached() {
            return;
        }
        if self.timing != Timing::Diff {
            // Most waits are for a single short call, and a sleep costs many of those.
            let until = now() + Nanos(3_000);
            while !is_reached() && now() < until {}
            self.progress.wait(points, None, self.stop);
            self.seen = now();
            return;
        }
        // Having been on time would have gained nothing here.
        self.behind += self.seen - self.due;
        self.due = self.seen;
        let (from, used) = (self.seen, pace::cpu_time());
        self.progress.wait(points, None, self.stop);
        self.discount(from, used);
    }

    /// Posts a dependency, and wakes those who wait for it.
    #[inline]
    pub fn post(&mut self, dependency: Dependency) {
        if self.progress.post(dependency) {
            let before = (self.timing == Timing::Diff).then(|| (now(), pace::cpu_time()));
            self.progress.wake(dependency);
            if let Some((from, used)) = before {
                self.discount(from, used);
            }
        }
    }

    /// Sleeps for `length`, or until one of `interrupts` is posted.
    pub fn sleep(&mut self, length: Nanos, interrupts: &[Dependency]) {
        self.due += pace::scaled(length, self.scale);
        if interrupts.is_empty() {
            self.seen = self.pacer.wait_until(self.due, self.stop);
        } else {
            self.progress.wait(interrupts, Some(self.due), self.stop);
            self.seen = now();
            self.due = self.due.min(self.seen);
        }
    }

    /// The time since the start that the thread has come to.
    pub fn elapsed(&self) -> Nanos {
        (if self.timing == Timing::Diff { self.due } else { now() }) - self.start
    }

    /// Sleeps until `time` after the start, unless the thread is past that.
    pub fn sleep_until(&mut self, time: Nanos) {
        if time > self.elapsed() {
            self.due = self.start + time;
            self.sleep(Nanos::ZERO, &[]);
        }
    }

    /// Counts the time that `calls` take as the storage's, and sleeps if that is less than `least`.
    pub fn spend(&mut self, least: Nanos, calls: impl FnOnce()) {
        let started = now();
        calls();
        let took = (now() - started).max(least);
        self.due += took;
        self.seen = self.pacer.wait_until(started + took, self.stop);
    }

    /// Lets a change of attributes that is not made take the median of the thread's last three, or
    /// before there are three, as long as `recorded`.
    pub fn imitate(&mut self, recorded: Nanos) {
        let mut times = self.attributes;
        times.sort();
        self.due += match times {
            // The recorder's part of it was taken out of the gap, as for any skipped call.
            [Some(_), Some(median), _] => median + self.inside_cost,
            _ => recorded,
        };
        self.seen = self.pacer.wait_until(self.due, self.stop);
    }

    /// Notes that the node that was just reached is about to be made.
    #[inline]
    pub fn call_starts(&mut self, call: &Call) {
        // Other nodes spend their time elsewhere too: in a ring, or on a page.
        let is_calls = match call.op {
            Op::File { op, .. } => !matches!(op, FileOp::Map { .. } | FileOp::Reopen { .. }),
            Op::Path { .. } => true,
            Op::Mapping { .. } | Op::Ring { .. } => false,
        };
        if is_calls && !call.via_ring {
            stopwatch::arm();
        } else {
            self.seen = now();
        }
    }

    /// Notes the end of that node, and gives its start and its duration.
    #[inline]
    pub fn call_ended(&mut self, call: &Call) -> (Nanos, Nanos) {
        let started;
        (started, self.seen) = stopwatch::take().unwrap_or_else(|| (self.seen, now()));
        let took = self.seen - started;
        if call.timed {
            self.due += took - self.reading;
            if matches!(call.sys.action(), Action::Chmod | Action::Utimes)
                && !call.recorded.failed()
            {
                self.attributes = [Some(took), self.attributes[0], self.attributes[1]];
            }
        }
        (started, took)
    }

    /// Gives the time at which the thread ends.
    pub fn finish(&mut self) -> Nanos {
        let end = now();
        if self.timing == Timing::Diff {
            self.behind += end - self.due;
        }
        end
    }
}
