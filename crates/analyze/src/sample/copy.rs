//! Shares the time of `sendfile`, `splice` and `copy_file_range` between their two sides.

use super::off_cpu::OffCpu;
use crate::{Access, Activity};
use iotape_model::constants::O_NONBLOCK;
use iotape_model::{CallOp, Interface, Nanos, Transfer};

/// The read and the write. Their times add up to the call's.
#[inline(never)]
pub(super) fn sides(
    op: &CallOp,
    activity: Activity,
    [read, write]: [&Transfer; 2],
    off_cpu: Option<OffCpu>,
) -> [Access; 2] {
    let mut from = Access::of_transfer(op, activity, read, false);
    let mut to = Access::of_transfer(op, activity, write, true);
    match (from.kind.is_storage(), to.kind.is_storage()) {
        (true, false) if !activity.is_storage() => with_stream(&mut from, &mut to, write, off_cpu),
        (false, true) if !activity.is_storage() => with_stream(&mut to, &mut from, read, off_cpu),
        (true, false) => give(&mut from, &mut to, Nanos::ZERO),
        _ => {
            let fetching = off_cpu.filter(|_| from.fetched > 0).unwrap_or_default().on_storage;
            give(&mut to, &mut from, fetching);
        }
    }
    [from, to]
}

/// Counts the call on the `main` side, which gets all of its time but `part`.
fn give(main: &mut Access, other: &mut Access, part: Nanos) {
    other.counted = false;
    other.time = part.min(main.time);
    main.time = main.time - other.time;
}

/// A copy between a file and a pipe or a socket lasts as long as the peer likes. The file gets
/// what the peer cannot have caused, and nothing if the trace does not show how much that is.
fn with_stream(file: &mut Access, stream: &mut Access, peer: &Transfer, off_cpu: Option<OffCpu>) {
    let never_waits = file.interface == Interface::Call && peer.file.has_flag(O_NONBLOCK);
    let for_peer = off_cpu.map(|off_cpu| off_cpu.asleep).or(never_waits.then_some(Nanos::ZERO));
    let Some(for_peer) = for_peer else { return give(stream, file, Nanos::ZERO) };
    give(file, stream, for_peer);
    file.activity = Activity::Storage;
    file.duration = file.duration.map(|_| file.time);
}
