//! Joins block events into requests.

use iotape_model::{BlockRequest, Event};

/// The requests in flight.
#[derive(Default)]
pub struct Requests {}

impl Requests {
    /// Takes a block event, a thread's name or a tick.
    pub fn push(&mut self, _event: &Event, _sink: &mut impl FnMut(&BlockRequest)) {}

    /// Gives `sink` the requests that never completed.
    pub fn finish(&mut self, _sink: &mut impl FnMut(&BlockRequest)) {}
}
