//! `iotape check`.

use crate::resolved::unindent;
use iotape_testkit::{Case, Run, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_root_cause_is_listed_once_and_nothing_changes),
        case!(a_user_is_told_what_they_may_not_do, Root, Program("setpriv")),
        case!(files_that_a_replay_would_alter_are_named_unless_mapped),
        case!(a_root_passes_if_it_can_be_prepared),
    ]
}

const TRACE: &str = r#"
    open("gone/a", O_RDONLY) = 3
    open("gone/b", O_RDONLY) = 3
    open("short", O_RDONLY) = 3
    read(3, ""..., 8) = 8
    open("short", O_RDWR) = 3
    write(3, "x", 1) = 1
    access("lock", F_OK) = -1 ENOENT (No such file or directory)
    mkdir("lock", 0755) = 0"#;

fn check(scratch: &Scratch, trace: &str) -> Run {
    scratch.write("trace", unindent(trace));
    scratch.iotape(["check", "trace", "--cwd", "."])
}

fn mend(scratch: &Scratch) {
    scratch.shell("rm -f lock; mkdir gone; touch gone/a gone/b; echo 12345678 > short").ok();
}

fn each_root_cause_is_listed_once_and_nothing_changes() {
    let scratch = Scratch::new();
    scratch.shell("echo 1 > short; touch lock").ok();
    let found = check(&scratch, TRACE).arg("--in-place").exits(1).stdout;
    let expected = "missing: /gone: a directory
        too short: /short: it has 2 bytes, and the trace reads 8 bytes
        must not exist: /lock: the trace finds nothing there at first
        3 problems";
    assert_eq!(found.replace(scratch.path().to_str().unwrap(), ""), unindent(expected));
    assert_eq!(scratch.shell("ls; cat short").ok().stdout, "lock\nshort\ntrace\n1\n");
    mend(&scratch);
    check(&scratch, TRACE).arg("--in-place").ok();
}

fn a_user_is_told_what_they_may_not_do() {
    let scratch = Scratch::new();
    mend(&scratch);
    scratch.write("trace", unindent(TRACE));
    let nobody =
        "cp $IOTAPE .; chmod 700 gone; setpriv --reuid 65534 --regid 65534 --clear-groups ./iotape";
    let found = scratch.shell(&format!("{nobody} check trace --cwd . --in-place")).exits(1).stdout;
    let causes: Vec<&str> =
        found.lines().filter(|line| line.starts_with("no permission")).collect();
    assert_eq!(causes.len(), 3, "{found}");
    assert!(causes[1].contains("/gone: ") && causes[2].contains("/short: cannot write"), "{found}");
}

fn files_that_a_replay_would_alter_are_named_unless_mapped() {
    let scratch = Scratch::new();
    mend(&scratch);
    let short = scratch.join("short").display().to_string();
    let said = check(&scratch, TRACE).arg("--in-place").ok().stderr;
    assert!(
        said.contains("1 existing file") && said.contains(&format!("overwrite {short}")),
        "{said}"
    );
    scratch.write("copy", "12345678");
    scratch.write("map", format!("{short} {}\r\n", scratch.join("copy").display()));
    assert_eq!(check(&scratch, TRACE).args(["--in-place", "--map", "map"]).ok().stderr, "");
}

fn a_root_passes_if_it_can_be_prepared() {
    let scratch = Scratch::new();
    check(&scratch, TRACE).args(["--root", "new"]).ok();
    assert!(!scratch.join("new").exists());
    assert!(
        check(&scratch, TRACE).args(["--root", "."]).exits(1).stdout.contains("did not prepare it")
    );
    let huge = "creat(\"f\", 0644) = 3\nfallocate(3, 0, 0, 60000000000000) = 0";
    for place in [&["--root", "new"][..], &["--in-place"]] {
        assert!(check(&scratch, huge).args(place).exits(1).stdout.starts_with("no space"));
    }
}
