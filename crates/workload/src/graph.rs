//! A whole trace as a graph: its nodes on disk, and the little that must be in memory.
//!
//! A replay thread plays one traced thread at a time, and takes another once that one has exited.
//! An edge leads only to a node that was added earlier, and no call blocks on anything but storage.
//! So a graph cannot deadlock.

use crate::patterns::NamedFiles;
use crate::rules::{Conditions, Runs, TimerConditions};
use crate::spool::Table;
use crate::{NodeList, NodeReader, Skip, Spool};
use iotape_model::{Nanos, ProcessId, RecorderCost, Tid};
use std::collections::BTreeMap;
use std::io;

/// The replay thread that does what the trace needs and no replayed thread did: the changes made
/// by untraced tasks, and those of calls that were not selected. It keeps no time.
pub const OUTSIDE: usize = 0;

/// A trace, ready to be replayed or simulated in any timing.
pub struct Graph {
    pub(crate) spool: Spool,
    pub(crate) conditions: Conditions,
    /// By serial number, the reads that a write, seen later, turned out to overlap.
    pub(crate) raced_reads: Table<2>,
    pub(crate) selected_bytes: Table<10>,
    pub(crate) named: NamedFiles,
    /// The sequence number from which nodes have all their edges, those to their own thread too.
    pub(crate) own_edges_from: u64,
    /// Whether any thread reads a request of an untraced client.
    pub(crate) has_requests: bool,
    /// The processes that start a child whenever another has ended, and how many each keeps running.
    pub(crate) child_pools: Vec<(ProcessId, u64)>,
    /// The replay threads.
    pub threads: Vec<ThreadNodes>,
    /// The nodes of [`OUTSIDE`] that are done before the clock starts.
    pub prelude: u64,
    /// What a replay must provide.
    pub needs: Needs,
    /// The figures that are known without running it.
    pub summary: Summary,
    /// What the recorder added to each call.
    pub cost: RecorderCost,
    /// Whether think time is known to be work on a CPU, since the trace has the threads' waits.
    pub has_waits: bool,
}

impl Graph {
    /// Starts to read a replay thread's nodes.
    pub fn nodes(&self, thread: usize) -> NodeReader<'_> {
        self.spool.read(self.threads[thread].list)
    }

    /// Looks up what may end a timer, which is its thread's node of this `number`.
    pub fn conditions(&self, runs: Runs, number: u64) -> io::Result<TimerConditions> {
        self.conditions.of(runs, number)
    }

    /// The bytes that a request read into a buffer which its ring chose, if it completed.
    pub fn selected_bytes(&self, serial: u64) -> io::Result<Option<u64>> {
        self.selected_bytes.get(serial)
    }

    /// Whether a read overlapped another thread's write, so that any count of bytes is right.
    pub fn has_raced(&self, serial: u64) -> io::Result<bool> {
        Ok(self.raced_reads.get(serial)? == Some(true))
    }
}

/// One replay thread's part of a graph.
#[derive(Default)]
pub struct ThreadNodes {
    pub(crate) list: NodeList,
    /// The first traced thread that it plays.
    pub tid: Tid,
    /// A hash that threads share if they have one name but for its digits, and belong to one process
    /// or are each a process.
    pub(crate) kin: u64,
    /// Whether it is the first thread of its process.
    pub(crate) is_process: bool,
    /// The nodes up to the last that matters; those after it only pass time.
    pub needed: u64,
    /// The highest signal that it gives.
    pub signals: u64,
}

/// What a graph holds of its trace.
#[derive(Default)]
pub struct Summary {
    /// The trace's time at which the graph begins.
    pub begin: Nanos,
    /// How long it took in the recording.
    pub length: Nanos,
    /// The count and recorded time of the calls that are replayed, by row of the call table.
    pub replayed: Vec<(u64, Nanos)>,
    /// The count of the others, by reason.
    pub skipped: BTreeMap<Skip, u64>,
    /// The changes that untraced tasks made.
    pub outside_changes: u64,
    /// The pages of mapped files that are touched.
    pub faults: u64,
}

/// The most that a graph uses of each thing.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// The highest slot.
    pub slots: u32,
    /// Descriptors open at once.
    pub descriptors: u64,
    /// The bytes of one read.
    pub read: u64,
    /// The bytes of one write.
    pub write: u64,
    /// The bytes of metadata that all calls fetched.
    pub metadata: u64,
    /// Requests in flight on one ring.
    pub depth: u32,
    /// Whether a named pipe is made, which an open could wait on for ever.
    pub pipes: bool,
}
