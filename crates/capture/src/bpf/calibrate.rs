//! Measuring what a replay must take out of the recorded gaps: the recorder's cost for a call.

use super::decode::read;
use super::records::{self, RECORD_CALL};
use crate::probe::{Object, ProbeError, now};
use iotape_model::{Nanos, RecorderCost};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const BATCHES: usize = 21;
const PAGES: u64 = 32;

/// The time of a call that moves one page of a file in memory. As a program's calls do, these push
/// the recorder's data out of the CPU's nearest cache. The median passes over interrupted batches.
pub fn time_a_call() -> Option<Nanos> {
    let file = File::from(memfd_create("calibration", MemfdFlags::CLOEXEC).ok()?);
    let mut page = [0; 4096];
    let batch = |_| {
        let start = now();
        for offset in (0..PAGES).map(|number| number * 4096) {
            _ = file.write_at(&page, offset);
            _ = file.read_at(&mut page, offset);
        }
        Nanos((now() - start).0 / PAGES / 2)
    };
    median((0..BATCHES).map(batch).collect())
}

fn median(mut times: Vec<Nanos>) -> Option<Nanos> {
    times.sort();
    times.get(times.len() / 2).copied()
}

/// Records, on a thread of its own, the same calls that took `untraced` before the programs were
/// attached. It empties the rings, so it must come before the target is followed.
pub fn measure(object: &mut Object, untraced: Nanos) -> Result<Option<RecorderCost>, ProbeError> {
    let (tell_id, id) = mpsc::channel();
    let (start, started) = mpsc::channel();
    let cpu = sched_getcpu();
    let worker = thread::spawn(move || {
        // This CPU has been busy loading the programs, so it is the likeliest to be at full speed.
        run_on(cpu);
        tell_id.send(rustix::thread::gettid().as_raw_nonzero().get() as u32).ok()?;
        started.recv().ok()?;
        time_a_call()
    });
    let Ok(tid) = id.recv() else { return Ok(None) };
    object.follow_own_thread(tid)?;
    let traced = start.send(()).ok().and_then(|()| worker.join().ok()?);
    // A join returns just before the thread has left the kernel, and sent its last records.
    while std::path::Path::new(&format!("/proc/self/task/{tid}")).exists() {
        thread::sleep(Duration::from_micros(100));
    }
    // The thread does nothing between its calls, so none of a gap is its own.
    let (mut gaps, mut returned) = (Vec::new(), Nanos::ZERO);
    object.drain(|bytes| {
        let call: records::Call = read(bytes);
        if u32::from(call.head.kind) == RECORD_CALL {
            gaps.push(Nanos(call.start) - std::mem::replace(&mut returned, Nanos(call.head.time)));
        }
    });
    let both = traced.zip(median(gaps));
    Ok(both.map(|(traced, outside)| RecorderCost { inside: traced - untraced - outside, outside }))
}

/// Moves the calling thread, unless that is refused.
fn run_on(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu.min(CpuSet::MAX_CPU - 1));
    _ = sched_setaffinity(None, &only);
}
