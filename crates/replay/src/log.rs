//! A replay as a trace: the calls that were really made, with the paths that they had in the root.
//!
//! Each lane logs its steps with their times and results. Afterwards the logs are merged into
//! events of one process, in which a slot is a descriptor and a lane is a thread.

use crate::ReplayError;
use crate::plan::{Chunk, Loaded, Op, Plan, Spool, Step, traits};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{
    Action, Arg, Call, Completion, Descriptor, Event, EventKind, Fault, Fd, Field, Fields, Header,
    Layers, Nanos, Origin, Outcome, Pid, SourceError, Sys, Text, Tid, request_flags,
};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::{Mutex, PoisonError};

/// The logs of a run's lanes.
pub struct Log {
    spool: Spool,
    lanes: Vec<Mutex<Vec<Chunk>>>,
}

/// One lane's log, while it runs.
pub struct LaneLog<'a> {
    log: &'a Log,
    lane: usize,
    words: Vec<u64>,
}

/// The calls that a replay made.
pub struct Logged {
    spool: Spool,
    lanes: Vec<(Tid, Vec<Chunk>)>,
    faults: bool,
}

impl Log {
    pub fn new(plan: &Plan) -> io::Result<Log> {
        Ok(Log {
            spool: Spool::new()?,
            lanes: plan.lanes.iter().map(|_| Mutex::default()).collect(),
        })
    }

    pub fn lane(&self, lane: usize) -> LaneLog<'_> {
        LaneLog { log: self, lane, words: Vec::new() }
    }

    pub fn finish(self, plan: &Plan) -> Logged {
        let mut taken = HashSet::default();
        // A lane keeps its first thread's id where it can; made-up ids lie above any real one.
        let tids = plan.lanes.iter().zip(1 << 23..).map(|(lane, spare)| {
            if (1..1 << 23).contains(&lane.tid.0) && taken.insert(lane.tid) {
                lane.tid
            } else {
                Tid(spare)
            }
        });
        let chunks = self
            .lanes
            .into_iter()
            .map(|lane| lane.into_inner().unwrap_or_else(PoisonError::into_inner));
        Logged { spool: self.spool, lanes: tids.zip(chunks).collect(), faults: plan.needs.faults }
    }
}

impl LaneLog<'_> {
    pub fn add(
        &mut self,
        step: &Step,
        texts: [&[u8]; 2],
        start: Nanos,
        took: Nanos,
        result: i64,
    ) -> io::Result<()> {
        let step =
            Step { time: (start + took).0 as i64, skipped: took.0 as i64, expect: result, ..*step };
        step.encode(&[], texts.map(|text| &text[..text.len() - 1]), &mut self.words);
        if self.words.len() >= Spool::chunk_words(self.log.lanes.len()) {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut chunks = self.log.lanes[self.lane].lock().unwrap_or_else(PoisonError::into_inner);
        self.log.spool.append(&mut self.words, &mut chunks)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()
    }
}

impl Logged {
    /// The header of the replay's trace, given that of the recording.
    pub fn header(&self, recorded: &Header) -> Header {
        let system = rustix::system::uname();
        Header {
            origin: Origin::Replay,
            host: Some(system.nodename().to_bytes().into()),
            kernel: Some(system.release().to_bytes().into()),
            architecture: Some(system.machine().to_bytes().into()),
            command: recorded.command.clone(),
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
        let readers = self.lanes.iter().map(|(_, chunks)| self.spool.read(chunks));
        let mut readers = readers.collect::<io::Result<Vec<_>>>().map_err(ReplayError::Spool)?;
        let mut active =
            self.lanes.iter().filter(|(_, chunks)| !chunks.is_empty()).map(|&(tid, _)| tid);
        let leader = active.next().unwrap_or_default();
        let mut give = |time: i64, tid, kind| {
            each(&Event { time: Nanos(time as u64), tid, pid: Some(Pid(leader.0)), kind })
                .map_err(ReplayError::Trace)
        };
        for child in active {
            give(
                0,
                leader,
                EventKind::Spawn { child, flags: CLONE_VM | CLONE_FILES | CLONE_THREAD },
            )?;
        }
        let (mut next, mut speller) = (BinaryHeap::new(), Speller::default());
        for (lane, reader) in readers.iter_mut().enumerate() {
            next.extend(
                reader
                    .peek()
                    .map_err(ReplayError::Spool)?
                    .map(|(step, _)| Reverse((step.time, lane))),
            );
        }
        while let Some(Reverse((time, lane))) = next.pop() {
            let (tid, reader) = (self.lanes[lane].0, &mut readers[lane]);
            if let Some(loaded) = reader.next().map_err(ReplayError::Spool)? {
                let events = [speller.before(&loaded.step, tid), speller.event(&loaded)];
                events.into_iter().flatten().try_for_each(|kind| give(time, tid, kind))?;
            }
            next.extend(
                reader
                    .peek()
                    .map_err(ReplayError::Spool)?
                    .map(|(step, _)| Reverse((step.time, lane))),
            );
        }
        Ok(())
    }
}

/// Spells steps as events.
#[derive(Default)]
struct Speller {
    /// By slot: a mapping's address and length, and whether a ring is an io_uring.
    mappings: HashMap<u32, (i64, i64)>,
    urings: HashSet<i64>,
}

fn fd(slot: i64) -> i64 {
    if slot == 0 { AT_FDCWD } else { slot + 2 }
}

/// The number of a slot's duplicate.
fn spare(slot: u32) -> i64 {
    i64::from(slot) + (1 << 24)
}

impl Speller {
    fn before(&self, step: &Step, tid: Tid) -> Option<EventKind> {
        (step.op == Op::CloseCopy).then(|| {
            let same_as = Some((tid, Fd(fd(step.slot.into()) as i32)));
            let fd = Fd(spare(step.slot) as i32);
            EventKind::Descriptor(Descriptor {
                fd,
                ring: None,
                path: None,
                same_as,
                facts: Fields::default(),
            })
        })
    }

    fn event(&mut self, loaded: &Loaded) -> Option<EventKind> {
        let step = &loaded.step;
        let mut call = self.call(loaded);
        match step.op {
            Op::Arrive | Op::Vanish | Op::Resize => return None,
            Op::Touch => return self.fault(step).map(EventKind::Fault),
            Op::Expect => {
                let (ring, request) = (fd(step.other), step.command);
                return Some(EventKind::Complete(Completion {
                    ring,
                    request,
                    outcome: call.outcome,
                }));
            }
            Op::Queue => {
                let uring =
                    if self.urings.contains(&step.other) { request_flags::URING } else { 0 };
                call.set(Field::Ring, fd(step.other));
                call.set(Field::Request, step.command);
                call.set(Field::RequestFlags, uring | step.offset2 & !request_flags::FIXED_FILE);
                (call.outcome, call.duration) = (Outcome::Unknown, None);
                return Some(EventKind::Submit(call));
            }
            Op::SetUp if step.mode == 1 => _ = self.urings.insert(step.slot.into()),
            Op::SetUp => _ = self.urings.remove(&step.slot.into()),
            _ => {}
        }
        let hidden_chdir = step.sys == Sys::Chdir && !step.has(traits::COUNTED);
        (call.sys != Sys::Other && !hidden_chdir).then_some(EventKind::Call(call))
    }

    fn fault(&self, step: &Step) -> Option<Fault> {
        let &(address, _) = self.mappings.get(&step.slot).filter(|_| step.expect == 0)?;
        Some(Fault {
            address: Some((address + step.offset) as u64),
            file: None,
            offset: step.offset2 as u64,
            bytes: rustix::param::page_size() as u64,
            around: None,
            write: step.mode == 1,
            major: None,
            duration: Some(Nanos(step.skipped as u64)),
        })
    }

    fn call(&mut self, loaded: &Loaded) -> Call {
        let step = &loaded.step;
        let positioned = step.has(traits::POSITIONED);
        let own = matches!(step.sys.action(), Action::Read | Action::Write)
            && step.has(traits::COUNTED)
            || step.op == Op::Queue;
        let mut call = Call::new(match step.op {
            Op::Read if !own => {
                if positioned {
                    Sys::Pread64
                } else {
                    Sys::Read
                }
            }
            Op::Write if !own => {
                if positioned {
                    Sys::Pwrite64
                } else {
                    Sys::Write
                }
            }
            Op::OnFile if step.sys.action() == Action::Dup => Sys::Dup,
            Op::OnFile if step.sys.action() == Action::Seek => Sys::Lseek,
            Op::OnMapping if step.mode == 1 && step.sys.action() == Action::Unmap => Sys::Madvise,
            _ => step.sys,
        });
        (call.outcome, call.duration) =
            (Outcome::from_kernel(step.expect), Some(Nanos(step.skipped as u64)));
        for &arg in call.sys.args() {
            set_argument(&mut call, arg, loaded);
        }
        let made = match step.op {
            Op::Open | Op::Reopen => Some(if step.other == 0 { spare(0) } else { fd(step.other) }),
            Op::SetUp if step.mode == 1 => Some(fd(step.slot.into())),
            Op::OnFile if call.sys == Sys::Dup => Some(spare(step.slot)),
            Op::OnFile
                if call.action() == Action::Fcntl
                    && matches!(step.command, F_DUPFD | F_DUPFD_CLOEXEC) =>
            {
                Some(spare(step.slot))
            }
            _ => None,
        };
        if let Some(made) = made.filter(|_| step.expect >= 0) {
            call.outcome = Outcome::Returned(made);
        }
        match step.op {
            Op::CloseCopy => call.set(Field::Fd, spare(step.slot)),
            Op::Reopen => call.set_text(
                Text::Path,
                format!("/proc/self/fd/{}", fd(step.slot.into())).as_str().into(),
            ),
            Op::SetUp | Op::TearDown => call.set(Field::Ring, fd(step.slot.into())),
            Op::Enter => call.set(Field::Ring, fd(step.other)),
            Op::OnMapping => self.place(step, &mut call),
            _ => {}
        }
        call
    }

    fn place(&mut self, step: &Step, call: &mut Call) {
        if call.action() == Action::Map {
            self.mappings.insert(step.other as u32, (step.expect, step.count));
        } else if let Some((address, length)) = self.mappings.get_mut(&step.slot) {
            let whole = matches!(call.action(), Action::Unmap | Action::Remap);
            call.set(
                Field::Address,
                if whole { *address } else { address.wrapping_add(step.offset) },
            );
            call.set(
                if call.sys == Sys::Mremap { Field::Value } else { Field::Count },
                if whole { *length } else { step.count },
            );
            if call.sys == Sys::Mremap && step.expect >= 0 {
                (*address, *length) = (step.expect, step.count);
            }
        }
    }
}

fn set_argument(call: &mut Call, arg: Arg, Loaded { step, texts, .. }: &Loaded) {
    let mut set = |field| {
        let value = match field {
            Field::Fd if texts[0].len() > 1 => AT_FDCWD,
            Field::Fd2 if step.op == Op::OnPath => AT_FDCWD,
            Field::Fd => fd(if step.op == Op::Enter { step.other } else { step.slot.into() }),
            Field::Fd2 => fd(step.other),
            Field::Offset if step.has(traits::EXACT) && !step.has(traits::POSITIONED) => return,
            Field::Offset2 if !step.has(traits::POSITIONED2) => return,
            Field::Offset => step.offset,
            Field::Offset2 => step.offset2,
            Field::Count => step.count,
            Field::Flags if step.sys.action() == Action::SetAttribute => step.flags & 3,
            Field::Flags => step.flags,
            Field::Command => step.command,
            Field::Value if step.command == F_SETFL => step.flags,
            Field::Mode | Field::Vectors | Field::Value => step.mode,
            _ => return,
        };
        call.set(field, value);
    };
    match arg {
        Arg::Descriptor(field) | Arg::Named(field, _) => set(field),
        Arg::Octal => set(Field::Mode),
        Arg::Iovec => set(Field::Count),
        Arg::OpenHow => [Field::Flags, Field::Mode].into_iter().for_each(set),
        Arg::FcntlArgument => [Field::Value, Field::Offset, Field::Count].into_iter().for_each(set),
        Arg::TextIn(_) | Arg::SocketAddress => {
            let key = if let Arg::TextIn(key) = arg { key } else { Text::Path };
            let text = texts[usize::from(key != Text::Path)];
            call.set_text(key, text[..text.len() - 1].into());
        }
        _ => arg.number().into_iter().for_each(set),
    }
}
