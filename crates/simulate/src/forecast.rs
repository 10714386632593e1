//! What a prediction says beside its time: its range, and how a server fares.

use crate::{Cpus, SimulateError, Storage, simulate_reading};
use iotape_model::Nanos;
use iotape_workload::{Clients, Graph, Inference, Reading, Service};

/// A server keeps up if its replies end no further behind the recorded ones than this fraction.
const SLACK: f64 = 0.05;

/// The least and the greatest time that a trace allows, as multiples of its likely time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// At most 1.
    pub low: f64,
    /// At least 1.
    pub high: f64,
}

/// Simulates each reading that the trace allows on storage of its own, if it allows several.
pub fn bounds<S: Storage>(
    graph: &Graph,
    inference: &Inference,
    cpus: Cpus,
    new_storage: impl Fn() -> S,
) -> Result<Bounds, SimulateError> {
    let mut bounds = Bounds { low: 1.0, high: 1.0 };
    if inference.others.is_empty() {
        return Ok(bounds);
    }
    let time = |reading| simulate_reading(graph, reading, 1.0, cpus, &mut new_storage());
    let likely = time(&inference.likely)?.time.max(Nanos(1));
    for reading in &inference.others {
        let ratio = time(reading)?.time.seconds() / likely.seconds();
        bounds = Bounds { low: bounds.low.min(ratio), high: bounds.high.max(ratio) };
    }
    Ok(bounds)
}

/// The factor by which a replay may be off even in the right reading. Time on a CPU, which takes
/// `cpu_share` of the run, is less certain than the storage's, since it is modelled and not made
/// again. So is the interleaving of threads that wait for each other.
pub fn margin(cpu_share: f64, is_concurrent: bool) -> f64 {
    1.06 + 0.10 * cpu_share.clamp(0.0, 1.0) + if is_concurrent { 0.05 } else { 0.0 }
}

/// The pace of the replies in a run, as a multiple of the recorded pace.
fn pace(clients: &Clients, service: &Service) -> f64 {
    clients.milestone_at.seconds() / service.milestone_at.max(Nanos(1)).seconds()
}

/// Whether a run answered as fast as the requests came, at their recorded times multiplied by `scale`.
pub fn keeps_up(clients: &Clients, service: &Service, scale: f64) -> bool {
    pace(clients, service) * scale * (1.0 + SLACK) >= 1.0
}

/// The multiple of the recorded load at which a server no longer keeps up, given how it `served`
/// the requests at that `scale`. If it fell behind, that run has shown its limit. If not, the limit is the pace of a
/// simulation in which each client asks again as soon as it can.
pub fn headroom(
    graph: &Graph,
    reading: &Reading,
    served: &Service,
    scale: f64,
    cpus: Cpus,
    storage: &mut impl Storage,
) -> Result<f64, SimulateError> {
    let clients = &reading.clients.unwrap_or_default();
    if !keeps_up(clients, served, scale) {
        return Ok(pace(clients, served));
    }
    let saturated = simulate_reading(graph, reading, 0.0, cpus, storage)?.service;
    Ok(pace(clients, saturated.as_ref().unwrap_or(served)).max(1.0 / scale))
}
