//! The clock of the BPF programs.

use iotape_model::Nanos;
use rustix::time::{ClockId, clock_gettime};
use std::fs;
use std::sync::LazyLock;

/// The time that `bpf_ktime_get_ns` gives: `CLOCK_MONOTONIC`, outside any time namespace.
pub fn now() -> Nanos {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| namespace_offset().unwrap_or(0));
    Nanos(read(ClockId::Monotonic).0.wrapping_sub(*OFFSET as u64))
}

/// The time since the Unix epoch.
pub fn wall_clock() -> Nanos {
    read(ClockId::Realtime)
}

fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    Nanos(time.tv_sec as u64 * Nanos::SECOND.0 + time.tv_nsec as u64)
}

/// The nanoseconds that this process's time namespace adds to `CLOCK_MONOTONIC`.
fn namespace_offset() -> Option<i64> {
    // The file describes the namespace of this process's children, which can be a new one.
    let namespace = |name| fs::read_link(format!("/proc/self/ns/{name}")).ok();
    if namespace("time")? != namespace("time_for_children")? {
        return None;
    }
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers = offsets.lines().next()?.split_whitespace().skip(1);
    let mut next = || numbers.next()?.parse::<i64>().ok();
    Some(next()? * Nanos::SECOND.0 as i64 + next()?)
}
