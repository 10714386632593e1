//! The promised library. Its types are its own, so that the crates behind it are free to change.

mod values;

pub use values::*;

use iotape_analyze::Summarizer;
use iotape_model as model;
use iotape_replay::{Options, Place};
use iotape_resolve::{Pulled, Resolver};
use model::{Damage, Event, Header, Source, SourceError};
use std::collections::VecDeque;
use std::fmt;
use std::path::Path;

/// Why a trace could not be read or replayed. Its message names the file, the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(SourceError);

/// An open trace.
pub struct Trace(Events);

/// A reader, under a header that the caller may have added to.
struct Events {
    reader: iotape_formats::Reader,
    header: Header,
}

impl Source for Events {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        self.reader.next_event()
    }

    fn damage(&self) -> Damage {
        self.reader.damage()
    }
}

impl Trace {
    /// Opens a trace of any format that iotape reads, compressed or not; `-` is standard input.
    pub fn open(path: impl AsRef<Path>) -> Result<Trace, Error> {
        let reader =
            iotape_formats::open(path.as_ref()).map_err(|error| Error(error.into()))?.source;
        Ok(Trace(Events { header: reader.header().clone(), reader }))
    }

    /// Gives the directory that the program started in, for a trace that does not say. A relative
    /// one starts from this process's.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let file = tempfile::NamedTempFile::new()?;
    /// std::fs::write(&file, "open(\"a.db\", O_RDONLY) = 3\n")?;
    /// let open = iotape::Trace::open(&file)?.with_cwd("data").operations().next().unwrap()?;
    /// assert_eq!(open.path, Some(std::env::current_dir()?.join("data/a.db")));
    /// # Ok(())
    /// # }
    /// ```
    pub fn with_cwd(mut self, directory: impl AsRef<Path>) -> Trace {
        let directory = directory.as_ref();
        self.0.header.cwd =
            Some(std::path::absolute(directory).as_deref().unwrap_or(directory).into());
        self
    }

    /// Its finished calls and async requests, in the order that they finished.
    pub fn operations(self) -> Operations {
        Operations {
            resolver: Resolver::new(&self.0.header),
            events: self.0,
            ready: VecDeque::new(),
            ended: false,
        }
    }

    /// Its totals, as `iotape stats` has them.
    pub fn summarize(mut self) -> Result<Summary, Error> {
        let (mut resolver, mut summarizer) =
            (Resolver::new(&self.0.header), Summarizer::new(&self.0.header));
        let health = resolver.run(&mut self.0, Error, |item| {
            if let Pulled::Operation(operation) = item {
                summarizer.push(operation);
            }
            Ok(())
        })?;
        Ok(Summary::of(summarizer.finish(health)))
    }

    /// Builds the files that it started from under `root`, and replays it there, confined.
    /// `root` must be new, empty, or prepared by iotape before.
    pub fn replay(self, root: impl AsRef<Path>, timing: Timing) -> Result<Replay, Error> {
        let mut options = Options::new(Place::Root(root.as_ref().into()));
        options.timing = match timing {
            Timing::Diff => None,
            Timing::Exact => Some(iotape_replay::Timing::Exact),
            Timing::Asap => Some(iotape_replay::Timing::Asap),
        };
        iotape_replay::replay(self.0, &options).map(Replay::of).map_err(|error| Error(error.into()))
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").field("command", &self.0.header.command).finish_non_exhaustive()
    }
}

/// A trace's operations. It ends after an error.
pub struct Operations {
    events: Events,
    resolver: Resolver,
    ready: VecDeque<Operation>,
    ended: bool,
}

impl Operations {
    /// What the trace has lacked so far. Ask once the operations have ended.
    pub fn health(&self) -> Health {
        Health::of(self.resolver.health(self.events.damage()))
    }
}

impl Iterator for Operations {
    type Item = Result<Operation, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let timed = self.events.header.times != model::Times::None;
        while self.ready.is_empty() && !self.ended {
            let more = self.resolver.pull(&mut self.events, &mut |item| {
                if let Pulled::Operation(model::Operation::Call(op)) = item {
                    self.ready.push_back(Operation::of(op, timed));
                }
            });
            self.ended = !matches!(more, Ok(true));
            if let Err(error) = more {
                return Some(Err(Error(error)));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
