//! Waits for a CPU, which make calls and runs long through no fault of storage.

use iotape_model::{CallOp, Nanos, Operation, ThreadId};
use std::collections::VecDeque;

const RECENT: usize = 256;

#[derive(Default)]
pub(super) struct CpuWaits {
    /// The last few long ones: whose, when it ended, and how long it was.
    recent: VecDeque<(ThreadId, Nanos, Nanos)>,
    total: Nanos,
    /// The threads that are alive, and the sum of all exits' times less all starts'.
    threads: i128,
    lives: i128,
}

impl CpuWaits {
    pub(super) fn note(&mut self, operation: &Operation) {
        match *operation {
            Operation::Wait { thread, time, wait, .. } => {
                self.total += wait.runnable;
                if wait.runnable >= Nanos::MILLISECOND {
                    self.recent.truncate(RECENT - 1);
                    self.recent.push_front((thread.id, time, wait.runnable));
                }
            }
            Operation::Spawn { time, .. } => {
                self.threads += 1;
                self.lives -= i128::from(time.0);
            }
            Operation::Exit { time, .. } => {
                self.threads -= 1;
                self.lives += i128::from(time.0);
            }
            _ => {}
        }
    }

    /// The call's time, without what it spent waiting for a CPU.
    pub(super) fn blocked(&self, op: &CallOp) -> Nanos {
        let within = self.recent.iter().filter(|(thread, end, _)| {
            *thread == op.thread.id && (op.start..=op.finish).contains(end)
        });
        op.call.duration.unwrap_or_default() - within.map(|wait| wait.2).sum()
    }

    /// At most how long the run would have been with CPUs to spare: its threads end to end.
    pub(super) fn unhindered(&self, run: Nanos) -> Nanos {
        let lives = self.lives + self.threads * i128::from(run.0) - i128::from(self.total.0);
        let lives = u64::try_from(lives).ok().filter(|_| self.total > Nanos::ZERO);
        lives.map_or(run, |lives| run.min(Nanos(lives)))
    }
}
