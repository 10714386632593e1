//! Carries what calls did to the summary's figures, which a second thread adds up in the same order.
//!
//! Adding up is a chain of cache misses on top of the resolver's own, and on one thread the two
//! would bound the speed of a summary. A short trace fills no batch, and starts no thread.

use super::FileSummary;
use super::calls::Calls;
use super::files::{Files, Folded};
use crate::gone::Sweeper;
use crate::paths::Paths;
use crate::{Access, Busy, Options};
use foldhash::HashMap;
use iotape_model::{Bytes, FileKind, Nanos, Thread, ThreadId, Window};
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

const BATCH: usize = 4096;
/// The batches that go round: enough for either thread to give way to a reader's for a while.
const SPARE: usize = 8;

/// The number of the file of a call that has none.
const NO_FILE: u32 = u32::MAX;

pub(super) struct Figures {
    pub busy: Busy,
    pub calls: Calls,
    pub files: Files,
}

impl Figures {
    fn new(busy_spans: usize) -> Figures {
        Figures { busy: Busy::new(busy_spans), calls: Calls::default(), files: Files::default() }
    }
}

#[derive(Default)]
struct Batch {
    /// The paths that have been given numbers since the last batch.
    new_paths: Vec<(Bytes, FileKind)>,
    threads: Vec<Thread>,
    accesses: Vec<Addressed>,
    /// The time that calls from before the window kept storage busy.
    busy: Vec<Range<Nanos>>,
    exits: Vec<ThreadId>,
}

struct Addressed {
    file: u32,
    /// Its place among the batch's threads.
    thread: u16,
    /// The number of the call's name.
    name: u16,
    access: Access,
}

impl Batch {
    fn add_to(&self, figures: &Mutex<Figures>, window: Window) {
        let Figures { busy, calls, files } =
            &mut *figures.lock().unwrap_or_else(PoisonError::into_inner);
        files.all.extend(self.new_paths.iter().map(|(path, kind)| FileSummary::new(path, *kind)));
        self.busy.iter().for_each(|during| busy.add(window.clip(during.clone())));
        for Addressed { file, thread, name, access } in &self.accesses {
            let thread = &self.threads[usize::from(*thread)];
            if !access.hints.replaced {
                calls.take(thread, usize::from(*name), access);
                if let Some(during) = access.busy() {
                    busy.add(window.clip(during));
                }
            }
            if *file != NO_FILE {
                files.take(*file as usize, thread, access);
            }
        }
        self.exits.iter().for_each(|&thread| files.watcher.exit(thread));
    }

    fn clear(&mut self) {
        self.new_paths.clear();
        self.threads.clear();
        self.accesses.clear();
        self.busy.clear();
        self.exits.clear();
    }
}

struct Worker {
    full: Sender<Batch>,
    spent: Receiver<Batch>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn start(figures: Arc<Mutex<Figures>>, window: Window) -> Option<Worker> {
        let ((full, batches), (done, spent)) = (channel::<Batch>(), channel());
        (0..SPARE).for_each(|_| _ = done.send(Batch::default()));
        let work = move || {
            for batch in batches {
                batch.add_to(&figures, window);
                _ = done.send(batch);
            }
        };
        let thread = thread::Builder::new().name("summary".into()).spawn(work).ok()?;
        Some(Worker { full, spent, thread })
    }

    /// Returns once it has added up all that it was sent.
    fn stop(self) {
        drop(self.full);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

/// A thread under one name, by that name's address; the batch's copy keeps the address in use.
type Identity = (ThreadId, usize);

pub(super) struct Relay {
    window: Window,
    numbers: Paths,
    paths: Vec<Bytes>,
    sweeper: Sweeper,
    batch: Batch,
    places: HashMap<Identity, u16>,
    last_thread: Option<(Identity, u16)>,
    figures: Arc<Mutex<Figures>>,
    /// Absent until the first batch is full; then `None` if a second thread is not to be had.
    worker: Option<Option<Worker>>,
}

impl Relay {
    pub(super) fn new(options: &Options) -> Relay {
        Relay {
            window: options.window,
            numbers: Paths::default(),
            paths: Vec::new(),
            sweeper: Sweeper::default(),
            batch: Batch::default(),
            places: HashMap::default(),
            last_thread: None,
            figures: Arc::new(Mutex::new(Figures::new(options.busy_spans))),
            worker: None,
        }
    }

    /// The file's place among the summary's files.
    #[inline(always)]
    pub(super) fn number(&mut self, path: &Bytes, kind: FileKind) -> u32 {
        let file = self.numbers.index(path, |index| &self.paths[index]);
        if file == self.paths.len() {
            self.introduce_path(path, kind);
        }
        file as u32
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        path: Option<&Bytes>,
        thread: &Thread,
        name: u16,
        access: &Access,
    ) {
        let file = path.map_or(NO_FILE, |path| self.number(path, access.kind));
        let thread = self.place_of(thread);
        self.batch.accesses.push(Addressed { file, thread, name, access: *access });
        if self.batch.accesses.len() == BATCH {
            self.send();
        }
    }

    pub(super) fn add_busy(&mut self, during: Range<Nanos>) {
        self.batch.busy.push(during);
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
            Worker::start(self.figures.clone(), self.window)
        };
        match self.worker.get_or_insert_with(start) {
            Some(worker) => {
                // It only hangs up by panicking, which `finish` passes on.
                let spare = worker.spent.recv().unwrap_or_default();
                _ = worker.full.send(std::mem::replace(&mut self.batch, spare));
            }
            None => self.batch.add_to(&self.figures, self.window),
        }
        self.start_batch();
    }

    fn start_batch(&mut self) {
        self.batch.clear();
        self.places.clear();
        self.last_thread = None;
    }

    #[inline(always)]
    pub(super) fn wants_sweep(&self) -> bool {
        self.sweeper.is_due(self.paths.len())
    }

    /// Brings the figures up to date, and folds the rows of paths that are gone.
    pub(super) fn sweep(&mut self, last: bool) -> Option<Folded> {
        if let Some(Some(worker)) = self.worker.take_if(|worker| worker.is_some()) {
            worker.stop();
        }
        self.batch.add_to(&self.figures, self.window);
        self.start_batch();
        let files = &mut self.figures.lock().unwrap_or_else(PoisonError::into_inner).files;
        let folded = files.sweep(&mut self.sweeper, last)?;
        self.paths = files.all.iter().map(|file| file.path.clone()).collect();
        self.numbers = Paths::of(self.paths.len(), |index| &self.paths[index]);
        Some(folded)
    }

    /// The figures, once everything is in them.
    pub(super) fn finish(self) -> Figures {
        if let Some(worker) = self.worker.flatten() {
            worker.stop();
        }
        self.batch.add_to(&self.figures, self.window);
        let mut figures = self.figures.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut figures, Figures::new(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotape_model::{Fault, Pid, ProcessId, Tid};

    #[test]
    fn each_access_reaches_its_file_with_a_second_thread_or_without() {
        let paths: Vec<Bytes> = (0..5000).map(|file| format!("/{file}").as_str().into()).collect();
        for worker in [None, Some(None)] {
            let (mut relay, mut bytes) =
                (Relay { worker, ..Relay::new(&Options::default()) }, vec![0; 5000]);
            for serial in 0..20 * BATCH as u64 + 7 {
                let (file, id) = (fastrand::usize(..paths.len()), ThreadId(serial % 70_000));
                let (process, tid, pid) = (ProcessId(0), Tid(1), Pid(1));
                let thread =
                    Thread { id, process, tid, pid, name: None, umask: None, cgroup: None };
                let fault = Fault {
                    address: None,
                    file: None,
                    offset: 0,
                    bytes: serial,
                    around: None,
                    write: false,
                    major: None,
                    fetched: None,
                    duration: None,
                };
                let access = Access::of_fault(&fault, Nanos(1), FileKind::Regular);
                relay.push(Some(&paths[file]), &thread, 0, &access);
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
