//! How far a CPU is from the machine's best speed, by the samples of `bpf/calls/speed.h`.

/// A smaller difference, in percent, is the samples' own scatter. Steps also keep the tape small.
const STEP: u64 = 10;
/// A sample that is slower than this, in percent, was interrupted.
const MOST: u64 = 300;

/// The quickest sample so far.
#[derive(Default)]
pub struct Speed {
    best: Option<u64>,
}

impl Speed {
    /// Takes a sample, where 0 is none, and gives the percentage by which it exceeds the best.
    pub fn slowdown(&mut self, sample: u64) -> Option<u16> {
        let best = self.best.unwrap_or(sample).min(sample);
        let percent = (sample - best).saturating_mul(100).checked_div(best)?;
        self.best = Some(best);
        (percent <= MOST).then_some((percent / STEP * STEP) as u16)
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
