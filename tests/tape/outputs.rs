//! Output files when a command fails, is interrupted, or runs out of room.

use crate::golden::PROGRAM;
use iotape_testkit::{Case, Guest, Scratch, case};
use std::fs;

pub fn cases() -> Vec<Case> {
    vec![
        case!(output_never_overwrites_the_input_by_any_name),
        case!(an_interrupted_conversion_leaves_the_earlier_file_and_no_draft),
        case!(a_closed_pipe_is_a_quiet_end_and_a_full_one_is_not),
        case!(a_closed_pipe_costs_neither_a_report_nor_a_finding),
        case!(a_full_disk_is_tried_in_a_guest, Qemu),
        case!(inside_a_full_disk_spares_the_earlier_file, InGuest),
    ]
}

fn names(directory: &std::path::Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn output_never_overwrites_the_input_by_any_name() {
    let scratch = Scratch::new();
    let tape = scratch.write("a.iot", PROGRAM);
    scratch.shell("ln a.iot hard.iot; ln -s a.iot soft.iot").ok();
    for output in ["a.iot", "./a.iot", "hard.iot", "soft.iot"] {
        scratch.iotape(["convert", "a.iot", "-o", output]).refused("also the input");
        scratch.iotape(["convert", "-", "-o", output]).stdin(&tape).refused("also the input");
        scratch.iotape(["report", "a.iot", "-o", output]).refused("also the input");
        scratch
            .iotape(["replay", "a.iot", "--root", "root", "-o", output])
            .refused("also the input");
    }
    assert!(fs::read(tape).unwrap() == PROGRAM);
    scratch.iotape(["prepare", "a.iot", "--root", "root"]).ok();
    let inside = scratch.write("root/kept.iot", PROGRAM);
    for command in ["prepare", "replay"] {
        scratch.iotape([command, "root/kept.iot", "--root", "root"]).refused("holds kept.iot");
        scratch.iotape([command, "-", "--root", "root"]).stdin(&inside).refused("holds kept.iot");
    }
    assert!(inside.exists());
    for member in ["set.7", "set.8"] {
        scratch.write(member, "1.000100 sync() = 0 <0.000020>\n");
    }
    for input in ["set", "set.7"] {
        scratch.iotape(["convert", input, "--to", "csv", "-o", "set.8"]).refused("also the input");
    }
}

fn an_interrupted_conversion_leaves_the_earlier_file_and_no_draft() {
    let scratch = Scratch::new();
    scratch.write("out/a.csv", "earlier");
    // Job control keeps the shell from ignoring SIGINT in the background.
    let script = "set -m; yes '7 1.000100 sync() = 0 <0.000020>' | \"$IOTAPE\" convert - -o out/a.csv &
        until ls -l /proc/$!/fd | grep -q /out/; do sleep 0.05; done; kill -$SIGNAL $!; wait $! || echo $?";
    for (signal, status) in [("INT", "130\n"), ("KILL", "137\n")] {
        assert_eq!(scratch.shell(script).env("SIGNAL", signal).finish().stdout, status);
        assert_eq!(names(&scratch.join("out")), ["a.csv"]);
        assert_eq!(fs::read(scratch.join("out/a.csv")).unwrap(), b"earlier");
    }
}

fn a_closed_pipe_is_a_quiet_end_and_a_full_one_is_not() {
    let scratch = Scratch::new();
    scratch.write("a.iot", PROGRAM);
    let conversions = ["iot", "csv", "jsonl", "parquet", "perfetto"]
        .map(|format| format!("convert -o - --to {format}"));
    for command in ["print", "stats", "stats --json", "latency", "compare a.iot"]
        .map(String::from)
        .into_iter()
        .chain(conversions)
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = scratch
            .iotape(command.split(' '))
            .arg("a.iot")
            .into_command()
            .stdout(writer)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.success() && !said.contains("pipe"), "{command}: {said}");
        scratch.shell(&format!("\"$IOTAPE\" {command} a.iot > /dev/full")).refused("No space left");
    }
}

fn a_closed_pipe_costs_neither_a_report_nor_a_finding() {
    let scratch = Scratch::new();
    scratch.write("trace", "access(\"absent\", F_OK) = 0\n");
    scratch.write("bin/btt", "another program");
    for (command, status) in [
        ("profile --without block -o t -- true", 0),
        ("check trace --in-place --cwd .", 1),
        ("install-links bin", 1),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = scratch.iotape(command.split(' ')).into_command().stdout(writer).output();
        assert_eq!(ended.unwrap().status.code(), Some(status), "{command}");
    }
    assert!(scratch.join("t.html").exists());
}

fn a_full_disk_is_tried_in_a_guest() {
    Guest(&[]).run_cases("outputs::inside_");
}

fn inside_a_full_disk_spares_the_earlier_file() {
    let scratch = Scratch::new();
    scratch.write("a.iot", PROGRAM);
    scratch
        .shell("mkdir small; mount -t tmpfs -o size=4k small small; echo earlier > small/out")
        .ok();
    for command in [
        "convert --to iot",
        "convert --to parquet",
        "convert --to csv",
        "convert --to fio",
        "report",
    ] {
        let said = scratch
            .iotape(command.split(' '))
            .args(["a.iot", "-o", "small/out"])
            .refused("No space left")
            .stderr;
        assert!(said.contains("small/out"), "{said}");
        assert_eq!(names(&scratch.join("small")), ["out"]);
        assert_eq!(fs::read(scratch.join("small/out")).unwrap(), b"earlier\n");
    }
    scratch.shell("umount small").ok();
}
