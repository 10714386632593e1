//! Internal to iotape: turns events into operations.
//!
//! A [`Resolver`] takes a trace's events in order. Those of the block layer go to [`block`]. The
//! others pass `lookahead`, which holds some back until later ones explain them, and reach `files`,
//! which knows threads, descriptors and open files. That asks `names` where paths lead. `names`
//! also remembers how each name was first found, which gives the [`StartingTree`].

mod arena;
pub mod block;
mod dirty;
mod files;
mod kinds;
pub mod limits;
mod lookahead;
mod names;
mod origin;
mod stacking;
mod tree;

pub use dirty::DirtyPages;
pub use tree::*;

use files::Files;
use iotape_model::{
    Bytes, Damage, Event, EventKind, FileId, Header, Health, Nanos, Operation, Source, SourceError,
};
use lookahead::Lookahead;
use stacking::Stacking;

/// Stands in for the starting directory of a trace that does not show it.
pub const STAND_IN_DIRECTORY: &str = "/unknown-cwd";
/// Starts the name of what stands in for a link's target, where the trace does not show that.
pub const STAND_IN_TARGET: &str = ".iotape-target-";

/// The path under a root of a file that was open and had lost its name.
pub fn unlinked_stand_in(file: FileId) -> Bytes {
    format!("/.iotape-unlinked-{file}").as_str().into()
}

/// An event, or an operation that one led to.
pub enum Pulled<'a> {
    /// An event, which comes before the operations that it completes.
    Event(&'a Event),
    /// An operation.
    Operation(&'a Operation<'a>),
}

/// Turns a trace's events into operations.
pub struct Resolver {
    lookahead: Lookahead,
    files: Files,
    block: block::Requests,
    stacking: Stacking,
    events: u64,
    lost: u64,
    /// The earliest start and the latest finish.
    first: Nanos,
    last: Nanos,
}

impl Resolver {
    /// A resolver that forgets what it no longer needs.
    pub fn new(header: &Header) -> Resolver {
        Resolver::with(header, false)
    }

    /// A resolver that also infers the starting tree.
    pub fn with_tree(header: &Header) -> Resolver {
        Resolver::with(header, true)
    }

    fn with(header: &Header, tree: bool) -> Resolver {
        Resolver {
            lookahead: Lookahead::new(header, tree),
            files: Files::new(header, tree),
            block: block::Requests::default(),
            stacking: Stacking::default(),
            events: 0,
            lost: 0,
            first: Nanos(u64::MAX),
            last: Nanos::ZERO,
        }
    }

    /// Asks for an [`Operation::Descriptor`] for each descriptor on storage that is open before the
    /// first call that starts at `time` or later.
    pub fn describe_descriptors_at(&mut self, time: Nanos) {
        self.files.describe_at = time;
    }

    /// Gives `each` the events, all at `time`, with which a trace could begin here: the threads,
    /// what they have open and mapped, and their async requests. It is for a recorder's events,
    /// none of which the resolver holds back.
    pub fn checkpoint(&mut self, time: Nanos, each: &mut impl FnMut(&Event)) {
        self.files.checkpoint(time, each);
    }

    /// Reads `source` to its end, or until `each` fails, and says how complete the trace was.
    /// `unreadable` makes the caller's error of the source's.
    #[inline]
    pub fn run<E>(
        &mut self,
        source: &mut impl Source,
        unreadable: impl Fn(SourceError) -> E,
        mut each: impl FnMut(Pulled) -> Result<(), E>,
    ) -> Result<Health, E> {
        let (mut more, mut failure) = (true, None);
        while more && failure.is_none() {
            let mut give = |item: Pulled| {
                if failure.is_none()
                    && let Err(error) = each(item)
                {
                    failure = Some(error);
                }
            };
            more = self.pull(source, &mut give).map_err(&unreadable)?;
        }
        failure.map_or_else(|| Ok(self.health(source.damage())), Err)
    }

    /// Takes one event from `source`, and gives `sink` that and its operations. At the source's end
    /// it finishes instead, and says false.
    #[inline]
    pub fn pull(
        &mut self,
        source: &mut impl Source,
        sink: &mut impl FnMut(Pulled),
    ) -> Result<bool, SourceError> {
        let Some(event) = source.next_event()? else {
            self.finish(&mut |operation| sink(Pulled::Operation(operation)));
            return Ok(false);
        };
        sink(Pulled::Event(event));
        self.push(event, &mut |operation| sink(Pulled::Operation(operation)));
        Ok(true)
    }

    /// Takes the next event, and gives `sink` the operations that it completes.
    #[inline]
    pub fn push(&mut self, event: &Event, sink: &mut impl FnMut(&Operation)) {
        match event.kind {
            EventKind::Tick => {}
            EventKind::Lost(count) => self.lost = self.lost.saturating_add(count),
            _ => {
                self.events += 1;
                self.first = self.first.min(event.start());
                self.last = self.last.max(event.time);
            }
        }
        if let EventKind::Block(_) | EventKind::Name(_) | EventKind::Lost(_) | EventKind::Tick =
            event.kind
        {
            self.block.push(event, &mut |request| sink(&Operation::Request(request)));
            if let EventKind::Block(block) = &event.kind {
                return self.stacking.note(block);
            }
        }
        if self.lookahead.lets_through(event, &mut self.files) {
            self.files.push(event, sink);
        } else {
            self.lookahead.hold(event, &mut self.files, sink);
        }
    }

    /// Gives `sink` whatever was held back.
    pub fn finish(&mut self, sink: &mut impl FnMut(&Operation)) {
        self.lookahead.drain(0, &mut self.files, sink);
        self.files.finish(self.last, sink);
        self.block.finish(&mut |request| sink(&Operation::Request(request)));
    }

    /// How complete the trace was, given what its reader found.
    pub fn health(&self, damage: Damage) -> Health {
        let (events, lost, duration) = (self.events, self.lost, self.last - self.first);
        let mut health = Health {
            events,
            lost,
            start: self.first.min(self.last),
            duration,
            damage,
            blind_spots: Vec::new(),
            stacked: self.stacking.pairs(),
        };
        self.files.report(&mut health);
        health.damage.warnings.extend(self.block.warnings());
        health
    }

    /// The starting tree, once the whole trace has been pushed.
    pub fn starting_tree(self) -> StartingTree {
        self.files.starting_tree()
    }
}
