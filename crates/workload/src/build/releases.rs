//! Finds the call that a thread on a futex was waiting for: the one after which it was woken.

use crate::{CallClass, Release};
use iotape_model::{CallOp, FileId, Nanos};
use std::collections::VecDeque;

/// A commit waits for the sync under way and for the next. One more may end before its thread runs.
const SYNCS_PER_COMMIT: usize = 3;
/// A wake-up is reported when the woken thread runs, and its waker may have gone on by then.
const KEPT: usize = 6;

/// The latest syncs of all threads: each one's file and end.
#[derive(Default)]
pub struct RecentSyncs(VecDeque<(Option<FileId>, Nanos)>);

/// What a wake-up by one thread would follow, from each time on.
#[derive(Default)]
pub struct Releases {
    history: VecDeque<(Nanos, Option<Release>)>,
    /// The file and start of its last write, until it syncs or sleeps.
    write: Option<(Option<FileId>, Nanos)>,
}

impl Releases {
    fn at(&self, time: Nanos) -> Option<Release> {
        self.history.iter().rev().find(|&&(since, _)| since <= time)?.1
    }

    fn set(&mut self, since: Nanos, release: Option<Release>) {
        if self.history.len() == KEPT {
            self.history.pop_front();
        }
        self.history.push_back((since, release));
    }

    /// Notes a call that is replayed.
    #[inline]
    pub fn called(&mut self, op: &CallOp, file: Option<FileId>, syncs: &mut RecentSyncs) {
        let (class, mut began) = (CallClass::of(op.call.sys), op.start);
        if class == CallClass::Write {
            self.write = Some((file, op.start));
        }
        if class == CallClass::Sync {
            began = self.write.take().filter(|write| write.0 == file).map_or(began, |it| it.1);
            syncs.0.truncate(16 * SYNCS_PER_COMMIT);
            syncs.0.push_front((file, op.finish));
        } else if op.finish - op.start < CallClass::SLOW
            || self.at(op.start).is_some_and(|last| last.class == CallClass::Sync && last.is_direct)
        {
            return;
        }
        let ended = op.finish;
        self.set(
            ended,
            Some(Release { file, class, began, ended, is_direct: true, is_overdue: false }),
        );
    }

    /// Notes a sleep on a futex that ended at `time`. The thread passes on what released it, as the
    /// waiters of a condition variable do when they take its mutex in turn.
    pub fn slept_on_futex(&mut self, time: Nanos, release: Option<Release>) {
        let passed = release.or(self.at(time)).map(|it| Release { is_direct: false, ..it });
        self.write = None;
        self.set(time, passed);
    }

    /// Notes any other sleep.
    pub fn slept(&mut self, time: Nanos) {
        self.write = None;
        if self.at(time).is_some() {
            self.set(time, None);
        }
    }

    /// The call that another thread waited for, if it slept `from` then until this one woke it.
    pub fn released(&self, from: Nanos, woken: Nanos, syncs: &RecentSyncs) -> Option<Release> {
        let release = self.at(woken).filter(|release| from < release.ended)?;
        let during = syncs.0.iter().take_while(|&&(_, end)| end > from);
        let passed = during.filter(|&&(file, end)| file == release.file && end <= woken).count();
        Some(Release { is_overdue: passed > SYNCS_PER_COMMIT, ..release })
    }
}
