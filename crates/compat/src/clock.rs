//! The time of day, which the old tools print in the local zone.

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

/// The local time at so many nanoseconds since the Unix epoch.
pub fn local(nanos: u64) -> Zoned {
    Timestamp::from_nanosecond(nanos.into()).unwrap_or_default().to_zoned(TimeZone::system())
}
