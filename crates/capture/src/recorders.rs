//! Starting several BPF recorders so that they cover the same time.

use crate::merge::Merged;
use crate::probe::{ProbeError, Session, Target};
use crate::{block, bpf, dcache};
use iotape_model::Source;
use std::ffi::OsString;
use std::path::PathBuf;

/// The recorders of one recording.
pub struct Recorders<'a> {
    /// How to record system calls, if at all.
    pub calls: Option<bpf::Options>,
    /// Whether to record name lookups.
    pub lookups: bool,
    /// The block devices to record; if the list is empty, the disks that the target uses.
    pub block: Option<&'a [PathBuf]>,
}

/// Why one of the recorders cannot run.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// That of calls or of block requests.
    #[error(transparent)]
    Probe(#[from] ProbeError),
    /// That of lookups.
    #[error(transparent)]
    Lookups(#[from] dcache::Error),
}

impl Recorders<'_> {
    /// Loads them all, which is slow, and only then moves the session's time 0 to now and lets each
    /// begin. `command` is what a held target will run.
    ///
    /// # Panics
    /// If no recorder is chosen.
    pub fn start(
        self,
        target: &Target,
        command: &[OsString],
        session: &mut Session,
    ) -> Result<Box<dyn Source>, StartError> {
        let calls =
            self.calls.map(|options| bpf::Loaded::new(target, options, session)).transpose()?;
        let lookups = self.lookups.then(|| dcache::Loaded::new(target, session)).transpose()?;
        let block = self.block.map(|devices| match devices {
            [] => block::Loaded::following(target, session),
            _ => block::Loaded::devices(devices, session),
        });
        let block = block.transpose()?;

        session.restart();
        // The others outlast the recorder of calls by a moment, so that no call lacks its requests.
        let others = if calls.is_some() { session.follower() } else { session.clone() };
        let mut sources: Vec<Box<dyn Source>> = Vec::new();
        if let Some(block) = block {
            sources.push(Box::new(block.begin(&others)?));
        }
        if let Some(lookups) = lookups {
            sources.insert(0, Box::new(lookups.begin(&others)?));
        }
        // This one begins last, because it goes on to describe the target, which can take a while.
        if let Some(calls) = calls {
            sources.insert(0, calls.begin_source(command, session)?);
        }
        let first = sources.remove(0);
        Ok(if sources.is_empty() { first } else { Box::new(Merged::new(first, sources)) })
    }
}
