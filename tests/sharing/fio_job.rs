//! `convert --to fio-job`: real fio runs the job, and its recording is compared with the trace.

use iotape_testkit::{Case, Scratch, case, corpus};
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};

pub fn cases() -> Vec<Case> {
    vec![
        case!(keeps_sizes_directions_randomness_and_depth, Bpf, Program("fio")),
        case!(keeps_the_syncs_of_a_database, Bpf, Program("fio"), Program("sqlite3")),
        case!(names_only_scratch_files, Program("fio")),
        case!(is_refused_for_a_trace_without_reads_or_writes),
    ]
}

/// The mix of the calls on `data` and the files in it, from an export of the tape.
fn mix(scratch: &Scratch, tape: &str) -> BTreeMap<String, f64> {
    let data = format!("{}*", scratch.join("data").display());
    let text =
        scratch.iotape(["convert", tape, "--path", &data, "--to", "jsonl", "-o", "-"]).ok().stdout;
    let mut rows: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let number = |row: &Value, key: &str| row[key].as_u64().unwrap_or(0);
    rows.retain(|row| row["layer"] != "fault");
    rows.sort_by_key(|row| number(row, "start_ns"));
    let moves = |row: &&Value| number(row, "bytes_read") + number(row, "bytes_written") > 0;
    let all: Vec<&Value> = rows.iter().filter(moves).collect();
    let each = |count: usize| count as f64 / all.len() as f64;

    let all_bytes: u64 =
        all.iter().map(|row| number(row, "bytes_read") + number(row, "bytes_written")).sum();
    let mut mix = BTreeMap::new();
    for key in ["bytes_read", "bytes_written"] {
        let some: Vec<&&Value> = all.iter().filter(|row| number(row, key) > 0).collect();
        let mut ends = HashMap::new();
        let jumps = some.iter().filter(|row| {
            let offset = number(row, "offset");
            ends.insert(row["path"].as_str(), offset + number(row, key)) != Some(offset)
        });
        mix.insert(format!("{key}: random"), jumps.count() as f64 / some.len() as f64);
        let bytes: u64 = some.iter().map(|row| number(row, key)).sum();
        // sqlite reads 16 bytes at a time, and three pages. Those few decide the mean, by chance.
        if bytes * 100 >= all_bytes {
            mix.insert(format!("{key}: mean size"), bytes as f64 / some.len() as f64);
        }
        mix.insert(format!("{key}: share"), each(some.len()));
    }
    mix.insert("syncs".into(), each(rows.iter().filter(|row| row["class"] == "sync").count()));
    let mut in_flight: Vec<u64> = Vec::new();
    let depths = all.iter().map(|row| {
        in_flight.retain(|&end| end > number(row, "start_ns"));
        in_flight.push(number(row, "start_ns") + number(row, "duration_ns"));
        in_flight.len()
    });
    mix.insert("depth".into(), each(depths.sum()));
    mix
}

/// Records the script, and then fio as it runs the job that is made of that. Gives the job.
fn assert_same_mix(script: &str) -> String {
    let scratch = Scratch::under("/dev/shm");
    scratch.shell(&format!("mkdir data; {script}")).ok();
    let job = scratch.iotape(["convert", "a.iot", "--to", "fio-job", "-o", "-"]).ok().stdout;
    scratch.write("job.fio", &job);
    let run = r#"rm data/*; cd data; fio --create_only=1 ../job.fio; "$IOTAPE" record -o ../b.iot -- fio ../job.fio"#;
    scratch.shell(run).ok();
    let (traced, replayed) = (mix(&scratch, "a.iot"), mix(&scratch, "b.iot"));
    for (figure, value) in &traced {
        let is_close = (replayed[figure] - value).abs() <= 0.1 * value;
        assert!(is_close, "{figure}: {traced:#?} {replayed:#?}\n{job}");
    }
    job
}

fn keeps_sizes_directions_randomness_and_depth() {
    // With Linux AIO, fio keeps its queue full however loaded the machine is.
    let job = assert_same_mix(
        r#"set -- fio --name=a --directory=data --size=8m --io_size=1g --number_ios=8000 --norandommap \
            --rw=randrw --rwmixread=70 --percentage_random=80,40 --bssplit=4k/60:16k/30:64k/10,8k/100 \
            --ioengine=libaio --iodepth=8
        "$@" --create_only=1; "$IOTAPE" record -o a.iot -- "$@""#,
    );
    assert!(job.contains("iodepth=8") && job.matches("stonewall").count() == 1, "{job}");
}

fn keeps_the_syncs_of_a_database() {
    assert_same_mix(
        r#"sqlite3 data/db 'create table t(a)'
        seq 600 | sed 's/.*/insert into t values(zeroblob(900));/' |
            "$IOTAPE" record -o a.iot -- sqlite3 data/db"#,
    );
}

fn names_only_scratch_files() {
    let scratch = Scratch::new();
    let victim = scratch.write("victim", "precious");
    let path = format!("{}\\n[x]\\nfilename=victim", victim.display());
    let lines = [victim.display().to_string(), path].map(|path| {
        format!("open(\"{path}\", O_WRONLY) = 3\nwrite(3, \"\"..., 512) = 512\nclose(3) = 0\n")
    });
    let traces = [
        scratch.write("calls.strace", lines.concat()),
        corpus::path("block/ext4-fsync/nvme0n1.blktrace.0"),
    ];
    for (trace, name) in traces.iter().zip(["calls.fio", "block.fio"]) {
        scratch.iotape(["convert", "--to", "fio-job", "-o", name]).arg(trace).ok();
        let job = std::fs::read_to_string(scratch.join(name)).unwrap();
        let naming = |line: &&str| {
            ["file", "directory", "opendir", "/dev", "victim"]
                .iter()
                .any(|word| line.contains(word))
        };
        let names: Vec<_> =
            job.lines().filter(|line| !line.starts_with(';')).filter(naming).collect();
        assert_eq!(names, ["filename_format=iotape-scratch-$jobname.$jobnum"]);
        scratch.run("fio").args(["--parse-only", "--warnings-fatal", name]).ok();
    }
    scratch.run("fio").arg("calls.fio").ok();
    assert_eq!(std::fs::read_to_string(victim).unwrap(), "precious");
}

fn is_refused_for_a_trace_without_reads_or_writes() {
    let scratch = Scratch::new();
    scratch.write("t.strace", "open(\"/a\", O_RDONLY) = 3\nclose(3) = 0\n");
    scratch
        .iotape(["convert", "t.strace", "--to", "fio-job", "-o", "job"])
        .refused("no read or write");
    assert!(!scratch.join("job").exists());
}
