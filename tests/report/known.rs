//! A small tape of every layer, whose figures the page's tests know by heart.

use iotape_formats::tape::Writer;
use iotape_model::{
    BlindSpot, BlockAction, BlockEvent, BlockOp, Call, Damage, Device, DeviceInfo, Event,
    EventKind, Fault, Field, Header, Layers, Lookup, LookupResult, Nanos, Pid, Sector, Stack, Sys,
    Text, Tid, Wait,
};
use std::path::Path;

pub const MARKUP: &str = "</script><img src=x onerror=alert(1)>";
const DISK: Device = Device { major: 8, minor: 0 };
const PROGRAM: u32 = 100;
const JOURNAL: u32 = 7;

/// Events, with times in microseconds.
#[derive(Default)]
struct Script(Vec<Event>);

impl Script {
    fn event(&mut self, time: u64, tid: u32, kind: EventKind) {
        self.0.push(Event { time: Nanos(time * 1000), tid: Tid(tid), pid: Some(Pid(tid)), kind });
    }

    fn call(&mut self, start: u64, duration: u64, mut call: Call) {
        call.duration = Some(Nanos(duration * 1000));
        self.event(start + duration, PROGRAM, EventKind::Call(call));
    }

    fn open(&mut self, start: u64, duration: u64, path: &str, fd: i64) {
        let call = Call::new(Sys::Open).with_text(Text::Path, path).with(Field::Flags, 2);
        let call = call.with(Field::Device, DISK.to_kernel().into()).with(Field::Inode, fd);
        self.call(start, duration, call.returning(fd));
    }

    fn transfer(&mut self, start: u64, duration: u64, sys: Sys, [fd, offset, bytes]: [u64; 3]) {
        let call = Call::new(sys).with(Field::Fd, fd as i64).with(Field::Offset, offset as i64);
        self.call(start, duration, call.with(Field::Count, bytes as i64).returning(bytes as i64));
    }

    fn request(&mut self, tid: u32, op: BlockOp, sector: u64, bytes: u32, times: [u64; 3]) {
        let [queued, issued, completed] = times;
        let steps = [
            (queued, BlockAction::Queue),
            (queued, BlockAction::GetRequest),
            (issued, BlockAction::Issue),
            (completed, BlockAction::Complete),
        ];
        self.steps(tid, op, sector, bytes, &steps);
    }

    fn steps(
        &mut self,
        tid: u32,
        op: BlockOp,
        sector: u64,
        bytes: u32,
        steps: &[(u64, BlockAction)],
    ) {
        for (time, action) in steps.iter().cloned() {
            let step = BlockEvent {
                device: DISK,
                action,
                op,
                flags: 0,
                sector: Sector(sector),
                bytes,
                error: 0,
                cpu: 0,
                sequence: None,
                cgroup: None,
                inode: None,
                owner: None,
                payload: None,
            };
            self.event(time, tid, EventKind::Block(step));
        }
    }

    fn save(&self, path: &Path, header: &Header) {
        let mut writer =
            Writer::new(std::fs::File::create(path).expect("a tape"), header).expect("a header");
        self.0.iter().for_each(|event| writer.write(event).expect("room"));
        writer.finish(&Damage::default()).expect("room");
    }
}

/// Writes the tape, which lasts a second. In its first half `reads` reads of 4 KiB, 1 ms each, go
/// to `/srv/db/table`, and every other reaches the disk. In its second half 100 writes of 512 bytes
/// go to `/srv/db/log`, which is then synced for 100 ms.
pub fn write_tape(path: &Path, reads: u64) {
    let mut script = Script::default();
    script.event(0, PROGRAM, EventKind::Name(MARKUP.into()));
    script.event(0, JOURNAL, EventKind::Name("jbd2/sda-8".into()));
    let duration = Some(Nanos(6_000_000));
    let miss = Lookup { name: "table".into(), result: LookupResult::Miss, slow: true, duration };
    script.event(7000, PROGRAM, EventKind::Lookup(miss));
    script.open(0, 8000, "/srv/db/table", 3);
    script.open(8000, 1000, "/srv/db/log", 4);
    script.open(9000, 1000, &format!("/srv/{MARKUP}"), 5);
    for at in 0..reads {
        let start = 10_000 + at * 2000;
        if at % 2 == 0 {
            script.request(
                PROGRAM,
                BlockOp::Read,
                1000 + at * 8,
                4096,
                [start + 100, start + 200, start + 900],
            );
        }
        script.transfer(start, 1000, Sys::Pread64, [3, at * 4096, 4096]);
    }
    (0..100).for_each(|at| {
        script.transfer(600_000 + at * 1000, 100, Sys::Pwrite64, [4, at * 512, 512])
    });
    script.request(PROGRAM, BlockOp::Write, 50_000, 102_400, [800_000, 810_000, 840_000]);
    script.request(JOURNAL, BlockOp::Write, 90_000, 51_200, [840_000, 845_000, 885_000]);
    script.call(800_000, 100_000, Call::new(Sys::Fsync).with(Field::Fd, 4).returning(0));
    script.event(950_000, PROGRAM, EventKind::Lost(3));
    script.event(950_000, PROGRAM, EventKind::Blind(BlindSpot::Mapping));
    script.transfer(990_000, 10_000, Sys::Pwrite64, [5, 0, 1024]);

    let header = Header {
        command: vec!["db".into(), MARKUP.into()],
        with_arguments: true,
        cwd: Some("/srv".into()),
        layers: Layers { block: true, lookups: true, ..Layers::default() },
        devices: vec![DeviceInfo { device: DISK, name: "sda".into(), bytes: None }],
        ..Header::default()
    };
    script.save(path, &header);
}

/// Writes a tape of a program that maps a file. In its first half second 100 faults each read
/// 128 KiB from the disk. Then a sync takes 301 ms: two writes are queued at once, and are served for
/// 100 ms each, one after the other. After them the thread waits 99 ms for a CPU.
pub fn write_mapped_tape(path: &Path) {
    const ADDRESS: u64 = 0x7000_0000;
    let mut script = Script::default();
    script.open(0, 100, "/srv/db/index", 3);
    let map =
        Call::new(Sys::Mmap).with(Field::Fd, 3).with(Field::Offset, 0).with(Field::Count, 1 << 24);
    script.call(100, 100, map.with(Field::Mode, 3).with(Field::Flags, 1).returning(ADDRESS as i64));
    for at in 0..100 {
        let (start, offset) = (1000 + at * 4000, at << 17);
        script.request(
            PROGRAM,
            BlockOp::Read,
            offset / 512,
            1 << 17,
            [start + 10, start + 20, start + 900],
        );
        let fault = Fault {
            address: Some(ADDRESS + offset),
            file: Some((DISK, 3)),
            offset,
            bytes: 4096,
            around: None,
            fetched: Some(1 << 17),
            write: false,
            major: Some(true),
            duration: Some(Nanos(1_000_000)),
        };
        script.event(start + 1000, PROGRAM, EventKind::Fault(fault));
    }
    script.request(PROGRAM, BlockOp::Write, 50_000, 4096, [500_000, 501_000, 601_000]);
    script.request(PROGRAM, BlockOp::Write, 90_000, 4096, [500_000, 601_000, 701_000]);
    let wait = Wait {
        duration: Nanos(300_000_000),
        runnable: Nanos(99_000_000),
        waker: None,
        uninterruptible: true,
        moved: None,
        object: None,
        slowdown: None,
    };
    script.event(800_000, PROGRAM, EventKind::Wait(wait));
    script.call(500_000, 301_000, Call::new(Sys::Fsync).with(Field::Fd, 3).returning(0));
    script.0.sort_by_key(|event| event.time);
    let header = Header {
        layers: Layers { block: true, faults: true, waits: true, ..Layers::default() },
        devices: vec![DeviceInfo { device: DISK, name: "sda".into(), bytes: None }],
        ..Header::default()
    };
    script.save(path, &header);
}

/// Writes a tape of requests that lack a step. A read of 4 KiB and a write of 8 KiB of zeros are
/// never issued, as on device-mapper. Two reads, each after a seek, never complete.
pub fn write_stacked_tape(path: &Path) {
    let mut script = Script::default();
    let done = |from| [(from, BlockAction::Queue), (from + 500, BlockAction::Complete)];
    script.steps(PROGRAM, BlockOp::Read, 0, 4096, &done(0));
    script.steps(PROGRAM, BlockOp::WriteZeroes, 800, 8192, &done(1000));
    for (time, sector) in [(2000, 80), (3000, 8000)] {
        let unfinished = [(time, BlockAction::Queue), (time, BlockAction::Issue)];
        script.steps(PROGRAM, BlockOp::Read, sector, 4096, &unfinished);
    }
    let layers = Layers { block: true, ..Layers::default() };
    script.save(path, &Header { layers, ..Header::default() });
}

/// Writes a tape with stacks. Every 10 ms comes a sync of 1 ms: 30 from `save_state`, which calls
/// itself, and then 10 from `save_log`. A read of 100 µs at the end stands for 10 ms of reads.
pub fn write_stacks_tape(path: &Path) {
    let mut script = Script::default();
    let from = |call: Call, frames: &[&str]| call.with_text(Text::Stack, Stack::of(frames).0);
    script.open(0, 1000, "/srv/data", 3);
    for number in 1..=40 {
        let callers: &[&str] =
            if number <= 30 { &["save_state", "save_state"] } else { &["save_log"] };
        let sync = Call::new(Sys::Fsync).with(Field::Fd, 3).returning(0);
        script.call(number * 10_000, 1000, from(sync, &[&["fsync"], callers, &["main"]].concat()));
    }
    let read = Call::new(Sys::Read).with(Field::Fd, 3).with(Field::StackTime, 10_000_000);
    script.call(500_000, 100, from(read.returning(1), &["read", MARKUP, "main"]));
    let layers = Layers { stacks: true, ..Layers::default() };
    script.save(path, &Header { layers, ..Header::default() });
}
