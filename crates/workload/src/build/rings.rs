//! Linux AIO and io_uring.
//!
//! Requests go to a ring of the same kind, in the same batches. Before a batch, the replay waits
//! until as many requests have completed as had in the recording, so the depth is the same; which
//! ones matters only for syncs and for writes that made a file longer. A ring's nodes are made in
//! their recorded order, whichever threads they belong to.
//!
//! On an io_uring the replay waits only for what the program asked to wait for, and to stay within
//! its [depth](super::depth).
//!
//! A polled ring's requests are taken by a thread of the kernel, while the program most often spins
//! on the completion queue. Their nodes go to the replay thread that last made a call on the ring, and the
//! time until a completion made room for them is the storage's, not the thread's own.

use super::data::{Side, is_queued};
use super::files::file_op;
use super::order::take_turn;
use super::ring_state::{Happened, Key, LINKS, Request, Ring};
use super::skip::admit_failure;
use super::{Builder, Skip};
use crate::EdgeKind::{Data, Descriptor};
use crate::{Call, NodeKind, Op, RingOp, RingWait, Slot, selects_buffer};
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Errno, Field, Interface, Nanos, OpenId, Outcome, ProcessId, Sys, request_flags,
};

/// More than the replayer takes for a node of a batch. It starts that much early on a polled one,
/// so that this work comes out of the thread's think time.
const QUEUEING: Nanos = Nanos::MICROSECOND;

fn key_of(op: &CallOp) -> Key {
    (op.thread.process, op.call.get(Field::Ring).unwrap_or(-1))
}

/// The flags of an io_uring that say who takes its requests, and when its completions are posted.
fn setup_flags(given: i64) -> i64 {
    // A ring that starts disabled belongs to the thread that enables it, which a replay does not do.
    let defers = if given & IORING_SETUP_R_DISABLED == 0 { IORING_SETUP_DEFER_TASKRUN } else { 0 };
    given & (IORING_SETUP_SQPOLL | IORING_SETUP_COOP_TASKRUN | defers)
}

/// A call on a ring that the program did not make.
fn own(ring: Slot, op: RingOp) -> Call<'static> {
    Call::own(Sys::Other, Op::Ring { ring, op })
}

/// The program's own call on a ring if it made one, and when that ended.
fn ring_call(ring: Slot, op: RingOp, traced: Option<&CallOp>) -> (Call<'static>, Nanos) {
    traced.map_or((own(ring, op), Nanos::ZERO), |traced| {
        (Call { sys: traced.call.sys, traced: true, timed: true, ..own(ring, op) }, traced.finish)
    })
}

/// Submits the batch, and waits for the storage.
fn waiting(ring: Slot, wait: RingWait) -> Call<'static> {
    Call { timed: true, ..own(ring, RingOp::Enter { wait: Some(wait), collects: false }) }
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

impl Builder<'_> {
    pub(super) fn submit(&mut self, op: &CallOp) {
        let (key, how) = (key_of(op), op.call.get(Field::RequestFlags).unwrap_or(0));
        let (is_polled, is_linked) = (how & request_flags::SQPOLL != 0, how & LINKS != 0);
        if let Some(ring) = self.rings.0.get(&key).filter(|_| is_polled) {
            self.graph.current = ring.thread;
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
            let slot = ring.slot;
            if self.prelude.is_none() {
                self.end_prelude();
            }
            self.flush(key, own(slot, RingOp::Enter { wait: None, collects: false }), Nanos::ZERO);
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
            self.set_up(key, op.interface == Interface::Uring, 0, flags, None);
        }
        let contents = self.contents.entry(file.file).or_default();
        let awaited = side.is_none_or(|side| {
            contents.reaches(side.size.unwrap_or(0));
            side.writes && contents.would_grow(side.access().bytes.end)
        });
        let [vectors, flags] =
            [Field::Vectors, Field::Flags].map(|field| op.call.get(field).unwrap_or(0));
        let request = side.map_or_else(|| file_op(op), |side| side.op(vectors, flags));
        let ring = self.rings.0.entry(key).or_default();
        ring.flying.insert(op.serial, awaited);
        let mut room = 0;
        if op.interface == Interface::Uring {
            let unreaped = op.call.unsigned(Field::Unreaped).unwrap_or(0);
            room = ring.depth.submit(ring.flying.len(), unreaped);
            ring.freed = ring.depth.freed(room).unwrap_or_default();
        }
        let (event, sys, file) = (self.graph.event, op.call.sys, file.clone());
        ring.backlog.push(Happened::Submitted(Request {
            event,
            sys,
            op: request,
            flags: how,
            file,
            side,
            room,
        }));
        ring.thread = self.graph.current;
        self.needs.depth = self.needs.depth.max(ring.flying.len().max(ring.depth.peak()) as u32);
        Ok(())
    }

    /// Adds the end of an async request.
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
        let how = op.call.get(Field::RequestFlags).unwrap_or(0);
        if let Some(read) = side_of(op).filter(|side| selects_buffer(side.op(0, 0), how)) {
            self.needs.read = self.needs.read.max(read.moved);
            self.graph.selected_bytes.set(op.serial, Some(read.moved));
        }
        let (recorded, awaited) = (op.call.outcome, ring.flying.remove(&op.serial) == Some(true));
        let cannot_recur =
            |errno: Errno| errno == Errno::ECANCELED || admit_failure(op, errno).is_err();
        let lenient = recorded == Outcome::Unknown || recorded.errno().is_some_and(cannot_recur);
        let expect = Call {
            sys: op.call.sys,
            recorded,
            traced: true,
            lenient,
            ..own(ring.slot, RingOp::Expect { awaited })
        };
        if awaited {
            let file = op.write.map(|write| write.file).or(op.first.open);
            ring.awaited.extend(file.map(|file| (file.file, side_of(op))));
        }
        ring.backlog.push(Happened::Completed(self.graph.event, expect, op.finish));
        if is_late || ring.backlog.len() > 1 << 16 {
            self.reap(key, Slot::NONE);
        }
        Ok(())
    }

    /// Adds a call that makes, uses or ends a ring.
    pub(super) fn ring_call(&mut self, op: &CallOp) -> Result<(), Skip> {
        let call = op.call;
        let (index, mut key) = (self.graph.current, key_of(op));
        if call.get(Field::Ring).is_none() {
            let last_used =
                self.rings.keys(|&(process, _), ring| process == key.0 && ring.thread == index);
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
                self.tear_down(key, None);
                let entries = call.get(Field::Count).unwrap_or(0);
                let flags = setup_flags(call.get(Field::Flags).unwrap_or(0));
                self.reach(op.thread, op.start);
                self.set_up(key, call.sys == Sys::IoUringSetup, entries, flags, Some(op));
            }
            Action::AsyncControl if ring.is_some() => {
                self.reach(op.thread, op.start);
                self.tear_down(key, Some(op));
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
                let wait =
                    RingWait { spare: spare.unwrap_or(0).max(0) as usize, ..RingWait::default() };
                let collects = least.is_some() && call.has_flag(IORING_ENTER_GETEVENTS);
                let enter = RingOp::Enter { wait: waits.then_some(wait), collects };
                let (enter, finish) =
                    ring_call(ring.map_or(Slot::NONE, |ring| ring.slot), enter, Some(op));
                self.reach(op.thread, op.start);
                self.flush(key, enter, finish);
            }
        }
        self.graph.resume_at(op.finish);
        Ok(())
    }

    fn set_up(&mut self, key: Key, uring: bool, entries: i64, flags: i64, op: Option<&CallOp>) {
        let slot = self.slots.take_descriptor(&mut self.graph);
        let (last, thread) = (self.graph.next_node(), self.graph.current);
        let issuer = (flags & IORING_SETUP_DEFER_TASKRUN != 0).then_some(thread);
        self.rings.0.insert(key, Ring { slot, last, thread, issuer, ..Ring::default() });
        let (call, finish) = ring_call(slot, RingOp::SetUp { uring, entries, flags }, op);
        self.graph.call(call, finish);
    }

    fn tear_down(&mut self, key: Key, op: Option<&CallOp>) {
        self.reap(key, Slot::NONE);
        if let Some(mut ring) = self.rings.0.remove(&key) {
            take_turn(&mut ring.last, Descriptor, &mut self.graph);
            self.slots.give_descriptor(ring.slot, &self.graph);
            let (call, finish) = ring_call(ring.slot, RingOp::TearDown, op);
            self.graph.call(call, finish);
        }
    }

    /// Waits for the completions so far, and for all requests on `file`.
    fn reap(&mut self, key: Key, file: Slot) {
        if let Some(ring) = self.rings.0.get(&key)
            && (file != Slot::NONE || ring.owes || !ring.backlog.is_empty())
        {
            self.flush(
                key,
                waiting(ring.slot, RingWait { file, ..RingWait::default() }),
                Nanos::ZERO,
            );
        }
    }

    /// Gives the backlog its nodes, and ends them with `enter`.
    fn flush(&mut self, key: Key, enter: Call, finish: Nanos) {
        let Some(mut ring) = self.rings.0.remove(&key) else { return };
        let (caller, own_event) = (self.graph.current, self.graph.event);
        self.graph.current = ring.issuer.unwrap_or(caller);
        let (spare, polled, mut batch) = (ring.room(), ring.polled.take(), false);
        let lead = Nanos(QUEUEING.0 * ring.backlog.len() as u64);
        for happened in std::mem::take(&mut ring.backlog) {
            let call = match happened {
                Happened::Completed(event, expect, _) => {
                    (self.graph.event, ring.owes) = (event, true);
                    expect
                }
                Happened::Submitted(request) => {
                    let freed = polled.map_or(Nanos::ZERO, |(taken, _)| ring.freed.min(taken));
                    if ring.owes && !batch {
                        let wait = waiting(
                            ring.slot,
                            RingWait { spare, file: Slot::NONE, spins: polled.is_some() },
                        );
                        self.enter_ring(&mut ring, wait, freed);
                    }
                    if let Some((taken, _)) = polled.filter(|_| !batch) {
                        self.graph.delay_until(freed);
                        self.threads.catch_up(taken - lead, &mut self.graph);
                    }
                    batch = true;
                    self.order_request(&request, ring.slot)
                }
            };
            take_turn(&mut ring.last, Descriptor, &mut self.graph);
            self.graph.call(call, Nanos::ZERO);
        }
        if let Some((taken, _)) = polled.filter(|_| batch) {
            self.threads.catch_up(taken, &mut self.graph);
        }
        self.graph.event = own_event;
        self.enter_ring(
            &mut ring,
            enter,
            if self.graph.current == caller { finish } else { Nanos::ZERO },
        );
        ring.thread = std::mem::replace(&mut self.graph.current, caller);
        if ring.thread != caller {
            self.graph.after(Descriptor, ring.last);
            self.graph.add(NodeKind::Wait { required: false }, Nanos::ZERO, finish);
        }
        self.rings.0.insert(key, ring);
    }

    /// Orders the next node by a request, and gives its call.
    fn order_request(&mut self, request: &Request, ring: Slot) -> Call<'static> {
        self.graph.event = request.event;
        self.ensure_open(&request.file);
        let (file, raced) = match request.side {
            Some(side) if selects_buffer(request.op, request.flags) => {
                self.order(&Side { asked: u64::MAX, moved: u64::MAX, ..side })
            }
            Some(side) => self.use_buffer(&Side { moved: side.asked, ..side }),
            None => (self.use_open(request.file.id), false),
        };
        if let Some(open) = self.opens.get_mut(&request.file.id)
            && !open.rings.contains(&ring)
        {
            open.rings.push(ring);
        }
        let lenient =
            raced || request.op.transfer().is_some_and(|data| data.flags & RWF_NOWAIT != 0);
        let queue = RingOp::Queue { file, request: request.op, flags: request.flags };
        Call { sys: request.sys, lenient, ..own(ring, queue) }
    }

    fn enter_ring(&mut self, ring: &mut Ring, enter: Call, finish: Nanos) {
        take_turn(&mut ring.last, Descriptor, &mut self.graph);
        if let Op::Ring { op: RingOp::Enter { wait: Some(wait), .. }, .. } = enter.op {
            ring.owes = wait.spare > 0;
            for (file, side) in ring.awaited.drain(..) {
                let contents = self.contents.entry(file).or_default();
                contents.whole.uses(Data, &mut self.graph);
                if let Some(side) = side {
                    contents.written(side.access(), &self.graph);
                }
            }
        }
        self.graph.call(enter, finish);
    }

    /// Before a plain call, waits for the completions that its thread had seen or its file needs.
    pub(super) fn settle_rings(&mut self, op: &CallOp) {
        let (index, file) = (self.graph.current, op.first.open.map(|open| open.file));
        let file = op.first.named.map_or(file, |named| named.file);
        let needed = |_: &Key, ring: &Ring| {
            (ring.owes || !ring.backlog.is_empty())
                && (ring.thread == index
                    || ring.awaited.iter().any(|&(awaited, _)| Some(awaited) == file))
        };
        self.rings.keys(needed).into_iter().for_each(|key| self.reap(key, Slot::NONE));
    }

    /// A descriptor must stay open until the kernel has taken its requests.
    pub(super) fn await_requests(&mut self, id: OpenId) {
        let queued = |ring: &Ring| {
            ring.backlog
                .iter()
                .any(|item| matches!(item, Happened::Submitted(request) if request.file.id == id))
        };
        for key in self.rings.keys(|_, ring| queued(ring)) {
            self.reap(key, Slot::NONE);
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
            self.tear_down(key, None);
        }
    }

    pub(super) fn drain_rings(&mut self) {
        for key in self.rings.keys(|_, _| true) {
            self.graph.current = self.rings.0[&key].thread;
            self.reap(key, Slot::NONE);
        }
    }
}
