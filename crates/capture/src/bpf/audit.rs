//! Comparing each thread's events with its I/O accounting, which `bpf/calls/audit.h` sends.

use super::decode::read;
use super::records::{AuditCounts, Head, RECORD_AUDIT};
use crate::probe::{Object, ProbeError};
use foldhash::HashMap;
use iotape_model::KernelCounter::{self, *};
use iotape_model::{
    Audit, AuditCheck, Call, Event, EventKind, Field, Nanos, Outcome, Sys, TaskAudit, Tid,
    request_flags,
};

const COUNTERS: [KernelCounter; 5] = [Reads, Writes, BytesRead, BytesWritten, BytesFetched];

/// The kernel fetches a little metadata between calls, as when it frees a file after its last
/// `close` has returned. So this much, or this share of all fetches, needs no explanation.
const STRAY_BYTES: u64 = 64 << 10;
const STRAY_SHARE: u64 = 1000;

/// Loads the programs that visit the threads, of which none is followed yet.
pub fn load(object: &mut Object) -> Result<(), ProbeError> {
    ["begin_audits", "end_audits"].into_iter().try_for_each(|program| object.visit_tasks(program))
}

/// Takes the counts of the threads that are followed now as their zero.
pub fn begin(object: &mut Object) -> Result<(), ProbeError> {
    object.visit_tasks("begin_audits")
}

/// What a thread's events add up to.
#[derive(Default)]
struct Recorded {
    counts: [u64; COUNTERS.len()],
    /// The kernel's counts, if they came while the recording was closing. Events can still follow.
    kernel: Option<Box<AuditCounts>>,
}

impl Recorded {
    fn add(&mut self, counter: KernelCounter, amount: u64) {
        self.counts[counter as usize] += amount;
    }
}

/// The audit while the recording runs. It remembers only the threads that are alive.
#[derive(Default)]
pub struct Auditor {
    threads: HashMap<Tid, Recorded>,
    sums: TaskAudit,
    is_closing: bool,
    /// Whether those hooks have shown that they work. Only then do they excuse a fetch.
    has_seen_faults: bool,
    has_seen_uring: bool,
}

impl Auditor {
    /// Counts an event that the recorder yields.
    #[inline]
    pub fn count(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Call(call) => self.count_call(event.tid, call),
            EventKind::Fault(fault) => {
                self.has_seen_faults = true;
                if let Some(bytes @ 1..) = fault.fetched {
                    self.threads.entry(event.tid).or_default().add(BytesFetched, bytes);
                }
            }
            EventKind::Submit(request) => {
                let flags = request.get(Field::RequestFlags).unwrap_or(0);
                self.has_seen_uring |= flags & request_flags::URING != 0;
            }
            EventKind::Superseded { former } => {
                let recorded = self.threads.remove(former).unwrap_or_default();
                if let Some(leader) = self.threads.insert(event.tid, recorded) {
                    self.settle(leader);
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn count_call(&mut self, tid: Tid, call: &Call) {
        let (reads, writes) = is_accounted(call.sys);
        let fetched = call.unsigned(Field::Fetched).unwrap_or(0);
        if !(reads || writes || fetched > 0) || call.outcome == Outcome::Unknown {
            return;
        }
        let bytes = call.outcome.value().map_or(0, |bytes| bytes.max(0) as u64);
        let recorded = match self.threads.get_mut(&tid) {
            Some(recorded) => recorded,
            None => self.threads.entry(tid).or_default(),
        };
        recorded.add(BytesFetched, fetched);
        if reads {
            recorded.add(Reads, 1);
            recorded.add(BytesRead, bytes);
        }
        if writes {
            recorded.add(Writes, 1);
            recorded.add(BytesWritten, bytes);
        }
    }

    /// Takes the record if it has a thread's counts, and says whether it had.
    #[inline]
    pub fn take(&mut self, record: &[u8]) -> bool {
        let is_counts = u32::from(read::<Head>(record).kind) == RECORD_AUDIT;
        if is_counts {
            self.take_counts(read(record));
        }
        is_counts
    }

    #[cold]
    fn take_counts(&mut self, kernel: AuditCounts) {
        let tid = Tid(kernel.head.tid);
        let mut recorded = self.threads.remove(&tid).unwrap_or_default();
        recorded.kernel = Some(Box::new(kernel));
        if self.is_closing {
            self.threads.insert(tid, recorded);
        } else {
            self.settle(recorded);
        }
    }

    /// Has the counts of the threads that still run sent too.
    pub fn close(&mut self, object: &mut Object) {
        self.is_closing = true;
        // If this fails for want of memory or descriptors, those threads count as unchecked.
        let _ = object.visit_tasks("end_audits");
    }

    /// Compares the threads that are left. Call it after the last event.
    pub fn finish(&mut self) {
        std::mem::take(&mut self.threads).into_values().for_each(|thread| self.settle(thread));
    }

    fn settle(&mut self, Recorded { mut counts, kernel }: Recorded) {
        let Some(kernel) = kernel else {
            self.sums.unchecked += 1;
            return;
        };
        let fetched = &mut counts[BytesFetched as usize];
        *fetched += self.excused(&kernel).min(kernel.fetched.saturating_sub(*fetched));

        let sums = &mut self.sums;
        if sums.checks.is_empty() {
            let empty = |counter| AuditCheck { counter, kernel: 0, recorded: 0, missing: 0 };
            sums.checks.extend(COUNTERS.map(empty));
        }
        let counted =
            [kernel.reads, kernel.writes, kernel.bytes_read, kernel.bytes_written, kernel.fetched];
        for (check, (counted, recorded)) in
            sums.checks.iter_mut().zip(counted.into_iter().zip(counts))
        {
            check.kernel += counted;
            check.recorded += recorded;
            check.missing += counted.saturating_sub(recorded);
        }
        sums.threads += 1;
        sums.bytes_dirtied += kernel.dirtied;
        sums.bytes_cancelled += kernel.cancelled;
        sums.cpu_time += Nanos(kernel.cpu_time);
    }

    /// The bytes that a thread fetched for something that was traced, though no event has them.
    fn excused(&self, kernel: &AuditCounts) -> u64 {
        let uses_uring = kernel.head.detail != 0;
        if uses_uring && self.has_seen_uring {
            // Requests go on in the thread between its calls, and in the kernel's workers.
            return kernel.fetched;
        }
        let in_faults = if self.has_seen_faults { kernel.fetched_in_open_faults } else { 0 };
        kernel.fetched_in_open_calls + in_faults
    }

    /// The result for the threads that have been compared. It is empty if the kernel keeps no counts.
    pub fn result(&self) -> Audit {
        let mut tasks = self.sums.clone();
        for check in tasks.checks.iter_mut().filter(|check| check.counter == BytesFetched) {
            if check.missing <= STRAY_BYTES.max(check.kernel / STRAY_SHARE) {
                check.missing = 0;
            }
        }
        Audit { tasks: (tasks.threads > 0).then_some(tasks), ..Audit::default() }
    }
}

/// Whether the kernel's accounting has the call as a read, and as a write. It has neither `splice`
/// nor the calls that are only for sockets.
#[inline]
fn is_accounted(sys: Sys) -> (bool, bool) {
    match sys {
        Sys::Read | Sys::Pread64 | Sys::Readv | Sys::Preadv | Sys::Preadv2 => (true, false),
        Sys::Write | Sys::Pwrite64 | Sys::Writev | Sys::Pwritev | Sys::Pwritev2 => (false, true),
        Sys::Sendfile | Sys::Sendfile64 | Sys::CopyFileRange => (true, true),
        _ => (false, false),
    }
}
