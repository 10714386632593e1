//! Linux AIO and io_uring.
//!
//! Requests go to a ring of the same kind, in the same batches. Before a batch, the replay waits
//! until as many requests have completed as had in the recording, so the depth is the same; which
//! ones matters only for syncs and for writes that made a file longer. A ring's steps are made in
//! their recorded order, whichever threads they belong to.
//!
//! On an io_uring the replay waits only for what the program asked to wait for, and to stay within
//! its [depth](super::depth).
//!
//! A polled ring's requests are taken by a thread of the kernel, while the program most often spins
//! on the completion queue. Their steps go to the lane that last made a call on the ring, and the
//! time until a completion made room for them is the storage's, not the thread's own.

use super::Planner;
use super::data::{Side, is_queued};
use super::order::take_turn;
use super::ring_state::{Happened, Key, LINKS, Ring};
use crate::plan::{Op, Step, traits};
use crate::report::Skip;
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Errno, Field, Interface, Nanos, OpenFile, OpenId, Outcome, ProcessId, Sys,
    request_flags,
};

/// More than the replayer takes for a step of a batch. It starts that much early on a polled one,
/// so that this work comes out of the thread's own time.
const QUEUEING: Nanos = Nanos::MICROSECOND;

fn key_of(op: &CallOp) -> Key {
    (op.thread.process, op.call.get(Field::Ring).unwrap_or(-1))
}

/// The flags of an io_uring that say who takes its requests, and when its completions are posted.
fn setup_flags(given: i64) -> i64 {
    // A ring that starts disabled belongs to the thread that enables it, which the plan does not do.
    let defers = if given & IORING_SETUP_R_DISABLED == 0 { IORING_SETUP_DEFER_TASKRUN } else { 0 };
    given & (IORING_SETUP_SQPOLL | IORING_SETUP_COOP_TASKRUN | defers)
}

fn side_of(op: &CallOp) -> Option<Side> {
    let (transfer, writes) =
        op.write.map(|write| (write, true)).or(op.read.map(|read| (read, false)))?;
    let mut side = Side::new(op, &transfer, writes);
    side.given = side.given.or(side.offset.map(|offset| offset as i64));
    if writes {
        side.moved = side.asked;
    }
    Some(side)
}

impl Planner<'_> {
    pub(super) fn submit(&mut self, op: &CallOp) {
        let (key, how) = (key_of(op), op.call.get(Field::RequestFlags).unwrap_or(0));
        let (is_polled, is_linked) = (how & request_flags::SQPOLL != 0, how & LINKS != 0);
        if let Some(ring) = self.rings.0.get(&key).filter(|_| is_polled) {
            self.lanes.current = ring.lane;
        }
        // What is linked behind a request that is not queued must not start before that ends.
        let is_held_back = self.broken_chains.remove(&key);
        if is_held_back || self.queue(op, how).is_err() {
            self.rings.0.get_mut(&key).into_iter().for_each(Ring::end_chain);
            self.broken_chains.extend(is_linked.then_some(key));
        }
        let Some(ring) = self.rings.0.get_mut(&key).filter(|_| is_polled) else { return };
        // A batch is what the polling thread found in the queue when it looked.
        let behind = op.call.unsigned(Field::Behind).unwrap_or(0);
        let (_, left) = ring.polled.get_or_insert((op.start, u64::MAX));
        *left = behind.min(left.saturating_sub(1));
        if *left == 0 && !is_linked {
            if self.prelude.is_none() {
                self.end_prelude();
            }
            self.flush(key, Step::new(Op::Enter, Sys::Other));
        }
    }

    /// Adds a request to its ring's backlog, with the request flags `how`.
    fn queue(&mut self, op: &CallOp, how: i64) -> Result<(), Skip> {
        let file = op.write.or(op.read).map(|transfer| transfer.file).or(op.first.open);
        let file = file.filter(|_| is_queued(op)).ok_or(Skip::Unknown)?;
        if op.write.is_some() { self.admit_write(file) } else { self.admit_open(file) }?;
        let (key, side) = (key_of(op), side_of(op));
        if side.is_none() && op.call.action() != Action::Sync {
            return Err(Skip::Unsupported);
        }
        if !self.rings.0.contains_key(&key) {
            let flags = if how & request_flags::SQPOLL != 0 { IORING_SETUP_SQPOLL } else { 0 };
            let mode = (op.interface == Interface::Uring).into();
            self.set_up(key, Step { flags, mode, ..Step::new(Op::SetUp, Sys::Other) });
        }
        let contents = self.contents.entry(file.file).or_default();
        let awaited = side.is_none_or(|side| {
            contents.reaches(side.size.unwrap_or(0));
            side.writes && contents.would_grow(side.access().bytes.end)
        });
        let step = Step {
            command: op.serial as i64,
            flags: op.call.get(Field::Flags).unwrap_or(0),
            mode: op.call.get(Field::Vectors).unwrap_or(0),
            offset2: how,
            ..Step::new(Op::Queue, op.call.sys)
        };
        let ring = self.rings.0.entry(key).or_default();
        ring.flying.insert(op.serial, awaited);
        let mut room = 0;
        if op.interface == Interface::Uring {
            let unreaped = op.call.unsigned(Field::Unreaped).unwrap_or(0);
            room = ring.depth.submit(ring.flying.len(), unreaped);
            ring.freed = ring.depth.freed(room).unwrap_or_default();
        }
        ring.backlog.push(Happened::Submitted { step, file: file.clone(), side, room });
        ring.lane = self.lanes.current;
        self.needs.depth = self.needs.depth.max(ring.flying.len().max(ring.depth.peak()) as u32);
        Ok(())
    }

    /// Plans the end of an async request.
    pub(super) fn complete(&mut self, op: &CallOp) -> Result<(), Skip> {
        let key = key_of(op);
        let is_late = !self.rings.0.get_mut(&key).is_some_and(|ring| {
            let is_flying = ring.flying.contains_key(&op.serial);
            ring.depth.complete(op.finish, is_flying);
            is_flying
        });
        if is_late {
            // It is of another kind, or linked behind one that is, and is made on its own.
            if op.call.outcome.errno() == Some(Errno::ECANCELED) {
                return Err(Skip::Interrupted);
            }
            self.admit(op)?;
            if !is_queued(op) {
                return self.issue(op);
            }
            self.queue(op, op.call.get(Field::RequestFlags).unwrap_or(0) & !LINKS)?;
        }
        let ring = self.rings.0.entry(key).or_default();
        let mut step = Step {
            command: op.serial as i64,
            traits: traits::COUNTED,
            ..Step::new(Op::Expect, op.call.sys)
        };
        step.expect(op.call.outcome);
        if op.call.action() != Action::Sync {
            step.traits |= traits::EXACT;
        }
        if op.call.outcome == Outcome::Unknown
            || op
                .call
                .outcome
                .errno()
                .is_some_and(|errno| errno == Errno::ECANCELED || errno.is_interruption())
        {
            step.traits |= traits::LENIENT;
        }
        if ring.flying.remove(&op.serial) == Some(true) {
            step.traits |= traits::AWAITED;
            let file = op.write.map(|write| write.file).or(op.first.open);
            ring.awaited.extend(file.map(|file| (file.file, side_of(op))));
        }
        ring.backlog.push(Happened::Completed(step, op.finish));
        if is_late || ring.backlog.len() > 1 << 16 {
            self.reap(key, 0);
        }
        Ok(())
    }

    /// Plans a call that makes, uses or ends a ring.
    pub(super) fn ring_call(&mut self, op: &CallOp) -> Result<(), Skip> {
        let call = op.call;
        let (lane, mut key) = (self.lanes.current, key_of(op));
        if call.get(Field::Ring).is_none() {
            let last_used =
                self.rings.keys(|&(process, _), ring| process == key.0 && ring.lane == lane);
            key = last_used
                .first()
                .copied()
                .filter(|_| call.sys == Sys::IoUringEnter)
                .ok_or(Skip::Anonymous)?;
        }
        if call.outcome.errno().is_some_and(Errno::is_interruption)
            || call.outcome == Outcome::Unknown
        {
            return Err(Skip::Interrupted);
        }
        let ring = self.rings.0.get(&key);
        let idle =
            ring.is_none_or(|ring| ring.backlog.is_empty() && ring.flying.is_empty() && !ring.owes);
        match call.action() {
            _ if call.outcome.failed() || call.sys == Sys::IoUringRegister => {
                return Err(Skip::Unsupported);
            }
            Action::AsyncSetup => {
                self.tear_down(key, Step::new(Op::TearDown, Sys::Other));
                let step = Step {
                    count: call.get(Field::Count).unwrap_or(0),
                    flags: setup_flags(call.get(Field::Flags).unwrap_or(0)),
                    mode: (call.sys == Sys::IoUringSetup).into(),
                    ..self.begin_on_ring(op, Op::SetUp)
                };
                self.set_up(key, step);
            }
            Action::AsyncControl if ring.is_some() => {
                let step = self.begin_on_ring(op, Op::TearDown);
                self.tear_down(key, step);
            }
            // Its requests are on sockets or the like, or the trace cannot show them.
            _ if idle => return Err(Skip::Anonymous),
            _ => {
                let waits = match call.sys {
                    Sys::IoSubmit => false,
                    Sys::IoUringEnter => call.get(Field::Value).is_some_and(|least| least > 0),
                    _ => true,
                };
                let least = call.get(Field::Value).filter(|_| call.sys == Sys::IoUringEnter);
                let spare = ring
                    .zip(least)
                    .map(|(ring, least)| ring.completed_since(op.start).saturating_sub(least));
                let step =
                    Step { count: spare.unwrap_or(0).max(0), ..self.begin_on_ring(op, Op::Enter) };
                let collects = least.is_some() && call.has_flag(IORING_ENTER_GETEVENTS);
                self.flush(key, Step { mode: waits.into(), command: collects.into(), ..step });
            }
        }
        self.lanes.resume_at(op.finish);
        Ok(())
    }

    fn begin_on_ring(&mut self, op: &CallOp, kind: Op) -> Step {
        self.reach(op.thread, op.start);
        Step { traits: traits::COUNTED | traits::TIMED, ..Step::new(kind, op.call.sys) }
    }

    fn set_up(&mut self, key: Key, step: Step) {
        let slot = self.slots.take_descriptor(&mut self.lanes);
        let (last, lane) = (self.lanes.mark(), self.lanes.current);
        let issuer = (step.flags & IORING_SETUP_DEFER_TASKRUN != 0).then_some(lane);
        let ring = Ring { slot, last, lane, issuer, ..Ring::default() };
        self.rings.0.insert(key, ring);
        self.lanes.emit(Step { slot, ..step });
    }

    fn tear_down(&mut self, key: Key, step: Step) {
        self.reap(key, 0);
        if let Some(mut ring) = self.rings.0.remove(&key) {
            take_turn(&mut ring.last, &mut self.lanes);
            self.slots.give_descriptor(ring.slot, &self.lanes);
            self.lanes.emit(Step { slot: ring.slot, ..step });
        }
    }

    /// Waits for the completions so far, and for all requests on the file in `slot`.
    fn reap(&mut self, key: Key, slot: u32) {
        if slot != 0
            || self.rings.0.get(&key).is_some_and(|ring| ring.owes || !ring.backlog.is_empty())
        {
            self.flush(
                key,
                Step { slot, mode: 1, traits: traits::TIMED, ..Step::new(Op::Enter, Sys::Other) },
            );
        }
    }

    /// Gives the backlog its steps, and ends them with `enter`.
    fn flush(&mut self, key: Key, enter: Step) {
        let Some(mut ring) = self.rings.0.remove(&key) else { return };
        let caller = self.lanes.current;
        self.lanes.current = ring.issuer.unwrap_or(caller);
        let (room, polled, mut batch) = (ring.room() as i64, ring.polled.take(), false);
        let lead = Nanos(QUEUEING.0 * ring.backlog.len() as u64);
        for happened in std::mem::take(&mut ring.backlog) {
            let step = match happened {
                Happened::Completed(step, _) => {
                    ring.owes = true;
                    step
                }
                Happened::Submitted { mut step, file, side, .. } => {
                    if ring.owes && !batch {
                        let wait = Step { count: room, ..Step::new(Op::Enter, Sys::Other) };
                        let wait = Step { flags: polled.is_some().into(), ..wait };
                        self.enter_ring(&mut ring, Step { mode: 1, traits: traits::TIMED, ..wait });
                    }
                    if let Some((taken, _)) = polled.filter(|_| !batch) {
                        self.lanes.resume_at(ring.freed.min(taken));
                        self.threads.catch_up(taken - lead, &mut self.lanes);
                    }
                    batch = true;
                    self.order_request(&mut step, ring.slot, &file, side);
                    step
                }
            };
            take_turn(&mut ring.last, &mut self.lanes);
            self.lanes.emit(Step { other: ring.slot.into(), ..step });
        }
        if let Some((taken, _)) = polled.filter(|_| batch) {
            self.threads.catch_up(taken, &mut self.lanes);
        }
        self.enter_ring(&mut ring, enter);
        ring.lane = std::mem::replace(&mut self.lanes.current, caller);
        if ring.lane != caller {
            self.lanes.after(ring.last);
            self.lanes.emit(Step::new(Op::Wait, Sys::Other));
        }
        self.rings.0.insert(key, ring);
    }

    fn order_request(&mut self, step: &mut Step, ring: u32, file: &OpenFile, side: Option<Side>) {
        self.ensure_open(file);
        match side {
            Some(mut side) => {
                side.moved = side.asked;
                self.fill(step, &side);
            }
            None => step.slot = self.use_open(file.id),
        }
        if let Some(open) = self.opens.get_mut(&file.id)
            && !open.rings.contains(&ring)
        {
            open.rings.push(ring);
        }
    }

    fn enter_ring(&mut self, ring: &mut Ring, step: Step) {
        take_turn(&mut ring.last, &mut self.lanes);
        if step.mode == 1 {
            ring.owes = step.count > 0;
            for (file, side) in ring.awaited.drain(..) {
                let contents = self.contents.entry(file).or_default();
                contents.whole.uses(&mut self.lanes);
                if let Some(side) = side {
                    contents.written(side.access(), self.lanes.mark());
                }
            }
        }
        self.lanes.emit(Step { other: ring.slot.into(), ..step });
    }

    /// Before a plain call, waits for the completions that its thread had seen or its file needs.
    pub(super) fn settle_rings(&mut self, op: &CallOp) {
        let (lane, file) = (self.lanes.current, op.first.open.map(|open| open.file));
        let file = op.first.named.map_or(file, |named| named.file);
        let needed = |_: &Key, ring: &Ring| {
            (ring.owes || !ring.backlog.is_empty())
                && (ring.lane == lane
                    || ring.awaited.iter().any(|&(awaited, _)| Some(awaited) == file))
        };
        self.rings.keys(needed).into_iter().for_each(|key| self.reap(key, 0));
    }

    /// A descriptor must stay open until the kernel has taken its requests.
    pub(super) fn await_requests(&mut self, id: OpenId) {
        let queued = |ring: &Ring| {
            ring.backlog
                .iter()
                .any(|item| matches!(item, Happened::Submitted { file, .. } if file.id == id))
        };
        for key in self.rings.keys(|_, ring| queued(ring)) {
            self.reap(key, 0);
        }
        let Some(open) = self.opens.get_mut(&id) else { return };
        let (slot, rings) = (open.slot, std::mem::take(&mut open.rings));
        for key in self.rings.keys(|_, ring| rings.contains(&ring.slot)) {
            self.reap(key, slot);
        }
    }

    pub(super) fn drop_process_rings(&mut self, process: ProcessId) {
        self.broken_chains.retain(|key| key.0 != process);
        for key in self.rings.keys(|key, _| key.0 == process) {
            self.tear_down(key, Step::new(Op::TearDown, Sys::Other));
        }
    }

    pub(super) fn drain_rings(&mut self) {
        for key in self.rings.keys(|_, _| true) {
            self.lanes.current = self.rings.0[&key].lane;
            self.reap(key, 0);
        }
    }
}
