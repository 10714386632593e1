//! A replay on the disk that was recorded puts the same load on it. The device's counters are the witness.

use iotape_model::{EventKind, Sys};
use iotape_testkit::{Case, DiskCounters, Need, Run, Scratch, SlowDisk};
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

pub fn cases() -> Vec<Case> {
    let cases = [
        ("unwritten_extents_and_holes_cost_the_same_flushes", allocation as fn(&Bench)),
        ("what_an_attached_program_fetched_starts_cold", fetches_after_an_attach),
        ("the_part_that_hit_is_warm_and_the_part_that_missed_is_cold", partly_cached),
        ("evicted_pages_are_fetched_again_unless_the_cache_is_warm", evictions),
        ("a_window_starts_with_the_cache_and_the_blocks_of_its_time", window),
        ("code_is_read_ahead_as_code_and_replays_where_none_may_run", code),
        ("cold_metadata_costs_the_same_reads", cold_metadata),
    ];
    let needs = [&SlowDisk::NEEDS[..], &[Need::Bpf, Need::Program("mkfs.xfs")]].concat();
    let mut all = Vec::new();
    for (name, body) in cases {
        for kind in ["ext4", "xfs"] {
            all.push(Case::new(format!("state::{name}::{kind}"), &needs, move || {
                body(&Bench::new(kind))
            }));
        }
    }
    let name = "state::threads_that_were_asleep_at_the_attach_sleep";
    all.push(Case::new(name, &needs, || idle_threads(&Bench::new("ext4"))));
    all
}

/// A disk whose directory `data` is recorded, and replayed into `root`.
struct Bench {
    scratch: Scratch,
    disk: SlowDisk,
    data: String,
}

impl Bench {
    fn new(file_system: &str) -> Bench {
        let disk = SlowDisk::new(&["--latency", "100", "--size", "512M", "--fs", file_system]);
        let data = format!("{}/data", disk.directory.display());
        Bench { scratch: Scratch::new(), disk, data }
    }

    /// Makes the data afresh with a script, which runs in its directory.
    fn set_up(&self, script: &str) {
        let script = format!("rm -rf data; mkdir data; cd data; {script}; sync -f .");
        self.scratch.shell(&script).current_dir(&self.disk.directory).ok();
    }

    fn counting<T>(&self, work: impl FnOnce() -> T) -> (DiskCounters, T) {
        let before = self.disk.counters();
        let result = work();
        (self.disk.counters().since(before), result)
    }

    fn record(&self, command: &str) -> DiskCounters {
        let run = self
            .scratch
            .iotape(["record", "-o", "t.iot", "--"])
            .args(command.replace("data/", &format!("{}/", self.data)).split(' '));
        self.counting(|| run.ok()).0
    }

    /// Records a load of `state.c` on `data/f`, which it has opened before the attach.
    fn attach(&self, load: &str) -> DiskCounters {
        if !self.scratch.join("state").exists() {
            self.scratch.compile("tests/replay/state.c", &[]);
            self.scratch.run("mkfifo").arg("answers").ok();
        }
        let mut program = self
            .scratch
            .shell(&format!("exec ./state {load} {}/f 3<>answers", self.data))
            .into_command();
        let mut program = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(program.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "ready");
        let recorder =
            self.scratch.iotape(["record", "-o", "t.iot", "-p", &program.id().to_string()]);
        let mut recorder = recorder.into_command().stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = BufReader::new(recorder.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(notes.any(|note| note.contains("tracing with BPF")));
        let run = || {
            drop(program.stdin.take());
            for _request in lines {
                self.scratch.shell("dd if=f iflag=nocache count=0").current_dir(&self.data).ok();
                let answers =
                    std::fs::File::options().write(true).open(self.scratch.join("answers"));
                answers.unwrap().write_all(b".").unwrap();
            }
            assert!(program.wait().unwrap().success());
        };
        let counted = self.counting(run).0;
        notes.for_each(drop);
        assert!(recorder.wait().unwrap().success());
        counted
    }

    fn with_root(&self, command: &str, tape: &str) -> Run {
        let [root, data] = ["root", "data"].map(|name| self.disk.directory.join(name));
        self.scratch.iotape([command, tape, "--root"]).arg(root).arg("--only").arg(data)
    }

    /// What a replay and its preparation cost the disk, and its report.
    fn replay(&self, tape: &str, flags: &[&str]) -> (DiskCounters, Value) {
        // The first tree on a fresh mount reads bitmaps, which is no part of the replay.
        if !self.disk.directory.join("root").exists() {
            self.with_root("prepare", tape).ok();
        }
        let run = self.with_root("replay", tape).args(flags).arg("--json");
        let (counted, report) = self.counting(|| run.ok().json());
        assert_eq!(report["mismatches"], 0, "{}", report["first_mismatches"]);
        (counted, report)
    }

    #[track_caller]
    fn replay_reads_as(&self, program: DiskCounters, what: &str) {
        let (replay, _) = self.replay("t.iot", &[]);
        assert!(program.bytes_read >= 256 << 10, "{what}: {program:?}");
        near(replay.reads, program.reads, what);
        near(replay.bytes_read, program.bytes_read, what);
    }
}

/// Within 10%, or what preparing the tree adds.
#[track_caller]
fn near(replay: u64, program: u64, what: &str) {
    let slack = (program / 10).max(12);
    assert!(
        replay.abs_diff(program) <= slack,
        "{what}: the replay {replay}, the program {program}"
    );
}

const COLD_FILE: &str = "dd if=/dev/urandom of=f bs=1M count=16 oflag=direct status=none";

fn allocation(bench: &Bench) {
    let written = "dd if=/dev/zero of=f bs=1M count=4 status=none";
    let reserved_beyond_the_end = "truncate -s 4k f; fallocate -n -l 4M f";
    let thin = "dd if=/dev/zero of=f bs=1M count=1 seek=3 status=none";
    for file in [written, "fallocate -l 4M f", reserved_beyond_the_end, thin] {
        bench.set_up(file);
        let original = std::fs::metadata(format!("{}/f", bench.data)).unwrap();
        let program =
            bench.record("dd if=/dev/zero of=data/f bs=4k count=200 oflag=dsync conv=notrunc");
        assert!(program.flushes >= 200);
        near(bench.replay("t.iot", &[]).0.flushes, program.flushes, file);
        bench.with_root("prepare", "t.iot").ok();
        let root = bench.disk.directory.display();
        let prepared = std::fs::metadata(format!("{root}/root{root}/data/f")).unwrap();
        assert_eq!(
            (prepared.len(), prepared.blocks()),
            (original.len(), original.blocks()),
            "{file}"
        );
    }
}

fn fetches_after_an_attach(bench: &Bench) {
    for load in ["small-writes", "prefetch"] {
        bench.set_up(COLD_FILE);
        bench.replay_reads_as(bench.attach(load), load);
    }
}

fn partly_cached(bench: &Bench) {
    let warm_tail =
        format!("{COLD_FILE}; dd if=/dev/zero of=f bs=64k seek=192 count=64 status=none");
    bench.set_up(&warm_tail);
    assert_eq!(bench.record("dd if=data/f of=/dev/null bs=64k skip=192").reads, 0);
    near(bench.replay("t.iot", &[]).0.bytes_read / 4096, 0, "the tail");
    bench.set_up(&warm_tail);
    bench.replay_reads_as(bench.attach("random-reads"), "all over the file");
}

fn evictions(bench: &Bench) {
    let faults = cfg!(target_arch = "x86_64").then_some("refaults");
    for load in ["rescans", "rereads", "async-rereads"].into_iter().chain(faults) {
        bench.set_up(COLD_FILE);
        let program = bench.attach(load);
        // Each load fetches its pages three times over.
        assert!(
            program.bytes_read >= if load == "rescans" { 48 << 20 } else { 900 * 4096 },
            "{program:?}"
        );
        bench.replay_reads_as(program, load);
    }
    near(bench.replay("t.iot", &["--cache", "warm"]).0.reads, 0, "--cache warm");
}

fn code(bench: &Bench) {
    // A larger readahead is split into as many requests as its pages happen to need.
    bench.scratch.run("blockdev").args(["--setra", "256"]).arg(&bench.disk.device).ok();
    for load in ["old-code", "new-code"] {
        bench.set_up(COLD_FILE);
        bench.replay_reads_as(bench.attach(load), load);
    }
    bench.scratch.run("mount").args(["-o", "remount,noexec"]).arg(&bench.disk.directory).ok();
    let (counted, report) = bench.replay("t.iot", &[]);
    assert!(counted.bytes_read >= 4 << 20, "{counted:?}: {report:#}");
}

fn window(bench: &Bench) {
    bench.set_up(&format!("{COLD_FILE}; fallocate -z -l 1M f"));
    let program = bench.attach("warm-up");
    let mut source = iotape_formats::open(&bench.scratch.join("t.iot")).unwrap().source;
    let from = loop {
        let event = source.next_event().unwrap().unwrap();
        if matches!(&event.kind, EventKind::Call(call) if call.sys == Sys::Umask) {
            break format!("{}ns", event.time.0);
        }
    };
    let (prepared, _) = bench.counting(|| bench.with_root("prepare", "t.iot").ok());
    bench.scratch.iotape(["convert", "t.iot", "--from", &from, "-o", "excerpt.iot"]).ok();
    for (tape, flags) in [("t.iot", &["--from", &from][..]), ("excerpt.iot", &[])] {
        let (replay, _) = bench.replay(tape, flags);
        near(replay.reads, 0, tape);
        // A sync is one flush where the block is written already, and two where it is not.
        near(replay.flushes, 50 + 2 * 50, tape);
        // The first of them writes the 4 MiB that were dirty, as in the program.
        assert!(
            replay.bytes_written >= prepared.bytes_written + program.bytes_written / 10 * 8,
            "{tape}: {replay:?}"
        );
    }
}

fn cold_metadata(bench: &Bench) {
    bench.set_up("seq 150 | xargs mkdir; for n in *; do echo $n/{a..p}; done | xargs touch");
    bench.disk.remount();
    let program = bench.record("du -s data/");
    bench.replay_reads_as(program, "du");
    assert!(bench.replay("t.iot", &["--cache", "warm"]).0.reads < program.reads / 4);
}

fn idle_threads(bench: &Bench) {
    bench.set_up("touch f");
    bench.attach("idle-threads");
    let cpu = bench.replay("t.iot", &[]).1["load"]["replayed"]["cpu_s"].as_f64().unwrap();
    assert!(cpu < 0.3, "{cpu} s of CPU time");
}
