//! `dcsnoop` and `dcstat` on a tape, which needs no kernel.

use iotape_formats::tape::Writer;
use iotape_model::LookupResult::{Hit, Miss, NegativeHit};
use iotape_model::{Damage, Event, EventKind, Header, Layers, Lookup, Nanos, Pid, Tid};
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::fs::File;

pub fn cases() -> Vec<Case> {
    vec![
        case!(dcsnoop_prints_misses_in_bccs_columns_and_then_the_worst_paths),
        case!(dcsnoop_prints_a_miss_twice_among_all_lookups),
        case!(dcstat_prints_rates_in_bccs_columns),
        case!(what_cannot_show_lookups_is_refused),
    ]
}

fn tape(has_lookups: bool) -> Scratch {
    let lookup = |name: &[u8], result, micros: u64| {
        let duration = (result == Miss).then_some(Nanos(micros * 1000));
        EventKind::Lookup(Lookup { name: name.into(), result, slow: result == Miss, duration })
    };
    let events = [
        (0, EventKind::Name("a\x1b[2J".into())),
        (100, lookup(b"srv/db", Hit, 0)),
        (200, lookup(b"db", Miss, 30)),
        (300, lookup(b"db", NegativeHit, 0)),
        (400, lookup(b"odd\n\xff", Miss, 500)),
        (2500, lookup(b"db", Miss, 10)),
        (2500, EventKind::Lost(4)),
    ];
    let scratch = Scratch::new();
    let layers = Layers { lookups: has_lookups, ..Layers::default() };
    let header = Header { layers, wall_clock: Some(Nanos(3_599_000_000_000)), ..Header::default() };
    let mut writer = Writer::new(File::create(scratch.join("t.iot")).unwrap(), &header).unwrap();
    for (millis, kind) in events {
        let time = Nanos(millis * 1_000_000);
        writer.write(&Event { time, tid: Tid(8), pid: Some(Pid(7)), kind }).unwrap();
    }
    writer.finish(&Damage::default()).unwrap();
    scratch
}

fn dcsnoop_prints_misses_in_bccs_columns_and_then_the_worst_paths() {
    let run = tape(true).iotape(["dcsnoop", "t.iot"]).ok();
    let expected = r"TIME(s)     PID     COMM             T FILE
0.200000    7       a\x1b[2J         M db
0.400000    7       a\x1b[2J         M odd\n\xff
2.500000    7       a\x1b[2J         M db
";
    let summary = r"
lookups 5: hits 1, negative hits 1, misses 3 taking 540 us
  misses     time  path
       2  40.0 us  db
       1   500 us  odd\n\xff
";
    assert_eq!(run.stdout, expected);
    assert!(run.stderr.starts_with(summary) && run.stderr.contains("lost 4 events"), "{run:?}");
}

fn dcsnoop_prints_a_miss_twice_among_all_lookups() {
    let scratch = tape(true);
    let text = scratch.iotape(["dcsnoop", "-a", "t.iot"]).ok().stdout;
    let rows = text.lines().skip(1).take_while(|line| !line.is_empty());
    assert_eq!(rows.map(|line| &line[37..38]).collect::<String>(), "RRMRRMRM");

    let text = scratch.iotape(["dcsnoop", "-a", "--json", "t.iot"]).ok().stdout;
    let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines[2]["result"], "negative-hit");
    assert_eq!(lines[3]["path_hex"], "6f64640aff");
    assert_eq!(lines[5]["summary"]["paths"][0], json!({"misses": 2, "time_s": 4e-5, "path": "db"}));
    assert_eq!(lines[5]["summary"]["lost"], 4);
}

fn dcstat_prints_rates_in_bccs_columns() {
    let scratch = tape(true);
    let expected = "TIME         REFS/s   SLOW/s   MISS/s     HIT%
03:00:00:         4        2        2    50.00
03:00:01:         0        0        0       -%
03:00:01:         2        2        2     0.00
";
    assert_eq!(scratch.iotape(["dcstat", "t.iot"]).env("TZ", "EET-2").ok().stdout, expected);
    let endless = scratch.iotape(["dcstat", "t.iot", "1", "0"]).env("TZ", "EET-2").ok();
    assert_eq!(endless.stdout, expected);
    let first = scratch.iotape(["dcstat", "t.iot", "2", "1", "--json"]).ok().json();
    let expected = json!({"references": 4, "slow": 2, "misses": 2, "negative_hits": 1,
        "hit_percent": 50.0, "start_s": 0.0, "duration_s": 2.0});
    assert_eq!(first, expected);
}

fn what_cannot_show_lookups_is_refused() {
    let scratch = tape(false);
    for tool in ["dcsnoop", "dcstat"] {
        scratch.iotape([tool, "t.iot"]).refused("record with `iotape record --with dcache`");
        scratch.iotape([tool, "t.iot", "--", "true"]).refused("not both");
        scratch.iotape([tool, "--backend", "ptrace", "--", "true"]).refused("ptrace cannot see");
    }
    scratch.iotape(["dcstat", "t.iot", "0"]).refused("at least 10");
    scratch.iotape(["dcstat", "t.iot", "1", "1.5"]).refused("whole number");
}
