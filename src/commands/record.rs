//! `record`: writes a target's events to a tape.

use crate::Status;
use crate::output::{self, OutputFile};
use crate::target::{Live, TargetArgs};
use anyhow::{Context, Result, ensure};
use iotape_capture::extents::WithExtents;
use iotape_formats::tape;
use iotape_model::units::{Size, counted};
use iotape_model::{Bytes, EventKind, Header, Source};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

/// Record a program's I/O to a tape
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo iotape record -o build.iot -- make -j8\n  sudo iotape record -p 4242 --duration 30s --with block"
)]
pub struct Args {
    /// The tape to write; - is standard output [default: trace.iot; an earlier one becomes trace.1.iot, and so on]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let tape = OutputFile::named_or(args.output.as_deref(), Path::new("trace.iot"), &[])?;
    let recording = Recording::start(&args.target, tape)?;
    Ok(recording.run()?.map_or(Status::Done, Status::Code))
}

/// A target that is running, and the tape for its events.
pub struct Recording {
    live: Live,
    header: Header,
    tape: OutputFile,
}

impl Recording {
    /// Starts the target, unless the tape cannot be written.
    pub fn start(target: &TargetArgs, mut tape: OutputFile) -> Result<Recording> {
        if tape.path() == Path::new("-") {
            ensure!(
                !io::stdout().is_terminal(),
                "a tape is binary; redirect standard output, or give -o FILE"
            );
            ensure!(
                target.command.is_empty(),
                "the command's output would mix with the tape; give -o FILE"
            );
        }
        tape.require_room()?;
        let arguments = target.arguments();
        let live = target.start(true)?;
        tape.go_live()?;
        let mut header = live.header().clone();
        if let Some(command) = arguments {
            (header.command, header.with_arguments) = (command, true);
        }
        Ok(Recording { live, header, tape })
    }

    /// The tape's name.
    pub fn path(&self) -> &Path {
        self.tape.path()
    }

    /// Records to the end, and says what was written. Then waits for
    /// the command, and gives its status if there is one.
    pub fn run(self) -> Result<Option<u8>> {
        let Recording { mut live, header, tape } = self;
        let written = write(WithExtents::new(&mut live), &header, tape);
        if let (Err(error), false) = (&written, header.attached) {
            let cause = error.root_cause();
            output::warn(format_args!(
                "recording has stopped: {cause}; waiting for the command to end"
            ));
        }
        let status = live.finish();
        written.and(status)
    }
}

fn write(mut live: impl Source, header: &Header, file: OutputFile) -> Result<()> {
    let name = Bytes::from(file.path());
    let failed = || {
        format!(
            "cannot write {name}, which ends early; free some space, or give -o a file on another disk"
        )
    };
    let mut tape = tape::Writer::new(file.writer()?, header).with_context(failed)?;
    let (mut events, mut lost) = (0, 0);
    while let Some(event) = live.next_event().map_err(anyhow::Error::from_boxed)? {
        match event.kind {
            EventKind::Tick => {}
            EventKind::Lost(count) => lost += count,
            _ => events += 1,
        }
        tape.write(event).with_context(failed)?;
    }
    let damage = live.damage();
    let bytes = tape.finish(&damage).with_context(failed)?;
    file.keep()?;
    output::note(format_args!("recorded {} to {name} ({})", counted(events, "event"), Size(bytes)));
    damage.warnings.iter().for_each(output::warn);
    if lost > 0 {
        output::warn(format_args!(
            "lost {}; if they came faster than they could be written, record with a larger --buffer",
            counted(lost, "event")
        ));
    }
    Ok(())
}
