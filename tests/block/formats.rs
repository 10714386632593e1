//! Block traces from other people: pasted blkparse text, newer versions, and other tools' formats.

use crate::pairing::{assert_figures, stats, stats_of};
use crate::trace;
use iotape_testkit::{Case, Scratch, case};
use serde_json::json;

pub fn cases() -> Vec<Case> {
    vec![
        case!(pasted_and_newer_blkparse_text_reads),
        case!(version_8_reads),
        case!(each_format_gives_its_requests_however_it_was_saved),
        case!(each_format_converts_reports_and_replays),
        case!(dropped_events_and_damaged_rows_are_counted),
        case!(numbers_that_a_spreadsheet_formatted_are_refused_with_that_cause),
        case!(no_damage_to_a_format_crashes_its_reader),
    ]
}

fn pasted_and_newer_blkparse_text_reads() {
    let both = json!({"reads": 1, "writes": 1, "d2c_mean_s": 0.0015});
    for (name, figures) in [
        ("after-30-lines.txt", &both),
        ("no-command-column.txt", &both),
        ("blkparse-trace-started.txt", &both),
        (
            "blkparse-zoned.txt",
            &json!({"writes": 1, "flushes": 0, "unfinished": 0, "d2c_mean_s": 0.0001}),
        ),
    ] {
        let text = std::fs::read_to_string(trace(name)).unwrap();
        let scratch = Scratch::new();
        for prefix in ["", "> ", "Mar 04 10:00:00 host1 sh[812]: ", "[1,0]<stdout>:"] {
            scratch.write(
                "t",
                text.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>(),
            );
            let (device, warnings) = stats(&scratch, "t");
            assert_eq!(warnings, "", "{prefix}{name}");
            assert_figures(&device, figures.clone());
        }
    }
}

fn version_8_reads() {
    let figures = json!({"writes": 1, "bytes_written": 4096, "d2c_mean_s": 0.001});
    assert_figures(&stats_of("version-8.blktrace.0").0, figures);
    let text =
        Scratch::new().iotape(["blkparse", "-q"]).arg(trace("version-8.blktrace.0")).ok().stdout;
    assert!(text.contains("4100  D   W 2048 + 8 [app]"), "{text}");
}

/// Each has a header, then a read of 4 KiB at sector 2048, and a second later a write of 8 KiB at
/// sector 4096. Where it has latencies, they are 1 ms and 2 ms.
const SAMPLES: [(&str, bool, &str); 9] = [
    ("ftrace", true, "# tracer: nop
     my app-1-300  [000] .....    56.000000: block_rq_issue: 8,0 R 4096 () 2048 + 8 be,0,4 [my app-1]
     my app-1-300  [000] .....    56.000100: sched_switch: prev_comm=my app-1
       <idle>-0    [001] d.H2.    56.001000: block_rq_complete: 8,0 R () 2048 + 8 be,0,4 [0]
           dd-301  (  301) [000] ....  57.000000: block_rq_issue: 8,0 WS 0 () 4096 + 16 [dd]
       <idle>-0    (-------) [001] d.h.  57.002000: block_rq_complete: 8,0 WS () 4096 + 16 [0]
"),
    ("perf", true, "# ========
   app   300 [000]    56.000000:    block:block_rq_issue: 8,0 R 4096 () 2048 + 8 0x2,0,4 [app]
   :-1    -1 [001]    56.001000: block:block_rq_complete: 8,0 R () 2048 + 8 0x2,0,4 [0]
    dd 301/301 [000]  57.000000:   1 block:block_rq_issue: 8,0 WS 8192 () 4096 + 16 [dd]
\tffffffff81234567 blk_mq_start_request+0x97 ([kernel.kallsyms])
swapper    0 [001]    57.002000: block:block_rq_complete: 8,0 WS () 4096 + 16 [0]
"),
    ("biosnoop", true, "TIME(s) COMM PID DISK T SECTOR BYTES LAT(ms)
0.000000    my app         300    sda     R 2048       4096      1.00
1.001000    dd             301    sda     W 4096       8192      2.00
"),
    ("biosnoop -Q", true, "TIME(s) COMM PID DISK T SECTOR BYTES QUE(ms) LAT(ms)
0.000000    app            300    sda     RA 2048      4096     0.000   1.000
1.001000    ?              0      sda     WS 4096      8192    -1.000   2.000
"),
    ("MSR", true, "Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime
128166372000000000,hm,1,Read,1048576,4096,10000
128166372010000000,hm,1,Write,2097152,8192,20000
"),
    ("Alibaba", false, "device_id,opcode,offset,length,timestamp
12,R,1048576,4096,1577808000000000
12,W,2097152,8192,1577808001000000
"),
    ("Tencent", false, "Timestamp,Offset,Size,IOType,VolumeID
1538323200,2048,8,0,1063
1538323201,4096,16,1,1063
"),
    ("FIU", false, "time pid process LBA size W/R major minor MD5
89966527365000 300 nfsd 2048 8 R 6 0 56b8f3a7d1c0e4f2a9b7c6d5e4f3a2b1
89967527365000 301 my app 4096 16 W 6 0 0123456789abcdef0123456789abcdef
"),
    ("SPC", false, "ASU,LBA,Size,Opcode,Timestamp
0,2048,4096,r,0.500000
0,4096,8192,W,1.5,optional
"),
];

fn each_format_gives_its_requests_however_it_was_saved() {
    let scratch = Scratch::new();
    for (name, has_latencies, text) in SAMPLES {
        let rows = text.split_once('\n').unwrap().1;
        let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut forms: Vec<Vec<u8>> = vec![
            text.into(),
            rows.trim_end().into(),
            format!("\u{feff}The slow disk, 3 May\r\n\r\n{}", text.replace('\n', "\r\n\r\n"))
                .into(),
            wide,
        ];
        if !text.contains(' ') {
            forms.push(text.replace(',', ";").into());
            forms.push(text.replace('\n', ",\n").into());
            forms.push(
                text.lines()
                    .flat_map(|row| format!("\"{}\"\n", row.replace(',', "\",\"")).into_bytes())
                    .collect(),
            );
        }
        for form in forms {
            scratch.write("t", &form);
            let (device, warnings) = stats(&scratch, "t");
            assert_eq!(warnings, "", "{}", String::from_utf8_lossy(&form));
            let duration = if has_latencies { 1.002 } else { 1.0 };
            assert_figures(
                &device,
                json!({
                    "reads": 1, "bytes_read": 4096, "writes": 1, "bytes_written": 8192, "unfinished": 0,
                    "duration_s": duration, "seek_bytes/max": 2040 * 512,
                }),
            );
            match has_latencies {
                true => assert_figures(&device, json!({"d2c_mean_s": 0.0015})),
                false => assert!(
                    device["d2c_mean_s"].is_null() && device["q2c_mean_s"].is_null(),
                    "{name}"
                ),
            }
        }
    }
}

fn each_format_converts_reports_and_replays() {
    for (name, _, text) in SAMPLES {
        let scratch = Scratch::new();
        scratch.write("t", text);
        scratch
            .shell("$IOTAPE convert t -o t.iot; $IOTAPE report t -o t.html; truncate -s 4M image")
            .ok();
        assert_eq!(stats(&scratch, "t.iot"), stats(&scratch, "t"), "{name}");
        let replay = "replay t --onto image --allow-writes --timing asap --json";
        let report = scratch.iotape(replay.split(' ')).ok().json();
        assert_eq!([&report["bytes_read"], &report["bytes_written"]], [4096, 8192], "{name}");
    }
}

fn dropped_events_and_damaged_rows_are_counted() {
    let scratch = Scratch::new();
    let health = |text: String| {
        scratch.write("t", text);
        let stats = scratch.iotape(["stats", "--json", "t"]).ok().json();
        (stats["lost"].clone(), stats["unparsed"].clone(), stats["truncated"].clone())
    };
    let lossy = format!(
        "# entries-in-buffer/entries-written: 4/9 #P:2\n{}CPU:1 [LOST 20 EVENTS]\n",
        SAMPLES[0].2
    );
    assert_eq!(health(lossy), (25.into(), 0.into(), false.into()));
    for (cell, unparsed) in [("n/a", 1), ("#N/A", 1), ("#VALUE!", 1), ("#128166372000000000", 0)] {
        let text =
            SAMPLES[4].2.replace("128166372000000000", cell) + SAMPLES[4].2.lines().last().unwrap();
        assert_eq!(health(text), (0.into(), unparsed.into(), false.into()), "{cell}");
    }
    let damaged = format!("{}12,X,0,512,1577808002000000\n12,W,0,512,157780", SAMPLES[5].2);
    assert_eq!(
        health(damaged.replace("12,R", "12,R,0,512,1577808000000000\n12,R")),
        (0.into(), 1.into(), true.into())
    );
}

fn numbers_that_a_spreadsheet_formatted_are_refused_with_that_cause() {
    let scratch = Scratch::new();
    for row in [
        "7,R,8192,4096,1.57781E+15",
        "7.0,R,8192.0,4096.0,1577808000001000.0",
        "7,R,\"8,192\",\"4,096\",\"1,577,808,000,001,000\"",
        "1,28166E+17;hm;1;Read;8192;4096;1001",
        ",7,R,8192,4096,1577808000001000",
    ] {
        scratch.write("t.csv", format!("My trace\n{row}\n{row}\n"));
        scratch.iotape(["stats", "t.csv"]).refused("t.csv:2: this is like a row of a published");
    }
}

fn no_damage_to_a_format_crashes_its_reader() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut read = 0;
    for (_, _, text) in SAMPLES {
        for _ in 0..300 {
            let mut bytes = text.repeat(2).into_bytes();
            for _ in 0..random.usize(1..4) {
                let start = random.usize(..bytes.len());
                let end = (start + random.usize(..8)).min(bytes.len());
                let wild = random.choice([
                    "18446744073709551615",
                    "4294967295",
                    "",
                    "\"",
                    ",",
                    "[",
                    " ",
                    ".",
                    "\n",
                ]);
                bytes.splice(start..end, wild.unwrap().bytes());
            }
            let input = iotape_formats::Input::stream("t", std::io::Cursor::new(bytes)).unwrap();
            let Ok(mut trace) = iotape_formats::from_input(input) else { continue };
            let mut resolver = iotape_resolve::Resolver::new(trace.source.header());
            while resolver.pull(&mut trace.source.as_mut(), &mut |_| {}).unwrap() {}
            read += 1;
        }
    }
    assert!(read > 2000, "{read}");
}
