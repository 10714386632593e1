//! Records to events.

use super::aio::Aio;
use super::causes::Causes;
use super::files::Described;
use super::pieces::Stash;
use super::plan::Row;
use super::records::{self, *};
use super::running::Running;
use super::uring::Urings;
use super::{arguments, faults};
use crate::convention::{number, until_zero};
use crate::snapshot;
use bytemuck::Pod;
use foldhash::HashMap;
use iotape_model::constants::{O_CLOEXEC, S_IFIFO};
use iotape_model::{
    Action, BlindSpot, Call, Descriptor, Event, EventKind, Fd, Field, Fields, Nanos, Outcome, Pid,
    Sys, Tid, Wait,
};
use std::collections::VecDeque;

const MSG_CMSG_CLOEXEC: u32 = 0x4000_0000;

impl Head {
    /// Whether `detail` has this bit.
    #[inline]
    pub fn has(&self, bit: u32) -> bool {
        u32::from(self.detail) & bit != 0
    }
}

/// A record as its struct; what was not sent of it is zero.
#[inline]
pub fn read<T: Pod>(bytes: &[u8]) -> T {
    // A copy of a fixed size takes no call.
    if let Some(whole) = bytes.get(..size_of::<T>()) {
        return bytemuck::pod_read_unaligned(whole);
    }
    let mut record = T::zeroed();
    bytemuck::bytes_of_mut(&mut record)[..bytes.len()].copy_from_slice(bytes);
    record
}

/// Events that are ready.
pub struct Queue {
    zero: Nanos,
    pub events: VecDeque<Event>,
}

impl Queue {
    pub fn push(&mut self, head: &Head, kind: EventKind) {
        let time = Nanos(head.time) - self.zero;
        self.events.push_back(Event { time, tid: Tid(head.tid), pid: Some(Pid(head.pid)), kind });
    }
}

pub struct Decoder {
    rows: Vec<Option<Row>>,
    stash: Stash,
    aio: Aio,
    urings: Urings,
    /// Whether io_uring requests go unseen, and the trace does not say so yet.
    pub owes_blind_spot: bool,
    /// A child's id, by its parent's process and the id that the parent knows, where they differ.
    outer_ids: HashMap<(u32, i64), u32>,
    pub running: Running,
    pub causes: Causes,
    pub queue: Queue,
    /// The latest call. Most events are calls, and this one is filled in place for each.
    pub call: Event,
    /// Whether any event was lost, so that a result without a request may be for a lost one.
    pub has_lost: bool,
    /// Whether a fault has shown that the target keeps data in a mapping.
    pub maps_data: bool,
}

impl Decoder {
    pub fn new(rows: Vec<Option<Row>>, zero: Nanos, sees_rings: bool) -> Decoder {
        let kind = EventKind::Call(Call::new(Sys::Other));
        Decoder {
            rows,
            stash: Stash::default(),
            aio: Aio::default(),
            urings: Urings::default(),
            owes_blind_spot: !sees_rings,
            outer_ids: HashMap::default(),
            running: Running::default(),
            causes: Causes::default(),
            queue: Queue { zero, events: VecDeque::new() },
            call: Event { time: zero, tid: Tid(0), pid: None, kind },
            has_lost: false,
            maps_data: false,
        }
    }

    /// True if the record's event is now in `self.call`; any others are in the queue.
    #[inline]
    pub fn decode(&mut self, bytes: &[u8]) -> bool {
        let head: Head = read(bytes);
        match u32::from(head.kind) {
            RECORD_CALL => return self.decode_call(&read(bytes)),
            RECORD_PIECE => self.stash.add(&head, &bytes[size_of::<Head>()..]),
            _ => self.decode_other(&head, bytes),
        }
        false
    }

    #[inline]
    fn decode_call(&mut self, record: &records::Call) -> bool {
        let head = &record.head;
        let (Some(row), EventKind::Call(call)) =
            (&self.rows[usize::from(head.small)], &mut self.call.kind)
        else {
            return false;
        };
        arguments::decode(row, record, self.stash.of(head, record.start), call);
        self.call.time = Nanos(head.time) - self.queue.zero;
        (self.call.tid, self.call.pid) = (Tid(head.tid), Some(Pid(head.pid)));
        match call.action() {
            Action::Clone | Action::Wait => translate_child(&mut self.outer_ids, head.pid, call),
            Action::AsyncSetup | Action::AsyncControl | Action::AsyncEnter => {
                self.after_async_call(record)
            }
            _ => {}
        }
        if !self.queue.events.is_empty() {
            self.queue.events.push_back(self.call.clone());
        }
        self.queue.events.is_empty()
    }

    fn after_async_call(&mut self, record: &records::Call) {
        let (head, queue) = (&record.head, &mut self.queue);
        let EventKind::Call(call) = &mut self.call.kind else { return };
        if let Some(address) = self.stash.of(head, record.start).get(PIECE_RING) {
            call.set(
                Field::Ring,
                self.urings.id(number(address, 0, 8), call.sys == Sys::IoUringSetup),
            );
            if std::mem::take(&mut self.owes_blind_spot) {
                queue.push(head, EventKind::Blind(BlindSpot::Uring));
            }
        }
        match call.sys {
            Sys::IoSubmit => {
                self.aio.accept(head.tid, record.result, &mut |head, kind| queue.push(head, kind))
            }
            Sys::IoDestroy if self.aio.destroy(head.pid, record.registers[0]) && !self.has_lost => {
                queue.push(head, EventKind::Blind(BlindSpot::Aio));
            }
            _ => {}
        }
    }

    fn decode_other(&mut self, head: &Head, bytes: &[u8]) {
        let kind = match u32::from(head.kind) {
            RECORD_WAIT => {
                let records::Wait { duration, runnable, object, .. } = read(bytes);
                let (duration, runnable) = (Nanos(duration), Nanos(runnable));
                let waker = (head.number != 0).then_some(Tid(head.number));
                Some(EventKind::Wait(Wait {
                    duration,
                    runnable,
                    waker,
                    uninterruptible: head.detail != 0,
                    object: (object != 0).then_some(object),
                    ..Wait::default()
                }))
            }
            RECORD_KERNEL_WAIT => self.causes.decode(bytes).map(EventKind::KernelWait),
            RECORD_PENDING => {
                self.causes.has_pending = true;
                self.pending(&read(bytes))
            }
            RECORD_SPAWN => self.spawn(&read(bytes)),
            RECORD_SUPERSEDED => {
                self.stash.rename(head.number, head.tid);
                Some(EventKind::Superseded { former: Tid(head.number) })
            }
            RECORD_EXIT => Some(self.exit(head)),
            RECORD_NAME => Some(EventKind::Name(until_zero(&read::<Name>(bytes).text).into())),
            RECORD_ATTACHED => {
                let meet = match u32::from(head.detail) {
                    ATTACHED_DESCRIBED => Running::meet_process,
                    ATTACHED_SIBLING => Running::meet_sibling,
                    _ => Running::meet,
                };
                let time = Nanos(head.time) - self.queue.zero;
                self.queue.events.extend(meet(
                    &mut self.running,
                    Tid(head.tid),
                    Pid(head.pid),
                    time,
                ));
                None
            }
            RECORD_CGROUP => self.running.cgroup(Pid(head.pid), head.number, head.detail != 0),
            RECORD_FOREIGN => Some(EventKind::Blind(BlindSpot::ForeignCalls)),
            RECORD_FAULT => {
                self.maps_data |= head.has(FAULT_ON_DATA);
                Some(EventKind::Fault(faults::fault(&read(bytes))))
            }
            RECORD_URING_SUBMIT => {
                self.urings.submit(&read(bytes), self.stash.of(head, head.time), &mut self.queue);
                None
            }
            RECORD_URING_COMPLETE => {
                let is_known = self.urings.complete(&read(bytes), &mut self.queue);
                (!is_known && self.has_lost).then_some(EventKind::Lost(1))
            }
            RECORD_FILE => {
                Described::read(&bytes[size_of::<Head>()..]).and_then(|file| self.file(head, &file))
            }
            RECORD_AIO_SUBMIT => {
                self.aio.offer(read(bytes));
                None
            }
            RECORD_AIO_COMPLETE => {
                let queue = &mut self.queue;
                let is_known =
                    self.aio.complete(&read(bytes), &mut |head, kind| queue.push(head, kind));
                (!is_known && self.has_lost).then_some(EventKind::Lost(1))
            }
            _ => None,
        };
        if let Some(kind) = kind {
            self.queue.push(head, kind);
        }
    }

    fn pending(&self, record: &records::Call) -> Option<EventKind> {
        let row = self.rows[usize::from(record.head.small)].as_ref()?;
        let mut call = Call::new(row.sys);
        arguments::decode(row, record, self.stash.of(&record.head, record.start), &mut call);
        if call.action() == Action::Open && snapshot::awaits_other_end(Tid(record.head.tid)) {
            call.set(Field::FileMode, S_IFIFO);
        }
        Some(EventKind::Pending(call))
    }

    fn spawn(&mut self, record: &Spawn) -> Option<EventKind> {
        let child = record.head.number;
        if record.inner_id != u64::from(child) {
            self.outer_ids.insert((record.head.pid, record.inner_id as i64), child);
        }
        let is_news = self.running.is_news(Tid(child));
        is_news.then_some(EventKind::Spawn { child: Tid(child), flags: record.flags as i64 })
    }

    fn exit(&mut self, head: &Head) -> EventKind {
        self.stash.forget(head.tid);
        self.aio.forget(head.tid);
        self.running.exited(Tid(head.tid));
        if head.tid == head.pid {
            self.outer_ids.retain(|&(parent, _), _| parent != head.pid);
        }
        EventKind::Exit { status: Some(head.number as i32) }
    }

    fn file(&mut self, head: &Head, described: &Described) -> Option<EventKind> {
        let (fd, path) = (Fd(described.file.place as i32), described.path());
        let mut open =
            Descriptor { fd, ring: None, path, same_as: None, attributes: Fields::default() };
        described.put_attributes(&mut open.attributes);
        let mut flags = open.attributes.get(Field::OpenFlags)? & !O_CLOEXEC;
        match u32::from(head.detail) {
            FILE_MAPPED => return faults::mapping(head, described).map(EventKind::Mapping),
            FILE_DIRECTORY | FILE_BROUGHT if !self.running.is_news(Tid(head.tid)) => return None,
            FILE_DIRECTORY => return open.path.map(EventKind::Directory),
            FILE_BROUGHT => {
                open.same_as = self.running.same_as(Pid(head.pid), described.file.owner, fd);
                flags |= if head.number != 0 { O_CLOEXEC } else { 0 };
            }
            FILE_REGISTERED => {
                open.ring = Some(self.urings.id(described.file.owner, false));
                open.same_as = Some((Tid(head.tid), Fd(head.number as i32)));
            }
            _ if head.number & MSG_CMSG_CLOEXEC != 0 => flags |= O_CLOEXEC,
            _ => {}
        }
        open.attributes.set(Field::OpenFlags, flags);
        Some(EventKind::Descriptor(open))
    }
}

/// A program in a PID namespace of its own knows its children by other ids than the trace does.
fn translate_child(outer_ids: &mut HashMap<(u32, i64), u32>, pid: u32, call: &mut Call) {
    let Some(inner) = call.outcome.value() else { return };
    let Some(&outer) = outer_ids.get(&(pid, inner)) else { return };
    call.outcome = Outcome::Returned(outer.into());
    if call.action() == Action::Wait || call.has_flag(iotape_model::constants::CLONE_THREAD) {
        outer_ids.remove(&(pid, inner));
    }
}
