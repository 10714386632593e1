//! `ioreplay`. Whatever is replayed in place stays in the scratch directory.

use crate::{bytes_by_path, stats};
use iotape_testkit::{Case, Run, Scratch, case, corpus};
use std::fs;
use std::os::unix::fs::PermissionsExt;

pub fn cases() -> Vec<Case> {
    vec![
        case!(converts_and_prints_as_the_original_does),
        case!(the_binary_form_has_the_bytes_of_the_text),
        case!(newer_calls_are_dropped_with_a_warning_and_translated_by_convert),
        case!(failures_have_the_originals_statuses),
        case!(checks_prepares_and_replays_with_the_true_modes),
        case!(a_file_that_exists_is_overwritten_only_if_mapped_or_allowed),
        case!(a_descriptor_that_was_never_opened_can_be_mapped),
    ]
}

pub fn ioreplay(scratch: &Scratch, flags: &str) -> Run {
    scratch.iotape(["ioreplay"]).args(flags.split(' '))
}

/// A scratch directory whose `strace.file` has these calls.
fn with_trace(calls: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let lines = calls
        .iter()
        .enumerate()
        .map(|(at, call)| format!("42 1700000000.{at:06} {call} <0.000001>\n"));
    scratch.write("strace.file", lines.collect::<String>());
    scratch
}

fn size(scratch: &Scratch, name: &str) -> u64 {
    scratch.join(name).metadata().unwrap().len()
}

const COPY: &[&str] = &[
    r#"open("in", O_RDONLY) = 3"#,
    r#"open("out", O_WRONLY|O_CREAT|O_TRUNC, 0600) = 4"#,
    "sendfile(4, 3, NULL, 5000) = 5000",
    r#"pread64(3, ""..., 100, 9000) = 100"#,
    "close(4) = 0",
];

fn converts_and_prints_as_the_original_does() {
    let scratch = Scratch::new();
    let sample = |name: String| corpus::path("ioapps").join(name);
    for name in ["legacy", "legacy32"] {
        let (text, binary) = (sample(format!("{name}.strace")), sample(format!("{name}.bin")));
        for (format, trace) in [("strace", &text), ("bin", &binary)] {
            ioreplay(&scratch, "-c -F").args([format, "-f"]).arg(trace).ok();
            assert_eq!(fs::read(scratch.join("strace.bin")).unwrap(), fs::read(&binary).unwrap());
            let listing = ioreplay(&scratch, "-cP --form").args([format, "--file"]).arg(trace).ok();
            assert_eq!(
                listing.stdout,
                fs::read_to_string(sample(format!("{name}.print"))).unwrap()
            );
        }
    }
    let expected = fs::read_to_string(sample("legacy.stats".into())).unwrap();
    let mut expected: Vec<&str> = expected.lines().collect();
    expected.sort();
    let totals = ioreplay(&scratch, "-S -f").arg(sample("legacy.strace".into())).ok().stdout;
    assert_eq!(totals.lines().collect::<Vec<_>>(), expected);
}

fn the_binary_form_has_the_bytes_of_the_text() {
    for name in ["legacy", "legacy32"] {
        let [text, binary] = ["strace", "bin"].map(|kind| {
            let trace = corpus::path(&format!("ioapps/{name}.{kind}"));
            bytes_by_path(&stats(&Scratch::new(), trace, &[]).json(), "/srv")
        });
        assert_eq!(binary[&format!("/srv/peer/{name}/copy.dat")], (0, 5000));
        assert_eq!(text, binary);
    }
}

fn newer_calls_are_dropped_with_a_warning_and_translated_by_convert() {
    let scratch = with_trace(&[
        r#"openat(AT_FDCWD, "caf\303\251", O_RDWR|O_CREAT|O_CLOEXEC, 0644) = 3"#,
        "writev(3, [...], 2) = 70",
        "copy_file_range(3, [0], 3, [500], 20, 0) = 20",
        "fsync(3) = 0",
        "close(3) = 0",
    ]);
    let listing = ioreplay(&scratch, "-P").ok();
    assert_eq!(listing.stdout, "1700000000.4\t42\tclose(3) = 0 <1>\n");
    assert!(listing.stderr.contains("dropped 4 calls"), "{}", listing.stderr);
    let warnings = scratch
        .iotape("convert strace.file --cwd /w --to ioapps -o all.bin".split(' '))
        .ok()
        .stderr;
    assert!(warnings.contains("1 fsync"), "{warnings}");
    assert!(
        ioreplay(&scratch, "-P -F bin -f all.bin")
            .ok()
            .stdout
            .contains(r"open(/w/caf\303\251, 0x42, 0x284) = 3")
    );
    assert_eq!(bytes_by_path(&stats(&scratch, "all.bin", &[]).json(), "/w")["/w/café"], (20, 90));
}

fn failures_have_the_originals_statuses() {
    let scratch = with_trace(COPY);
    ioreplay(&scratch, "-c").ok();
    let good = fs::read(scratch.join("strace.bin")).unwrap();
    scratch.write("cut.bin", &good[..good.len() - 1]);
    scratch.write("bad.bin", [&good[..], b"?"].concat());
    scratch.write("empty.bin", "");
    for (flags, status) in [
        ("-P -f absent", 2),
        ("-P -f strace.file/x", 20),
        ("-P -F bin -f cut.bin", 255),
        ("-r -F bin -f bad.bin", 255),
        ("-P -F text", 255),
        ("-r -t soon", 255),
        ("-r -s 0", 255),
        ("-Z", 255),
        ("-r -m absent", 2),
        ("-c -o absent/x", 2),
    ] {
        assert_eq!(ioreplay(&scratch, flags).exits(status).stdout, "", "{flags}");
    }
    assert_eq!(ioreplay(&scratch, "-r -F bin -f empty.bin").exits(1).stdout.lines().count(), 1);
    assert_eq!(stats(&scratch, "cut.bin", &[]).json()["truncated"], true);
    scratch.iotape(["stats", "bad.bin"]).refused(&format!("byte {}", good.len()));
}

#[track_caller]
fn assert_result_line(stdout: &str) {
    let seconds = stdout.strip_prefix("Result: ").and_then(|rest| rest.strip_suffix('\n')).unwrap();
    assert_eq!(format!("{:.6}", seconds.parse::<f64>().unwrap()), seconds);
}

fn checks_prepares_and_replays_with_the_true_modes() {
    let scratch = with_trace(COPY);
    ioreplay(&scratch, "-c").ok();
    let checked = ioreplay(&scratch, "-C").exits(1);
    assert_result_line(&checked.stdout);
    assert!(checked.stderr.contains("/in 9100: "), "{}", checked.stderr);
    assert_result_line(&ioreplay(&scratch, "-Mr").ok().stdout);
    assert!(!scratch.join("in").exists() && !scratch.join("out").exists());
    ioreplay(&scratch, "-p").ok();
    assert_eq!(size(&scratch, "in"), 9100);
    ioreplay(&scratch, "-C").ok();
    assert_result_line(
        &ioreplay(&scratch, "-r -F bin -f strace.bin -t exact -b 0 -v extra").ok().stdout,
    );
    assert_eq!(size(&scratch, "out"), 5000);
    assert_eq!(scratch.join("out").metadata().unwrap().permissions().mode() & 0o7777, 0o600);
}

fn a_file_that_exists_is_overwritten_only_if_mapped_or_allowed() {
    let scratch = with_trace(COPY);
    scratch.write("in", [1; 9100]);
    scratch.write("out", "precious");
    scratch.write("map", "out\t\"new out\"\r\n");
    scratch.write("ignore", "o?t");
    ioreplay(&scratch, "-r").refused("--overwrite");
    ioreplay(&scratch, "-p").ok();
    ioreplay(&scratch, "-r -i ignore").ok();
    ioreplay(&scratch, "-r --map map").ok();
    assert_eq!((size(&scratch, "out"), size(&scratch, "new out")), (8, 5000));
    ioreplay(&scratch, "-r --overwrite").ok();
    assert_eq!(size(&scratch, "out"), 5000);
    scratch.write("in", "short");
    let differing = ioreplay(&scratch, "-r --overwrite").exits(1);
    assert!(differing.stderr.lines().any(|line| line.starts_with("E!!")), "{}", differing.stderr);
}

fn a_descriptor_that_was_never_opened_can_be_mapped() {
    let scratch = with_trace(&[r#"write(7, ""..., 300) = 300"#]);
    scratch.write("target", "");
    scratch.write("map", "UNKNOWN_FILE_000042_000007 target\n");
    ioreplay(&scratch, "-r -d -m map").ok();
    assert_eq!(size(&scratch, "target"), 0);
    ioreplay(&scratch, "-r -m map").ok();
    assert_eq!(size(&scratch, "target"), 300);
}
