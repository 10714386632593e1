//! A call waits for what it depends on, and for nothing else.
//!
//! In each trace one call is `SLOW`, and all others take no time. One marked `WAITS` must start
//! just as that one ends, and one marked `FREE` must start at once.

use crate::{build, millis};
use iotape_model::Nanos;
use iotape_simulate::{Cpus, simulate};
use iotape_workload::{EdgeKind, Graph, Node, Timing};
use std::collections::BTreeMap;
use std::io::Write;

const THREAD: &str = "clone(child_stack=0x1, flags=CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_THREAD)";
const FORK: &str = "clone(child_stack=NULL, flags=SIGCHLD)";

/// Three threads, and an empty file as descriptor 3.
const START: &str = r#"1 openat(AT_FDCWD, "/w/f", O_RDWR|O_CREAT|O_EXCL, 0644) = 3
    1 THREAD = 2
    1 THREAD = 3"#;

/// The graph of lines that start a millisecond apart, and the mark of each.
fn graph_of(lines: &str) -> (Graph, Vec<&str>) {
    let (mut file, mut marks) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    for (at, line) in START.lines().chain(lines.lines()).enumerate() {
        let (mark, line) = line.split_once(": ").unwrap_or(("", line));
        let (tid, call) = line.trim().split_once(' ').unwrap();
        let call = call.replace("THREAD =", &format!("{THREAD} =")).replace("FORK", FORK);
        let duration = if call.starts_with("+++") { "" } else { " <0.000001>" };
        writeln!(file, "{tid} 1700000000.{at:03}000 {call}{duration}").unwrap();
        marks.push(mark.trim());
    }
    let (mut source, mut events) = (iotape_formats::open(file.path()).unwrap().source, Vec::new());
    while let Some(event) = source.next_event().unwrap() {
        events.push(event.clone());
    }
    (build(source.header(), &events, &[]), marks)
}

/// Checks the marks, and that the graph has an edge of this kind.
#[track_caller]
fn check(kind: EdgeKind, lines: &str) {
    let ((graph, marks), mut starts) = (graph_of(lines), BTreeMap::new());
    let storage = |node: &Node, start| {
        let line = ((node.start - graph.summary.begin).0 / millis(1).0) as usize;
        let is_traced = node.kind.is_traced();
        starts.extend(is_traced.then_some((line, start)));
        if is_traced && marks[line] == "SLOW" { Nanos::SECOND } else { Nanos::ZERO }
    };
    simulate(&graph, Timing::Asap, Cpus::AsRecorded, storage).unwrap();
    for (line, &mark) in marks.iter().enumerate().filter(|(_, mark)| !mark.is_empty()) {
        let wanted = if mark == "WAITS" { Nanos::SECOND } else { Nanos::ZERO };
        assert_eq!(starts.get(&line), Some(&wanted), "{mark} on line {}", line - 2);
    }
    let mut kinds = Vec::new();
    for thread in 0..graph.threads.len() {
        let mut nodes = graph.nodes(thread);
        while let Some(node) = nodes.next_node().unwrap() {
            kinds.extend(node.edges.map(|edge| edge.kind));
        }
    }
    assert!(kinds.contains(&kind), "{kinds:?}");
}

#[test]
fn a_lookup_waits_for_the_making_of_its_own_names() {
    check(
        EdgeKind::Name,
        r#"SLOW: 1 mkdir("/w/d", 0755) = 0
        FREE: 2 mkdir("/w/other", 0755) = 0
        WAITS: 2 mkdir("/w/d/e", 0755) = 0"#,
    );
}

#[test]
fn a_change_of_a_name_waits_for_those_who_saw_it_before() {
    check(
        EdgeKind::Name,
        r#"SLOW: 2 access("/w/f", F_OK) = 0
        FREE: 1 access("/w/f", F_OK) = 0
        WAITS: 1 rename("/w/f", "/w/g") = 0"#,
    );
}

#[test]
fn a_descriptor_is_used_between_its_open_and_its_close() {
    check(
        EdgeKind::Descriptor,
        r#"SLOW: 2 openat(AT_FDCWD, "/w/g", O_RDONLY) = 4
        FREE: 1 fsync(3) = 0
        WAITS: 1 fsync(4) = 0"#,
    );
    check(
        EdgeKind::Descriptor,
        "SLOW: 2 fsync(3) = 0
        FREE: 1 fsync(3) = 0
        WAITS: 1 close(3) = 0",
    );
}

#[test]
fn calls_that_share_a_position_take_turns() {
    check(
        EdgeKind::Descriptor,
        r#"1 pwrite64(3, ""..., 300, 0) = 300
        SLOW: 1 read(3, ""..., 100) = 100
        FREE: 2 pread64(3, ""..., 100, 0) = 100
        WAITS: 2 read(3, ""..., 100) = 100"#,
    );
}

#[test]
fn a_read_or_sync_waits_for_the_writes_that_it_covers() {
    check(
        EdgeKind::Data,
        r#"1 pwrite64(3, ""..., 1000, 0) = 1000
        SLOW: 1 pwrite64(3, ""..., 100, 500) = 100
        FREE: 2 pread64(3, ""..., 500, 0) = 500
        WAITS: 2 pread64(3, ""..., 501, 0) = 501
        WAITS: 3 fdatasync(3) = 0"#,
    );
}

#[test]
fn a_change_of_size_waits_for_the_reads_that_it_would_change() {
    check(
        EdgeKind::Data,
        r#"1 pwrite64(3, ""..., 100, 0) = 100
        SLOW: 2 pread64(3, ""..., 4096, 0) = 100
        FREE: 1 pwrite64(3, ""..., 10, 0) = 10
        WAITS: 1 pwrite64(3, ""..., 10, 100) = 10"#,
    );
    check(
        EdgeKind::Data,
        r#"1 pwrite64(3, ""..., 100, 0) = 100
        SLOW: 2 pread64(3, ""..., 10, 0) = 10
        WAITS: 1 ftruncate(3, 0) = 0"#,
    );
}

#[test]
fn a_write_with_noappend_is_ordered_by_its_offset() {
    check(
        EdgeKind::Data,
        r#"1 pwrite64(3, ""..., 1000, 0) = 1000
        1 fcntl(3, F_SETFL, O_APPEND) = 0
        SLOW: 1 pwritev2(3, [{iov_base=""..., iov_len=10}], 1, 0, RWF_NOAPPEND) = 10
        FREE: 2 pread64(3, ""..., 10, 500) = 10
        WAITS: 2 pread64(3, ""..., 10, 0) = 10"#,
    );
}

#[test]
fn a_directory_that_was_not_empty_stays_so_until_that_was_seen() {
    for refused in [r#"rmdir("/w/x")"#, r#"rename("/w/z", "/w/x")"#] {
        let made = r#"1 mkdir("/w/x", 0777) = 0
            1 mkdir("/w/z", 0777) = 0"#;
        let refused = format!("{refused} = -1 ENOTEMPTY (Directory not empty)");
        check(
            EdgeKind::Name,
            &format!(
                r#"{made}
                1 mkdir("/w/x/y", 0777) = 0
                SLOW: 1 {refused}
                WAITS: 2 rmdir("/w/x/y") = 0"#
            ),
        );
        check(
            EdgeKind::Name,
            &format!(
                r#"{made}
                SLOW: 2 mkdir("/w/x/y", 0777) = 0
                WAITS: 1 {refused}"#
            ),
        );
    }
}

#[test]
fn a_lock_is_handed_over_in_the_recorded_order() {
    check(
        EdgeKind::Lock,
        r#"2 openat(AT_FDCWD, "/w/f", O_RDWR) = 4
        1 flock(3, LOCK_EX) = 0
        SLOW: 1 flock(3, LOCK_UN) = 0
        FREE: 2 fsync(4) = 0
        WAITS: 2 flock(4, LOCK_EX) = 0"#,
    );
}

#[test]
fn a_child_starts_after_its_fork_and_is_waited_for() {
    check(
        EdgeKind::Spawn,
        r#"SLOW: 1 fsync(3) = 0
        1 FORK = 4
        WAITS: 4 access("/w/none", F_OK) = -1 ENOENT (No such file or directory)"#,
    );
    check(
        EdgeKind::Join,
        "1 FORK = 4
        SLOW: 4 fsync(3) = 0
        4 exit_group(0) = ?
        4 +++ exited with 0 +++
        FREE: 1 fsync(3) = 0
        1 wait4(-1, NULL, 0, NULL) = 4
        WAITS: 1 fsync(3) = 0",
    );
}

#[test]
fn the_reader_of_a_pipe_waits_for_its_writer() {
    check(
        EdgeKind::Pipe,
        r#"1 pipe([4, 5]) = 0
        SLOW: 2 fsync(3) = 0
        2 write(5, "x", 1) = 1
        FREE: 1 fsync(3) = 0
        1 read(4, "x", 1) = 1
        WAITS: 1 fsync(3) = 0"#,
    );
}
