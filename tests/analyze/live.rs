//! `latency` on running programs, on storage whose delays are known, and beside fio's own figures.

use crate::delay_fs::mount;
use crate::script::{is, items, lines, row};
use iotape_testkit::delay_fs::{Cache, Delays};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    let fuse = iotape_testkit::Need::File("/dev/fuse");
    let needs = [iotape_testkit::Need::Bpf, iotape_testkit::Need::Program("fio"), fuse];
    let mut cases = vec![
        case!(every_tenth_write_lands_in_its_bucket_and_alerts, Root, File("/dev/fuse")),
        case!(a_hang_is_reported_while_it_lasts, Root, File("/dev/fuse")),
        case!(a_device_has_its_name_and_its_requests, Bpf),
        case!(waiting_for_a_pipe_is_no_hang),
    ];
    cases.extend(["libaio", "io_uring"].map(|engine| {
        let name = format!("analyze::live::count_and_median_are_fios_with_{engine}");
        Case::new(name, &needs, move || count_and_median_are_fios(engine))
    }));
    cases
}

const DD: [&str; 6] = ["--", "dd", "if=/dev/zero", "of=slow/f", "bs=4k", "status=none"];

fn every_tenth_write_lands_in_its_bucket_and_alerts() {
    let scratch = Scratch::new();
    // At the bottom of a wide bucket, so that a busy machine cannot push a write out of it.
    let every_nth_write = Some((10, Duration::from_millis(512)));
    let slow = mount(&scratch, Cache::None, Delays { every_nth_write, ..Delays::default() });
    let run = |status| {
        let args = ["latency", "--json", "--unit", "ms", "--interval", "1h", "--by", "mount"];
        let latency = scratch.iotape(args).args(["--alert", "write p99 > 500ms", "--hang", "1m"]);
        lines(&latency.args(DD).arg("count=30").exits(status)).remove(0)
    };
    let delayed = run(1);
    let writes = row(&delayed["rows"], "write", "/slow");
    assert_eq!([&writes["count"], &writes["bytes"]], [30, 30 * 4096]);
    assert_eq!(items(&writes["buckets"]).last().unwrap(), &serde_json::json!([512, 3]));
    assert_eq!(row(&delayed["alerts"], "write", "/slow/f")["rule"], "write p99 > 500ms");
    slow.set(Delays::default());
    assert_eq!(row(&run(0)["rows"], "write", "/slow")["count"], 30);
}

fn a_hang_is_reported_while_it_lasts() {
    let scratch = Scratch::new();
    let slow = mount(&scratch, Cache::None, Delays { hang: true, ..Delays::default() });
    let args = ["latency", "--json", "--interval", "200ms", "--alert", "write max > 300ms"];
    let mut command = scratch.iotape(args).args(DD).arg("count=1").into_command();
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    let seen = output.by_ref().take(300).any(|line| {
        let line: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let alerts = items(&line["alerts"]).iter().filter(|alert| is(alert, "write", "/slow/f"));
        alerts.map(|alert| &alert["rule"]).eq(["hang", "write max > 300ms"].iter())
    });
    slow.set(Delays::default());
    let last = output.last().map(Result::unwrap);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert!(seen, "no hang in a minute; the last line was {last:?}");
}

fn a_device_has_its_name_and_its_requests() {
    let scratch = Scratch::new();
    let device = LoopDevice::new(&scratch, "disk", 8);
    let args = ["latency", "--json", "--interval", "1h", "--hang", "1m", "--device", &device.path];
    let dd = ["--", "dd", "if=/dev/zero", "bs=8k", "count=50", "oflag=direct"];
    let run = scratch.iotape(args).args(dd).arg(format!("of={}", device.path));
    let whole = lines(&run.ok()).remove(0);
    for name in [&device.path, device.name()] {
        let mut rows = items(&whole["rows"]).iter();
        let writes = rows.find(|row| row["op"] == "write" && row["path"] == name).expect(name);
        assert_eq!([&writes["count"], &writes["bytes"]], [50, 50 * 8192]);
    }
}

fn waiting_for_a_pipe_is_no_hang() {
    let scratch = Scratch::new();
    let args = ["latency", "--json", "--interval", "1h", "--", "sh", "-c", "sleep 2.2 | cat"];
    let whole = lines(&scratch.iotape(args).finish()).remove(0);
    assert_eq!(row(&whole["rows"], "read", "pipe")["storage"], false);
    assert!(!items(&whole["alerts"]).iter().any(|alert| is(alert, "read", "pipe")), "{whole}");
}

fn count_and_median_are_fios(engine: &str) {
    let scratch = Scratch::new();
    scratch.write("backing/f", vec![1; 1 << 20]);
    let delays = Delays { read: Duration::from_millis(40), ..Delays::default() };
    let _slow = mount(&scratch, Cache::Reads, delays);
    let fio = format!(
        "fio --name=a --filename=slow/f --ioengine={engine} --direct=1 --iodepth=8 --bs=4k \
         --rw=randread --size=1M --lat_percentiles=1 --output-format=json --output=fio.json"
    );
    let latency = scratch.iotape(["latency", "--json", "--interval", "1h", "--hang", "1m", "--"]);
    let whole = lines(&latency.args(fio.split(' ')).ok()).remove(0);
    let fio = std::fs::read(scratch.join("fio.json")).unwrap();
    let fio = &serde_json::from_slice::<Value>(&fio).unwrap()["jobs"][0]["read"];
    let reads = row(&whole["rows"], "read", "/slow/f");
    assert_eq!(reads["count"], fio["total_ios"]);
    let theirs = fio["lat_ns"]["percentile"]["50.000000"].as_f64().unwrap() / 1e3;
    let ours = reads["p50_us"].as_f64().unwrap();
    assert!((ours / theirs - 1.0).abs() < 0.1, "{ours} us beside fio's {theirs}");
}
