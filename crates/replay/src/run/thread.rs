//! The loop of one replay thread: do what its scheduler says, and judge each call.

use super::Copy;
use super::clock::Clock;
use super::kernel::{Form, Guard, Issuer, News, stopwatch};
use super::repeat::Repeater;
use super::tally::Tally;
use crate::log::ThreadLog;
use crate::{Timing, pace};
use iotape_model::{Nanos, Outcome, Sys};
use iotape_workload::{
    Call, CallClass, Coordinator, Directive, FileOp, MappingOp, Node, NodeKind, NodeReader,
    OUTSIDE, Op, PathOp, RingOp, Scheduler, selects_buffer,
};
use std::io;
use std::sync::atomic::Ordering::Relaxed;

pub struct ReplayThread<'a> {
    copy: &'a Copy<'a>,
    clock: Clock<'a>,
    issuer: Issuer<'a>,
    tally: Tally,
    log: Option<ThreadLog<'a>>,
    times_calls: bool,
    repeater: Repeater,
}

impl<'a> ReplayThread<'a> {
    /// Plays one of the graph's threads on the calling one. `ready` is called once it could start,
    /// and gives the time to start at.
    pub fn play<'g>(
        copy: &'a Copy<'a>,
        shared: &'g Coordinator<'g>,
        index: usize,
        ready: impl FnOnce() -> Nanos,
    ) -> io::Result<Tally> {
        let (run, graph) = (copy.run, copy.run.graph);
        let (scheduler, nodes) =
            (&mut Scheduler::new(shared, index, run.timing), &mut graph.nodes(index));
        let log = run.log.filter(|_| copy.number == 0).map(|log| log.thread(index));
        let buffers = run.memory.buffers(copy.number * graph.threads.len() + index);
        let mut thread = ReplayThread {
            copy,
            clock: Clock::new(run, scheduler.timing, copy.progress),
            issuer: Issuer::new(copy, buffers),
            tally: Tally::default(),
            times_calls: scheduler.timing != Timing::Asap
                || run.options.time_calls
                || log.is_some(),
            log,
            repeater: Repeater::default(),
        };
        if index == OUTSIDE {
            thread.follow(scheduler, nodes, graph.prelude)?;
        }
        let first = nodes.next_node()?.and_then(|first| scheduler.first_wait(&first));
        nodes.put_back();
        thread.clock.await_start(ready(), first);
        let before = scheduler.done;
        thread.follow(scheduler, nodes, u64::MAX)?;
        if !scheduler.is_worker() {
            copy.progress.retire(index);
        }
        let ReplayThread { mut tally, mut clock, log, .. } = thread;
        if scheduler.done > before {
            tally.end = clock.finish();
        }
        (tally.behind, tally.lateness) = (clock.behind, clock.lateness);
        log.map_or(Ok(()), ThreadLog::finish).map(|()| tally)
    }

    /// Obeys the scheduler until it has finished, or `limit` nodes are done.
    fn follow(
        &mut self,
        scheduler: &mut Scheduler,
        nodes: &mut NodeReader,
        limit: u64,
    ) -> io::Result<()> {
        let Copy { progress, run, .. } = *self.copy;
        while scheduler.done < limit
            && scheduler.proceeds(nodes)?
            && let Some(node) = nodes.next_node()?
        {
            loop {
                let directive = scheduler.next(&node, |dependency| progress.has(dependency));
                // A thread that stopped has let its waiters go before their time.
                if run.options.stop.load(Relaxed) || run.failed.load(Relaxed) {
                    progress.release_all();
                    return Ok(());
                }
                match directive {
                    Directive::Think(time) => self.clock.think(time, &node),
                    Directive::Await(dependency) => self.clock.block(&[dependency]),
                    Directive::AwaitEither(points) => self.clock.block(&points),
                    Directive::Release(dependency) => self.clock.post(dependency),
                    Directive::SleepUntil(time) => self.clock.sleep_until(time),
                    Directive::ReadClock => scheduler.set_time(self.clock.elapsed()),
                    Directive::ShareSync => {
                        if let NodeKind::Call { call } = node.kind {
                            *self.tally.shared_syncs.entry(call.sys).or_default() += 1;
                        }
                    }
                    Directive::Repeat => scheduler.repeated().iter().for_each(|it| self.repeat(it)),
                    Directive::StartAt(time) => self.clock.start_at(time, &node),
                    Directive::LookUp(runs, number) => {
                        scheduler.arm(run.graph.conditions(runs, number)?)
                    }
                    Directive::Sleep(length, until) => self.clock.sleep(length, until),
                    Directive::Perform => match &node.kind {
                        NodeKind::Call { call: call @ Call { op: Op::Ring { .. }, .. } } => {
                            self.on_ring(&node, *call)?
                        }
                        NodeKind::Call { call } => self.call(&node, call)?,
                        _ => self.clock.imitate(node.duration),
                    },
                    Directive::Post(dependency) => break self.clock.post(dependency),
                }
            }
        }
        Ok(())
    }

    /// Makes a log's last write or sync once more. On real files it only takes a sync's time.
    #[inline(never)]
    fn repeat(&mut self, node: &Node) {
        let NodeKind::Call { call } = &node.kind else { return };
        let (is_sync, has_root) =
            (node.class() == Some(CallClass::Sync), self.copy.resolution.roots.main.is_some());
        // Without the data of an append, the sync would be quicker than the program's.
        let least = if is_sync { Nanos(self.copy.last_sync.load(Relaxed)) } else { Nanos::ZERO };
        self.clock.spend(least, || {
            if has_root {
                self.repeater.repeat(call, &mut self.issuer);
            }
        });
        self.tally.added_syncs += u64::from(is_sync && has_root);
        self.tally.syncs += u64::from(is_sync && has_root);
    }

    fn on_ring(&mut self, node: &Node, mut call: Call) -> io::Result<()> {
        if let Op::Ring { op: RingOp::Queue { request, flags, .. }, .. } = &mut call.op
            && selects_buffer(*request, *flags)
            && let FileOp::Read { transfer } = request
        {
            transfer.count = self.copy.run.graph.selected_bytes(node.serial)?.unwrap_or(0);
        }
        self.call(node, &call)
    }

    #[inline(always)]
    fn call(&mut self, node: &Node, call: &Call) -> io::Result<()> {
        if self.times_calls {
            self.clock.call_starts(call);
        }
        let outcome = Outcome::from_kernel(match &self.copy.run.guard {
            Some(guard) if call.moves_data() != (true, false) => {
                self.issue_guarded(node, call, guard)
            }
            _ => self.issuer.issue(call, node.serial),
        });
        // A request is judged when it ends.
        let is_made = !matches!(call.op, Op::Ring { op: RingOp::Expect { .. }, .. });
        if self.times_calls && is_made {
            let (started, took) = self.clock.call_ended(call);
            if call.traced {
                self.tally.time(call.sys, took);
            }
            if self.copy.run.notes_durations {
                self.tally.durations.add(node, took);
            }
            if node.class() == Some(CallClass::Sync) {
                // It rises slowly, so that a stall is not repeated.
                let last = self.copy.last_sync.load(Relaxed);
                self.copy
                    .last_sync
                    .store(if last == 0 { took.0 } else { took.0.min(last + last / 8) }, Relaxed);
            }
            if let Some(log) = self.log.as_mut().filter(|_| self.clock.start > Nanos::ZERO) {
                log.add(
                    node,
                    Call { recorded: outcome, ..*call },
                    started - self.clock.start,
                    took,
                )?;
            }
        }
        if call.traced && is_made {
            self.judge(call, node.serial, outcome)?;
        } else if outcome.failed() {
            self.note_failure(call);
        }
        if self.issuer.news.is_empty() { Ok(()) } else { self.take_news(node) }
    }

    #[inline(never)]
    fn issue_guarded(&mut self, node: &Node, call: &Call, guard: &Guard) -> i64 {
        // The guard's lookups spare the call its own, so they count as its time.
        if matches!(call.op, Op::Path { .. }) {
            stopwatch::around(|| ());
        }
        let permit = match guard.before(&self.issuer, call) {
            Ok(permit) => permit,
            Err(result) => return result,
        };
        let result = match permit.form {
            Form::AsPlanned => self.issuer.issue(call, node.serial),
            Form::ReadOnly => self.issuer.issue(&call.read_only(), node.serial),
            Form::Withheld => {
                if call.traced {
                    *self.tally.withheld.entry(call.sys.name()).or_default() += 1;
                }
                call.recorded_result()
            }
        };
        guard.after(permit, &self.issuer, call, result);
        result
    }

    #[inline]
    fn judge(&mut self, call: &Call, serial: u64, outcome: Outcome) -> io::Result<()> {
        self.tally.count(call, outcome);
        if call.accepts(outcome) || !outcome.failed() && self.copy.run.graph.has_raced(serial)? {
            return Ok(());
        }
        let slot = match call.op {
            Op::Path { path, .. } if !path.text.is_empty() => {
                self.tally.mismatch(call, outcome, path.text.to_bytes());
                return Ok(());
            }
            Op::Path { path, .. } => path.base,
            Op::File { file, .. } | Op::Ring { op: RingOp::Queue { file, .. }, .. } => file,
            Op::Mapping { mapping: slot, .. } | Op::Ring { ring: slot, .. } => slot,
        };
        self.tally.mismatch(call, outcome, &self.copy.slots.rest(slot).path);
        Ok(())
    }

    fn note_failure(&mut self, call: &Call) {
        self.tally.trouble(match call.op {
            Op::Mapping { op: MappingOp::Touch { .. }, .. } => {
                "a page of a mapped file could not be touched"
            }
            Op::Path {
                op: PathOp::Arrive { .. } | PathOp::Vanish | PathOp::Truncate { .. },
                ..
            } if call.sys == Sys::Other => "a change from outside the program could not be made",
            _ => return,
        });
    }

    fn take_news(&mut self, node: &Node) -> io::Result<()> {
        let mut all = std::mem::take(&mut self.issuer.news);
        for news in all.drain(..) {
            match news {
                News::Warning(text) => self.tally.trouble(text),
                News::Judged { request, serial, outcome } => {
                    self.judge(&request, serial, outcome)?
                }
                News::Ended { sys, ring, serial, outcome, took } => {
                    if self.times_calls {
                        self.tally.time(sys, took);
                    }
                    if let Some(log) = &mut self.log {
                        let end = Call::own(
                            sys,
                            Op::Ring { ring, op: RingOp::Expect { awaited: false } },
                        );
                        let time = pace::now() - self.clock.start;
                        log.add(
                            &Node { serial, ..*node },
                            Call { recorded: outcome, ..end },
                            time,
                            Nanos::ZERO,
                        )?;
                    }
                }
            }
        }
        self.issuer.news = all;
        Ok(())
    }
}
