//! Real splits, flushes and discards on a stack of devices, recorded by the real blktrace.

use crate::corpus::rise;
use crate::old_tools::compare;
use iotape_testkit::{Case, Guest, Scratch, case, checkout};

pub fn cases() -> Vec<Case> {
    vec![
        case!(under_a_real_kernel, Qemu, Program("blktrace"), Program("dmsetup")),
        case!(a_stack_of_devices_agrees_with_diskstats_and_the_originals, InGuest),
    ]
}

fn under_a_real_kernel() {
    Guest(&["--disk", "64M", "--nvme", "64M"]).run_cases("a_stack_of_devices");
}

fn a_stack_of_devices_agrees_with_diskstats_and_the_originals() {
    let scratch = Scratch::new();
    scratch.run(checkout("tests/block/stacked.sh")).ok();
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
        assert!(disk == "nvme0n1" || device["splits"].as_u64() > Some(0), "{device}");
    }
    compare(&scratch, "blkparse", "$TOOL -D .. -s dm-0 vda nvme0n1 -d dump");
    scratch.shell("blkparse -O -d all dm-0 vda nvme0n1").ok();
    compare(&scratch, "btt", "$TOOL -i ../all -A -X -o o -q q -I iostat");
}
