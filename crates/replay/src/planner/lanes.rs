//! Writes steps to lanes, each with its own time and what it waits for.

use super::ticks::Ticks;
use crate::Timing;
use crate::chill::Chill;
use crate::idling::Woken;
use crate::plan::{LanePlan, Mark, Op, Spool, Step, WORLD, traits};
use foldhash::HashMap;
use iotape_model::{Nanos, Sys, Tid, WarmUp};
use std::io;

/// All lanes. Steps go to the current one.
pub struct Lanes {
    pub all: Vec<Lane>,
    pub current: usize,
    pub timing: Timing,
    /// The trace's time at which the replay begins.
    pub begin: Nanos,
    /// How a call that slept had slowed the work after it.
    pub warm_up: Option<WarmUp>,
    /// Until when storage may have slowed the CPUs by leaving them idle.
    idle_until: Nanos,
    pub spool: Spool,
    /// The first failure to write, which ends the planning.
    pub failure: Option<io::Error>,
    after: Vec<Mark>,
    chunk_words: usize,
}

/// A lane that is being planned.
#[derive(Default)]
pub struct Lane {
    pub plan: LanePlan,
    pub steps: u64,
    /// The recorded time that is accounted for.
    pub cursor: Nanos,
    /// The calls skipped since the last step.
    pub skipped: i64,
    /// The own time since the last step, as on a warm CPU.
    work: Nanos,
    /// Since a replayed call slept, unless the thread has waited for something else too.
    pub chill: Option<Chill>,
    pub woken: Woken,
    ticks: Ticks,
    /// The recorded time at which the last step ended.
    idle_from: Nanos,
    /// The steps that are not on disk yet, between which a signal can still go.
    words: Vec<u64>,
    places: Vec<Placed>,
    /// The highest value of each track that the lane has waited for.
    known: HashMap<u16, u64>,
}

/// Where a step is, and the recorded times between which its own time lay.
#[derive(Clone, Copy)]
struct Placed {
    word: usize,
    from: Nanos,
    to: Nanos,
}

impl Lane {
    #[inline]
    fn work_until(&mut self, time: Nanos, idle_until: Nanos) {
        let work = self.woken.without(time - self.cursor, self.cursor, idle_until);
        self.work += Chill::without(&mut self.chill, work);
        self.cursor = self.cursor.max(time);
    }
}

impl Lanes {
    pub fn new(timing: Timing) -> io::Result<Lanes> {
        Ok(Lanes {
            all: vec![Lane::default()],
            current: WORLD,
            timing,
            begin: Nanos::ZERO,
            warm_up: None,
            idle_until: Nanos::ZERO,
            spool: Spool::new()?,
            failure: None,
            after: Vec::new(),
            chunk_words: Spool::chunk_words(1),
        })
    }

    /// Adds a lane, if a mark can name it.
    pub fn add(&mut self, tid: Tid) -> Option<usize> {
        let index = Some(self.all.len()).filter(|&index| index < Mark::LANES)?;
        self.all.push(Lane { plan: LanePlan { tid, ..LanePlan::default() }, ..Lane::default() });
        self.chunk_words = Spool::chunk_words(self.all.len());
        Some(index)
    }

    #[inline]
    pub fn lane(&mut self) -> &mut Lane {
        &mut self.all[self.current]
    }

    /// The mark of the next step.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark::step(self.current, self.all[self.current].steps + 1)
    }

    /// Makes the next step wait for `mark`.
    #[inline]
    pub fn after(&mut self, mark: Mark) {
        if mark.lane() != self.current && mark.value() != 0 {
            self.after.push(mark);
        }
    }

    /// Counts the recorded time up to `time` as the thread's own.
    #[inline]
    pub fn work_until(&mut self, time: Nanos) {
        self.all[self.current].work_until(time, self.idle_until);
    }

    /// Leaves out the recorded time up to `time`, which was the recorder's or another thread's.
    pub fn pass_over(&mut self, time: Nanos) {
        let lane = self.lane();
        lane.cursor = lane.cursor.max(time);
    }

    /// Notes that the thread slept in a call that is replayed, last until `woken`.
    pub fn cool(&mut self, sleep: Nanos, woken: Nanos, moved: bool) {
        self.idle_until = self.idle_until.max(woken + sleep);
        self.lane().chill = self.warm_up.map(|work| Chill::after(work, sleep, moved));
    }

    /// Leaves out the recorded time up to `time`, which the last step stands for.
    #[inline]
    pub fn resume_at(&mut self, time: Nanos) {
        let lane = self.lane();
        lane.cursor = lane.cursor.max(time);
        lane.idle_from = lane.cursor;
    }

    /// Adds a step that has no texts.
    pub fn emit(&mut self, step: Step) {
        self.emit_with(step, [&[], &[]]);
    }

    /// Adds a step, after the own time so far.
    #[inline(always)]
    pub fn emit_with(&mut self, mut step: Step, texts: [&[u8]; 2]) {
        if !self.after.is_empty() {
            self.keep_new_marks();
        }
        let lane = &mut self.all[self.current];
        let passes_time = matches!(step.op, Op::Wait | Op::Sleep);
        match self.timing {
            _ if self.current == WORLD => {}
            Timing::Diff => (step.time, step.skipped) = (signed(lane.work), lane.skipped),
            Timing::Exact if passes_time && !step.has(traits::AWAITED) => {}
            Timing::Exact => step.time = signed(lane.cursor - self.begin + Nanos(1)),
            Timing::Asap => {}
        }
        lane.places.push(Placed { word: lane.words.len(), from: lane.idle_from, to: lane.cursor });
        step.encode(&self.after, texts, &mut lane.words);
        self.after.clear();
        (lane.work, lane.skipped, lane.idle_from) = (Nanos::ZERO, 0, lane.cursor);
        lane.steps += 1;
        if !passes_time || step.has(traits::AWAITED) {
            lane.plan.needed = lane.steps;
        }
        if lane.words.len() >= self.chunk_words {
            self.flush(self.current);
        }
    }

    /// Drops the marks that the lane has waited for before. None may point past the steps that
    /// are planned: that is what rules out a deadlock.
    fn keep_new_marks(&mut self) {
        self.after.sort_unstable_by(|a, b| b.cmp(a));
        self.after.dedup_by_key(|mark| mark.track());
        for mark in self.after.iter_mut().filter(|mark| !mark.is_signal()) {
            *mark = Mark::step(mark.lane(), mark.value().min(self.all[mark.lane()].steps));
            let awaited = &mut self.all[mark.lane()].plan;
            awaited.needed = awaited.needed.max(mark.value());
        }
        let known = &mut self.all[self.current].known;
        if known.len() > 256 {
            known.clear();
        }
        self.after.retain(|mark| {
            let highest = known.entry(mark.track()).or_default();
            std::mem::replace(highest, mark.value().max(*highest)) < mark.value()
        });
        let Lane { steps, cursor, .. } = self.all[self.current];
        for &mark in &self.after {
            let Lane { ticks, plan, .. } = &mut self.all[mark.lane()];
            ticks.need(mark, Mark::step(self.current, steps), cursor, &mut plan.shortcuts);
        }
    }

    /// Notes that the last step was a timeout, or the wake-up that ends a run of them.
    pub fn tick(&mut self, timed_out: bool) {
        let lane = self.lane();
        lane.ticks.add(lane.steps, lane.cursor, timed_out, &mut lane.plan.shortcuts);
    }

    /// Makes `lane` give a signal at the point where its thread was at `time`, which can be
    /// before its last steps: a wake-up is reported only once the woken thread runs.
    pub fn signal(&mut self, index: usize, time: Nanos) -> Mark {
        let mark = Mark::signal_at(index, time);
        let lane = &mut self.all[index];
        lane.plan.signals = lane.plan.signals.max(mark.value());
        lane.work_until(time, self.idle_until);

        let place = lane.places.partition_point(|placed| placed.to < time);
        let (word, from, work) = match lane.places.get_mut(place) {
            Some(next) => {
                let work = Step::encoded_time(&mut lane.words[next.word..]);
                let work = work.filter(|_| self.timing == Timing::Diff);
                let from = next.from;
                (next.word, from, work.map_or(0, |work| split(work, &mut next.from, time, next.to)))
            }
            None => {
                let from = lane.idle_from;
                let work = split(&mut lane.work.0, &mut lane.idle_from, time, lane.cursor);
                (lane.words.len(), from, work)
            }
        };
        let mut step = Step { count: mark.value() as i64, ..Step::new(Op::Signal, Sys::Other) };
        if self.timing == Timing::Diff {
            step.time = signed(Nanos(work));
        }
        let end = lane.words.len();
        step.encode(&[], [&[], &[]], &mut lane.words);
        let length = lane.words.len() - end;
        lane.words[word..].rotate_right(length);
        lane.places[place..].iter_mut().for_each(|placed| placed.word += length);
        lane.places.insert(place, Placed { word, from, to: time });
        if lane.words.len() >= 2 * self.chunk_words {
            self.flush(index);
        }
        mark
    }

    /// Writes out what a lane holds.
    pub fn flush(&mut self, index: usize) {
        let lane = &mut self.all[index];
        lane.places.clear();
        if let Err(error) = self.spool.append(&mut lane.words, &mut lane.plan.chunks) {
            self.failure.get_or_insert(error);
        }
    }
}

/// Takes from `work`, which is spread between `from` and `to`, the part before `time`.
fn split(work: &mut u64, from: &mut Nanos, time: Nanos, to: Nanos) -> u64 {
    let share = u128::from((time.min(to) - *from).0) * u128::from(*work);
    let part = (share / u128::from((to - *from).0.max(1))) as u64;
    *work -= part;
    *from = time.max(*from);
    part
}

#[inline]
pub fn signed(time: Nanos) -> i64 {
    time.0.min(i64::MAX as u64) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_after_a_sleep_on_storage_is_planned_at_full_speed() {
        let mut lanes = Lanes::new(Timing::Diff).unwrap();
        lanes.current = lanes.add(Tid(1)).unwrap();
        lanes.cool(Nanos(400), Nanos(400), false);
        lanes.resume_at(Nanos(400));
        lanes.lane().woken = Woken { at: Nanos(400), slowdown: 100 };
        lanes.work_until(Nanos(1000));
        assert_eq!(lanes.lane().work, Nanos(400));
    }

    #[test]
    fn a_late_signal_goes_into_the_gap_where_it_was_given() {
        let mut lanes = Lanes::new(Timing::Diff).unwrap();
        lanes.current = lanes.add(Tid(1)).unwrap();
        for (start, finish) in [(1000, 1100), (2100, 2200)] {
            lanes.work_until(Nanos(start));
            lanes.emit(Step::new(Op::Read, Sys::Read));
            lanes.resume_at(Nanos(finish));
        }
        lanes.signal(1, Nanos(1350));
        lanes.signal(1, Nanos(2500));
        lanes.flush(1);
        let mut reader = lanes.spool.read(&lanes.all[1].plan.chunks).unwrap();
        let mut steps = Vec::new();
        while let Some(loaded) = reader.next().unwrap() {
            steps.push((loaded.step.op, loaded.step.time));
        }
        assert_eq!(
            steps,
            [(Op::Read, 1000), (Op::Signal, 250), (Op::Read, 750), (Op::Signal, 300)]
        );
    }
}
