//! Traces that replay without a mismatch only if the resolver infers what they leave unsaid.

use crate::script::{Script, clean, number, replay, walk};
use iotape_model::Operation;
use iotape_resolve::{Pulled, Resolver};
use iotape_testkit::{Case, Scratch, case};
use serde_json::Value;
use std::os::unix::fs::MetadataExt;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_failure_shapes_the_starting_tree),
        case!(a_failed_lookup_stays_inside_its_changed_root),
        case!(a_recorded_lookup_stays_inside_its_changed_root, Bpf, Program("python3")),
        case!(a_write_at_an_unknown_position_appends_unless_a_size_shows_otherwise),
        case!(children_end_when_their_parent_learns_of_it),
        case!(an_injected_outcome_is_skipped_and_shows_nothing),
        case!(an_inherited_file_is_not_the_new_one_of_its_name),
        case!(a_file_without_a_name_can_grow_from_outside),
        case!(an_excerpt_keeps_apart_the_files_that_had_one_name),
        case!(a_recording_keeps_apart_the_files_that_had_one_name, Bpf, Program("python3")),
        case!(the_recorders_own_note_is_no_change_from_outside, Bpf, Program("python3")),
        case!(a_sparse_file_gets_data_only_where_it_was_read),
        case!(a_file_that_is_renamed_before_its_open_returns_is_no_link),
        case!(a_call_is_ordered_however_long_it_was_held_up),
        case!(processes_that_race_for_names_replay, Bpf, Program("cc")),
    ]
}

/// Replays `trace`, which must have no mismatch and no change from outside.
#[track_caller]
fn exact(scratch: &Scratch) -> Value {
    let report = clean(replay(scratch, &["--timing=asap"]));
    assert_eq!(report["outside_changes"], 0, "{report:#}");
    report
}

#[track_caller]
fn exact_lines(lines: &str) -> (Scratch, Value) {
    let scratch = Scratch::under("/dev/shm");
    eprintln!("{lines}");
    Script::of(lines).save(&scratch);
    let report = exact(&scratch);
    (scratch, report)
}

fn a_failure_shapes_the_starting_tree() {
    for (failed, errno, later) in [
        (r#"rename("/w/b", "/w/c")"#, "ENOTDIR", r#"mkdir("/w/b/x", 0755)"#),
        (r#"rename("/w/b", "/w/c")"#, "ENOTDIR", r#"unlink("/w")"#),
        (r#"rename("/w/b/", "/w/c")"#, "ENOTDIR", r#"unlink("/w/b")"#),
        (r#"rename("/w/a/b", "/w/c/d")"#, "ENOTDIR", r#"unlink("/w/a/b")"#),
        (r#"link("/w/a/b", "/w/c/d")"#, "ENOTDIR", r#"mkdir("/w/c/d", 0755)"#),
        (r#"access("/w/a/b/c", F_OK)"#, "ENOTDIR", r#"unlink("/w/a")"#),
        (r#"access("/w/a/b/c", F_OK)"#, "ENOTDIR", r#"mkdir("/w/a/x", 0755)"#),
        (r#"rmdir("/w/a")"#, "ENOTDIR", r#"access("/w/a", F_OK)"#),
        (r#"rename("/w/a", "/w/b")"#, "EISDIR", r#"access("/w/a", F_OK)"#),
        (r#"rename("/w/a", "/w/b")"#, "ENOTEMPTY", r#"access("/w/a", F_OK)"#),
        (r#"rename("/w/a", "/w/a/b/c")"#, "EINVAL", r#"access("/w", F_OK)"#),
        (r#"mkdir("/w/a", 0755)"#, "EEXIST", r#"unlink("/w/a")"#),
        (
            r#"rmdir("/w")"#,
            "ENOTEMPTY",
            "rename(\"/a\", \"/w/b\") = 0\nunlink(\"/w/b\") = 0\nrmdir(\"/w\")",
        ),
    ] {
        let (_, report) = exact_lines(&format!("{failed} = -1 {errno} (x)\n{later} = 0"));
        assert_eq!(report["replayed"], report["calls"]);
    }
}

fn a_failed_lookup_stays_inside_its_changed_root() {
    let (_, report) = exact_lines(
        r#"
        access("/etc/hosts", F_OK) = 0
        chdir("/srv") = 0
        access("/proc/self/cwd/none", F_OK) = -1 ENOENT (x)
        chroot("/srv") = 0
        symlink("/etc", "link") = 0
        open("/etc/hosts", O_RDONLY) = -1 ENOENT (x)
        open("../etc/hosts", O_RDONLY) = -1 ENOENT (x)
        open("link/hosts", O_RDONLY) = -1 ENOENT (x)
        unlink("/etc/hosts") = -1 ENOENT (x)"#,
    );
    assert_eq!(report["replayed"], 8);
}

fn record_python(scratch: &Scratch, program: &str) {
    scratch.iotape(["record", "-o", "trace", "--", "python3", "-Sc", program]).ok();
}

fn a_recorded_lookup_stays_inside_its_changed_root() {
    let scratch = Scratch::new();
    scratch.write("jail/inside", "x");
    let program = "import os\nos.stat('/etc/passwd')\nos.chroot('jail')\nos.chdir('/')\n\
        assert os.path.exists('/inside') and not os.path.exists('/etc/passwd')";
    record_python(&scratch, program);
    exact(&scratch);
}

fn a_write_at_an_unknown_position_appends_unless_a_size_shows_otherwise() {
    for (growth, size) in [(100, 5200), (0, 5000)] {
        let stat =
            |size| format!("2 fstat(5</log>, {{st_mode=S_IFREG|0644, st_size={size}, ...}}) = 0\n");
        let round = |size| {
            let read = format!(r#"2 pread64(5</log>, ""..., 8192, 0) = {size}"#);
            format!("1 write(9</log>, \"\"..., 100) = 100\n{}{read}\n", stat(size))
        };
        let (scratch, _) = exact_lines(&[stat(5000), round(5000 + growth), round(size)].concat());
        assert_eq!(scratch.join("root/log").metadata().unwrap().len(), size);
    }
}

fn children_end_when_their_parent_learns_of_it() {
    let info = "{si_signo=SIGCHLD, si_code=CLD_EXITED, si_pid=CHILD, si_uid=0, si_status=0}";
    for end in [
        "wait4(-1, [{WIFEXITED(s) && WEXITSTATUS(s) == 0}], WSTOPPED|WCONTINUED, NULL) = CHILD"
            .into(),
        "wait4(-1, [{WIFSIGNALED(s) && WTERMSIG(s) == SIGKILL}], 0, NULL) = CHILD".into(),
        "wait4(-1, NULL, WNOHANG, NULL) = CHILD".into(),
        format!("waitid(P_ALL, 0, {info}, WEXITED, NULL) = 0"),
        format!("--- SIGCHLD {info} ---"),
    ] {
        let mut text = String::new();
        for child in 2..100 {
            let stopped = "wait4(-1, [{WIFSTOPPED(s) && WSTOPSIG(s) == SIGSTOP}], WSTOPPED, NULL)";
            let end = end.replace("CHILD", &child.to_string());
            text += &format!("1 fork() = {child}\n{child} open(\"/f\", O_RDONLY) = 3\n");
            text += &format!("1 {stopped} = {child}\n{child} read(3, \"x\", 1) = 1\n1 {end}\n");
        }
        let scratch = Scratch::under("/dev/shm");
        let mut source = iotape_formats::open(&scratch.write("trace", text)).unwrap().source;
        let (mut resolver, mut alive, mut most) = (Resolver::new(source.header()), 0, 0);
        let mut count = |item: Pulled| {
            alive += i32::from(matches!(item, Pulled::Operation(Operation::Spawn { .. })));
            alive -= i32::from(matches!(item, Pulled::Operation(Operation::Exit { .. })));
            most = most.max(alive);
        };
        while resolver.pull(&mut &mut *source, &mut count).unwrap() {}
        assert_eq!((most, alive), (2, 1), "{end}");
        assert_eq!(exact(&scratch)["bytes_read"], 98, "{end}");
    }
}

fn an_injected_outcome_is_skipped_and_shows_nothing() {
    let (_, report) = exact_lines(
        r#"
        open("/a", O_RDONLY) = -1 ENOENT (No such file or directory) (INJECTED)
        open("/a", O_RDONLY) = 3
        read(3, 0x1, 100) = -1 EIO (Input/output error) (INJECTED)
        read(3, ""..., 100) = 7 (INJECTED)
        close(3) = 0 (INJECTED)
        read(3, ""..., 100) = 100 (DELAYED)"#,
    );
    assert_eq!((number(&report["skipped"]["injected"]), number(&report["bytes_read"])), (4, 100));
}

/// Makes a new `/w/log`, and reads it between two reads of descriptor 3, whose file is called `name`.
fn with_new_log(name: &str) -> String {
    format!(
        r#"open("/w/log", O_RDWR|O_CREAT|O_EXCL, 0644) = 4
        write(4, ""..., 10) = 10
        pread64(3{name}, ""..., 9000, 0) = 5000
        pread64(4, ""..., 9000, 0) = 10
        pread64(3{name}, ""..., 9000, 0) = 5000"#
    )
}

fn an_inherited_file_is_not_the_new_one_of_its_name() {
    let known = "fcntl(3</w/log>, F_SETOWN, 1) = 0";
    for (before, name) in [
        (String::new(), "</w/log (deleted)>"),
        (r#"mkdir("/w", 0755) = 0"#.into(), "</w/log (deleted)>"),
        (r#"unlink("/w/log") = 0"#.into(), "</w/log (deleted)>"),
        (format!("{known}\nunlink(\"/w/log\") = 0"), ""),
        (format!("{known}\nrename(\"/w/log\", \"/w/log.1\") = 0"), ""),
        (format!("{known}\nrename(\"/w\", \"/v\") = 0\nmkdir(\"/w\", 0755) = 0"), ""),
    ] {
        let (scratch, report) = exact_lines(&format!("{before}\n{}", with_new_log(name)));
        assert_eq!(report["bytes_read"], 10_010);
        assert_eq!(exact(&scratch)["bytes_read"], 10_010, "in the same root");
    }
}

fn a_file_without_a_name_can_grow_from_outside() {
    let scratch = Scratch::under("/dev/shm");
    let read = |size| format!("pread64(3</log (deleted)>, \"\"..., 900, 0) = {size}\n");
    Script::of(&(read(10) + &read(30))).save(&scratch);
    let report = clean(replay(&scratch, &["--timing=asap"]));
    assert_eq!((number(&report["outside_changes"]), number(&report["bytes_read"])), (1, 40));
}

fn an_excerpt_keeps_apart_the_files_that_had_one_name() {
    for from in ["--from=1.5ms", "--from=2.5ms", "--from=3.5ms"] {
        let scratch = Scratch::under("/dev/shm");
        let start = "creat(\"/w/x\", 0644) = 9\nopen(\"/w/log\", O_RDWR|O_CREAT|O_EXCL, 0644) = 3\n\
            write(3, \"\"..., 5000) = 5000\nunlink(\"/w/log\") = 0\nfork() = 2\n";
        let in_child: String =
            with_new_log("").lines().map(|line| format!("2 {}\n", line.trim())).collect();
        Script::of(&(start.to_string() + &in_child)).save(&scratch);
        scratch.shell("mv trace whole").ok();
        scratch.iotape(["convert", "whole", from, "--to", "iot", "-o", "trace"]).ok();
        assert_eq!(exact(&scratch)["bytes_read"], 10_010, "{from}");
    }
}

fn a_recording_keeps_apart_the_files_that_had_one_name() {
    let scratch = Scratch::new();
    scratch.write("log", [0; 5000]);
    let program = "import os; new = os.open('log', os.O_CREAT | os.O_EXCL | os.O_RDWR); \
        os.write(new, bytes(10)); [os.pread(fd, 9000, 0) for fd in (3, new, 3)]";
    let script =
        format!(r#"exec 3<log; rm log; "$IOTAPE" record -o trace -- python3 -Sc "{program}""#);
    scratch.shell(&script).ok();
    exact(&scratch);
    let only =
        clean(replay(&scratch, &["--timing=asap", "--only", scratch.path().to_str().unwrap()]));
    assert_eq!(only["bytes_read"], 10_010);
}

fn the_recorders_own_note_is_no_change_from_outside() {
    let scratch = Scratch::new();
    let script =
        r#""$IOTAPE" record -o trace -- python3 -Sc 'import os; os.fstat(1); print(1)' >log 2>&1"#;
    scratch.shell(script).ok();
    assert!(std::fs::read_to_string(scratch.join("log")).unwrap().starts_with("iotape: tracing"));
    exact(&scratch);
}

fn a_sparse_file_gets_data_only_where_it_was_read() {
    let stat = "fstat(3, {st_mode=S_IFREG|0644, st_blocks=16, st_size=107374182400, ...}) = 0\n";
    let read = |gib: u64| format!("pread64(3, \"\"..., 4096, {}) = 4096\n", gib << 30);
    let reads: String = (0..100).map(|turn| read(turn * 37 % 100)).collect();
    for calls in [format!("{stat}{reads}"), format!("{reads}{stat}")] {
        let (scratch, _) = exact_lines(&format!("open(\"/f\", O_RDONLY) = 3\n{calls}"));
        let file = &walk(&scratch.join("root"))[&scratch.join("root/f")];
        assert_eq!((file.len(), file.blocks() * 512), (100 << 30, 100 * 4096));
    }
}

fn a_call_is_ordered_however_long_it_was_held_up() {
    let (scratch, mut script) = (Scratch::under("/dev/shm"), Script::of("fork() = 2"));
    // Thread 2 made the directory at once, but returned only after thread 1 had removed it many times.
    script.call(1, r#"mkdir("/d", 0755) = -1 EEXIST (x)"#).call(1, r#"rmdir("/d") = 0"#);
    for _ in 0..5000 {
        script.timed(1, r#"mkdir("/d", 0755) = 0"#, 10, 1).timed(1, r#"rmdir("/d") = 0"#, 10, 1);
    }
    script.call(1, r#"access("/d", F_OK) = -1 ENOENT (x)"#).save(&scratch);
    let text = std::fs::read_to_string(scratch.join("trace")).unwrap();
    let last = "1 1700000000.200000 access(\"/d\", F_OK) = -1 ENOENT (x) <0.000001>\n";
    scratch
        .write("trace", text + "2 1700000000.001500 mkdir(\"/d\", 0755) = 0 <0.150000>\n" + last);
    assert_eq!(exact(&scratch)["replayed"], 10_005);
}

fn a_file_that_is_renamed_before_its_open_returns_is_no_link() {
    let made = "1 1.000010 creat(\"/lock\", 0644) = 4</lock> <0.000001>\n";
    let made = format!("1 1.000005 access(\"/lock\", F_OK) = -1 ENOENT (x) <0.000001>\n{made}");
    let opens = [("", "O_WRONLY|O_CREAT|O_EXCL, 0644"), (&made[..], "O_WRONLY")];
    // The rename returns before the open does, or after it.
    for ((before, flags), took) in opens.into_iter().flat_map(|open| [(open, 1), (open, 9)]) {
        let open =
            format!(r#"1 1.000100 openat(AT_FDCWD, "/lock", {flags}) = 3</current> <0.000500>"#);
        let rename = format!(r#"2 1.000200 rename("/lock", "/current") = 0 <0.000{took}00>"#);
        let [first, second] = if took == 1 { [rename, open] } else { [open, rename] };
        let scratch = Scratch::new();
        scratch.write(
            "trace",
            format!(
                r#"1 1.000000 fork() = 2 <0.000001>
{before}{first}
{second}
1 1.002000 write(3</current>, "a", 1) = 1 <0.000001>
1 1.003000 openat(AT_FDCWD, "/lock", O_WRONLY|O_CREAT|O_EXCL, 0644) = 5</lock> <0.000001>
1 1.004000 write(5</lock>, "bc", 2) = 2 <0.000001>
"#
            ),
        );
        exact(&scratch);
        let size = |name| scratch.join("root").join(name).symlink_metadata().unwrap().len();
        assert_eq!([size("current"), size("lock")], [1, 2], "{flags}, {took}");
    }
}

fn processes_that_race_for_names_replay() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/replay/race.c", &[]);
    scratch.iotape(["record", "-o", "trace", "--"]).arg(program).ok();
    assert!(number(&exact(&scratch)["replayed"]) > 15_000);
}
