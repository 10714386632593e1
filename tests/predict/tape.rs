//! Tapes of calls that take no time, so that a prediction is the model's time and nothing else.

use iotape_formats::tape::Writer;
use iotape_model::constants::{O_RDWR, S_IFREG};
use iotape_model::{Call, Damage, Event, EventKind, Field, Header, Nanos, Pid, Sys, Text, Tid};
use iotape_testkit::Scratch;
use serde_json::Value;

pub const PAGE: i64 = 4096;

#[derive(Default)]
pub struct Tape {
    events: Vec<Event>,
    /// Each process's clock.
    clocks: [Nanos; 16],
    process: usize,
}

impl Tape {
    /// Has a process make the next calls. All start at once, and none waits for another.
    pub fn by(&mut self, process: usize) -> &mut Tape {
        self.process = process;
        self
    }

    pub fn think(&mut self, micros: u64) -> &mut Tape {
        self.clocks[self.process] += Nanos(micros * 1000);
        self
    }

    pub fn slow(&mut self, micros: u64, mut call: Call) -> &mut Tape {
        call.duration = Some(Nanos(micros * 1000));
        self.think(micros);
        let (time, id) = (self.clocks[self.process], 100 + self.process as u32);
        self.events.push(Event {
            time,
            tid: Tid(id),
            pid: Some(Pid(id)),
            kind: EventKind::Call(call),
        });
        self
    }

    pub fn call(&mut self, call: Call) -> &mut Tape {
        self.slow(0, call)
    }

    /// Opens a file of this many pages.
    pub fn open(&mut self, fd: i64, path: &str, flags: i64, pages: i64) -> &mut Tape {
        let open =
            Call::new(Sys::Open).with_text(Text::Path, path).with(Field::Flags, O_RDWR | flags);
        self.call(
            open.with(Field::FileMode, S_IFREG | 0o644)
                .with(Field::Size, pages * PAGE)
                .returning(fd),
        )
    }

    pub fn write(&mut self, fd: i64, page: i64, pages: i64) -> &mut Tape {
        self.call(transfer(Sys::Pwrite64, fd, page, pages))
    }

    /// Reads a page, and fetches this many.
    pub fn read(&mut self, fd: i64, page: i64, fetched: i64) -> &mut Tape {
        self.call(transfer(Sys::Pread64, fd, page, 1).with(Field::Fetched, fetched * PAGE))
    }

    pub fn sync(&mut self, fd: i64) -> &mut Tape {
        self.call(on(Sys::Fdatasync, fd))
    }

    /// Writes a page and syncs it, at each of these pages.
    pub fn commits(&mut self, fd: i64, pages: std::ops::Range<i64>) -> &mut Tape {
        pages.fold(self, |tape, page| tape.write(fd, page, 1).sync(fd))
    }

    /// Saves it as `t.iot`.
    pub fn save(&mut self) -> Scratch {
        let scratch = Scratch::new();
        let header = Header { cwd: Some("/db".into()), ..Header::default() };
        let file = std::fs::File::create(scratch.join("t.iot")).unwrap();
        let mut writer = Writer::new(file, &header).unwrap();
        self.events.sort_by_key(|event| event.time);
        self.events.iter().for_each(|event| writer.write(event).unwrap());
        writer.finish(&Damage::default()).unwrap();
        scratch
    }
}

pub fn on(sys: Sys, fd: i64) -> Call {
    Call::new(sys).with(Field::Fd, fd).returning(0)
}

pub fn transfer(sys: Sys, fd: i64, page: i64, pages: i64) -> Call {
    on(sys, fd)
        .with(Field::Offset, page * PAGE)
        .with(Field::Count, pages * PAGE)
        .returning(pages * PAGE)
}

/// `predict --json` of `t.iot`, with flags that have no spaces.
pub fn predict(scratch: &Scratch, flags: &str) -> Value {
    scratch.iotape(["predict", "t.iot", "--json"]).args(flags.split_whitespace()).ok().json()
}

/// The first disk's row.
pub fn on_disk(scratch: &Scratch, spec_and_flags: &str) -> Value {
    predict(scratch, &format!("--disk {spec_and_flags}"))["disks"][0].take()
}

/// Requires a figure to be within 2% of what it should be, which leaves room for the journal's own
/// work.
#[track_caller]
pub fn assert_near(figure: &Value, expected: f64) {
    let is_near = figure.as_f64().is_some_and(|got| (got - expected).abs() <= 0.02 * expected);
    assert!(is_near, "{figure} for {expected}");
}
