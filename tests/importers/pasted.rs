//! strace text as it arrives from other people: quoted, collected, wrapped, old or compressed.

use iotape_testkit::{Case, Scratch, case, checkout};
use serde_json::Value;

pub fn cases() -> Vec<Case> {
    vec![
        case!(calls_are_found_behind_any_prefix),
        case!(each_case_gives_its_bytes),
        case!(the_call_on_which_a_hang_ends_never_returned),
        case!(a_resumed_line_gives_the_time_that_the_call_waited),
        case!(unknown_flags_are_named),
        case!(a_file_of_a_set_brings_in_only_its_own_run, Program("strace")),
        case!(a_compressed_trace_reads_or_the_cure_is_named, Program("zstd")),
    ]
}

fn text(name: &str) -> String {
    std::fs::read_to_string(checkout(&format!("tests/importers/pasted/{name}.strace"))).unwrap()
}

/// What a command prints for a trace that it has no complaint about.
#[track_caller]
fn run(command: &str, trace: &str) -> String {
    let scratch = Scratch::new();
    scratch.write("t", trace);
    let finished = scratch.iotape(command.split(' ')).arg("t").ok();
    assert_eq!(finished.stderr, "", "{trace}");
    finished.stdout
}

#[track_caller]
fn stats(trace: &str) -> Value {
    serde_json::from_str(&run("stats --json", trace)).unwrap()
}

fn bytes(stats: &Value) -> [u64; 2] {
    let files = stats["files"].as_array().unwrap();
    ["bytes_read", "bytes_written"].map(|key| files.iter().filter_map(|it| it[key].as_u64()).sum())
}

fn calls_are_found_behind_any_prefix() {
    for name in ["compose", "grep-of-ff", "journald", "mail"] {
        let stats = stats(&text(&format!("prefix-{name}")));
        assert_eq!((&stats["events"], bytes(&stats)), (&7.into(), [4096; 2]), "{name}");
    }
    let clean = "7 10:00:00.1 open(\"/a\", O_RDONLY) = 3 <0.1>\n7 10:00:00.3 read(3,  <unfinished ...>\n\
        8 10:00:00.4 getppid() = 1 <0.1>\n7 10:00:00.6 <... read resumed>\"\", 9) = 9 <0.3>\n7 10:00:00.7 +++ exited with 0 +++\n";
    for prefix in [
        ">> ",
        "3: ",
        "[1,0]<stderr>:",
        "2024-03-04T10:00:37.123456Z stderr F ",
        "2024-03-04 10:00:37,123 INFO run(job) ",
        "[pod/db-0/db] ",
        "logs/a.txt:12:",
    ] {
        let prefixed: String = clean.lines().map(|line| format!("{prefix}{line}\n")).collect();
        assert_eq!(run("print", &format!("Hello,\n\n{prefixed}")), run("print", clean), "{prefix}");
    }
}

fn each_case_gives_its_bytes() {
    for (name, expected) in [
        ("secontext", [100, 0]),
        ("wrapped-lines", [700, 0]),
        ("old-strace-aio", [4096, 4096]),
        ("new-flags", [0, 8192]),
    ] {
        assert_eq!(bytes(&stats(&text(name))), expected, "{name}");
    }
    let quoted: String = text("wrapped-lines").lines().map(|line| format!("> {line}\n")).collect();
    assert_eq!(bytes(&stats(&quoted)), [700, 0]);
    let whole = "open(\"/a b\", O_RDONLY) = -1 ENOENT (No such file or directory) <0.000010>\n";
    for (space, _) in whole
        .match_indices(' ')
        .filter(|(at, _)| !whole[..*at].ends_with("-1") && !whole[..*at].ends_with("ENOENT"))
    {
        let wrapped = format!("close(3) = 0 <0.1>\n{}\n{}", &whole[..space], &whole[space + 1..]);
        assert_eq!(
            run("print", &wrapped),
            run("print", &format!("close(3) = 0 <0.1>\n{whole}")),
            "{wrapped}"
        );
    }
}

fn the_call_on_which_a_hang_ends_never_returned() {
    let ended = text("blocked-last-call").replace("read(3, ", "read(3,  <unfinished ...>) = ?");
    let expected = run("print", &ended);
    assert!(expected.contains("read"), "{expected}");
    assert_eq!(run("print", &text("blocked-last-call")), expected);
    // strace itself has not ended the line.
    let scratch = Scratch::new();
    for call in ["read(3, ", "fsync(3", "write(3, \"a\", 1"] {
        scratch.write("t", format!("open(\"/a\", O_RDWR) = 3\n{call}"));
        let stats = scratch.iotape(["stats", "--json", "t"]).ok().json();
        assert_eq!([&stats["events"], &stats["unparsed"]], [2, 0], "{call}");
    }
}

fn a_resumed_line_gives_the_time_that_the_call_waited() {
    let trace = text("resumed-time-ignored");
    assert_eq!(stats(&trace)["duration_s"], 6.0);
    let scratch = Scratch::new();
    scratch.write("t", trace);
    let rows = scratch.iotape(["convert", "t", "--to", "csv", "-o", "-"]).ok().stdout;
    let waits = rows.lines().filter(|row| row.contains("rmdir") && row.contains(",3000000000,"));
    assert_eq!(waits.count(), 2, "{rows}");
}

fn unknown_flags_are_named() {
    let known = run("print", &text("new-flags"));
    assert!(known.contains("FALLOC_FL_WRITE_ZEROES") && known.contains("RWF_NOSIGNAL"), "{known}");
    let scratch = Scratch::new();
    scratch.write(
        "t",
        text("new-flags").replace("RWF_ATOMIC", "RWF_LATER").replace("O_CREAT", "O_NEW"),
    );
    let warning = scratch.iotape(["stats", "t"]).ok().stderr;
    assert!(warning.contains("does not know: O_NEW, RWF_LATER"), "{warning}");
}

fn a_file_of_a_set_brings_in_only_its_own_run() {
    let scratch = Scratch::new();
    let script = "for count in 1 2; do
            strace -ff -ttt -T -y -o app sh -c \"dd if=/dev/zero of=out bs=4k count=$count status=none; :\"
            ls -t app.* | head -n 1 > last$count
        done";
    scratch.shell(script).ok();
    let last = |run: u64| std::fs::read_to_string(scratch.join(format!("last{run}"))).unwrap();
    for (input, written) in [(last(1).trim(), 4096), (last(2).trim(), 8192), ("app", 8192)] {
        let finished = scratch.iotape(["stats", "--json", input]).ok();
        assert_eq!(bytes(&finished.json())[1], written, "{input}");
        assert!(finished.stderr.contains("left out 2 files of other runs"), "{}", finished.stderr);
    }
}

fn a_compressed_trace_reads_or_the_cure_is_named() {
    let scratch = Scratch::new();
    scratch.write("t", text("secontext"));
    scratch.shell("cat t | zstd -q --long=31 > t.zst").ok();
    assert_eq!(bytes(&scratch.iotape(["stats", "--json", "t.zst"]).ok().json()), [100, 0]);
    scratch.write("t.bz2", "BZh91AY&SY");
    scratch.iotape(["stats", "t.bz2"]).refused("compressed with bzip2");
}
