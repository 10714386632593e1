//! The time of day in the user's zone, which only the C library knows.

#![allow(unsafe_code)]

use iotape_model::Nanos;

/// The seconds since local midnight at a moment that is given since the Unix epoch.
pub fn second_of_day(moment: Nanos) -> u64 {
    let seconds = moment.0 / Nanos::SECOND.0;
    // SAFETY: all zeroes is a valid `tm`, which the call only fills. A failure leaves it at UTC.
    let offset = unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(seconds as _), &mut local);
        local.tm_gmtoff
    };
    (seconds as i64 + offset).rem_euclid(24 * 3600) as u64
}
