//! Other programs on the same device, and on another.

use crate::stage::{Background, Explained, NEEDS, Stage, items};
use iotape_testkit::Case;
use serde_json::Value;

const DISK: &str = "--latency 500 --mib 50";
const APP: &str = "sync disk/data 4096 8";

pub fn cases() -> Vec<Case> {
    let cases: [(&str, fn()); 5] = [
        ("a_direct_neighbour_is_named_in_every_view_and_one_on_another_device_is_not", direct),
        ("writeback_goes_to_the_process_that_dirtied_the_pages", buffered),
        ("pages_from_before_the_recording_go_to_the_process_that_has_the_file_open", early),
        ("the_journal_goes_to_the_process_that_changed_the_metadata", metadata),
        ("a_call_that_has_not_returned_has_its_neighbour", unfinished),
    ];
    cases.map(|(name, test)| Case::new(format!("explain::{name}"), &NEEDS, test)).into()
}

fn competing(stage: &Stage, trace: &str) -> Vec<Value> {
    let stats = stage.scratch.iotape(["stats", trace, "--json"]).ok().json();
    items(&stats["findings"]).iter().filter(|one| one["id"] == "competing-io").cloned().collect()
}

/// The competitors of the calls, none of which may be another than `neighbour`. A wait for the
/// journal can fall in the write as well as in its sync.
#[track_caller]
fn competitors<'a>(explained: &'a Explained, neighbour: &Background) -> Vec<&'a Value> {
    let all: Vec<&Value> =
        explained.calls().iter().flat_map(|call| items(&call["competitors"])).collect();
    assert!(all.iter().any(|one| one["bytes"].as_u64() > Some(0)), "{:#}", explained.0);
    for one in &all {
        assert!(one["process"] == "backup" && one["pid"] == neighbour.0.id(), "{one}");
        assert!(one["cgroup"].as_str().unwrap().starts_with('/'), "{one}");
    }
    all
}

fn direct() {
    let (stage, other) = (Stage::new(DISK), Stage::new(DISK));
    let _elsewhere = other.neighbour("direct-write disk/bulk 1048576 0 4");
    let both =
        format!("--device {} --device {} -- ./app {APP}", stage.disk.device, other.disk.device);
    stage.explain(&both).has_no_culprit(&[]);
    assert_eq!(competing(&stage, "t"), [Value::Null; 0]);

    let neighbour = stage.neighbour("direct-write disk/bulk 1048576 0 4");
    let explained = stage.explain(&both);
    competitors(&explained, &neighbour);
    let findings = competing(&stage, "t");
    assert!(findings.len() == 1 && findings[0]["process"] == "backup", "{findings:#?}");
    drop(neighbour);

    let iotape = |words: &str| stage.scratch.iotape(words.split(' ')).ok().stdout;
    let text = iotape("explain t --path */data");
    let sentence = text.lines().next().unwrap();
    let ending = format!("iB to {}.", stage.disk.name());
    let who = format!("waited behind `backup` (process {}), which wrote ", findings[0]["pid"]);
    assert!(sentence.contains(&who) && sentence.ends_with(&ending), "{text}");
    assert!(iotape("stats t --path */data").lines().any(|line| line == sentence));

    iotape("convert t --anonymize -o anonymous.iot");
    let anonymous = iotape("explain anonymous.iot --json") + &iotape("print anonymous.iot");
    assert!(!anonymous.contains("backup"), "{anonymous}");
    assert_eq!(competing(&stage, "anonymous.iot")[0]["time_s"], findings[0]["time_s"]);
}

fn buffered() {
    for file_system in ["ext4", "xfs"] {
        let stage = Stage::new(&format!("{DISK} --fs {file_system}"));
        // `syncfs` leaves the writing to a kernel worker.
        let neighbour = stage.neighbour("write-behind disk/bulk 4194304 0");
        competitors(&stage.explain_with_block("./app sync disk/data 4096 16"), &neighbour);
        assert_eq!(competing(&stage, "t")[0]["pid"], neighbour.0.id(), "{file_system}");
    }
}

fn early() {
    let stage = Stage::new(DISK);
    stage.run("./app sync disk/data 4096 1");
    let neighbour = stage.neighbour("write-once disk/bulk 134217728 0");
    let explained = stage.explain_with_block("./app write-behind disk/data 4096 1");
    assert_eq!(
        explained.calls()[0]["competitors"][0]["pid"],
        neighbour.0.id(),
        "{:#}",
        explained.0
    );
}

fn metadata() {
    let stage = Stage::new("--latency 500 --mib 10");
    let neighbour = stage.neighbour("create disk/tree 100 0");
    competitors(&stage.explain_with_block("./app sync disk/data 4096 16"), &neighbour);
}

fn unfinished() {
    let stage = Stage::new("--latency 500 --mib 10");
    let neighbour = stage.neighbour("direct-write disk/bulk 1048576 0 4");
    // The disk needs over three seconds for this one write.
    let app = "./app direct-write disk/data 33554432 1";
    let explained =
        stage.explain(&format!("--device {} --duration 2s -- {app}", stage.disk.device));
    let slowest = &explained.calls()[0];
    assert!(slowest["finished"] == false, "{slowest:#}");
    assert_eq!(slowest["competitors"][0]["pid"], neighbour.0.id(), "{slowest:#}");

    stage.scratch.iotape(["convert", "t", "--path", "*/data", "-o", "part.iot"]).ok();
    let excerpt = Explained::of(&stage.scratch, "part.iot", &[]);
    assert_eq!(excerpt.calls()[0]["time_s"], slowest["time_s"]);
}
