//! What to trace live: its flags, and the recorder that they lead to.

use anyhow::Result;
use iotape_model::{Event, Header, Layers, Source, SourceError};
use std::ffi::OsString;

/// The flags of every command that can trace a running program.
#[derive(clap::Args, Clone, Default)]
#[command(about = None, long_about = None, next_help_heading = "Target")]
pub struct TargetArgs {
    /// The command to run and trace
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

/// What a command needs of a recorder, beyond what the flags ask for.
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    /// Layers that must be recorded.
    pub layers: Layers,
    /// Whether the events go to a tape or a replay, and so need everything; a live view needs less.
    pub for_replay: bool,
}

/// A running recorder. Ctrl-C and `--duration` end its events.
pub struct Live;

impl TargetArgs {
    /// Whether the command line names a target.
    pub fn is_given(&self) -> bool {
        !self.command.is_empty()
    }

    /// Starts the recorder, and the command if there is one.
    pub fn start(&self, _wanted: Wanted) -> Result<Live> {
        anyhow::bail!("not built yet")
    }
}

impl Live {
    /// Waits for the command, and gives its status as a shell would; `None` if there was none.
    pub fn finish(self) -> Result<Option<u8>> {
        Ok(None)
    }
}

impl Source for Live {
    fn header(&self) -> &Header {
        unimplemented!()
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        Ok(None)
    }
}
