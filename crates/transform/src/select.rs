//! Choosing operations by path, process and time.

use iotape_model::{
    Bytes, Event, EventKind, Glob, Nanos, Operation, Pid, Scope, Thread, Tid, Window,
};

/// Which operations to keep. An empty list or an absent time does not restrict.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Patterns, one of which a path of the operation must match.
    pub paths: Vec<Glob>,
    /// Ids of processes or threads.
    pub ids: Vec<u32>,
    /// The earliest start.
    pub from: Option<Nanos>,
    /// The first start that is too late.
    pub to: Option<Nanos>,
}

impl Selection {
    /// Whether it keeps everything.
    #[inline]
    pub fn is_everything(&self) -> bool {
        self.paths.is_empty() && self.ids.is_empty() && self.from.is_none() && self.to.is_none()
    }

    /// The time that it keeps.
    pub fn window(&self) -> Window {
        let all = Window::default();
        Window { from: self.from.unwrap_or(all.from), to: self.to.unwrap_or(all.to) }
    }

    /// Whether to keep `operation`. Those that only keep a view's books are always kept.
    #[inline]
    pub fn keeps(&self, operation: &Operation) -> bool {
        self.scope(operation) == Scope::Selected
    }

    /// How `operation` stands to the selection.
    #[inline]
    pub fn scope(&self, operation: &Operation) -> Scope {
        if self.is_everything() { Scope::Selected } else { self.narrow_scope(operation) }
    }

    /// Whether to keep an event that is no call. Notes of what is missing are always kept.
    pub fn keeps_event(&self, event: &Event) -> bool {
        let has_path = match &event.kind {
            EventKind::Lost(_) | EventKind::Blind(_) | EventKind::Tick => return true,
            EventKind::Descriptor(descriptor) => self.has_path(&descriptor.path),
            EventKind::Mapping(mapping) => self.has_path([&mapping.path]),
            // Block requests have no path, and stay to explain the calls that do.
            EventKind::Block(_) => true,
            _ => self.paths.is_empty(),
        };
        has_path && self.has_time(event.time) && self.has_ids(event.tid, event.pid)
    }

    fn narrow_scope(&self, operation: &Operation) -> Scope {
        let (matches, start, finish) = match *operation {
            Operation::Call(op) | Operation::Pending(op) | Operation::Submit(op) => {
                let paths = [op.file(), op.first.file(), op.second.file()];
                let paths = paths.into_iter().flatten().map(|(path, _)| path);
                (self.has_thread(op.thread) && self.has_path(paths), op.start, op.finish)
            }
            Operation::Fault { thread, time, file, fault } => {
                let matches = self.has_thread(thread) && self.has_path(file.map(|file| &file.path));
                (matches, time - fault.duration.unwrap_or_default(), time)
            }
            Operation::Fetch(fetch) => {
                let matches = self.has_thread(fetch.thread) && self.has_path([&fetch.file.path]);
                (matches, fetch.start, fetch.start)
            }
            // These explain a call, and a path cannot tell which.
            Operation::Lookup { thread, time, .. }
            | Operation::Wait { thread, time, .. }
            | Operation::KernelWait { thread, time, .. } => (self.has_thread(thread), time, time),
            Operation::Request(request) => {
                let queued = request.parts.iter().any(|part| self.has_ids(part.tid, part.pid));
                let start = request.start();
                (self.ids.is_empty() || queued, start, request.completed.unwrap_or(start))
            }
            _ => return Scope::Selected,
        };
        let Window { from, to } = self.window();
        if matches && self.has_time(start) {
            Scope::Selected
        } else if matches && start < from && from < finish.min(to) {
            Scope::Earlier
        } else {
            Scope::Other
        }
    }

    fn has_time(&self, time: Nanos) -> bool {
        self.from.is_none_or(|from| time >= from) && self.to.is_none_or(|to| time < to)
    }

    fn has_thread(&self, thread: &Thread) -> bool {
        self.has_ids(thread.tid, Some(thread.pid))
    }

    fn has_ids(&self, tid: Tid, pid: Option<Pid>) -> bool {
        self.ids.is_empty() || self.ids.iter().any(|&id| id == tid.0 || pid == Some(Pid(id)))
    }

    fn has_path<'a>(&self, paths: impl IntoIterator<Item = &'a Bytes>) -> bool {
        let matches = |path: &Bytes| self.paths.iter().any(|glob| glob.matches(path));
        self.paths.is_empty() || paths.into_iter().any(matches)
    }
}
