//! The graph's nodes and edges.

use crate::packing::packed;
use crate::rules::Runs;
use crate::{Call, Clue};
use iotape_model::{FileId, Nanos, ThreadId};

packed! {
    /// One thing that a replay thread does.
    pub struct Node<'a> {
        /// The serial number of its call in the trace, or else of the latest call before it.
        serial: u64,
        /// What [`Builder::tag`](crate::Builder::tag) said of the operation that it was made for.
        tag: u64,
        /// Its place among all threads' nodes, in an order that every edge follows; 0 for a signal.
        sequence: u64,
        /// The traced thread.
        thread: ThreadId,
        /// The file that it acts on.
        file: Option<FileId>,
        /// When its thread reached it in the recording.
        start: Nanos,
        /// How long it took there. For a wait, this counts from the wake-up.
        duration: Nanos,
        /// What lay between the thread's previous node and this one.
        think: ThinkTime,
        /// What must be done before it, beside its thread's earlier nodes.
        edges: Edges<'a>,
        /// What it shows of the patterns that its thread is part of.
        clue: Clue,
        /// What it does.
        kind: NodeKind<'a>,
    }

    /// What a node does.
    pub enum NodeKind<'a> {
        /// Makes a call, or touches a page.
        Call { call: Call<'a> },
        /// Only spends its think time and waits for its edges. The program lasts at least until a
        /// `required` one is done; any other matters only if something follows it.
        Wait { required: bool },
        /// Sleeps for the node's duration, unless a rule has found a condition that ends it.
        Timer { runs: Runs },
        /// Stands for a change of attributes that cannot be made, such as `chown`.
        SkippedChange,
        /// Wakes whoever waits for this value or less. It is not counted among its thread's nodes.
        Signal { value: u64 },
    }

    /// The recorded time between two nodes of a thread.
    #[derive(Default)]
    pub struct ThinkTime {
        /// The program's own work.
        cpu: Nanos,
        /// The rest: time in the run queue or in the recorder.
        delay: Nanos,
        /// The calls within it that are not replayed, each of which cost the recorder some time.
        skipped_calls: u64,
    }

    /// Why one node waits for another.
    pub enum EdgeKind {
        /// It uses or changes a file's bytes, size or attributes.
        Data,
        /// It looks up or changes a name.
        Name,
        /// It uses an open file, its position, a mapping or a ring.
        Descriptor,
        /// A file lock is handed over.
        Lock,
        /// Its thread was started by the other.
        Spawn,
        /// It waits for a thread or process to exit.
        Join,
        /// It reads what the other wrote to a pipe.
        Pipe,
        /// The kernel saw the other wake it.
        WakeUp,
        /// It reads what the other wrote to a socket.
        Message,
        /// It writes or syncs after the other wrote, and no outcome depends on that order.
        WriteOrder,
    }

    /// What a node waits for, and why.
    pub struct Edge {
        /// The reason.
        kind: EdgeKind,
        /// What must have been reached.
        on: Dependency,
    }
}

impl NodeKind<'_> {
    /// Whether it is one of the trace's calls.
    #[inline]
    pub fn is_traced(&self) -> bool {
        matches!(self, NodeKind::Call { call } if call.traced)
    }

    /// Whether it does more than pass time, so that a run lasts until it is done.
    #[inline]
    pub(crate) fn is_required(&self) -> bool {
        matches!(self, NodeKind::Call { .. } | NodeKind::Wait { required: true })
    }
}

/// A node's edges. Those that its thread's earlier nodes imply are left out, unless the adaptive
/// order may need them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Edges<'a>(pub(crate) &'a [u8]);

/// A point in one replay thread's progress: a number of nodes done, or a signal given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dependency(pub(crate) u64);

impl Dependency {
    /// The largest value.
    pub const END: u64 = (1 << 48) - 1;
    /// How many replay threads a dependency can name.
    pub(crate) const THREADS: usize = 30_000;
    /// The same with the locks and logs of the adaptive order, which count as threads.
    pub(crate) const COUNTERS: usize = 1 << 15;
    /// The nanoseconds of recorded time from one signal's value to the next.
    const SIGNAL_UNIT: u64 = 16;

    /// `thread` has done this many nodes. All have done none, so the default is always reached.
    #[inline]
    pub fn node(thread: usize, nodes: u64) -> Dependency {
        Dependency((thread as u64) << 49 | nodes.min(Self::END))
    }

    /// `thread` has given a signal of at least this value.
    pub fn signal(thread: usize, value: u64) -> Dependency {
        Dependency(Dependency::node(thread, value).0 | 1 << 48)
    }

    /// The signal that `thread` gives at a recorded time.
    pub(crate) fn signal_at(thread: usize, time: Nanos) -> Dependency {
        Dependency::signal(thread, time.0 / Self::SIGNAL_UNIT + 1)
    }

    /// The recorded time of a signal.
    pub(crate) fn time(self) -> Nanos {
        Nanos(self.value().saturating_sub(1) * Self::SIGNAL_UNIT)
    }

    /// The replay thread.
    #[inline]
    pub fn thread(self) -> usize {
        (self.0 >> 49) as usize
    }

    pub(crate) fn is_signal(self) -> bool {
        self.0 & 1 << 48 != 0
    }

    /// Which progress counter shows it. Each thread has two: for its nodes, then for its signals.
    #[inline]
    pub fn counter(self) -> usize {
        (self.0 >> 48) as usize
    }

    /// What that counter must have reached.
    #[inline]
    pub fn value(self) -> u64 {
        self.0 & Self::END
    }
}
