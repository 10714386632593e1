//! What a record means.

use super::{Record, action, category, extended, note};
use iotape_model::{BlockAction, BlockEvent, BlockOp, Device, EventKind, Sector, block_flags};

/// The categories that are flags of a request.
pub(super) const FLAGS: [(u16, u16); 6] = [
    (category::FLUSH, block_flags::PREFLUSH),
    (category::FUA, block_flags::FUA),
    (category::SYNC, block_flags::SYNC),
    (category::META, block_flags::META),
    (category::AHEAD, block_flags::READAHEAD),
    (category::PASSTHROUGH, block_flags::PASSTHROUGH),
];

/// The start of the message that stands for dropped events, which the format has no record for.
pub(super) const LOSS: &str = "iotape: events lost: ";

/// The number of events that a message says were dropped.
#[inline]
pub(crate) fn loss(record: &Record) -> Option<u64> {
    if !record.is(category::NOTE) {
        return None;
    }
    str::from_utf8(record.text().strip_prefix(LOSS.as_bytes())?).ok()?.parse().ok()
}

/// The message that says that `count` events were dropped.
pub(crate) fn loss_record(time: u64, count: u64) -> Record {
    let payload = format!("{LOSS}{count}").as_bytes().into();
    Record { time, code: note::MESSAGE, categories: category::NOTE, payload, ..Record::default() }
}

/// Makes `kind` the event of a record that is no aside.
#[inline(always)]
pub fn set_block_event(kind: &mut EventKind, record: &Record) {
    // An `EventKind` is as large as a call, which is too much to move for each event.
    match kind {
        EventKind::Block(block) => *block = block_event(record),
        _ => *kind = EventKind::Block(block_event(record)),
    }
}

#[inline(always)]
fn block_event(record: &Record) -> BlockEvent {
    let is_message = record.is(category::NOTE) && record.code == note::MESSAGE;
    let action = if is_message { BlockAction::Message } else { block_action(record) };
    let op = match record.bytes {
        _ if record.extended & extended::WRITE_ZEROES != 0 => BlockOp::WriteZeroes,
        _ if record.extended & extended::ZONE_MANAGEMENT != 0 => BlockOp::Other,
        _ if record.is(category::DISCARD) => BlockOp::Discard,
        _ if record.is(category::WRITE) => BlockOp::Write,
        0 if record.is(category::FLUSH) => BlockOp::Flush,
        0 => BlockOp::Other,
        _ => BlockOp::Read,
    };
    let is_append = record.extended & extended::ZONE_APPEND != 0;
    let mut flags = if is_append { block_flags::ZONE_APPEND } else { 0 };
    for (category, flag) in FLAGS {
        flags |= if record.is(category) { flag } else { 0 };
    }
    let payload = match action {
        BlockAction::Message => record.text(),
        BlockAction::Unplug { .. } | BlockAction::Split { .. } | BlockAction::Remap { .. } => &[],
        _ => &record.payload,
    };
    BlockEvent {
        device: Device::from_kernel(record.device),
        action,
        op,
        flags: if op == BlockOp::Flush { flags & !block_flags::PREFLUSH } else { flags },
        sector: Sector(record.sector),
        bytes: record.bytes,
        error: (record.error as i16).unsigned_abs(),
        cpu: record.cpu,
        sequence: (!is_message).then_some(record.sequence),
        cgroup: record.cgroup,
        inode: None,
        owner: None,
        payload: (!payload.is_empty()).then(|| payload.into()),
    }
}

#[inline]
fn block_action(record: &Record) -> BlockAction {
    match record.code {
        action::QUEUE => BlockAction::Queue,
        action::BACK_MERGE => BlockAction::BackMerge,
        action::FRONT_MERGE => BlockAction::FrontMerge,
        action::GET_REQUEST => BlockAction::GetRequest,
        action::SLEEP_REQUEST => BlockAction::SleepRequest,
        action::REQUEUE => BlockAction::Requeue,
        action::ISSUE => BlockAction::Issue,
        action::COMPLETE => BlockAction::Complete,
        action::PLUG => BlockAction::Plug,
        action::UNPLUG | action::UNPLUG_TIMER => BlockAction::Unplug {
            requests: record.number(),
            timer: record.code == action::UNPLUG_TIMER,
        },
        action::INSERT => BlockAction::Insert,
        action::SPLIT => BlockAction::Split { at: Sector(record.number()) },
        action::BOUNCE => BlockAction::Bounce,
        action::REMAP => {
            let (from, to, sector) = record.remap();
            let [from, to] = [from, to].map(Device::from_kernel);
            BlockAction::Remap { from, to, sector: Sector(sector) }
        }
        other => BlockAction::Other(other),
    }
}
