//! The length of the run without its waits for a CPU, which are no fault of storage.

use iotape_model::{Nanos, Operation, Window};

pub(crate) struct RunLength {
    window: Window,
    runnable: Nanos,
    /// The threads that are alive, and the sum of all exits' times less all starts'.
    threads: i128,
    lives: i128,
}

impl RunLength {
    pub(crate) fn new(window: Window) -> RunLength {
        RunLength { window, runnable: Nanos::ZERO, threads: 0, lives: 0 }
    }

    pub(crate) fn note(&mut self, operation: &Operation) {
        match *operation {
            Operation::Wait { wait, .. } => self.runnable += wait.runnable,
            Operation::Spawn { time, .. } => {
                self.threads += 1;
                self.lives -= i128::from(self.window.nearest(time).0);
            }
            Operation::Exit { time, .. } => {
                self.threads -= 1;
                self.lives += i128::from(self.window.nearest(time).0);
            }
            _ => {}
        }
    }

    /// At most how long the run would have been with CPUs to spare: its threads end to end.
    pub(super) fn unhindered(&self, start: Nanos, run: Nanos) -> Nanos {
        let end = i128::from((start + run).0);
        let lives = self.lives + self.threads * end - i128::from(self.runnable.0);
        let lives = u64::try_from(lives).ok().filter(|_| self.runnable > Nanos::ZERO);
        lives.map_or(run, |lives| run.min(Nanos(lives)))
    }
}
