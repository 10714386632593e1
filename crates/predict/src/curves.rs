//! How the run time depends on IOPS and on latency, and the misses on memory.

use crate::pages::PAGE;
use crate::{CacheStart, Disk, PredictError, Program, Scenario, in_parallel};
use iotape_model::Nanos;

const LATENCIES_US: [u64; 7] = [50, 100, 200, 500, 1000, 2000, 5000];

/// Three curves, each in rising order. One that the trace gives no cause for is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Curves {
    /// The run time by the limit on IOPS, at [`Curves::LATENCY`].
    pub iops: Vec<(f64, Nanos)>,
    /// The run time by the latency, without a limit.
    pub latency: Vec<(Nanos, Nanos)>,
    /// The miss ratio by the bytes of the page cache.
    pub memory: Vec<(u64, f64)>,
}

impl Curves {
    /// The latency of the disks whose IOPS vary.
    pub const LATENCY: Nanos = Nanos(500_000);
}

impl Program {
    /// Works out the curves, with all files on one disk whose flushes take no time.
    pub fn curves(&self) -> Result<Curves, PredictError> {
        let on = |latency, iops| {
            self.simulate(&Scenario::default().on(&Disk { latency, iops, ..Disk::default() }))
        };
        let mut curves = Curves { memory: self.miss_curve()?, ..Curves::default() };
        let unlimited = on(Curves::LATENCY, None)?;
        let Some(operations @ 1..) = unlimited.traffic.first().map(|traffic| traffic.operations)
        else {
            return Ok(curves);
        };
        // The curve bends at about the rate that the program reaches without a limit.
        let knee = operations as f64 / unlimited.time.seconds();
        let steps = (0..8).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let rates = Vec::from_iter(steps.filter(|&iops| iops > knee / 10.0).take(7));
        curves.iops =
            in_parallel(&rates, |&iops| Ok((iops, on(Curves::LATENCY, Some(iops))?.time)))?;
        let latencies = LATENCIES_US.map(|micros| Nanos(micros * 1000));
        curves.latency =
            in_parallel(&latencies, |&latency| Ok((latency, on(latency, None)?.time)))?;
        Ok(curves)
    }

    fn miss_curve(&self) -> Result<Vec<(u64, f64)>, PredictError> {
        let cold = self.misses(&Scenario { cache: CacheStart::Cold, ..Scenario::default() })?;
        let Some(cold) = cold.filter(|cold| cold.pages_read > 0) else { return Ok(Vec::new()) };
        let most = (cold.pages_added * PAGE).next_power_of_two().max(4 << 20);
        let sizes = (0..8).rev().map(|halvings| most >> halvings).filter(|&bytes| bytes >= 1 << 20);
        in_parallel(&Vec::from_iter(sizes), |&bytes| {
            let misses = self.misses(&Scenario { memory: Some(bytes), ..Scenario::default() })?;
            Ok((bytes, misses.unwrap_or_default().ratio()))
        })
    }
}
