//! Measuring what a replay must take out of the recorded gaps: the recorder's cost for a call, and
//! what a sleep costs the work after it.

use super::decode::read;
use super::records::{self, RECORD_CALL, RECORD_WAIT};
use super::speed::Speed;
use crate::probe::{Object, ProbeError, now};
use iotape_model::{Call, Field, Nanos, RecorderCost, Sys, Text, WarmUp};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::collections::BTreeMap;
use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const BATCHES: usize = 21;
const PAGES: u64 = 32;
const SLEEPS: u64 = 15;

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
pub fn measure(
    object: &mut Object,
    untraced: Nanos,
    speed: &mut Speed,
) -> Result<Option<RecorderCost>, ProbeError> {
    let (tell_id, id) = mpsc::channel();
    let (start, started) = mpsc::channel();
    let cpu = sched_getcpu();
    let worker = thread::spawn(move || {
        // This CPU has been busy loading the programs, so it is the likeliest to be at full speed.
        run_on(cpu);
        tell_id.send(rustix::thread::gettid().as_raw_nonzero().get() as u32).ok()?;
        started.recv().ok()?;
        let time = time_a_call();
        // The end of a wait brings a sample of the CPU's speed.
        thread::sleep(Duration::from_micros(1));
        time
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
        match u32::from(call.head.kind) {
            RECORD_CALL => gaps
                .push(Nanos(call.start) - std::mem::replace(&mut returned, Nanos(call.head.time))),
            RECORD_WAIT => _ = speed.slowdown(read::<records::Wait>(bytes).sample),
            _ => {}
        }
    });
    let both = traced.zip(median(gaps));
    Ok(both.map(|(traced, outside)| RecorderCost { inside: traced - untraced - outside, outside }))
}

/// Times a stretch of ordinary code on a CPU that it has just come to, and once it is warm.
pub fn warm_up() -> Option<WarmUp> {
    let allowed = sched_getaffinity(None).ok()?;
    let cpus = (0..CpuSet::MAX_CPU).filter(move |&cpu| allowed.is_set(cpu));
    let round = |(round, cpu)| {
        run_on(cpu);
        thread::sleep(WarmUp::SLEEP.into());
        let [cold, .., warm] = [0, 1, 2, 3].map(|turn| {
            let start = now();
            black_box(ordinary_work(black_box(round * 4 + turn)));
            now() - start
        });
        (cold, warm)
    };
    let rounds = move || (0..SLEEPS).zip(cpus.take(2).cycle()).map(round).unzip();
    let (cold, warm) = thread::spawn(rounds).join().ok()?;
    Some(WarmUp { warm: median(warm)?, cold: median(cold)? })
}

/// Moves the calling thread, unless that is refused.
fn run_on(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu.min(CpuSet::MAX_CPU - 1));
    _ = sched_setaffinity(None, &only);
}

/// What programs do between calls: allocate, format, look up and compare, on data that changes.
fn ordinary_work(seed: u64) -> usize {
    let number = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
    let call = Call::new(Sys::Openat).with(Field::Offset, number as i64);
    let call = call.with_text(Text::Path, format!("/{number:x}/{:.2}", number as f64).as_str());
    let text = format!("{call:?}");
    let words = text.split(|letter: char| !letter.is_alphanumeric());
    BTreeMap::from_iter(words.map(|word| (word.to_uppercase(), word.parse::<u64>().ok()))).len()
}
