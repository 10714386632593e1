//! Which earlier nodes a node must wait for, by what it uses: a name, an open file, a file's bytes.

use super::writer::GraphWriter;
use crate::Dependency;
use crate::EdgeKind::{self, Data, Descriptor, WriteOrder};
use iotape_model::Nanos;
use std::collections::VecDeque;
use std::ops::Range;

/// The last of some kind of node in each replay thread.
#[derive(Default)]
pub struct Dependencies {
    latest: Dependency,
    #[expect(
        clippy::box_collection,
        reason = "each file and name has one, and it is most often empty"
    )]
    others: Option<Box<Vec<Dependency>>>,
}

impl Dependencies {
    #[inline]
    pub fn add(&mut self, node: Dependency) {
        let former = std::mem::replace(&mut self.latest, node);
        if former.thread() != node.thread() && former.value() != 0 {
            self.keep(former);
        }
    }

    fn keep(&mut self, node: Dependency) {
        let others = self.others.get_or_insert_default();
        if others.len() == others.capacity() {
            others.sort_unstable_by(|a, b| b.cmp(a));
            others.dedup_by_key(|node| node.thread());
            others.reserve(others.len());
        }
        others.push(node);
    }

    /// Makes the next node wait for them all.
    pub fn precede(&self, kind: EdgeKind, graph: &mut GraphWriter) {
        graph.after(kind, self.latest);
        self.others
            .iter()
            .flat_map(|others| others.iter())
            .for_each(|&node| graph.after(kind, node));
    }
}

/// Something that many nodes can use at once, and one at a time can change.
#[derive(Default)]
pub struct Shared {
    changed: Dependency,
    users: Dependencies,
}

impl Shared {
    /// The next node uses it.
    #[inline]
    pub fn uses(&mut self, kind: EdgeKind, graph: &mut GraphWriter) {
        graph.after(kind, self.changed);
        self.users.add(graph.next_node());
    }

    /// The next node changes it.
    pub fn changes(&mut self, kind: EdgeKind, graph: &mut GraphWriter) {
        std::mem::take(&mut self.users).precede(kind, graph);
        take_turn(&mut self.changed, kind, graph);
    }
}

/// The next node follows the last of a chain, and becomes its last.
#[inline]
pub fn take_turn(last: &mut Dependency, kind: EdgeKind, graph: &mut GraphWriter) {
    graph.after(kind, std::mem::replace(last, graph.next_node()));
}

/// The position of an open file. Writes at it commute: in any order they leave the same size and
/// position, and what they write means nothing.
#[derive(Default)]
pub struct Position {
    last: Dependency,
    writers: Shared,
}

impl Position {
    /// The next node reads or moves it.
    #[inline]
    pub fn moves(&mut self, graph: &mut GraphWriter) {
        self.writers.changes(Descriptor, graph);
        self.last = graph.next_node();
    }

    /// The next node writes at it.
    #[inline]
    pub fn writes(&mut self, graph: &mut GraphWriter) {
        self.writers.uses(Descriptor, graph);
        take_turn(&mut self.last, write_order(graph), graph);
    }
}

/// The kind of an edge between two writes that the adaptive order may drop.
#[inline]
fn write_order(graph: &GraphWriter) -> EdgeKind {
    if graph.keeps_all_edges() { WriteOrder } else { Data }
}

/// The writes of a file that are kept apart; older ones are merged, replay thread by replay thread.
const WRITES: usize = 32;
/// The reads of a file that are kept in case a write turns out to have overlapped them.
const READS: usize = 64;

/// One access to some bytes.
#[derive(Clone)]
pub struct Access {
    pub bytes: Range<u64>,
    pub start: Nanos,
    pub finish: Nanos,
}

#[derive(Clone)]
struct Past {
    bytes: Range<u64>,
    done: Dependency,
    serial: u64,
    finish: Nanos,
}

impl Past {
    /// An access by the next node.
    #[inline]
    fn new(Access { bytes, finish, .. }: Access, graph: &GraphWriter) -> Past {
        Past { bytes, done: graph.next_node(), serial: graph.event.serial, finish }
    }

    #[inline]
    fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

fn span(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// A file's bytes, size and attributes.
#[derive(Default)]
pub struct Contents {
    /// Truncation and the like change this; every other call uses it.
    pub whole: Shared,
    /// A size that the file is known to have at least.
    size: u64,
    resized: Nanos,
    writes: Vec<Past>,
    reads: VecDeque<Past>,
    /// The reads that met the end, which would return more after a write that moves it.
    at_end: Dependencies,
    /// Whether it has had writes at its end, and at a place. Their order decides its size.
    has_appends: bool,
    has_placed_writes: bool,
}

impl Contents {
    /// Notes that the file is at least this long.
    #[inline]
    pub fn reaches(&mut self, size: u64) {
        self.size = self.size.max(size);
    }

    /// Whether a write that ends here may make the file longer.
    pub fn would_grow(&self, end: u64) -> bool {
        end > self.size
    }

    /// Orders a read that got `moved` bytes; says whether it overlapped an earlier write in time.
    #[inline]
    pub fn read(
        &mut self,
        access: Access,
        moved: u64,
        alone: bool,
        graph: &mut GraphWriter,
    ) -> bool {
        self.whole.uses(Data, graph);
        let mut raced = self.resized > access.start && self.whole.changed.thread() != graph.current;
        for write in self.writes.iter().filter(|write| write.overlaps(&access.bytes)) {
            raced |= write.finish > access.start && write.done.thread() != graph.current;
            graph.after(Data, write.done);
        }
        if moved < access.bytes.end - access.bytes.start {
            self.at_end.add(graph.next_node());
        }
        if !alone {
            if self.reads.len() == READS {
                self.reads.pop_front();
            }
            self.reads.push_back(Past::new(access, graph));
        }
        raced
    }

    /// Orders a write. An append, or a write at an unknown place, runs to the largest offset.
    pub fn write(&mut self, mut access: Access, at_position: bool, graph: &mut GraphWriter) {
        self.whole.uses(Data, graph);
        self.has_appends |= access.bytes.end == u64::MAX;
        self.has_placed_writes |= access.bytes.end < u64::MAX;
        let kind =
            if self.has_appends && self.has_placed_writes { Data } else { write_order(graph) };
        graph.thread().unsynced = graph.next_node();
        if self.would_grow(access.bytes.end) {
            // A hole that the write leaves behind it is its doing too.
            access.bytes.start = access.bytes.start.min(self.size);
            self.at_end.precede(Data, graph);
            if access.bytes.end < u64::MAX {
                self.size = access.bytes.end;
            }
        }
        self.excuse_reads(&access, graph);
        // This write ends after those that it waits for, so in a long list it stands for them.
        let (bytes, crowded) = (access.bytes.clone(), kind == Data && self.writes.len() >= WRITES);
        self.writes.retain(|write| {
            let overlaps = write.overlaps(&bytes);
            if overlaps {
                graph.after(kind, write.done);
            }
            if overlaps && crowded {
                access.bytes = span(&access.bytes, &write.bytes);
            }
            !(overlaps && crowded)
        });
        if at_position && kind == WriteOrder {
            // Until it is done, the writes after it land that much lower.
            access.bytes.end = u64::MAX;
        }
        self.written(access, graph);
    }

    /// Notes that the bytes are in the file once the next node is done.
    pub fn written(&mut self, access: Access, graph: &GraphWriter) {
        if self.writes.len() >= WRITES && self.writes.len() == self.writes.capacity() {
            self.coarsen();
        }
        self.writes.push(Past::new(access, graph));
    }

    /// Merges each replay thread's older writes into one that spans them and has the last one's node.
    fn coarsen(&mut self) {
        let newer = self.writes.split_off(self.writes.len() - WRITES / 4);
        self.writes.sort_unstable_by_key(|write| write.done);
        self.writes.dedup_by(|later, kept| {
            let same = later.done.thread() == kept.done.thread();
            if same {
                *kept = Past { bytes: span(&kept.bytes, &later.bytes), ..*later };
            }
            same
        });
        self.writes.extend(newer);
        self.writes.reserve(self.writes.len() / 2);
    }

    /// Orders a sync, which is there to write out what came before it.
    pub fn sync(&mut self, start: Nanos, graph: &mut GraphWriter) {
        self.whole.uses(Data, graph);
        // A thread that has just written is there for its own bytes, and met the others' by chance.
        let own = std::mem::take(&mut graph.thread().unsynced);
        let has_written = self.writes.iter().any(|write| write.done == own);
        for write in self.writes.iter().filter(|write| write.finish <= start) {
            let is_chance = has_written && write.done != own;
            graph.after(if is_chance { write_order(graph) } else { Data }, write.done);
        }
    }

    /// Orders a change of size, to `size` if that is known.
    pub fn resize(
        &mut self,
        size: Option<u64>,
        (start, finish): (Nanos, Nanos),

        graph: &mut GraphWriter,
    ) {
        self.excuse_reads(&Access { bytes: 0..u64::MAX, start, finish }, graph);
        self.whole.changes(Data, graph);
        self.writes.clear();
        self.at_end = Dependencies::default();
        (self.size, self.resized) = (size.unwrap_or(self.size), finish);
    }

    /// A read that ended while this change was under way may have seen it.
    fn excuse_reads(&self, change: &Access, graph: &mut GraphWriter) {
        let during = self.reads.iter().rev().take_while(|read| read.finish > change.start);
        for read in during.filter(|read| read.overlaps(&change.bytes)) {
            if read.done.thread() != graph.current {
                graph.raced_reads.set(read.serial, Some(true));
            }
        }
    }

    /// Its last user and the last read that met its end, if that is all there is to know.
    pub fn readers(&self) -> Option<[Dependency; 2]> {
        let (Shared { changed, users }, at_end) = (&self.whole, &self.at_end);
        let is_unchanged = changed.value() == 0 && self.writes.is_empty() && self.size == 0;
        let has_one_reader = users.others.is_none() && at_end.others.is_none();
        (is_unchanged && has_one_reader).then_some([users.latest, at_end.latest])
    }

    /// Those of a file that has had only these [`Contents::readers`].
    pub fn read_by(readers: [Dependency; 2]) -> Contents {
        let [users, at_end] = readers.map(|latest| Dependencies { latest, others: None });
        Contents { whole: Shared { users, ..Shared::default() }, at_end, ..Contents::default() }
    }

    /// Gives back the memory that only an open file needs.
    pub fn rest(&mut self) {
        self.reads = VecDeque::new();
        if self.writes.len() > WRITES / 4 {
            self.coarsen();
        }
        self.writes.shrink_to_fit();
    }
}
