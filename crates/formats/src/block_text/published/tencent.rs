//! Tencent CBS: `Timestamp,Offset,Size,IOType,VolumeID`, in seconds and sectors.

use super::{FIRST_DATE, Row, number};

pub(super) fn row<'a>(fields: &[&'a [u8]]) -> Option<Row<'a>> {
    let &[time, offset, size, direction @ (b"0" | b"1"), volume] = fields else { return None };
    // fio's logs of bandwidth and IOPS have this shape too, with times that are no dates.
    let time =
        number::<u64>(time)?.checked_mul(1_000_000_000).filter(|&time| time >= FIRST_DATE)?;
    Some(Row {
        time,
        device: number(volume)?,
        is_write: direction == b"1",
        sector: number(offset)?,
        bytes: number::<u32>(size)?.checked_mul(512)?,
        ..Row::default()
    })
}
