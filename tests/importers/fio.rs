//! fio's I/O log, with fio as the witness in both directions.

use crate::{bytes_by_path, stats};
use iotape_testkit::{Case, Scratch, case};
use serde_json::Value;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_log_that_fio_wrote_has_fios_totals, Program("fio")),
        case!(fio_replays_both_versions_of_our_log, Program("fio")),
        case!(version_2_waits_and_faults_are_read),
        case!(a_version_2_wait_is_in_milliseconds_since_the_start),
    ]
}

fn fio(scratch: &Scratch, directory: &str, options: &str) -> (u64, u64) {
    let flags = ["--name=job", "--ioengine=psync", "--output-format=json", "--output=report"];
    let directory = scratch.join(directory);
    scratch.run("fio").current_dir(&directory).args(flags).args(options.split(' ')).ok();
    let report: Value =
        serde_json::from_slice(&std::fs::read(directory.join("report")).unwrap()).unwrap();
    let bytes = |direction: &str| report["jobs"][0][direction]["io_bytes"].as_u64().unwrap();
    (bytes("read"), bytes("write"))
}

fn a_log_that_fio_wrote_has_fios_totals() {
    let scratch = Scratch::new();
    let totals = fio(
        &scratch,
        ".",
        "--filename=data --size=1m --rw=randrw --bsrange=1k-16k --fsync=9 --fdatasync=7 --write_iolog=log",
    );
    let stats = stats(&scratch, "log", &["--cwd", "/w"]).json();
    assert_eq!(bytes_by_path(&stats, "/w")["/w/data"], totals);
    assert_eq!(stats["unparsed"], 0);
}

fn fio_replays_both_versions_of_our_log() {
    for format in ["fio", "fio2"] {
        let scratch = Scratch::new();
        let directory = scratch.path().to_str().unwrap();
        let calls = [
            r#"open("a", O_RDONLY) = 3"#,
            r#"open("b", O_WRONLY) = 4"#,
            r#"open("c\nd", O_WRONLY) = 5"#,
            r#"write(5, "", 9) = 9"#,
            r#"read(3, "", 4096) = 4096"#,
            "copy_file_range(3, NULL, 4, [20000], 500, 0) = 500",
            "fsync(4) = 0",
            "fallocate(4, FALLOC_FL_KEEP_SIZE|FALLOC_FL_PUNCH_HOLE, 0, 4096) = 0",
            "close(3) = 0",
            r#"mkdir("d", 0700) = 0"#,
            r#"open("a", O_RDONLY) = 3"#,
            r#"pread64(3, "", 4096, 8000) = 1000"#,
        ];
        let lines = calls
            .iter()
            .enumerate()
            .map(|(at, call)| format!("1700000000.{at:03} {call} <0.000010>\n"));
        scratch.write("trace", lines.collect::<String>());
        let warnings = scratch
            .iotape(["convert", "trace", "--cwd", directory, "--to", format, "-o", "log"])
            .ok()
            .stderr;
        assert!(warnings.contains("1 mkdir") && warnings.contains("1 fallocate"), "{warnings}");
        scratch.iotape(["prepare", "log", "--cwd", "/", "--root", "try"]).ok();
        assert_eq!(fio(&scratch, "try", "--read_iolog=../log"), (5596, 509), "{format}");
        assert_eq!(scratch.join("try/iotape-scratch-3-b").metadata().unwrap().len(), 20500);
        let back = bytes_by_path(&stats(&scratch, "log", &["--cwd", "/w"]).json(), "/w");
        assert_eq!(back.into_values().collect::<Vec<_>>(), [(0, 9), (5596, 0), (0, 500)]);
    }
}

fn version_2_waits_and_faults_are_read() {
    let scratch = Scratch::new();
    let start =
        "Nightly job\r\nfio version 2 iolog\r\n/a b add\r\n/a b open\r\n/a b wait 250 0\r\n";
    scratch.write("log", format!("{start}/a b\twrite 0 10\r\n/a b shout 0 1\r\n/a b read 0"));
    let read = stats(&scratch, "log", &[]);
    let stats = read.json();
    assert_eq!(bytes_by_path(&stats, "/")["/a b"], (0, 10));
    assert_eq!(
        (&stats["duration_s"], &stats["unparsed"], &stats["truncated"]),
        (&0.25.into(), &1.into(), &true.into())
    );
    assert!(read.stderr.contains("log:7: not understood"), "{}", read.stderr);
    scratch.write("log", format!("{start}/c read 0 1\r\n"));
    scratch.iotape(["stats", "log"]).refused("log:6: /c is used while it is not open");
}

fn a_version_2_wait_is_in_milliseconds_since_the_start() {
    let scratch = Scratch::new();
    let reads =
        "/a read 0 1\n/a wait 2000 0\n/a read 0 1\n/a wait 3000 0\n/a read 0 1\n/a syncfs\n";
    scratch.write("log", format!("fio version 2 iolog\n/a add\n/a open\n{reads}"));
    let stats = stats(&scratch, "log", &[]).json();
    assert_eq!((&stats["duration_s"], &stats["unparsed"]), (&3.0.into(), &0.into()));
    let again = scratch.iotape(["convert", "log", "--to", "fio2", "-o", "-"]).ok().stdout;
    let waits = again.lines().filter_map(|line| line.split_once(" wait "));
    assert_eq!(Vec::from_iter(waits.map(|(_, wait)| wait)), ["2000 0", "3000 0"]);
}
