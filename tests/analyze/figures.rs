//! Where time and bytes are counted, on traces whose times are known.

use crate::script::{Script, entry, items, row, stats};
use iotape_testkit::{Case, Scratch, case};
use serde_json::json;

pub fn cases() -> Vec<Case> {
    vec![
        case!(busy_time_is_the_part_inside_the_window_over_the_window),
        case!(a_window_inside_a_long_call_names_that_call),
        case!(a_clock_that_steps_back_adds_no_busy_time),
        case!(time_on_storage_ends_when_an_aio_request_completes),
        case!(a_copy_to_a_socket_that_cannot_block_is_the_files_time),
        case!(a_merged_requests_bytes_are_shared_among_those_who_queued_them),
        case!(a_trace_without_completions_shows_the_issued_requests_as_such),
        case!(a_write_leaves_the_device_before_the_flush_that_follows_it),
        case!(every_table_counts_the_same_calls),
    ]
}

/// Nothing until 1 s, a sync from 1 s to 3 s, and a last write that ends at 4 s.
fn long_sync(scratch: &Scratch) {
    let mut script = Script::default();
    script.open(3, "/d/a").idle_until_second(1).call(2_000_000, "fsync(3) = 0");
    script.call(900_000, "wait4(-1, NULL, 0, NULL) = 7").writes(3, 1, 100_000).save(scratch, "t");
}

fn busy_time_is_the_part_inside_the_window_over_the_window() {
    let scratch = Scratch::new();
    long_sync(&scratch);
    for (flags, start, length, busy, share) in [
        (&["--from", "0.5s", "--to", "1.5s"][..], 0.5, 1.0, 0.5, "50%"),
        (&["--from", "2s", "--to", "1h"], 2.0, 2.0, 1.1, "55%"),
        (&["--from", "2s", "--pid", "100", "--path", "/d/*"], 2.0, 2.0, 1.1, "55%"),
    ] {
        let all = stats(&scratch, flags);
        assert_eq!(
            [&all["start_s"], &all["duration_s"], &all["storage_busy_s"]],
            [start, length, busy]
        );
        let text = scratch.iotape(["stats", "t"]).args(flags).ok().stdout;
        assert!(text.contains(&format!("{share} of the window")), "{text}");
        let latency = scratch.iotape(["latency", "t", "--json"]).args(flags).ok().json();
        assert_eq!([&latency["start_s"], &latency["duration_s"]], [start, length]);
    }
    let past = stats(&scratch, &["--from", "1h"]);
    assert_eq!([&past["duration_s"], &past["storage_busy_s"]], [0.0, 0.0]);
    assert_eq!(stats(&scratch, &["--from", "2s", "--path", "/other"])["storage_busy_s"], 0.0);
}

fn a_window_inside_a_long_call_names_that_call() {
    let scratch = Scratch::new();
    long_sync(&scratch);
    let flags = ["--from", "1.5s", "--to", "2s"];
    let all = stats(&scratch, &flags);
    assert_eq!(all["storage_busy_s"], 0.5);
    assert_eq!(all["earlier"], json!({"count": 1, "name": "fsync", "path": "/d/a", "time_s": 2.0}));
    let text = scratch.iotape(["stats", "t"]).args(flags).ok().stdout;
    assert!(text.contains("100% of the window") && text.contains("fsync of /d/a"), "{text}");
}

fn a_clock_that_steps_back_adds_no_busy_time() {
    let scratch = Scratch::new();
    let writes = ["1000.1", "940.2", "940.3"]
        .map(|time| format!("1 {time}00000 write(3, \"x\", 10) = 10 <0.000010>\n"));
    let open = "1 1000.000000 openat(AT_FDCWD, \"/d/f\", O_RDWR|O_CREAT, 0644) = 3 <0.000010>\n";
    scratch.write("t", open.to_owned() + &writes.concat());
    assert_eq!(stats(&scratch, &[])["storage_busy_s"], 0.00004);
}

fn time_on_storage_ends_when_an_aio_request_completes() {
    let scratch = Scratch::new();
    let submit = "io_submit(0x7000, 1, [{aio_data=0x1, aio_lio_opcode=IOCB_CMD_PREAD, aio_fildes=3, \
                  aio_buf=0x9000, aio_nbytes=4096, aio_offset=0}]) = 1";
    let reap = "io_getevents(0x7000, 1, 1, [{data=0x1, obj=0x8000, res=4096, res2=0}], NULL) = 1";
    let sleep = (999_940, "nanosleep({tv_sec=1, tv_nsec=0}, NULL) = 0");
    let notified = (999_940, "read(4, \"\"..., 8) = 8");
    let waiting = (999_950, reap);
    for (flags, calls, on_storage) in [
        ("O_RDONLY", &[sleep, (10, reap)][..], 0.00005),
        ("O_RDONLY", &[notified, (10, reap)], 0.00005),
        ("O_RDONLY|O_DIRECT", &[sleep, (10, reap)], 0.00005),
        ("O_RDONLY|O_DIRECT", &[notified, (10, reap)], 1.0),
        ("O_RDONLY|O_DIRECT", &[waiting], 1.0),
    ] {
        let mut script = Script::default();
        script.call(1, &format!("openat(AT_FDCWD, \"/d/a\", {flags}) = 3"));
        script.call(1, "eventfd2(0, 0) = 4").call(50, submit);
        calls.iter().fold(&mut script, |script, (micros, call)| script.call(*micros, call));
        script.save(&scratch, "t");
        let all = stats(&scratch, &["--path", "/d/a"]);
        assert_eq!(
            entry(&all["files"], "path", "/d/a")["read_time_s"],
            on_storage,
            "{flags} {calls:?}"
        );
        let latency = scratch.iotape(["latency", "t", "--json", "--hang", "1m"]).ok().json();
        assert_eq!(row(&latency["rows"], "read", "/d/a")["time_s"], 1.0);
    }
}

fn a_copy_to_a_socket_that_cannot_block_is_the_files_time() {
    let scratch = Scratch::new();
    let blocking = "socket(AF_UNIX, SOCK_STREAM, 0) = 4";
    for (calls, on_storage) in [
        (&[blocking][..], 0.0),
        (&[blocking, "fcntl(4, F_SETFL, O_RDWR|O_NONBLOCK) = 0"], 0.007),
        (&[blocking, "ioctl(4, FIONBIO, [1]) = 0"], 0.007),
        (&[blocking, "ioctl(4, FIONBIO, [1]) = 0", "ioctl(4, FIONBIO, [0]) = 0"], 0.0),
        (&["socket(AF_UNIX, SOCK_STREAM|SOCK_NONBLOCK, 0) = 4"], 0.007),
        (&["accept4(9, NULL, NULL, SOCK_NONBLOCK) = 4"], 0.007),
    ] {
        let mut script = Script::default();
        calls.iter().fold(script.open(3, "/d/a"), |script, call| script.call(0, call));
        script.call(7000, "sendfile(4, 3, NULL, 900) = 900").save(&scratch, "t");
        let all = stats(&scratch, &[]);
        assert_eq!(entry(&all["files"], "path", "/d/a")["read_time_s"], on_storage, "{calls:?}");
        let sendfile = entry(&all["calls"], "name", "sendfile");
        assert_eq!([&sendfile["time_s"], &sendfile["storage"]["time_s"]], [0.007, on_storage]);
        assert_eq!(sendfile["count"], 1);
    }
}

fn a_merged_requests_bytes_are_shared_among_those_who_queued_them() {
    let scratch = Scratch::new();
    let steps = [
        "8,0 0 1 0.000000000 100 Q W 1000 + 8 [alpha]",
        "8,0 0 2 0.000010000 200 Q W 1008 + 2040 [beta]",
        "8,0 0 3 0.000011000 200 M W 1008 + 2040 [beta]",
        "8,0 0 4 0.000100000 100 D W 1000 + 2048 [alpha]",
        "8,0 0 5 0.001100000 0 C W 1000 + 2048 [0]\n",
    ];
    scratch.write("t", steps.join("\n"));
    let all = stats(&scratch, &[]);
    let share = |name| {
        let process = entry(&all["devices"][0]["processes"], "name", name);
        [&process["writes"], &process["bytes_written"]]
    };
    assert_eq!([share("alpha"), share("beta")], [[1, 4096], [0, 2040 * 512]]);
    assert_eq!(all["request_busy_s"], 0.0011);
    assert_eq!(stats(&scratch, &["--to", "1ms"])["devices"][0]["iops"], 1000.0);
}

fn a_trace_without_completions_shows_the_issued_requests_as_such() {
    let scratch = Scratch::new();
    let request =
        |at: u32| ["Q", "D"].map(|step| format!("8,0 0 0 {at}.0 7 {step} W {} + 8 [a]\n", at * 64));
    scratch.write("t", (0..3).flat_map(request).collect::<String>());
    let device = &stats(&scratch, &[])["devices"][0];
    assert_eq!(device["has_completions"], false);
    assert_eq!(device["processes"][0]["bytes_written"], 3 * 4096);
    let text = scratch.iotape(["stats", "t"]).ok().stdout;
    let words: Vec<&str> = text.split_whitespace().collect();
    assert!(words.join(" ").contains("request issued bytes"), "{text}");
    assert!(words.join(" ").contains("max write 3 12.0 KiB"), "{text}");
}

fn a_write_leaves_the_device_before_the_flush_that_follows_it() {
    let scratch = Scratch::new();
    scratch.write("t", include_str!("../block/traces/flush-after-write.txt"));
    let device = &stats(&scratch, &[])["devices"][0];
    assert_eq!([&device["q2c_mean_s"], &device["d2c_mean_s"]], [0.010212, 0.0002]);
}

fn every_table_counts_the_same_calls() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/d/from").open(4, "/d/to").call(0, "pipe2([5, 6], 0) = 0");
    script.call(500, "copy_file_range(3, NULL, 4, NULL, 900, 0) = 700").call(9, "sync() = 0");
    script.call(70, "splice(3, NULL, 6, NULL, 10, 0) = 10").call(40, "flock(4, LOCK_EX) = 0");
    script.call(5, "access(\"/d/none\", F_OK) = -1 ENOENT (No such file or directory)");
    script.save(&scratch, "t");
    let all = stats(&scratch, &[]);
    let by_name: u64 =
        items(&all["calls"]).iter().map(|call| call["storage"]["count"].as_u64().unwrap()).sum();
    let (totals, storage) = (&all["totals"], entry(&all["activities"], "name", "storage"));
    assert_eq!(
        [&totals["calls"], &storage["count"], &all["programs"][0]["count"], &json!(by_name)],
        [5; 4]
    );
    assert_eq!([&totals["time_s"], &storage["time_s"], &all["storage_busy_s"]], [0.000516; 3]);
    assert_eq!([&totals["files"], &totals["errors"], &totals["bytes_read"]], [2, 1, 710]);
}
