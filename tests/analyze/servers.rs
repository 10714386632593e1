//! Findings on traces that are shaped like a server's: many processes, many files, and stalls.

use crate::script::{Script, entry, ids, items, stats};
use iotape_formats::tape::Writer;
use iotape_model::constants::{MAP_PRIVATE, PROT_EXEC, PROT_READ};
use iotape_model::{
    Call, Damage, Event, EventKind, Fault, Field, Header, Nanos, Pid, Sys, Text, Tid,
};
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};

pub fn cases() -> Vec<Case> {
    vec![
        case!(syncs_are_blamed_on_the_processes_that_made_most_of_them),
        case!(files_of_one_pattern_are_one_finding_with_their_names_or_without),
        case!(slow_page_faults_are_a_cold_start_in_code_and_random_access_in_data),
        case!(a_stall_is_charged_to_the_stall),
        case!(many_small_cold_files_are_a_finding_and_their_directory_leads),
    ]
}

fn syncs_are_blamed_on_the_processes_that_made_most_of_them() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/pg/wal");
    (101..105).for_each(|pid| _ = script.call(1, &format!("fork() = {pid}")));
    // The checkpointer fills the segment at first, and syncs it last.
    script.by(100).writes(3, 100, 1);
    for commit in 0..200 {
        script.by(101 + commit % 4).writes(3, 1, 10).call(1000, "fdatasync(3) = 0");
    }
    script.by(100).writes(3, 1, 10).call(1000, "fdatasync(3) = 0").save(&scratch, "t");
    let all = stats(&scratch, &[]);
    let finding = entry(&all["findings"], "id", "sync-every-write");
    assert_eq!([&finding["pid"], &finding["pids"]], [&json!(101), &json!([101, 102, 103, 104])]);
    let text = scratch.iotape(["stats", "t"]).ok().stdout;
    assert!(text.contains("/pg/wal, by 4 processes (101, 102, 103, …)"), "{text}");
}

fn files_of_one_pattern_are_one_finding_with_their_names_or_without() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    for segment in 8..16 {
        script.open(3, &format!("/db/{segment:06}.log"));
        (0..20).for_each(|_| _ = script.writes(3, 1, 10).call(1000 + segment, "fsync(3) = 0"));
        script.call(1, "close(3) = 0");
    }
    script.save(&scratch, "t");
    let named = stats(&scratch, &[]);
    assert_eq!(ids(&named), ["sync-every-write"]);
    let finding = &named["findings"][0];
    assert_eq!([&finding["path"], &finding["pattern"]], ["/db/000015.log", "/db/*.log"]);
    assert!(
        finding["message"].as_str().unwrap().starts_with("160 writes had 160 syncs"),
        "{finding}"
    );
    scratch.iotape(["convert", "t", "--anonymize", "-o", "anonymous.iot"]).ok();
    let anonymous = scratch.iotape(["stats", "anonymous.iot", "--json"]).ok().json();
    assert_eq!(shape(&anonymous), shape(&named));
}

/// All that the findings say but for names.
pub fn shape(stats: &Value) -> Vec<[&Value; 4]> {
    let findings = items(&stats["findings"]).iter();
    findings.map(|one| [&one["id"], &one["time_s"], &one["files"], &one["pids"]]).collect()
}

/// A tape on which 300 scattered pages of a mapping take a millisecond each to come in.
fn write_faults(scratch: &Scratch, protection: i64) {
    const ADDRESS: u64 = 1 << 32;
    let open = Call::new(Sys::Open).with_text(Text::Path, "/app/file").with(Field::Flags, 0);
    let map =
        Call::new(Sys::Mmap).with(Field::Fd, 3).with(Field::Count, 1 << 30).with(Field::Offset, 0);
    let map = map.with(Field::Mode, protection).with(Field::Flags, MAP_PRIVATE);
    let faults = (0..300).map(|at| {
        let offset = (at * 37 % 300) << 20;
        EventKind::Fault(Fault {
            address: Some(ADDRESS + offset),
            file: None,
            offset,
            bytes: 4096,
            around: None,
            write: false,
            major: Some(true),
            fetched: Some(4096),
            duration: Some(Nanos::MILLISECOND),
        })
    });
    let calls = [open.returning(3), map.returning(ADDRESS as i64)].map(EventKind::Call);
    let file = std::fs::File::create(scratch.join("t")).unwrap();
    let mut tape = Writer::new(file, &Header::default()).unwrap();
    for (kind, millis) in calls.into_iter().chain(faults).zip(0..) {
        tape.write(&Event {
            time: Nanos(millis * 1_000_000),
            tid: Tid(7),
            pid: Some(Pid(7)),
            kind,
        })
        .unwrap();
    }
    tape.finish(&Damage::default()).unwrap();
}

fn slow_page_faults_are_a_cold_start_in_code_and_random_access_in_data() {
    let scratch = Scratch::new();
    for (protection, id) in [(PROT_READ | PROT_EXEC, "cold-code"), (PROT_READ, "random-access")] {
        write_faults(&scratch, protection);
        let all = stats(&scratch, &[]);
        assert_eq!(ids(&all), [id]);
        assert_eq!(all["findings"][0]["path"], "/app/file");
        assert_eq!([&all["storage_busy_s"], &all["programs"][0]["time_s"]], [0.3; 2]);
        assert_eq!(
            [&all["totals"]["faults"]["bytes_read"], &all["totals"]["bytes_fetched"]],
            [300 * 4096; 2]
        );
    }
}

fn a_stall_is_charged_to_the_stall() {
    let scratch = Scratch::new();
    let (write, sync) = ("write(3, \"\"..., 100) = 100", "fsync(3) = 0");
    for stalled in [write, sync] {
        let mut script = Script::default();
        script.open(3, "/d/log");
        (0..600).for_each(|_| _ = script.call(100, write).call(200, sync));
        script.call(2_500_000, stalled).save(&scratch, "t");
        let all = stats(&scratch, &[]);
        assert_eq!(ids(&all), ["stalls", "sync-every-write", "small-writes"]);
        let stakes: Vec<_> = items(&all["findings"]).iter().map(|one| &one["time_s"]).collect();
        assert_eq!(stakes, [2.5, 0.12, 0.06]);
    }
}

fn many_small_cold_files_are_a_finding_and_their_directory_leads() {
    let scratch = Scratch::new();
    let run = |micros| {
        let mut script = Script::default();
        for file in 0..400 {
            script.open(3, &format!("/data/train/c{}/{file}.jpg", file % 20));
            script.call(micros, "read(3, \"\"..., 65536) = 12000").call(1, "close(3) = 0");
        }
        script.open(3, "/data/shards/0.tar");
        (0..30).for_each(|_| _ = script.call(1000, "read(3, \"\"..., 1048576) = 1048576"));
        script.save(&scratch, "t");
        stats(&scratch, &[])
    };
    assert_eq!(run(20)["findings"], json!([]));
    let cold = run(1000);
    assert_eq!(ids(&cold), ["small-cold-files"]);
    let (finding, directory) = (&cold["findings"][0], &cold["directories"][0]);
    assert_eq!([&finding["path"], &directory["path"]], ["/data/train"; 2]);
    assert_eq!([&finding["files"], &directory["paths"], &directory["reads"]], [400; 3]);
    assert_eq!(finding["time_s"], 0.4);
    let text = scratch.iotape(["stats", "t"]).ok().stdout;
    let first_row = text.lines().skip_while(|line| !line.ends_with(" path")).nth(1);
    assert!(first_row.is_some_and(|row| row.ends_with(" /data/train")), "{text}");
}
