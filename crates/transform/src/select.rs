//! Choosing operations by path, process and time.

use iotape_model::{Bytes, Event, EventKind, Glob, Nanos, Operation, Pid, Thread, Tid};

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

    /// Whether to keep `operation`. Those that only keep a view's books are always kept.
    #[inline]
    pub fn keeps(&self, operation: &Operation) -> bool {
        self.is_everything() || self.matches(operation)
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

    fn matches(&self, operation: &Operation) -> bool {
        match *operation {
            Operation::Call(op) | Operation::Pending(op) | Operation::Submit(op) => {
                let paths = [op.file(), op.first.file(), op.second.file()];
                self.has_time(op.start)
                    && self.has_thread(op.thread)
                    && self.has_path(paths.into_iter().flatten().map(|(path, _)| path))
            }
            Operation::Fault { thread, time, file, .. } => {
                self.has_time(time)
                    && self.has_thread(thread)
                    && self.has_path(file.map(|file| &file.path))
            }
            // These explain a call, and a path cannot tell which.
            Operation::Lookup { thread, time, .. } | Operation::Wait { thread, time, .. } => {
                self.has_time(time) && self.has_thread(thread)
            }
            Operation::Request(request) => {
                let queued = request.parts.iter().any(|part| self.has_ids(part.tid, part.pid));
                self.has_time(request.start()) && (self.ids.is_empty() || queued)
            }
            _ => true,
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
