//! What it costs a recording to find its files' holes and unwritten extents.
//!
//! That is too little to show in a program's time. So this gives the CPU time of the thread that
//! does it, which is the most that it can take from the program.

use iotape_testkit::bench::{Row, median, rounds};
use iotape_testkit::workload::{self, Workload};
use iotape_testkit::{Scratch, SlowDisk};

/// Prints the nanoseconds that its arguments take to run, and those of the recorder's thread.
const MEASURE: &str = r#"start=$(date +%s%N); "$@" &> /dev/null; end=$(date +%s%N); sleep 0.05
    thread=$(dirname "$(grep -lx extents /proc/$PPID/task/*/comm)")
    echo $((end - start)) "$(cut -d ' ' -f 1 "$thread/schedstat")""#;

pub fn rows(scale: u64) -> Vec<Row> {
    let disk = SlowDisk::new(&["--latency", "200"]);
    workload::ALL.iter().map(|workload| row(workload, &disk, scale)).collect()
}

fn row(workload: &Workload, disk: &SlowDisk, scale: u64) -> Row {
    let (scratch, tapes) = (Scratch::under(&disk.directory), Scratch::under("/dev/shm"));
    let size = 12 * scale as u32;
    workload.set_up(&scratch, &scratch.join("fresh"), size);
    let percent = |_| {
        scratch.shell("rm -rf data; cp -a fresh data; sync -f .").ok();
        let record = scratch.iotape(["record", "-o"]).arg(tapes.join("t.iot"));
        let record = record.args(["--", "bash", "-ec", MEASURE, "bash"]);
        let record = record.args(workload.command(&scratch, size));
        let said = record.current_dir(scratch.join("data")).ok().stdout;
        let times = Vec::from_iter(said.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
        100.0 * times[1] / times[0]
    };
    let percent = median((0..rounds(3, scale)).map(percent).collect());
    Row {
        job: format!("finding the extents of the files of {}", workload.name),
        measured: format!("CPU time of {percent:.2}% of its run"),
        target: "under 1%",
        holds: percent < 1.0,
    }
}
