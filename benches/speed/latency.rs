//! How soon `latency` starts, and how fast and in how much memory `stats` reads a tape.

use iotape_formats::tape::Writer;
use iotape_model::{
    Call, Damage, Event, EventKind, Field, Header, Nanos, Origin, Pid, Sys, Text, Tid,
};
use iotape_testkit::Scratch;
use iotape_testkit::bench::{Row, interleaved, peak_mib, rounds, seconds};
use std::fs::File;

const MILLION: u64 = 1_000_000;
const OPEN_FILES: i64 = 100;

pub fn rows(scale: u64) -> Vec<Row> {
    let scratch = Scratch::new();
    let (few, many) = (2 * MILLION * scale, 20 * MILLION * scale);
    database_tape(&scratch, "few.iot", few);
    database_tape(&scratch, "many.iot", many);
    let [time] =
        interleaved(rounds(3, scale), [&|| seconds(scratch.iotape(["stats", "many.iot"]))]);
    let rate = many as f64 / time / 1e6;
    let [low, high] = ["few.iot", "many.iot"].map(|tape| peak_mib(&scratch, &["stats", tape]));
    let files = MILLION / 10 * scale;
    tree_tape(&scratch, "tree.iot", files);
    let tree = peak_mib(&scratch, &["stats", "tree.iot"]);
    vec![
        start_up(&scratch),
        Row {
            job: format!("`stats` on a tape of {} million calls", many / MILLION),
            measured: format!("{rate:.1} million calls a second"),
            target: "10 million calls a second",
            holds: rate >= 10.0,
        },
        Row {
            job: format!(
                "`stats` memory at {} and {} million calls",
                few / MILLION,
                many / MILLION
            ),
            measured: format!("{low:.0} and {high:.0} MiB"),
            target: "under 200 MiB, and at most 1.25 times as much",
            holds: high < 200.0 && high <= 1.25 * low,
        },
        Row {
            job: format!("`stats` memory on {files} files"),
            measured: format!("{tree:.0} MiB"),
            target: "under 200 MiB",
            holds: tree < 200.0,
        },
    ]
}

fn start_up(scratch: &Scratch) -> Row {
    let latency = || seconds(scratch.iotape(["latency", "--backend", "bpf", "--", "true"]));
    let probe = "tracepoint:raw_syscalls:sys_exit /pid == cpid/ { @ = hist(args->ret); }";
    let bpftrace = || crate::record::bpftrace(scratch, probe).arg("true");
    let [ours] = interleaved(5, [&latency]);
    let peer = match bpftrace().into_command().output() {
        Ok(output) if output.status.success() => {
            format!("bpftrace {:.2} s", interleaved(3, [&|| seconds(bpftrace())])[0])
        }
        _ => "bpftrace does not run here".into(),
    };
    Row {
        job: "`latency -- true`, from start to exit".into(),
        measured: format!("{ours:.2} s; {peer}"),
        target: "under 0.5 s",
        holds: ours < 0.5,
    }
}

/// Writes calls with the uneven times of real ones.
struct Tape {
    writer: Writer<File>,
    now: Nanos,
    random: fastrand::Rng,
}

impl Tape {
    fn create(scratch: &Scratch, name: &str) -> Tape {
        let header = Header { origin: Origin::Bpf, cwd: Some("/".into()), ..Header::default() };
        let writer = Writer::new(File::create(scratch.join(name)).unwrap(), &header).unwrap();
        Tape { writer, now: Nanos::ZERO, random: fastrand::Rng::with_seed(1) }
    }

    fn call(&mut self, mut call: Call) {
        let duration =
            Nanos(self.random.u64(400..800) << self.random.u32(..).trailing_zeros().min(12));
        self.now += duration + Nanos(self.random.u64(200..2_000));
        call.duration = Some(duration);
        let kind = EventKind::Call(call);
        let event = Event { time: self.now, tid: Tid(100), pid: Some(Pid(100)), kind };
        self.writer.write(&event).unwrap();
    }

    fn open(&mut self, path: &str, fd: i64) {
        let open = Call::new(Sys::Open).with(Field::Flags, 2).with_text(Text::Path, path);
        self.call(open.returning(fd));
    }

    fn finish(self) {
        self.writer.finish(&Damage::default()).unwrap();
    }
}

/// Random 4 KiB reads and writes of a hundred files, and a sync now and then.
pub fn database_tape(scratch: &Scratch, name: &str, calls: u64) {
    let mut tape = Tape::create(scratch, name);
    (0..OPEN_FILES).for_each(|file| tape.open(&format!("/srv/db/table-{file}"), 3 + file));
    for _ in OPEN_FILES as u64..calls {
        let (fd, offset) = (3 + tape.random.i64(0..OPEN_FILES), tape.random.u16(..));
        let on = |sys| Call::new(sys).with(Field::Fd, fd);
        let page =
            |sys| on(sys).with(Field::Count, 4096).with(Field::Offset, i64::from(offset) << 12);
        let call = match tape.random.u8(..100) {
            0 => on(Sys::Fdatasync).returning(0),
            1..30 => page(Sys::Pwrite64).returning(4096),
            _ => page(Sys::Pread64).returning(4096),
        };
        tape.call(call);
    }
    tape.finish();
}

/// Each file of a tree is opened, read and closed.
fn tree_tape(scratch: &Scratch, name: &str, files: u64) {
    let mut tape = Tape::create(scratch, name);
    for file in 0..files {
        tape.open(&format!("/srv/tree/{}/file-{file}", file / 1000), 3);
        tape.call(Call::new(Sys::Read).with(Field::Fd, 3).with(Field::Count, 4096).returning(900));
        tape.call(Call::new(Sys::Close).with(Field::Fd, 3).returning(0));
    }
    tape.finish();
}
