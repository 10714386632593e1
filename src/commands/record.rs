//! `record`: writes a target's events to a tape.

use crate::Status;
use crate::output::{self, OutputFile};
use crate::target::{Live, TargetArgs};
use anyhow::{Context, Result, ensure};
use iotape_formats::tape;
use iotape_model::units::{Size, counted};
use iotape_model::{Bytes, EventKind, Source};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

/// Record a program's I/O to a tape
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo iotape record -o build.iot -- make -j8\n  sudo iotape record -p 4242 --duration 30s --with mmap,block"
)]
pub struct Args {
    /// The tape to write; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "trace.iot")]
    output: PathBuf,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let recording = Recording::start(&args.target, &args.output)?;
    Ok(recording.run()?.map_or(Status::Done, Status::Code))
}

/// A target that is running, and the tape for its events.
pub struct Recording {
    live: Live,
    file: File,
    path: PathBuf,
    /// Where the file that had the tape's name is, until the tape is complete.
    earlier: Option<PathBuf>,
}

impl Recording {
    /// Starts the target, unless the tape cannot be written. An earlier file of that name is
    /// removed only once the tape is complete.
    pub fn start(target: &TargetArgs, path: &Path) -> Result<Recording> {
        if path == Path::new("-") {
            ensure!(
                !io::stdout().is_terminal(),
                "a tape is binary; redirect standard output, or give -o FILE"
            );
            ensure!(
                target.command.is_empty(),
                "the command's output would mix with the tape; give -o FILE"
            );
        }
        let output = OutputFile::create(path, &[])?;
        output.require_room()?;
        let file = output.writer()?;
        let live = target.start(true)?;
        let earlier = output.keep_beside_earlier()?;
        Ok(Recording { live, file, path: path.into(), earlier })
    }

    /// What is known before the first event.
    pub fn header(&self) -> &iotape_model::Header {
        self.live.header()
    }

    /// Records to the end, and says what was written. Then waits for
    /// the command, and gives its status if there is one.
    pub fn run(mut self) -> Result<Option<u8>> {
        let written = self.write();
        if let Some(earlier) = &self.earlier
            && (written.is_err() || fs::remove_file(earlier).is_err())
        {
            let (name, earlier) = (Bytes::from(&*self.path), Bytes::from(&**earlier));
            output::note(format_args!("the earlier {name} is now {earlier}"));
        }
        if let (Err(error), false) = (&written, self.header().attached) {
            let cause = error.root_cause();
            output::warn(format_args!(
                "recording has stopped: {cause}; waiting for the command to end"
            ));
        }
        let status = self.live.finish();
        written.and(status)
    }

    fn write(&mut self) -> Result<()> {
        let name = Bytes::from(&*self.path);
        let failed = || {
            format!(
                "cannot write {name}, which ends early; free some space, or give -o a file on another disk"
            )
        };
        let mut tape = tape::Writer::new(&self.file, self.live.header()).with_context(failed)?;
        let (mut events, mut lost) = (0, 0);
        while let Some(event) = self.live.next_event().map_err(anyhow::Error::from_boxed)? {
            match event.kind {
                EventKind::Tick => {}
                EventKind::Lost(count) => lost += count,
                _ => events += 1,
            }
            tape.write(event).with_context(failed)?;
        }
        let damage = self.live.damage();
        let bytes = tape.finish(&damage).with_context(failed)?;
        output::note(format_args!(
            "recorded {} to {name} ({})",
            counted(events, "event"),
            Size(bytes)
        ));
        damage.warnings.iter().for_each(output::warn);
        if lost > 0 {
            output::warn(format_args!(
                "lost {} that came faster than they could be written; record with a larger --buffer",
                counted(lost, "event")
            ));
        }
        Ok(())
    }
}
