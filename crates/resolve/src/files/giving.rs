//! Gives a call's operation, with the changes that come before it and the releases that follow.

use super::descriptors::FIRST;
use super::opens::OpenKey;
use super::{Acted, Files, Moved, Sink, TaskKey};
use crate::names::Moment;
use iotape_model::{
    Action, Call, CallOp, ChangeKind, Field, Interface, Nanos, Operation, Subject, Thread, Transfer,
};

#[derive(Clone, Copy)]
pub enum Stage {
    Pending,
    Submit,
    Done,
}

impl Files {
    /// Takes and gives a plain read or write. Most calls are, so this keeps to registers what
    /// other calls pass in an [`Acted`].
    #[inline(always)]
    pub(super) fn push_transfer(
        &mut self,
        task: TaskKey,
        call: &Call,
        open: OpenKey,
        writes: bool,
        sink: &mut impl FnMut(&Operation),
    ) {
        let moved =
            if writes { self.write(open, call, &FIRST) } else { self.read(open, call, &FIRST) };
        if !self.names.changes.is_empty() {
            self.give_changes(task, sink);
        }
        if !self.fetches.is_empty() {
            self.give_fetches(task, self.names.moment.start, sink);
        }
        let transfer = self.transfer_of(call, moved);
        sink(&Operation::Call(&CallOp {
            first: Subject { open: Some(transfer.file), named: None },
            read: (!writes).then_some(transfer),
            write: writes.then_some(transfer),
            ..self.bare(task, call, Interface::Call)
        }));
        self.tidy(task, sink);
    }

    pub(super) fn give(
        &mut self,
        stage: Stage,
        task: TaskKey,
        call: &Call,
        interface: Interface,
        acted: &Acted,
        sink: Sink,
    ) {
        if !self.names.changes.is_empty() {
            self.give_changes(task, sink);
        }
        if !self.fetches.is_empty() {
            self.give_fetches(task, self.names.moment.start, sink);
        }
        if matches!((stage, call.action()), (Stage::Done, Action::Remove | Action::Rename))
            && call.outcome.value().is_some()
        {
            for named in acted.named.iter().chain(&acted.named2) {
                let displaced = self.displace(&named.path);
                self.displaced.extend(displaced);
            }
        }
        let file = |open: Option<OpenKey>| Some(&self.opens[open?].file);
        let op = CallOp {
            first: Subject { open: file(acted.first), named: acted.named.as_ref() },
            second: Subject { open: file(acted.second), named: acted.named2.as_ref() },
            opened: file(acted.opened),
            read: acted.read.map(|moved| self.transfer_of(call, moved)),
            write: acted.write.map(|moved| self.transfer_of(call, moved)),
            ..self.bare(task, call, interface)
        };
        sink(&match stage {
            Stage::Pending => Operation::Pending(&op),
            Stage::Submit => Operation::Submit(&op),
            Stage::Done => Operation::Call(&op),
        });
        self.displaced.clear();
        self.tidy(task, sink);
    }

    /// The operation without its files.
    #[inline(always)]
    fn bare<'a>(&'a self, task: TaskKey, call: &'a Call, interface: Interface) -> CallOp<'a> {
        let Moment { serial, start, finish, .. } = self.names.moment;
        CallOp {
            serial,
            thread: &self.tasks[task].thread,
            call,
            interface,
            start,
            finish,
            first: Subject::default(),
            second: Subject::default(),
            opened: None,
            read: None,
            write: None,
            entries: &self.names.uses,
            raced: self.names.raced,
            displaced: &self.displaced,
        }
    }

    #[inline(always)]
    fn transfer_of(&self, call: &Call, Moved { open, offset, bytes }: Moved) -> Transfer<'_> {
        Transfer { file: &self.opens[open].file, offset, asked: call.unsigned(Field::Count), bytes }
    }

    #[cold]
    pub(super) fn give_changes(&mut self, task: TaskKey, sink: Sink) {
        for mut change in std::mem::take(&mut self.names.changes) {
            if change.kind == ChangeKind::Removed {
                change.displaced = self.displace(&change.path);
            } else if change.entries.is_empty() {
                let writer =
                    self.opens.iter().find(|open| open.writer && open.file.file == change.file);
                let Some(writer) = writer else { continue };
                change.through = Some(writer.file.clone());
            }
            let (thread, time) = (&self.tasks[task].thread, self.names.moment.start);
            sink(&Operation::Outside { thread, time, change: &change });
        }
    }

    /// Drops what was kept for the operation that has just been given.
    #[inline(always)]
    pub(super) fn tidy(&mut self, task: TaskKey, sink: Sink) {
        self.names.uses.clear();
        self.names.raced = false;
        if !self.opens.released.is_empty() {
            self.release(&self.tasks[task].thread.clone(), self.names.moment.finish, sink);
        }
    }

    pub(super) fn release(&mut self, thread: &Thread, time: Nanos, sink: Sink) {
        let mut released = std::mem::take(&mut self.opens.released);
        for key in released.drain(..) {
            let open = self.opens.remove(key);
            if open.file.inherited {
                self.reachable.remove(&(open.file.path.clone(), open.file.id));
            }
            let node = self.names.live(open.node);
            let writers = &mut self.names.nodes[node].writers;
            *writers = writers.saturating_sub(open.writer.into());
            self.names.free_if_nameless(node);
            self.blind.released(&open);
            sink(&Operation::Release { thread, file: &open.file, time });
        }
        self.opens.released = released;
    }
}
