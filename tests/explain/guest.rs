//! The causes that need cgroups, swap or a setting, and what `profile` records with no flags.

use crate::stage::{Explained, items, scratch_with_programs};
use iotape_testkit::{Case, Need, checkout, iotape_path};
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    let name = "explain::profile_names_the_queue_a_cgroups_limit_reclaim_and_dirty_throttling";
    vec![Case::new(name, &[Need::Qemu, Need::Program("cc")], settings)]
}

fn settings() {
    let scratch = scratch_with_programs();
    let guest = scratch.run(checkout("tools/guest")).args([
        "--kernel",
        "6.12",
        "--timeout",
        "1200",
        "--",
        "sh",
    ]);
    guest
        .arg(checkout("tests/explain/guest.sh"))
        .arg(iotape_path())
        .timeout(Duration::from_secs(1800))
        .ok();
    let of = |file: &str, kind: &str| {
        Explained::of(&scratch, "t.iot", &["--path", &format!("*/{file}-{kind}")])
    };
    for (file, call, cause) in [
        ("queue", "pread64", "queue"),
        ("limit", "pread64", "cgroup-limit"),
        ("reclaim", "pwrite64", "reclaim"),
        ("dirty", "pwrite64", "dirty-throttling"),
    ] {
        of(file, "planted").planted(call, cause);
        // A twin's request passes through the queue as well, if quickly.
        of(file, "twin").has_no_culprit(if cause == "queue" {
            &[]
        } else {
            std::slice::from_ref(&cause)
        });
    }
    of("queue", "twin").planted("pread64", "device");
    let queued = of("queue", "planted");
    let competitor = &items(&queued.calls()[0]["competitors"])[0];
    assert_eq!([&competitor["process"], &competitor["cgroup"]], ["backup", "/nightly.service"]);

    let sentence = Explained::of(&scratch, "t.iot", &[]).0["summary"].as_str().unwrap().to_owned();
    let profile = std::fs::read_to_string(scratch.join("profile.txt")).unwrap();
    assert!(profile.lines().any(|line| line == sentence), "{sentence}\n{profile}");
    scratch.iotape(["convert", "t.iot", "--anonymize", "-o", "anonymous.iot"]).ok();
    let printed = |trace| scratch.iotape(["print", trace]).ok().stdout;
    assert!(printed("t.iot").contains("nightly") && !printed("anonymous.iot").contains("nightly"));
}
