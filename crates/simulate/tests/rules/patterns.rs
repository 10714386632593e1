//! What each pattern of the adaptive order is worth. Times are in milliseconds.

use crate::committers::{self, Commits, EACH, THREADS};
use crate::millis;
use crate::tape::{MAIN, OTHER, Tape};
use iotape_model::{Call, Field, Nanos, Sys};
use iotape_simulate::{Cpus, Simulated, bounds, headroom, keeps_up, simulate_reading};
use iotape_workload::{Assumption, CallClass, Graph, Node, Reading};
use std::num::NonZeroU32;

const CPUS: Cpus = Cpus::Count(NonZeroU32::MAX);

/// Storage on which only syncs take time.
fn disk(latency: u64) -> impl FnMut(&Node, Nanos) -> Nanos {
    move |node, _| millis(if node.class() == Some(CallClass::Sync) { latency } else { 0 })
}

fn run(graph: &Graph, reading: &Reading, latency: u64) -> Simulated {
    simulate_reading(graph, reading, 1.0, CPUS, &mut disk(latency)).unwrap()
}

/// The time with all patterns, and without one that must have been found.
fn with_and_without(pattern: &str, graph: &Graph, latency: u64) -> [u64; 2] {
    let found = graph.infer(&[]).unwrap().found;
    assert!(found.contains(&pattern), "{pattern} is not among {found:?}");
    [&[][..], &[pattern]].map(|off| {
        run(graph, &graph.infer(off).unwrap().likely, latency).time.0 / Nanos::MILLISECOND.0
    })
}

/// How far a prediction is from the truth, in percent.
fn error(
    commits: Commits,
    pause: u64,
    [from, onto]: [u64; 2],
    reading: fn(&Graph) -> Reading,
) -> u64 {
    let graph = committers::run(commits, pause, from).0.graph(&[]);
    let (truth, time) =
        (committers::run(commits, pause, onto).1, run(&graph, &reading(&graph), onto).time);
    time.0.abs_diff(millis(truth).0) * 100 / millis(truth).0
}

fn adaptive(graph: &Graph) -> Reading {
    graph.infer(&[]).unwrap().likely
}

fn recorded(_: &Graph) -> Reading {
    Reading::default()
}

#[test]
fn commits_form_the_groups_that_they_would_on_slower_and_on_faster_storage() {
    let [slower, recorded] =
        [adaptive, recorded].map(|order| error(Commits::InGroups, 30, [4, 60], order));
    assert!(slower <= 3 && recorded >= 20, "{slower}% and {recorded}%");
    assert!(error(Commits::InGroups, 30, [60, 4], adaptive) <= 3);
}

#[test]
fn each_commit_is_served_once_and_each_recorded_sync_is_made_or_shared() {
    let graph = committers::run(Commits::InGroups, 30, 4).0.graph(&[]);
    let (recorded, mut made) = (graph.summary.replayed[Sys::Fsync as usize].0, [0; 2]);
    let mut storage = |node: &Node, now| {
        made[usize::from(node.kind.is_traced())] +=
            u64::from(node.class() == Some(CallClass::Sync));
        disk(60)(node, now)
    };
    let result = simulate_reading(&graph, &adaptive(&graph), 1.0, CPUS, &mut storage).unwrap();
    assert_eq!(made, [result.added_syncs, recorded - result.shared_syncs]);
    assert!(result.shared_syncs > recorded / 2);
}

#[test]
fn syncs_under_a_mutex_are_never_shared() {
    let graph = committers::run(Commits::InTurn, 30, 4).0.graph(&[]);
    let inference = graph.infer(&[]).unwrap();
    assert_eq!((inference.found, inference.others.len()), (vec!["lock"], 0));
    assert_eq!(run(&graph, &inference.likely, 60).shared_syncs, 0);
    for latencies in [[4, 60], [60, 2]] {
        assert!(error(Commits::InTurn, 30, latencies, adaptive) <= 2, "{latencies:?}");
    }
}

#[test]
fn a_writer_thread_takes_larger_batches_on_slower_storage() {
    let [adaptive, recorded] =
        [adaptive, recorded].map(|order| error(Commits::ByWriter, 30, [4, 60], order));
    assert!(adaptive <= 15 && recorded >= 50, "{adaptive}% and {recorded}%");
}

#[test]
fn commits_that_never_met_leave_both_ways_in_the_range_until_one_is_assumed() {
    let [groups, turns] =
        [Commits::InGroups, Commits::InTurn].map(|it| committers::run(it, 30, 60).1);
    let mut tape = Tape::new(THREADS + 1);
    for (round, tid) in
        (0..EACH).flat_map(|round| (OTHER..=THREADS + 1).map(move |tid| (round, tid)))
    {
        let (from, to) = (round * 16 + u64::from(tid), (round + 1) * 16 + u64::from(tid));
        tape.nap(tid, from, to).append(tid, to).sync(tid, to, to);
    }
    let graph = tape.graph(&[]);
    let inference = graph.infer(&[]).unwrap();
    let (time, bounds) = (
        run(&graph, &inference.likely, 60).time,
        bounds(&graph, &inference, CPUS, || disk(60)).unwrap(),
    );
    let range = time.seconds() * bounds.low..time.seconds() * bounds.high * 1.01;
    assert!(
        [groups, turns].iter().all(|&truth| range.contains(&millis(truth).seconds())),
        "{range:?}"
    );
    assert_eq!(inference.open_file.as_deref(), Some(&b"/f"[..]));

    for (assumption, truth) in [(Assumption::GroupCommit, groups), (Assumption::Lock, turns)] {
        let graph = tape.graph_assuming(assumption);
        let inference = graph.infer(&[]).unwrap();
        let time = run(&graph, &inference.likely, 60).time;
        assert!(
            inference.others.is_empty() && time.0.abs_diff(millis(truth).0) < time.0 / 20,
            "{time}"
        );
    }
}

/// A job at `at`, whose sync takes 2.
fn job(tape: &mut Tape, tid: u32, at: u64) {
    let write = Call::new(Sys::Pwrite64).with(Field::Fd, 3).with(Field::Count, 10);
    let offset = (at * 10 + u64::from(tid)) as i64 * 10;
    tape.call(tid, at, at, write.with(Field::Offset, offset).returning(10)).sync(tid, at, at + 2);
}

#[test]
fn a_pool_spreads_the_jobs_that_one_worker_took_while_the_others_had_no_cpu() {
    let mut tape = Tape::new(5);
    (0..180).step_by(2).for_each(|at| job(&mut tape, OTHER, at));
    for (tid, from) in (3..=5).flat_map(|tid| (0..180).step_by(18).map(move |from| (tid, from))) {
        tape.sleep(tid, from, from + 16, 0, None).amend(|wait| wait.runnable = wait.duration);
        job(&mut tape, tid, from + 16);
    }
    (OTHER..=5).for_each(|tid| _ = tape.exit(tid, 180));
    assert_eq!(with_and_without("pool", &tape.graph(&[]), 10), [120 / 4 * 10, 90 * 10]);
}

#[test]
fn one_long_job_is_not_spread_over_workers_that_were_idle() {
    let mut tape = Tape::new(5);
    (0..200).step_by(2).for_each(|at| job(&mut tape, OTHER, at));
    (3..=5).for_each(|tid| _ = tape.futex(tid, 0, 200, 1, MAIN).exit(tid, 200));
    tape.futex(MAIN, 0, 200, 2, OTHER).exit(OTHER, 200);
    let graph = tape.graph(&[]);
    assert_eq!(run(&graph, &adaptive(&graph), 10).time, millis(100 * 10));
}

#[test]
fn a_mutex_is_not_handed_on_in_the_recorded_order() {
    // Each computes for 1 under the mutex, as under Python's GIL. Only one at a time has calls that
    // wait on the target, and in the recorded order the others would wait for it.
    let mut tape = Tape::new(5);
    for turn in 1..=80u64 {
        let [tid, last] = [turn, turn + 3].map(|turn| OTHER + (turn % 4) as u32);
        if turn > 1 {
            tape.futex(tid, turn.saturating_sub(4), turn - 1, 1, last);
        }
        tape.append(tid, turn).sync(tid, turn, turn);
    }
    let graph = tape.graph_assuming(Assumption::Independent);
    let time = |off: &[&str]| {
        let is_slow = |node: &Node| {
            node.start.0.saturating_sub(1) / millis(20).0 == node.start.0 / millis(1).0 % 4
        };
        let storage = &mut |node: &Node, now| disk(if is_slow(node) { 100 } else { 0 })(node, now);
        simulate_reading(&graph, &graph.infer(off).unwrap().likely, 1.0, CPUS, storage)
            .unwrap()
            .time
    };
    assert_eq!(time(&["pool"]), millis(5 * 100 + 20));
    assert!(time(&["pool", "lock"]) > millis(15 * 100));
}

#[test]
fn an_event_loop_answers_whichever_connection_is_ready() {
    // In the recording the loop serves each connection in turn. Their slow syncs come at other times.
    let (mut tape, peers) = (Tape::new(3), [OTHER, 3]);
    for (round, tid) in (0..40).flat_map(|round| peers.map(|tid| (round, tid))) {
        let (at, connection) = (round * 4, 2 * u64::from(tid));
        if round > 0 {
            tape.receive(MAIN, at, connection);
        }
        tape.send(MAIN, at, connection).poll(tid, at.saturating_sub(1), at, Some(MAIN));
        tape.receive(tid, at, connection + 1).append(tid, at);
        if (round / 20 + u64::from(tid)) % 2 == 0 {
            tape.sync(tid, at, at + 3);
        } else {
            tape.sleep(tid, at, at + 3, 0, None).amend(|wait| wait.runnable = wait.duration);
        }
        tape.send(tid, at + 3, connection + 1);
        if tid == OTHER {
            tape.sleep(MAIN, at, at + 3, 0, None).amend(|wait| wait.runnable = wait.duration);
        }
    }
    let [with, without] =
        with_and_without("event-loop", &tape.graph_assuming(Assumption::Independent), 50);
    assert!(with <= 20 * 50 + 100 && without >= 39 * 50, "{with} and {without}");
}

/// Each of `threads` gets a request every 100, and syncs for 1 before it replies.
fn server(threads: u32) -> Graph {
    let mut tape = Tape::new(threads);
    for (round, tid) in (0..100).flat_map(|round| (MAIN..=threads).map(move |tid| (round, tid))) {
        let (at, connection) = (round * 100 + 10 * u64::from(tid), 2 * u64::from(tid));
        tape.poll(tid, at.saturating_sub(99), at, None).receive(tid, at, connection);
        tape.append(tid, at).sync(tid, at, at + 1).send(tid, at + 1, connection);
    }
    tape.graph_assuming(Assumption::Lock)
}

#[test]
fn a_server_keeps_up_until_its_syncs_fill_the_time_between_requests() {
    let graph = server(4);
    let reading = adaptive(&graph);
    let verdict = |latency| {
        let service = run(&graph, &reading, latency).service.unwrap();
        let headroom = headroom(&graph, &reading, &service, 1.0, CPUS, &mut disk(latency)).unwrap();
        let median = service.responses.quantile(0.5).0 / Nanos::MILLISECOND.0;
        (keeps_up(&reading.clients.unwrap(), &service, 1.0), (headroom * 10.0).round(), median)
    };
    assert_eq!(verdict(5), (true, 50.0, 5));
    let (keeps_up, headroom, median) = verdict(50);
    assert_eq!((keeps_up, headroom), (false, 5.0));
    assert!(median > 4000, "the backlog is part of the response time: {median}");
}

#[test]
fn an_event_loop_serves_all_waiting_requests_with_one_sync() {
    // A pair of requests comes every 10, from one of eight pairs of connections.
    let mut tape = Tape::new(1);
    for round in 1..=200u64 {
        let (at, pair) = (round * 10, [2, 4].map(|first| first + round % 8 * 4));
        tape.poll(MAIN, at - 9, at, None).receive(MAIN, at, pair[0]).receive(MAIN, at, pair[1]);
        tape.append(MAIN, at).sync(MAIN, at, at + 1).send(MAIN, at + 1, pair[0]).send(
            MAIN,
            at + 1,
            pair[1],
        );
    }
    let graph = tape.graph(&[]);
    let keeps_up = |latency, off: &[&str]| {
        let reading = graph.infer(off).unwrap().likely;
        keeps_up(&reading.clients.unwrap(), &run(&graph, &reading, latency).service.unwrap(), 1.0)
    };
    assert_eq!(
        [keeps_up(40, &[]), keeps_up(40, &["group-commit"]), keeps_up(100, &[])],
        [true, false, false]
    );
}

/// A parent keeps two of 40 children running. In the recording each takes 10 ms, and every other
/// one also makes a sync that takes no time.
fn children(is_chosen: bool) -> Graph {
    let mut tape = Tape::new(1);
    for (child, start) in (OTHER..OTHER + 42).zip((0..).step_by(5)) {
        if let Some(ended) = Some(child - 2).filter(|&ended| ended >= OTHER) {
            tape.reap(if is_chosen { ended.into() } else { -1 }, ended, start - 5, start);
        }
        if child < OTHER + 40 {
            tape.fork(child, start).nap(child, start, start + 9);
            if child % 2 == 0 {
                tape.sync(child, start + 9, start + 9);
            }
            tape.exit(child, start + 10);
        }
    }
    tape.exit(MAIN, 205).graph(&[])
}

#[test]
fn a_parent_starts_its_next_child_when_any_has_ended() {
    // The children take 20 times 110 ms and 20 times 10 ms, in two places.
    let [shared, in_order] = with_and_without("pool", &children(false), 100);
    assert!((1200..1270).contains(&shared) && in_order >= 2200, "{shared} and {in_order} ms");
    assert_eq!(children(true).infer(&[]).unwrap().found, [""; 0]);
}
