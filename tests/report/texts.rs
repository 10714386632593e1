//! Traces in strace's and blkparse's text, whose figures the page's tests know by heart.

use std::fmt::Write;

/// Lines of `strace -f -ttt -T`, one call after another.
#[derive(Default)]
struct Strace {
    text: String,
    /// In microseconds.
    clock: u64,
}

impl Strace {
    fn call(&mut self, tid: u32, micros: u64, call: &str) {
        let seconds = |micros: u64| format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000);
        let start = seconds(1_700_000_000_000_000 + self.clock);
        writeln!(self.text, "{tid} {start} {call} <{}>", seconds(micros)).unwrap();
        self.clock += micros;
    }

    fn open(&mut self, tid: u32, path: &str, fd: u32) {
        self.call(tid, 10, &format!("openat(AT_FDCWD, \"{path}\", O_RDWR|O_CREAT, 0644) = {fd}"));
    }
}

/// A program that starts 30 threads, of which only the last does any I/O.
///
/// Until 0.1 s it reads 4 KiB from a file at each of 12 levels of directories, looks for 5 files
/// that don't exist, and copies 1 MiB in each of 10 calls. Then it makes 600 small writes to each
/// of 8 tables in turn, which takes 0.1 s for each. It makes 4,871 calls on 22 files.
pub fn server() -> String {
    const WORKER: u32 = 130;
    let mut trace = Strace::default();
    for tid in 101..=WORKER {
        let flags = "CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_SIGHAND|CLONE_THREAD";
        trace.call(100, 10, &format!("clone(child_stack=0x1000, flags={flags}) = {tid}"));
    }
    let mut directory = "/srv".to_owned();
    for level in 1..=12 {
        write!(directory, "/a-directory-at-level-{level}").unwrap();
        trace.open(WORKER, &format!("{directory}/file-{level}"), 3);
        trace.call(WORKER, 100 * level, "read(3, \"\"..., 4096) = 4096");
        trace.call(WORKER, 10, "close(3) = 0");
    }
    for number in 0..5 {
        let missing = format!("access(\"/etc/missing-{number}\", F_OK)");
        trace.call(WORKER, 10, &format!("{missing} = -1 ENOENT (No such file or directory)"));
    }
    trace.open(WORKER, "/srv/source", 3);
    trace.open(WORKER, "/srv/target", 4);
    (0..10).for_each(|_| {
        trace.call(WORKER, 5000, "copy_file_range(3, NULL, 4, NULL, 1048576, 0) = 1048576")
    });
    (3..=4).for_each(|fd| trace.call(WORKER, 10, &format!("close({fd}) = 0")));
    for table in 1..=8 {
        trace.clock = table * 100_000;
        trace.open(WORKER, &format!("/srv/db/{table:06}.sst"), 3);
        (0..600).for_each(|_| trace.call(WORKER, 160 - table, "write(3, \"\"..., 100) = 100"));
        trace.call(WORKER, 10, "close(3) = 0");
    }
    trace.text
}

/// Lines of blkparse. An event is a device, a time in microseconds, a pid, and the rest of its line.
fn blkparse(events: impl IntoIterator<Item = (String, u64, u32, String)>) -> String {
    let line = |(number, (device, micros, pid, rest)): (usize, (String, u64, u32, String))| {
        format!(
            "{device} 0 {} {}.{:06}000 {pid} {rest}\n",
            number + 1,
            micros / 1_000_000,
            micros % 1_000_000
        )
    };
    events.into_iter().enumerate().map(line).collect()
}

/// `alpha` queues 4 KiB, and `beta` adds 1,020 KiB to that request.
pub fn merged_request() -> String {
    let events = [
        (0, 100, "Q W 1000 + 8 [alpha]"),
        (1, 100, "G W 1000 + 8 [alpha]"),
        (10, 200, "Q W 1008 + 2040 [beta]"),
        (11, 200, "M W 1008 + 2040 [beta]"),
        (100, 100, "D W 1000 + 2048 [alpha]"),
        (1100, 0, "C W 1000 + 2048 [0]"),
    ];
    blkparse(events.map(|(time, pid, rest)| ("8,0".into(), time, pid, rest.into())))
}

/// A write with FUA on a device that lacks it: the data takes 200 µs, and the flush after it 10 ms.
pub fn write_then_flush() -> String {
    let events = [
        (0, "Q WFS 1000 + 8 [db]"),
        (1, "G WFS 1000 + 8 [db]"),
        (10, "D WS 1000 + 8 [db]"),
        (210, "C WS 1000 + 8 [0]"),
        (220, "D FN [db]"),
        (10_220, "C FN 0 [0]"),
        (10_221, "C WS 1000 [0]"),
    ];
    blkparse(events.map(|(time, rest)| ("8,0".into(), time, 100, rest.into())))
}

/// 100 writes of 4 KiB, 10 ms apart, go to 253,0, which passes each down to 8,0. There they wait
/// for 1 ms and are served for 9 ms.
pub fn stacked_devices() -> String {
    blkparse((0..100).flat_map(|at| {
        let (upper, lower) = (at * 8, 2048 + at * 8);
        let steps = [
            ("253,0", 0, format!("Q W {upper} + 8 [db]")),
            ("8,0", 0, format!("A W {lower} + 8 <- (253,0) {upper}")),
            ("8,0", 0, format!("Q W {lower} + 8 [db]")),
            ("8,0", 0, format!("G W {lower} + 8 [db]")),
            ("8,0", 1000, format!("D W {lower} + 8 [db]")),
            ("8,0", 10_000, format!("C W {lower} + 8 [0]")),
            ("253,0", 10_000, format!("C W {upper} + 8 [0]")),
        ];
        steps.map(|(device, delay, rest)| (device.into(), at * 10_000 + delay, 100, rest))
    }))
}

/// 101 reads of 64 KiB are issued in a second, and the trace shows nothing else.
pub fn only_issues() -> String {
    blkparse(
        (0..=100)
            .map(|at| ("8,0".into(), at * 10_000, 100, format!("D R {} + 128 [db]", at * 128))),
    )
}

/// One read on each of `count` devices.
pub fn many_devices(count: u64) -> String {
    blkparse((0..count).flat_map(|at| {
        let step = |delay, action| {
            (format!("8,{}", at * 16), at * 1000 + delay, 100, format!("{action} R 8 + 8 [0]"))
        };
        [step(0, "Q"), step(10, "D"), step(500, "C")]
    }))
}

/// So many temporary files that the views fold them.
pub fn temporary_files() -> String {
    let calls = |number| {
        let path = format!("\"/d/{}/t{number}\"", number % 3);
        [
            format!("creat({path}, 0600) = 3"),
            "write(3, \"\"..., 9) = 9".into(),
            format!("unlink({path}) = 0"),
        ]
    };
    let timed = |(at, call)| format!("1.{:06} {call} <0.000004>\n", at * 10);
    (0..13_000).flat_map(calls).enumerate().map(timed).collect()
}
