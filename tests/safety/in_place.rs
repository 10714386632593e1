//! A replay on the real paths holds, evicts and creates nothing that is another's.

use crate::traces::{says, snapshot, strace, text};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_live_file_is_not_locked_evicted_or_opened_for_writing, Program("strace")),
        case!(a_cold_recording_evicts_no_live_file_unless_asked, Program("strace")),
        case!(a_rule_protects_its_files_however_it_is_written),
        case!(a_rule_that_matches_nothing_is_named_and_stops_a_replay_in_place),
        case!(a_map_line_moves_a_directory_but_not_for_ioreplay),
        case!(no_file_is_made_in_another_users_directory, Root),
        case!(no_file_is_made_among_the_systems),
    ]
}

/// The calls that a command made, and its own output.
fn witnessed(scratch: &Scratch, command: &str) -> (String, iotape_testkit::Finished) {
    let finished = scratch.shell(&format!(r#"strace -f -y -o log "$IOTAPE" {command}"#)).ok();
    let log = text(scratch, "log");
    let on_file = log.lines().filter(|line| line.contains("app.db") && !line.contains("read("));
    (on_file.collect::<Vec<_>>().join("\n"), finished)
}

fn a_live_file_is_not_locked_evicted_or_opened_for_writing() {
    let scratch = Scratch::new();
    scratch.write("app.db", "precious");
    scratch.write("copy/app.db", "precious");
    let lock = "{l_type=F_WRLCK, l_whence=SEEK_SET, l_start=0, l_len=0}";
    let calls = [
        r#"open("app.db", O_RDWR) = 3"#,
        &format!("fcntl(3, F_SETLKW, {lock}) = 0"),
        "flock(3, LOCK_EX) = 0",
        "fadvise64(3, 0, 0, POSIX_FADV_DONTNEED) = 0",
        "close(3) = 0",
        r#"open("app.db", O_RDONLY) = 3"#,
        &format!("fcntl(3, F_OFD_SETLK, {}) = 0", lock.replace("WR", "RD")),
        &format!("fcntl(3, F_SETLK, {}) = 0", lock.replace("WR", "UN")),
    ];
    scratch.write("trace", strace(calls));
    let holds = ["SETLK", "LOCK_EX", "DONTNEED", "O_RDWR"];
    let replay = "replay trace --cwd . --in-place --json";
    let (log, finished) = witnessed(&scratch, replay);
    assert!(log.contains("O_RDONLY") && !holds.iter().any(|hold| log.contains(hold)), "{log}");
    let report = finished.json();
    assert_eq!((&report["replayed"], &report["skipped"]["live-file"]), (&3.into(), &5.into()));
    for allowed in ["--overwrite", "--map app.db=copy/app.db"] {
        let (log, _) = witnessed(&scratch, &format!("{replay} {allowed}"));
        assert!(holds.iter().all(|hold| log.contains(hold)), "{allowed}: {log}");
    }
}

fn a_cold_recording_evicts_no_live_file_unless_asked() {
    let scratch = Scratch::new();
    scratch.write("app.db", [1; 4096]);
    let trace = strace([r#"open("app.db", O_RDONLY) = 3"#]);
    scratch.write("trace", trace + "7 1.1 read(3, \"\"..., 4096) = 4096 <0.050000>\n");
    let (log, finished) = witnessed(&scratch, "replay trace --cwd . --in-place");
    assert!(!log.contains("DONTNEED") && !log.contains("fdatasync"), "{log}");
    says(&finished.stderr, "--cache cold evicts them");
    says(&witnessed(&scratch, "replay trace --cwd . --in-place --cache cold").0, "DONTNEED");
}

/// A file `data/db`, and a trace that overwrites it.
fn overwriting() -> Scratch {
    let scratch = Scratch::new();
    let open = format!("open({:?}, O_WRONLY|O_TRUNC) = 3", scratch.write("data/db", "precious"));
    scratch.write("trace", strace([&open, r#"write(3, ""..., 5) = 5"#]));
    scratch
}

const OVERWRITE: [&str; 4] = ["replay", "trace", "--in-place", "--overwrite"];

fn a_rule_protects_its_files_however_it_is_written() {
    let scratch = overwriting();
    std::os::unix::fs::symlink("data", scratch.join("link")).unwrap();
    for rule in [
        "@/data/*",
        "@/data/",
        "@/data",
        "@/data/db # why",
        "\"@/data/db\"",
        "'@/data' # why",
        "@/link",
    ] {
        scratch.write("ignore", rule.replace('@', scratch.path().to_str().unwrap()) + "\r\n");
        scratch.iotape(OVERWRITE).args(["--ignore", "ignore"]).ok();
        assert_eq!(text(&scratch, "data/db"), "precious", "{rule}");
    }
}

fn a_rule_that_matches_nothing_is_named_and_stops_a_replay_in_place() {
    let scratch = overwriting();
    scratch.write("ignore", "# the database\n/dta/db\n");
    scratch.write("map", "/dta /new\n");
    for (rule, named) in [
        ("--ignore ignore", "ignore:2: /dta/db matches nothing"),
        ("--map map", "map:1: /dta matches nothing"),
        ("--map /dta=/new", "--map /dta=/new matches nothing"),
        ("--only /dta", "--only /dta matches nothing"),
    ] {
        let with_rule = |command: &[&str]| scratch.iotape(command).args(rule.split(' '));
        with_rule(&OVERWRITE).refused(named);
        says(&with_rule(&["check", "trace", "--in-place"]).exits(1).stderr, named);
        says(&with_rule(&["replay", "trace", "--root", "root"]).ok().stderr, named);
    }
    scratch
        .iotape(["ioreplay", "-r", "-f", "trace", "-i", "ignore", "--overwrite"])
        .refused("/dta/db");
    assert_eq!(text(&scratch, "data/db"), "precious");
}

fn a_map_line_moves_a_directory_but_not_for_ioreplay() {
    let scratch = overwriting();
    scratch.write("new/db", "");
    scratch.write("map", format!("{:?} new # why\n", scratch.join("data")));
    scratch.iotape(["ioreplay", "-r", "-f", "trace", "-m", "map"]).refused("would alter");
    scratch.iotape(OVERWRITE).args(["--map", "map"]).ok();
    assert_eq!(text(&scratch, "data/db"), "precious");
    assert_eq!(scratch.join("new/db").metadata().unwrap().len(), 5);
}

fn no_file_is_made_in_another_users_directory() {
    let (scratch, server) = (Scratch::new(), Scratch::new());
    server.shell("chown nobody .").ok();
    let (made, found) = (server.join("new/server.pid"), server.join("missing"));
    let calls = [
        format!("mkdir({:?}, 0755) = 0", server.join("new")),
        format!("creat({made:?}, 0644) = 3"),
    ];
    scratch.write("trace", strace(calls));
    scratch.write("needs", strace([format!("access({found:?}, F_OK) = 0")]));
    for command in ["ioreplay -r -f trace", "replay trace --in-place", "ioreplay -p -f needs"] {
        scratch.iotape(command.split(' ')).refused("of another user");
    }
    assert!(snapshot(server.path()).is_empty());
    scratch.iotape(["ioreplay", "-p", "-f", "needs", "--overwrite"]).ok();
    scratch
        .iotape(["ioreplay", "-r", "-f"])
        .arg(scratch.join("trace"))
        .current_dir(server.path())
        .ok();
    assert!(made.exists() && found.exists());
}

/// `check` lists what a replay refuses, and cannot make a file if that list is wrong.
fn no_file_is_made_among_the_systems() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink("/etc", scratch.join("link")).unwrap();
    for path in ["/etc/iotape-test", "/iotape-test", "link/iotape-test"] {
        scratch.write("trace", strace([format!("mkdir({path:?}, 0755) = 0")]));
        let said = scratch.iotape(["check", "trace", "--cwd", ".", "--in-place"]).finish().stderr;
        says(&said, "would create 1 file among the system's");
    }
}
