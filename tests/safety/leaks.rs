//! What leaves the machine holds paths, sizes and times: no arguments, contents or environment.

use crate::traces::{says, strace};
use iotape_testkit::unpack::{page_data, tape_content};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(no_output_of_a_bpf_recording_has_the_marker, Bpf),
        case!(no_output_of_a_ptrace_recording_has_the_marker),
        case!(no_output_of_strace_text_has_the_marker, Program("strace")),
        case!(a_running_server_shows_its_arguments_only_on_request, Root),
        case!(arguments_are_kept_on_request),
        case!(arguments_that_nobody_asked_for_stay_on_their_old_tape),
        case!(a_damaged_line_is_quoted_only_on_the_terminal),
        case!(anonymising_leaves_only_the_kernels_words),
        case!(keep_leaves_only_what_its_pattern_spells),
    ]
}

/// In arguments, the environment and files' contents.
const SECRET: &str = "SECRET";
/// In the names of files and programs.
const NAME: &str = "HUSHED";

const JOB: [&str; 7] = [
    "env",
    "PGPASSWORD=SECRET",
    "./HUSHED-sh",
    "-c",
    "cat HUSHED/in > HUSHED/out; echo $PGPASSWORD $TOKEN >> HUSHED/out; ln -s out HUSHED/HUSHED",
    "mysql",
    "-pSECRET",
];

fn ready_for_job() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("HUSHED/in", "password=SECRET\n");
    scratch.shell("cp /bin/sh HUSHED-sh").ok();
    scratch
}

/// A file's content, with whatever is compressed in it unpacked.
fn plain(scratch: &Scratch, name: &str) -> String {
    let content = std::fs::read(scratch.join(name)).unwrap();
    match name.rsplit('.').next().unwrap() {
        "iot" => tape_content(&content),
        "html" => page_data(&content) + &String::from_utf8_lossy(&content),
        "parquet" => {
            let starts =
                (0..content.len()).filter(|&at| content[at..].starts_with(b"\x28\xb5\x2f\xfd"));
            let frames = starts.flat_map(|at| {
                let frame = zstd::Decoder::new(&content[at..]).unwrap().single_frame();
                std::io::Read::bytes(std::io::BufReader::new(frame)).map_while(Result::ok)
            });
            String::from_utf8_lossy(&Vec::from_iter(frames.chain(content.clone()))).into()
        }
        _ => String::from_utf8_lossy(&content).into(),
    }
}

/// Every kind of output that can be made of a trace, by name.
fn outputs(scratch: &Scratch, trace: &str) -> Vec<(&'static str, String)> {
    let made = [
        ("o.iot", "convert -o o.iot"),
        ("o.csv", "convert -o o.csv"),
        ("o.jsonl", "convert -o o.jsonl"),
        ("o.parquet", "convert -o o.parquet"),
        ("o.pftrace", "convert -o o.pftrace"),
        ("o.iolog", "convert -o o.iolog"),
        ("o.ioapps", "convert -o o.ioapps"),
        ("part.iot", "convert --path '*' --from 1ns -o part.iot"),
        ("again.iot", "replay --root root --timing asap -o again.iot"),
        ("o.html", "report -o o.html"),
        ("o.svg", "report -o o.svg"),
        ("o.prom", "latency --by file --prometheus o.prom"),
        ("stats.txt", "stats > stats.txt"),
        ("stats.json", "stats --json > stats.json"),
        ("print.txt", "print > print.txt"),
    ];
    let make = |(name, command): (&'static str, &str)| {
        scratch.shell(&format!(r#""$IOTAPE" {command} {trace} || [ $? = 1 ]"#)).ok();
        (name, plain(scratch, name))
    };
    made.map(make).into()
}

fn assert_no_marker_leaves(scratch: &Scratch, trace: &str) {
    for (name, content) in outputs(scratch, trace) {
        assert!(!content.contains(SECRET), "{name}");
        // This shows that the search sees into each format that names directories.
        assert!(
            content.contains(NAME) || ["o.iolog", "o.svg", "o.prom", "stats.txt"].contains(&name),
            "{name}"
        );
    }
    scratch.iotape(["convert", trace, "--anonymize", "-o", "shared.iot"]).ok();
    for (name, content) in outputs(scratch, "shared.iot") {
        assert!(!content.contains(SECRET) && !content.contains(NAME), "{name}");
    }
}

fn no_output_of_a_recording_has_the_marker(backend: &str) {
    let scratch = ready_for_job();
    let profile = ["profile", "--without=block", "--backend", backend, "-o", "app", "--"];
    let profile = scratch.iotape(profile).args(JOB);
    let shown = profile.env("TOKEN", SECRET).ok().stdout;
    for content in [shown, plain(&scratch, "app.iot"), plain(&scratch, "app.html")] {
        assert!(content.contains("env") && !content.contains(SECRET));
    }
    assert_no_marker_leaves(&scratch, "app.iot");
}

fn no_output_of_a_bpf_recording_has_the_marker() {
    no_output_of_a_recording_has_the_marker("bpf");
}

fn no_output_of_a_ptrace_recording_has_the_marker() {
    no_output_of_a_recording_has_the_marker("ptrace");
}

fn no_output_of_strace_text_has_the_marker() {
    let scratch = ready_for_job();
    let strace = scratch.run("strace").args(["-f", "-tttT", "-yvs999", "-o", "app.strace"]);
    strace.args(JOB).env("TOKEN", SECRET).ok();
    assert!(plain(&scratch, "app.strace").matches(SECRET).count() > 5);
    assert_no_marker_leaves(&scratch, "app.strace");
}

fn a_running_server_shows_its_arguments_only_on_request() {
    let scratch = Scratch::new();
    let script = r#"(exec -a 'server --token=SECRET' sleep 600) & server=$!; trap 'kill $server' EXIT
        until grep -q SECRET /proc/$server/cmdline && [ $(cat /proc/$server/comm) = sleep ]; do sleep 0.01; done
        for backend in auto ptrace; do
            "$IOTAPE" record --backend $backend -p $server --duration 10ms -o $backend.iot
        done
        "$IOTAPE" record -p $server --duration 10ms --with args -o asked.iot"#;
    scratch.shell(script).ok();
    for tape in ["auto.iot", "ptrace.iot"] {
        let content = plain(&scratch, tape);
        assert!(content.contains("sleep") && !content.contains(SECRET), "{tape}");
    }
    says(&plain(&scratch, "asked.iot"), "server --token=SECRET");
}

fn arguments_are_kept_on_request() {
    let scratch = Scratch::new();
    let profile = ["profile", "--with", "args", "--backend", "ptrace", "--", "true", "-pSECRET"];
    says(&scratch.iotape(profile).ok().stdout, "true -pSECRET");
    scratch.iotape(["convert", "true.iot", "-o", "copy.iot"]).ok();
    for name in ["true.html", "copy.iot"] {
        says(&plain(&scratch, name), "-pSECRET");
    }
}

fn arguments_that_nobody_asked_for_stay_on_their_old_tape() {
    let scratch = Scratch::new();
    scratch.write("old.iot", include_bytes!("../tape/golden/v1-events.iot"));
    says(&scratch.iotape(["stats", "old.iot"]).ok().stdout, "--fast");
    for (command, name) in [("convert", "new.iot"), ("report", "new.html")] {
        scratch.iotape([command, "old.iot", "-o", name]).ok();
        assert!(!plain(&scratch, name).contains("--fast"), "{name}");
    }
}

fn a_damaged_line_is_quoted_only_on_the_terminal() {
    let scratch = Scratch::new();
    let calls =
        "7 open(\"/a\", O_RDONLY) = 3\n7 read(3, \"password=SECRET\\n\", 40\n7 close(3) = 0\n";
    let log = "fio version 2 iolog\nSECRET\n/a add\n/a open\n/a read 0 1\n";
    let requests = crate::traces::block_writes(&[0]).replacen('\n', "\n  8,0 0 9 SECRET\n", 1);
    for trace in [calls, log, &requests] {
        scratch.write("trace", trace);
        says(&scratch.iotape(["report", "trace", "-o", "o.html"]).ok().stderr, "trace:2: ");
        let page = plain(&scratch, "o.html");
        assert!(page.contains("trace:2: ") && !page.contains(SECRET), "{trace}");
    }
}

fn anonymised(scratch: &Scratch, calls: Vec<String>, flags: &[&str]) -> String {
    scratch.write("trace", strace(calls));
    scratch.iotape(["convert", "trace", "--anonymize", "-o", "shared.iot"]).args(flags).ok();
    scratch.iotape(["print", "shared.iot"]).ok().stdout
}

fn anonymising_leaves_only_the_kernels_words() {
    let paths = [
        "/dev/HUSHED_vg",
        "/srv/HUSHED_vg/db",
        "/dev/sdHUSHED",
        "/dev/mapper/HUSHED-lv",
        "/sys/class/net/wg-HUSHED/mtu",
        "/proc/spl/kstat/zfs/HUSHED/state",
        "/sys/kernel/config/target/iscsi/iqn.2020-01.com.HUSHED:db",
        "/proc/fs/nfsfs/../../sys/net/ipv4/conf/vpn-HUSHED/forwarding",
        "/proc/self/status",
        "/dev/nvme0n1p2",
    ];
    let mut calls = Vec::from(paths.map(|path| format!("access({path:?}, F_OK) = 0")));
    calls.extend(["HUSHED_call(1) = 0", "close(3<anon_inode:[HUSHED]>) = 0"].map(String::from));
    let scratch = Scratch::new();
    let shown = anonymised(&scratch, calls, &[]);
    assert!(!plain(&scratch, "shared.iot").contains(NAME), "{shown}");
    for kept in ["/proc/self/status", "/dev/nvme0n1p2", "/sys/class/net/"] {
        says(&shown, kept);
    }
}

fn keep_leaves_only_what_its_pattern_spells() {
    let paths = ["/HUSHED/HUSHED1.wal", "/srv/public/HUSHED2", "/HUSHED/HUSHED3.txt"];
    let calls = paths.map(|path| format!("access({path:?}, F_OK) = 0")).into();
    let shown = anonymised(&Scratch::new(), calls, &["--keep", "*.wal", "--keep", "/srv/public/*"]);
    assert!(!shown.contains(NAME) && !shown.contains(".txt"), "{shown}");
    assert!(shown.contains(".wal") && shown.contains("/srv/public/"), "{shown}");
}
