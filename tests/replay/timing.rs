//! That a real replay keeps and ends sleeps as its scheduler says; the rules themselves have exact
//! tests in the crate `simulate`. No test here depends on the machine's speed: a sleep that must go
//! would last many minutes, and one that must stay gives a least time.

use crate::script::clean;
use iotape_formats::tape::Writer;
use iotape_model::constants::{AT_FDCWD, CLONE_FILES, CLONE_THREAD, CLONE_VM, O_CREAT, O_WRONLY};
use iotape_model::{
    Call, Damage, Event, EventKind, Field, Header, Layers, Nanos, Origin, Sys, Text, Tid, Wait,
};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(timeouts_end_with_a_wake_up_on_the_same_thing),
        case!(a_change_of_owner_takes_as_long_as_a_replayed_change_of_mode),
        case!(a_sleep_is_kept_though_a_wake_up_on_something_else_follows),
        case!(the_recorder_tells_a_timeout_from_a_true_sleep, Bpf, Program("cc")),
    ]
}

const MAIN: u32 = 1;
const OTHER: u32 = 2;
/// In milliseconds, as all times here.
const MINUTE: u64 = 60_000;

/// Two threads that share the descriptor 3.
struct Tape(Vec<Event>);

fn time(millis: u64) -> Nanos {
    Nanos(millis * Nanos::MILLISECOND.0)
}

impl Tape {
    fn new() -> Tape {
        let open = Call::new(Sys::Openat).with(Field::Fd, AT_FDCWD).with_text(Text::Path, "/f");
        let open = open.with(Field::Flags, O_CREAT | O_WRONLY).returning(3);
        let flags = CLONE_VM | CLONE_FILES | CLONE_THREAD;
        let mut tape = Tape(Vec::new());
        tape.call(MAIN, 0, 0, open).add(MAIN, 0, EventKind::Spawn { child: Tid(OTHER), flags });
        tape
    }

    fn add(&mut self, tid: u32, at: u64, kind: EventKind) -> &mut Tape {
        self.0.push(Event { time: time(at), tid: Tid(tid), pid: None, kind });
        self
    }

    fn call(&mut self, tid: u32, from: u64, to: u64, mut call: Call) -> &mut Tape {
        call.duration = Some(time(to - from));
        self.add(tid, to, EventKind::Call(call))
    }

    /// A sync on very slow storage.
    fn sync(&mut self, tid: u32, from: u64, to: u64) -> &mut Tape {
        self.call(tid, from, to, Call::new(Sys::Fsync).with(Field::Fd, 3).returning(0))
    }

    fn sleep(&mut self, tid: u32, from: u64, to: u64, on: u64, waker: Option<u32>) -> &mut Tape {
        let wait = Wait {
            duration: time(to - from),
            runnable: Nanos::ZERO,
            waker: waker.map(Tid),
            uninterruptible: false,
            moved: None,
            slowdown: None,
            object: Some(on),
        };
        self.add(tid, to, EventKind::Wait(wait))
    }

    /// Sleeps of `period` each, from 0 until `end`.
    fn timeouts(&mut self, tid: u32, period: u64, end: u64) -> &mut Tape {
        let starts = (0..end).step_by(period as usize);
        starts.fold(self, |tape, from| tape.sleep(tid, from, from + period, 7, None))
    }

    fn exit(&mut self, tid: u32, at: u64) -> &mut Tape {
        self.call(tid, at, at, Call::new(Sys::Exit)).add(
            tid,
            at,
            EventKind::Exit { status: Some(0) },
        )
    }

    /// The milliseconds that its replay takes.
    fn replay(&mut self) -> u64 {
        let (scratch, layers) = (Scratch::new(), Layers { waits: true, ..Layers::default() });
        let header = Header { origin: Origin::Bpf, layers, ..Header::default() };
        let file = std::fs::File::create(scratch.join("t.iot")).unwrap();
        let mut writer = Writer::new(file, &header).unwrap();
        self.0.sort_by_key(|event| event.time);
        self.0.iter().for_each(|event| writer.write(event).unwrap());
        writer.finish(&Damage::default()).unwrap();
        let report = clean(scratch.shell("timeout 120 $IOTAPE replay t.iot --root root --json"));
        (report["elapsed_s"].as_f64().unwrap() * 1e3) as u64
    }
}

fn timeouts_end_with_a_wake_up_on_the_same_thing() {
    let (mut tape, end) = (Tape::new(), 60 * MINUTE);
    tape.sync(MAIN, 0, end).timeouts(OTHER, 10 * MINUTE, 20 * MINUTE);
    // The process ends with the thread that timed out.
    tape.sleep(OTHER, 20 * MINUTE, end, 7, Some(MAIN)).exit(MAIN, end);
    assert!(tape.exit(OTHER, end).replay() < MINUTE);
}

fn a_change_of_owner_takes_as_long_as_a_replayed_change_of_mode() {
    let on_file = |sys| Call::new(sys).with(Field::Fd, 3).with(Field::Mode, 0o600).returning(0);
    let (mut tape, end) = (Tape::new(), 20 * MINUTE);
    // At first, its recorded time is all that is known.
    tape.exit(OTHER, 0).call(MAIN, 0, 300, on_file(Sys::Fchown));
    for from in 300..303 {
        tape.call(MAIN, from, from + 1, on_file(Sys::Fchmod));
    }
    tape.call(MAIN, 303, end, on_file(Sys::Fchown));
    assert!((300..MINUTE).contains(&tape.exit(MAIN, end).replay()));
}

fn a_sleep_is_kept_though_a_wake_up_on_something_else_follows() {
    let mut tape = Tape::new();
    tape.sync(OTHER, 0, 310).sleep(MAIN, 0, 300, 7, None).sleep(MAIN, 300, 310, 8, Some(OTHER));
    assert!(tape.exit(OTHER, 310).exit(MAIN, 310).replay() >= 300);
}

fn the_recorder_tells_a_timeout_from_a_true_sleep() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/replay/sleeper.c", &["-pthread"]);
    scratch.iotape(["record", "-o", "t.iot", "--"]).arg(program).ok();
    let mut source = iotape_formats::open(&scratch.join("t.iot")).unwrap().source;
    let (mut sleeps, mut main) = (Vec::new(), None);
    while let Some(event) = source.next_event().unwrap() {
        match event.kind {
            EventKind::Spawn { .. } => main = Some(event.tid),
            EventKind::Wait(wait)
                if main == Some(event.tid) && wait.duration - wait.runnable > time(20) =>
            {
                sleeps.extend(wait.object.map(|object| (object, wait.waker.is_some())));
            }
            _ => {}
        }
    }
    let [(asleep, false), (timed_out, false), (woken, true), ..] = sleeps[..] else {
        panic!("{sleeps:?}")
    };
    assert!(asleep != timed_out && timed_out == woken, "{sleeps:?}");
}
