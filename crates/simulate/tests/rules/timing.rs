//! What each timing keeps, and which sleeps each rule ends. Times are in milliseconds.

use crate::millis;
use crate::tape::{MAIN, OTHER, Tape};
use iotape_model::{Nanos, RecorderCost};
use iotape_simulate::{Cpus, recorded, simulate};
use iotape_workload::{Graph, Timing};

fn cpus(count: u32) -> Cpus {
    Cpus::Count(count.try_into().unwrap())
}

/// The run time on storage that takes no time.
fn instant(graph: &Graph, timing: Timing, cpus: Cpus) -> Nanos {
    simulate(graph, timing, cpus, |_, _| Nanos::ZERO).unwrap()
}

/// The run time on such storage with all rules, and without one of them.
fn with_and_without(rule: &str, tape: &mut Tape) -> [Nanos; 2] {
    [&[][..], &[rule]].map(|off| instant(&tape.graph(off), Timing::Diff, cpus(2)))
}

#[test]
fn one_graph_runs_in_each_timing() {
    let mut tape = Tape::new(1);
    tape.sync(MAIN, 10, 110).sleep(MAIN, 120, 150, 7, None).sync(MAIN, 150, 250);
    let graph = tape.exit(MAIN, 255).graph(&[]);
    let times =
        [Timing::Diff, Timing::Exact, Timing::Asap].map(|timing| instant(&graph, timing, cpus(1)));
    assert_eq!(times, [55, 255, 0].map(millis));
    assert_eq!(simulate(&graph, Timing::Diff, cpus(1), recorded).unwrap(), millis(255));
    assert_eq!(simulate(&graph, Timing::Asap, cpus(1), recorded).unwrap(), millis(200));
}

#[test]
fn threads_share_the_cpus() {
    let mut tape = Tape::new(3);
    let graph = tape.sync(3, 100, 100).sync(OTHER, 200, 200).sync(MAIN, 400, 400).graph(&[]);
    assert_eq!(
        [1, 2, 3].map(|count| instant(&graph, Timing::Diff, cpus(count))),
        [700, 450, 400].map(millis)
    );
}

#[test]
fn the_run_queue_and_the_recorder_are_no_part_of_think_time() {
    let mut tape = Tape::new(1);
    tape.header.cost = Some(RecorderCost { inside: Nanos::ZERO, outside: Nanos(250_000) });
    tape.sleep(MAIN, 10, 40, 7, None).amend(|wait| wait.runnable = wait.duration);
    let graph = tape.sync(MAIN, 50, 60).graph(&[]);
    // The start, the open, the wait and the sync have each cost the recorder 250 µs.
    assert_eq!(instant(&graph, Timing::Diff, cpus(1)), millis(19));
    assert_eq!(instant(&graph, Timing::Diff, Cpus::AsRecorded), millis(50));
}

#[test]
fn a_wake_up_that_is_reported_late_is_given_where_it_was_in_the_think_time() {
    let mut tape = Tape::new(2);
    // It is woken at 30, and runs only at 200, when the waker has made another call.
    tape.sync(MAIN, 10, 20).sync(MAIN, 100, 110).exit(MAIN, 120);
    tape.sleep(OTHER, 0, 200, 8, Some(MAIN)).amend(|wait| wait.runnable = millis(170));
    let graph = tape.exit(OTHER, 700).graph(&[]);
    assert_eq!(instant(&graph, Timing::Diff, cpus(2)), millis(10 + 10 + 500));
    assert_eq!(simulate(&graph, Timing::Diff, Cpus::AsRecorded, recorded).unwrap(), millis(700));
}

#[test]
fn timeouts_end_with_a_wake_up_on_the_same_thing() {
    let mut tape = Tape::new(2);
    tape.sync(MAIN, 5, 600).timeouts(OTHER, 100, 200).sleep(OTHER, 200, 600, 7, Some(MAIN));
    assert_eq!(
        with_and_without("wake-ups", tape.exit(MAIN, 600).exit(OTHER, 600)),
        [5, 200].map(millis)
    );
}

#[test]
fn a_sleep_is_kept_though_a_wake_up_on_something_else_follows() {
    let mut tape = Tape::new(2);
    tape.sync(OTHER, 0, 310).sleep(MAIN, 0, 300, 7, None).sleep(MAIN, 300, 310, 8, Some(OTHER));
    assert_eq!(
        with_and_without("wake-ups", tape.exit(OTHER, 310).exit(MAIN, 310)),
        [millis(300); 2]
    );
}

/// The other thread times out each 10 until 600, and then wakes the main one, which has waited
/// `since` then.
fn with_ticker(since: u64) -> [Nanos; 2] {
    let mut tape = Tape::new(2);
    tape.sync(MAIN, 0, since).sleep(MAIN, since, 602, 8, Some(OTHER));
    tape.timeouts(OTHER, 10, 600).sleep(OTHER, 603, 610, 7, Some(MAIN));
    with_and_without("timers", tape.sync(MAIN, 602, 609).exit(OTHER, 610).exit(MAIN, 610))
}

#[test]
fn a_timer_does_not_hold_up_a_thread_that_met_its_work_by_chance() {
    assert_eq!(with_ticker(601), [3, 603].map(millis));
}

#[test]
fn a_timer_that_a_thread_waited_for_is_kept() {
    assert_eq!(with_ticker(1), [millis(603); 2]);
}

#[test]
fn polling_ends_with_the_exit_that_it_looked_for() {
    let mut tape = Tape::new(2);
    tape.sync(OTHER, 250, 1850).exit(OTHER, 1850).timeouts(MAIN, 100, 2000).exit(MAIN, 2000);
    // The third sleep sees the exit at 250, and the one that came after the exit stays.
    assert_eq!(with_and_without("polls", &mut tape), [400, 2000].map(millis));
    // On slower storage the polling goes on until the exit.
    let slow = |node: &iotape_workload::Node, _| node.duration + node.duration;
    assert_eq!(
        simulate(&tape.graph(&[]), Timing::Diff, cpus(2), slow).unwrap(),
        millis(250 + 3200 + 100)
    );
}

#[test]
fn polling_ends_when_another_thread_comes_to_join_it() {
    let mut tape = Tape::new(2);
    tape.sync(MAIN, 150, 1950).timeouts(OTHER, 100, 2000).exit(OTHER, 2000);
    tape.sleep(MAIN, 1950, 2000, 8, Some(OTHER)).exit(MAIN, 2000);
    assert_eq!(with_and_without("polls", &mut tape), [200, 2000].map(millis));
}

#[test]
fn sleeps_between_syncs_are_kept_whoever_exits() {
    let mut tape = Tape::new(2);
    for from in (0..310).step_by(31) {
        tape.sync(MAIN, from, from + 1).sleep(MAIN, from + 1, from + 31, 7, None);
    }
    tape.sync(OTHER, 0, 300).exit(OTHER, 300).exit(MAIN, 310);
    assert_eq!(with_and_without("polls", &mut tape), [millis(300); 2]);
}
