//! Real threads that share files, locks and directories. The edges between their calls have exact
//! tests in the crate `simulate`.

use crate::script::{Script, clean, number, replay};
use iotape_testkit::{Case, Scratch, case};
use std::fs;

pub fn cases() -> Vec<Case> {
    vec![
        case!(processes_exclude_each_other_with_locks_as_they_did),
        case!(a_lock_that_was_granted_before_its_unlock_returned_is_granted),
        case!(a_read_that_overlapped_a_write_may_return_either_length),
        case!(a_removed_working_directory_can_still_be_opened),
        case!(each_process_has_its_own_working_directory),
        case!(a_pipe_that_the_trace_shows_late_does_not_block_the_replay),
        case!(five_thousand_threads_replay_at_once),
        case!(ten_thousand_short_processes_share_a_few_threads),
    ]
}

const THREAD: &str =
    "clone(child_stack=0x1, flags=CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_SIGHAND|CLONE_THREAD)";
const FORK: &str = "clone(child_stack=NULL, flags=SIGCHLD)";

fn saved(lines: &str) -> Scratch {
    let scratch = Scratch::new();
    Script::of(&lines.replace("FORK", FORK)).save(&scratch);
    scratch
}

fn replays_cleanly(lines: &str) -> serde_json::Value {
    let report = clean(replay(&saved(lines), &["--timing", "asap", "--repeat", "3"]));
    assert_eq!(report["outside_changes"], 0);
    report
}

fn processes_exclude_each_other_with_locks_as_they_did() {
    let lock = |kind| format!("{{l_type={kind}, l_whence=SEEK_SET, l_start=10, l_len=5}}");
    let (write, busy) = (lock("F_WRLCK"), "-1 EAGAIN (Resource temporarily unavailable)");
    let report = replays_cleanly(&format!(
        r#"1 openat(AT_FDCWD, "/w/f", O_RDWR|O_CREAT, 0644) = 3
        1 openat(AT_FDCWD, "/w/f", O_RDWR) = 4
        1 FORK = 2
        1 fcntl(3, F_SETLK, {write}) = 0
        1 fcntl(4, F_SETLK, {write}) = 0
        2 fcntl(3, F_SETLK, {write}) = {busy}
        1 close(4) = 0
        2 fcntl(3, F_SETLKW, {write}) = 0
        2 flock(4, LOCK_EX) = 0
        1 flock(3, LOCK_SH|LOCK_NB) = {busy}
        1 fcntl(3, F_SETLK, {write}) = {busy}
        2 exit_group(0) = ?
        2 +++ exited with 0 +++
        1 flock(3, LOCK_SH|LOCK_NB) = 0
        1 fcntl(3, F_SETLK, {write}) = 0"#
    ));
    assert!(report["skipped"].get("unsupported").is_none());
}

fn a_lock_that_was_granted_before_its_unlock_returned_is_granted() {
    let mut script = Script::of(&format!(
        r#"1 {FORK} = 2
        1 openat(AT_FDCWD, "/w/f", O_RDWR|O_CREAT, 0644) = 3
        2 openat(AT_FDCWD, "/w/f", O_RDWR) = 3
        1 flock(3, LOCK_EX) = 0"#
    ));
    script.timed(2, "flock(3, LOCK_EX) = 0", 10, 50).timed(1, "flock(3, LOCK_UN) = 0", 10, 500);
    let scratch = Scratch::new();
    script.save(&scratch);
    clean(replay(&scratch, &[]));
}

fn a_read_that_overlapped_a_write_may_return_either_length() {
    let mut script = Script::of(&format!(
        "1 openat(AT_FDCWD, \"/w/f\", O_RDWR|O_CREAT|O_EXCL, 0644) = 3\n1 {THREAD} = 2"
    ));
    script.timed(1, r#"pwrite64(3, ""..., 100, 0) = 100"#, 10, 50);
    script.timed(2, r#"pread64(3, "", 100, 0) = 0"#, 10, 500);
    let scratch = Scratch::new();
    script.save(&scratch);
    clean(replay(&scratch, &[]));
}

fn each_process_has_its_own_working_directory() {
    let scratch = saved(
        r#"1 chdir("/w") = 0
        1 mkdir("a", 0755) = 0
        1 FORK = 2
        2 chdir("a") = 0
        2 creat("child", 0644) = 3
        1 creat("parent", 0644) = 3
        1 rename("a", "b") = 0
        1 mkdir("a", 0755) = 0
        2 creat("moved", 0644) = 4"#,
    );
    clean(replay(&scratch, &["--timing", "asap"]));
    for path in ["parent", "b/child", "b/moved"] {
        assert!(scratch.join("root/w").join(path).is_file(), "{path}");
    }
}

fn a_pipe_that_the_trace_shows_late_does_not_block_the_replay() {
    replays_cleanly(
        r#"openat(AT_FDCWD, "/w/pipe", O_RDONLY) = 3
        fstat(3, {st_mode=S_IFIFO|0644, st_size=0, ...}) = 0
        read(3, ""..., 10) = 10"#,
    );
}

fn five_thousand_threads_replay_at_once() {
    let mut script = Script::of(r#"creat("/w/f", 0644) = 3"#);
    for tid in 2..5002 {
        script.timed(1, &format!("{THREAD} = {tid}"), 10, 1);
    }
    for tid in 2..5002 {
        script.timed(tid, &format!(r#"pwrite64(3, ""..., 10, {}) = 10"#, (tid - 2) * 10), 10, 1);
    }
    let scratch = Scratch::new();
    script.save(&scratch);
    assert_eq!(clean(replay(&scratch, &[]))["bytes_written"], 50_000);
    assert_eq!(fs::metadata(scratch.join("root/w/f")).unwrap().len(), 50_000);
}

fn ten_thousand_short_processes_share_a_few_threads() {
    let mut script = Script::default();
    for pid in 2..10_002 {
        script.call(1, &format!("{FORK} = {pid}"));
        script.call(pid, r#"openat(AT_FDCWD, "/w/log", O_WRONLY|O_CREAT|O_APPEND, 0644) = 3"#);
        script.call(pid, r#"write(3, ""..., 1) = 1"#).call(pid, "+++ exited with 0 +++");
        script.call(1, &format!("wait4(-1, NULL, 0, NULL) = {pid}"));
    }
    let scratch = Scratch::new();
    script.save(&scratch);
    // So few descriptors also show that each exit closes its file.
    let replay = "ulimit -n 64; $IOTAPE replay trace --root root --timing asap --json -o again.iot";
    assert_eq!(number(&clean(scratch.shell(replay))["bytes_written"]), 10_000);
    let threads = crate::script::operations(&scratch, "again.iot")
        .into_iter()
        .map(|row| row["tid"].to_string());
    let threads = std::collections::BTreeSet::from_iter(threads).len();
    assert!((2..100).contains(&threads), "{threads} threads");
}

fn a_removed_working_directory_can_still_be_opened() {
    let scratch = saved(
        r#"mkdir("/w/q", 0755) = 0
        chdir("/w/q") = 0
        rmdir("../q") = 0
        openat(AT_FDCWD, ".", O_RDONLY|O_DIRECTORY) = 3
        stat(".", {st_mode=S_IFDIR|0755, st_size=0, ...}) = 0
        close(3) = 0"#,
    );
    for flags in [&[][..], &["--confine", "descriptors"]] {
        assert_eq!(clean(replay(&scratch, flags))["outside_changes"], 0);
    }
}
