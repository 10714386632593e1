//! The pages that calls have written and that are not yet on storage, for a window that starts later.

use foldhash::HashMap;
use iotape_model::constants::{O_DIRECT, O_DSYNC, O_TRUNC, RWF_DSYNC, RWF_SYNC};
use iotape_model::{Action, CallOp, FileId, FileKind, Nanos, Ranges, Sys};

/// The kernel writes a file back once it has been dirty for this long, by default.
const EXPIRY: Nanos = Nanos(30_000_000_000);
/// The most separate ranges that are kept for a file.
const MOST_RANGES: usize = 1 << 18;

/// Each file's dirty bytes, and since when it has had any.
#[derive(Default)]
pub struct DirtyPages(HashMap<FileId, (Ranges, Nanos)>);

impl DirtyPages {
    /// Takes a finished call.
    pub fn note(&mut self, op: &CallOp) {
        if op.call.outcome.value().is_none() {
            return;
        }
        if let Some(write) = op.write {
            let is_durable = write.file.flags.unwrap_or(0) & (O_DIRECT | O_DSYNC) != 0
                || op.call.write_flags() & (RWF_DSYNC | RWF_SYNC) != 0;
            let is_dirty = write.file.kind == FileKind::Regular && !is_durable;
            if let Some(offset) = write.offset.filter(|_| is_dirty) {
                let mut dirty =
                    self.0.remove(&write.file.file).filter(|(_, since)| op.start - *since < EXPIRY);
                let (bytes, _) = dirty.get_or_insert((Ranges::default(), op.start));
                bytes.insert(offset..offset.saturating_add(write.bytes));
                bytes.limit(MOST_RANGES);
                self.0.extend(dirty.map(|dirty| (write.file.file, dirty)));
            }
            return;
        }
        let named = op.first.named.and_then(|named| named.file);
        let file = named.or(op.opened.or(op.first.open).map(|open| open.file));
        match (op.call.action(), op.call.sys) {
            (_, Sys::Sync | Sys::Syncfs) => self.0.clear(),
            (Action::Sync | Action::Truncate, _) => {
                file.into_iter().for_each(|file| self.forget(file))
            }
            (Action::Open, _) if op.call.has_flag(O_TRUNC) || op.call.sys == Sys::Creat => {
                file.into_iter().for_each(|file| self.forget(file))
            }
            _ => {}
        }
    }

    /// Drops what is known of a file.
    pub fn forget(&mut self, file: FileId) {
        self.0.remove(&file);
    }

    /// Takes out the bytes of a file that are still dirty at `time`.
    pub fn take(&mut self, file: FileId, time: Nanos) -> Ranges {
        let dirty = self.0.remove(&file).filter(|(_, since)| time - *since < EXPIRY);
        dirty.map(|(bytes, _)| bytes).unwrap_or_default()
    }
}
