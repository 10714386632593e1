//! Parses and sorts a file's lines on a second thread, while the first makes sense of the records.

use super::Layout;
use super::order::Sorted;
use crate::Error;
use crate::blktrace::Record;
use iotape_model::Damage;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

const BATCH: usize = 2048;
/// How many batches may wait, which bounds their memory.
const BACKLOG: usize = 8;

/// Some records, what was wrong with the lines up to them, and the error that came after them.
type Batch = (Vec<Record>, Damage, Option<Error>);

pub(super) enum Supply<L> {
    /// A pipe's records are not held back for a batch, since someone may be waiting for each.
    Direct(Box<Sorted<L>>),
    Ahead {
        batches: Receiver<Batch>,
        parser: Option<JoinHandle<()>>,
        records: std::vec::IntoIter<Record>,
        damage: Box<Damage>,
        error: Option<Error>,
    },
}

impl<L: Layout> Supply<L> {
    pub fn ahead(mut sorted: Sorted<L>) -> Result<Supply<L>, Error> {
        let (sender, batches) = sync_channel(BACKLOG);
        let name = sorted.lines.name().to_owned();
        let parse = move || {
            loop {
                let mut records = Vec::with_capacity(BATCH);
                let mut next = std::iter::from_fn(|| sorted.next().transpose()).take(BATCH);
                let error = next.try_for_each(|record| record.map(|one| records.push(one))).err();
                let is_last = records.len() < BATCH;
                if sender.send((records, sorted.lines.damage.clone(), error)).is_err() || is_last {
                    return;
                }
            }
        };
        let thread = std::thread::Builder::new().name("parse".into());
        let parser = Some(thread.spawn(parse).map_err(|cause| Error::io(&name, cause))?);
        let (records, damage, error) = Default::default();
        Ok(Supply::Ahead { batches, parser, records, damage, error })
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        match self {
            Supply::Direct(sorted) => sorted.next(),
            Supply::Ahead { batches, parser, records, damage, error } => loop {
                if let Some(record) = records.next() {
                    return Ok(Some(record));
                }
                if let Some(error) = error.take() {
                    return Err(error);
                }
                let Ok(batch) = batches.recv() else {
                    if let Some(Err(panic)) = parser.take().map(JoinHandle::join) {
                        std::panic::resume_unwind(panic);
                    }
                    return Ok(None);
                };
                (*records, **damage, *error) = (batch.0.into_iter(), batch.1, batch.2);
            },
        }
    }

    pub fn damage(&self) -> Damage {
        match self {
            Supply::Direct(sorted) => sorted.lines.damage.clone(),
            Supply::Ahead { damage, .. } => Damage::clone(damage),
        }
    }
}
