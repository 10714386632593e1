//! A plan: what each lane does, on disk, and the little that must be in memory to run it.
//!
//! A lane is one thread of the replayer. It plays one traced thread at a time, and takes another
//! once that one has exited. Steps wait on [`Mark`]s of other lanes, and only on those of steps
//! that were planned earlier; no step blocks on anything but storage. So a plan cannot deadlock.

mod spool;
mod step;

pub use spool::{Chunk, Reader, Spool};
pub use step::{ANY_ERROR, LAST_SLOT, LONGEST_TEXT, Loaded, Mark, Op, Step, traits};

use crate::Report;
use foldhash::{HashMap, HashSet};
use iotape_model::{RecorderCost, Tid, WarmUp};
use std::collections::BTreeMap;

/// The lane that does what the trace needs and no replayed thread did: the changes made from
/// outside, and those of calls that were not selected. It keeps no time.
pub const WORLD: usize = 0;

/// A whole trace, ready to run.
pub struct Plan {
    pub spool: Spool,
    pub lanes: Vec<LanePlan>,
    /// The steps of [`WORLD`] that are done before the clock starts.
    pub prelude: u64,
    /// What the replayer must provide.
    pub needs: Needs,
    /// Reads that a write, planned later, turned out to overlap.
    pub lenient: HashSet<Mark>,
    pub cuts: Cuts,
    /// What the recorder added to each call.
    pub cost: RecorderCost,
    /// How a call that sleeps slows the work after it.
    pub warm_up: Option<WarmUp>,
    /// Whether own time is known to be work on a CPU, so that it is spent on one.
    pub works: bool,
    /// Whether the own time is as at full speed, even where storage had left the CPUs idle.
    pub has_speeds: bool,
    /// The figures that are known before the replay.
    pub report: Report,
}

/// What ends runs of sleeps early, by the number of each run. It is known only after their steps
/// are written.
#[derive(Default)]
pub struct Cuts {
    pub wake_ups: HashMap<i64, Mark>,
    pub polls: HashMap<i64, Poll>,
    runs: i64,
}

/// What a run of sleeps was looking for.
#[derive(Clone, Copy)]
pub struct Poll {
    pub mark: Mark,
    /// The sleep during which it happened, counted from 1.
    pub last: i64,
    /// Whether that sleep lasts until it has. The mark is then of an earlier step.
    pub insists: bool,
}

impl Cuts {
    pub fn new_run(&mut self) -> i64 {
        self.runs += 1;
        self.runs
    }
}

/// One lane's part of a plan.
#[derive(Default)]
pub struct LanePlan {
    pub chunks: Vec<Chunk>,
    /// The first thread that it plays.
    pub tid: Tid,
    /// The steps up to the last that matters; those after it only pass time.
    pub needed: u64,
    /// The highest signal that it gives.
    pub signals: u64,
    pub shortcuts: Shortcuts,
}

/// What ends a lane's timeouts before their wake-up does. An entry holds for the steps up to its
/// key, from the key before.
pub type Shortcuts = BTreeMap<u64, Option<Mark>>;

/// The most that a plan uses of each thing.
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
    /// Requests in flight on one ring.
    pub depth: u32,
    /// Whether a named pipe is made, which an open could wait on for ever.
    pub pipes: bool,
    /// Whether pages of mapped files are touched.
    pub faults: bool,
}
