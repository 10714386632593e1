//! What is known of each ring between its steps.

use super::data::Side;
use super::depth::Depth;
use crate::plan::{Mark, Step};
use foldhash::HashMap;
use iotape_model::{FileId, Nanos, OpenFile, ProcessId, request_flags};

pub const LINKS: i64 = request_flags::LINK | request_flags::HARD_LINK;

/// A ring, by its process and its number there.
pub type Key = (ProcessId, i64);

/// The rings of all processes.
#[derive(Default)]
pub struct Rings(pub HashMap<Key, Ring>);

impl Rings {
    #[inline]
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn keys(&self, wanted: impl Fn(&Key, &Ring) -> bool) -> Vec<Key> {
        let mut keys = Vec::from_iter(
            self.0.iter().filter(|(key, ring)| wanted(key, ring)).map(|(&key, _)| key),
        );
        keys.sort_unstable();
        keys
    }
}

#[derive(Default)]
pub struct Ring {
    pub slot: u32,
    pub last: Mark,
    /// The lane that last used it.
    pub lane: usize,
    /// The only lane that the kernel lets use it, if it is of that kind.
    pub issuer: Option<usize>,
    /// What has happened since its last step. A submission comes before the call that made it.
    pub backlog: Vec<Happened>,
    /// Whether completions are expected that no step has waited for.
    pub owes: bool,
    /// The completed writes and syncs that later steps may depend on, until they are waited for.
    pub awaited: Vec<(FileId, Option<Side>)>,
    /// The requests in flight, and whether each is one to wait for.
    pub flying: HashMap<u64, bool>,
    pub depth: Depth,
    /// When the polling thread took the first of the backlog's batch, and how many are to come.
    pub polled: Option<(Nanos, u64)>,
    /// When the completion came that made room for the last submission.
    pub freed: Nanos,
}

impl Ring {
    /// Ends the chain of the last request, whose later links are not queued with it.
    pub fn end_chain(&mut self) {
        let last = self.backlog.iter_mut().rev().find_map(|item| match item {
            Happened::Submitted { step, .. } => Some(step),
            Happened::Completed(..) => None,
        });
        last.into_iter().for_each(|step| step.offset2 &= !LINKS);
    }

    /// How many of the completions before the backlog's batch need not come before it.
    pub fn room(&self) -> usize {
        let is_completion = |item: &&Happened| matches!(item, Happened::Completed(..));
        let mut during = 0;
        let rooms = self.backlog.iter().skip_while(is_completion).filter_map(|item| match item {
            Happened::Submitted { room, .. } => Some(room.saturating_sub(during)),
            Happened::Completed(..) => {
                during += 1;
                None
            }
        });
        rooms.min().unwrap_or(0)
    }

    /// The completions in the backlog from `time` on.
    pub fn completed_since(&self, time: Nanos) -> i64 {
        let since = |item: &&Happened| matches!(item, Happened::Completed(_, at) if *at >= time);
        self.backlog.iter().filter(since).count() as i64
    }
}

pub enum Happened {
    Submitted { step: Step, file: OpenFile, side: Option<Side>, room: usize },
    Completed(Step, Nanos),
}
