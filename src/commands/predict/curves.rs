//! The predictions that a report shows.

use crate::input::{Pass, ReadArgs};
use anyhow::{Result, anyhow};
use iotape_model::{Damage, Operation};
use iotape_predict::{Curves, PredictError, Survey};
use iotape_report::WhatIf;
use iotape_resolve::{Pulled, Resolver};
use std::path::Path;

/// Some twenty simulations make the curves, so they take only this much of a trace: about a
/// second's work in all.
const MOST_WEIGHT: u64 = 150_000;

/// Reads a trace again, and gives its curves, or else the reason why it has none.
pub fn what_if(trace: &Path, read: &ReadArgs) -> Result<WhatIf, String> {
    simulate(trace, read).map_err(|error| match error.downcast() {
        Ok(known @ (PredictError::NoDurations(_) | PredictError::Empty)) => known.to_string(),
        // Any other message may name this machine's files, which a report must not.
        _ => "the simulation failed; `iotape predict` says why".into(),
    })
}

fn simulate(trace: &Path, read: &ReadArgs) -> Result<WhatIf> {
    let (mut pass, selection) = (Pass::open(trace, read)?, read.selection());
    let mut resolver = Resolver::with_tree(pass.header());
    let mut survey = Survey::new(pass.header(), pass.window())?;
    let (mut pushed, mut has_more) = (Ok(()), true);
    while has_more && pushed.is_ok() && survey.weight() < MOST_WEIGHT {
        let mut take = |item: Pulled| {
            if let (Pulled::Operation(operation), Ok(())) = (item, &pushed) {
                pushed = survey.push(operation, selection.keeps(operation));
            }
        };
        has_more = resolver.pull(&mut pass, &mut take).map_err(|error| anyhow!(error))?;
    }
    if has_more {
        resolver.finish(&mut |operation: &Operation| {
            if pushed.is_ok() {
                pushed = survey.push(operation, selection.keeps(operation));
            }
        });
    }
    pushed?;
    let health = resolver.health(Damage::default());
    let program = survey.finish(resolver, &health)?;
    let Curves { iops, latency, memory } = program.curves()?;
    Ok(WhatIf {
        recorded: program.recorded.0,
        is_part: has_more,
        iops_latency: Curves::LATENCY.0,
        iops: iops.into_iter().map(|(iops, time)| (iops, time.0)).collect(),
        latency: latency.into_iter().map(|(latency, time)| (latency.0, time.0)).collect(),
        memory,
    })
}
