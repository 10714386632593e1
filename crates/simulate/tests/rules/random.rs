//! Random threads that work, write, sleep and wake each other.

use crate::millis;
use crate::tape::Tape;
use iotape_model::{Call, Field, Nanos, Sys};
use iotape_simulate::{Cpus, simulate, simulate_reading};
use iotape_workload::{Assumption, FileOp, Node, NodeKind, Op, Timing};

const THREADS: u32 = 4;

/// A recording, and the time of its end.
fn recording(random: &mut fastrand::Rng, events: usize) -> (Tape, u64) {
    let (mut tape, mut free_at) = (Tape::new(THREADS), [0; THREADS as usize + 1]);
    for _ in 0..events {
        let tid = (1..=THREADS).min_by_key(|&tid| free_at[tid as usize]).unwrap();
        let from = free_at[tid as usize] + random.u64(1..4);
        let (to, object) = (from + random.u64(1..20), random.u64(..2));
        let write = Call::new(Sys::Pwrite64).with(Field::Fd, 3).with(Field::Count, 10);
        match random.u8(..8) {
            0 => tape.sync(tid, from, to),
            1 => {
                tape.call(tid, from, to, write.with(Field::Offset, random.i64(0..50)).returning(10))
            }
            2..6 => tape.sleep(tid, from, to, object, None),
            _ => tape.sleep(
                tid,
                from,
                to,
                object,
                Some(random.u32(1..=THREADS)).filter(|&by| by != tid),
            ),
        };
        free_at[tid as usize] = to;
    }
    let end = free_at.into_iter().max().unwrap() + 1;
    (1..=THREADS).rev().for_each(|tid| _ = tape.exit(tid, end));
    (tape, end)
}

#[test]
fn no_storage_and_no_timing_makes_threads_wait_in_a_circle() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The longer ones fill several chunks of the spool.
        let (mut tape, end) = recording(&mut random, if seed % 50 == 0 { 20_000 } else { 200 });
        let graph = tape.graph(&[]);
        let traced: u64 = graph.summary.replayed.iter().map(|(count, _)| count).sum();
        for timing in [Timing::Diff, Timing::Exact, Timing::Asap] {
            let (cpus, mut made) = (Cpus::Count(random.u32(1..4).try_into().unwrap()), 0);
            let took = simulate(&graph, timing, cpus, |node, _| {
                made += u64::from(node.kind.is_traced());
                Nanos(random.u64(..1 << 26) >> random.u32(..26))
            });
            let took = took.unwrap_or_else(|error| panic!("seed {seed}, {timing:?}: {error}"));
            assert_eq!(made, traced, "seed {seed}");
            assert!(timing != Timing::Exact || took >= millis(end), "seed {seed}");
        }
    }
}

/// A recording of threads that share a log, read its end, and talk to the main thread.
fn busy_recording(random: &mut fastrand::Rng, events: usize) -> Tape {
    let (mut tape, mut free_at, mut size) = (Tape::new(THREADS), [0; THREADS as usize + 1], 0);
    let has_messages = random.bool();
    for now in (1..=events as u64).map(|event| 3 * event) {
        let tid = random.u32(1..=THREADS);
        let (from, other) = (random.u64(free_at[tid as usize]..now), random.u32(1..=THREADS));
        let read = Call::new(Sys::Pread64).with(Field::Fd, 3).with(Field::Count, 30);
        match random.u8(..12) {
            0..3 => tape.sync(tid, from.max(now - 2), now),
            3..6 => {
                size += 10;
                tape.append(tid, now)
            }
            6 => {
                let offset = size - random.i64(0..50).min(size);
                tape.call(
                    tid,
                    now,
                    now,
                    read.with(Field::Offset, offset).returning((size - offset).min(30)),
                )
            }
            7..10 if other != tid => tape.futex(tid, from, now, random.u64(..3), other),
            10.. if has_messages && tid > 1 => {
                let end = 2 * u64::from(tid);
                free_at[1] = now;
                tape.send(1, now, end)
                    .receive(tid, now, end + 1)
                    .send(tid, now, end + 1)
                    .receive(1, now, end)
            }
            _ => tape.nap(tid, from, now),
        };
        free_at[tid as usize] = now;
    }
    (1..=THREADS).rev().for_each(|tid| _ = tape.exit(tid, 3 * events as u64 + 1));
    tape
}

#[test]
fn every_reading_makes_each_call_once_and_lets_each_read_get_its_bytes() {
    let mut found = std::collections::BTreeSet::new();
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut tape = busy_recording(&mut random, if seed % 21 == 3 { 6000 } else { 600 });
        let graph = match Assumption::ALL.get(seed as usize % 5) {
            Some(&(_, assumption)) => tape.graph_assuming(assumption),
            None => tape.graph(&[]),
        };
        let (inference, traced) =
            (graph.infer(&[]).unwrap(), graph.summary.replayed.iter().map(|it| it.0).sum());
        found.extend(inference.found);
        for reading in inference.others.iter().chain([&inference.likely]) {
            let (mut made, mut size) = (std::collections::BTreeSet::new(), 0);
            let mut storage = |node: &Node, _| {
                if let NodeKind::Call { call } = node.kind
                    && call.traced
                {
                    assert!(made.insert(node.serial), "seed {seed}");
                    match call.op {
                        Op::File { op: FileOp::Write { .. }, .. } => size += 10,
                        Op::File { op: FileOp::Read { transfer }, .. } => {
                            let got = (size - transfer.offset.unwrap()).min(30);
                            assert_eq!(Some(got), call.recorded.value(), "seed {seed}");
                        }
                        _ => {}
                    }
                }
                Nanos(random.u64(..1 << 26) >> random.u32(..26))
            };
            let result = simulate_reading(
                &graph,
                reading,
                1.0,
                Cpus::Count(2.try_into().unwrap()),
                &mut storage,
            );
            let result = result.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert_eq!(made.len() as u64 + result.shared_syncs, traced, "seed {seed}");
        }
    }
    assert_eq!(Vec::from_iter(found), ["event-loop", "group-commit", "lock", "pool"]);
}
