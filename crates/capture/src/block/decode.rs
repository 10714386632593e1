//! From the kernel's record to a block event.

use super::records::*;
use iotape_model::{BlockAction, BlockEvent, BlockOp, Device, Errno, Sector, block_flags};

/// The kernel's request flags, by bit, which are the same from Linux 5.10 to 7.3.
const FLAGS: [(u32, u16); 5] = [
    (11, block_flags::SYNC),
    (12, block_flags::META),
    (17, block_flags::FUA),
    (18, block_flags::PREFLUSH),
    (19, block_flags::READAHEAD),
];

/// The error for each `blk_status_t` from 1 on. Later ones change their meaning between kernels.
const ERRORS: [Errno; 12] = [
    Errno::EOPNOTSUPP,
    Errno::ETIMEDOUT,
    Errno::ENOSPC,
    Errno::ENOLINK,
    Errno::EREMOTEIO,
    Errno::EBADE,
    Errno::ENODATA,
    Errno::EILSEQ,
    Errno::ENOMEM,
    Errno::EIO,
    Errno::EREMCHG,
    Errno::EAGAIN,
];

/// The event, on the whole disk.
pub fn event(record: &BlockRecord) -> Option<BlockEvent> {
    let action = action(record)?;
    let (op, kind) = match record.flags & 0xff {
        _ if matches!(action, BlockAction::Plug | BlockAction::Unplug { .. }) => {
            (BlockOp::Other, 0)
        }
        0 => (BlockOp::Read, 0),
        1 => (BlockOp::Write, 0),
        OP_ZONE_APPEND => (BlockOp::Write, block_flags::ZONE_APPEND),
        2 => (BlockOp::Flush, 0),
        3 | 5 => (BlockOp::Discard, 0),
        9 => (BlockOp::WriteZeroes, 0),
        32..=35 => (BlockOp::Other, block_flags::PASSTHROUGH),
        _ => (BlockOp::Other, 0),
    };
    let set = FLAGS.iter().filter(|(bit, _)| record.flags & 1 << bit != 0);
    let has_place = kind != block_flags::PASSTHROUGH && record.sector != u64::MAX;
    let was_throttled =
        action == BlockAction::Queue && record.value & u64::from(QUEUED_AFTER_THROTTLING) != 0;
    let kind = kind | if was_throttled { block_flags::THROTTLED } else { 0 };
    Some(BlockEvent {
        device: Device::from_kernel(record.disk),
        action,
        op,
        flags: set.fold(kind, |flags, (_, flag)| flags | flag),
        sector: Sector(if has_place { record.sector } else { 0 }),
        bytes: record.bytes,
        error: error(record.status as u8),
        cpu: record.cpu,
        sequence: None,
        cgroup: None,
        inode: Some(record.inode).filter(|&inode| inode != 0),
        owner: None,
        payload: None,
    })
}

/// Before Linux 5.16, the completion of a request has a negative error number in place of a status.
fn error(status: u8) -> u16 {
    match status {
        0 => 0,
        1..128 => ERRORS.get(usize::from(status) - 1).unwrap_or(&Errno::EIO).0,
        _ => status.wrapping_neg().into(),
    }
}

fn action(record: &BlockRecord) -> Option<BlockAction> {
    Some(match record.step {
        STEP_QUEUE => BlockAction::Queue,
        STEP_BACK_MERGE => BlockAction::BackMerge,
        STEP_FRONT_MERGE => BlockAction::FrontMerge,
        STEP_GET_REQUEST => BlockAction::GetRequest,
        STEP_REQUEUE => BlockAction::Requeue,
        STEP_ISSUE => BlockAction::Issue,
        STEP_COMPLETE => BlockAction::Complete,
        STEP_PLUG => BlockAction::Plug,
        STEP_UNPLUG | STEP_TIMER_UNPLUG => {
            BlockAction::Unplug { requests: record.value, timer: record.step == STEP_TIMER_UNPLUG }
        }
        STEP_INSERT => BlockAction::Insert,
        STEP_SPLIT => BlockAction::Split { at: Sector(record.value) },
        STEP_REMAP => BlockAction::Remap {
            from: Device::from_kernel(record.from),
            to: Device::from_kernel(record.to),
            sector: Sector(record.value),
        },
        _ => return None,
    })
}
