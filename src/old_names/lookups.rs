//! What `dcsnoop` and `dcstat` share: where lookups come from, and their JSON.

use crate::input::{Pass, ReadArgs};
use crate::target::{Backend, Layer, TargetArgs};
use anyhow::{Result, ensure};
use iotape_compat::dcache::Tally;
use iotape_model::Bytes;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::path::Path;

/// Refuses the flags of a target that mean nothing here.
pub fn check_target(target: &TargetArgs, has_trace: bool) -> Result<()> {
    let is_live = target.is_given() || target.duration.is_some();
    ensure!(!(has_trace && is_live), "give a tape or a target to watch, not both");
    ensure!(target.devices.is_empty(), "--device: a block device makes no lookups; name processes");
    ensure!(target.backend != Backend::Ptrace, "--backend ptrace cannot see the dentry cache");
    let only_lookups = target.with.iter().all(|&layer| layer == Layer::Dcache);
    ensure!(only_lookups, "--with: only lookups are shown here; `iotape record` takes more layers");
    Ok(())
}

/// A pass over a tape that has lookups.
pub fn open(path: &Path) -> Result<Pass<'static>> {
    let pass = Pass::open(path, &ReadArgs::default())?;
    ensure!(
        pass.header().layers.lookups,
        "{}: this trace has no dentry lookups; record with `iotape record --with dcache`",
        Bytes::from(path)
    );
    Ok(pass)
}

pub fn tally_as_json(tally: &Tally) -> Value {
    json!({
        "references": tally.references, "slow": tally.slow, "misses": tally.misses,
        "negative_hits": tally.negative_hits, "hit_percent": tally.hit_percent(),
    })
}

pub fn write_line(out: &mut impl Write, value: &Value) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}
