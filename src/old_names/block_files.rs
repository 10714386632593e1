//! What the block tools share: their files, their end, and refusing a flag.

use crate::Status;
use crate::output::{self, OutputFile};
use anyhow::{Result, bail};
use iotape_compat::block::{Input, Output};
use std::path::{Path, PathBuf};

/// Output files, which take their names only if the run gets to its end.
pub struct Outputs {
    inputs: Vec<PathBuf>,
    files: Vec<OutputFile>,
}

impl Outputs {
    pub fn beside(input: &Input) -> Outputs {
        Outputs { inputs: input.files().into_iter().map(Into::into).collect(), files: Vec::new() }
    }

    /// Starts a file that the user named.
    pub fn create(&mut self, path: &Path) -> Result<Output<'static>> {
        self.named_or(Some(path), path)
    }

    /// Starts the file that the user `named`, or else one of the `default` name.
    pub fn named_or(&mut self, named: Option<&Path>, default: &Path) -> Result<Output<'static>> {
        let inputs: Vec<&Path> = self.inputs.iter().map(PathBuf::as_path).collect();
        let file = OutputFile::named_or(named, default, &inputs)?;
        let output = Output::new(file.path(), file.writer()?);
        self.files.push(file);
        Ok(output)
    }

    /// Gives the files their names now, so that they can be followed while the tool runs.
    pub fn go_live(&mut self) -> Result<()> {
        self.files.iter_mut().try_for_each(OutputFile::go_live)
    }

    /// Makes the files durable, under their names.
    pub fn keep(&mut self) -> Result<()> {
        self.files.drain(..).try_for_each(OutputFile::keep)
    }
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
