//! How far a CPU is from the machine's best speed, by the samples of `bpf/calls/speed.h`.

use iotape_model::Wait;

/// The quickest sample so far.
#[derive(Default)]
pub struct Speed {
    best: Option<u64>,
}

impl Speed {
    /// Takes a sample, where 0 is none, and gives the percentage by which it exceeds the best.
    pub fn slowdown(&mut self, sample: u64) -> Option<u16> {
        let best = Some(self.best.unwrap_or(sample).min(sample)).filter(|&best| best > 0)?;
        self.best = Some(best);
        Wait::slowdown_of(sample, best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sample_is_held_against_the_best_before_it() {
        let mut speed = Speed::default();
        let found = [0, 400, 200, 219, 0, 330, 9000].map(|sample| speed.slowdown(sample));
        assert_eq!(found, [None, Some(0), Some(0), Some(0), None, Some(60), None]);
    }
}
