//! Unwinding on a thread of its own, which is replaced if a process's files stall it or end it.

use foldhash::HashSet;
use iotape_model::{Pid, Stack};
use iotape_unwind::{Process, StackCopy, Unwinder};
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long one stack may take. The first of a process reads its files, perhaps from a busy disk.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_REPLACEMENTS: usize = 3;
/// With this many bytes of stacks waiting, fewer are taken; with twice as many, some are dropped.
const BEHIND_BYTES: usize = 32 << 20;

pub struct Job {
    pub process: Arc<Process>,
    pub copy: StackCopy,
}

/// A stack, or `None` if it was given up.
pub type Answer = Option<Stack>;

type Unwind = dyn FnMut(&Job) -> (Stack, u64) + Send;

struct Thread {
    /// A job that has been given up is gone, and gets the answer `None`.
    jobs: Sender<Weak<Job>>,
    answers: Receiver<Answer>,
}

pub struct Worker {
    /// Makes a function that gives a job's stack, and the number of unreadable files so far.
    make: fn() -> Box<Unwind>,
    patience: Duration,
    /// Absent once it has been replaced too often.
    thread: Option<Thread>,
    /// The jobs whose answers have not been taken, oldest first.
    asked: VecDeque<Arc<Job>>,
    asked_bytes: usize,
    /// The process of each job that was given up before its answer came.
    abandoned: VecDeque<Pid>,
    /// Since when the thread has had work and given no answer.
    silent_since: Instant,
    /// The processes that have stalled a thread.
    shunned: HashSet<Pid>,
    unreadable_files: Arc<AtomicU64>,
}

impl Worker {
    pub fn start() -> io::Result<Worker> {
        let make = || -> Box<Unwind> {
            let mut unwinder = Unwinder::default();
            Box::new(move |job| {
                (unwinder.unwind(&job.process, &job.copy), unwinder.unreadable_files())
            })
        };
        Worker::running(make, PATIENCE)
    }

    fn running(make: fn() -> Box<Unwind>, patience: Duration) -> io::Result<Worker> {
        let unreadable_files = Arc::default();
        Ok(Worker {
            make,
            patience,
            thread: Some(spawn(make(), Arc::clone(&unreadable_files))?),
            asked: VecDeque::new(),
            asked_bytes: 0,
            abandoned: VecDeque::new(),
            silent_since: Instant::now(),
            shunned: HashSet::default(),
            unreadable_files,
        })
    }

    pub fn ask(&mut self, job: Job) {
        if self.asked.is_empty() && self.abandoned.is_empty() {
            self.silent_since = Instant::now();
        }
        let job = Arc::new(job);
        self.send(&job);
        self.asked_bytes += job.copy.bytes.capacity();
        self.asked.push_back(job);
    }

    fn send(&self, job: &Arc<Job>) {
        let is_shunned = self.shunned.contains(&job.process.identity().pid);
        if let Some(thread) = &self.thread {
            // A thread that has ended is noticed by its answers.
            _ = thread.jobs.send(if is_shunned { Weak::new() } else { Arc::downgrade(job) });
        }
    }

    /// The answer for the oldest job, if it is ready or `may_wait` is true.
    pub fn answer(&mut self, may_wait: bool) -> Option<Answer> {
        loop {
            let Some(thread) = &self.thread else { return Some(self.take_oldest(None)) };
            let left = self.patience.saturating_sub(self.silent_since.elapsed());
            match thread.answers.recv_timeout(if may_wait { left } else { Duration::ZERO }) {
                Ok(answer) => {
                    self.silent_since = Instant::now();
                    if self.abandoned.pop_front().is_none() {
                        return Some(self.take_oldest(answer));
                    }
                }
                Err(RecvTimeoutError::Timeout) if !may_wait && !left.is_zero() => return None,
                Err(_) => self.replace_thread(),
            }
        }
    }

    /// Does without the answer for the oldest job.
    pub fn give_up_oldest(&mut self) -> Answer {
        self.abandoned.extend(self.asked.front().map(|job| job.process.identity().pid));
        self.take_oldest(None)
    }

    fn take_oldest(&mut self, answer: Answer) -> Answer {
        self.asked_bytes -= self.asked.pop_front().map_or(0, |job| job.copy.bytes.capacity());
        answer
    }

    fn replace_thread(&mut self) {
        let oldest = self.asked.front().map(|job| job.process.identity().pid);
        self.shunned.extend(self.abandoned.drain(..).next().or(oldest));
        let may_replace = self.shunned.len() <= MOST_REPLACEMENTS;
        let replacement = || spawn((self.make)(), self.unreadable_files.clone()).ok();
        self.thread = may_replace.then(replacement).flatten();
        self.silent_since = Instant::now();
        self.asked.iter().for_each(|job| self.send(job));
    }

    pub fn is_behind(&self) -> bool {
        self.asked_bytes > BEHIND_BYTES
    }

    pub fn is_overwhelmed(&self) -> bool {
        self.asked_bytes > 2 * BEHIND_BYTES
    }

    pub fn unreadable_files(&self) -> u64 {
        self.unreadable_files.load(Ordering::Relaxed)
    }
}

fn spawn(mut unwind: Box<Unwind>, unreadable_files: Arc<AtomicU64>) -> io::Result<Thread> {
    let ((jobs, inbox), (outbox, answers)) = (mpsc::channel::<Weak<Job>>(), mpsc::channel());
    let work = move || {
        inbox.iter().try_for_each(|job| {
            outbox.send(job.upgrade().map(|job| {
                let (stack, unreadable) = unwind(&job);
                unreadable_files.store(unreadable, Ordering::Relaxed);
                stack
            }))
        })
    };
    // Demangling recurses deeply.
    std::thread::Builder::new().name("unwind".into()).stack_size(16 << 20).spawn(work)?;
    Ok(Thread { jobs, answers })
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotape_unwind::Identity;

    const STALLS: u32 = 1;
    const PANICS: u32 = 2;

    fn job(pid: u32) -> Job {
        let (pid, started) = (Pid(pid), std::time::SystemTime::UNIX_EPOCH);
        let identity = Identity { pid, inner_pid: pid, uid: 0, mount_namespace: 0, started };
        let (registers, bytes) = Default::default();
        let copy = StackCopy { registers, base: 0, bytes, made_by: Instant::now() };
        Job { process: Process::new(identity).into(), copy }
    }

    fn by_pid() -> Box<Unwind> {
        Box::new(|job| match job.process.identity().pid.0 {
            STALLS => loop {
                std::thread::park();
            },
            PANICS => panic!("planted"),
            pid => (Stack::of([pid.to_string()]), 0),
        })
    }

    #[test]
    fn a_process_that_stalls_or_ends_the_thread_costs_only_its_own_stacks() {
        let mut worker = Worker::running(by_pid, Duration::from_secs(2)).unwrap();
        [7, 8, STALLS, 9, PANICS, STALLS, 10].into_iter().for_each(|pid| worker.ask(job(pid)));
        assert_eq!(worker.give_up_oldest(), None);
        let answers =
            [(); 6].map(|()| worker.answer(true).unwrap().unwrap_or_default().0.to_string());
        assert_eq!(answers, ["8", "", "9", "", "", "10"]);
    }
}
