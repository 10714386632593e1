//! Tells the starting tree's evidence of each use of a file's pages and blocks, and gives what that
//! fetched. Only a resolver that infers the tree does any of this.

use super::opens::OpenKey;
use super::{Acted, Files, Sink, TaskKey};
use crate::names::{Access, Fetched, NodeKey, Route};
use iotape_model::constants::*;
use iotape_model::{
    Action, Call, Extent, Fault, Fetch, Field, Nanos, Operation, Origin, PAGE, Sys, pages_of,
};
use std::ops::Range;

impl Files {
    #[inline]
    pub(super) fn use_pages(
        &mut self,
        open: OpenKey,
        route: Route,
        bytes: Range<u64>,
        (fetched, took): (Option<u64>, Option<Nanos>),
    ) {
        let node = self.names.live(self.opens[open].node);
        let file = &mut self.names.nodes[node];
        if bytes.is_empty() || !file.holds_data() {
            return;
        }
        let sizes = file.size.at_start_and_now();
        let found = file.residency.access(Access { route, bytes, fetched, took, sizes });
        self.fetches.extend(found.map(|found| (open, found)));
    }

    /// Takes a read that got `bytes`.
    #[inline]
    pub(super) fn read_pages(&mut self, open: OpenKey, call: &Call, bytes: Range<u64>) {
        let is_batched = call.get(Field::Request).is_some()
            && self.batches.covers(self.names.moment.serial, call.duration);
        if !is_batched && !self.opens[open].has_flag(O_DIRECT) {
            self.use_pages(
                open,
                Route::Read,
                bytes,
                (call.unsigned(Field::Fetched), call.duration),
            );
        }
    }

    /// Takes a write of `bytes`, before the file's size follows it.
    #[inline]
    pub(super) fn write_pages(
        &mut self,
        open: OpenKey,
        node: NodeKey,
        call: &Call,
        bytes: Range<u64>,
    ) {
        self.names.filled(node, bytes.clone());
        if self.opens[open].has_flag(O_DIRECT) {
            return;
        }
        let (first, size) = self.names.nodes[node].size.at_start_and_now();
        if self.origin == Origin::Bpf && call.action() == Action::Write {
            // The rest of a page that is written in part must be in the cache.
            let pages = pages_of(bytes.clone());
            let head = (pages.start < bytes.start && pages.start < size).then_some(pages.start);
            let tail = (bytes.end < pages.end.min(size)).then(|| pages.end - PAGE);
            let mut fetched = call.unsigned(Field::Fetched).unwrap_or(0);
            for page in head.into_iter().chain(tail.filter(|&tail| head != Some(tail))) {
                let share = fetched.min(PAGE);
                fetched -= share;
                self.use_pages(
                    open,
                    Route::Exact,
                    page..page.saturating_add(PAGE),
                    (Some(share), None),
                );
            }
        }
        self.names.nodes[node].residency.write(bytes, first);
    }

    /// Takes `fadvise`, `readahead` or `madvise`.
    pub(super) fn advise_pages(&mut self, task: TaskKey, call: &Call, acted: &Acted) {
        let (Some(open), Some(fetched @ 1..)) = (acted.first, call.unsigned(Field::Fetched)) else {
            return;
        };
        let advice = call.get(Field::Command);
        let offset = match call.action() {
            Action::AdviseMap if advice == Some(MADV_WILLNEED) => self.mapped_offset(task, call),
            Action::Advise if advice == Some(POSIX_FADV_WILLNEED) || call.sys == Sys::Readahead => {
                call.unsigned(Field::Offset)
            }
            _ => None,
        };
        let Some(offset) = offset.filter(|_| self.names.evidence.is_some()) else { return };
        // The kernel cuts long advice short, so what lies beyond the fetch was not looked at.
        let count = call.unsigned(Field::Count).filter(|&count| count > 0).unwrap_or(u64::MAX);
        let count = if count / 2 > fetched { fetched } else { count };
        self.use_pages(
            open,
            Route::Exact,
            offset..offset.saturating_add(count),
            (Some(fetched), None),
        );
    }

    /// Takes a fault, or a range that a call brought in.
    pub(super) fn fault_pages(&mut self, open: OpenKey, node: NodeKey, fault: &Fault) {
        let bytes = fault.offset..fault.offset.saturating_add(fault.bytes);
        if fault.write {
            self.names.filled(node, bytes.clone());
        }
        let route = match fault.major {
            _ if fault.bytes > PAGE => Route::Exact,
            Some(true) if self.opens[open].file.code.contains(&fault.offset) => Route::CodeFault,
            Some(true) => Route::MajorFault,
            _ => Route::Read,
        };
        if fault.major.is_some() || fault.fetched.is_some() {
            self.use_pages(open, route, bytes, (fault.fetched, None));
        }
    }

    /// Takes a part of the recorder's map of a file.
    pub(super) fn map_extent(&mut self, extent: &Extent, time: Nanos) {
        let known = self.names.evidence.as_ref().and_then(|all| all.mapped.get(&extent.file));
        let Some(node) = known.map(|&node| self.names.live(node)) else { return };
        if let Some(allocation) = self.names.nodes[node].allocation() {
            allocation.map(extent, time);
        }
    }

    /// Gives what the call or fault at hand fetched.
    #[cold]
    pub(super) fn give_fetches(&mut self, task: TaskKey, start: Nanos, sink: Sink) {
        for (open, Fetched { range, again }) in self.fetches.drain(..) {
            let (thread, file) = (&self.tasks[task].thread, &self.opens[open].file);
            sink(&Operation::Fetch(&Fetch { thread, file, start, range, again }));
        }
    }
}
