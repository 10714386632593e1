//! The sums that head every view.

use super::Tally;
use crate::{Access, Class};
use iotape_model::Nanos;

/// What a trace's calls and page faults on storage add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// The calls and async requests. A copy is one call.
    pub calls: u64,
    /// Those that failed.
    pub errors: u64,
    /// The syncs that did not fail.
    pub syncs: u64,
    /// The bytes that calls read.
    pub bytes_read: u64,
    /// The bytes that calls wrote.
    pub bytes_written: u64,
    /// The bytes that storage was asked for, readahead included, as far as the trace shows.
    pub fetched: u64,
    /// The calls' time, summed over threads.
    pub time: Nanos,
    /// The page faults on mapped files.
    pub faults: Faults,
}

impl Totals {
    /// Adds an access, unless it is a block request or is not on storage.
    #[inline]
    pub fn add(&mut self, access: &Access) {
        if access.is_request || !access.is_storage() {
            return;
        }
        self.fetched = self.fetched.saturating_add(access.fetched);
        match access.class {
            Class::Fault => return self.faults.add(access),
            Class::Read => self.bytes_read = self.bytes_read.saturating_add(access.bytes),
            Class::Write => self.bytes_written = self.bytes_written.saturating_add(access.bytes),
            Class::Sync => self.syncs += 1,
            _ => {}
        }
        self.time += access.time;
        if access.is_storage_call() {
            self.calls += 1;
            self.errors += u64::from(access.failed);
        }
    }

    /// Adds other totals.
    pub fn merge(&mut self, other: &Totals) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.syncs += other.syncs;
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.fetched = self.fetched.saturating_add(other.fetched);
        self.time += other.time;
        self.faults.merge(&other.faults);
    }

    /// The time of the calls and the faults together.
    pub fn time_with_faults(&self) -> Nanos {
        self.time + self.faults.all.time
    }
}

/// Page faults on mapped files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Faults {
    /// All of them.
    pub all: Tally,
    /// Those known to have waited for storage.
    pub major: u64,
    /// The bytes of the pages that were read.
    pub bytes_read: u64,
    /// The bytes of the pages that were written.
    pub bytes_written: u64,
}

impl Faults {
    pub(super) fn add(&mut self, fault: &Access) {
        self.all.add(fault.time);
        self.major += u64::from(fault.cached == Some(false));
        let sum = if fault.write { &mut self.bytes_written } else { &mut self.bytes_read };
        *sum = sum.saturating_add(fault.bytes);
    }

    pub(super) fn merge(&mut self, other: &Faults) {
        self.all.merge(other.all);
        self.major += other.major;
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
    }

    /// The bytes of all the pages.
    pub fn bytes(&self) -> u64 {
        self.bytes_read.saturating_add(self.bytes_written)
    }
}
