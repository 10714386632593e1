//! One slow call, taken apart.

use super::delays::Delays;
use super::parts::Split;
use super::{Competitor, Link, Miss, Parts, Program, Stretch};
use foldhash::HashMap;
use iotape_model::{Action, Bytes, CallOp, Cause, Holder, Interface, Nanos, Pid, Stack, Tid};
use std::cmp::Reverse;
use std::ops::Range;

/// The most links, missed lookups or waits of a kind that one [`Explanation`] lists.
const LISTED: usize = 16;

/// One slow call, taken apart.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The call's name; an async request's starts with `aio:` or `io_uring:`.
    pub name: Bytes,
    /// `read`, `write` or `sync`, if it is one of those.
    pub kind: Option<&'static str>,
    /// Its file.
    pub path: Option<Bytes>,
    /// The calling thread.
    pub tid: Tid,
    /// That thread's process.
    pub pid: Pid,
    /// That process's name.
    pub process: Option<Bytes>,
    /// That process's cgroup.
    pub cgroup: Option<Bytes>,
    /// When the call ran.
    pub during: Range<Nanos>,
    /// Whether the trace ends before it returned.
    pub is_unfinished: bool,
    /// The code that made it.
    pub stack: Option<Stack>,
    /// Where its time went.
    pub parts: Parts,
    /// For each cause that the kernel showed, the function and the holder with the most time.
    pub places: Vec<Place>,
    /// The busiest other processes on its device meanwhile.
    pub competitors: Vec<Competitor>,
    /// The first competitor's program, if the call spent most of its time behind the competitors.
    pub behind: Option<Program>,
    /// The number of requests that it waited for.
    pub link_count: usize,
    /// The longest of them, in the order in which they were queued.
    pub links: Vec<Link>,
    /// The number of lookups that missed.
    pub miss_count: usize,
    /// The first of them.
    pub misses: Vec<Miss>,
    /// Its longest waits for a CPU, in order.
    pub runnable: Vec<Range<Nanos>>,
    /// Its longest waits in the kernel, in order.
    pub in_kernel: Vec<Stretch>,
}

/// Where in the kernel a call waited for one cause, and for whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The cause.
    pub cause: Cause,
    /// The kernel function.
    pub function: Option<Bytes>,
    /// The thread that held the lock, or answered for a FUSE server or a fanotify listener.
    pub holder: Option<Holder>,
}

impl Explanation {
    /// The call, with nothing known of its time yet.
    pub(super) fn of(op: &CallOp, process: Option<Bytes>) -> Explanation {
        let prefix: &[u8] = match op.interface {
            Interface::Call => b"",
            Interface::Aio => b"aio:",
            Interface::Uring => b"io_uring:",
        };
        Explanation {
            name: [prefix, op.call.name()].concat().into(),
            kind: match op.call.action() {
                Action::Read => Some("read"),
                Action::Write => Some("write"),
                Action::Sync => Some("sync"),
                _ => None,
            },
            path: op.file().map(|(path, _)| path.clone()),
            tid: op.thread.tid,
            pid: op.thread.pid,
            process: process.or_else(|| op.thread.name.clone()),
            cgroup: op.thread.cgroup.clone(),
            during: op.start..op.finish,
            is_unfinished: false,
            stack: op.call.stack(),
            parts: Parts::default(),
            places: Vec::new(),
            competitors: Vec::new(),
            behind: None,
            link_count: 0,
            links: Vec::new(),
            miss_count: 0,
            misses: Vec::new(),
            runnable: Vec::new(),
            in_kernel: Vec::new(),
        }
    }

    /// How long it took, or had taken when the trace ended.
    pub fn duration(&self) -> Nanos {
        self.during.end - self.during.start
    }

    /// Where in the kernel it waited for this cause.
    pub fn place(&self, cause: Cause) -> Option<&Place> {
        self.places.iter().find(|place| place.cause == cause)
    }

    /// The holder in its largest part.
    pub fn main_holder(&self) -> Option<&Holder> {
        self.place(self.parts.main_cause())?.holder.as_ref()
    }

    /// Adds the evidence that a view lists.
    pub(super) fn list(&mut self, split: Split, links: &[Link], delays: &Delays) {
        self.parts = split.parts;
        self.places = places(&split.stretches);
        let requests = joined(links);
        self.link_count = requests.len();
        self.links = longest(requests, |link| link.queued..link.completed);
        self.miss_count = delays.misses.len();
        self.misses = delays.misses.iter().take(LISTED).cloned().collect();
        let runnable = delays.off_cpu.iter().map(|one| one.woken.max(self.during.start)..one.end);
        self.runnable = longest(runnable.filter(|wait| !wait.is_empty()).collect(), Range::clone);
        self.in_kernel = longest(split.stretches, |one| one.during.clone());
    }
}

/// The longest of the items, in the order of their starts.
fn longest<T>(mut items: Vec<T>, during: impl Fn(&T) -> Range<Nanos>) -> Vec<T> {
    items.sort_by_key(|item| Reverse(during(item).end - during(item).start));
    items.truncate(LISTED);
    items.shrink_to_fit();
    items.sort_by_key(|item| during(item).start);
    items
}

fn places(stretches: &[Stretch]) -> Vec<Place> {
    let mut times: HashMap<_, (Nanos, Reverse<usize>)> = HashMap::default();
    for (at, Stretch { during, wait }) in stretches.iter().enumerate() {
        let key = (wait.cause, &wait.function, &wait.holder);
        times.entry(key).or_insert((Nanos::ZERO, Reverse(at))).0 += during.end - during.start;
    }
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort_by_key(|((cause, ..), rank)| (*cause, Reverse(*rank)));
    times.dedup_by_key(|((cause, ..), _)| *cause);
    let place = |((cause, function, holder), _): ((Cause, &Option<Bytes>, &Option<Holder>), _)| {
        Place { cause, function: function.clone(), holder: holder.clone() }
    };
    times.into_iter().map(place).collect()
}

/// The links, with the pieces of each merged request as one.
fn joined(links: &[Link]) -> Vec<Link> {
    let request =
        |link: &Link| (link.device, link.op, link.issued, link.completed, link.role, link.evidence);
    let join = |pieces: &[Link]| {
        pieces[1..].iter().fold(pieces[0], |whole, piece| Link {
            sector: whole.sector.min(piece.sector),
            bytes: whole.bytes + piece.bytes,
            queued: whole.queued.min(piece.queued),
            ..whole
        })
    };
    links.chunk_by(|a, b| request(a) == request(b)).map(join).collect()
}
