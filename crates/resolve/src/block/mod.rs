//! Joins block events into requests.
//!
//! The kernel's events carry no request id, so they are matched by device, direction and sector.
//! Each queued piece waits by itself until an issue or a completion covers it. Merges therefore
//! need no event of their own, which matters: older kernels do not report the merging of two
//! requests, and a filtered trace reports none. Remaps are passed over, because the device that
//! receives the piece reports it as queued.
//!
//! Any event can be missing. A request that lacks its completion must not take that of a later one
//! ([`twins`]), nor count towards the queue depth for ever ([`depth`]).

mod appends;
mod depth;
mod device;
mod endings;
mod flushes;
mod gaps;
mod in_flight;
mod names;
mod pending;
mod pieces;
#[cfg(test)]
mod tests;
mod twins;

use device::DeviceQueue;
use foldhash::HashMap;
use iotape_model::{
    BlockAction, BlockRequest, Device, Event, EventKind, Nanos, Queued, block_flags,
};
use pending::Side;

/// The requests in flight.
#[derive(Default)]
pub struct Requests {
    devices: Vec<DeviceQueue>,
    places: HashMap<Device, usize>,
    names: names::ThreadNames,
    last_loss: Nanos,
}

impl Requests {
    /// Takes an event. Only block events, threads' names and notes of loss matter.
    pub fn push(&mut self, event: &Event, sink: &mut impl FnMut(&BlockRequest)) {
        let block = match &event.kind {
            EventKind::Block(block) => block,
            EventKind::Name(name) => return self.names.set(event.tid, name.clone()),
            EventKind::Lost(_) => return self.last_loss = event.time,
            _ => return,
        };
        use BlockAction::*;
        if matches!(block.action, Plug | Unplug { .. } | Remap { .. } | Message | Other(_)) {
            return;
        }
        let place = *self.places.entry(block.device).or_insert_with(|| {
            self.devices.push(DeviceQueue::new(block.device, event.time));
            self.devices.len() - 1
        });
        let device = &mut self.devices[place];
        let step = pending::Step { time: event.time, block, last_loss: self.last_loss };
        match block.action {
            Queue => device.queue(
                step,
                Queued {
                    time: event.time,
                    tid: event.tid,
                    pid: event.pid,
                    name: self.names.get(event.tid),
                    sector: block.sector,
                    bytes: block.bytes,
                    inode: block.inode,
                    owner: block.owner,
                    throttled: block.flags & block_flags::THROTTLED != 0,
                },
            ),
            BackMerge => device.pieces.merge(step, Side::Back),
            FrontMerge => device.pieces.merge(step, Side::Front),
            GetRequest => device.allocate(step),
            Insert => device.insert(step),
            Split { at } => device.pieces.split(step, at),
            Issue => device.issue(step),
            Requeue => device.requeue(step),
            Complete => device.complete(step, sink),
            _ => {}
        }
        device.shed(sink);
    }

    /// Gives `sink` the requests that never completed, earliest first.
    pub fn finish(&mut self, sink: &mut impl FnMut(&BlockRequest)) {
        let mut rest: Vec<_> = self.devices.iter_mut().flat_map(DeviceQueue::drain).collect();
        rest.sort_by_key(BlockRequest::start);
        rest.iter().for_each(sink);
    }

    /// What the user should know about events that were missing, once the trace is finished.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.devices.iter().flat_map(DeviceQueue::warnings)
    }
}
