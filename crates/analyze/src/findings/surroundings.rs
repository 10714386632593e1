//! What findings need from beyond the calls on files: waits for a CPU, and block requests.

use super::amplification::Amplification;
use super::cpu_waits::CpuWaits;
use super::watcher::LOCK_WAIT;
use iotape_model::{CallOp, Header, Nanos, Operation};

pub(crate) struct Surroundings {
    pub(super) cpu: CpuWaits,
    pub(super) amplification: Option<Amplification>,
}

impl Surroundings {
    pub(crate) fn new(header: &Header) -> Surroundings {
        let amplification = header.layers.block.then(Amplification::default);
        Surroundings { cpu: CpuWaits::default(), amplification }
    }

    /// Takes an operation that is not a call.
    pub(crate) fn note(&mut self, operation: &Operation) {
        if let Some(amplification) = &mut self.amplification {
            amplification.note(operation);
        }
        self.cpu.note(operation);
    }

    /// The call's time, without its waits for a CPU if it is long enough for any finding to ask.
    #[inline(always)]
    pub(crate) fn blocked(&self, op: &CallOp) -> Nanos {
        let time = op.call.duration.unwrap_or_default();
        if time >= LOCK_WAIT { self.cpu.blocked(op) } else { time }
    }
}
