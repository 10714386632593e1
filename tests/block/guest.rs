//! Real splits, flushes and discards on a stack of devices, recorded by the real blktrace, ftrace
//! and perf.

use crate::corpus::rise;
use crate::old_figures::numbers;
use crate::old_tools::compare;
use iotape_testkit::{Case, Guest, Scratch, case, checkout, iotape_path};

pub fn cases() -> Vec<Case> {
    vec![
        case!(under_a_real_kernel, Qemu, Program("blktrace"), Program("dmsetup"), Program("perf")),
        case!(a_stack_of_devices_agrees_with_diskstats_and_the_originals, InGuest),
    ]
}

fn under_a_real_kernel() {
    Guest(&["--disk", "64M", "--nvme", "64M"]).run_cases("a_stack_of_devices");
}

fn a_stack_of_devices_agrees_with_diskstats_and_the_originals() {
    let scratch = Scratch::new();
    let script = scratch.run(checkout("tests/block/stacked.sh")).env("IOTAPE", iotape_path());
    // perf starts slowly under emulation.
    script.timeout(std::time::Duration::from_secs(1100)).ok();
    for disk in ["dm-0", "vda", "nvme0n1"] {
        let kernel = rise(&scratch.join("before"), &scratch.join("after"), disk);
        let device = &scratch.iotape(["stats", "--json", disk]).ok().json()["devices"][0];
        let mut expected = vec![
            ("bytes_read", kernel[2] * 512),
            ("bytes_written", kernel[6] * 512),
            ("bytes_discarded", kernel[13] * 512),
            ("unfinished", 0),
        ];
        // Device-mapper counts each part of a split, and no flushes.
        if disk != "dm-0" {
            expected.extend([("reads", kernel[0]), ("flushes", kernel[15])]);
        }
        for (key, expected) in expected {
            assert_eq!(device[key], expected, "{key} of {disk}");
        }
        let text = scratch.iotape(["blkparse", disk]).ok().stdout;
        let heading = if text.contains("\nTotal (") { "\nTotal (" } else { "\nCPU" };
        let completed = numbers(&text, heading, "Reads Completed:");
        assert_eq!(
            [completed[1], completed[3]],
            [kernel[2], kernel[6]].map(|it| (it / 2) as f64),
            "{disk}"
        );
        let text = scratch.iotape(["btt", "-i", disk]).ok().stdout;
        assert_eq!(text.contains("\nQ2Cdm "), disk == "dm-0", "{text}");
        assert!(disk == "nvme0n1" || device["splits"].as_u64() > Some(0), "{device}");
    }
    let requests = |input: &str| {
        let stats = scratch.iotape(["stats", "--json", input]).ok().json();
        assert_eq!([&stats["lost"], &stats["unparsed"]], [0, 0], "{input}");
        let keys = [
            "device",
            "reads",
            "writes",
            "bytes_read",
            "bytes_written",
            "flushes",
            "discards",
            "merges",
            "splits",
            "unfinished",
        ];
        let devices = stats["devices"].as_array().unwrap().iter();
        devices.map(|device| keys.map(|key| device[key].clone())).collect::<Vec<_>>()
    };
    let own = requests("own.iot");
    assert_eq!(own.len(), 3);
    for text in ["ftrace.txt", "perf.txt"] {
        assert_eq!(requests(text), own, "{text}");
    }
    compare(&scratch, "blkparse", "$TOOL -D .. -s dm-0 vda nvme0n1 -d dump | layout");
}
