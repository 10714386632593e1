//! Calls and page faults on storage, as samples.

use super::files::{Files, NO_FILE};
use super::ops::{Kind, Op, Ops};
use super::threads::Threads;
use crate::bins::{Binner, Detail, Layout, Sample};
use iotape_analyze::Activity;
use iotape_model::{Action, CallOp, Fault, Nanos, OpenFile, Thread, Transfer};

const EXACT: usize = 400_000;
const SLOWEST: usize = 10_000;
const FILES: usize = 150_000;
const THREADS: usize = 50_000;

const BY_FILE: Layout = Layout {
    name: "files",
    place: true,
    actor: false,
    op: false,
    detail: Detail::None,
    bits: 10,
    budget: 40_000,
};
const LAYOUTS: &[Layout] = &[
    BY_FILE,
    Layout { name: "pattern", detail: Detail::Offset, bits: 18, budget: 150_000, ..BY_FILE },
    Layout { name: "shapes", detail: Detail::Shape, bits: 6, ..BY_FILE },
    Layout { name: "threads", place: false, actor: true, bits: 11, ..BY_FILE },
    Layout {
        name: "timeline",
        place: false,
        actor: false,
        op: true,
        detail: Detail::Latency,
        bits: 11,
        budget: 80_000,
    },
];

pub struct Calls {
    pub binner: Binner,
    pub ops: Ops,
    pub files: Files,
    pub threads: Threads,
}

impl Calls {
    pub fn new(share: usize) -> Calls {
        Calls {
            binner: Binner::new(LAYOUTS, EXACT, SLOWEST, share),
            ops: Ops::default(),
            files: Files::new(FILES / share),
            threads: Threads::new(THREADS / share),
        }
    }

    /// Takes a call, and places it at `start`.
    #[inline]
    pub fn call(&mut self, op: &CallOp, start: Nanos) {
        let on_storage = Activity::of(op).is_storage();
        let failed = op.call.outcome.failed();
        let stored = |side: &Transfer| !failed && side.file.kind.is_storage();
        let (read, write) = (op.read.filter(stored), op.write.filter(stored));
        if let Some(read) = &read {
            self.add(op, start, Kind::Read, Some(read), on_storage && write.is_none());
        }
        if let Some(write) = &write {
            self.add(op, start, Kind::Write, Some(write), on_storage);
        }
        if on_storage && read.is_none() && write.is_none() {
            let synced = op.call.action() == Action::Sync && !failed;
            self.add(op, start, if synced { Kind::Sync } else { Kind::Other }, None, true);
        }
    }

    #[inline]
    fn add(
        &mut self,
        op: &CallOp,
        start: Nanos,
        kind: Kind,
        moved: Option<&Transfer>,
        counted: bool,
    ) {
        let call = op.call;
        let duration = call.duration.filter(|_| counted);
        let (timed, failed, errno) =
            (duration.is_some(), call.outcome.failed(), call.outcome.errno());
        let key = (call.sys as u64) << 32
            | u64::from(errno.map_or(0, |errno| errno.0)) << 16
            | (op.interface as u64) << 8
            | (kind as u64) << 3
            | u64::from(failed) << 2
            | u64::from(timed) << 1
            | u64::from(counted);
        let (number, class) = self.ops.number(key, || Op {
            name: ["", "aio:", "io_uring:"][op.interface as usize].to_owned() + call.sys.name(),
            kind,
            error: failed.then(|| errno.map_or("failed".into(), |errno| errno.to_string())),
            timed,
            counted,
            issued: false,
        });
        let path = moved.map(|moved| &moved.file.path).or_else(|| Some(op.file()?.0));
        let place = path.map_or(NO_FILE, |path| self.files.number(path));
        if let Some((device, _)) = moved.and_then(|moved| moved.file.inode) {
            self.files.note_device(place, device);
        }
        self.binner.add(Sample {
            start: start.0,
            duration: duration.unwrap_or_default().0,
            place,
            actor: self.threads.number(op.thread, start),
            op: number,
            class,
            bytes: moved.map_or(0, |moved| moved.bytes),
            offset: moved.and_then(|moved| moved.offset),
            ..Sample::default()
        });
    }

    pub fn fault(&mut self, thread: &Thread, start: Nanos, file: &OpenFile, fault: &Fault) {
        let timed = fault.duration.is_some();
        let key = u64::MAX - (u64::from(timed) << 1 | u64::from(fault.write));
        let (op, class) = self.ops.number(key, || Op {
            name: if fault.write { "write fault" } else { "read fault" }.into(),
            kind: Kind::Fault,
            error: None,
            timed,
            counted: false,
            issued: false,
        });
        self.binner.add(Sample {
            start: start.0,
            duration: fault.duration.unwrap_or_default().0,
            place: self.files.number(&file.path),
            actor: self.threads.number(thread, start),
            op,
            class,
            bytes: fault.bytes,
            offset: Some(fault.offset),
            ..Sample::default()
        });
    }
}
