//! Inputs that are missing, foreign, compressed, cut or damaged, for every command that reads one.

use crate::golden::PROGRAM;
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_command_names_a_bad_input_and_the_cause),
        case!(every_command_warns_of_a_damaged_or_cut_tape),
        case!(
            a_compressed_tape_reads_from_a_file_or_a_pipe,
            Program("zstd"),
            Program("xz"),
            Program("gzip")
        ),
        case!(a_tape_of_a_later_version_asks_for_a_newer_iotape),
        case!(a_path_that_selects_nothing_gets_a_warning),
        case!(a_set_in_a_directory_that_cannot_be_listed_gets_a_warning, Root, Program("setpriv")),
        case!(print_shows_files_offsets_and_flags),
    ]
}

const ONE_CALL: &str = "1700000000.000001 creat(\"/srv/app.db\", 0644) = 3 <0.000001>\n";

fn a_path_that_selects_nothing_gets_a_warning() {
    let scratch = Scratch::new();
    scratch.write("trace", ONE_CALL);
    let warns = |glob| {
        let said = scratch.iotape(["stats", "trace", "--path", glob]).ok().stderr;
        said.contains("no call is selected")
    };
    assert_eq!(["app.db", "*/app.db"].map(warns), [true, false]);
}

fn a_set_in_a_directory_that_cannot_be_listed_gets_a_warning() {
    let scratch = Scratch::new();
    scratch.write("set/trace.100", ONE_CALL);
    let warns = |mode| {
        let stats = "setpriv --reuid=65534 ./iotape stats set/trace.100";
        let script = format!("cp $IOTAPE iotape; chmod -R a+rX .; chmod {mode} set; {stats}");
        scratch.shell(&script).ok().stderr.contains("cannot be listed")
    };
    assert_eq!(["711", "755"].map(warns), [true, false]);
}

const COMMANDS: [&str; 9] = [
    "print",
    "stats",
    "latency",
    "report -o out.html",
    "check --root root",
    "prepare --root root",
    "replay --timing asap --root root",
    "convert -o out.csv",
    "compare whole.iot",
];

fn every_command_names_a_bad_input_and_the_cause() {
    let scratch = Scratch::new();
    scratch.write("whole.iot", PROGRAM);
    scratch.write("empty", "");
    scratch.write("directory/file", "");
    scratch.write("foreign", b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".repeat(40));
    scratch.write("stub", &PROGRAM[..30]);
    let inputs = [
        ("missing", "No such file"),
        ("empty", "it is empty"),
        ("folder", "directory"),
        ("foreign", "not a trace"),
        ("stub", "cut off"),
    ];
    for command in COMMANDS {
        for (input, cause) in inputs {
            let said = scratch.iotape(command.split(' ')).arg(input).refused(cause).stderr;
            assert!(said.starts_with(&format!("iotape: {input}: ")), "{command}: {said}");
        }
    }
}

fn every_command_warns_of_a_damaged_or_cut_tape() {
    let scratch = Scratch::new();
    scratch.write("whole.iot", PROGRAM);
    let calls = (0..70_000).map(|index| {
        format!("7 1.{index:06} access(\"/none\", F_OK) = -1 ENOENT (No such file) <0.000001>\n")
    });
    scratch.write("long.strace", calls.collect::<String>());
    scratch.iotape(["convert", "long.strace", "-o", "long.iot"]).ok();
    let mut tape = std::fs::read(scratch.join("long.iot")).unwrap();
    scratch.write("cut.iot", &tape[..tape.len() - 10]);
    let first_chunk = 12 + 52 + u32::from_le_bytes(tape[20..24].try_into().unwrap()) as usize;
    tape[first_chunk + 60] ^= 1;
    scratch.write("damaged.iot", tape);

    let stats = |tape| scratch.iotape(["stats", "--json", tape]).ok().json();
    assert_eq!(
        (&stats("damaged.iot")["lost"], &stats("damaged.iot")["events"]),
        (&65_536.into(), &4_464.into())
    );
    assert_eq!(
        (&stats("cut.iot")["truncated"], &stats("cut.iot")["events"]),
        (&true.into(), &70_000.into())
    );
    for command in COMMANDS {
        for (input, warning) in [("damaged.iot", "lost 65,536 events"), ("cut.iot", "truncated")] {
            let finished = scratch.iotape(command.split(' ')).arg(input).finish();
            assert!(
                finished.status < 2 && finished.stderr.contains(warning),
                "{command} {input}: {}",
                finished.stderr
            );
        }
    }
    scratch.iotape(["convert", "damaged.iot", "-o", "copy.iot"]).ok();
    assert_eq!(stats("copy.iot")["lost"], 65_536);
}

fn a_compressed_tape_reads_from_a_file_or_a_pipe() {
    let scratch = Scratch::new();
    scratch.write("plain", PROGRAM);
    let expected = scratch.iotape(["print", "plain"]).ok().stdout;
    for tool in ["gzip", "zstd", "xz"] {
        for script in [
            "$TOOL < plain > packed; \"$IOTAPE\" print packed",
            "$TOOL < plain | \"$IOTAPE\" print -",
        ] {
            assert!(scratch.shell(script).env("TOOL", tool).ok().stdout == expected, "{tool}");
        }
    }
}

fn a_tape_of_a_later_version_asks_for_a_newer_iotape() {
    let scratch = Scratch::new();
    scratch.write("later.iot", [&PROGRAM[..8], &[200], &PROGRAM[9..]].concat());
    scratch.iotape(["stats", "later.iot"]).refused("format version 200");
}

fn print_shows_files_offsets_and_flags() {
    let scratch = Scratch::new();
    let calls = [
        r#"7 1.000100 openat(AT_FDCWD, "a\33\"", O_RDWR|O_CREAT|O_TRUNC, 0640) = 3 <0.000020>"#,
        r#"7 1.000200 write(3, ""..., 4096) = 4096 <0.000030>"#,
        r#"7 1.000300 write(3, ""..., 10) = -1 ENOSPC (No space left on device) <0.002000>"#,
        "7 1.004000 +++ exited with 1 +++\n",
    ];
    scratch.write("app.strace", calls.join("\n"));
    let expected = [
        r#"   0.000000000       7 openat(AT_FDCWD, "a\x1b\"", O_RDWR|O_CREAT|O_TRUNC, 0640) = 3 <20.0 us>"#,
        r#"   0.000100000       7 write(3</srv/a\x1b">, count=4096) = 4096 at 0 <30.0 us>"#,
        r#"   0.000200000       7 write(3</srv/a\x1b">, count=10) = -1 ENOSPC at 4096 <2.00 ms>"#,
        "   0.003900000       7 exits with 1\n",
    ];
    assert_eq!(
        scratch.iotape(["print", "app.strace", "--cwd", "/srv"]).ok().stdout,
        expected.join("\n")
    );
}
