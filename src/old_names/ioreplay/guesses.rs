//! ioreplay's names for descriptors that a trace never opens: `UNKNOWN_FILE_001234_000005`.

use super::records::each_event;
use anyhow::{Context, Result};
use iotape_formats::tape;
use iotape_model::constants::O_RDWR;
use iotape_model::{
    Descriptor, Event, EventKind, Fd, Field, Fields, PathMap, Pattern, RuleEffect, Tid,
};
use std::collections::BTreeSet;
use std::path::Path;
use tempfile::NamedTempFile;

fn parse(name: &[u8]) -> Option<(Tid, Fd)> {
    let name = name.rsplit(|&byte| byte == b'/').next()?;
    let (tid, fd) = str::from_utf8(name).ok()?.strip_prefix("UNKNOWN_FILE_")?.split_once('_')?;
    Some((Tid(tid.parse().ok()?), Fd(fd.parse().ok()?)))
}

/// A copy of the trace that has these descriptors open, if `map` or `directory` has any such name.
pub fn apply(trace: &Path, directory: &Path, map: &PathMap) -> Result<Option<NamedTempFile>> {
    let listed = directory.read_dir().into_iter().flatten().flatten();
    let listed = listed.filter_map(|entry| parse(entry.file_name().as_encoded_bytes()));
    let moves = map.rules().iter().filter(|rule| matches!(rule.effect, RuleEffect::Move(_)));
    let mapped = moves.flat_map(|rule| &rule.patterns).filter_map(|pattern| match pattern {
        Pattern::Path(old) => parse(old),
        Pattern::Glob(_) => None,
    });
    let mut guesses: BTreeSet<_> = mapped.chain(listed).collect();
    if guesses.is_empty() {
        return Ok(None);
    }
    let copy = NamedTempFile::new().context("cannot make a temporary file; set TMPDIR")?;
    let mut source = iotape_formats::open(trace)?.source;
    let mut writer = tape::Writer::new(copy.reopen()?, source.header())?;
    let health = each_event(&mut *source, |event| {
        for (tid, fd) in
            guesses.extract_if((event.tid, Fd(0))..=(event.tid, Fd(i32::MAX)), |_| true)
        {
            let path = directory.join(format!("UNKNOWN_FILE_{tid:06}_{fd:06}")).as_path().into();
            let mut attributes = Fields::default();
            attributes.set(Field::OpenFlags, O_RDWR);
            attributes.set(Field::Position, 0);
            let descriptor =
                Descriptor { fd, ring: None, path: Some(path), same_as: None, attributes };
            writer.write(&Event {
                time: event.start(),
                tid,
                pid: event.pid,
                kind: EventKind::Descriptor(descriptor),
            })?;
        }
        Ok(writer.write(event)?)
    })?;
    writer.finish(&health.damage)?;
    Ok(Some(copy))
}
