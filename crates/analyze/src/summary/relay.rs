//! Carries what calls did to the summary's figures, which a second thread adds up in the same order.
//!
//! Adding up is a chain of cache misses on top of the resolver's own, and on one thread the two
//! would bound the speed of a summary. A short trace fills no batch, and starts no thread.

use super::calls::{Calls, Counted};
use super::files::Files;
use crate::paths::Paths;
use crate::visit::Visit;
use foldhash::HashMap;
use iotape_model::{Bytes, FileKind, Thread, ThreadId};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

const BATCH: usize = 4096;
/// The batches that go round: enough for either thread to give way to a reader's for a while.
const SPARE: usize = 8;

#[derive(Default)]
pub(super) struct Figures {
    pub calls: Calls,
    pub files: Files,
}

#[derive(Default)]
struct Batch {
    /// The paths that have been given numbers since the last batch.
    new_paths: Vec<(Bytes, FileKind)>,
    threads: Vec<Thread>,
    /// Each with its place among `threads`.
    calls: Vec<(u16, Counted)>,
    visits: Vec<Addressed>,
    exits: Vec<ThreadId>,
}

struct Addressed {
    file: u32,
    /// Its place among the batch's threads.
    thread: u16,
    kind: FileKind,
    visit: Visit,
}

impl Batch {
    fn add_to(&self, figures: &Mutex<Figures>) {
        let Figures { calls, files } = &mut *figures.lock().unwrap_or_else(PoisonError::into_inner);
        for (thread, counted) in &self.calls {
            calls.take(&self.threads[usize::from(*thread)], counted);
        }
        self.new_paths.iter().for_each(|(path, kind)| files.add(path, *kind));
        for Addressed { file, thread, kind, visit } in &self.visits {
            files.take(*file as usize, *kind, &self.threads[usize::from(*thread)], visit);
        }
        self.exits.iter().for_each(|&thread| files.watcher.exit(thread));
    }

    fn clear(&mut self) {
        self.new_paths.clear();
        self.threads.clear();
        self.calls.clear();
        self.visits.clear();
        self.exits.clear();
    }
}

struct Worker {
    full: Sender<Batch>,
    spent: Receiver<Batch>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn start(figures: Arc<Mutex<Figures>>) -> Option<Worker> {
        let ((full, batches), (done, spent)) = (channel::<Batch>(), channel());
        (0..SPARE).for_each(|_| _ = done.send(Batch::default()));
        let work = move || {
            for batch in batches {
                batch.add_to(&figures);
                _ = done.send(batch);
            }
        };
        let thread = thread::Builder::new().name("summary".into()).spawn(work).ok()?;
        Some(Worker { full, spent, thread })
    }
}

/// A thread under one name, by that name's address; the batch's copy keeps the address in use.
type Identity = (ThreadId, usize);

#[derive(Default)]
pub(super) struct Relay {
    numbers: Paths,
    paths: Vec<Bytes>,
    batch: Batch,
    places: HashMap<Identity, u16>,
    last_thread: Option<(Identity, u16)>,
    figures: Arc<Mutex<Figures>>,
    /// Absent until the first batch is full; then `None` if a second thread is not to be had.
    worker: Option<Option<Worker>>,
}

impl Relay {
    #[inline(always)]
    pub(super) fn visit(
        &mut self,
        (path, kind): (&Bytes, FileKind),
        thread: &Thread,
        visit: Visit,
    ) {
        let file = self.numbers.index(path, |index| &self.paths[index]);
        if file == self.paths.len() {
            self.introduce_path(path, kind);
        }
        let thread = self.place_of(thread);
        self.batch.visits.push(Addressed { file: file as u32, thread, kind, visit });
        if self.batch.visits.len() == BATCH {
            self.send();
        }
    }

    #[inline(always)]
    pub(super) fn count(&mut self, thread: &Thread, counted: Counted) {
        let thread = self.place_of(thread);
        self.batch.calls.push((thread, counted));
        if self.batch.calls.len() == BATCH {
            self.send();
        }
    }

    pub(super) fn exit(&mut self, thread: ThreadId) {
        self.batch.exits.push(thread);
        if self.batch.exits.len() == BATCH {
            self.send();
        }
    }

    #[cold]
    fn introduce_path(&mut self, path: &Bytes, kind: FileKind) {
        self.paths.push(path.clone());
        self.batch.new_paths.push((path.clone(), kind));
    }

    #[inline(always)]
    fn place_of(&mut self, thread: &Thread) -> u16 {
        let identity = (thread.id, thread.name.as_ref().map_or(0, |name| name.as_ptr().addr()));
        match self.last_thread {
            Some((last, place)) if last == identity => place,
            _ => self.switch_to(identity, thread),
        }
    }

    #[inline(never)]
    fn switch_to(&mut self, identity: Identity, thread: &Thread) -> u16 {
        let place = *self.places.entry(identity).or_insert_with(|| {
            self.batch.threads.push(thread.clone());
            self.batch.threads.len() as u16 - 1
        });
        self.last_thread = Some((identity, place));
        place
    }

    #[cold]
    fn send(&mut self) {
        let start = || {
            thread::available_parallelism().ok().filter(|cores| cores.get() > 1)?;
            Worker::start(self.figures.clone())
        };
        match self.worker.get_or_insert_with(start) {
            Some(worker) => {
                // It only hangs up by panicking, which `finish` passes on.
                let spare = worker.spent.recv().unwrap_or_default();
                _ = worker.full.send(std::mem::replace(&mut self.batch, spare));
            }
            None => self.batch.add_to(&self.figures),
        }
        self.batch.clear();
        self.places.clear();
        self.last_thread = None;
    }

    /// The figures, once everything is in them.
    pub(super) fn finish(self) -> Figures {
        if let Some(Worker { full, thread, .. }) = self.worker.flatten() {
            drop(full);
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.batch.add_to(&self.figures);
        std::mem::take(&mut self.figures.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::visit::Deed;
    use iotape_model::{Interface, Nanos, Pid, ProcessId, Sys, Tid};

    #[test]
    fn each_visit_reaches_its_file_with_a_second_thread_or_without() {
        let paths: Vec<Bytes> = (0..5000).map(|file| format!("/{file}").as_str().into()).collect();
        for worker in [None, Some(None)] {
            let (mut relay, mut bytes) = (Relay { worker, ..Relay::default() }, vec![0; 5000]);
            for serial in 0..20 * BATCH as u64 + 7 {
                let (file, id) = (fastrand::usize(..paths.len()), ThreadId(serial % 70_000));
                let (process, tid, pid) = (ProcessId(0), Tid(1), Pid(1));
                let thread = Thread { id, process, tid, pid, name: None, umask: None };
                let visit = Visit {
                    start: Nanos(0),
                    finish: Nanos(1),
                    duration: Nanos(1),
                    blocked: Nanos(1),
                    charged: true,
                    sys: Sys::Other,
                    interface: Interface::Call,
                    deed: Deed::Fault { write: false, major: false, bytes: serial },
                };
                relay.visit((&paths[file], FileKind::Regular), &thread, visit);
                bytes[file] += serial;
            }
            for file in relay.finish().files.all {
                let at: usize = file.path.lossy()[1..].parse().unwrap();
                bytes[at] -= file.faults.unwrap().bytes_read;
            }
            assert_eq!(bytes, [0; 5000]);
        }
    }
}
