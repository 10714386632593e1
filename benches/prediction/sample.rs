//! Repeated timings, and how well their median is known.

use iotape_testkit::bench::median;

/// The half-width at which a median counts as known.
const PRECISION: f64 = 0.03;

/// The seconds of some runs.
#[derive(Default)]
pub struct Sample(pub Vec<f64>);

impl Sample {
    pub fn median(&self) -> f64 {
        median(self.0.clone())
    }

    /// How far this median is from that of `truth`, as a fraction of that.
    pub fn error(&self, truth: &Sample) -> f64 {
        self.median() / truth.median() - 1.0
    }

    /// Half the width of the median's 95% interval, as a fraction of the median. The interval is
    /// between order statistics, so it assumes no distribution; it takes six runs to have one.
    pub fn uncertainty(&self) -> Option<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let runs = sorted.len();
        let (mut chance, mut tail) = (0.5f64.powi(runs as i32), 0.0);
        let dropped = (0..runs).take_while(|&below| {
            tail += chance;
            chance *= (runs - below) as f64 / (below + 1) as f64;
            tail <= 0.025
        });
        let dropped = dropped.last()?;
        Some((sorted[runs - 1 - dropped] - sorted[dropped]) / 2.0 / self.median())
    }

    pub fn is_resolved(&self) -> bool {
        self.uncertainty().is_some_and(|uncertainty| uncertainty <= PRECISION)
    }
}

impl std::fmt::Display for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:.0} ms", self.median() * 1e3)?;
        self.uncertainty().map_or(Ok(()), |half| write!(f, " ±{:.0}%", half * 100.0))
    }
}
