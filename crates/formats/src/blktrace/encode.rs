//! Turns events into the records that the kernel would have given blktrace.

use super::decode::{FLAGS, LOSS};
use super::{Payload, Record, action, category, note};
use foldhash::{HashMap, HashSet};
use iotape_model::{
    BlockAction, BlockEvent, BlockOp, Bytes, Event, EventKind, Header, Nanos, Origin, Tid,
    block_flags,
};

/// Added to every time, because blkparse takes a first time of 0 for none.
const EPOCH: u64 = 1;

/// Turns events into records, with the notes that they need.
pub struct Encoder {
    mask: u16,
    /// Versions of blkparse before 1.3 reject an event with a cgroup, so none is added.
    keeps_cgroups: bool,
    wall_clock: Option<Nanos>,
    /// Each thread's name, and the devices whose records have given it.
    names: HashMap<Tid, (Bytes, Vec<u32>)>,
    /// The devices whose records have given the time of day.
    dated: HashSet<u32>,
    sequences: HashMap<(u32, u32), u32>,
    /// The device and CPU of the last record.
    last: Option<(u32, u32)>,
    lost: u64,
}

impl Encoder {
    /// An encoder for the events of the trace with this header.
    pub fn new(header: &Header) -> Encoder {
        Encoder {
            mask: u16::MAX,
            keeps_cgroups: header.origin == Origin::Blktrace,
            wall_clock: header.wall_clock,
            names: HashMap::default(),
            dated: HashSet::default(),
            sequences: HashMap::default(),
            last: None,
            lost: 0,
        }
    }

    /// Keeps only the events in one of these [`category`] bits, as the kernel does for `-a`.
    pub fn set_mask(&mut self, mask: u16) {
        self.mask = mask;
    }

    /// Appends the records for `event`, of which most kinds have none.
    pub fn encode(&mut self, event: &Event, out: &mut Vec<Record>) {
        let time = event.time.0.saturating_add(EPOCH);
        match &event.kind {
            EventKind::Name(name) => drop(self.names.insert(event.tid, (name.clone(), Vec::new()))),
            EventKind::Lost(count) => self.lost = self.lost.saturating_add(*count),
            EventKind::Block(block) => {
                let record = Record { time, pid: event.tid.0, ..record(block) };
                if self.mask == u16::MAX || record.is(self.mask) {
                    self.add(record, block, out);
                }
            }
            _ => {}
        }
        if let (1.., Some((device, cpu))) = (self.lost, self.last) {
            let text = format!("{LOSS}{}", std::mem::take(&mut self.lost));
            let place = Record { time, device, cpu, ..Record::default() };
            out.push(note_at(&place, note::MESSAGE, text.as_bytes()));
        }
    }

    fn add(&mut self, mut record: Record, block: &BlockEvent, out: &mut Vec<Record>) {
        if let Some(Nanos(wall)) = self.wall_clock
            && self.dated.insert(record.device)
        {
            let words = [wall / 1_000_000_000, wall % 1_000_000_000];
            let words = words.map(|word| (word as u32).to_le_bytes());
            let clock = note_at(&record, note::CLOCK, words.as_flattened());
            out.push(Record { time: EPOCH, pid: 0, ..clock });
        }
        if let Some((name, told)) = self.names.get_mut(&Tid(record.pid))
            && !told.contains(&record.device)
        {
            told.push(record.device);
            let mut padded = [0; 16];
            let length = name.len().min(15);
            padded[..length].copy_from_slice(&name[..length]);
            out.push(note_at(&record, note::PROCESS, &padded));
        }
        let place = (record.device, record.cpu);
        if block.action != BlockAction::Message {
            let last = self.sequences.entry(place).or_default();
            let own = block.sequence.filter(|_| self.mask == u16::MAX);
            *last = own.unwrap_or(last.wrapping_add(1));
            record.sequence = *last;
        }
        record.cgroup = block.cgroup.filter(|_| self.keeps_cgroups);
        self.last = Some(place);
        out.push(record);
    }
}

fn note_at(place: &Record, code: u16, payload: &[u8]) -> Record {
    let Record { time, pid, device, cpu, .. } = *place;
    let (categories, payload) = (category::NOTE, payload.into());
    Record { time, pid, device, cpu, code, categories, payload, ..Record::default() }
}

fn record(block: &BlockEvent) -> Record {
    let (code, categories) = code(block);
    let payload: Payload = match block.action {
        BlockAction::Unplug { requests, .. } => requests.to_be_bytes()[..].into(),
        BlockAction::Split { at } => at.0.to_be_bytes()[..].into(),
        BlockAction::Remap { from, to, sector } => {
            let devices = u128::from(from.to_kernel()) << 32 | u128::from(to.to_kernel());
            (devices << 64 | u128::from(sector.0)).to_be_bytes()[..].into()
        }
        _ => block.payload.as_deref().unwrap_or_default().into(),
    };
    Record {
        sector: block.sector.0,
        bytes: block.bytes,
        device: block.device.to_kernel(),
        cpu: block.cpu,
        code,
        categories: if categories == category::NOTE {
            categories
        } else {
            categories | kind(block)
        },
        error: block.error.wrapping_neg(),
        payload,
        ..Record::default()
    }
}

/// The categories that say what is asked of the device.
fn kind(block: &BlockEvent) -> u16 {
    let op = match block.op {
        BlockOp::Read | BlockOp::Other => category::READ,
        BlockOp::Write | BlockOp::WriteZeroes => category::WRITE,
        BlockOp::Flush => category::READ | category::FLUSH,
        BlockOp::Discard => category::WRITE | category::DISCARD,
    };
    op | categories_of(block.flags)
}

/// The categories that stand for these bits of [`block_flags`].
pub fn categories_of(flags: u16) -> u16 {
    let set = FLAGS.iter().filter(|(_, flag)| flags & flag != 0);
    set.fold(0, |all, (category, _)| all | category)
}

/// The action's code, and the categories that come with it.
fn code(block: &BlockEvent) -> (u16, u16) {
    let fs = if block.flags & block_flags::PASSTHROUGH == 0 { category::FS } else { 0 };
    match block.action {
        BlockAction::Queue => (action::QUEUE, category::QUEUE),
        BlockAction::BackMerge => (action::BACK_MERGE, category::QUEUE),
        BlockAction::FrontMerge => (action::FRONT_MERGE, category::QUEUE),
        BlockAction::GetRequest => (action::GET_REQUEST, category::QUEUE),
        BlockAction::SleepRequest => (action::SLEEP_REQUEST, category::QUEUE),
        BlockAction::Requeue => (action::REQUEUE, category::REQUEUE | fs),
        BlockAction::Issue => (action::ISSUE, category::ISSUE | fs),
        BlockAction::Complete => (action::COMPLETE, category::COMPLETE | fs),
        BlockAction::Plug => (action::PLUG, category::QUEUE),
        BlockAction::Unplug { timer: false, .. } => (action::UNPLUG, category::QUEUE),
        BlockAction::Unplug { timer: true, .. } => (action::UNPLUG_TIMER, category::QUEUE),
        BlockAction::Insert => (action::INSERT, category::QUEUE | fs),
        BlockAction::Split { .. } => (action::SPLIT, 0),
        BlockAction::Bounce => (action::BOUNCE, 0),
        BlockAction::Remap { .. } => (action::REMAP, category::QUEUE),
        BlockAction::Message => (note::MESSAGE, category::NOTE),
        BlockAction::Other(action::DRIVER_DATA) => (action::DRIVER_DATA, category::DRIVER_DATA),
        BlockAction::Other(code) => (code, 0),
    }
}
