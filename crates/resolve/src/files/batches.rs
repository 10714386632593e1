//! What buffered async reads fetched.
//!
//! The kernel counts that for the call that submits them, which can return before or after they
//! complete. So a read's evidence is held until that call has returned.

use super::opens::OpenKey;
use super::{Acted, Files, TaskKey};
use crate::names::Route;
use foldhash::HashSet;
use iotape_model::constants::O_DIRECT;
use iotape_model::request_flags::{ASYNC, SQPOLL};
use iotape_model::{Call, Field, Nanos, Origin, pages_of};
use std::ops::Range;

/// The most reads that are held.
const MOST: usize = 1 << 12;
/// A request that completes sooner was not read from storage.
const QUICK: Nanos = Nanos(30_000);

#[derive(Default)]
pub struct Batches {
    /// In the order of their serial numbers. Each holds its open file.
    held: Vec<Read>,
    /// The requests in flight whose evidence has been taken.
    settled: HashSet<u64>,
}

struct Read {
    serial: u64,
    task: TaskKey,
    open: OpenKey,
    bytes: Range<u64>,
    /// How long it took, if it has completed.
    took: Option<Nanos>,
}

impl Batches {
    /// Whether the evidence of a request that has completed is taken with its batch.
    pub fn covers(&mut self, serial: u64, took: Option<Nanos>) -> bool {
        match self.held.binary_search_by_key(&serial, |read| read.serial) {
            Ok(at) => self.held[at].took = took,
            Err(_) => return self.settled.contains(&serial),
        }
        true
    }

    pub fn forget(&mut self, serial: u64) {
        self.settled.remove(&serial);
    }
}

impl Files {
    /// Takes a request at its submission.
    pub(super) fn add_to_batch(&mut self, task: TaskKey, call: &Call, acted: &Acted) {
        let Some((open, offset)) = acted.read.and_then(|read| Some((read.open, read.offset?)))
        else {
            return;
        };
        // What a kernel thread fetches is not counted for the program.
        let is_inline = call.get(Field::RequestFlags).unwrap_or(0) & (ASYNC | SQPOLL) == 0;
        let is_counted =
            is_inline && self.origin == Origin::Bpf && !self.opens[open].has_flag(O_DIRECT);
        if is_counted && self.names.evidence.is_some() && self.batches.held.len() < MOST {
            let size = call.unsigned(Field::Size).unwrap_or(u64::MAX);
            let end = offset.saturating_add(call.unsigned(Field::Count).unwrap_or(0)).min(size);
            let (serial, open) = (self.names.moment.serial, self.opens.hold(open));
            self.batches.held.push(Read { serial, task, open, bytes: offset..end, took: None });
        }
    }

    /// Shares what a submitting call fetched among those of its reads that can have missed.
    pub(super) fn end_batch(&mut self, task: TaskKey, call: &Call) {
        let reads = Vec::from_iter(self.batches.held.extract_if(.., |read| read.task == task));
        let is_quick =
            |read: &Read| read.bytes.is_empty() || read.took.is_some_and(|took| took < QUICK);
        let mut misses = reads.iter().filter(|read| !is_quick(read)).count() as u64;
        // Without a fetch here, a worker may have made one, so latency has to tell.
        let mut left = call.unsigned(Field::Fetched).filter(|&bytes| bytes > 0);
        for read in reads {
            let share = left.as_mut().map(|left| {
                if is_quick(&read) {
                    return 0;
                }
                let pages = pages_of(read.bytes.clone());
                let share = pages_of(0..*left / misses).end.max(pages.end - pages.start).min(*left);
                (*left, misses) = (*left - share, misses - 1);
                share
            });
            if share.is_some() || read.took.is_some() {
                let took = read.took.filter(|_| share.is_none());
                self.use_pages(read.open, Route::Read, read.bytes, (share, took));
            }
            if share.is_some() && read.took.is_none() {
                self.batches.settled.insert(read.serial);
            }
            self.opens.let_go(read.open);
        }
    }
}
