//! What samples did, by number.

use foldhash::HashMap;
use iotape_analyze::Class;
use serde::{Serialize, Serializer};

/// What a sample did.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Op {
    pub name: String,
    /// The error's name, if it failed.
    pub error: Option<String>,
    #[serde(flatten)]
    pub traits: Traits,
}

/// What decides which figures a sample counts in. Ops with the same traits are a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Traits {
    #[serde(serialize_with = "class_name")]
    pub kind: Class,
    pub failed: bool,
    /// Whether its duration is known, and is that of a whole call, fault or request.
    pub timed: bool,
    /// Whether it counts as a call on storage, or as a request of its device.
    pub counted: bool,
    /// Whether a read was served from the page cache, where that is known.
    pub cached: Option<bool>,
    /// Whether it named a path that does not exist.
    pub missing: bool,
    /// Whether it only shows that its file exists, as the target of a rename.
    pub replaced: bool,
    /// Whether a request's completion is in the trace.
    pub completed: bool,
    /// Whether a request's time in the queue is told from its time at the device.
    pub issued: bool,
    /// Whether the depth at a request's issue is known.
    pub has_depth: bool,
    /// Whether several processes queued a request, so that its bytes are in the table of shares.
    pub shared: bool,
}

impl Traits {
    pub fn of(kind: Class, failed: bool) -> Traits {
        Traits {
            kind,
            failed,
            timed: false,
            counted: false,
            cached: None,
            missing: false,
            replaced: false,
            completed: false,
            issued: false,
            has_depth: false,
            shared: false,
        }
    }

    /// All of it in 16 bits.
    #[inline]
    fn bits(self) -> u64 {
        let cached = [self.cached.is_some(), self.cached == Some(true)];
        let of_calls = [
            self.failed,
            self.timed,
            self.counted,
            self.missing,
            self.replaced,
            cached[0],
            cached[1],
        ];
        let of_requests = [self.completed, self.issued, self.has_depth, self.shared];
        of_calls
            .into_iter()
            .chain(of_requests)
            .fold(self.kind as u64, |bits, flag| bits << 1 | u64::from(flag))
    }
}

fn class_name<S: Serializer>(class: &Class, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format!("{class:?}").to_lowercase())
}

/// A damaged trace can pair any call with any error; ops beyond this many count as their class.
const MOST: usize = 4096;

/// Ops, numbered as they are first seen.
#[derive(Default)]
pub struct Ops {
    pub all: Vec<Op>,
    known: HashMap<u64, (u16, u16)>,
    classes: HashMap<Traits, u16>,
}

impl Ops {
    /// The numbers of an op and of its class. `name_key` is 48 bits that stand for the name and
    /// the error that `describe` gives.
    #[inline]
    pub fn number(
        &mut self,
        name_key: u64,
        traits: Traits,
        describe: impl FnOnce() -> (String, Option<String>),
    ) -> (u16, u16) {
        let key = name_key << 16 | traits.bits();
        self.known.get(&key).copied().unwrap_or_else(|| {
            let (name, error) = describe();
            self.add(key, Op { name, error, traits })
        })
    }

    #[cold]
    fn add(&mut self, key: u64, op: Op) -> (u16, u16) {
        // A class goes by its first op, of which views use only what the class shares.
        let next = self.all.len() as u16;
        let class = *self.classes.entry(op.traits).or_insert(next);
        if class != next && self.all.len() >= MOST {
            return (class, class);
        }
        self.all.push(op);
        self.known.insert(key, (next, class));
        (next, class)
    }
}
