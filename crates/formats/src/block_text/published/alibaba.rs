//! Alibaba: `device_id,opcode,offset,length,timestamp`, in bytes and microseconds.

use super::{Row, is_write, number};

pub(super) fn row<'a>(fields: &[&'a [u8]]) -> Option<Row<'a>> {
    let &[device, opcode, offset, length, time] = fields else { return None };
    Some(Row {
        time: number::<u64>(time)?.checked_mul(1000)?,
        device: number(device)?,
        is_write: is_write(opcode)?,
        sector: number::<u64>(offset)? / 512,
        bytes: number(length)?,
        ..Row::default()
    })
}
