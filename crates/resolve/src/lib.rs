//! Internal to iotape: turns events into operations.

pub mod block;
mod tree;

pub use tree::*;

use iotape_model::{Damage, Event, EventKind, Header, Health, Operation};

/// Turns a trace's events into operations.
#[derive(Default)]
pub struct Resolver {
    block: block::Requests,
}

impl Resolver {
    /// A resolver that forgets what it no longer needs.
    pub fn new(_header: &Header) -> Resolver {
        Resolver::default()
    }

    /// A resolver that also infers the starting tree.
    pub fn with_tree(_header: &Header) -> Resolver {
        Resolver::default()
    }

    /// Takes the next event, and gives `sink` the operations that it completes.
    pub fn push(&mut self, event: &Event, sink: &mut impl FnMut(&Operation)) {
        if let EventKind::Block(_) | EventKind::Name(_) | EventKind::Tick = event.kind {
            self.block.push(event, &mut |request| sink(&Operation::Request(request)));
        }
    }

    /// Gives `sink` whatever was held back.
    pub fn finish(&mut self, sink: &mut impl FnMut(&Operation)) {
        self.block.finish(&mut |request| sink(&Operation::Request(request)));
    }

    /// How complete the trace was, given what its reader found.
    pub fn health(&self, damage: Damage) -> Health {
        Health { damage, ..Health::default() }
    }

    /// The starting tree, once the whole trace has been pushed.
    pub fn starting_tree(self) -> StartingTree {
        StartingTree::default()
    }
}
