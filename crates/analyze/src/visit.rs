//! What the figures of one file need of a call. Unlike an operation, it can go to another thread.

use crate::{Activity, Op};
use iotape_model::constants::{O_DIRECT, O_DSYNC, RWF_DSYNC, RWF_SYNC};
use iotape_model::{Action, CallOp, Errno, Fault, Field, Interface, Nanos, Sys, Transfer};

/// A transfer that asks for no more bytes than this is small.
pub(crate) const SMALL: u64 = 1024;
const BLOCK: u64 = 4096;

/// A call's or a fault's part in one file.
#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub start: Nanos,
    pub finish: Nanos,
    pub duration: Nanos,
    /// The part of a long call's duration in which it was not waiting for a CPU.
    pub blocked: Nanos,
    /// Whether its time goes to this file.
    pub charged: bool,
    pub sys: Sys,
    pub interface: Interface,
    pub deed: Deed,
}

#[derive(Clone, Copy)]
pub(crate) enum Deed {
    Moved(Moved),
    Other(Other),
    /// The file is the target of a rename.
    Replaced {
        failed: bool,
    },
    Fault {
        write: bool,
        major: bool,
        bytes: u64,
    },
}

/// A read or write that did not fail.
#[derive(Clone, Copy)]
pub(crate) struct Moved {
    pub offset: Option<u64>,
    pub bytes: u64,
    pub write: bool,
    pub small: bool,
    pub direct: bool,
    pub misaligned: bool,
    /// Whether storage was asked for anything during the call.
    pub fetched: bool,
    /// Whether it is a write that syncs by itself.
    pub synced: bool,
}

/// A call that moved no data.
#[derive(Clone, Copy)]
pub(crate) struct Other {
    pub activity: Activity,
    pub failed: bool,
    /// Whether it named a path that does not exist.
    pub missing: bool,
    pub refused_lock: bool,
    pub refused_direct: bool,
}

impl Visit {
    #[inline(always)]
    pub(crate) fn of(op: &CallOp, blocked: Nanos, charged: bool, deed: Deed) -> Visit {
        let CallOp { start, finish, interface, call, .. } = *op;
        let duration = call.duration.unwrap_or_default();
        Visit { start, finish, duration, blocked, charged, sys: call.sys, interface, deed }
    }

    pub(crate) fn of_fault(fault: &Fault, finish: Nanos) -> Visit {
        let Fault { write, bytes, .. } = *fault;
        let duration = fault.duration.unwrap_or_default();
        Visit {
            start: finish - duration,
            finish,
            duration,
            blocked: duration,
            charged: true,
            sys: Sys::Other,
            interface: Interface::Call,
            deed: Deed::Fault { write, major: fault.major == Some(true), bytes },
        }
    }

    /// The time that goes to this file.
    #[inline]
    pub(crate) fn time(&self) -> Nanos {
        if self.charged { self.duration } else { Nanos::ZERO }
    }
}

impl Moved {
    #[inline(always)]
    pub(crate) fn of(op: &CallOp, side: &Transfer, write: bool) -> Moved {
        let (call, flags) = (op.call, side.file.flags.unwrap_or(0));
        let edges = side.offset.unwrap_or(0) | side.asked.unwrap_or(0);
        Moved {
            offset: side.offset,
            bytes: side.bytes,
            write,
            small: side.asked.unwrap_or(side.bytes) <= SMALL,
            direct: flags & O_DIRECT != 0,
            misaligned: !edges.is_multiple_of(BLOCK),
            fetched: call.get(Field::Fetched) > Some(0),
            synced: flags & O_DSYNC != 0 || call.write_flags() & (RWF_DSYNC | RWF_SYNC) != 0,
        }
    }
}

impl Other {
    #[inline]
    pub(crate) fn of(op: &CallOp, activity: Activity) -> Other {
        let errno = op.call.outcome.errno();
        let flags = op.first.open.and_then(|open| open.flags).unwrap_or(0);
        Other {
            activity,
            failed: op.call.outcome.failed(),
            missing: matches!(errno, Some(Errno::ENOENT | Errno::ENOTDIR))
                && op.first.named.is_some(),
            refused_lock: matches!(errno, Some(Errno::EAGAIN | Errno::EACCES))
                && Op::of_call(op.call) == Some(Op::Lock),
            refused_direct: errno == Some(Errno::EINVAL)
                && matches!(op.call.action(), Action::Read | Action::Write)
                && flags & O_DIRECT != 0,
        }
    }
}
