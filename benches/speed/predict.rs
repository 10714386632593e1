//! What each further disk costs `predict`, and its memory.

use crate::report::synthetic;
use iotape_model::units::count;
use iotape_testkit::Scratch;
use iotape_testkit::bench::{Row, interleaved, peak_mib, rounds, seconds};

const FURTHER_DISKS: usize = 6;

pub fn rows(scale: u64) -> Vec<Row> {
    let (scratch, calls) = (Scratch::under("/dev/shm"), 1_000_000 * scale);
    synthetic::write_tape(&scratch.join("small.iot"), 20, calls);
    synthetic::write_tape(&scratch.join("large.iot"), 20, 4 * calls);
    let job = "--name=j --rw=randrw --rwmixread=75 --size=64M --norandommap --io_size=1T";
    let record = scratch.iotape(["record", "-o", "fio.iot", "--", "fio"]).args(job.split(' '));
    record.arg(format!("--number_ios={calls}")).ok();
    // On one CPU, so that the disks are simulated one after another.
    let run = |tape: &str, disks: usize| {
        let pinned = scratch.run("taskset").args(["-c", "0"]).arg(iotape_testkit::iotape_path());
        seconds(pinned.args(["predict", tape]).args(["--disk", "gp3"].repeat(disks)))
    };
    let speed = |tape, what| {
        let [one, more] =
            interleaved(rounds(3, scale), [&|| run(tape, 1), &|| run(tape, 1 + FURTHER_DISKS)]);
        let rate = (calls * FURTHER_DISKS as u64) as f64 / (more - one) / 1e6;
        Row {
            job: format!("`predict` on {} random calls of {what}", count(calls)),
            measured: format!(
                "{one:.2} s for one disk; {rate:.1} million calls a second for each further one"
            ),
            target: "2 million calls a second for each disk",
            holds: rate >= 2.0,
        }
    };
    let [small, large] = ["small.iot", "large.iot"]
        .map(|tape| peak_mib(&scratch, &["predict", tape, "--disk", "gp3"]));
    vec![
        speed("fio.iot", "fio on 64 MiB"),
        speed("small.iot", "4 threads on 20 GiB"),
        Row {
            job: "the memory of `predict`, and with 4 times the calls".into(),
            measured: format!("{small:.0} MiB and {large:.0} MiB"),
            target: "flat: at most 1.25 times",
            holds: large <= 1.25 * small,
        },
    ]
}
