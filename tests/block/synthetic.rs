//! Made-up block traces with every kind of event, and the totals that they should come to.

use fastrand::Rng;
use iotape_formats::blktrace::Writer;
use iotape_model::BlockAction::{self, *};
use iotape_model::block_flags::{FUA, META, PASSTHROUGH, PREFLUSH, READAHEAD, SYNC};
use iotape_model::{BlockEvent, BlockOp, Device, Event, EventKind, Header, Nanos, Sector, Tid};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

pub const DISKS: [(&str, Device); 2] =
    [("sda", Device { major: 8, minor: 0 }), ("nvme0n1", Device { major: 259, minor: 0 })];
const NAMES: [&str; 6] = ["swapper/0", "fio", "fio", "kworker/10:1", "kworker/9:1H", "a [b] c"];

/// What a device completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// The number and the bytes of the reads, the writes and the discards.
    pub amounts: [(u64, u64); 3],
    pub flushes: u64,
    pub errors: u64,
    /// The sum of the reads' and writes' times from queue to completion.
    pub q2c: u64,
}

/// Writes a set for each of `DISKS` into `directory`, of about `events` events in all.
pub fn write(directory: &Path, seed: u64, events: u64) -> [Ledger; 2] {
    write_with(directory, seed, events, false)
}

/// With `is_plain` the sets have only reads and writes of whole KiB and under 4 MiB, which are neither split nor
/// requeued, and which complete in the threads that queued them.
pub fn write_with(directory: &Path, seed: u64, events: u64, is_plain: bool) -> [Ledger; 2] {
    let header = Header {
        cpus: Some(3),
        wall_clock: Some(Nanos(1_700_000_000_123_456_789)),
        ..Header::default()
    };
    let create = |device: Device, cpu: u32| {
        let name = DISKS[usize::from(device == DISKS[1].1)].0;
        File::create(directory.join(format!("{name}.blktrace.{cpu}")))
    };
    let mut writer = Writer::new(&header, create).unwrap();
    for (tid, name) in (0..).zip(NAMES) {
        let kind = EventKind::Name(name.into());
        writer.write(&Event { time: Nanos(0), tid: Tid(tid), pid: None, kind }).unwrap();
    }
    let mut maker = Maker { random: Rng::with_seed(seed), is_plain, ..Maker::default() };
    let (mut ledgers, mut start) = ([Ledger::default(); 2], 0);
    while maker.made < events || !maker.coming.is_empty() {
        if maker.made < events {
            let disk = maker.random.usize(..2);
            maker.request(DISKS[disk].1, start, &mut ledgers[disk]);
        }
        let is_pause = maker.random.u32(..150) == 0;
        start += maker.random.u64(1..if is_pause { 900_000_000 } else { 400_000 });
        while let Some(next) = maker.coming.first_entry().filter(|next| next.key().0 <= start) {
            writer.write(&next.remove()).unwrap();
        }
    }
    writer.finish().unwrap();
    ledgers
}

#[derive(Default)]
struct Maker {
    random: Rng,
    is_plain: bool,
    /// Events that are not due yet, by time and by the order of their making.
    coming: BTreeMap<(u64, u64), Event>,
    made: u64,
    now: u64,
    tid: u32,
    /// The places that requests have had, the one that has been free the longest first.
    places: std::collections::BinaryHeap<Reverse<(u64, u64)>>,
}

impl Maker {
    fn step(&mut self, block: &BlockEvent, action: BlockAction) {
        let longest = if action == Complete { 8_000_000 } else { 20_000 };
        self.now += self.random.u64(1..longest);
        let tid =
            Tid(if action == Complete && !self.is_plain { self.random.u32(..2) } else { self.tid });
        let kind = EventKind::Block(BlockEvent { action, ..block.clone() });
        self.made += 1;
        self.coming
            .insert((self.now, self.made), Event { time: Nanos(self.now), tid, pid: None, kind });
    }

    fn steps(&mut self, block: &BlockEvent, actions: impl IntoIterator<Item = BlockAction>) {
        actions.into_iter().for_each(|action| self.step(block, action));
    }

    /// A sector with room after it that no request in flight uses.
    fn place(&mut self) -> u64 {
        let is_free = self.places.peek().is_some_and(|place| place.0.0 < self.now);
        match is_free && self.places.len() > 300 {
            true => self.places.pop().unwrap().0.1,
            false => (self.places.len() as u64 * 7919 % 100_003 + 1) << 17,
        }
    }

    fn request(&mut self, device: Device, start: u64, ledger: &mut Ledger) {
        (self.now, self.tid) = (start, self.random.u32(1..NAMES.len() as u32));
        let place = self.place();
        let kind = [0, 0, 0, 1, 1, 1, 2][self.random.usize(..7 - usize::from(self.is_plain))];
        let sizes =
            if self.is_plain { [2, 4, 8, 8, 8, 64, 500] } else { [2, 3, 8, 8, 8, 64, 2500] };
        let block = BlockEvent {
            device,
            action: Queue,
            op: [BlockOp::Read, BlockOp::Write, BlockOp::Discard][kind],
            flags: self.random.u16(..) & [SYNC | META | READAHEAD, SYNC | META | FUA, 0][kind],
            sector: Sector(place),
            bytes: 512 * sizes[self.random.usize(..7)],
            error: 0,
            cpu: self.random.u32(..3),
            sequence: None,
            cgroup: None,
            inode: None,
            owner: None,
            payload: None,
        };
        let empty = BlockEvent {
            op: BlockOp::Other,
            flags: 0,
            sector: Sector(0),
            bytes: 0,
            ..block.clone()
        };
        match self.random.u32(if self.is_plain { 2 } else { 0 }..40) {
            0 => self.flush(&empty, ledger),
            1 => {
                let payload = Some([0x12, 0, 0, 0x24, 0, 0][..].into());
                let command = BlockEvent { flags: PASSTHROUGH, bytes: 36, payload, ..empty };
                self.steps(&command, [Insert, Issue, Complete]);
            }
            2 => self.step(&BlockEvent { payload: Some("bfq idle".into()), ..empty }, Message),
            _ => self.transfer(&block, &empty, kind, ledger),
        }
        self.places.push(Reverse((self.now, place)));
    }

    fn flush(&mut self, empty: &BlockEvent, ledger: &mut Ledger) {
        let bio = BlockEvent { op: BlockOp::Write, flags: PREFLUSH | SYNC, ..empty.clone() };
        self.steps(&bio, [Queue, GetRequest]);
        self.steps(&BlockEvent { op: BlockOp::Flush, ..empty.clone() }, [Issue, Complete]);
        self.step(&BlockEvent { flags: SYNC, ..bio }, Complete);
        ledger.flushes += 1;
    }

    fn transfer(&mut self, bio: &BlockEvent, empty: &BlockEvent, kind: usize, ledger: &mut Ledger) {
        let (first, sectors) = (bio.sector.0, u64::from(bio.bytes / 512));
        let range = |from: u64, sectors: u64| BlockEvent {
            sector: Sector(from),
            bytes: sectors as u32 * 512,
            ..bio.clone()
        };
        let partition = Device { minor: 1, ..bio.device };
        self.step(bio, Remap { from: partition, to: bio.device, sector: Sector(first - 2048) });
        self.step(bio, Queue);
        let queued = self.now;
        let mut requests = vec![bio.clone()];
        let shape = self.random.u32(if self.is_plain { 1..6 } else { 0..8 });
        if shape == 0 {
            requests = vec![range(first, 1), range(first + 1, sectors - 1)];
            self.step(&requests[0], Split { at: Sector(first + 1) });
        }
        for request in &requests {
            self.steps(
                request,
                [SleepRequest, GetRequest].into_iter().skip(usize::from(shape != 1)),
            );
        }
        self.step(empty, Plug);
        if let 2..=4 = shape {
            let more = self.random.u64(1..12);
            for piece in 1..=more {
                self.steps(&range(first + piece * sectors, sectors), [Queue, BackMerge]);
            }
            self.steps(&range(first - 8, 8), [Queue, FrontMerge]);
            requests = vec![range(first - 8, 8 + (more + 1) * sectors)];
        }
        self.step(empty, Unplug { requests: requests.len() as u64, timer: shape == 5 });
        for request in requests {
            self.steps(&request, [Insert, Issue]);
            if shape == 6 {
                self.steps(&request, [Requeue, Insert, Issue]);
            }
            let failed = self.random.u32(..50) == 0;
            self.step(
                &BlockEvent { error: if failed { 5 } else { 0 }, ..request.clone() },
                Complete,
            );
            ledger.errors += u64::from(failed);
            ledger.amounts[kind].0 += 1;
            ledger.amounts[kind].1 += u64::from(request.bytes);
            ledger.q2c += if kind < 2 { self.now - queued } else { 0 };
        }
    }
}
