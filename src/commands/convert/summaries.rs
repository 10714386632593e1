//! The formats of `iotape convert` that sum a trace up: folded stacks, pprof and fio's job file.

use crate::input::Pass;
use crate::output;
use anyhow::{Context, Result, ensure};
use iotape_analyze::CallSites;
use iotape_export::{FioJob, Mix};
use iotape_model::{Health, Operation};
use std::fs::File;
use std::io::Write;

/// What the distinct stacks of a trace may take in memory.
const STACK_BYTES: usize = 256 << 20;

/// What the number after a folded stack counts.
#[derive(clap::ValueEnum, Clone, Copy, Default)]
pub enum Weight {
    /// Microseconds in calls
    #[default]
    Time,
    /// Calls
    Calls,
    /// Bytes read or written
    Bytes,
}

fn call_sites(pass: Pass) -> Result<(CallSites, Health)> {
    let has_layer = pass.header().layers.stacks;
    let mut sites = CallSites::within(STACK_BYTES);
    let health = pass.operations(|operation| {
        if let Operation::Call(op) = operation {
            sites.add(op);
        }
        Ok(())
    })?;
    if sites.all().is_empty() {
        ensure!(
            has_layer,
            "the trace has no stacks; record as root with `iotape record --with stacks`"
        );
        output::warn("none of the selected calls on storage has a stack");
    }
    Ok((sites, health))
}

pub fn write_folded(pass: Pass, weight: Weight, out: File) -> Result<Health> {
    let (sites, health) = call_sites(pass)?;
    let measure = |sums: &iotape_analyze::StackWeight| match weight {
        Weight::Time => sums.time / 1000.0,
        Weight::Calls => sums.calls,
        Weight::Bytes => sums.bytes,
    };
    iotape_export::write_folded(&sites, measure, out)?;
    Ok(health)
}

pub fn write_pprof(pass: Pass, out: File) -> Result<Health> {
    let header = pass.header().clone();
    let (sites, health) = call_sites(pass)?;
    iotape_export::write_pprof(&sites, &header, &health, out)?;
    Ok(health)
}

pub fn write_fio_job(pass: Pass, mut out: File) -> Result<Health> {
    let mut mix = Mix::default();
    let health = pass.operations(|operation| {
        mix.add(operation);
        Ok(())
    })?;
    let job = FioJob::of(mix).context(
        "no read or write of a file or device is selected, so fio would have nothing to do",
    )?;
    out.write_all(job.to_string().as_bytes())?;
    job.warnings.iter().for_each(output::warn);
    Ok(health)
}
