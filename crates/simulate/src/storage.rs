//! What a simulation asks of the storage under it.

use iotape_model::Nanos;
use iotape_workload::{Node, NodeKind};

/// What a thread does next within a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageStep {
    /// It sleeps for this long, and then asks [`Storage::resume`].
    Sleep(Nanos),
    /// The call ends after this long, for which it needs no CPU.
    EndAfter(Nanos),
    /// The call ends after this much work on a CPU.
    EndAfterWork(Nanos),
}

/// Storage on a virtual clock. The times that it is given never fall, and a thread is in one call
/// at a time.
pub trait Storage {
    /// A thread starts a node's call. It is told of untimed calls too.
    fn begin(&mut self, thread: usize, node: &Node, now: Nanos) -> StorageStep;

    /// A thread's [`StorageStep::Sleep`] has ended.
    fn resume(&mut self, _thread: usize, _now: Nanos) -> StorageStep {
        StorageStep::EndAfterWork(Nanos::ZERO)
    }

    /// A thread that was waiting goes on, because of what `waker` has just done.
    fn woke(&mut self, _waker: usize, _woken: usize, _now: Nanos) {}

    /// A thread has done its last node.
    fn ended(&mut self, _thread: usize, _now: Nanos) {}
}

/// A function gives the duration of each call, from its node and its start.
impl<F: FnMut(&Node, Nanos) -> Nanos> Storage for F {
    #[inline]
    fn begin(&mut self, _: usize, node: &Node, now: Nanos) -> StorageStep {
        let took = self(node, now);
        match node.kind {
            NodeKind::Call { call } if !call.timed => StorageStep::EndAfterWork(Nanos::ZERO),
            _ => StorageStep::EndAfter(took),
        }
    }
}
