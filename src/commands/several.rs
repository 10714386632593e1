//! What a command owes its user when it reads several traces.

use crate::{input, output};
use anyhow::{Result, ensure};
use iotape_model::Health;
use std::fmt::Display;
use std::path::Path;

/// Refuses `-` as more than one of the traces.
pub fn refuse_standard_input_twice(traces: &[&Path]) -> Result<()> {
    let readers = traces.iter().filter(|trace| **trace == Path::new("-")).count();
    ensure!(readers <= 1, "only one trace can be standard input; save the others to files");
    Ok(())
}

/// Says what one of `traces` lacks; among several, under its name.
pub fn warn_about(name: impl Display, health: &Health, traces: usize) {
    let is_whole = !health.is_incomplete()
        && health.damage.warnings.is_empty()
        && health.blind_spots.is_empty();
    if traces > 1 && !is_whole {
        output::note(format_args!("in {name}:"));
    }
    input::warn_about(health);
}
