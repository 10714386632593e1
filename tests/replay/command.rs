//! The flags of `replay`, and what it says. A replay can always be late, so these tests put only
//! lower bounds on its time, or upper bounds that are hours wide.

use crate::script::{Script, clean, fingerprint, replay};
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_call_that_is_not_issued_is_counted_by_reason),
        case!(a_mismatch_is_described_and_the_status_is_1),
        case!(diff_keeps_the_gaps_and_not_the_calls_time),
        case!(exact_keeps_the_starts_and_scale_multiplies_them),
        case!(a_wait_for_a_child_or_a_pipe_ends_with_its_cause),
        case!(a_trace_without_times_replays_only_asap),
        case!(only_and_ignore_leave_files_out_and_map_moves_them),
        case!(what_is_renamed_or_linked_into_the_replayed_paths_is_there),
        case!(times_are_set_through_any_descriptor),
        case!(a_directory_that_is_renamed_in_brings_its_files),
        case!(a_closed_pipe_does_not_hide_a_mismatch),
        case!(a_replay_that_cannot_keep_up_says_so),
        case!(a_replays_tape_compares_equal_to_its_recording),
        case!(the_files_side_of_a_copy_is_replayed),
        case!(a_selected_part_finds_the_files_that_the_rest_made),
        case!(changes_from_outside_are_made_and_counted_apart),
        case!(
            in_place_spares_files_that_exist_unless_they_are_mapped_or_given_up,
            Program("strace")
        ),
        case!(repeats_give_a_median_and_copies_have_their_own_trees),
        case!(a_replay_waits_for_its_start_and_takes_its_rank),
        case!(each_rank_of_mpirun_has_its_own_root_and_tape, Program("mpirun")),
        case!(a_low_limit_on_open_files_is_raised_or_named),
        case!(ctrl_c_ends_the_replay_and_spares_an_earlier_tape),
        case!(a_replay_says_what_its_trace_could_not_see),
    ]
}

const HOUR: u64 = 3_600_000_000;
const CREATE: &str = r#"openat(AT_FDCWD, "/w/f", O_RDWR|O_CREAT|O_EXCL, 0644) = 3"#;
const WRITE: &str = r#"write(3, ""..., 100) = 100"#;

fn saved(script: &Script) -> Scratch {
    let scratch = Scratch::new();
    script.save(&scratch);
    scratch
}

fn elapsed(report: &Value) -> f64 {
    report["elapsed_s"].as_f64().unwrap()
}

fn size(scratch: &Scratch, path: &str) -> Option<u64> {
    fs::metadata(scratch.join(path)).ok().map(|metadata| metadata.len())
}

fn each_call_that_is_not_issued_is_counted_by_reason() {
    let scratch = saved(&Script::of(
        r#"pipe([3, 4]) = 0
        write(4, ""..., 1) = 1
        socket(AF_INET, SOCK_STREAM, IPPROTO_IP) = 5
        openat(AT_FDCWD, "/dev/tty", O_RDWR) = 6
        openat(AT_FDCWD, "/dev/null", O_RDWR) = 7
        openat(AT_FDCWD, "/proc/meminfo", O_RDONLY) = 8
        openat(AT_FDCWD, "/sys/kernel/mm", O_RDONLY) = 9
        openat(AT_FDCWD, "/dev/shm/f", O_RDWR|O_CREAT, 0600) = 10
        fsync(10) = -1 EINTR (Interrupted system call)
        fchown(10, 1, 1) = 0
        unlink("/w/locked") = -1 EACCES (Permission denied)
        rename("/dev/shm/f", "/w/f") = -1 EXDEV (Invalid cross-device link)
        write(10, ""..., 7) = 7
        write(44, ""..., 7) = 7
        exit_group(0) = ?"#,
    ));
    let report = clean(replay(&scratch, &[]));
    let reasons = json!({"pipe": 2, "socket": 1, "terminal": 1, "character-device": 1, "procfs": 1, "sysfs": 1,
        "interrupted": 1, "depends-on-user": 2, "depends-on-mounts": 1, "unknown-descriptor": 1, "no-file": 1});
    assert_eq!((&report["skipped"], &report["replayed"]), (&reasons, &json!(2)));
    assert_eq!(size(&scratch, "root/dev/shm/f"), Some(7));
}

fn a_mismatch_is_described_and_the_status_is_1() {
    let full = "fsync(3) = -1 ENOSPC (No space left on device)";
    let scratch = saved(Script::of(CREATE).call(1, r#"write(3, ""..., 100) = 60"#).call(1, full));
    let report = replay(&scratch, &[]).exits(1).json();
    assert_eq!(report["mismatches"], 2);
    let first =
        json!({"call": "write", "path": "/w/f", "recorded": "60 bytes", "replayed": "100 bytes"});
    assert_eq!(report["first_mismatches"][0], first);
    let text = scratch.iotape(["replay", "trace", "--root", "root"]).exits(1).stdout;
    assert!(text.contains("mismatches  2") && text.contains("ENOSPC"), "{text}");
}

fn diff_keeps_the_gaps_and_not_the_calls_time() {
    let mut script = Script::of(CREATE);
    script.timed(1, "fsync(3) = 0", 1000, HOUR).timed(1, WRITE, HOUR + 300_000, 1);
    let finished = replay(&saved(&script), &[]).ok();
    assert!(
        elapsed(&finished.json()) >= 0.29 && finished.json()["original_s"].as_f64() > Some(3600.0)
    );
    assert!(finished.stderr.contains("predicts no run time"), "{}", finished.stderr);
}

fn exact_keeps_the_starts_and_scale_multiplies_them() {
    let mut script = Script::of(CREATE);
    script.timed(1, "fsync(3) = 0", 1000, HOUR).timed(1, WRITE, HOUR, 1);
    let scratch = saved(&script);
    assert!(elapsed(&clean(replay(&scratch, &["--timing", "exact", "--scale", "0.0001"]))) >= 0.36);
    assert_eq!(clean(replay(&scratch, &["--timing", "asap"]))["timing"], "asap");
    replay(&scratch, &["--scale", "-1"]).refused("not negative");
}

fn a_wait_for_a_child_or_a_pipe_ends_with_its_cause() {
    let mut script = Script::of(&format!(
        "pipe([4, 5]) = 0\n{CREATE}\nclone(child_stack=NULL, flags=SIGCHLD) = 2"
    ));
    script.timed(2, "fsync(3) = 0", 1000, HOUR);
    let text = |script: &Script| fs::read_to_string(saved(script).join("trace")).unwrap();
    let trace = text(&script)
        + r#"2 1700003600.100000 write(5, ""..., 1) = 1 <0.000001>
1 1700000000.010000 read(4, ""..., 1) = 1 <3600.090100>
2 1700003600.200000 fsync(3) = 0 <3600.000000>
2 1700007200.300000 +++ exited with 0 +++
1 1700003600.110000 wait4(-1, NULL, 0, NULL) = 2 <3600.190100>
1 1700007200.400000 write(3, ""..., 1) = 1 <0.000001>
"#;
    let scratch = Scratch::new();
    scratch.write("trace", trace);
    assert!(elapsed(&clean(replay(&scratch, &[]))) >= 0.38);
}

fn a_trace_without_times_replays_only_asap() {
    let scratch = Scratch::new();
    scratch.write("trace", format!("{CREATE}\n{WRITE}\n"));
    let finished = replay(&scratch, &[]).ok();
    assert!(finished.json()["timing"] == "asap" && finished.stderr.contains("only asap"));
    replay(&scratch, &["--timing", "exact"]).refused("no times");
}

fn only_and_ignore_leave_files_out_and_map_moves_them() {
    let mut script = Script::default();
    for path in ["/usr/a", "/data/b", "/data/c.tmp"] {
        script.call(1, &format!(r#"creat("{path}", 0644) = 3"#)).call(1, WRITE);
        script.timed(1, "close(3) = 0", 1000, 200_000).timed(1, "getpid() = 1", 200_000, 1);
    }
    let scratch = saved(&script);
    scratch.write("ignored", "*.tmp\n");
    let report =
        clean(replay(&scratch, &["--only", "/data", "--ignore", "ignored", "--map", "/data=/new"]));
    assert_eq!(report["skipped"], json!({"outside-only": 3, "ignored": 3, "no-file": 3}));
    let sizes = ["root/new/b", "root/new/c.tmp", "root/data/b", "root/usr/a"]
        .map(|path| size(&scratch, path));
    assert_eq!(sizes, [Some(100), None, None, None]);
    assert!(elapsed(&report) >= 0.39, "the calls that are left out keep their time");
}

fn the_files_side_of_a_copy_is_replayed() {
    let scratch = saved(&Script::of(&format!(
        "{CREATE}\npipe([4, 5]) = 0\nsplice(4, NULL, 3, NULL, 65536, 0) = 300\nsendfile(5, 3, [100] => [250], 150) = 150"
    )));
    let report = clean(replay(&scratch, &[]));
    assert_eq!((&report["bytes_written"], &report["bytes_read"]), (&json!(300), &json!(150)));
}

fn a_selected_part_finds_the_files_that_the_rest_made() {
    let mut script = Script::of(&format!(
        "{CREATE}\n{WRITE}\nrename(\"/w/f\", \"/w/g\") = 0\nclone(child_stack=NULL, flags=SIGCHLD) = 2"
    ));
    script.timed(1, WRITE, HOUR, 1).call(2, r#"pread64(3, ""..., 4096, 0) = 200"#);
    script.call(2, r#"access("/w/g", F_OK) = 0"#).timed(1, r#"unlink("/w/g") = 0"#, HOUR, 1);
    let scratch = saved(&script);
    let report = clean(replay(&scratch, &["--from", "3600s", "--to", "3601s"]));
    assert_eq!(
        [&report["replayed"], &report["bytes_written"], &report["bytes_read"]],
        [3, 100, 200]
    );
    assert_eq!(size(&scratch, "root/w/g"), Some(200));
    let report = clean(replay(&scratch, &["--pid", "2", "--timing", "asap"]));
    assert_eq!([&report["replayed"], &report["bytes_written"], &report["bytes_read"]], [2, 0, 200]);
}

fn changes_from_outside_are_made_and_counted_apart() {
    let scratch = saved(&Script::of(
        r#"access("/w/job", F_OK) = -1 ENOENT (No such file)
        openat(AT_FDCWD, "/w/job", O_RDONLY) = 3
        read(3, ""..., 4096) = 700
        close(3) = 0
        access("/w/job", F_OK) = -1 ENOENT (No such file)"#,
    ));
    for flags in [&[][..], &["--confine", "descriptors"]] {
        let report = clean(replay(&scratch, flags));
        assert_eq!([&report["outside_changes"], &report["bytes_read"]], [2, 700]);
    }
}

fn in_place_spares_files_that_exist_unless_they_are_mapped_or_given_up() {
    let scratch = Scratch::new();
    scratch.shell("mkdir data copy; strace -f -tttT -o trace sh -c 'echo 1234 > data/f'").ok();
    let [data, copy] = ["data", "copy"].map(|name| scratch.join(name).display().to_string());
    let in_place = || {
        scratch
            .iotape(["replay", "trace", "--in-place", "--json", "--only", &data, "--cwd"])
            .arg(scratch.path())
    };
    scratch.write("data/f", "precious");
    let before = fingerprint(&scratch.join("data"));
    in_place().refused(&format!("{data}/f"));
    clean(in_place().args(["--map", &format!("{data}={copy}")]));
    assert_eq!((fingerprint(&scratch.join("data")), size(&scratch, "copy/f")), (before, Some(5)));
    clean(in_place().arg("--overwrite"));
    assert_eq!(size(&scratch, "data/f"), Some(5));
}

fn repeats_give_a_median_and_copies_have_their_own_trees() {
    let scratch = saved(Script::of(CREATE).call(1, WRITE));
    let report = clean(replay(&scratch, &["--repeat", "3", "--copies", "2"]));
    let mut runs = Vec::from_iter(
        report["runs_s"].as_array().unwrap().iter().map(|run| run.as_f64().unwrap()),
    );
    runs.sort_by(f64::total_cmp);
    assert_eq!(report["spread_s"], json!({"min": runs[0], "max": runs[2]}));
    assert!((elapsed(&report) - runs[1]).abs() < 1e-9);
    assert_eq!([&report["replayed"], &report["bytes_written"]], [4, 200]);
    assert_eq!(
        ["root/copy-1/w/f", "root/copy-2/w/f"].map(|path| size(&scratch, path)),
        [Some(100); 2]
    );
    clean(replay(&scratch, &[]));
    assert!(!scratch.join("root/copy-1").exists());
    let foreign = scratch.iotape(["replay", "trace", "--root", ".", "--copies", "2"]);
    foreign.exits(2);
    assert!(!scratch.join("copy-1").exists());
}

fn a_replay_waits_for_its_start_and_takes_its_rank() {
    let scratch = saved(Script::of(CREATE).call(1, WRITE));
    let start = SystemTime::now() + Duration::from_millis(1500);
    let time = start.duration_since(UNIX_EPOCH).unwrap().as_secs_f64().to_string();
    let ranked =
        || scratch.iotape(["replay", "trace", "--root", "root-{rank}", "-o", "{rank}.iot"]);
    ranked().args(["--start-at", &time]).env("SLURM_PROCID", "7").ok();
    let written = fs::metadata(scratch.join("root-7/w/f")).unwrap().modified().unwrap();
    assert!(written + Duration::from_millis(500) >= start && scratch.join("7.iot").exists());
    ranked().refused("needs a rank");
    assert!(
        replay(&scratch, &["--start-at", "1000"])
            .ok()
            .stderr
            .contains("after the time of --start-at")
    );
}

fn each_rank_of_mpirun_has_its_own_root_and_tape() {
    let scratch = saved(Script::of(CREATE).call(1, WRITE));
    scratch
        .shell(
            "mpirun --allow-run-as-root --oversubscribe -n 3 \
         $IOTAPE replay trace --root 'root-{rank}' -o '{rank}.iot' --start-at $(($(date +%s) + 2))",
        )
        .ok();
    for rank in 0..3 {
        assert_eq!(size(&scratch, &format!("root-{rank}/w/f")), Some(100));
        let stats = scratch.iotape(["stats", "--json", &format!("{rank}.iot")]).ok().json();
        assert_eq!(stats["files"][0]["bytes_written"], 100);
    }
}

fn a_low_limit_on_open_files_is_raised_or_named() {
    let mut script = Script::default();
    for fd in 3..203 {
        script.call(1, &format!(r#"creat("/w/{fd}", 0644) = {fd}"#));
    }
    let scratch = saved(&script);
    let limited =
        |flag| scratch.shell(&format!("ulimit {flag} 40; $IOTAPE replay trace --root root --json"));
    assert_eq!(clean(limited("-Sn"))["replayed"], 200);
    limited("-n").refused("raise `ulimit -n`");
}

fn ctrl_c_ends_the_replay_and_spares_an_earlier_tape() {
    let scratch = saved(Script::of(CREATE).timed(1, WRITE, HOUR, 1));
    scratch.write("out/tape", "earlier");
    let interrupt = "$IOTAPE replay trace --root root -o out/tape &
        until [ -e root/w/f ]; do kill -0 $!; sleep 0.02; done; kill -INT $!; wait $!";
    scratch.shell(interrupt).exits(130);
    assert_eq!(fs::read_to_string(scratch.join("out/tape")).unwrap(), "earlier");
    assert_eq!(fs::read_dir(scratch.join("out")).unwrap().count(), 1);
    clean(replay(&scratch, &["--timing", "asap"]));
}

fn a_replay_says_what_its_trace_could_not_see() {
    let mut script = Script::of(CREATE);
    script
        .call(1, WRITE)
        .call(1, "mmap(NULL, 4096, PROT_READ|PROT_WRITE, MAP_SHARED, 3, 0) = 0x7f0000000000");
    script
        .call(1, "io_uring_setup(4, {flags=0}) = 4")
        .call(1, "io_uring_enter(4, 1, 1, IORING_ENTER_GETEVENTS, NULL, 8) = 1");
    let warnings = replay(&saved(&script), &[]).ok().stderr;
    assert!(warnings.contains("--with mmap") && warnings.contains("io_uring"), "{warnings}");
}

/// Replays without `/out`, by `--only` and by `--ignore`, and gives `check` the report of each.
fn without_out(lines: &str, check: impl Fn(&Scratch, &Value)) {
    let scratch = saved(&Script::of(lines));
    scratch.write("ignored", "/out/*\n/out/*/*\n/out/*/*/*\n");
    for flags in [["--only", "/in"], ["--ignore", "ignored"]] {
        let report = clean(replay(&scratch, &flags).args(["--timing", "asap"]));
        assert_eq!(report["warnings"], json!([]));
        check(&scratch, &report);
    }
}

fn what_is_renamed_or_linked_into_the_replayed_paths_is_there() {
    let lines = r#"stat("/in/y", {st_mode=S_IFREG|0644, st_size=9, ...}) = 0
        openat(AT_FDCWD, "/out/x", O_RDWR|O_CREAT|O_EXCL, 0644) = 3
        write(3, ""..., 100) = 100
        fchmod(3, 0755) = 0
        rename("/out/x", "/in/y") = 0
        write(3, ""..., 20) = 20
        access("/in/y", X_OK) = 0
        openat(AT_FDCWD, "/in/y", O_RDONLY) = 4
        read(4, ""..., 4096) = 120
        rename("/in/y", "/out/y") = 0
        access("/in/y", F_OK) = -1 ENOENT (No such file)
        truncate("/out/y", 50) = 0
        link("/out/y", "/in/back") = 0
        openat(AT_FDCWD, "/in/back", O_RDONLY) = 5
        read(5, ""..., 4096) = 50
        openat(AT_FDCWD, "/out/old", O_WRONLY|O_APPEND) = 6
        write(6, ""..., 7) = 7
        rename("/out/old", "/in/old") = 0
        openat(AT_FDCWD, "/in/old", O_RDONLY) = 7
        read(7, ""..., 4096) = 7
        rename("/out/found", "/in/found") = 0
        openat(AT_FDCWD, "/in/found", O_RDONLY) = 8
        read(8, ""..., 4096) = 3000
        symlink("found", "/out/link") = 0
        rename("/out/link", "/in/link") = 0
        readlink("/in/link", "found", 99) = 5
        creat("/out/other", 0644) = 9
        write(9, ""..., 4) = 4
        renameat2(AT_FDCWD, "/in/old", AT_FDCWD, "/out/other", RENAME_EXCHANGE) = 0
        openat(AT_FDCWD, "/in/old", O_RDONLY) = 10
        read(10, ""..., 4096) = 4
        openat(AT_FDCWD, "/out/", O_RDWR|O_TMPFILE, 0600) = 11
        write(11, ""..., 33) = 33
        linkat(AT_FDCWD, "/proc/self/fd/11", AT_FDCWD, "/in/named", AT_SYMLINK_FOLLOW) = 0
        openat(AT_FDCWD, "/in/named", O_RDONLY) = 12
        read(12, ""..., 4096) = 33"#;
    without_out(lines, |scratch, report| {
        assert_eq!([&report["bytes_written"], &report["bytes_read"]], [20, 3214]);
        let sizes = ["y", "back", "old"].map(|name| size(scratch, &format!("root/in/{name}")));
        assert_eq!(sizes, [None, Some(50), Some(4)]);
    });
}

fn times_are_set_through_any_descriptor() {
    let lines = r#"creat("/w/f", 0644) = 3
        utimensat(3, NULL, NULL, 0) = 0
        openat(AT_FDCWD, "/w/f", O_RDONLY|O_PATH) = 4
        utimensat(AT_FDCWD, "/proc/self/fd/4", NULL, 0) = 0"#;
    assert_eq!(clean(replay(&saved(&Script::of(lines)), &[]))["replayed"], 4);
}

fn a_directory_that_is_renamed_in_brings_its_files() {
    let lines = r#"mkdir("/out/new", 0755) = 0
        mkdir("/out/new/sub", 0755) = 0
        creat("/out/new/sub/f", 0644) = 3
        write(3, ""..., 100) = 100
        close(3) = 0
        rename("/out/new", "/in/new") = 0
        openat(AT_FDCWD, "/in/new/sub/f", O_RDONLY) = 3
        read(3, ""..., 4096) = 100
        stat("/out/old/a/seen", {st_mode=S_IFREG|0644, st_size=9, ...}) = 0
        rename("/out/old", "/in/old") = 0
        openat(AT_FDCWD, "/in/old/b/unseen", O_RDONLY) = 4
        read(4, ""..., 4096) = 700
        mkdir("/in/old/c/made", 0755) = 0
        rename("/in/new", "/out/gone") = 0
        mkdir("/in/new", 0755) = 0"#;
    without_out(lines, |scratch, report| {
        assert_eq!(report["bytes_read"], 800);
        assert_eq!(size(scratch, "root/in/old/a/seen"), Some(9));
    });
}

fn a_closed_pipe_does_not_hide_a_mismatch() {
    for (call, status) in [(r#"write(3, ""..., 100) = 60"#, 1), (WRITE, 0)] {
        let scratch = saved(Script::of(CREATE).call(1, call));
        for flags in [&[][..], &["--json"]] {
            let (_, unread) = std::io::pipe().unwrap();
            let replay = scratch.iotape(["replay", "trace", "--root", "root"]).args(flags);
            let ended = replay.into_command().stdout(unread).output().unwrap().status;
            assert_eq!(ended.code(), Some(status), "{call} {flags:?}");
        }
    }
}

/// Each call is all but free, and is due a nanosecond after the last.
fn a_replay_that_cannot_keep_up_says_so() {
    let mut script = Script::of(CREATE);
    for _ in 0..500_000 {
        script.timed(1, "fcntl(3, F_GETFD) = 0", 1, 0);
    }
    let finished = replay(&saved(&script), &["--timing", "exact", "--scale", "0.001"]).ok();
    let warning = "the replayer, not the storage, was the limit";
    assert!(finished.stderr.contains(warning), "{}", finished.stdout);
    assert!(finished.json()["warnings"].to_string().contains(warning));
}

fn a_replays_tape_compares_equal_to_its_recording() {
    let scratch = saved(&Script::of(&format!(
        r#"mkdir("/w/d", 0755) = 0
        {CREATE}
        {WRITE}
        {WRITE}
        fsync(3) = 0
        pread64(3, ""..., 4096, 50) = 150
        close(3) = 0
        access("/w/none", F_OK) = -1 ENOENT (No such file)
        rename("/w/f", "/w/d/g") = 0
        unlink("/w/d/g") = 0"#
    )));
    clean(replay(&scratch, &["-o", "replay.iot"]));
    let compared = scratch.iotape(["compare", "trace", "replay.iot", "--json"]).ok().json();
    let total = &compared["b"]["total"];
    assert_eq!([&total["count"], &total["errors"], &total["bytes"]], [10, 1, 350]);
    for rows in ["ops", "files"].map(|key| compared[key].as_array().unwrap()) {
        assert!(rows.len() >= 4, "{compared:#}");
        for (row, key) in
            rows.iter().flat_map(|row| ["count", "errors", "bytes"].map(|key| (row, key)))
        {
            assert_eq!(row["a"][key], row["b"][key], "{row}");
        }
    }
}
