//! MSR Cambridge: `Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime`.

use super::{Row, number};

/// Times are in ticks of 100 ns since 1601. This is the Unix epoch.
const EPOCH: u64 = 116_444_736_000_000_000;

pub(super) fn row<'a>(fields: &[&'a [u8]]) -> Option<Row<'a>> {
    let &[time, host, disk, direction, offset, size, latency, ..] = fields else { return None };
    let is_write = direction.eq_ignore_ascii_case(b"write");
    if !is_write && !direction.eq_ignore_ascii_case(b"read") {
        return None;
    }
    let ticks: u64 = number(time)?;
    Some(Row {
        time: ticks.checked_sub(EPOCH).unwrap_or(ticks).checked_mul(100)?,
        latency: Some(number::<u64>(latency)?.checked_mul(100)?),
        device: number(disk)?,
        host: Some(host),
        is_write,
        sector: number::<u64>(offset)? / 512,
        bytes: number(size)?,
        thread: None,
    })
}
