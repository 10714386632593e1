//! What the block tools share: their files, their end, and refusing a flag.

use crate::Status;
use crate::output::{self, OutputFile};
use anyhow::{Result, bail};
use iotape_compat::block::{Input, Output};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Output files, which take their names only if the run gets to its end.
pub struct Outputs {
    inputs: Vec<PathBuf>,
    files: Vec<OutputFile>,
}

impl Outputs {
    pub fn beside(input: &Input) -> Outputs {
        Outputs { inputs: input.files().into_iter().map(Into::into).collect(), files: Vec::new() }
    }

    pub fn create(&mut self, path: &Path) -> Result<Output<'static>> {
        let inputs: Vec<&Path> = self.inputs.iter().map(PathBuf::as_path).collect();
        let file = OutputFile::create(path, &inputs)?;
        let output = Output::new(path, file.writer()?);
        self.files.push(file);
        Ok(output)
    }

    /// Gives the files their names.
    pub fn keep(&mut self) -> Result<()> {
        self.files.drain(..).try_for_each(OutputFile::keep)
    }
}

/// Lets a signal end the work in good order. A second does no more, since `timeout` and `sudo`
/// can pass one on twice.
pub fn stop_on_signals(stop: &Arc<AtomicBool>) -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(())
}

/// Says what was wrong with an input that has been read. One that was cut off is a failure.
pub fn conclude(input: Input) -> Result<Status> {
    input.warnings.iter().for_each(output::warn);
    input.fault.map_or(Ok(Status::Done), |fault| Err(fault.into()))
}

/// Fails on the first of these flags that was given; each comes with what to do without it.
pub fn refuse(tool: &str, flags: &[(bool, &str, &str)]) -> Result<()> {
    match flags.iter().find(|(given, ..)| *given) {
        Some((_, flag, advice)) => bail!("{tool} {flag} is not supported; {advice}"),
        None => Ok(()),
    }
}
