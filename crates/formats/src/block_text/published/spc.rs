//! SPC, as UMass publishes it: `ASU,LBA,Size,Opcode,Timestamp` and optional fields, in sectors,
//! bytes and seconds.

use super::{Row, is_write, number};
use crate::block_text::Cursor;

pub(super) fn row<'a>(fields: &[&'a [u8]]) -> Option<Row<'a>> {
    let &[unit, sector, size, opcode, time, ..] = fields else { return None };
    let whole_seconds = || number::<u64>(time)?.checked_mul(1_000_000_000);
    Some(Row {
        time: Cursor(time).whole(Cursor::time).or_else(whole_seconds)?,
        device: number(unit)?,
        is_write: is_write(opcode)?,
        sector: number(sector)?,
        bytes: number(size)?,
        ..Row::default()
    })
}
