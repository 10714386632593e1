//! Junk, cut-off files, missing files and full disks.

use crate::made_up;
use iotape_testkit::{Case, Run, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(junk_is_refused),
        case!(damage_is_refused_with_its_place),
        case!(a_cut_off_file_gives_its_events_and_then_fails),
        case!(a_full_disk_is_an_error, File("/dev/full")),
        case!(a_gap_in_a_set_is_reported_and_the_rest_is_read),
        case!(an_input_is_never_overwritten),
        case!(a_name_cannot_act_on_the_terminal),
        case!(random_damage_never_crashes_a_tool),
    ]
}

fn tools(scratch: &Scratch, input: &str) -> [Run; 4] {
    [
        scratch.iotape(["blkparse", "-s", "-t", "-i", input]),
        scratch.iotape(["btt", "-A", "-I", "/dev/null", "-i", input]),
        scratch.iotape(["blkiomon", "-I", "60", "-h", "-"]).stdin(scratch.join(input)),
        scratch.iotape(["stats", input]),
    ]
}

fn junk_is_refused() {
    let scratch = Scratch::new();
    for input in ["junk", "junk2.blktrace.0"] {
        scratch.write(input, [0xa5; 1000]);
        tools(&scratch, input).into_iter().for_each(|tool| drop(tool.refused("it is not a ")));
    }
    scratch.iotape(["blkparse", "absent"]).refused("no input files found for absent");
}

fn damage_is_refused_with_its_place() {
    let (scratch, _) = made_up(13);
    let mut bytes = std::fs::read(scratch.join("sda.blktrace.1")).unwrap();
    let place = format!("byte {}: the file is damaged", bytes.len());
    bytes.extend([0; 100]);
    scratch.write("sda.blktrace.1", bytes);
    tools(&scratch, "sda.blktrace.1").into_iter().for_each(|tool| drop(tool.refused(&place)));
}

fn a_cut_off_file_gives_its_events_and_then_fails() {
    let (scratch, _) = made_up(14);
    scratch.shell("truncate -s -5 sda.blktrace.1").ok();
    let [old @ .., stats] = tools(&scratch, "sda.blktrace.1");
    for tool in old {
        assert!(tool.refused("cut off").stdout.len() > 1000);
    }
    assert_eq!(stats.arg("--json").finish().json()["truncated"], true);
}

fn a_full_disk_is_an_error() {
    let (scratch, _) = made_up(15);
    for command in [
        "blkparse sda > /dev/full",
        "blkparse sda -w 0.001 -o /dev/full",
        "blkparse sda -O -d /dev/full",
        "btt -i sda > /dev/full",
        "btt -i sda -I /dev/full",
        "blkiomon -I 60 -b /dev/full < sda.blktrace.0",
    ] {
        scratch.shell(&format!("$IOTAPE {command}")).refused("No space left");
    }
}

fn a_gap_in_a_set_is_reported_and_the_rest_is_read() {
    let (scratch, _) = made_up(16);
    std::fs::remove_file(scratch.join("sda.blktrace.1")).unwrap();
    let [blkparse, btt, _, stats] = tools(&scratch, "sda.blktrace.0").map(Run::ok);
    for tool in [&blkparse, &btt, &stats] {
        assert!(tool.stderr.contains("sda.blktrace.1 is missing"), "{}", tool.stderr);
    }
    assert!(blkparse.stdout.contains("CPU2 (sda):"));
}

fn an_input_is_never_overwritten() {
    let (scratch, _) = made_up(17);
    scratch.iotape(["blkparse", "sda", "-d", "sda.blktrace.2"]).refused("also the input");
    scratch.iotape(["btt", "-i", "sda", "-I", "sda.blktrace.1"]).refused("also the input");
}

fn a_name_cannot_act_on_the_terminal() {
    let scratch = Scratch::new();
    let lines = ["Q", "D"].map(|action| format!("8,0 0 1 0.1 7 {action} W 8 + 8 [\x1b[2Jx]\n"));
    scratch.write("text", lines.concat() + "8,0 0 3 0.2 0 C W 8 + 8 [0]\n");
    let [blkparse, btt, _, stats] = tools(&scratch, "text").map(|tool| tool.ok().stdout);
    for printed in [blkparse, btt, stats] {
        assert!(printed.contains(r"\x1b[2Jx") && !printed.contains('\x1b'), "{printed}");
    }
}

fn random_damage_never_crashes_a_tool() {
    let (scratch, _) = made_up(18);
    let sound = scratch.iotape(["blkparse", "-O", "-w", "0.2", "-d", "-", "sda"]).ok().stdout_bytes;
    let starts = (0..sound.len()).filter(|&at| sound[at..].starts_with(b"\x07tae"));
    let starts: Vec<usize> = starts.collect();
    let mut random = fastrand::Rng::with_seed(18);
    for _ in 0..12 {
        let mut bytes = sound.clone();
        // The framing stays whole, so that the wild numbers get as far as the sums.
        for _ in 0..random.usize(..starts.len()) {
            let field = starts[random.usize(..starts.len())] + 4 * random.usize(1..10);
            let wild = [[0; 8], [0xff; 8], random.u64(..).to_le_bytes()][random.usize(..3)];
            let length = [1, 4, 8][random.usize(..3)];
            bytes[field..field + length].copy_from_slice(&wild[..length]);
        }
        scratch.write("wild", bytes);
        tools(&scratch, "wild").into_iter().for_each(|tool| drop(tool.ok()));
    }
}
