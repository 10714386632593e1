//! A replay as a trace: the calls that were really made, with the paths that they had in the root.
//!
//! Each replay thread logs its calls as nodes, with their new times and outcomes. Afterwards the
//! logs are merged into events of one process, in which a slot is a descriptor.

use crate::ReplayError;
use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{
    Action, Arg, Completion, Descriptor, Event, EventKind, Fault, Fd, Field, Fields, Header,
    Layers, Nanos, Origin, Outcome, Pid, SourceError, Sys, Text, Tid, request_flags,
};
use iotape_workload::{
    Call, Edges, FileOp, Graph, MappingOp, Node, NodeKind, NodeList, NodeReader, NodeWriter, Op,
    PathOp, RingOp, Slot, Spool,
};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::OnceLock;

/// The calls that a replay made.
pub struct Logged {
    spool: Spool,
    threads: Vec<(Tid, OnceLock<NodeList>)>,
    faults: bool,
}

/// One thread's log, while it runs.
pub struct ThreadLog<'a> {
    log: &'a Logged,
    index: usize,
    writer: NodeWriter,
}

impl ThreadLog<'_> {
    pub fn add(
        &mut self,
        node: &Node,
        call: Call,
        start: Nanos,
        duration: Nanos,
    ) -> io::Result<()> {
        let (kind, edges) = (NodeKind::Call { call }, Edges::default());
        self.writer.push(&Node { start, duration, kind, edges, ..*node });
        if self.writer.is_full(self.log.threads.len()) {
            self.writer.flush(&self.log.spool)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        let list = self.writer.flush(&self.log.spool)?;
        self.log.threads[self.index].1.get_or_init(|| list);
        Ok(())
    }
}

impl Logged {
    pub(crate) fn new(graph: &Graph) -> io::Result<Logged> {
        let mut taken = HashSet::default();
        // A replay thread keeps its first traced thread's id where it can; made-up ids lie above
        // any real one.
        let threads = graph.threads.iter().zip(1 << 23..).map(|(thread, spare)| {
            let keeps = (1..1 << 23).contains(&thread.tid.0) && taken.insert(thread.tid);
            (if keeps { thread.tid } else { Tid(spare) }, OnceLock::new())
        });
        Ok(Logged {
            spool: Spool::new()?,
            threads: threads.collect(),
            faults: graph.summary.faults > 0,
        })
    }

    pub(crate) fn thread(&self, index: usize) -> ThreadLog<'_> {
        ThreadLog { log: self, index, writer: NodeWriter::default() }
    }

    /// The header of the replay's trace, given that of the recording.
    pub fn header(&self, recorded: &Header) -> Header {
        let system = rustix::system::uname();
        Header {
            origin: Origin::Replay,
            host: Some(system.nodename().to_bytes().into()),
            kernel: Some(system.release().to_bytes().into()),
            architecture: Some(system.machine().to_bytes().into()),
            command: recorded.shareable_command(),
            with_arguments: recorded.with_arguments,
            cwd: Some(recorded.cwd.clone().unwrap_or_else(|| "/".into())),
            umask: Some(0),
            layers: Layers { faults: self.faults, ..Layers::default() },
            ..Header::default()
        }
    }

    /// Gives `each` the events, in finish order.
    pub fn events(
        &self,
        each: &mut dyn FnMut(&Event) -> Result<(), SourceError>,
    ) -> Result<(), ReplayError> {
        let lists = self.threads.iter().map(|(_, list)| list.get().copied().unwrap_or_default());
        let mut readers = Vec::from_iter(lists.map(|list| self.spool.read(list)));
        let (mut next, mut active) = (BinaryHeap::new(), Vec::new());
        for (index, reader) in readers.iter_mut().enumerate() {
            if let Some(time) = next_finish(reader)? {
                next.push(Reverse((time, index)));
                active.push(self.threads[index].0);
            }
        }
        let Some((&leader, others)) = active.split_first() else { return Ok(()) };
        let mut give = |time, tid, kind| {
            each(&Event { time, tid, pid: Some(Pid(leader.0)), kind }).map_err(ReplayError::Trace)
        };
        for &child in others {
            give(
                Nanos::ZERO,
                leader,
                EventKind::Spawn { child, flags: CLONE_VM | CLONE_FILES | CLONE_THREAD },
            )?;
        }
        let mut decoder = Decoder::default();
        while let Some(Reverse((time, index))) = next.pop() {
            let (tid, reader) = (self.threads[index].0, &mut readers[index]);
            if let Some(node @ Node { kind: NodeKind::Call { call }, .. }) =
                reader.next_node().map_err(ReplayError::spool)?
            {
                let events = [duplicate_before(&call, tid), decoder.event(&node, &call)];
                events.into_iter().flatten().try_for_each(|kind| give(time, tid, kind))?;
            }
            next.extend(next_finish(reader)?.map(|time| Reverse((time, index))));
        }
        Ok(())
    }
}

fn next_finish(reader: &mut NodeReader) -> Result<Option<Nanos>, ReplayError> {
    let time =
        reader.next_node().map_err(ReplayError::spool)?.map(|node| node.start + node.duration);
    reader.put_back();
    Ok(time)
}

fn fd(slot: Slot) -> i64 {
    if slot == Slot::NONE { AT_FDCWD } else { i64::from(slot.0) + 2 }
}

/// The number of a slot's duplicate, or of a file that was opened into no slot.
fn spare(slot: Slot) -> i64 {
    i64::from(slot.0) + (1 << 24)
}

/// The duplicate that a call is about to close.
fn duplicate_before(call: &Call, tid: Tid) -> Option<EventKind> {
    let Op::File { file, op: FileOp::CloseDuplicate } = call.op else { return None };
    let (same_as, fd) = (Some((tid, Fd(fd(file) as i32))), Fd(spare(file) as i32));
    Some(EventKind::Descriptor(Descriptor {
        fd,
        ring: None,
        path: None,
        same_as,
        attributes: Fields::default(),
    }))
}

/// Turns logged nodes into events.
#[derive(Default)]
struct Decoder {
    /// The address and length of each mapping.
    mappings: HashMap<Slot, (i64, i64)>,
    is_uring: HashMap<Slot, bool>,
}

/// A call's numbers by their meaning, before those are dropped that its row of the table lacks.
struct Spelled {
    call: iotape_model::Call,
    numbers: Fields,
}

impl Spelled {
    fn set<const N: usize>(&mut self, numbers: [(Field, i64); N]) {
        numbers.into_iter().for_each(|(field, value)| self.numbers.set(field, value));
    }

    fn returns(&mut self, fd: i64) {
        if !self.call.outcome.failed() {
            self.call.outcome = Outcome::Returned(fd);
        }
    }

    fn finish(mut self) -> iotape_model::Call {
        for arg in self.call.sys.args() {
            let number = arg.number();
            let fields: &[Field] = match arg {
                Arg::Descriptor(field) | Arg::Named(field, _) | Arg::Address(field) => &[*field],
                Arg::Octal => &[Field::Mode],
                Arg::Iovec | Arg::XattrArguments => &[Field::Count],
                Arg::OpenHow => &[Field::Flags, Field::Mode],
                Arg::FcntlArgument => &[Field::Value, Field::Offset, Field::Count],
                _ => number.as_slice(),
            };
            for &field in fields {
                self.numbers.get(field).into_iter().for_each(|value| self.call.set(field, value));
            }
        }
        self.call
    }
}

impl Decoder {
    fn event(&mut self, node: &Node, logged: &Call) -> Option<EventKind> {
        let mut out =
            Spelled { call: iotape_model::Call::new(logged.sys), numbers: Fields::default() };
        (out.call.outcome, out.call.duration) = (logged.recorded, Some(node.duration));
        let (serial, result) = (node.serial as i64, logged.recorded.value());
        match logged.op {
            Op::File { op: FileOp::Evict { .. }, .. } => return None,
            Op::Path { op: PathOp::Chdir, .. } if !logged.traced => return None,
            Op::Path { path, flags, op } => {
                out.set([(Field::Fd, AT_FDCWD), (Field::Fd2, AT_FDCWD), (Field::Flags, flags)]);
                match path.text.to_bytes() {
                    [] => out.set([(Field::Fd, fd(path.base))]),
                    text => out.call.set_text(Text::Path, text.into()),
                }
                spell_path_op(op, flags, &mut out);
            }
            Op::File { file, op } => {
                if let (FileOp::Map { length, into, .. }, Some(address)) = (op, result) {
                    self.mappings.insert(into, (address, length));
                }
                spell_file_op(file, op, logged.traced, &mut out);
            }
            Op::Mapping { mapping, op } => {
                let (address, whole) = self.mappings.get_mut(&mapping)?;
                let (start, count) = match op {
                    MappingOp::Evict { .. } => return None,
                    MappingOp::Touch { offset, length, file_offset, write } => {
                        return result.map(|_| {
                            EventKind::Fault(Fault {
                                address: Some((*address + offset) as u64),
                                file: None,
                                offset: file_offset,
                                bytes: length,
                                around: None,
                                write,
                                major: None,
                                fetched: None,
                                duration: Some(node.duration),
                            })
                        });
                    }
                    MappingOp::Unmap => (0, *whole),
                    MappingOp::Remap { length } => (0, length),
                    MappingOp::Advise { offset, length, advice: how }
                    | MappingOp::Sync { offset, length, flags: how } => {
                        out.set([(Field::Command, how), (Field::Flags, how)]);
                        if logged.sys.action() == Action::Unmap {
                            out.call.sys = Sys::Madvise;
                        }
                        (offset, length)
                    }
                };
                out.set([
                    (Field::Address, address.wrapping_add(start)),
                    (Field::Count, count),
                    (Field::Value, *whole),
                ]);
                if let (MappingOp::Remap { length }, Some(moved)) = (op, result) {
                    (*address, *whole) = (moved, length);
                    out.set([(Field::Flags, MREMAP_MAYMOVE)]);
                }
            }
            Op::Ring { ring, op } => {
                out.call.set(Field::Ring, fd(ring));
                match op {
                    RingOp::Expect { .. } => {
                        let outcome = logged.recorded;
                        return Some(EventKind::Complete(Completion {
                            ring: fd(ring),
                            request: serial,
                            outcome,
                        }));
                    }
                    RingOp::Queue { file, request, flags } => {
                        let uring = if self.is_uring.get(&ring) == Some(&true) {
                            request_flags::URING
                        } else {
                            0
                        };
                        spell_file_op(file, request, true, &mut out);
                        out.call.set(Field::Request, serial);
                        out.call
                            .set(Field::RequestFlags, uring | flags & !request_flags::FIXED_FILE);
                        (out.call.outcome, out.call.duration) = (Outcome::Unknown, None);
                        return Some(EventKind::Submit(out.finish()));
                    }
                    RingOp::SetUp { uring, entries, .. } => {
                        self.is_uring.insert(ring, uring);
                        out.set([(Field::Count, entries)]);
                        out.returns(if uring { fd(ring) } else { 0 });
                    }
                    RingOp::Enter { .. } | RingOp::TearDown => out.set([(Field::Fd, fd(ring))]),
                }
            }
        }
        (out.call.sys != Sys::Other).then(|| EventKind::Call(out.finish()))
    }
}

fn spell_file_op(file: Slot, op: FileOp, traced: bool, out: &mut Spelled) {
    use Field::*;
    out.set([(Fd, fd(file))]);
    match op {
        FileOp::Read { transfer } | FileOp::Write { transfer } => {
            if !traced || out.call.action() == Action::Copy {
                let forms = if let FileOp::Read { .. } = op {
                    [Sys::Read, Sys::Pread64]
                } else {
                    [Sys::Write, Sys::Pwrite64]
                };
                out.call.sys = forms[usize::from(transfer.offset.is_some())];
            }
            out.set([
                (Count, transfer.count as i64),
                (Vectors, transfer.vectors),
                (Flags, transfer.flags),
            ]);
            transfer.offset.into_iter().for_each(|offset| out.set([(Offset, offset)]));
        }
        FileOp::Copy { offset, target, target_offset, count } => {
            out.set([(Fd2, fd(target)), (Count, count as i64), (Flags, 0)]);
            offset.into_iter().for_each(|offset| out.set([(Offset, offset)]));
            target_offset.into_iter().for_each(|offset| out.set([(Offset2, offset)]));
        }
        FileOp::Seek { offset, whence, .. } => {
            out.call.sys = Sys::Lseek;
            out.set([(Offset, offset), (Command, whence)]);
        }
        FileOp::Sync { offset, count, flags }
        | FileOp::Fallocate { mode: flags, offset, count } => {
            out.set([(Offset, offset), (Count, count), (Flags, flags)]);
        }
        FileOp::Advise { offset, count, advice } => {
            out.set([(Offset, offset), (Count, count), (Command, advice)])
        }
        FileOp::ReadDir { size } => out.set([(Count, size)]),
        FileOp::Ioctl { request: command } | FileOp::Flock { operation: command } => {
            out.set([(Command, command)])
        }
        FileOp::Fcntl { command, flags } => out.set([(Command, command), (Value, flags)]),
        FileOp::RecordLock { command, kind, start, length } => {
            out.set([(Command, command), (Value, kind), (Offset, start), (Count, length)]);
        }
        FileOp::Duplicate => {
            if out.call.action() == Action::Dup {
                out.call.sys = Sys::Dup;
            }
            out.set([(Command, F_DUPFD_CLOEXEC), (Value, 0)]);
            out.returns(spare(file));
        }
        FileOp::Reopen { flags, mode, into } => {
            out.call.set_text(Text::Path, format!("/proc/self/fd/{}", fd(file)).as_str().into());
            out.set([(Flags, flags)]);
            spell_path_op(PathOp::Open { mode, into }, flags, out);
        }
        FileOp::Map { offset, length, protection, flags, .. } => {
            out.set([(Offset, offset), (Count, length), (Mode, protection), (Flags, flags)]);
        }
        FileOp::CloseDuplicate => out.set([(Fd, spare(file))]),
        FileOp::Close | FileOp::Evict { .. } => {}
    }
}

fn spell_path_op(op: PathOp, flags: i64, out: &mut Spelled) {
    match op {
        PathOp::Open { mode, into } => {
            out.set([(Field::Mode, mode)]);
            out.returns(if into == Slot::NONE { spare(into) } else { fd(into) });
        }
        PathOp::Stat { mask: mode }
        | PathOp::Access { mode }
        | PathOp::Chmod { mode }
        | PathOp::Mkdir { mode }
        | PathOp::Mknod { mode } => out.set([(Field::Mode, mode)]),
        PathOp::Readlink { size } | PathOp::Truncate { size } => out.set([(Field::Count, size)]),
        PathOp::Xattr { name, size } => {
            out.set([(Field::Count, size)]);
            if !name.is_empty() {
                out.call.set_text(Text::Attribute, name.to_bytes().into());
            }
            if out.call.sys == Sys::Lsetxattr {
                out.set([(Field::Flags, flags & !AT_SYMLINK_NOFOLLOW)]);
            }
        }
        PathOp::Symlink { target } => out.call.set_text(Text::Target, target.to_bytes().into()),
        PathOp::Rename { to } | PathOp::Link { to } => {
            out.call.set_text(Text::Path2, to.text.to_bytes().into())
        }
        _ => {}
    }
}
