//! Attaching the copies of each program (see `bpf/block/copies.h`), and counting what all missed.

use crate::probe::{Object, ProbeError, SharedWords};
use std::sync::atomic::Ordering;
use std::time::Duration;

/// Completion comes first, so that every request that is seen to start is seen to end.
const COMPLETIONS: [&str; 2] = ["block_rq_complete", "block_bio_complete"];
const EARLIER_STEPS: [&str; 13] = [
    "block_rq_requeue",
    "block_rq_issue",
    "block_rq_insert",
    "block_rq_merge",
    "block_unplug",
    "block_plug",
    "block_getrq",
    "block_bio_backmerge",
    "block_bio_frontmerge",
    "block_split",
    "block_bio_queue",
    "block_rq_remap",
    "block_bio_remap",
];
/// A completion can run in a task, in a soft interrupt on top of that, and in a hard one on top.
const CONTEXTS: usize = 3;
/// All the copies that the object has.
const COPIES: usize = 4;
/// How long a task that was preempted between two copies is given to reach the second.
const GRACE: Duration = Duration::from_millis(100);

pub fn attach(object: &mut Object) -> Result<(), ProbeError> {
    let (of_completions, of_others) =
        if object.is_preemptible() { (COPIES, COPIES) } else { (CONTEXTS, 1) };
    let completions = COMPLETIONS.map(|tracepoint| (tracepoint, of_completions));
    let others = EARLIER_STEPS.map(|tracepoint| (tracepoint, of_others));
    for (tracepoint, copies) in completions.into_iter().chain(others) {
        for copy in 0..copies {
            object.attach(&format!("{tracepoint}_copy{copy}"), tracepoint)?;
        }
    }
    Ok(())
}

/// Counts the events for which the kernel skipped every copy. They can be any disk's, since the
/// skip comes before a program's own filter.
pub struct Skips {
    rescues: SharedWords,
    /// The first copies' misses less the rescues, when the count began.
    before: u64,
}

impl Skips {
    pub fn starting_now(object: &Object) -> Result<Skips, ProbeError> {
        let skips = Skips { rescues: object.shared_words("rescues")?, before: 0 };
        Ok(Skips { before: misses(object).saturating_sub(skips.rescues()), ..skips })
    }

    pub fn count(&self, object: &Object) -> u64 {
        let missed = misses(object).saturating_sub(self.before);
        if missed > self.rescues() {
            std::thread::sleep(GRACE);
        }
        missed.saturating_sub(self.rescues())
    }

    fn rescues(&self) -> u64 {
        self.rescues.words()[0].load(Ordering::Acquire)
    }
}

fn misses(object: &Object) -> u64 {
    let tracepoints = COMPLETIONS.iter().chain(&EARLIER_STEPS);
    tracepoints.map(|name| object.skipped_runs_of(&format!("{name}_copy0"))).sum()
}
