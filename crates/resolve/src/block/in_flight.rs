//! The unfinished requests at one stage, found by their place on the device.

use super::depth::Ticket;
use super::pending::{Pending, Step};
use super::twins::{Standing, Twins};
use iotape_model::{BlockOp, Nanos, Sector};
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

/// How many requests a search looks at, so that a pile-up at one sector cannot make it slow. The
/// others keep their places, and come into reach as these leave.
const REACH: usize = 256;

/// Direction, first sector, and order of arrival.
pub type Key = (BlockOp, Sector, u64);

/// How well a request suits an event. Lower is better.
#[derive(Clone, Copy, Default)]
pub struct Rank {
    /// It cannot well be the event's request. This counts for more than its age.
    pub misfit: bool,
    /// This decides only among those that are still in flight.
    pub preference: u8,
}

/// A request that a search found.
#[derive(Clone, Copy)]
pub struct Found {
    pub key: Key,
    pub is_passed_over: bool,
    has_twins: bool,
}

#[derive(Clone, Copy)]
struct Candidate {
    key: Key,
    since: Nanos,
    rank: Rank,
    is_stale: bool,
}

#[derive(Default)]
pub struct InFlight {
    requests: BTreeMap<Key, Box<Pending>>,
    arrivals: u64,
    pub twins: Twins,
    /// The twins that the latest search chose from, oldest first.
    candidates: Vec<Candidate>,
    /// The tickets of the requests that [`InFlight::claim`] has passed over.
    pub passed_over: Vec<Ticket>,
    /// The requests that it has given up.
    pub abandoned: Vec<Pending>,
}

fn all_at((op, sector): (BlockOp, Sector)) -> RangeInclusive<Key> {
    (op, sector, 0)..=(op, sector, u64::MAX)
}

impl InFlight {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn put(&mut self, request: Box<Pending>) -> Key {
        self.arrivals += 1;
        let key = (request.op, request.sector, self.arrivals);
        self.requests.insert(key, request);
        key
    }

    pub fn get(&mut self, key: Key) -> Option<&mut Pending> {
        self.requests.get_mut(&key).map(Box::as_mut)
    }

    pub fn take(&mut self, key: Key) -> Option<Box<Pending>> {
        self.requests.remove(&key)
    }

    /// The latest request to start at `place`.
    pub fn newest(&mut self, place: (BlockOp, Sector)) -> Option<&mut Pending> {
        let (key, request) = self.requests.range_mut(..=*all_at(place).end()).next_back()?;
        ((key.0, key.1) == place).then_some(request)
    }

    pub fn take_newest(&mut self, place: (BlockOp, Sector)) -> Option<Box<Pending>> {
        let (&key, _) = self.requests.range(all_at(place)).next_back()?;
        self.take(key)
    }

    /// Passes over the latest request at `place` that `has_ended`.
    pub fn pass_over_latest(
        &mut self,
        place: (BlockOp, Sector),
        has_ended: impl Fn(&Pending) -> bool,
    ) {
        let mut latest = self.requests.range_mut(all_at(place)).rev().take(REACH);
        if let Some((_, request)) = latest.find(|(_, request)| has_ended(request))
            && !request.standing.is_passed_over()
        {
            request.standing.pass_over();
            self.passed_over.extend(request.ticket);
        }
    }

    pub fn has(&self, place: (BlockOp, Sector)) -> bool {
        self.requests.range(all_at(place)).next().is_some()
    }

    /// The request at `place` that `step` most likely belongs to.
    #[inline]
    pub fn find(
        &mut self,
        step: Step,
        place: (BlockOp, Sector),
        rank: impl Fn(&InFlight, &Pending) -> Rank,
    ) -> Option<Found> {
        if self.requests.is_empty() {
            return None;
        }
        let here = self.requests.range((place.0, place.1, 0)..);
        let mut here = here.take_while(|(key, _)| (key.0, key.1) == place);
        let (&key, first) = here.next()?;
        if here.next().is_none() {
            return self.found(step, key, first.standing, false);
        }
        let key = self.choose(step, place, &rank)?;
        self.found(step, key, self.requests[&key].standing, true)
    }

    #[inline]
    fn found(&self, step: Step, key: Key, standing: Standing, has_twins: bool) -> Option<Found> {
        let found = Found { key, is_passed_over: standing.is_passed_over(), has_twins };
        self.twins.is_claimable(step, key.0, standing).then_some(found)
    }

    fn choose(
        &mut self,
        step: Step,
        place: (BlockOp, Sector),
        rank: &dyn Fn(&InFlight, &Pending) -> Rank,
    ) -> Option<Key> {
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.clear();
        let mut here = self.requests.range(all_at(place));
        let newest = here.next_back();
        for (&key, request) in here.take(REACH).chain(newest) {
            let (since, rank) = (request.standing.since, rank(self, request));
            candidates.push(Candidate { key, since, rank, is_stale: false });
        }
        if candidates.iter().any(|candidate| !candidate.rank.misfit) {
            candidates.retain(|candidate| !candidate.rank.misfit);
        }
        candidates.sort_by_key(|candidate| candidate.since);
        let newest = candidates.last()?.since;
        for at in 1..candidates.len() {
            let (next, older) = (candidates[at].since, &mut candidates[at - 1]);
            let standing = self.requests[&older.key].standing;
            older.is_stale = !self.twins.is_current(step, place.0, standing, [next, newest]);
        }
        let best = candidates.iter().min_by_key(|it| (it.is_stale, it.rank.preference));
        let best = best.map(|candidate| candidate.key);
        self.candidates = candidates;
        best
    }

    /// Takes out what the latest search found, for an event that ends its stage.
    #[inline]
    pub fn claim(&mut self, found: Found) -> Option<Box<Pending>> {
        let request = self.take(found.key)?;
        let passes_over = found.has_twins && self.mark_twins(request.standing);
        self.twins.claim(request.standing, passes_over);
        Some(request)
    }

    /// Tells the other twins of the choice, and says whether any is passed over for the first time.
    fn mark_twins(&mut self, chosen: Standing) -> bool {
        let mut is_first = false;
        for candidate in &self.candidates {
            let Some(twin) = self.requests.get_mut(&candidate.key) else { continue };
            if !candidate.is_stale {
                twin.standing.accompany();
            } else if candidate.since < chosen.since && !chosen.is_passed_over() {
                is_first |= !twin.standing.is_passed_over();
                twin.standing.pass_over();
                self.passed_over.extend(twin.ticket);
                if twin.standing.is_hopeless() {
                    self.abandoned.extend(self.requests.remove(&candidate.key).map(|twin| *twin));
                }
            }
        }
        is_first
    }

    /// The nearest request that starts before `sector` and passes `test`.
    pub fn find_before(
        &self,
        (op, sector): (BlockOp, Sector),
        test: impl Fn(&Pending) -> bool,
    ) -> Option<Key> {
        let mut before = self.requests.range((op, Sector(0), 0)..(op, sector, 0)).rev().take(REACH);
        before.find(|(_, request)| test(request)).map(|(key, _)| *key)
    }

    /// The first request that starts within `sectors` and passes `test`.
    pub fn find_within(
        &self,
        op: BlockOp,
        sectors: Range<Sector>,
        test: impl Fn(&Pending) -> bool,
    ) -> Option<Key> {
        let after =
            self.requests.range((op, sectors.start, 0)..(op, sectors.end.max(sectors.start), 0));
        after.take(REACH).find(|(_, request)| test(request)).map(|(key, _)| *key)
    }

    /// Cuts a request after `bytes`, if it is longer. Both halves stay here.
    pub fn cut(&mut self, key: Key, bytes: u64) -> Option<Found> {
        let rest = self.get(key)?.cut(bytes)?;
        Some(self.put(rest).into())
    }

    /// Takes out the requests that started at or before `time`, in the order of their places.
    pub fn take_until(&mut self, time: Nanos) -> impl Iterator<Item = Pending> {
        let taken = self.requests.extract_if(.., move |_, request| request.start() <= time);
        taken.map(|(_, request)| *request)
    }

    pub fn starts(&self) -> impl Iterator<Item = Nanos> {
        self.requests.values().map(|request| request.start())
    }
}

impl From<Key> for Found {
    fn from(key: Key) -> Found {
        Found { key, is_passed_over: false, has_twins: false }
    }
}
