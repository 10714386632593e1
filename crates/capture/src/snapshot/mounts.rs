//! Reads `/proc/PID/mountinfo`.

use iotape_model::{Mount, Tid, mountinfo};
use std::fs;

/// The mounts that the thread sees, each after those that it covers.
pub(super) fn of(tid: Tid) -> Vec<Mount> {
    let text = fs::read(format!("/proc/{tid}/mountinfo")).unwrap_or_default();
    mountinfo::entries(&text).map(|entry| entry.mount).collect()
}
