//! The lives of threads, by number.

use foldhash::HashMap;
use iotape_model::{Bytes, Nanos, Thread, ThreadId};

/// A thread's life.
pub struct Life {
    /// The thread, as it was last seen.
    pub thread: Thread,
    pub start: Nanos,
    /// When it ended, if the trace shows that.
    pub end: Option<Nanos>,
}

/// Threads, numbered from 1 as they are first seen. Those past a limit share the number 0.
pub struct Threads {
    pub all: Vec<Life>,
    numbers: HashMap<ThreadId, u32>,
    limit: usize,
}

impl Threads {
    pub fn new(limit: usize) -> Threads {
        Threads { all: Vec::new(), numbers: HashMap::default(), limit }
    }

    #[inline]
    pub fn number(&mut self, thread: &Thread, time: Nanos) -> u32 {
        let Some(&number) = self.numbers.get(&thread.id) else { return self.add(thread, time) };
        let life = &mut self.all[number as usize - 1];
        let address = |name: &Option<Bytes>| name.as_ref().map(|name| name.as_ptr());
        let identity = |one: &Thread| (address(&one.name), address(&one.cgroup), one.pid);
        if identity(&life.thread) != identity(thread) {
            life.thread = thread.clone();
        }
        number
    }

    fn add(&mut self, thread: &Thread, start: Nanos) -> u32 {
        if self.all.len() >= self.limit {
            return 0;
        }
        self.all.push(Life { thread: thread.clone(), start, end: None });
        self.numbers.insert(thread.id, self.all.len() as u32);
        self.all.len() as u32
    }

    pub fn exit(&mut self, thread: &Thread, time: Nanos) {
        if let Some(at) = self.number(thread, time).checked_sub(1) {
            self.all[at as usize].end = Some(time);
        }
    }
}
