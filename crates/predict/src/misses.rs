//! How often reads miss a page cache of some size.

use crate::demand::{Kind, flags::DIRECT};
use crate::kernel::cache::{Cache, Misses, READAHEAD};
use crate::program::{Program, Work};
use crate::{PredictError, Scenario};

impl Program {
    /// Takes the calls through the scenario's page cache, in their recorded order. Only the files
    /// that its `only` and its places choose are counted. A block trace has no misses to give.
    pub fn misses(&self, scenario: &Scenario) -> Result<Option<Misses>, PredictError> {
        let Work::Calls(calls) = &self.work else { return Ok(None) };
        let plan = scenario.on(&scenario.disk.clone().unwrap_or_default()).plan(self);
        let mut cache = Cache::new(calls, scenario.cache, scenario.memory);
        for demand in calls.demands.iter() {
            let demand = demand?;
            let Some(disk) = plan.fates[demand.name as usize].disk else { continue };
            let readahead = plan.disks[usize::from(disk)].0.readahead.unwrap_or(READAHEAD);
            let mut pages = demand.pages();
            while demand.kind == Kind::Read && !demand.has(DIRECT) && !pages.is_empty() {
                pages.start = cache.read(&demand, pages.start, readahead);
            }
            cache.change(&demand);
            cache.fetches.clear();
        }
        Ok(Some(cache.misses))
    }
}
