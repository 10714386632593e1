//! Internal to iotape: turns events into operations.
//!
//! A [`Resolver`] takes a trace's events in order. Those of the block layer go to [`block`]. The
//! others pass `lookahead`, which holds some back until later ones explain them, and reach `files`,
//! which knows threads, descriptors and open files. That asks `names` where paths lead. `names`
//! also remembers how each name was first found, which gives the [`StartingTree`].

mod arena;
pub mod block;
mod files;
mod kinds;
pub mod limits;
mod lookahead;
mod names;
mod origin;
mod tree;

pub use tree::*;

use files::Files;
use iotape_model::{
    Damage, Event, EventKind, Header, Health, Nanos, Operation, Source, SourceError,
};
use lookahead::Lookahead;

/// Stands in for the starting folder of a trace that does not show it.
pub const STAND_IN_FOLDER: &str = "/unknown-cwd";
/// Starts the name of what stands in for a link's target, where the trace does not show that.
pub const STAND_IN_TARGET: &str = ".iotape-target-";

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
            events: 0,
            lost: 0,
            first: Nanos(u64::MAX),
            last: Nanos::ZERO,
        }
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
            if let EventKind::Block(_) = event.kind {
                return;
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
        let mut health = Health { events, lost, duration, damage, blind_spots: Vec::new() };
        self.files.report(&mut health);
        health
    }

    /// The starting tree, once the whole trace has been pushed.
    pub fn starting_tree(self) -> StartingTree {
        self.files.starting_tree()
    }
}
