//! The README's first command. What follows the recording depends on the kernel too.

use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![case!(a_program_is_profiled_explained_and_replayed_with_its_faults, Root, Bpf)]
}

fn a_program_is_profiled_explained_and_replayed_with_its_faults() {
    let scratch = Scratch::new();
    let job = ["dd", "if=/dev/zero", "of=data", "bs=5000", "count=3", "conv=fsync"];
    scratch.iotape(["profile", "-o", "t", "--replay-on", ".", "--"]).args(job).ok();
    let explained = scratch.iotape(["explain", "t.iot", "--json"]).ok().json();
    let calls = explained["calls"].as_array().unwrap();
    assert!(calls.iter().any(|call| call["name"] == "fsync"), "{explained:#}");
    // A replay of its own has made no recording, so it knows nothing of the machine beforehand.
    let report = scratch.iotape(["replay", "t.iot", "--root", "root", "--json"]).ok().json();
    assert!(report["mismatches"] == 0 && report["faults"].as_u64() > Some(0), "{report:#}");
    assert!(report["bytes_written"].as_u64() >= Some(15_000), "{report:#}");
}
