//! The one form in which every view sees a call, a page fault or a block request.

use crate::{Activity, Op};
use iotape_model::constants::{O_DIRECT, O_DSYNC, PROT_EXEC, RENAME_EXCHANGE, RWF_DSYNC, RWF_SYNC};
use iotape_model::{
    Action, BlockRequest, CallOp, Errno, Fault, Field, FileKind, Interface, Nanos, Sys, Transfer,
};
use std::ops::Range;

/// A transfer that asks for no more bytes than this is small.
pub(crate) const SMALL: u64 = 1024;
const BLOCK: u64 = 4096;
const SECTOR: u64 = 512;

/// The column of a table that an access is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Class {
    /// A read.
    Read,
    /// A write.
    Write,
    /// A sync call.
    Sync,
    /// A page fault on a mapped file.
    Fault,
    /// A flush of a device's cache.
    Flush,
    /// A discard request.
    Discard,
    /// Anything else, and every call that failed.
    Other,
}

/// What a call, a page fault or a block request did to one file or device. A copy is two accesses.
///
/// It borrows nothing, so unlike an operation it can go to another thread.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// When it began.
    pub start: Nanos,
    /// When it returned, was reaped or completed.
    pub finish: Nanos,
    /// Its latency, if the trace gives it. That of a block request is from queue to completion.
    pub duration: Option<Nanos>,
    /// The time that is charged to the file, and that tables add up. A copy's time is shared
    /// between its sides, an AIO request's ends at its completion, and a wait for a lock has none.
    pub time: Nanos,
    /// The place in the file or on the device, in bytes.
    pub offset: Option<u64>,
    /// The bytes that it moved. For a fault, those of the page that was touched.
    pub bytes: u64,
    /// The bytes that it is known to have asked storage for, readahead included.
    pub fetched: u64,
    /// Its name in `latency`, `compare` and rules, if it has one.
    pub op: Option<Op>,
    /// Its column.
    pub class: Class,
    /// What its time went to.
    pub activity: Activity,
    /// The kind of file.
    pub kind: FileKind,
    /// The call.
    pub sys: Sys,
    /// How the call was made.
    pub interface: Interface,
    /// True for exactly one access of each call, and for no fault or request.
    pub counted: bool,
    /// Whether it is a block request.
    pub is_request: bool,
    /// Whether it wrote, or tried to.
    pub write: bool,
    /// Whether it failed.
    pub failed: bool,
    /// Whether it named a path that does not exist.
    pub missing: bool,
    /// For a read or a fault, whether the page cache served it, if the trace shows that.
    pub cached: Option<bool>,
    /// The part of its time in which the thread waited for a CPU.
    pub(crate) runnable: Nanos,
    pub(crate) hints: Hints,
}

/// What only findings need to know of an access.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints {
    pub small: bool,
    pub direct: bool,
    pub misaligned: bool,
    /// Whether it is a write that syncs by itself.
    pub synced: bool,
    pub refused_lock: bool,
    pub refused_direct: bool,
    /// Whether it runs the file, or maps it as code.
    pub executes: bool,
    /// Whether the file is the target of a rename, which the access is not counted for.
    pub replaced: bool,
    /// Whether it names its file by a path.
    pub by_name: bool,
    /// Whether it takes that name away.
    pub removes: bool,
}

impl Access {
    /// Whether it is on a file, directory or device that can reach storage.
    #[inline]
    pub fn is_storage(&self) -> bool {
        self.kind.is_storage() || self.activity.is_storage()
    }

    /// Whether it counts as a call on storage.
    #[inline]
    pub fn is_storage_call(&self) -> bool {
        self.counted && self.activity.is_storage()
    }

    /// The whole time that the call spent on storage, on both sides if it is a copy.
    #[inline]
    pub fn storage_time(&self) -> Option<Nanos> {
        self.duration.map(|whole| if self.interface == Interface::Aio { self.time } else { whole })
    }

    /// When it kept storage busy.
    #[inline]
    pub fn busy(&self) -> Option<Range<Nanos>> {
        let is_whole = self.counted || self.is_request || self.class == Class::Fault;
        let time = self.storage_time().filter(|_| is_whole && self.activity.is_storage())?;
        Some(self.start..self.start + time)
    }

    /// Its share of the call's time, including what is not the file's doing.
    #[inline]
    pub(crate) fn spent(&self) -> Nanos {
        let is_uncharged = self.counted && self.kind.is_storage() && !self.activity.is_storage();
        if is_uncharged { self.duration.unwrap_or_default() } else { self.time }
    }

    #[inline(always)]
    fn plain(during: Range<Nanos>, duration: Option<Nanos>, kind: FileKind) -> Access {
        Access {
            start: during.start,
            finish: during.end,
            duration,
            time: duration.unwrap_or_default(),
            offset: None,
            bytes: 0,
            fetched: 0,
            op: None,
            class: Class::Other,
            activity: Activity::Storage,
            kind,
            sys: Sys::Other,
            interface: Interface::Call,
            counted: false,
            is_request: false,
            write: false,
            failed: false,
            missing: false,
            cached: None,
            runnable: Nanos::ZERO,
            hints: Hints::default(),
        }
    }

    #[inline(always)]
    fn of_call(op: &CallOp, activity: Activity, kind: FileKind) -> Access {
        Access {
            activity,
            sys: op.call.sys,
            interface: op.interface,
            counted: true,
            failed: op.call.outcome.failed(),
            ..Access::plain(op.start..op.finish, op.call.duration, kind)
        }
    }

    /// A read or a write, or one side of a copy with all of the copy's time.
    #[inline(always)]
    pub(crate) fn of_transfer(
        op: &CallOp,
        activity: Activity,
        side: &Transfer,
        write: bool,
    ) -> Access {
        let (call, flags) = (op.call, side.file.flags.unwrap_or(0));
        let (direct, failed) = (flags & O_DIRECT != 0, call.outcome.failed());
        let edges = side.offset.unwrap_or(0) | side.asked.unwrap_or(0);
        let fetched = match write {
            // A copy's are its source's.
            true if op.read.is_some() => None,
            false if direct => Some(side.bytes),
            _ => call.unsigned(Field::Fetched),
        };
        let (name, class) = if write { (Op::Write, Class::Write) } else { (Op::Read, Class::Read) };
        let syncs = || flags & O_DSYNC != 0 || call.write_flags() & (RWF_DSYNC | RWF_SYNC) != 0;
        Access {
            offset: side.offset,
            bytes: side.bytes,
            fetched: fetched.unwrap_or(0),
            op: Some(name),
            class: if failed { Class::Other } else { class },
            write,
            cached: fetched.filter(|_| !write && side.bytes > 0).map(|fetched| fetched == 0),
            hints: Hints {
                small: side.asked.unwrap_or(side.bytes) <= SMALL,
                direct,
                // Part of a block costs a write a read as well, and a read nothing.
                misaligned: !edges.is_multiple_of(if write { BLOCK } else { SECTOR }),
                synced: write && syncs(),
                refused_direct: direct
                    && call.outcome.errno() == Some(Errno::EINVAL)
                    && call.action() != Action::Copy,
                ..Hints::default()
            },
            ..Access::of_call(op, activity, side.file.kind)
        }
    }

    /// A call that moves no data.
    pub(crate) fn of_other_call(op: &CallOp, activity: Activity, kind: FileKind) -> Access {
        let (call, errno) = (op.call, op.call.outcome.errno());
        let mut access = Access::of_call(op, activity, kind);
        access.op = Op::of_call(call);
        if call.action() == Action::Sync && !access.failed {
            access.class = Class::Sync;
        }
        if kind.is_storage() && !activity.is_storage() {
            access.time = Nanos::ZERO;
        }
        access.fetched = call.unsigned(Field::Fetched).unwrap_or(0);
        access.missing =
            matches!(errno, Some(Errno::ENOENT | Errno::ENOTDIR)) && op.first.named.is_some();
        access.hints.by_name = op.first.named.is_some();
        access.hints.removes = !access.failed
            && match call.action() {
                Action::Rename => call.get(Field::Flags).unwrap_or(0) & RENAME_EXCHANGE == 0,
                action => action == Action::Remove,
            };
        access.hints.refused_lock =
            matches!(errno, Some(Errno::EAGAIN | Errno::EACCES)) && access.op == Some(Op::Lock);
        access.hints.executes = match call.action() {
            Action::Map => call.get(Field::Mode).is_some_and(|mode| mode & PROT_EXEC != 0),
            action => action == Action::Exec,
        };
        access
    }

    pub(crate) fn of_fault(fault: &Fault, finish: Nanos, kind: FileKind) -> Access {
        let start = finish - fault.duration.unwrap_or_default();
        Access {
            offset: Some(fault.offset),
            bytes: fault.bytes,
            fetched: fault.fetched.unwrap_or(if fault.major == Some(true) {
                fault.bytes
            } else {
                0
            }),
            op: Some(Op::Fault),
            class: Class::Fault,
            // A mapping of shared memory or of a character device never waits for storage.
            activity: if kind.is_storage() { Activity::Storage } else { Activity::Other },
            write: fault.write,
            cached: fault.major.map(|major| !major),
            ..Access::plain(start..finish, fault.duration, kind)
        }
    }

    pub(crate) fn of_request(request: &BlockRequest) -> Access {
        let start = request.start();
        let seen_to_start = !request.parts.is_empty() || request.issued.is_some();
        let duration = request.completed.filter(|_| seen_to_start).map(|end| end - start);
        let during = start..request.completed.unwrap_or(start);
        let class = Class::of_request(request);
        Access {
            offset: request.sector.0.checked_mul(512).filter(|_| request.bytes > 0),
            bytes: request.bytes,
            op: Op::of_request(request.op),
            class,
            is_request: true,
            write: class == Class::Write,
            failed: request.error != 0,
            ..Access::plain(during, duration, FileKind::BlockDevice)
        }
    }
}

impl Class {
    /// The column of a block request, whether it failed or not.
    #[inline]
    pub fn of_request(request: &BlockRequest) -> Class {
        match Op::of_request(request.op) {
            Some(Op::Read) => Class::Read,
            Some(Op::Write) => Class::Write,
            Some(Op::Flush) => Class::Flush,
            Some(Op::Discard) => Class::Discard,
            _ => Class::Other,
        }
    }
}
