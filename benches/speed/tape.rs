//! The size of a tape, beside strace's text of the same job under zstd.

use iotape_testkit::bench::Row;
use iotape_testkit::{Scratch, checkout};

pub fn rows(scale: u64) -> Vec<Row> {
    let sources = checkout("crates");
    let inserts = format!(
        "seq {} | sed 's/.*/insert into t values(&);/' | sqlite3 -cmd 'create table t(n)' a.db",
        300 * scale
    );
    let copies = format!("for n in $(seq {}); do cp -r \"$SOURCES\" $n; done", 3 * scale);
    let jobs = [
        (
            "dd bs=512",
            String::new(),
            format!("dd if=/dev/zero of=out bs=512 count={} status=none", 20_000 * scale),
        ),
        ("sqlite", String::new(), inserts),
        ("tar", copies.clone(), "tar cf ../out.tar .".into()),
        ("git add", format!("{copies}; git init -q"), "git add . && git status > /dev/null".into()),
        (
            "db_bench",
            String::new(),
            format!(
                "db_bench --db=db --benchmarks=fillrandom,readrandom --num={} > /dev/null 2>&1",
                20_000 * scale
            ),
        ),
    ];
    let row = |(name, setup, job): (&str, String, String)| {
        let measure = |tracer: &str| {
            let scratch = Scratch::new();
            let script = format!("mkdir work; cd work; {setup}\n{tracer} sh -c \"$JOB\"");
            scratch.shell(&script).env("SOURCES", &sources).env("JOB", &job).ok();
            scratch
        };
        let size =
            |scratch: &Scratch, name| scratch.join(name).metadata().expect("a trace").len() as f64;
        let ours = measure("\"$IOTAPE\" record -o ../trace.iot --");
        let stats = ours.iotape(["stats", "--json", "trace.iot"]).ok().json();
        let calls: f64 = stats["calls"]
            .as_array()
            .expect("calls")
            .iter()
            .filter_map(|call| call["count"].as_f64())
            .sum();
        let theirs =
            measure("strace -q -a1 -s0 -f -tttT -o../trace -e trace=file,desc,process,socket");
        theirs.run("zstd").args(["-q", "trace"]).ok();
        let (tape, text) = (size(&ours, "trace.iot"), size(&theirs, "trace.zst"));
        Row {
            job: format!("tape size, {name} ({calls} calls)"),
            measured: format!(
                "{:.1} bytes a call; strace under zstd {:.1}",
                tape / calls,
                text / calls
            ),
            target: "smaller",
            holds: tape < text,
        }
    };
    jobs.map(row).into()
}
