//! I/O time by the code that spent it: what a flame graph, folded stacks and pprof all show.

use crate::Activity;
use foldhash::HashMap;
use iotape_model::{Bytes, CallOp, Stack, Sys};
use std::ops::AddAssign;

/// The frame that stands for the call sites beyond a table's limit.
const OTHER: &[u8] = b"[other stacks]";
/// Roughly what a call site takes beside its names.
const SITE_BYTES: usize = 128;

/// Where calls were made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CallSite {
    /// The thread's name.
    pub thread: Bytes,
    /// The functions.
    pub stack: Stack,
    /// The call.
    pub sys: Sys,
}

impl CallSite {
    /// The functions, outermost first, and then the call, unless the last function has its name.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let call = self.sys.name().as_bytes();
        self.stack.frames().rev().chain((self.stack.frames().next() != Some(call)).then_some(call))
    }
}

/// What some stacks stand for. One that is a sample stands for many calls like its own, so these
/// are exact for syncs and slow calls, and unbiased estimates for the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StackWeight {
    /// Time in calls, in nanoseconds.
    pub time: f64,
    /// Calls.
    pub calls: f64,
    /// Bytes read or written.
    pub bytes: f64,
}

impl AddAssign for StackWeight {
    fn add_assign(&mut self, other: StackWeight) {
        self.time += other.time;
        self.calls += other.calls;
        self.bytes += other.bytes;
    }
}

/// Numbers the call sites of a trace, and adds up each one's weight.
pub struct CallSites {
    numbers: HashMap<CallSite, usize>,
    sites: Vec<(CallSite, StackWeight)>,
    room: usize,
}

impl CallSites {
    /// A table of about this many bytes. Once it is full, new stacks count as one.
    pub fn within(bytes: usize) -> CallSites {
        CallSites { numbers: HashMap::default(), sites: Vec::new(), room: bytes }
    }

    /// Adds the call if it has a stack, and is on storage or waits for async requests. Gives the
    /// number of its site, and what it added.
    #[inline]
    pub fn add(&mut self, op: &CallOp) -> Option<(usize, StackWeight)> {
        let stack = op.call.stack()?;
        matches!(Activity::of(op), Activity::Storage | Activity::AsyncWait).then(|| {
            let thread = op.thread.name.clone().unwrap_or_else(|| Stack::UNKNOWN.into());
            let number = self.number(CallSite { thread, stack, sys: op.call.sys });
            let weight = weight_of(op);
            self.sites[number].1 += weight;
            (number, weight)
        })
    }

    fn number(&mut self, mut site: CallSite) -> usize {
        if !self.numbers.contains_key(&site) {
            match self.room.checked_sub(SITE_BYTES + site.thread.len() + site.stack.0.len()) {
                Some(room) => self.room = room,
                None => (site.thread, site.stack) = (OTHER.into(), Stack::default()),
            }
        }
        *self.numbers.entry(site).or_insert_with_key(|site| {
            self.sites.push((site.clone(), StackWeight::default()));
            self.sites.len() - 1
        })
    }

    /// Each site by its number, with its weight.
    pub fn all(&self) -> &[(CallSite, StackWeight)] {
        &self.sites
    }
}

fn weight_of(op: &CallOp) -> StackWeight {
    let own = op.call.duration.unwrap_or_default().0;
    let time = op.call.stack_time().unwrap_or_default().0;
    let calls = if time > own { time as f64 / own.max(1) as f64 } else { 1.0 };
    let bytes = op.write.or(op.read).map_or(0, |moved| moved.bytes);
    StackWeight { time: time as f64, calls, bytes: calls * bytes as f64 }
}
