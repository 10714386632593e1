//! Static plots: `report -o X.svg`, `iowatcher` and `bno_plot`.

use crate::known::{self, MARKUP};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case, corpus};
use std::fs;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_overview_is_a_picture_with_its_warnings, File("/usr/share/fonts")),
        case!(iowatcher_draws_the_chosen_graphs_and_ranges),
        case!(iowatcher_refuses_by_name_what_it_lacks),
        case!(iowatcher_finds_and_overlays_real_traces),
        case!(iowatcher_records_while_a_program_runs, Bpf, Program("losetup")),
        case!(bno_plot_draws_the_real_btts_files, Program("btt")),
        case!(bno_plot_names_a_bad_line),
    ]
}

fn with_tape() -> Scratch {
    let scratch = Scratch::new();
    known::write_tape(&scratch.join("known.iot"), 200);
    scratch
}

/// The picture that these words write to standard output.
fn draw(scratch: &Scratch, words: &str) -> String {
    scratch.iotape(words.split(' ')).args(["-o", "-"]).ok().stdout
}

/// The content of each `text` element.
fn texts(svg: &str) -> Vec<&str> {
    svg.split("<text").skip(1).map(|element| element.split(['>', '<']).nth(1).unwrap()).collect()
}

#[track_caller]
fn assert_says(svg: &str, words: &[&str]) {
    let texts = texts(svg);
    assert!(words.iter().all(|word| texts.contains(word)), "not all of {words:?} in {texts:?}");
}

/// The column and length of each run of dots, in pixels.
fn dots(svg: &str) -> Vec<(u32, u32)> {
    let paths = svg.split("<path transform").skip(1).map(|path| path.split('"').nth(5).unwrap());
    let run = |run: &str| {
        let numbers: Vec<&str> = run.split([' ', 'h']).collect();
        (2 * numbers[0].parse::<u32>().unwrap(), 2 * numbers[2].parse::<u32>().unwrap())
    };
    paths.flat_map(|path| path.split('M').skip(1).map(run)).collect()
}

fn the_overview_is_a_picture_with_its_warnings() {
    let scratch = with_tape();
    scratch.iotape(["report", "known.iot", "-o", "known.svg"]).ok();
    let svg = fs::read_to_string(scratch.join("known.svg")).unwrap();
    let title = format!("db '{}'", MARKUP.replace('<', "&lt;").replace('>', "&gt;"));
    assert_says(&svg, &[&title, "Throughput of calls", "Latency of calls", "Offsets on sda (8,0)"]);
    assert!(
        svg.contains("330 ms of 1.00 s in I/O (33%)") && svg.contains("Warning: lost 3 events")
    );
    // The PNG is made by parsing the SVG, so this also shows that it is well formed.
    scratch.iotape(["report", "known.iot", "-o", "known.PNG"]).ok();
    let png = fs::read(scratch.join("known.PNG")).unwrap();
    assert!(png.starts_with(b"\x89PNG"));
    let width = u32::from_be_bytes(png[16..20].try_into().unwrap());
    assert!(svg.contains(&format!(r#"svg" width="{width}""#)));
}

fn iowatcher_draws_the_chosen_graphs_and_ranges() {
    let scratch = with_tape();
    let plot = |flags: &str| draw(&scratch, &format!("iowatcher -t known.iot {flags}"));
    let graphs = |flags| plot(flags).matches(r#"font-size="13""#).count();
    let counts =
        ["-N cpu-sys", "-N io -N queue_depth", "-O tput -O queue-depth -O iops"].map(graphs);
    assert_eq!(counts, [6, 4, 3]);
    assert_says(&plot("-T Title -P -O io"), &["Title", "jbd2/sda-8"]);
    assert!(plot("-w 300 -h 100 -c 3").contains(r#"svg" width="1234""#));

    // A read every 4 ms is 250 a second, which sets the top of the axis.
    assert_says(&plot("-O iops -x 0:0.4 -w 60 -h 240"), &["250", "400 ms"]);
    assert_ne!(plot("-O iops -r 0.3"), plot("-O iops"));

    // The journal's write is queued at 840 ms, issued at 845 ms and done at 885 ms.
    let journal =
        |action| dots(&plot(&format!("-O io -w 1000 -x 0.0005:1.0005 -y 80000: -a {action}")));
    for (action, column) in [("Q", 838), ("D", 844), ("C", 884)] {
        let dots = journal(action);
        assert!(
            !dots.is_empty() && dots.iter().all(|&dot| dot == (column, 2)),
            "{action}: {dots:?}"
        );
    }
}

fn iowatcher_refuses_by_name_what_it_lacks() {
    let scratch = with_tape();
    for (flags, message) in [
        ("--movie", "--movie"),
        ("-K", "-K"),
        ("-C vp8", "-C"),
        ("-F fio.log", "-F"),
        ("-O cpu-io", "-O cpu"),
        ("-O pie", "the graphs are"),
        ("-O io -N io", "no graph"),
        ("-x 2:1", "the smaller first"),
        ("-l a -l b", "more labels"),
        ("-t missing", "missing"),
    ] {
        scratch.iotape(["iowatcher", "-t", "known.iot"]).args(flags.split(' ')).refused(message);
    }
    assert!(!scratch.join("trace.svg").exists());
}

fn iowatcher_finds_and_overlays_real_traces() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(corpus::path("block"), scratch.join("block")).unwrap();
    let both = draw(
        &scratch,
        "iowatcher -t block/ext4-fsync/nvme0n1.dump -t block/ext4-virtio/vda -l NVMe -l virtio",
    );
    assert_says(&both, &["NVMe", "virtio", "NVMe write", "virtio write"]);
    assert_says(&draw(&scratch, "iowatcher -t block/two-devices"), &["nvme0n1 read", "vda write"]);
    assert!(draw(&scratch, "iowatcher -t block/fio-randrw/nvme0n1").len() < 200_000);
}

fn iowatcher_records_while_a_program_runs() {
    let scratch = Scratch::new();
    let device = LoopDevice::new(&scratch, "image", 16);
    let dd = format!("dd of={} if=/dev/zero oflag=direct bs=64k count=50", device.path);
    scratch
        .iotape(["iowatcher", "-d", &device.path, "-D", "out", "-t", "run", "-P", "-p"])
        .args(dd.split(' '))
        .ok();
    assert_says(&fs::read_to_string(scratch.join("trace.svg")).unwrap(), &["dd"]);
    let stats = scratch.iotape(["stats", "--json", "out/run.dump"]).ok().json();
    assert_eq!(stats["devices"][0]["bytes_written"], 50 * 65536);
}

fn bno_plot_draws_the_real_btts_files() {
    let scratch = Scratch::new();
    let trace = corpus::path("block/fio-randrw/ref/merged.bin");
    scratch.run("btt").args(["-B", "blknos", "-i"]).arg(trace).ok();
    let said = scratch.iotape(["bno_plot", "-v", "-K"]).ok().stderr;
    assert!(
        said.contains("r.dat: 2,132 requests") && said.contains("w.dat: 868 requests"),
        "{said}"
    );
    let svg = fs::read_to_string(scratch.join("bno_plot.svg")).unwrap();
    assert_says(&svg, &["Offsets", "Request size", "4 KiB"]);
    assert!(dots(&svg).len() > 2000);
}

fn bno_plot_names_a_bad_line() {
    let scratch = Scratch::new();
    scratch.iotape(["bno_plot"]).refused("btt -i TRACE -B blknos");
    for line in ["0.2 16 8", "0.2 16", "x 1 2", "0.2 0 18446744073709551615"] {
        scratch.write("blknos_8,0_r.dat", format!("    0.100000000 8 16\r\n\n{line}\n"));
        scratch.iotape(["bno_plot"]).refused("blknos_8,0_r.dat:3:");
    }
}
