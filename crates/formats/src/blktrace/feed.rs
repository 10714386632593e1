//! Records from a file or a pipe, for a reader that must not hang on to them while a pipe is idle.

use super::{Record, RecordReader};
use crate::Error;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

/// What a [`Feed`] has.
#[derive(Debug)]
pub enum Next {
    /// A record.
    Record(Record),
    /// Nothing came in time.
    Idle,
    /// The input is over.
    End,
}

enum Delivery {
    Records(Vec<Record>),
    Failed(Error),
    CutOff(Error),
}

enum Supply {
    File(RecordReader),
    Pipe(Receiver<Delivery>, std::vec::IntoIter<Record>),
}

/// A file's records in stored order. A pipe is read by a thread of its own.
pub struct Feed {
    supply: Supply,
    cut_off: Option<Error>,
}

impl Feed {
    /// Starts to read.
    pub fn new(reader: RecordReader) -> Feed {
        if !reader.is_live() {
            return Feed::stored(reader);
        }
        let (sender, receiver) = sync_channel(4);
        std::thread::spawn(move || deliver(reader, &sender));
        Feed { supply: Supply::Pipe(receiver, Vec::new().into_iter()), cut_off: None }
    }

    /// Reads something that never keeps its reader waiting.
    pub(super) fn stored(reader: RecordReader) -> Feed {
        Feed { supply: Supply::File(reader), cut_off: None }
    }

    /// Whether it reads a pipe or the like.
    pub fn is_pipe(&self) -> bool {
        matches!(self.supply, Supply::Pipe(..))
    }

    /// The next record. `patience` is asked how long to wait only when there is none at hand.
    #[inline]
    pub fn next(&mut self, patience: impl Fn() -> Duration) -> Result<Next, Error> {
        match &mut self.supply {
            Supply::File(reader) => {
                let record = reader.read()?;
                if record.is_none() {
                    self.cut_off = reader.cut_off();
                }
                Ok(record.map_or(Next::End, Next::Record))
            }
            Supply::Pipe(receiver, at_hand) => loop {
                if let Some(record) = at_hand.next() {
                    return Ok(Next::Record(record));
                }
                match receiver.recv_timeout(patience()) {
                    Ok(Delivery::Records(records)) => *at_hand = records.into_iter(),
                    Ok(Delivery::Failed(error)) => return Err(error),
                    Ok(Delivery::CutOff(error)) => self.cut_off = Some(error),
                    Err(RecvTimeoutError::Timeout) => return Ok(Next::Idle),
                    Err(RecvTimeoutError::Disconnected) => return Ok(Next::End),
                }
            },
        }
    }

    /// Writes the next record over `record`, if it is a file's and already in memory.
    #[inline]
    pub(super) fn buffered(&mut self, record: &mut Record) -> bool {
        let Supply::File(reader) = &mut self.supply else { return false };
        reader.buffered(record)
    }

    /// Once the end is reached: the complaint, if the input stopped in the middle of a record.
    pub fn take_cut_off(&mut self) -> Option<Error> {
        self.cut_off.take()
    }
}

fn deliver(mut reader: RecordReader, sender: &SyncSender<Delivery>) {
    let last = loop {
        let mut records = match reader.read() {
            Ok(Some(record)) => vec![record],
            Ok(None) => break reader.cut_off().map(Delivery::CutOff),
            Err(error) => break Some(Delivery::Failed(error)),
        };
        // A fault stays where it is, and the next read reports it.
        let mut record = Record::default();
        while reader.buffered(&mut record) {
            records.push(std::mem::take(&mut record));
        }
        if sender.send(Delivery::Records(records)).is_err() {
            return;
        }
    };
    if let Some(last) = last {
        // Nobody is left to tell if this fails.
        let _ = sender.send(last);
    }
}
