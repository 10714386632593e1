//! What is known of each ring between its nodes.

use super::data::Side;
use super::depth::Depth;
use super::writer::Event;
use crate::{Call, Dependency, FileOp, Slot};
use foldhash::HashMap;
use iotape_model::{FileId, Nanos, OpenFile, ProcessId, Sys, request_flags};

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
    pub slot: Slot,
    pub last: Dependency,
    /// The replay thread that last used it.
    pub thread: usize,
    /// The only replay thread that the kernel lets use it, if it is of that kind.
    pub issuer: Option<usize>,
    /// What has happened since its last node. A submission comes before the call that made it.
    pub backlog: Vec<Happened>,
    /// Whether completions are expected that no node has waited for.
    pub owes: bool,
    /// The completed writes and syncs that later nodes may depend on, until they are waited for.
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
            Happened::Submitted(request) => Some(request),
            Happened::Completed(..) => None,
        });
        last.into_iter().for_each(|request| request.flags &= !LINKS);
    }

    /// How many of the completions before the backlog's batch need not come before it.
    pub fn room(&self) -> usize {
        let is_completion = |item: &&Happened| matches!(item, Happened::Completed(..));
        let mut during = 0;
        let rooms = self.backlog.iter().skip_while(is_completion).filter_map(|item| match item {
            Happened::Submitted(request) => Some(request.room.saturating_sub(during)),
            Happened::Completed(..) => {
                during += 1;
                None
            }
        });
        rooms.min().unwrap_or(0)
    }

    /// The completions in the backlog from `time` on.
    pub fn completed_since(&self, time: Nanos) -> i64 {
        let since = |item: &&Happened| matches!(item, Happened::Completed(.., at) if *at >= time);
        self.backlog.iter().filter(since).count() as i64
    }
}

pub enum Happened {
    Submitted(Request),
    Completed(Event, Call<'static>, Nanos),
}

/// A request that has no node yet.
pub struct Request {
    pub event: Event,
    pub sys: Sys,
    pub op: FileOp,
    /// The model's request flags.
    pub flags: i64,
    pub file: OpenFile,
    pub side: Option<Side>,
    /// How many more would have fitted in the ring.
    pub room: usize,
}
