//! Traces that have only block requests.

use crate::tape::assert_near;
use iotape_testkit::{Case, Scratch, case, corpus};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_blktrace_keeps_its_depth_and_its_requests),
        case!(a_volumes_clients_get_a_verdict),
        case!(requests_with_whole_seconds_do_not_come_at_once),
        case!(a_forced_write_needs_a_flush_where_there_is_no_fua),
    ]
}

fn a_blktrace_keeps_its_depth_and_its_requests() {
    let scratch = Scratch::new();
    let predict = |name: &str| scratch.iotape(["predict", "--json"]).arg(corpus::path(name));
    // fio made 3,000 requests at a depth of 16.
    let fio = || predict("block/fio-randrw/nvme0n1.blktrace.0");
    let result = fio().args(["--disk", "iops=10", "--disk", "latency=1s"]).ok().json();
    assert_eq!(result["basis"], "block");
    assert_eq!(result["simulated_s"], result["recorded_s"]);
    let [limited, slow] = [0, 1].map(|at| &result["disks"][at]);
    assert_eq!((&limited["limit"], &slow["limit"]), (&"iops".into(), &"latency".into()));
    assert_near(&limited["predicted_s"], 300.0);
    assert!(slow["predicted_s"].as_f64().unwrap() >= 3000.0 / 16.0, "{slow}");
    fio().args(["--memory", "1GiB"]).refused("only the block requests");

    let synced = || predict("block/ext4-fsync/nvme0n1.blktrace.0");
    let row = &synced().args(["--disk", "flush=1s,fua=yes"]).ok().json()["disks"][0];
    assert_eq!(row["limit"], "flush");
    let stats = scratch
        .iotape(["stats", "--json"])
        .arg(corpus::path("block/ext4-fsync/nvme0n1.blktrace.0"));
    assert_eq!(row["traffic"][0]["flushes"], stats.ok().json()["devices"][0]["flushes"]);
}

fn a_volumes_clients_get_a_verdict() {
    let scratch = Scratch::new();
    // As in Alibaba's traces: a read each millisecond, and no completions.
    let line = |at: u64| format!("7,R,{},4096,{}\n", at * 8192, 1_577_808_000_000_000 + at * 1000);
    scratch.write("t.csv", String::from_iter((0..5000).map(line)));
    let disks = ["--disk", "iops=2000,latency=3ms", "--disk", "iops=500"];
    let result = scratch.iotape(["predict", "t.csv", "--json"]).args(disks).ok().json();
    let [fast, slow] = [0, 1].map(|at| &result["disks"][at]["server"]);
    assert_eq!((&fast["keeps_up"], &slow["keeps_up"]), (&true.into(), &false.into()));
    assert_near(&fast["headroom"], 2.0);
    assert_near(&slow["headroom"], 0.5);
    assert_near(&fast["response_us"]["p99"], 3000.0);
}

fn requests_with_whole_seconds_do_not_come_at_once() {
    let scratch = Scratch::new();
    // As in Tencent's traces: a thousand reads in each second.
    let line = |at: u64| format!("{},{},8,0,1063\n", 1_538_323_200 + at / 1000, at * 16);
    scratch.write("t.csv", String::from_iter((0..5000).map(line)));
    let result = scratch.iotape(["predict", "t.csv", "--json", "--disk", "gp3"]).ok().json();
    assert_near(&result["disks"][0]["server"]["response_us"]["p99"], 1000.0);
    assert_near(&result["disks"][0]["server"]["headroom"], 3.0);
}

fn a_forced_write_needs_a_flush_where_there_is_no_fua() {
    let scratch = Scratch::new();
    let predict = |flags: &str, disk: &str| {
        let line = |at: usize| {
            let (action, last) = [("Q", "app"), ("D", "app"), ("C", "0")][at % 3];
            let sector = at / 3 * 64;
            format!("8,0 0 {at} 0.{at:06}000 10 {action} {flags} {sector} + 8 [{last}]\n")
        };
        scratch.write("t.txt", String::from_iter((0..300).map(line)));
        scratch.iotape(["predict", "t.txt", "--json", "--disk", disk]).ok()
    };
    let time = |flags, disk| predict(flags, disk).json()["disks"][0]["predicted_s"].take();
    assert_near(&time("WFS", "latency=1ms,flush=9ms"), 1.0);
    assert_near(&time("WFS", "latency=1ms,flush=9ms,fua=yes"), 0.1);
    assert!(predict("WS", "latency=1ms,flush=9ms").stderr.contains("the trace has no flushes"));
}
