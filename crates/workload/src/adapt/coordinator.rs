//! What the threads of one run share, beside their progress counters.

use super::jobs::JobQueue;
use super::logs::LogState;
use super::requests::{Requests, Service};
use crate::{Dependency, Graph, Reading};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The state of a [`Reading`]'s patterns during one run of a graph.
///
/// Each semaphore and each log has a progress counter, numbered after those of the threads, so a
/// thread waits for them as it does for any edge.
pub struct Coordinator<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) reading: &'a Reading,
    /// How often each semaphore has been taken, and given.
    semaphores: Vec<[AtomicU64; 2]>,
    logs: Vec<Mutex<LogState>>,
    pools: Vec<Mutex<JobQueue<'a>>>,
    pub(super) requests: Requests,
}

impl<'a> Coordinator<'a> {
    /// For a run in which the times of untraced clients' requests are multiplied by `pace`. At 0,
    /// each client sends its next request as soon as it has its reply.
    pub fn new(graph: &'a Graph, reading: &'a Reading, pace: f64) -> Coordinator<'a> {
        Coordinator {
            graph,
            reading,
            semaphores: reading.semaphores.iter().map(|_| Default::default()).collect(),
            logs: reading.logs.iter().map(|_| Mutex::default()).collect(),
            pools: reading
                .pools
                .iter()
                .map(|pool| JobQueue::new(graph, reading, pool).into())
                .collect(),
            requests: Requests::new(reading.clients.unwrap_or_default(), graph.summary.begin, pace),
        }
    }

    /// How many threads, real or not, a [`Dependency`] of this run can name.
    pub fn counters(&self) -> usize {
        self.graph.threads.len() + self.reading.shared_counters()
    }

    /// How the untraced clients have been served, if there are any.
    pub fn service(&self) -> Option<Service> {
        self.reading.clients.map(|_| self.requests.service())
    }

    /// Joins a semaphore's queue, and gives what must be reached to leave it.
    pub(super) fn take(&self, semaphore: usize) -> Dependency {
        let ticket = self.semaphores[semaphore][0].fetch_add(1, Relaxed) + 1;
        self.turn(semaphore, ticket)
    }

    /// What must be reached before the one with this place in a semaphore's queue may leave it.
    pub(super) fn turn(&self, semaphore: usize, ticket: u64) -> Dependency {
        self.given(semaphore, ticket.saturating_sub(self.reading.semaphores[semaphore]))
    }

    /// What is reached once a semaphore has been given to this often.
    pub(super) fn given(&self, semaphore: usize, count: u64) -> Dependency {
        Dependency::node(self.graph.threads.len() + semaphore, count)
    }

    /// Gives what lets the next in a semaphore's queue go, once it is posted.
    pub(super) fn give(&self, semaphore: usize) -> Dependency {
        self.given(semaphore, self.semaphores[semaphore][1].fetch_add(1, Relaxed) + 1)
    }

    /// What is reached once a log has had this many syncs.
    pub(super) fn syncs_of(&self, log: usize, count: u64) -> Dependency {
        Dependency::node(self.graph.threads.len() + self.semaphores.len() + log, count)
    }

    pub(super) fn log(&self, log: usize) -> MutexGuard<'_, LogState> {
        lock(&self.logs[log])
    }

    pub(crate) fn pool(&self, pool: usize) -> MutexGuard<'_, JobQueue<'a>> {
        lock(&self.pools[pool])
    }
}

/// A thread that panics ends the whole run, so what it left behind is never relied on.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
