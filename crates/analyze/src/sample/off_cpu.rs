//! How much of a call its thread spent off the CPU, and why.

use foldhash::HashMap;
use iotape_model::{Nanos, ThreadId, Wait};

/// When a thread has had this many intervals since its last call, they are joined in pairs.
const HELD: usize = 128;

/// Time off the CPU, by cause.
#[derive(Clone, Copy, Default)]
pub(super) struct OffCpu {
    /// In uninterruptible sleep.
    pub on_storage: Nanos,
    /// In a sleep that a signal could end, as for a pipe or a socket, until it ran again.
    pub asleep: Nanos,
    /// Ready to run.
    pub runnable: Nanos,
}

impl OffCpu {
    fn plus(self, more: OffCpu) -> OffCpu {
        OffCpu {
            on_storage: self.on_storage + more.on_storage,
            asleep: self.asleep + more.asleep,
            runnable: self.runnable + more.runnable,
        }
    }
}

/// Each thread's off-CPU intervals since its last call, with the times at which they ended.
#[derive(Default)]
pub(super) struct Waits(HashMap<ThreadId, Vec<(Nanos, OffCpu)>>);

impl Waits {
    pub(super) fn add(&mut self, thread: ThreadId, end: Nanos, wait: &Wait) {
        let held = self.0.entry(thread).or_default();
        if held.len() == HELD {
            // A pair goes by its earlier end, so that no call gets a wait from before its start.
            for at in 0..HELD / 2 {
                held[at] = (held[2 * at].0, held[2 * at].1.plus(held[2 * at + 1].1));
            }
            held.truncate(HELD / 2);
        }
        let mut off_cpu = OffCpu { runnable: wait.runnable, ..OffCpu::default() };
        if wait.uninterruptible {
            off_cpu.on_storage = wait.duration - wait.runnable;
        } else if wait.duration > wait.runnable {
            off_cpu.asleep = wait.duration;
        }
        held.push((end, off_cpu));
    }

    /// The thread's time off the CPU since `start`.
    pub(super) fn since(&self, thread: ThreadId, start: Nanos) -> OffCpu {
        self.0.get(&thread).map_or_else(OffCpu::default, |held| sum_since(held, start))
    }

    /// The same for a call that has returned, after which no earlier interval matters.
    #[inline]
    pub(super) fn take(&mut self, thread: ThreadId, start: Nanos) -> OffCpu {
        let Some(held) = self.0.get_mut(&thread) else { return OffCpu::default() };
        let sum = sum_since(held, start);
        held.clear();
        sum
    }

    pub(super) fn forget(&mut self, thread: ThreadId) {
        self.0.remove(&thread);
    }
}

#[inline]
fn sum_since(held: &[(Nanos, OffCpu)], start: Nanos) -> OffCpu {
    let within = held.iter().rev().take_while(|(end, _)| *end > start);
    within.fold(OffCpu::default(), |sum, (_, one)| sum.plus(*one))
}
