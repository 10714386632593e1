//! What a trace's calls have made of one file, so that it can be made anew without them.

use super::names::creation_mode;
use iotape_model::constants::O_TRUNC;
use iotape_model::{Action, CallOp, Field, OpenFile, Sys};
use iotape_resolve::Content;

/// No call moves more.
const LARGEST: u64 = 1 << 31;

/// What the trace has done to a file.
#[derive(Clone, Default)]
pub struct History {
    /// What it is, unless it is a regular file.
    pub other: Option<Content>,
    /// The size that it was last given.
    pub cut: Option<u64>,
    /// How far it has reached since, and how many of those bytes were written, at most.
    pub end: u64,
    pub written: u64,
    /// The bytes that were added at an end that the trace does not show.
    pub appended: u64,
    pub mode: Option<i64>,
    /// Its open files that are left out.
    pub opens: Vec<OpenFile>,
}

impl History {
    pub fn truncate(&mut self, size: u64) {
        (self.cut, self.end, self.appended) = (Some(size), size, 0);
        self.written = self.written.min(size);
    }

    pub fn note(&mut self, op: &CallOp) {
        let number = |field| op.call.unsigned(field).unwrap_or(0);
        let mode = op.call.get(Field::Mode);
        match (op.call.action(), op.write) {
            (_, Some(write)) if write.bytes > 0 => match write.offset {
                Some(offset) => {
                    self.end = self.end.max(offset.saturating_add(write.bytes));
                    self.written = self.written.saturating_add(write.bytes.min(LARGEST));
                }
                None => self.appended = self.appended.saturating_add(write.bytes.min(LARGEST)),
            },
            (Action::Open, _) => {
                if op.call.sys == Sys::Creat || op.call.has_flag(O_TRUNC) {
                    self.truncate(0);
                }
                if mode.is_some_and(|mode| mode & 0o100 != 0) {
                    self.mode = Some(creation_mode(op, 0));
                }
            }
            (Action::Truncate, _) => self.truncate(number(Field::Count)),
            (Action::Fallocate, _) if number(Field::Flags) == 0 => {
                self.end = self.end.max(number(Field::Offset).saturating_add(number(Field::Count)));
            }
            (Action::Chmod, _) => self.mode = mode.map(|mode| mode & 0o1777),
            _ => {}
        }
    }
}
