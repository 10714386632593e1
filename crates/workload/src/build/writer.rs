//! Writes each replay thread's nodes, with their think times and edges.

use crate::packing::Pack;
use crate::rules::{Conditions, Rules};
use crate::spool::Table;
use crate::{
    Call, Clue, Dependency, Edge, EdgeKind, Edges, Node, NodeKind, NodeWriter, OUTSIDE, Op, Spool,
    ThinkTime, ThreadNodes,
};
use foldhash::HashMap;
use iotape_model::{CallOp, FileId, Nanos, Sys, ThreadId, Tid};
use std::io;

/// The graph so far. Nodes go to the current thread.
pub struct GraphWriter {
    pub threads: Vec<ThreadWriter>,
    pub current: usize,
    /// The event that the next nodes are made for.
    pub event: Event,
    /// The trace's time at which the graph begins.
    pub begin: Nanos,
    pub spool: Spool,
    pub conditions: Conditions,
    pub raced_reads: Table<2>,
    pub selected_bytes: Table<10>,
    /// The first failure to write, which ends the building.
    pub failure: Option<io::Error>,
    /// The nodes so far, and their count when a second traced thread came, in a trace with waits.
    /// From then on the adaptive order may drop edges and move nodes, so no edge is left implied.
    sequence: u64,
    pub own_edges_from: u64,
    /// The next node's clue.
    pub clue: Clue,
    /// The next node's edges, and room to pack them.
    edges: Vec<Edge>,
    packed_edges: Vec<u8>,
}

/// What a node keeps of its event.
#[derive(Clone, Copy, Default)]
pub struct Event {
    pub serial: u64,
    pub tag: u64,
    pub thread: ThreadId,
    pub file: Option<FileId>,
    pub start: Nanos,
}

impl Event {
    #[inline]
    pub fn of(op: &CallOp) -> Event {
        let file = super::subject(op).map(|(file, _)| file);
        Event { serial: op.serial, tag: 0, thread: op.thread.id, file, start: op.start }
    }
}

/// A replay thread that is being written.
#[derive(Default)]
pub struct ThreadWriter {
    pub written: ThreadNodes,
    pub traced: ThreadId,
    pub nodes: u64,
    /// The recorded time that is accounted for.
    pub cursor: Nanos,
    /// The think time since the last node, and the recorded time at which that ended.
    pub think: ThinkTime,
    think_from: Nanos,
    pub rules: Rules,
    /// Its last write, until it syncs.
    pub unsynced: Dependency,
    /// The nodes that are not on disk yet, between which a signal can still go.
    pending: NodeWriter,
    places: Vec<Place>,
    /// The highest value of each progress counter that the thread has waited for.
    known: HashMap<usize, u64>,
}

/// Where a pending node is, and the recorded times between which its think time lay.
#[derive(Clone, Copy)]
struct Place {
    byte: usize,
    from: Nanos,
    to: Nanos,
}

impl ThreadWriter {
    #[inline]
    fn work_until(&mut self, time: Nanos) {
        self.think.cpu += time - self.cursor;
        self.cursor = self.cursor.max(time);
    }
}

impl GraphWriter {
    pub fn new() -> io::Result<GraphWriter> {
        Ok(GraphWriter {
            threads: vec![ThreadWriter::default()],
            current: OUTSIDE,
            event: Event::default(),
            begin: Nanos::ZERO,
            spool: Spool::new()?,
            conditions: Conditions::default(),
            raced_reads: Table::default(),
            selected_bytes: Table::default(),
            failure: None,
            sequence: 0,
            own_edges_from: u64::MAX,
            clue: Clue::None,
            edges: Vec::new(),
            packed_edges: Vec::new(),
        })
    }

    /// Adds a replay thread, if a dependency can name it.
    pub fn add_thread(&mut self, tid: Tid) -> Option<usize> {
        let index = Some(self.threads.len()).filter(|&index| index < Dependency::THREADS)?;
        let (written, begin) = (ThreadNodes { tid, ..ThreadNodes::default() }, self.begin);
        self.threads.push(ThreadWriter {
            written,
            cursor: begin,
            think_from: begin,
            ..Default::default()
        });
        Some(index)
    }

    #[inline]
    pub fn thread(&mut self) -> &mut ThreadWriter {
        &mut self.threads[self.current]
    }

    /// What is reached once the next node is done.
    #[inline]
    pub fn next_node(&self) -> Dependency {
        Dependency::node(self.current, self.threads[self.current].nodes + 1)
    }

    /// Has all later nodes keep the edges that program order and other edges imply.
    pub fn keep_all_edges(&mut self) {
        self.own_edges_from = self.own_edges_from.min(self.sequence + 1);
    }

    #[inline]
    pub fn keeps_all_edges(&self) -> bool {
        self.own_edges_from != u64::MAX
    }

    /// Gives the next node an edge, unless program order implies it.
    #[inline]
    pub fn after(&mut self, kind: EdgeKind, on: Dependency) {
        let is_needed = on.thread() != self.current
            || self.keeps_all_edges() && kind != EdgeKind::WriteOrder && on < self.next_node();
        if is_needed && on.value() != 0 {
            self.edges.push(Edge { kind, on });
        }
    }

    /// Counts the recorded time up to `time` as the thread's own work.
    #[inline]
    pub fn work_until(&mut self, time: Nanos) {
        self.threads[self.current].work_until(time);
    }

    /// Counts the recorded time up to `time` as the recorder's or another thread's.
    pub fn delay_until(&mut self, time: Nanos) {
        let thread = self.thread();
        thread.think.delay += time - thread.cursor;
        thread.cursor = thread.cursor.max(time);
    }

    /// Leaves out the recorded time up to `time`, which the last node stands for.
    #[inline]
    pub fn resume_at(&mut self, time: Nanos) {
        let thread = self.thread();
        thread.cursor = thread.cursor.max(time);
        thread.think_from = thread.cursor;
    }

    /// Adds a call that is not one of the trace's.
    pub fn own_call(&mut self, sys: Sys, op: Op) {
        self.call(Call::own(sys, op), Nanos::ZERO);
    }

    /// Adds a call that ended at `finish`. If it is timed, it stands for the time until then.
    #[inline(always)]
    pub fn call(&mut self, call: Call, finish: Nanos) {
        self.add(NodeKind::Call { call }, Nanos::ZERO, finish);
        if call.timed {
            self.resume_at(finish);
        }
    }

    /// Adds a node after the think time so far. It lasted until `finish`, from `woken` at the earliest.
    #[inline(always)]
    pub fn add(&mut self, kind: NodeKind, woken: Nanos, finish: Nanos) {
        self.packed_edges.clear();
        if !self.edges.is_empty() {
            self.pack_edges();
        }
        let (count, event) = (self.threads.len(), self.event);
        let thread = &mut self.threads[self.current];
        let (traced, start) = match self.current {
            OUTSIDE => (event.thread, event.start),
            _ => (thread.traced, thread.cursor),
        };
        self.sequence += 1;
        let byte = thread.pending.bytes.len();
        thread.places.push(Place { byte, from: thread.think_from, to: thread.cursor });
        thread.pending.push(&Node {
            serial: event.serial,
            tag: event.tag,
            sequence: self.sequence,
            thread: traced,
            file: event.file.filter(|_| matches!(kind, NodeKind::Call { .. })),
            start,
            duration: finish - start.max(woken),
            think: std::mem::take(&mut thread.think),
            edges: Edges(&self.packed_edges),
            clue: std::mem::take(&mut self.clue),
            kind,
        });
        (thread.nodes, thread.think_from) = (thread.nodes + 1, thread.cursor);
        if kind.is_required() {
            thread.written.needed = thread.nodes;
        }
        if thread.pending.is_full(count) {
            self.flush(self.current);
        }
    }

    /// Packs the edges that the thread's earlier nodes do not imply. None may point past the nodes
    /// that exist: that is what rules out a deadlock.
    fn pack_edges(&mut self) {
        let (keeps_all, current) = (self.keeps_all_edges(), self.current);
        let is_soft = |edge: &Edge| edge.kind == EdgeKind::WriteOrder;
        self.edges.sort_unstable_by_key(|edge| (is_soft(edge), std::cmp::Reverse(edge.on)));
        // Its own thread's nodes may be in different jobs, so the last does not stand for the rest.
        self.edges.dedup_by(|edge, kept| {
            let is_implied = edge.on.counter() == kept.on.counter() && edge.on.thread() != current;
            is_soft(edge) == is_soft(kept) && (is_implied || edge.on == kept.on)
        });
        let ThreadWriter { nodes, cursor, known, .. } = &mut self.threads[self.current];
        if known.len() > 256 {
            known.clear();
        }
        let (waiter, since) = (Dependency::node(self.current, *nodes), *cursor);
        for Edge { kind, mut on } in self.edges.drain(..) {
            if !on.is_signal() && on.thread() != current {
                let other = &mut self.threads[on.thread()];
                on = Dependency::node(on.thread(), on.value().min(other.nodes));
                other.written.needed = other.written.needed.max(on.value());
            }
            let highest = self.threads[self.current].known.entry(on.counter()).or_default();
            let is_new = on.thread() != current && *highest < on.value();
            if is_new || keeps_all {
                Edge { kind, on }.pack(&mut self.packed_edges);
            }
            if is_new {
                *highest = on.value();
                self.threads[on.thread()]
                    .rules
                    .each()
                    .for_each(|rule| rule.awaited(on, waiter, since));
            }
        }
    }

    /// Makes a thread give a signal at the point where it was at `time`, which can be before its
    /// last nodes: a wake-up is reported only once the woken thread runs.
    pub fn signal(&mut self, index: usize, time: Nanos) -> Dependency {
        let (signal, count) = (Dependency::signal_at(index, time), self.threads.len());
        let thread = &mut self.threads[index];
        thread.written.signals = thread.written.signals.max(signal.value());
        thread.work_until(time);

        // The nodes from here on are packed again behind the signal, which takes a part of the
        // first one's think time.
        let at = thread.places.partition_point(|place| place.to < time);
        let end = thread.pending.bytes.len();
        let Place { byte, from, .. } = *thread.places.get(at).unwrap_or(&Place {
            byte: end,
            from: thread.think_from,
            to: time,
        });
        let later = thread.pending.bytes.split_off(byte);
        let mut rest = &later[..];
        let mut next = (!rest.is_empty()).then(|| Node::unpack(&mut rest));
        let think = match (&mut next, thread.places.get_mut(at)) {
            (Some(node), Some(place)) => split(&mut node.think, &mut place.from, time, place.to),
            _ => split(&mut thread.think, &mut thread.think_from, time, thread.cursor),
        };
        thread.pending.push(&Node {
            serial: next.map_or(self.event.serial, |next| next.serial),
            tag: 0,
            sequence: 0,
            thread: thread.traced,
            file: None,
            start: time,
            duration: Nanos::ZERO,
            think,
            edges: Edges::default(),
            clue: Clue::None,
            kind: NodeKind::Signal { value: signal.value() },
        });
        let next_byte = thread.pending.bytes.len();
        next.iter().for_each(|next| thread.pending.push(next));
        thread.pending.bytes.extend(rest);
        let new_end = thread.pending.bytes.len();
        for (nth, place) in thread.places[at..].iter_mut().enumerate() {
            place.byte = if nth == 0 { next_byte } else { place.byte + new_end - end };
        }
        thread.places.insert(at, Place { byte, from, to: time });
        if thread.pending.is_full(count) {
            self.flush(index);
        }
        signal
    }

    /// Writes out what a thread holds.
    pub fn flush(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        thread.places.clear();
        match thread.pending.flush(&self.spool) {
            Ok(list) => thread.written.list = list,
            Err(error) => _ = self.failure.get_or_insert(error),
        }
    }

    /// Ends the rules' view of the traced thread that a replay thread has played.
    pub fn finish_rules(&mut self, index: usize) {
        let mut rules = std::mem::take(&mut self.threads[index].rules);
        rules.each().for_each(|rule| rule.finish(&mut self.conditions));
    }
}

/// Takes from `think`, which is spread between `from` and `to`, the part before `time`.
fn split(think: &mut ThinkTime, from: &mut Nanos, time: Nanos, to: Nanos) -> ThinkTime {
    let (before, all) = (u128::from((time.min(to) - *from).0), u128::from((to - *from).0.max(1)));
    let [cpu, delay] = [&mut think.cpu, &mut think.delay].map(|whole| {
        let part = Nanos((u128::from(whole.0) * before / all) as u64);
        *whole = *whole - part;
        part
    });
    *from = time.max(*from);
    ThinkTime { cpu, delay, skipped_calls: 0 }
}
