//! FIU: `time pid process LBA size W/R major minor MD5`, in nanoseconds and sectors.

use super::{Row, is_write, number};
use iotape_model::Device;

pub(super) fn row<'a>(fields: &[&'a [u8]]) -> Option<Row<'a>> {
    // A process's name can have spaces, of which the first word is kept.
    let &[time, pid, name, .., sector, size, direction, major, minor, _] = fields else {
        return None;
    };
    let major = number(major).filter(|major| *major < 1 << 12)?;
    let minor = number(minor).filter(|minor| *minor < 1 << 20)?;
    Some(Row {
        time: number(time)?,
        device: Device { major, minor }.to_kernel(),
        is_write: is_write(direction)?,
        sector: number(sector)?,
        bytes: number::<u32>(size)?.checked_mul(512)?,
        thread: Some((number(pid)?, name)),
        ..Row::default()
    })
}
