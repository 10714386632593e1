//! Recordings with waits, written to order. Times are in milliseconds.

use crate::{build, build_assuming, millis};
use iotape_model::constants::{
    AT_FDCWD, CLONE_FILES, CLONE_THREAD, CLONE_VM, O_CREAT, O_RDWR, S_IFSOCK,
};
use iotape_model::{
    Arch, Call, Event, EventKind, Field, Header, Layers, Nanos, Origin, Sys, Text, Tid, Wait,
};
use iotape_workload::{Assumption, Graph};

pub const MAIN: u32 = 1;
pub const OTHER: u32 = 2;

/// The object of a sleep in `sys`, whose first argument is `argument`.
fn object(sys: Sys, argument: u64) -> u64 {
    argument << 10 | u64::from(sys.number(Arch::X86_64).unwrap() + 1)
}

/// Threads that share the descriptor 3.
pub struct Tape {
    pub header: Header,
    events: Vec<Event>,
}

impl Tape {
    pub fn new(threads: u32) -> Tape {
        let open = Call::new(Sys::Openat).with(Field::Fd, AT_FDCWD).with_text(Text::Path, "/f");
        let layers = Layers { waits: true, ..Layers::default() };
        let header = Header { origin: Origin::Bpf, layers, ..Header::default() };
        let mut tape = Tape { header, events: Vec::new() };
        tape.call(MAIN, 0, 0, open.with(Field::Flags, O_CREAT | O_RDWR).returning(3));
        for child in (OTHER..=threads).map(Tid) {
            tape.add(
                MAIN,
                0,
                EventKind::Spawn { child, flags: CLONE_VM | CLONE_FILES | CLONE_THREAD },
            );
        }
        tape
    }

    fn add(&mut self, tid: u32, at: u64, kind: EventKind) -> &mut Tape {
        self.events.push(Event { time: millis(at), tid: Tid(tid), pid: None, kind });
        self
    }

    pub fn call(&mut self, tid: u32, from: u64, to: u64, mut call: Call) -> &mut Tape {
        call.duration = Some(millis(to - from));
        self.add(tid, to, EventKind::Call(call))
    }

    pub fn sync(&mut self, tid: u32, from: u64, to: u64) -> &mut Tape {
        self.call(tid, from, to, Call::new(Sys::Fsync).with(Field::Fd, 3).returning(0))
    }

    pub fn sleep(
        &mut self,
        tid: u32,
        from: u64,
        to: u64,
        on: u64,
        waker: Option<u32>,
    ) -> &mut Tape {
        let wait = Wait {
            duration: millis(to - from),
            runnable: Nanos::ZERO,
            waker: waker.map(Tid),
            uninterruptible: false,
            moved: None,
            slowdown: None,
            object: Some(on),
        };
        self.add(tid, to, EventKind::Wait(wait))
    }

    pub fn futex(&mut self, tid: u32, from: u64, to: u64, address: u64, waker: u32) -> &mut Tape {
        self.sleep(tid, from, to, object(Sys::Futex, address), Some(waker))
    }

    pub fn poll(&mut self, tid: u32, from: u64, to: u64, waker: Option<u32>) -> &mut Tape {
        self.sleep(tid, from, to, object(Sys::Poll, 0), waker)
    }

    pub fn nap(&mut self, tid: u32, from: u64, to: u64) -> &mut Tape {
        self.sleep(tid, from, to, object(Sys::Nanosleep, 0), None)
    }

    /// Writes 10 bytes at the file's position.
    pub fn append(&mut self, tid: u32, at: u64) -> &mut Tape {
        self.call(
            tid,
            at,
            at,
            Call::new(Sys::Write).with(Field::Fd, 3).with(Field::Count, 10).returning(10),
        )
    }

    /// Writes to one end of a connection, which was open from the start.
    pub fn send(&mut self, tid: u32, at: u64, end: u64) -> &mut Tape {
        self.on_socket(Sys::Write, tid, at, end as i64)
    }

    pub fn receive(&mut self, tid: u32, at: u64, end: u64) -> &mut Tape {
        self.on_socket(Sys::Read, tid, at, end as i64)
    }

    fn on_socket(&mut self, sys: Sys, tid: u32, at: u64, end: i64) -> &mut Tape {
        let call = Call::new(sys).with(Field::Fd, 10 + end).with(Field::FileMode, S_IFSOCK);
        self.call(tid, at, at, call.with(Field::Connection, end).with(Field::Count, 1).returning(1))
    }

    /// Changes the last sleep.
    pub fn amend(&mut self, change: impl FnOnce(&mut Wait)) -> &mut Tape {
        let Some(Event { kind: EventKind::Wait(wait), .. }) = self.events.last_mut() else {
            panic!()
        };
        change(wait);
        self
    }

    /// Sleeps of `period` each, from 0 until `end`.
    pub fn timeouts(&mut self, tid: u32, period: u64, end: u64) -> &mut Tape {
        let starts = (0..end).step_by(period as usize);
        starts.fold(self, |tape, from| tape.sleep(tid, from, from + period, 7, None))
    }

    pub fn exit(&mut self, tid: u32, at: u64) -> &mut Tape {
        self.call(tid, at, at, Call::new(Sys::Exit)).add(
            tid,
            at,
            EventKind::Exit { status: Some(0) },
        )
    }

    /// Starts a process.
    pub fn fork(&mut self, child: u32, at: u64) -> &mut Tape {
        self.add(MAIN, at, EventKind::Spawn { child: Tid(child), flags: 0 })
    }

    /// Waits for `chosen`, or for any child if that is -1, and gets `child`.
    pub fn reap(&mut self, chosen: i64, child: u32, from: u64, to: u64) -> &mut Tape {
        if from < to {
            self.sleep(MAIN, from, to, object(Sys::Wait4, 0), Some(child));
        }
        let wait = Call::new(Sys::Wait4).with(Field::Value, chosen).returning(child.into());
        self.call(MAIN, from, to, wait)
    }

    pub fn graph(&mut self, without_rules: &[&str]) -> Graph {
        self.events.sort_by_key(|event| event.time);
        build(&self.header, &self.events, without_rules)
    }

    pub fn graph_assuming(&mut self, assumption: Assumption) -> Graph {
        self.events.sort_by_key(|event| event.time);
        build_assuming(&self.header, &self.events, &[], Some(assumption))
    }
}
