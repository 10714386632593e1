//! Which of several requests for one place an event belongs to.
//!
//! Such twins have two causes. They may really be in flight together, and then they end first in,
//! first out. Or the older one ended unseen, and then first in, first out would pair every later
//! request at that place with the events of its successor. So the newest twin is the default, and
//! an older one is chosen only on evidence that it is still in flight:
//!
//! - its successor came too soon after it for it to have ended in between;
//! - it was in flight when the twin before it ended; or
//! - twins that were passed over on this device have mostly turned up again, and some lately.
//!
//! The last two hold only while its age is one that the device's recent latencies make plausible.

use super::pending::Step;
use iotape_model::{BlockOp, Nanos};

/// A twin that is passed over this often has ended unseen.
const MOST_PASSES: u8 = 64;
/// No device takes a request, completes it and is given the next within this time.
const INSTANT: Nanos = Nanos(1000);
/// An age of up to this many times the slowest recent latency is plausible.
const PLAUSIBLE: u64 = 4;
/// And one of up to this many is conceivable, if no other request is there for an event.
const CONCEIVABLE: u64 = 32;
/// After this many requests that overlapped no twin, earlier signs of overlap count no more.
const LONG_RUN: u64 = 8;

/// What is known of a request as a twin.
#[derive(Clone, Copy)]
pub struct Standing {
    /// When it reached its present stage.
    pub since: Nanos,
    passes: u8,
    /// Whether it was in flight when an earlier twin ended.
    accompanied: bool,
    /// Whether it is of a kind whose twins are sure to queue up.
    pub queues_up: bool,
}

impl Standing {
    pub fn since(since: Nanos) -> Standing {
        Standing { since, passes: 0, accompanied: false, queues_up: false }
    }

    /// Whether an event has gone to a later twin.
    pub fn is_passed_over(&self) -> bool {
        self.passes > 0
    }

    pub fn is_hopeless(&self) -> bool {
        self.passes >= MOST_PASSES
    }

    pub fn pass_over(&mut self) {
        self.passes = self.passes.saturating_add(1);
    }

    pub fn accompany(&mut self) {
        self.accompanied = true;
    }
}

/// The latencies of one operation, in nanoseconds.
#[derive(Clone, Copy)]
pub struct Pace {
    pub fastest: u64,
    /// A moving average.
    pub mean: u64,
    /// A maximum that fades with each request.
    pub slowest: u64,
}

/// What a device has shown of its requests from one stage on.
#[derive(Default)]
pub struct Twins {
    paces: [Option<Pace>; BlockOp::Other as usize + 1],
    /// How often twins were newly passed over, and how often an event then claimed such a one.
    passed: u64,
    returned: u64,
    /// The returns since the last long run of requests that overlapped no twin, and the present run.
    recent_returns: u64,
    alone: u64,
}

impl Twins {
    pub fn pace(&self, op: BlockOp) -> Option<Pace> {
        self.paces[op as usize]
    }

    /// The slowest recent latency of any operation.
    pub fn slowest(&self) -> Option<u64> {
        self.paces.iter().flatten().map(|pace| pace.slowest).max()
    }

    /// Notes how long a request took from this stage to its completion.
    pub fn learn(&mut self, op: BlockOp, Nanos(latency): Nanos) {
        let first = Pace { fastest: latency, mean: latency, slowest: latency };
        let pace = self.paces[op as usize].get_or_insert(first);
        pace.fastest = pace.fastest.min(latency);
        pace.mean = pace.mean - pace.mean / 16 + latency / 16;
        pace.slowest = latency.max(pace.slowest - pace.slowest / 128);
    }

    /// Whether twins are known to be in flight together on this device.
    pub fn overlap(&self) -> bool {
        // A single return can be the chance of two losses.
        self.recent_returns >= 2 && self.returned * 2 > self.passed
    }

    /// Whether `older` is still in flight, given the times of the twin after it and of the newest.
    pub fn is_current(&self, step: Step, op: BlockOp, older: Standing, later: [Nanos; 2]) -> bool {
        let [next, newest] = later;
        if older.since < step.last_loss && newest >= step.last_loss {
            return false;
        }
        let fastest = self.pace(op).map_or((step.time - next).0, |pace| pace.fastest);
        let is_crowded = next - older.since <= INSTANT.max(Nanos(fastest / 2));
        let is_plausible = self.is_plausible(step, op, older)
            || (step.time - older.since).0 <= (step.time - newest).0.saturating_mul(PLAUSIBLE);
        match older.is_passed_over() {
            true => is_plausible && self.overlap(),
            false if is_crowded || older.queues_up => true,
            false => is_plausible && (older.accompanied || self.overlap()),
        }
    }

    /// Whether a request's age is one that the device's recent latencies make likely.
    pub fn is_plausible(&self, step: Step, op: BlockOp, standing: Standing) -> bool {
        self.is_within(PLAUSIBLE, step, op, standing)
    }

    /// Whether a request that was passed over is a likelier owner of an event than one that lacks
    /// its issue.
    pub fn expects_back(&self, step: Step, op: BlockOp, standing: Standing) -> bool {
        self.overlap() && self.is_plausible(step, op, standing)
    }

    /// Whether an event that finds no better request can belong to this one.
    ///
    /// An old request that was passed over may have stalled. But where others have never turned
    /// up, it is likelier that the event's own request lacks its earlier steps.
    pub fn is_claimable(&self, step: Step, op: BlockOp, standing: Standing) -> bool {
        !standing.is_passed_over()
            || self.is_within(CONCEIVABLE, step, op, standing)
            || standing.passes == 1 && self.passed <= self.returned + 1
    }

    fn is_within(&self, times: u64, step: Step, op: BlockOp, standing: Standing) -> bool {
        let age = (step.time - standing.since).0;
        self.pace(op).is_some_and(|pace| age <= pace.slowest.saturating_mul(times))
    }

    /// Notes that an event went to `chosen`, and whether that newly passed over any twin.
    pub fn claim(&mut self, chosen: Standing, passes_over: bool) {
        self.passed += u64::from(passes_over);
        self.returned += u64::from(chosen.is_passed_over());
        self.recent_returns += u64::from(chosen.is_passed_over());
        self.alone = if chosen.is_passed_over() || chosen.accompanied { 0 } else { self.alone + 1 };
        if self.alone > LONG_RUN {
            self.recent_returns = 0;
        }
    }
}
