//! Pairs async submissions with their completions.

use super::descriptors::{FIRST, SECOND};
use super::opens::OpenKey;
use super::{Acted, Files, Sink, Stage, TaskKey};
use crate::limits;
use crate::names::Moment;
use foldhash::HashMap;
use iotape_model::request_flags::{DIRECT_DESCRIPTOR, FIXED_FILE, URING};
use iotape_model::{Action, Call, Completion, Field, Interface, Nanos, Outcome, ProcessId, Tid};
use std::collections::BTreeMap;

struct Request {
    task: TaskKey,
    call: Call,
    start: Nanos,
    /// The open files that its descriptors stood for when it was submitted; it holds them.
    files: [Option<OpenKey>; 2],
}

#[derive(Default)]
pub struct Requests {
    by_serial: HashMap<u64, Request>,
    /// By ring, id and serial. Rings of different processes can have the same number.
    by_id: BTreeMap<(i64, i64, u64), ProcessId>,
    /// Completions of requests that the trace does not show, and the reverse.
    pub strays: u64,
    pub abandoned: u64,
}

impl Requests {
    /// The requests that have not completed, oldest first, with their threads.
    pub fn unfinished(&self) -> Vec<(TaskKey, Call)> {
        let mut requests: Vec<_> = self.by_serial.iter().collect();
        requests.sort_unstable_by_key(|&(serial, _)| serial);
        requests.into_iter().map(|(_, request)| (request.task, request.call.clone())).collect()
    }
}

fn has(call: &Call, flag: i64) -> bool {
    call.get(Field::RequestFlags).is_some_and(|flags| flags & flag != 0)
}

fn interface(call: &Call) -> Interface {
    if has(call, URING) { Interface::Uring } else { Interface::Aio }
}

fn id(call: &Call, serial: u64) -> (i64, i64, u64) {
    (call.get(Field::Ring).unwrap_or(0), call.get(Field::Request).unwrap_or(0), serial)
}

impl Files {
    pub(super) fn submit(&mut self, task: TaskKey, call: &Call, time: Nanos, sink: Sink) {
        if self.requests.by_serial.len() >= limits::REQUESTS {
            self.requests.abandoned += self.requests.by_serial.len() as u64;
            self.abandon_requests(|_| true, time, sink);
        }
        self.begin(task, time, time);
        let serial = self.names.moment.serial;
        let mut acted = Acted::default();
        if has(call, FIXED_FILE) || has(call, DIRECT_DESCRIPTOR) && call.action() == Action::Close {
            acted.first = self.registered(task, call);
            acted.second = self.descriptor(task, call, &SECOND);
        } else {
            self.subjects(task, call, &mut acted);
        }
        let files = [acted.first, acted.second].map(|open| Some(self.opens.hold(open?)));
        self.intend(task, call, &mut acted);
        self.add_to_batch(task, call, &acted);
        if call.action() == Action::Close && !has(call, DIRECT_DESCRIPTOR) {
            // Like any close, it frees its number before it completes.
            self.close(task, call);
        }
        self.blind.submitted(interface(call));
        self.give(Stage::Submit, task, call, interface(call), &acted, sink);
        self.requests.by_id.insert(id(call, serial), self.tasks[task].thread.process);
        self.requests
            .by_serial
            .insert(serial, Request { task, call: call.clone(), start: time, files });
    }

    /// The file in the ring's slot that the request names.
    fn registered(&mut self, task: TaskKey, call: &Call) -> Option<OpenKey> {
        let closes = has(call, DIRECT_DESCRIPTOR) && call.action() == Action::Close;
        let slot = call.get(if closes { Field::NewFd } else { Field::Fd })? as i32;
        let slot = (call.get(Field::Ring)?, slot);
        let known = self.tasks.table(task).registered.get(&slot).copied();
        let inode = call.get(FIRST.inode).map(|inode| inode as u64);
        let fits = |&open: &OpenKey| {
            self.opens[open].file.inode.zip(inode).is_none_or(|((_, known), inode)| known == inode)
        };
        known.filter(fits).or_else(|| {
            // The registration is not in the trace, but the kernel says which file it is.
            let same = |&open: &OpenKey| self.opens[open].file.inode.map(|id| id.1) == inode;
            let own = self.tasks.table(task).held().find(same).filter(|_| inode.is_some());
            let name = call.text(FIRST.fd_path);
            let open = match own {
                Some(open) => self.opens.hold(open),
                None if name.is_some() => self.inherit(None, name, &call.fields),
                None => return None,
            };
            self.tasks.table(task).register(slot, Some(open), &mut self.opens);
            Some(open)
        })
    }

    pub(super) fn complete(&mut self, tid: Tid, completion: &Completion, time: Nanos, sink: Sink) {
        let Completion { ring, request, outcome } = *completion;
        let process = self.tasks.find(tid).map(|task| self.tasks[task].thread.process);
        let mut alike = self.requests.by_id.range((ring, request, 0)..=(ring, request, u64::MAX));
        // A kernel worker or an interrupt can post a completion, so the process may not match.
        let own = alike.clone().find(|&(_, &owner)| Some(owner) == process);
        match own.or_else(|| alike.next()) {
            Some((&(.., serial), _)) => self.finish_request(serial, outcome, time, sink),
            None => self.requests.strays += 1,
        }
    }

    fn finish_request(&mut self, serial: u64, outcome: Outcome, time: Nanos, sink: Sink) {
        let Some(Request { task, mut call, start, files }) =
            self.requests.by_serial.remove(&serial)
        else {
            return;
        };
        self.requests.by_id.remove(&id(&call, serial));
        (call.outcome, call.duration) = (outcome, Some(time - start));
        let thread = self.tasks[task].thread.id;
        self.names.moment = Moment { thread, serial, start, finish: time.max(start) };
        let [first, second] = files;
        let mut acted = Acted { first, second, ..Acted::default() };
        if has(&call, FIXED_FILE) && call.get(Field::Inode).is_none() {
            // An open that it was linked to may have filled the slot since.
            acted.first = self.registered(task, &call).or(first);
        }
        // The size is from the submission, and other requests have completed since.
        let attributes = [Field::Size, Field::Size2].map(|field| (field, call.get(field)));
        attributes.iter().for_each(|&(field, _)| call.fields.remove(field));
        let alone = std::mem::replace(&mut self.names.alone, false);
        if call.action() == Action::Close {
            self.close_registered(task, &call, &mut acted);
        } else {
            self.apply(task, &call, &mut acted);
        }
        self.names.alone = alone;
        self.batches.forget(serial);
        attributes
            .iter()
            .for_each(|&(field, size)| size.into_iter().for_each(|size| call.set(field, size)));
        files.into_iter().flatten().for_each(|open| self.opens.let_go(open));
        self.give(Stage::Done, task, &call, interface(&call), &acted, sink);
    }

    fn close_registered(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        if let (Some(ring), Some(slot)) = (call.get(Field::Ring), call.get(Field::NewFd))
            && has(call, DIRECT_DESCRIPTOR)
            && call.outcome.value().is_some()
        {
            acted.first = self.registered(task, call).or(acted.first);
            self.tasks.table(task).register((ring, slot as i32), None, &mut self.opens);
        }
    }

    /// Puts what a call opened, with its hold, at the descriptor or in the ring's slot.
    pub(super) fn install_result(
        &mut self,
        task: TaskKey,
        call: &Call,
        fd: i64,
        open: OpenKey,
        close_on_exec: bool,
    ) {
        match call.get(Field::Ring).filter(|_| has(call, DIRECT_DESCRIPTOR)) {
            Some(ring) => {
                // Where the ring chooses the slot, it is the result.
                let slot = call.get(Field::NewFd).map(|slot| slot as i32).filter(|&slot| slot >= 0);
                let slot = (ring, slot.unwrap_or(fd as i32));
                self.tasks.table(task).register(slot, Some(open), &mut self.opens);
            }
            None => self.install(task, fd, open, close_on_exec),
        }
    }

    /// Passes the requests of a thread that ends to another of its process, or ends them too.
    pub(super) fn hand_over_requests(
        &mut self,
        task: TaskKey,
        last: bool,
        time: Nanos,
        sink: Sink,
    ) {
        if !self.requests.by_serial.values().any(|request| request.task == task) {
            return;
        }
        match self.sibling(task).filter(|_| !last) {
            Some(heir) => {
                let own =
                    self.requests.by_serial.values_mut().filter(|request| request.task == task);
                own.for_each(|request| request.task = heir);
            }
            None => self.abandon_requests(|owner| owner == task, time, sink),
        }
    }

    /// Gives the requests of the `chosen` threads as finished, with unknown outcomes.
    pub(super) fn abandon_requests(
        &mut self,
        chosen: impl Fn(TaskKey) -> bool,
        time: Nanos,
        sink: Sink,
    ) {
        let requests = self.requests.by_serial.iter().filter(|(_, request)| chosen(request.task));
        let mut serials: Vec<u64> = requests.map(|(&serial, _)| serial).collect();
        serials.sort_unstable();
        for serial in serials {
            self.finish_request(serial, Outcome::Unknown, time, sink);
        }
    }
}
