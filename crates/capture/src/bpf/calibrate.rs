//! Measuring what the recorder adds to a call, on a thread of its own.

use super::decode::read;
use super::records::{self, RECORD_CALL};
use crate::probe::{Object, ProbeError, now};
use iotape_model::{Nanos, RecorderCost};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::thread;

const BATCHES: usize = 41;
const CALLS: u64 = 50;

/// The time of one cheap read; the median passes over batches that were interrupted.
pub fn time_a_call() -> Option<Nanos> {
    let zeros = File::open("/dev/zero").ok()?;
    let batch = |_| {
        let start = now();
        (0..CALLS).for_each(|_| drop(zeros.read_at(&mut [0], 0)));
        Nanos((now() - start).0 / CALLS)
    };
    median((0..BATCHES).map(batch).collect())
}

fn median(mut times: Vec<Nanos>) -> Option<Nanos> {
    times.sort();
    times.get(times.len() / 2).copied()
}

/// Records the same calls that took `untraced` before the programs were attached. It empties the
/// rings, so it must come before the target is followed.
pub fn measure(object: &mut Object, untraced: Nanos) -> Result<Option<RecorderCost>, ProbeError> {
    let (tell_id, id) = mpsc::channel();
    let (start, started) = mpsc::channel();
    let worker = thread::spawn(move || {
        tell_id.send(rustix::thread::gettid().as_raw_nonzero().get() as u32).ok()?;
        started.recv().ok().and_then(|()| time_a_call())
    });
    let Ok(tid) = id.recv() else { return Ok(None) };
    object.follow_own_thread(tid)?;
    let traced = start.send(()).ok().and_then(|()| worker.join().ok()?);
    // A join returns just before the thread has left the kernel, and sent its last records.
    while std::path::Path::new(&format!("/proc/self/task/{tid}")).exists() {
        thread::sleep(std::time::Duration::from_micros(100));
    }
    let mut durations = Vec::new();
    object.drain(|bytes| {
        let call: records::Call = read(bytes);
        if u32::from(call.head.kind) == RECORD_CALL {
            durations.push(Nanos(call.head.time) - Nanos(call.start));
        }
    });
    Ok(traced.zip(median(durations)).map(|(traced, recorded)| {
        let added = traced - untraced;
        let inside = added.min(recorded - untraced);
        RecorderCost { inside, outside: added - inside }
    }))
}
