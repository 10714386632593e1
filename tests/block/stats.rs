//! `stats` on made-up traces, whose totals are known.

use crate::made_up;
use crate::synthetic::{DISKS, Ledger};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_form_of_a_trace_gives_its_ledgers_totals),
        case!(the_text_says_in_words_what_the_stages_are),
        case!(a_trace_of_issues_alone_shows_them_as_unfinished),
    ]
}

#[track_caller]
fn assert_totals(scratch: &Scratch, input: &str, ledger: &Ledger) {
    let finished = scratch.iotape(["stats", "--json", input]).ok();
    assert_eq!(finished.stderr, "", "{input}");
    let device = &finished.json()["devices"][0];
    let number = |key: &str| device[key].as_u64().unwrap();
    let keys =
        [("reads", "bytes_read"), ("writes", "bytes_written"), ("discards", "bytes_discarded")];
    let transfers = (number("reads") + number("writes")) as f64;
    let found = Ledger {
        amounts: keys.map(|(count, bytes)| (number(count), number(bytes))),
        flushes: number("flushes"),
        errors: number("errors"),
        q2c: (device["q2c_mean_s"].as_f64().unwrap() * 1e9 * transfers).round() as u64,
    };
    assert_eq!((&found, number("unfinished")), (ledger, 0), "{input}");
    let processes = device["processes"].as_array().unwrap().iter();
    let queued = processes.filter(|process| process["pid"].as_u64() > Some(0));
    let written: u64 = queued.map(|process| process["bytes_written"].as_u64().unwrap()).sum();
    assert_eq!(written, ledger.amounts[1].1, "{input}");
}

fn every_form_of_a_trace_gives_its_ledgers_totals() {
    let (scratch, ledgers) = made_up(11);
    for ((name, _), ledger) in DISKS.iter().zip(&ledgers) {
        let make = "$IOTAPE blkparse $SET -t -s -d merged > text; $IOTAPE convert $SET -o tape.iot
            mkdir -p packed; for file in $SET.*; do gzip < $file > packed/$file.gz; done";
        scratch.shell(make).env("SET", name).ok();
        let (member, packed) = (format!("{name}.blktrace.2"), format!("packed/{name}"));
        for input in [name, &member[..], &packed, "merged", "text", "tape.iot"] {
            assert_totals(&scratch, input, ledger);
        }
    }
}

fn the_text_says_in_words_what_the_stages_are() {
    let (scratch, _) = made_up(12);
    let text = scratch.iotape(["stats", "sda"]).ok().stdout;
    let line =
        |word| text.lines().find(|line| line.contains(word)).unwrap_or_else(|| panic!("{text}"));
    assert!(line("Device 8,0 (sda)").contains("IOPS"));
    assert!(line("Q2G").contains("until given a request"));
    assert!(line("D2C").contains("at the device"));
    assert!(line("a [b] c").contains("iB"));
}

fn a_trace_of_issues_alone_shows_them_as_unfinished() {
    let scratch = Scratch::new();
    scratch.write("text", "8,0 0 1 0.0 7 D W 8 + 8 [a]\n8,0 0 2 0.5 7 D W 16 + 8 [a]\n");
    let device = &scratch.iotape(["stats", "--json", "text"]).ok().json()["devices"][0];
    assert_eq!([&device["writes"], &device["unfinished"], &device["sequential"]], [0, 2, 1]);
    assert!(device["depth"].is_null() && device["q2c_mean_s"].is_null());
    let text = scratch.iotape(["stats", "text"]).ok().stdout;
    assert!(text.contains("No completion in the trace: 2 write"), "{text}");
}
