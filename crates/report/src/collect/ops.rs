//! What samples did, by number.

use foldhash::HashMap;
use serde::Serialize;

/// The kinds of op that plots tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Read,
    Write,
    Sync,
    Fault,
    Flush,
    Discard,
    /// Anything else, and calls that failed.
    Other,
}

/// What a sample did.
#[derive(Clone, Debug, Serialize)]
pub struct Op {
    pub name: String,
    pub kind: Kind,
    /// The error's name, if it failed.
    pub error: Option<String>,
    /// Whether its duration is known, and its own.
    pub timed: bool,
    /// Whether it counts as a call on storage. Of a copy's sides, at most one does.
    pub counted: bool,
    /// Whether a request's time in the queue is told from its time at the device.
    pub issued: bool,
}

/// A damaged trace can pair any call with any error; ops beyond this many count as their class.
const MOST: usize = 4096;

/// Ops, numbered as they are first seen.
#[derive(Default)]
pub struct Ops {
    pub all: Vec<Op>,
    known: HashMap<u64, (u16, u16)>,
    classes: HashMap<(Kind, [bool; 3]), u16>,
}

impl Ops {
    /// The numbers of the op that `key` stands for and of its class.
    #[inline]
    pub fn number(&mut self, key: u64, describe: impl FnOnce() -> Op) -> (u16, u16) {
        match self.known.get(&key) {
            Some(&numbers) => numbers,
            None => self.add(key, describe()),
        }
    }

    #[cold]
    fn add(&mut self, key: u64, op: Op) -> (u16, u16) {
        // A class goes by its first op, of which views use only what the class shares.
        let next = self.all.len() as u16;
        let shared = (op.kind, [op.timed, op.issued, op.error.is_some()]);
        let class = *self.classes.entry(shared).or_insert(next);
        if class != next && self.all.len() >= MOST {
            return (class, class);
        }
        self.all.push(op);
        self.known.insert(key, (next, class));
        (next, class)
    }
}
