//! Async requests, which go through the kernel while their threads do other things.

use crate::demand::Demand;
use crate::disk::Wait;
use crate::kernel::{Job, Kernel};
use foldhash::HashMap;
use iotape_model::Nanos;
use iotape_workload::{RingWait, Slot};
use std::collections::{BTreeMap, VecDeque};

/// One request.
pub struct Request {
    pub serial: u64,
    pub file: Slot,
    pub demand: Demand,
    /// Without one it takes its recorded time.
    pub job: Option<Job>,
    /// Whether the next request starts only when this one has ended.
    pub is_linked: bool,
}

/// Linked requests, of which the first is under way.
struct Chain {
    ring: Slot,
    current: Request,
    rest: VecDeque<Request>,
    started: Nanos,
}

#[derive(Default)]
struct Ring {
    batch: Vec<Request>,
    /// The serial number and file of each request that has not ended, and its chain's latest wait.
    flying: Vec<(u64, Slot, Wait)>,
    /// How many more requests had ended by this point of the recording than have here.
    behind: i64,
    /// Those among them that the thread needs, whatever the count.
    awaited: Vec<u64>,
}

#[derive(Default)]
pub struct Rings {
    rings: HashMap<Slot, Ring>,
    /// By the time at which each goes on, and a number that keeps them apart.
    chains: BTreeMap<(Nanos, u64), Chain>,
    numbered: u64,
    /// The requests that have ended and how long they took, for the caller to take.
    pub ended: Vec<(Demand, Nanos)>,
}

impl Rings {
    pub fn queue(&mut self, ring: Slot, request: Request) {
        self.rings.entry(ring).or_default().batch.push(request);
    }

    /// Notes that a request had ended by this point of the recording.
    pub fn expect(&mut self, ring: Slot, serial: u64, is_awaited: bool) {
        let ring = self.rings.entry(ring).or_default();
        ring.behind += 1;
        if is_awaited && ring.flying.iter().any(|flying| flying.0 == serial) {
            ring.awaited.push(serial);
        }
    }

    pub fn submit(&mut self, slot: Slot, kernel: &mut Kernel, now: Nanos) {
        let ring = self.rings.entry(slot).or_default();
        let batch = std::mem::take(&mut ring.batch);
        let later = Wait { until: Nanos(u64::MAX), ..Wait::default() };
        ring.flying.extend(batch.iter().map(|request| (request.serial, request.file, later)));
        let mut batch = batch.into_iter();
        while let Some(current) = batch.next() {
            let mut rest = VecDeque::new();
            while rest.back().unwrap_or(&current).is_linked
                && let Some(next) = batch.next()
            {
                rest.push_back(next);
            }
            self.serve(Chain { ring: slot, current, rest, started: now }, kernel, now);
        }
    }

    fn serve(&mut self, mut chain: Chain, kernel: &mut Kernel, now: Nanos) {
        let ring = self.rings.entry(chain.ring).or_default();
        loop {
            let Request { serial, demand, ref mut job, .. } = chain.current;
            let recorded = Wait { until: chain.started + Nanos(demand.slept), ..Wait::default() };
            let wait = match job {
                Some(job) => kernel.serve(job, now),
                None => Some(recorded).filter(|wait| wait.until > now),
            };
            let at = ring.flying.iter().position(|flying| flying.0 == serial);
            if let Some(wait) = wait {
                at.into_iter().for_each(|at| ring.flying[at].2 = wait);
                self.numbered += 1;
                self.chains.insert((wait.until, self.numbered), chain);
                return;
            }
            at.into_iter().for_each(|at| _ = ring.flying.swap_remove(at));
            ring.behind -= 1;
            ring.awaited.retain(|&awaited| awaited != serial);
            self.ended.push((demand, now - chain.started));
            let Some(next) = chain.rest.pop_front() else { return };
            (chain.current, chain.started) = (next, now);
        }
    }

    /// Takes the requests, and the kernel with them, up to `now`.
    #[inline]
    pub fn advance(&mut self, kernel: &mut Kernel, now: Nanos) {
        while let Some(next) = self.chains.first_entry().filter(|next| next.key().0 <= now) {
            let ((time, _), chain) = next.remove_entry();
            kernel.advance(time);
            self.serve(chain, kernel, time);
        }
        kernel.advance(now);
    }

    /// Until when a thread must at least sleep, if it waits for `wanted` or else for everything.
    pub fn wait(&self, ring: Slot, wanted: Option<RingWait>) -> Option<Wait> {
        let ring = self.rings.get(&ring)?;
        let must_wait = wanted.is_none_or(|RingWait { spare, file, .. }| {
            ring.behind > spare as i64
                || !ring.awaited.is_empty()
                || file != Slot::NONE && ring.flying.iter().any(|flying| flying.1 == file)
        });
        let waits = ring.flying.iter().map(|flying| flying.2);
        waits.filter(|_| must_wait).min_by_key(|wait| wait.until)
    }

    /// Forgets a ring whose requests have all ended, so that its slot can be used again.
    pub fn remove(&mut self, ring: Slot) {
        self.rings.remove(&ring);
    }
}
