//! The tracer's delay, which each call states so that a replay can leave it out.

use crate::tape::{Tape, compile, record};
use iotape_model::{EventKind, Field, Nanos, Sys};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![case!(
        work_and_sleep_are_the_threads_own_and_stops_are_not,
        Program("cc"),
        File("/proc/self/schedstat")
    )]
}

fn work_and_sleep_are_the_threads_own_and_stops_are_not() {
    let scratch = Scratch::new();
    record(&scratch).arg(compile(&scratch, "own_time", &[])).ok();
    // By what came before it: each gap's length, its own time, and the CPU time with the call's.
    let (mut gaps, mut last) = ([const { Vec::new() }; 3], Nanos::ZERO);
    for event in Tape::read(&scratch).events {
        let EventKind::Call(call) = &event.kind else { continue };
        let gap = (event.start() - std::mem::replace(&mut last, event.time)).0;
        if call.sys == Sys::Lseek {
            let [offset, delay, cpu] = [Field::Offset, Field::DelayBefore, Field::CpuTime]
                .map(|it| call.unsigned(it).unwrap());
            gaps[offset as usize].push((gap, gap - delay, cpu));
        }
    }
    let mostly_delay = gaps[0].iter().filter(|(gap, own, _)| own < &(gap / 4)).count();
    assert!(gaps[0].len() == 500 && mostly_delay > 250, "{:?}", gaps[0]);
    let ((_, work, working), (_, sleep, sleeping)) = (gaps[1][0], gaps[2][0]);
    assert!(work > 29_000_000 && working > 29_000_000, "{:?}", gaps[1]);
    assert!(sleep > 90_000_000 && sleeping < sleep / 2, "{:?}", gaps[2]);

    let replay = ["replay", "t.iot", "--root", "root", "--json"];
    let report = scratch.iotape(replay).ok().json();
    let seconds = |key: &str| report[key].as_f64().unwrap();
    assert!(seconds("predicted_s") > 0.119, "{report:#}");
    assert!((0.119..seconds("original_s")).contains(&seconds("untraced_s")), "{report:#}");
}
