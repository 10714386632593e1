//! The order in which blkparse merges per-CPU files.

use super::Error;
use super::input::{BATCH, Consumer, LONGEST_BATCH, Step, is_cgroup_message};
use iotape_formats::blktrace::{Record, RecordReader, Set};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct File {
    set: usize,
    reader: RecordReader,
    batch: VecDeque<Record>,
}

impl File {
    /// The time of its next event, after reading on if need be.
    #[inline]
    fn next_time(&mut self, take: &mut impl Consumer) -> Result<Option<u64>, Error> {
        if self.batch.is_empty() {
            let mut events = 0;
            while events < BATCH
                && self.batch.len() < LONGEST_BATCH
                && let Some(record) = self.reader.read()?
            {
                if record.is_aside() {
                    take(Step::Aside(&record))?;
                } else {
                    events += usize::from(!is_cgroup_message(&record));
                    self.batch.push_back(record);
                }
            }
        }
        Ok(self.batch.front().map(|record| record.time))
    }
}

/// Files by the time of their next event. Of equal times, the file at the front keeps its turn,
/// and behind it the latest to arrive goes first.
#[derive(Default)]
struct Turns(VecDeque<(u64, usize)>);

impl Turns {
    fn join(&mut self, time: u64, file: usize) {
        let earlier = self.0.partition_point(|turn| turn.0 < time);
        let ties_with_front = self.0.front().is_some_and(|front| front.0 == time);
        self.0.insert(earlier.max(ties_with_front.into()), (time, file));
    }

    #[inline]
    fn rejoin(&mut self, time: u64, file: usize) {
        match self.0.front() {
            Some(front) if front.0 < time => self.join(time, file),
            _ => self.0.push_front((time, file)),
        }
    }
}

/// Gives `take` the records of all the sets. Returns the complaint about a file that is cut off.
pub fn read(
    sets: &[Set],
    stop: &AtomicBool,
    mut take: impl Consumer,
) -> Result<Option<Error>, Error> {
    let (mut files, mut turns) = (Vec::new(), Turns::default());
    for (number, set) in sets.iter().enumerate() {
        for path in set.members.values() {
            let reader = RecordReader::new(iotape_formats::Input::open(path, &Arc::default())?);
            let mut file = File { set: number, reader, batch: VecDeque::new() };
            if let Some(time) = file.next_time(&mut take)? {
                turns.join(time, files.len());
            }
            files.push(file);
        }
    }
    let firsts =
        files.iter().filter_map(|file| file.batch.iter().find(|it| !is_cgroup_message(it)));
    let origin = firsts.map(|first| first.time).min().unwrap_or(0);
    while let Some((_, number)) = turns.0.pop_front() {
        let file = &mut files[number];
        let Some(mut record) = file.batch.pop_front() else { break };
        record.time = record.time.saturating_sub(origin);
        if stop.load(Relaxed) || !take(Step::Event(Some(file.set), &mut record))? {
            break;
        }
        if let Some(time) = file.next_time(&mut take)? {
            turns.rejoin(time, number);
        }
    }
    Ok(files.iter().find_map(|file| file.reader.cut_off()).map(Error::from))
}
