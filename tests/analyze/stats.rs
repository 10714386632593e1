//! `stats`.

use crate::script::{Script, entry, items};
use iotape_testkit::{Case, Scratch, case};
use serde_json::json;

pub fn cases() -> Vec<Case> {
    vec![
        case!(waiting_for_a_pipe_or_a_child_is_not_time_on_storage),
        case!(a_copy_counts_for_both_files_and_its_time_once),
        case!(a_path_that_was_only_missed_is_no_file),
        case!(rows_past_the_top_are_summed),
        case!(names_stay_text_and_keep_their_bytes),
        case!(a_trace_without_durations_is_ordered_by_volume),
    ]
}

fn waiting_for_a_pipe_or_a_child_is_not_time_on_storage() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/d/a").writes(3, 4, 250).call(999, "fsync(3) = 0");
    script.call(0, "pipe2([4, 5], 0) = 0").call(3_000_000, "read(4, \"\"..., 9) = 9");
    script.call(2_000_000, "wait4(-1, NULL, 0, NULL) = 7").save(&scratch, "t");
    let stats = scratch.iotape(["stats", "t", "--json"]).ok().json();
    let time = |name| &entry(&stats["activities"], "name", name)["time_s"];
    assert_eq!([time("storage"), time("pipes"), time("children")], [0.002, 3.0, 2.0]);
    assert_eq!(stats["storage_busy_s"], 0.002);
    assert_eq!(items(&stats["files"]).len(), 1);
    let file = entry(&stats["files"], "path", "/d/a");
    assert_eq!([&file["writes"], &file["bytes_written"], &file["syncs"]], [4, 16384, 1]);
    let read = entry(&stats["calls"], "name", "read");
    assert_eq!([&read["count"], &read["storage"]["count"]], [1, 0]);
    assert_eq!(stats["findings"], json!([]));
    let text = scratch.iotape(["stats", "t"]).ok().stdout;
    assert!(text.contains("under way for 2.00 ms, <1% of the run"), "{text}");
}

fn a_copy_counts_for_both_files_and_its_time_once() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/d/from").open(4, "/d/to");
    script.call(500, "copy_file_range(3, NULL, 4, NULL, 900, 0) = 700").save(&scratch, "t");
    let stats = scratch.iotape(["stats", "t", "--json"]).ok().json();
    let [from, to] = ["/d/from", "/d/to"].map(|path| entry(&stats["files"], "path", path));
    assert_eq!([&from["reads"], &from["bytes_read"], &from["writes"]], [1, 700, 0]);
    assert_eq!([&to["writes"], &to["bytes_written"], &to["reads"]], [1, 700, 0]);
    assert_eq!([&from["read_time_s"], &to["write_time_s"]], [0.0, 0.0005]);
}

fn a_path_that_was_only_missed_is_no_file() {
    let scratch = Scratch::new();
    let missed = "access(\"/d/none\", F_OK) = -1 ENOENT (No such file or directory)";
    Script::default().call(5, missed).call(5, missed).save(&scratch, "t");
    let stats = scratch.iotape(["stats", "t", "--json"]).ok().json();
    assert_eq!(stats["files"], json!([]));
    assert_eq!(stats["failed_lookups"], json!({"count": 2, "time_s": 0.00001}));
    assert_eq!(entry(&stats["calls"], "name", "access")["errors"], 2);
}

fn rows_past_the_top_are_summed() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    for fd in 3..8 {
        script.open(fd, &format!("/d/f{fd}")).writes(fd, 10, fd.into());
    }
    script.save(&scratch, "t");
    let text = scratch.iotape(["stats", "t", "--top", "1"]).ok().stdout;
    let words =
        |end| text.lines().find(|line| line.ends_with(end)).expect(&text).split_whitespace();
    assert_eq!(words("/d/f7").take(2).collect::<String>(), "71.0us");
    assert_eq!(
        words("(4 more)").take(8).collect::<Vec<_>>().join(" "),
        "184 us 72% - - 40 160 KiB"
    );
    assert_eq!(words("  /d").take(3).collect::<String>(), "255us100%");
}

fn names_stay_text_and_keep_their_bytes() {
    let scratch = Scratch::new();
    Script::default().open(3, r"/\33[2J\377").writes(3, 1, 900_000).save(&scratch, "t");
    for command in [
        &["stats", "t"][..],
        &["latency", "t", "--slower-than", "1ms", "--alert", "max > 1ms"],
        &["compare", "t", "t"],
    ] {
        let text = scratch.iotape(command).finish().stdout;
        assert!(text.contains(r"/\x1b[2J\xff") && !text.contains('\x1b'), "{text}");
    }
    let stats = scratch.iotape(["stats", "t", "--json"]).ok().json();
    assert_eq!(stats["files"][0]["path_hex"], "2f1b5b324aff");
}

fn a_trace_without_durations_is_ordered_by_volume() {
    let scratch = Scratch::new();
    let lines = "open(\"/a\", O_RDONLY) = 3\nopen(\"/b\", O_RDONLY) = 4\nread(4, \"\"..., 9) = 9\n";
    scratch.write("t", lines);
    let stats = scratch.iotape(["stats", "t", "--json"]).ok().json();
    assert_eq!(stats["has_durations"], false);
    assert_eq!(stats["files"][0]["path"], "/b");
    scratch.iotape(["latency", "t"]).refused("add -T to strace");
    scratch.iotape(["compare", "t", "t", "--fail-if", "read p99 > +1%"]).refused("cannot check");
}
