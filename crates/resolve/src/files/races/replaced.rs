//! Orders an open or a `stat` and an overlapping rename over its name.
//!
//! It succeeds in either order, so only the size that it goes on to see tells which file it got.

use super::path_call;
use crate::files::descriptors::{FIRST, SECOND, Side};
use crate::files::{Files, TaskKey, verdict};
use crate::names::{NodeKey, Place, State, Trust};
use iotape_model::constants::{O_TRUNC, RENAME_EXCHANGE, SEEK_END};
use iotape_model::{Action, Call, Event, EventKind, Field, FileKind, Sys, Text};
use std::ops::RangeInclusive;

/// Which file a call got, of the two that its name stood for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Got {
    Old,
    New,
}

impl Files {
    /// Whether `later`, which overlapped `next` and finished after it, came first by the sizes seen.
    /// `following` gives the events that are waiting after each of the two.
    pub fn came_first<'a>(
        &mut self,
        later: &Event,
        next: &Event,
        [after_later, after_next]: [impl Iterator<Item = &'a Event>; 2],
    ) -> bool {
        let [Some(second), Some(first)] =
            [later, next].map(|event| self.tasks.get(event.tid).zip(path_call(event)))
        else {
            return false;
        };
        self.got(second, first, after_later.filter(|event| event.tid == later.tid))
            == Some(Got::Old)
            || self.got(first, second, after_next.filter(|event| event.tid == next.tid))
                == Some(Got::New)
    }

    /// Where a path of a call that is yet to come leads now.
    fn glance(&mut self, task: TaskKey, call: &Call, side: &Side) -> Option<Place> {
        let slot = call.fd(side.fd).and_then(|fd| self.tasks.table(task).slots.get(fd.0));
        let from = slot.map(|slot| slot.open);
        let follow = side.fd == FIRST.fd && verdict::follows(call, call.text(side.path)?);
        Some(self.locate(task, call, side, from, follow, Trust::Unknown)?.place)
    }

    /// Which file `finder` got while `rename`, which is yet to be taken, replaced it.
    /// `following` are the later events of the finder's thread.
    fn got<'a>(
        &mut self,
        (task, finder): (TaskKey, &Call),
        (renamer, rename): (TaskKey, &Call),
        following: impl Iterator<Item = &'a Event>,
    ) -> Option<Got> {
        if rename.action() != Action::Rename
            || !matches!(finder.action(), Action::Open | Action::Stat)
            || rename.outcome.value().and(finder.outcome.value()).is_none()
        {
            return None;
        }
        let places =
            [(task, finder, &FIRST), (renamer, rename, &FIRST), (renamer, rename, &SECOND)]
                .map(|(task, call, side)| self.glance(task, call, side));
        self.names.uses.clear();
        let [Some(Place::Entry(name)), Some(Place::Entry(from)), Some(Place::Entry(to))] = places
        else {
            return None;
        };
        let source = match name {
            _ if name == to => from,
            _ if name == from && rename.has_flag(RENAME_EXCHANGE) => to,
            _ => return None,
        };
        if [name, source].iter().any(|&entry| self.names.entries[entry].now == State::Absent) {
            return None;
        }
        let sizes = sizes_seen(finder, following)?;
        let [old, new] = [name, source].map(|entry| {
            self.names.present(&Place::Entry(entry)).is_none_or(|file| self.fits(file, &sizes))
        });
        (old != new).then_some(if old { Got::Old } else { Got::New })
    }

    fn fits(&self, file: NodeKey, sizes: &RangeInclusive<u64>) -> bool {
        let file = &self.names.nodes[file];
        // One that is open for writing may have any size by the time that it is looked at.
        file.shown_kind() != FileKind::Regular
            || file.writers > 0
            || file
                .size
                .get()
                .map_or(file.size.at_least() <= *sizes.end(), |size| sizes.contains(&size))
    }
}

/// The sizes that the file can have had, by the call and by what its thread then did with it.
fn sizes_seen<'a>(
    finder: &Call,
    following: impl Iterator<Item = &'a Event>,
) -> Option<RangeInclusive<u64>> {
    let exactly = |size| Some(size..=size);
    if finder.action() == Action::Stat {
        return exactly(finder.unsigned(Field::Size)?);
    }
    if verdict::open_flags(finder)? & O_TRUNC != 0 {
        return None;
    }
    if let Some(size) = finder.unsigned(Field::Size) {
        return exactly(size);
    }
    let (mut position, mut least) = (0u64, 0);
    for event in following {
        let EventKind::Call(call) = &event.kind else { continue };
        let Some(result) = call.outcome.value() else { continue };
        if call.get(Field::Fd) != finder.outcome.value()
            || call.text(Text::Path).is_some_and(|path| !path.is_empty())
        {
            continue;
        }
        if let Some(size) = call.unsigned(Field::Size) {
            return exactly(size);
        }
        match call.action() {
            Action::Read => {
                let (given, bytes) = (call.unsigned(Field::Offset), result.max(0) as u64);
                let end = given.unwrap_or(position).saturating_add(bytes);
                position = if given.is_some() { position } else { end };
                least = if bytes > 0 { least.max(end) } else { least };
                if call.unsigned(Field::Count).is_some_and(|asked| bytes < asked) {
                    return Some(least..=end);
                }
            }
            Action::Seek if call.get(Field::Command) == Some(SEEK_END) => {
                let end = if call.sys == Sys::Llseek { call.get(Field::Value)? } else { result };
                return exactly(end.checked_sub(call.get(Field::Offset)?)?.try_into().ok()?);
            }
            Action::Seek if call.sys != Sys::Llseek => position = result.max(0) as u64,
            Action::Stat | Action::Fcntl | Action::Ioctl | Action::Advise | Action::Flock => {}
            _ => break,
        }
    }
    Some(least..=u64::MAX)
}

#[cfg(test)]
mod tests {
    use crate::Resolver;
    use iotape_model::constants::{O_CREAT, O_EXCL, O_WRONLY, SEEK_END};
    use iotape_model::*;

    fn on(sys: Sys) -> Call {
        Call::new(sys).with(Field::Fd, 3)
    }

    fn open(path: &str, flags: i64) -> Call {
        Call::new(Sys::Open).with_text(Text::Path, path).with(Field::Flags, flags).returning(3)
    }

    /// Each way in which a thread can show that it found `size` bytes at `/f`.
    fn findings(size: i64) -> [Vec<Call>; 6] {
        let read = |count, bytes| on(Sys::Read).with(Field::Count, count).returning(bytes);
        let to_end = on(Sys::Lseek).with(Field::Offset, 0).with(Field::Command, SEEK_END);
        let stat = Call::new(Sys::Stat).with_text(Text::Path, "/f");
        [
            vec![stat.with(Field::Size, size).returning(0)],
            vec![open("/f", 0).with(Field::Size, size)],
            vec![open("/f", 0), on(Sys::Fstat).with(Field::Size, size).returning(0)],
            vec![open("/f", 0), to_end.returning(size)],
            vec![open("/f", 0), read(4096, size)],
            vec![open("/f", 0), read(1, 1), read(size - 1, size - 1), read(1, 0)],
        ]
    }

    /// Whether the finder comes before the rename, and how many changes came from outside.
    fn resolve(finder: Vec<Call>, finder_ends_first: bool) -> (bool, usize) {
        let mut calls = vec![(1, Call::new(Sys::Fork).returning(2))];
        for (path, size) in [("/f", 10), ("/new", 20)] {
            let write = on(Sys::Write).with(Field::Count, size).returning(size);
            let made = open(path, O_CREAT | O_EXCL | O_WRONLY);
            calls.extend([made, write, on(Sys::Close).returning(0)].map(|call| (1, call)));
        }
        let race = calls.len();
        calls.extend(finder.into_iter().map(|call| (2, call)));
        let rename = Call::new(Sys::Rename).with_text(Text::Path, "/new");
        let rename = rename.with_text(Text::Path2, "/f").returning(0);
        calls.insert(race + usize::from(finder_ends_first), (1, rename));

        let mut resolver =
            Resolver::with_tree(&Header { cwd: Some("/".into()), ..Header::default() });
        let (mut threads, mut outside) = (Vec::new(), 0);
        let mut sink = |operation: &Operation| match operation {
            Operation::Call(op) => threads.push(op.thread.tid),
            Operation::Outside { .. } => outside += 1,
            _ => {}
        };
        for (at, (tid, mut call)) in calls.into_iter().enumerate() {
            call.duration = Some(Nanos(if at == race + 1 { 15 } else { 1 }));
            let (time, kind) = (Nanos(10 * at as u64 + 10), EventKind::Call(call));
            resolver.push(&Event { time, tid: Tid(tid), pid: None, kind }, &mut sink);
        }
        resolver.finish(&mut sink);
        (threads[race] == Tid(2), outside)
    }

    #[test]
    fn the_size_that_a_thread_saw_puts_it_before_or_after_a_rename() {
        for ends_first in [false, true] {
            for (size, first) in [(10, true), (20, false)] {
                for (way, finder) in findings(size).into_iter().enumerate() {
                    assert_eq!(
                        resolve(finder, ends_first),
                        (first, 0),
                        "{way} {size} {ends_first}"
                    );
                }
            }
        }
    }

    #[test]
    fn finish_order_stands_where_both_files_fit_or_neither() {
        for ends_first in [false, true] {
            let part = on(Sys::Read).with(Field::Count, 5).returning(5);
            assert_eq!(resolve(vec![open("/f", 0), part], ends_first), (ends_first, 0));
            let third = open("/f", 0).with(Field::Size, 30);
            assert_eq!(resolve(vec![third], ends_first), (ends_first, 1));
        }
    }
}
