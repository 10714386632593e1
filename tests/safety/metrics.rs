//! Prometheus' file, which every user can read.

use crate::traces::{says, text};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(series_name_no_file_unless_asked),
        case!(a_readers_lock_does_not_stop_the_metrics),
        case!(an_alert_outlasts_its_interval_and_two_monitors_share_no_series),
    ]
}

fn series_name_no_file_unless_asked() {
    let scratch = Scratch::new();
    scratch.write("private/layoffs", "x");
    let latency = r#""$IOTAPE" latency --top 999 --prometheus io.prom"#;
    says(&scratch.shell(&format!("{latency} -- cat private/layoffs")).ok().stdout, "layoffs");
    let metrics = text(&scratch, "io.prom");
    assert!(metrics.contains("op=\"read\",path=\"/") && !metrics.contains("private"), "{metrics}");
    scratch.shell(&format!("{latency} --by file -- cat private/layoffs")).ok();
    says(&text(&scratch, "io.prom"), "private/layoffs");
}

fn an_alert_outlasts_its_interval_and_two_monitors_share_no_series() {
    let scratch = Scratch::new();
    let calls = "1 1.0 open(\"/a\", O_RDWR) = 3 <0.00001>\n1 2.0 fsync(3) = 0 <3.0>\n1 15.0 fsync(3) = 0 <0.001>\n";
    scratch.write("trace", calls);
    let latency =
        ["latency", "trace", "--interval", "10s", "--alert", "fsync max > 1s", "--prometheus"];
    let [a, b] = ["a.prom", "b.prom"].map(|name| {
        scratch.iotape(latency).arg(name).exits(1);
        text(&scratch, name)
    });
    says(&a, "iotape_alerts{monitor=\"a\"} 0\n");
    says(&a, "iotape_alerts_raised_total{monitor=\"a\"} 1\n");
    says(
        &a,
        "iotape_latency_seconds_count{monitor=\"a\",op=\"fsync\",path=\"(unknown mount)\"} 2\n",
    );
    let mut series = a.lines().filter(|line| !line.starts_with('#'));
    assert!(series.all(|line| !b.contains(line.rsplit_once(' ').unwrap().0)), "{a}");
}

fn a_readers_lock_does_not_stop_the_metrics() {
    let scratch = Scratch::new();
    let latency = |seconds: u32| {
        scratch.write("trace", format!("1 1.0 open(\"/a\", O_RDWR) = 3 <{seconds}.0>\n"));
        scratch.iotape(["latency", "trace", "--hang", "1h", "--prometheus", "io.prom"]).ok();
        text(&scratch, "io.prom")
    };
    let first = latency(1);
    let reader = std::fs::File::open(scratch.join("io.prom")).unwrap();
    reader.lock_shared().unwrap();
    assert_ne!(latency(2), first);
}
