//! What a node tells about how its thread works with others. The builder writes clues, and
//! [`patterns`](crate::patterns) reads them once the whole trace is known.

use crate::packing::packed;
use crate::{FileOp, Node, NodeKind, Op};
use iotape_model::{Action, FileId, Nanos, ProcessId, Sys};

packed! {
    /// The evidence on one node.
    #[derive(Default)]
    pub enum Clue {
        /// There is none.
        #[default]
        None,
        /// A sleep on a futex of its process. A `release` is the call that the waker had just made.
        Futex { object: u64, release: Option<Release> },
        /// A sleep on a poll set or a socket, or one that an untraced task ended.
        Poll { object: Option<u64> },
        /// The thread starts to write to a socket whose other end this replay thread has.
        Send { to: usize },
        /// The thread starts to read what that one wrote.
        Receive { from: usize },
        /// It reads a request of an untraced client, which came this long after the last reply.
        Request { connection: u64, arrival: Nanos, gap: Option<Nanos> },
        /// It answers that request.
        Reply { connection: u64 },
        /// A process starts, as the child of this `number`.
        ChildStarts { parent: ProcessId, number: u64 },
        /// It exits.
        ChildExits { parent: ProcessId },
        /// The parent waits for any child, and goes on once this many have exited.
        AwaitsChildren { parent: ProcessId, exits: u64 },
    }

    /// A call that ended while a thread slept, after which the caller woke it.
    pub struct Release {
        /// The file that it acted on.
        file: Option<FileId>,
        /// What it did.
        class: CallClass,
        /// Its start, or for a sync, the start of the write that it followed.
        began: Nanos,
        /// Its end.
        ended: Nanos,
        /// Whether the caller itself woke the thread, and did not sleep in between.
        is_direct: bool,
        /// Whether the thread had slept through more syncs of that file than a commit waits for.
        is_overdue: bool,
    }

    /// The kinds of call that a lock is inferred for.
    #[derive(Eq, Hash, PartialOrd, Ord)]
    pub enum CallClass {
        /// `fsync` and `fdatasync`.
        Sync,
        /// Writes.
        Write,
        /// Reads.
        Read,
        /// All other calls, and page faults.
        Other,
    }
}

impl CallClass {
    /// A call that lasts this long has most likely slept, so others could have run beside it.
    pub const SLOW: Nanos = Nanos(30_000);

    pub(crate) fn of(sys: Sys) -> CallClass {
        match sys.action() {
            _ if matches!(sys, Sys::Fsync | Sys::Fdatasync) => CallClass::Sync,
            Action::Write => CallClass::Write,
            Action::Read => CallClass::Read,
            _ => CallClass::Other,
        }
    }
}

impl Node<'_> {
    /// Its class, if it is a call that blocks its thread for the storage's time.
    #[inline]
    pub fn class(&self) -> Option<CallClass> {
        match self.kind {
            NodeKind::Call { call } if call.timed && !call.via_ring => match call.op {
                Op::Ring { .. } => None,
                Op::File { op: FileOp::Sync { .. }, .. } if call.recorded.failed() => None,
                _ => Some(CallClass::of(call.sys)),
            },
            _ => None,
        }
    }

    /// The replay thread that ended this wait, and when it did.
    pub(crate) fn waker(&self) -> Option<(usize, Nanos)> {
        let signal = { self.edges }.find(|edge| edge.on.is_signal())?.on;
        Some((signal.thread(), signal.time()))
    }
}
