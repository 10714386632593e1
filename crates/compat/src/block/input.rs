//! What the old tools read.

use super::{Error, pipe_order, set_order};
use iotape_formats::blktrace::{self, Encoder, Feed, Record, RecordReader, Set};
use iotape_model::units::counted;
use iotape_model::{Bytes, EventKind, Source};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What an [`Input`] has next.
pub(super) enum Step<'a> {
    /// A note, as soon as it is read, and with its time unchanged.
    Aside(&'a Record),
    /// The records' own time that counts as 0. It comes before the first event, though not of a
    /// set, for which blkparse takes the time of day at the start of the recording as that of 0.
    Origin(u64),
    /// An event, with the number of its set if it is from one.
    Event(Option<usize>, &'a mut Record),
    /// A stream's next batch starts at this time.
    Batch(u64),
    /// A live input has nothing at hand.
    Idle,
}

/// Takes a step, and says whether to go on.
pub(super) trait Consumer: FnMut(Step) -> Result<bool, Error> {}
impl<F: FnMut(Step) -> Result<bool, Error>> Consumer for F {}

pub(super) enum Supply<'a> {
    Sets(Vec<Set>),
    Stream(Feed),
    Events(Box<dyn Source + 'a>),
}

/// blktrace's sets, a stream of its records, or any source of block events.
pub struct Input<'a> {
    pub(super) supply: Supply<'a>,
    /// When this is set, reading ends as soon as nothing is at hand.
    pub(super) stop: Arc<AtomicBool>,
    /// What the user should be told, once the input has been read.
    pub warnings: Vec<String>,
    /// Why the results are incomplete, once the input has been read: it was cut off.
    pub fault: Option<Error>,
    files: Vec<PathBuf>,
}

impl<'a> Input<'a> {
    /// The events of a tape, a recorder or any other source.
    pub fn from_source(source: impl Source + 'a) -> Input<'a> {
        Input::new(Supply::Events(Box::new(source)), Vec::new())
    }

    /// Opens some sets, each by its prefix or any member; or one trace of any format; or `-`.
    pub fn open(paths: &[PathBuf]) -> Result<Input<'a>, Error> {
        let mut sets: Vec<Set> = Vec::new();
        for path in paths {
            match Set::find(path) {
                Some(set) if sets.iter().any(|known| known.members == set.members) => {}
                Some(set) => sets.push(set),
                None if paths.len() == 1 && (path.exists() || path == Path::new("-")) => {
                    return Input::open_file(path);
                }
                None => {
                    let name = Bytes::from(path.as_path());
                    return Err(Error::Usage(if path.exists() {
                        format!("{name}: only sets of per-CPU files can be read together")
                    } else {
                        format!(
                            "no input files found for {name}: no such file, nor a set NAME.blktrace.CPU"
                        )
                    }));
                }
            }
        }
        let files = sets.iter().flat_map(|set| set.members.values().cloned()).collect();
        let warnings = sets.iter().filter_map(Set::gap).collect();
        Ok(Input { warnings, ..Input::new(Supply::Sets(sets), files) })
    }

    fn open_file(path: &Path) -> Result<Input<'a>, Error> {
        let mut file = iotape_formats::Input::open(path, &Arc::default())?;
        let head = file.head(4)?;
        // An idle device gives a pipe nothing at all.
        let supply = if blktrace::detect(&head, None) || head.is_empty() && !path.is_file() {
            Supply::Stream(Feed::new(RecordReader::new(file)))
        } else {
            let name = file.name.clone();
            let source = iotape_formats::from_input(file)?.source;
            if !source.header().layers.block {
                return Err(Error::Usage(format!(
                    "{name}: it has no block events; record them with `iotape record --device DEV`"
                )));
            }
            Supply::Events(source)
        };
        Ok(Input::new(supply, vec![path.into()]))
    }

    fn new(supply: Supply<'a>, files: Vec<PathBuf>) -> Input<'a> {
        Input { supply, stop: Arc::default(), warnings: Vec::new(), fault: None, files }
    }

    /// The flag that ends the reading. A source of events cannot be interrupted, and has none.
    pub fn stop_flag(&self) -> Option<&Arc<AtomicBool>> {
        (!matches!(self.supply, Supply::Events(_))).then_some(&self.stop)
    }

    /// The files that it reads.
    pub fn files(&self) -> Vec<&Path> {
        self.files.iter().map(PathBuf::as_path).collect()
    }

    /// The sets that it reads, if that is what it reads.
    pub fn sets(&self) -> &[Set] {
        match &self.supply {
            Supply::Sets(sets) => sets,
            _ => &[],
        }
    }

    /// Gives `take` the records in blkparse's order, with times since the first event.
    pub(super) fn read(&mut self, mut take: impl Consumer) -> Result<(), Error> {
        match &mut self.supply {
            Supply::Sets(sets) => {
                self.fault = set_order::read(sets, &self.stop, take)?;
                if self.stop.load(Relaxed) {
                    self.warnings.push("interrupted, so the results may end early".into());
                }
            }
            Supply::Stream(feed) => {
                pipe_order::read(feed, &self.stop, take)?;
                self.fault = feed.take_cut_off().map(Error::from);
            }
            Supply::Events(source) => {
                let lost = encode(source.as_mut(), &mut take)?;
                let damage = source.damage();
                self.warnings.extend(damage.messages());
                if lost > 0 {
                    let events = counted(lost, "event");
                    self.warnings.push(format!("lost {events}, so the figures are too low"));
                }
                if damage.unparsed > 0 {
                    let lines = counted(damage.unparsed, "line");
                    self.warnings.push(format!("could not understand {lines}"));
                }
                let cut_off = "the trace is cut off: it ends before the recording did";
                self.fault = damage.truncated.then(|| Error::Read(cut_off.into()));
            }
        }
        Ok(())
    }
}

/// Gives `take` the records of `source`'s events, and returns how many events it had lost.
fn encode(source: &mut dyn Source, take: &mut impl Consumer) -> Result<u64, Error> {
    let mut encoder = Encoder::new(source.header());
    let (mut records, mut origin, mut lost) = (Vec::new(), None, 0u64);
    while let Some(event) = source.next_event().map_err(Error::Read)? {
        match event.kind {
            EventKind::Tick if !take(Step::Idle)? => break,
            EventKind::Lost(count) => lost = lost.saturating_add(count),
            _ => {}
        }
        encoder.encode(event, &mut records);
        for mut record in records.drain(..) {
            let step = if record.is_aside() {
                Step::Aside(&record)
            } else {
                if origin.is_none() && !is_cgroup_message(&record) {
                    origin = Some(record.time);
                    take(Step::Origin(record.time))?;
                }
                record.time = record.time.saturating_sub(origin.unwrap_or(u64::MAX));
                Step::Event(None, &mut record)
            };
            if !take(step)? {
                return Ok(lost);
            }
        }
    }
    Ok(lost)
}

/// How many events blkparse reads from a file or a pipe at a time. Notes take effect as they are
/// read, and a pipe is sorted a batch at a time, so its output depends on this.
pub(super) const BATCH: usize = 512;
/// A batch ends here even if it is all messages.
pub(super) const LONGEST_BATCH: usize = 64 * BATCH;

/// Whether this is a message that names a cgroup, as bfq's do. blkparse 1.2 drops those, so they
/// count neither towards a batch nor as the start of the trace.
#[inline]
pub(super) fn is_cgroup_message(record: &Record) -> bool {
    record.cgroup.is_some() && record.is(blktrace::category::NOTE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use blktrace::{action, category};

    #[test]
    fn a_set_that_is_read_only_in_part_gives_a_warning() {
        let directory = tempfile::tempdir().unwrap();
        let mut file = Vec::new();
        for time in 0..10 {
            let (code, categories) = (action::QUEUE, category::QUEUE);
            Record { time, code, categories, ..Record::default() }.encode(&mut file);
        }
        std::fs::write(directory.path().join("sda.blktrace.0"), file).unwrap();
        for (stop_at, expected) in [(3, (3, 1)), (99, (10, 0))] {
            let mut input = Input::open(&[directory.path().join("sda")]).unwrap();
            let (stop, mut events) = (input.stop_flag().unwrap().clone(), 0);
            let count = |_: Step| {
                events += 1;
                stop.store(events == stop_at, Relaxed);
                Ok(true)
            };
            input.read(count).unwrap();
            assert_eq!((events, input.warnings.len()), expected);
        }
    }
}
