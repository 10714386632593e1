//! The part of Linux that lies between a call and a disk.
//!
//! A [`Job`] takes one demand through the page [`cache`] to a [`Volume`], which has a disk, a
//! [`journal`] and writeback. The last two go on by themselves, but only when the kernel is next
//! asked anything does it catch up with them. So it needs no clock or thread of its own.

pub mod cache;
mod job;
mod journal;
mod replacement;
mod residency;
mod volume;

pub use job::Job;
pub use volume::Volume;

use crate::program::Calls;
use crate::scenario::{Plan, Scenario};
use cache::{Cache, CacheStart};
use iotape_model::Nanos;

/// The page cache that writeback's thresholds are counted from, if no size is given.
const MEMORY: u64 = 16 << 30;

pub struct Kernel<'a> {
    calls: &'a Calls,
    pub volumes: Vec<Volume>,
    cache: Cache<'a>,
    /// Whether the cache starts as in the recording, and is as large.
    has_recorded_cache: bool,
    /// Whether any read needs to know what is in it.
    is_cache_modelled: bool,
    is_warm: bool,
}

impl<'a> Kernel<'a> {
    pub fn new(calls: &'a Calls, scenario: &Scenario, plan: &Plan) -> Kernel<'a> {
        let volumes = plan.disks.iter().map(|(disk, file_system)| {
            Volume::new(disk, *file_system, scenario.memory.unwrap_or(MEMORY))
        });
        let has_recorded_cache =
            scenario.cache == CacheStart::Recorded && scenario.memory.is_none();
        let has_readahead = plan.disks.iter().any(|(disk, _)| disk.readahead.is_some());
        Kernel {
            calls,
            volumes: volumes.collect(),
            cache: Cache::new(calls, scenario.cache, scenario.memory),
            has_recorded_cache,
            is_cache_modelled: !has_recorded_cache || has_readahead || calls.has_unobserved_reads,
            is_warm: scenario.cache == CacheStart::Warm,
        }
    }

    /// Catches up with what the volumes do by themselves.
    #[inline]
    pub fn advance(&mut self, now: Nanos) {
        let now = now.min(Nanos(u64::MAX - 1));
        for volume in &mut self.volumes {
            while let due = volume.due()
                && due <= now
            {
                volume.advance(due);
            }
        }
    }
}
