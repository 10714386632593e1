//! Threads: their births and ends, their waits, and calls that hang.

use crate::recording::{Trace, add_program, file_totals};
use iotape_model::{Event, EventKind, Field, Nanos, Outcome, Sys, Tid, Wait};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(threads_that_preempt_each_other_lose_no_call_and_no_child, Bpf, Program("cc")),
        case!(a_thread_that_runs_execve_takes_over_its_leader_s_id, Bpf, Program("cc")),
        case!(a_wait_names_its_waker_and_a_long_call_is_reported_meanwhile, Bpf, Program("cc")),
        case!(children_in_a_pid_namespace_have_the_recorder_s_ids, Bpf, Program("unshare")),
        case!(the_recorder_works_inside_a_pid_namespace, Bpf, Program("unshare")),
    ]
}

fn children(trace: &Trace) -> Vec<Tid> {
    trace.pick(|kind| if let EventKind::Spawn { child, .. } = kind { Some(*child) } else { None })
}

fn threads_that_preempt_each_other_lose_no_call_and_no_child() {
    let scratch = Scratch::new();
    add_program(&scratch, "crowded_cpu");
    scratch.write("file", "123456");
    for (mode, rounds) in [("reads", 1500), ("children", 20)] {
        let trace = Trace::record(&scratch, &["--", "./crowded_cpu", mode, &rounds.to_string()]);
        let mut counts = [0; 6];
        for read in trace.calls_of(Sys::Pread64) {
            if let Some(asked @ 1..=6) = read.get(Field::Count) {
                assert_eq!(read.outcome, Outcome::Returned(asked));
                counts[asked as usize - 1] += 1;
            }
        }
        assert_eq!(counts, [rounds; 6], "{mode}");
    }
}

fn a_thread_that_runs_execve_takes_over_its_leader_s_id() {
    let trace = Trace::of_workload(&Scratch::new(), "exec_in_thread");
    let (leader, former) = (trace.events[0].tid, children(&trace)[0]);
    let taken = trace
        .events
        .iter()
        .position(|event| event.kind == EventKind::Superseded { former })
        .unwrap();
    // A file's extents belong to no thread.
    let later =
        trace.events[taken..].iter().filter(|event| !matches!(event.kind, EventKind::Extent(_)));
    let later = Vec::from_iter(later);
    assert!(later.iter().all(|event| event.tid == leader), "{later:#?}");
    assert_eq!(trace.naming(Sys::Execve, "/bin/true").outcome, Outcome::Returned(0));
    assert_eq!(later.last().unwrap().kind, EventKind::Exit { status: Some(0) });
}

fn a_wait_names_its_waker_and_a_long_call_is_reported_meanwhile() {
    let trace = Trace::of_workload(&Scratch::new(), "wake");
    let (parent, child) = (trace.events[0].tid, children(&trace)[0]);
    let longest_sleep = |tid| {
        let wait = |event: &Event| match event.kind {
            EventKind::Wait(wait) if event.tid == tid && !wait.uninterruptible => Some(wait),
            _ => None,
        };
        trace
            .events
            .iter()
            .filter_map(wait)
            .max_by_key(|wait: &Wait| wait.duration - wait.runnable)
            .unwrap()
    };
    assert_eq!(longest_sleep(parent).waker, Some(child));
    assert_eq!(longest_sleep(child).waker, None);
    assert!(longest_sleep(child).duration > Nanos::SECOND);
    assert!(trace.header.layers.waits && trace.header.cost.is_some());

    let reads = trace.pick(|kind| match kind {
        EventKind::Pending(call) | EventKind::Call(call) if call.get(Field::Count) == Some(77) => {
            Some(call.outcome)
        }
        _ => None,
    });
    let (last, meanwhile) = reads.split_last().unwrap();
    assert_eq!(*last, Outcome::Returned(7));
    assert!(!meanwhile.is_empty() && meanwhile.iter().all(|&outcome| outcome == Outcome::Unknown));
}

/// Each child is named by the call that made it.
fn assert_ids_agree(trace: &Trace) {
    let made =
        trace.calls().into_iter().filter(|call| call.action() == iotape_model::Action::Clone);
    let mut made: Vec<Tid> = made.map(|call| Tid(call.outcome.value().unwrap() as u32)).collect();
    let mut children = children(trace);
    made.sort();
    children.sort();
    assert!(!made.is_empty());
    assert_eq!(made, children);
}

fn children_in_a_pid_namespace_have_the_recorder_s_ids() {
    let scratch = Scratch::new();
    let trace = Trace::record(
        &scratch,
        &["--", "unshare", "-pf", "sh", "-c", "(echo one > f); (echo two >> f); :"],
    );
    assert_ids_agree(&trace);
    assert_eq!(file_totals(&scratch, "f"), [0, 2, 0, 8]);
}

fn the_recorder_works_inside_a_pid_namespace() {
    let scratch = Scratch::new();
    scratch.shell("unshare -pf --mount-proc $IOTAPE record -o t.iot --backend bpf -- sh -c '(echo one > f); :'").ok();
    let trace = Trace::read(&scratch.join("t.iot"));
    assert_ids_agree(&trace);
    assert!(trace.events.iter().all(|event| event.tid.0 < 20));
    assert_eq!(file_totals(&scratch, "f"), [0, 1, 0, 4]);
}
