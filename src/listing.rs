//! The lines of `iotape print`.

use iotape_model::constants::{AT_FDCWD, F_SETFD, F_SETFL};
use iotape_model::{
    Action, Arg, BlockAction, BlockEvent, BlockOp, Call, CallOp, Errno, Event, EventKind, Fault,
    Field, Interface, LookupResult, Nanos, Operation, Outcome, Symbols, Sys, Text, Tid,
    block_flags, escape,
};
use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::io::{self, Write};

/// Prints calls, faults, lookups and waits from their operations, which know the files, and all
/// else from its event.
pub struct Listing<W> {
    pub out: W,
    /// Whether the trace has times.
    timed: bool,
    /// Whether to print times off the CPU.
    waits: bool,
    /// Exits wait for their operations, since the resolver may still hold the thread's last calls.
    exits: VecDeque<(Tid, Option<i32>)>,
}

impl<W: Write> Listing<W> {
    pub fn new(out: W, timed: bool, waits: bool) -> Listing<W> {
        Listing { out, timed, waits, exits: VecDeque::new() }
    }

    fn line(&mut self, time: Nanos, tid: Tid, text: impl Display) -> io::Result<()> {
        if self.timed {
            write!(self.out, "{:>4}.{:09} ", time.0 / Nanos::SECOND.0, time.0 % Nanos::SECOND.0)?;
        }
        writeln!(self.out, "{tid:>7} {text}")
    }

    pub fn operation(&mut self, operation: &Operation) -> io::Result<()> {
        match *operation {
            Operation::Call(op) => {
                self.line(op.start, op.thread.tid, format_args!("{}{}", call(op), ending(op)))
            }
            Operation::Submit(op) => {
                self.line(op.start, op.thread.tid, format_args!("{} submitted", call(op)))
            }
            Operation::Pending(op) => self.line(
                op.start,
                op.thread.tid,
                format_args!("{} still running after {}", call(op), op.finish - op.start),
            ),
            Operation::Fault { thread, time, file, fault } => {
                let Fault { offset, bytes, write, major, .. } = *fault;
                let path = file.map_or(&b"?"[..], |file| &file.path);
                let access = if write { "write" } else { "read" };
                let major = if major == Some(true) { ", from storage" } else { "" };
                let took = took(fault.duration);
                self.line(
                    time,
                    thread.tid,
                    format_args!(
                        "fault: {access} of {} at {offset}, {bytes} bytes{major}{took}",
                        quoted(path)
                    ),
                )
            }
            Operation::Lookup { thread, time, lookup } => {
                let result = match lookup.result {
                    LookupResult::Hit => "hit",
                    LookupResult::NegativeHit => "negative hit",
                    LookupResult::Miss => "miss",
                };
                self.line(
                    time,
                    thread.tid,
                    format_args!(
                        "lookup: {} {result}{}",
                        quoted(&lookup.name),
                        took(lookup.duration)
                    ),
                )
            }
            Operation::Exit { thread, time, .. } => {
                let told = self.exits.iter().position(|(tid, _)| *tid == thread.tid);
                match told.and_then(|index| self.exits.remove(index)) {
                    None => Ok(()),
                    Some((tid, None)) => self.line(time, tid, "exits"),
                    Some((tid, Some(status))) if status & 0x7f == 0 => {
                        self.line(time, tid, format_args!("exits with {}", status >> 8))
                    }
                    Some((tid, Some(status))) => {
                        self.line(time, tid, format_args!("is killed by signal {}", status & 0x7f))
                    }
                }
            }
            Operation::KernelWait { thread, time, wait } if self.waits => {
                let (cause, duration) = (wait.cause.id(), wait.duration);
                let place = wait.function.as_ref().map(|name| format!(" in {name}"));
                let text = format_args!("waits{}: {cause} <{duration}>", place.unwrap_or_default());
                self.line(time - duration, thread.tid, text)
            }
            Operation::Wait { thread, time, wait, .. } if self.waits => {
                let waker = fmt::from_fn(|f| {
                    wait.waker.map_or(Ok(()), |tid| write!(f, ", woken by {tid}"))
                });
                let slowdown = fmt::from_fn(|f| match wait.slowdown {
                    None | Some(0) => Ok(()),
                    Some(percent) => write!(f, "; then code takes {percent}% longer"),
                });
                let text = format_args!(
                    "off the CPU for {}, {} of it runnable{waker}{slowdown}",
                    wait.duration, wait.runnable
                );
                self.line(time - wait.duration, thread.tid, text)
            }
            _ => Ok(()),
        }
    }

    pub fn event(&mut self, event: &Event) -> io::Result<()> {
        if let EventKind::Exit { status } = event.kind {
            self.exits.push_back((event.tid, status));
        }
        let mut line = |text: fmt::Arguments| self.line(event.time, event.tid, text);
        match &event.kind {
            EventKind::Spawn { child, flags } => {
                line(format_args!("starts {child} with {}", Symbols::Clone.show(*flags)))
            }
            EventKind::Superseded { former } => {
                line(format_args!("continues {former}, which ran execve"))
            }
            EventKind::Name(name) => line(format_args!("is named {}", quoted(name))),
            EventKind::Cgroup(path) => line(format_args!("is in the cgroup {}", quoted(path))),
            EventKind::Directory(path) => line(format_args!("works in {}", quoted(path))),
            EventKind::Descriptor(descriptor) => {
                let what = if descriptor.ring.is_some() { "registered file" } else { "descriptor" };
                let path = descriptor.path.as_deref().unwrap_or(b"?");
                line(format_args!("has {what} {} open on {}", descriptor.fd, quoted(path)))
            }
            EventKind::Mapping(mapping) => {
                line(format_args!("has {} mapped", quoted(&mapping.path)))
            }
            EventKind::Extent(iotape_model::Extent { file: (device, inode), range, state }) => {
                let (state, bytes) = (state.name(), range.end.saturating_sub(range.start));
                line(format_args!(
                    "extent: {state} in inode {inode} of {device} at {}, {bytes} bytes",
                    range.start
                ))
            }
            EventKind::Mount(mount) => line(format_args!(
                "sees {} ({}) mounted on {}",
                mount.device,
                mount.file_system,
                quoted(&mount.path)
            )),
            EventKind::Block(event) => line(format_args!("{}", block(event))),
            EventKind::Lost(count) => line(format_args!("lost events: {count}")),
            EventKind::Blind(spot) => line(format_args!("blind spot: {}", spot.id())),
            _ => Ok(()),
        }
    }
}

fn quoted(text: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        for (index, part) in text.split(|&byte| byte == b'"').enumerate() {
            write!(f, "{}{}", if index == 0 { "\"" } else { "\\\"" }, escape(part))?;
        }
        f.write_str("\"")
    })
}

fn took(duration: Option<Nanos>) -> impl Display {
    fmt::from_fn(move |f| duration.map_or(Ok(()), |duration| write!(f, " <{duration}>")))
}

fn call(op: &CallOp) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_str(match op.interface {
            Interface::Call => "",
            Interface::Aio => "aio ",
            Interface::Uring => "io_uring ",
        })?;
        write!(f, "{}(", escape(op.call.name()))?;
        let mut list = Arguments { f, comma: "" };
        op.call.sys.args().iter().try_for_each(|&arg| list.argument(op, arg))?;
        f.write_str(")")
    })
}

fn ending(op: &CallOp) -> impl Display {
    fmt::from_fn(move |f| {
        match op.call.outcome {
            Outcome::Returned(address)
                if matches!(op.call.action(), Action::Map | Action::Remap) =>
            {
                write!(f, " = {address:#x}")?
            }
            outcome => write!(f, " = {outcome}")?,
        }
        let offsets =
            [op.read, op.write].into_iter().flatten().filter_map(|transfer| transfer.offset);
        for (word, offset) in ["at", "to"].into_iter().zip(offsets) {
            write!(f, " {word} {offset}")?;
        }
        took(op.call.duration).fmt(f)
    })
}

struct Arguments<'a, 'b> {
    f: &'a mut fmt::Formatter<'b>,
    comma: &'static str,
}

impl Arguments<'_, '_> {
    fn put(&mut self, text: impl Display) -> fmt::Result {
        write!(self.f, "{}{text}", std::mem::replace(&mut self.comma, ", "))
    }

    fn numbers(&mut self, call: &Call, fields: &[Field]) -> fmt::Result {
        let mut present = fields.iter().filter_map(|&field| Some((field.name(), call.get(field)?)));
        present.try_for_each(|(name, value)| self.put(format_args!("{name}={value}")))
    }

    fn named(&mut self, call: &Call, field: Field, symbols: Symbols) -> fmt::Result {
        call.get(field).map_or(Ok(()), |value| self.put(symbols.show(value)))
    }

    fn mode(&mut self, call: &Call) -> fmt::Result {
        use iotape_model::constants::{O_CREAT, O_TMPFILE};
        let unused = call.action() == Action::Open
            && call.sys != Sys::Creat
            && !call.has_flag(O_CREAT)
            && !call.has_flag(O_TMPFILE);
        call.get(Field::Mode)
            .filter(|_| !unused)
            .map_or(Ok(()), |mode| self.put(format_args!("0{mode:o}")))
    }

    fn text(&mut self, call: &Call, key: Text) -> fmt::Result {
        call.text(key).map_or(Ok(()), |text| self.put(quoted(text)))
    }

    fn argument(&mut self, op: &CallOp, arg: Arg) -> fmt::Result {
        let call = op.call;
        match arg {
            Arg::Descriptor(field) => {
                let subject = if field == Field::Fd { op.first } else { op.second };
                match (call.get(field), subject.open) {
                    (None, _) => Ok(()),
                    (Some(AT_FDCWD), _) => self.put("AT_FDCWD"),
                    (Some(fd), Some(open)) => self.put(format_args!("{fd}<{}>", open.path)),
                    (Some(fd), None) => self.put(fd),
                }
            }
            Arg::Address(field) => {
                call.get(field).map_or(Ok(()), |address| self.put(format_args!("{address:#x}")))
            }
            Arg::Named(field, symbols) => self.named(call, field, symbols),
            Arg::Octal => self.mode(call),
            Arg::TextIn(key) | Arg::TextOut(key) => self.text(call, key),
            Arg::SocketAddress => self.text(call, Text::Path),
            Arg::Iovec | Arg::XattrArguments => self.numbers(call, &[Field::Count]),
            Arg::IoctlArgument | Arg::RangePointer => {
                self.numbers(call, &[Field::Fd2, Field::Offset2, Field::Offset, Field::Count])
            }
            Arg::StatOut | Arg::StatxOut => self.numbers(call, &[Field::Size]),
            Arg::FdPairOut => self.numbers(call, &[Field::NewFd, Field::NewFd2]),
            Arg::PositionOut => self.numbers(call, &[Field::Value]),
            Arg::RingOut => self.numbers(call, &[Field::Ring]),
            Arg::RingParameters => self.named(call, Field::Flags, Symbols::RingSetup),
            Arg::CloneArguments => self.named(call, Field::Flags, Symbols::Clone),
            Arg::OpenHow => {
                self.named(call, Field::Flags, Symbols::Open).and_then(|()| self.mode(call))
            }
            Arg::FcntlArgument => match call.get(Field::Command) {
                Some(F_SETFL) => self.named(call, Field::Value, Symbols::Open),
                Some(F_SETFD) => self.named(call, Field::Value, Symbols::DescriptorFlags),
                _ if call.get(Field::Offset).is_none() => self.numbers(call, &[Field::Value]),
                _ => {
                    self.named(call, Field::Value, Symbols::LockType)?;
                    self.numbers(call, &[Field::Offset, Field::Count])
                }
            },
            _ => self.numbers(call, arg.number().as_slice()),
        }
    }
}

fn block(event: &BlockEvent) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "block {} ", event.device)?;
        let step = match event.action {
            BlockAction::Plug => return f.write_str("plug"),
            BlockAction::Unplug { requests, timer } => {
                return write!(
                    f,
                    "unplug{}: {requests} released",
                    if timer { " on sleep" } else { "" }
                );
            }
            BlockAction::Message => {
                return write!(
                    f,
                    "message {}",
                    quoted(event.payload.as_deref().unwrap_or_default())
                );
            }
            BlockAction::Other(code) => return write!(f, "action {code:#x}"),
            BlockAction::Queue => "queue",
            BlockAction::BackMerge => "back merge",
            BlockAction::FrontMerge => "front merge",
            BlockAction::GetRequest => "get request",
            BlockAction::SleepRequest => "wait for request",
            BlockAction::Requeue => "requeue",
            BlockAction::Issue => "issue",
            BlockAction::Complete => "complete",
            BlockAction::Insert => "insert",
            BlockAction::Split { .. } => "split",
            BlockAction::Bounce => "bounce",
            BlockAction::Remap { .. } => "remap",
        };
        write!(f, "{step}: {}", event.op.name())?;
        if event.op != BlockOp::Flush && event.bytes > 0 {
            write!(f, " {} bytes at sector {}", event.bytes, event.sector)?;
        }
        match event.action {
            BlockAction::Split { at } => write!(f, ", cut at {at}")?,
            BlockAction::Remap { from, sector, .. } => {
                write!(f, ", from sector {sector} of {from}")?
            }
            _ => {}
        }
        use block_flags::*;
        let names = [
            (PREFLUSH, "flush first"),
            (FUA, "FUA"),
            (SYNC, "sync"),
            (META, "metadata"),
            (READAHEAD, "readahead"),
            (PASSTHROUGH, "passthrough"),
        ];
        names
            .iter()
            .filter(|(bit, _)| event.flags & bit != 0)
            .try_for_each(|(_, name)| write!(f, ", {name}"))?;
        if event.error != 0 {
            write!(f, ", failed with {}", Errno(event.error))?;
        }
        Ok(())
    })
}
