//! Calls and page faults on storage, as rows.

use super::files::{Files, NO_FILE};
use super::ops::{Ops, Traits};
use super::threads::Threads;
use crate::bins::{Binner, Detail, Layout, Row};
use iotape_analyze::{Class, Op, Sample};
use iotape_model::Nanos;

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

    /// Takes the sample of a call or a fault, and places it at `start`.
    #[inline]
    pub fn add(&mut self, sample: &Sample, start: Nanos) {
        let counted = sample.is_storage_call();
        let (Some(thread), true) = (sample.thread, counted || sample.is_storage()) else { return };
        let timed = sample.duration.is_some() && (counted || sample.class == Class::Fault);
        let traits = Traits {
            timed,
            counted,
            cached: sample.cached,
            missing: sample.missing,
            ..Traits::of(sample.class, sample.failed)
        };
        let (op, class) = self.op(sample, traits);
        let place = sample.path.map_or(NO_FILE, |path| self.files.number(path));
        let side = sample.call.and_then(|call| if sample.write { call.write } else { call.read });
        if let Some((device, _)) = side.and_then(|side| side.file.inode) {
            self.files.note_device(place, device);
        }
        let duration =
            sample.storage_time().filter(|_| counted).unwrap_or_default().max(sample.time);
        let actor = self.threads.number(thread, start);
        self.binner.add(Row {
            start: start.0,
            duration: duration.0,
            wait: (duration - sample.time).0,
            place,
            actor,
            op,
            class,
            bytes: sample.bytes,
            offset: sample.offset,
            load: sample.fetched.try_into().unwrap_or(u32::MAX),
            ..Row::default()
        });
        if sample.op == Some(Op::Rename) && !sample.failed {
            self.add_replaced(sample, Row { start: start.0, actor, ..Row::default() });
        }
    }

    #[inline(never)]
    fn add_replaced(&mut self, rename: &Sample, row: Row) {
        if let Some(target) = rename.call.and_then(|op| op.second.named) {
            let (op, class) =
                self.op(rename, Traits { replaced: true, ..Traits::of(Class::Other, false) });
            self.binner.add(Row { place: self.files.number(&target.path), op, class, ..row });
        }
    }

    #[inline]
    fn op(&mut self, sample: &Sample, traits: Traits) -> (u16, u16) {
        if sample.class == Class::Fault {
            let name = if sample.write { "write fault" } else { "read fault" };
            return self.ops.number(sample.write.into(), traits, || (name.into(), None));
        }
        let errno = sample.call.and_then(|op| op.call.outcome.errno());
        let key = (sample.sys as u64) << 24
            | u64::from(errno.map_or(0, |errno| errno.0)) << 8
            | sample.interface as u64;
        self.ops.number(key, traits, || {
            let prefix = ["", "aio:", "io_uring:"][sample.interface as usize];
            let error = || errno.map_or("failed".into(), |errno| errno.to_string());
            (prefix.to_owned() + sample.sys.name(), sample.failed.then(error))
        })
    }
}
