//! The replayer's speed, punctuality and memory.

use iotape_formats::tape::Writer;
use iotape_model::constants::{AT_FDCWD, CLONE_THREAD, CLONE_VM};
use iotape_model::{
    Call, Damage, Event, EventKind, Field, Header, Nanos, Origin, Pid, Sys, Text, Tid,
};
use iotape_testkit::bench::{Row, interleaved, median, peak_mib, rounds, seconds};
use iotape_testkit::{Run, Scratch};
use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

const BLOCK: u64 = 4096;
const BLOCKS: u64 = 4096;

struct Bench {
    scratch: Scratch,
    load: PathBuf,
    scale: u64,
}

pub fn rows(scale: u64) -> Vec<Row> {
    let scratch = Scratch::new();
    scratch.shell(&format!("head -c {} /dev/urandom > data; sync data", BLOCK * BLOCKS)).ok();
    let bench = Bench { load: scratch.compile("benches/speed/replay_load.c", &[]), scratch, scale };
    let mut rows = bench.asap(2_000_000 * scale);
    rows.extend([bench.exact(5000 * scale), bench.memory(2_000_000 * scale), bench.files()]);
    rows
}

/// The same order as the bare loop's.
fn offset(turn: u64) -> u64 {
    turn * 1237 % BLOCKS * BLOCK
}

impl Bench {
    /// Writes a tape of `reads` reads of one file, `gap` apart, by threads that take turns.
    fn tape(&self, name: &str, threads: u64, reads: u64, gap: Nanos) {
        let header = Header { origin: Origin::Bpf, cwd: Some("/".into()), ..Header::default() };
        let mut writer =
            Writer::new(File::create(self.scratch.join(name)).unwrap(), &header).unwrap();
        let mut write = |time, thread: u64, kind| {
            let (tid, pid) = (Tid(thread as u32 + 1), Some(Pid(1)));
            writer.write(&Event { time, tid, pid, kind }).unwrap();
        };
        for thread in 0..threads {
            if thread > 0 {
                let child = Tid(thread as u32 + 1);
                write(Nanos::ZERO, 0, EventKind::Spawn { child, flags: CLONE_VM | CLONE_THREAD });
            }
            let open = Call::new(Sys::Openat).with(Field::Fd, AT_FDCWD).with(Field::Flags, 0);
            let open = open.with_text(Text::Path, self.scratch.join("data").as_path());
            write(Nanos::ZERO, thread, EventKind::Call(open.returning(3)));
        }
        for turn in 0..reads {
            let (thread, own) = (turn % threads, turn / threads);
            let read = Call::new(Sys::Pread64).with(Field::Fd, 3).with(Field::Count, BLOCK as i64);
            let read = read.with(Field::Offset, offset(own + thread * BLOCKS / 2) as i64);
            let mut read = read.returning(BLOCK as i64);
            read.duration = Some(Nanos(500));
            write(Nanos((turn + 1) * gap.0), thread, EventKind::Call(read));
        }
        writer.finish(&Damage::default()).unwrap();
    }

    /// fio, replaying the same reads from its own kind of log.
    fn fio(&self, reads: u64, gap: Option<Nanos>) -> impl Fn() -> Run {
        let mut log = BufWriter::new(File::create(self.scratch.join("log")).unwrap());
        writeln!(log, "fio version 3 iolog\n0 data add\n0 data open").unwrap();
        for turn in 0..reads {
            let micros = (turn + 1) * gap.unwrap_or_default().0 / 1000;
            writeln!(log, "{micros} data read {} {BLOCK}", offset(turn)).unwrap();
        }
        log.flush().unwrap();
        let stalls = format!("--replay_no_stall={}", u8::from(gap.is_none()));
        let flags = [
            "--name=j",
            "--read_iolog=log",
            "--ioengine=psync",
            "--invalidate=0",
            "--output-format=json",
        ];
        move || self.scratch.run("fio").args(flags).arg(&stalls)
    }

    /// In place, on the file that the peer and the bare loop read too.
    fn replay(&self, tape: &str, timing: &str) -> Run {
        self.scratch.iotape([
            "replay",
            tape,
            "--in-place",
            "--cache=warm",
            "--json",
            "--timing",
            timing,
        ])
    }

    fn asap(&self, reads: u64) -> Vec<Row> {
        let fio = self.fio(reads, None);
        let issuing = [(); 2].map(|()| RefCell::new(Vec::new()));
        let bare = |threads: &str| {
            seconds(self.scratch.run(&self.load).args([
                "read",
                "data",
                threads,
                &reads.to_string(),
            ]))
        };
        let ours = |which: usize| {
            let start = std::time::Instant::now();
            let report = self.replay(["one.iot", "two.iot"][which], "asap").ok().json();
            assert_eq!(report["bytes_read"], reads * BLOCK);
            issuing[which].borrow_mut().push(report["elapsed_s"].as_f64().unwrap());
            start.elapsed().as_secs_f64()
        };
        self.tape("one.iot", 1, reads, Nanos::MICROSECOND);
        self.tape("two.iot", 2, reads, Nanos::MICROSECOND);
        let [bare_one, bare_two, one, two, fio] = interleaved(
            rounds(3, self.scale),
            [&|| bare("1"), &|| bare("2"), &|| ours(0), &|| ours(1), &|| seconds(fio())],
        );
        let [issuing_one, issuing_two] = issuing.map(|times| median(times.into_inner()));
        let share = |time: f64| format!("{:.0}%", 100.0 * bare_one / time);
        vec![
            Row {
                job: format!("`asap` replay of {reads} cached 4 KiB reads, loading included"),
                measured: format!(
                    "{} of a bare loop's {:.2} million a second ({} without loading); fio {}",
                    share(one),
                    reads as f64 / bare_one / 1e6,
                    share(issuing_one),
                    share(fio)
                ),
                target: "90% of the bare loop",
                holds: bare_one / one >= 0.9,
            },
            Row {
                job: "the same on two threads".into(),
                measured: format!(
                    "{:.2} times one thread ({:.2} without loading); the bare loop {:.2}",
                    one / two,
                    issuing_one / issuing_two,
                    bare_one / bare_two
                ),
                target: "1.7 times one thread",
                holds: one / two >= 1.7,
            },
        ]
    }

    fn exact(&self, reads: u64) -> Row {
        self.tape("ticks.iot", 1, reads, Nanos::MILLISECOND);
        let report = self.replay("ticks.iot", "exact").ok().json();
        let figure = |pointer| report.pointer(pointer).and_then(|value| value.as_f64()).unwrap();
        let (p50, p99) = (figure("/lateness_us/p50"), figure("/lateness_us/p99"));
        let drift = (figure("/elapsed_s") - figure("/original_s")) * 1e3;
        let limit =
            self.scratch.run(&self.load).args(["tick", "data", &reads.to_string()]).ok().stdout;
        let limit =
            Vec::from_iter(limit.split_whitespace().map(|value| value.parse::<f64>().unwrap()));
        let fio = self.fio(reads, Some(Nanos::MILLISECOND))().ok().json();
        let fio = fio["jobs"][0]["read"]["runtime"].as_f64().unwrap() - reads as f64;
        Row {
            job: format!("`exact` lateness of {reads} reads 1 ms apart"),
            measured: format!(
                "median {p50:.2} µs, p99 {p99:.1} µs, ends {drift:.2} ms late; sleep, then spin: \
                 {:.2} and {:.1} µs; fio ends {fio:.0} ms late",
                limit[0], limit[1]
            ),
            target: "median under 2 µs, p99 under 50 µs, no drift",
            holds: p50 < 2.0 && p99 < 50.0 && drift < 1.0,
        }
    }

    /// The root is in memory, where a million files are quickly made.
    fn files(&self) -> Row {
        let mut trace = BufWriter::new(File::create(self.scratch.join("files.txt")).unwrap());
        for file in 0..1_000_000 {
            let path = format!("/d/{}/f{file}", file / 1000);
            writeln!(
                trace,
                "open(\"{path}\", O_RDONLY) = 3\nread(3, \"\", 4096) = 0\nclose(3) = 0"
            )
            .unwrap();
        }
        trace.flush().unwrap();
        let memory = Scratch::under("/dev/shm");
        let root = memory.join("root").display().to_string();
        let peak = peak_mib(&self.scratch, &["replay", "files.txt", "--root", &root]);
        Row {
            job: "peak memory of `replay` that reads a million files".into(),
            measured: format!("{peak:.0} MiB"),
            target: "under 400 MiB",
            holds: peak < 400.0,
        }
    }

    fn memory(&self, reads: u64) -> Row {
        let [few, many] = [reads, 10 * reads].map(|reads| {
            self.tape("long.iot", 2, reads, Nanos::MICROSECOND);
            peak_mib(&self.scratch, &["replay", "long.iot", "--root", "root", "--timing", "asap"])
        });
        Row {
            job: format!("peak memory of `replay` at {reads} and {} calls", 10 * reads),
            measured: format!("{few:.1} and {many:.1} MiB"),
            target: "under 200 MiB, and at most 1.25 times as much",
            holds: many < 200.0 && many <= 1.25 * few,
        }
    }
}
