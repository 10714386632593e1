//! The kernel's rings, which grow with the load.

use crate::recording::{Background, Trace, eventually};
use iotape_model::{Field, Sys, Text};
use iotape_testkit::{Case, Scratch, case};
use std::io::Write;

pub fn cases() -> Vec<Case> {
    vec![case!(a_busy_target_gets_larger_rings_and_loses_nothing_to_the_change, Bpf)]
}

/// The whole MiB of each ring of a MiB or more that the recorder has mapped.
fn ring_sizes(recorder: &Background) -> Vec<u64> {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", recorder.0.id())).unwrap();
    let mib = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some((u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?) >> 20)
    };
    maps.lines()
        .filter(|line| line.ends_with("bpf-map"))
        .filter_map(mib)
        .filter(|&mib| mib > 0)
        .collect()
}

fn a_busy_target_gets_larger_rings_and_loses_nothing_to_the_change() {
    const OPENS: usize = 5000;
    let scratch = Scratch::new();
    scratch.write("f", "");
    // While the recorder is stopped, the first of these fills the ring far enough on any machine.
    let script =
        ": > started; read line; cat $0; : > filled; read line; cat $0 & cat $0; wait; read line";
    let mut recorder =
        Background::recorder(&scratch, &["--", "sh", "-c", script, &"f ".repeat(OPENS)]);
    let go_on = |recorder: &mut Background| writeln!(recorder.0.stdin.as_mut().unwrap()).unwrap();
    eventually(|| scratch.join("started").exists());
    assert_eq!(ring_sizes(&recorder), [16]);

    recorder.signal(rustix::process::Signal::STOP);
    go_on(&mut recorder);
    eventually(|| scratch.join("filled").exists());
    recorder.signal(rustix::process::Signal::CONT);
    go_on(&mut recorder);
    eventually(|| matches!(ring_sizes(&recorder).iter().sum(), 64 | 32));
    go_on(&mut recorder);
    assert_eq!(recorder.status(), Some(0));

    let trace = Trace::read(&scratch.join("t.iot"));
    let opens = trace.calls_of(Sys::Openat).into_iter();
    let whole = opens.filter(|open| {
        open.text(Text::Path) == Some(&"f".into()) && open.get(Field::Inode).is_some()
    });
    assert_eq!(whole.count(), 3 * OPENS);
}
