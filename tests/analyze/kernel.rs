//! Figures and findings that join calls with what the kernel did for them, on loop devices.

use crate::script::{entry, ids, items, row, stats};
use crate::servers::shape;
use iotape_analyze::explain::{Role, Traffic};
use iotape_analyze::{Observer, Options, Sample, Summarizer, Summary};
use iotape_model::{BlockOp, Glob, Nanos, Operation};
use iotape_resolve::Resolver;
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Need, Scratch};
use iotape_transform::Selection;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::PathBuf;

type Test = fn(&Disk);

pub fn cases() -> Vec<Case> {
    let on_ext4: [(&str, Test); 7] = [
        ("a_late_reaping_is_latency_but_not_time_on_storage", late_reaping),
        ("the_wait_of_a_sendfile_goes_to_its_file", sendfile),
        ("readahead_is_no_miss", rereading),
        ("wasted_readahead_on_a_mapping_is_shown_and_named", mapped_readahead),
        ("amplification_is_judged_for_each_device", two_devices),
        ("writing_the_blocks_first_cures_amplification_and_fallocate_does_not", preallocation),
        ("a_kept_call_keeps_its_requests", selection),
    ];
    let needs = [Need::Bpf, Need::Program("mkfs.ext4"), Need::Program("cc")];
    let case = |(name, test): (&str, Test)| {
        Case::new(format!("analyze::kernel::{name}"), &needs, move || {
            test(&Disk::made_by("mkfs.ext4"))
        })
    };
    let writeback = [("ext4", "mkfs.ext4"), ("xfs", "mkfs.xfs"), ("btrfs", "mkfs.btrfs")].map(
        |(name, mkfs)| {
            let name = format!(
                "analyze::kernel::writeback_on_{name}_goes_to_the_renamed_file_and_to_syncfs"
            );
            Case::new(name, &[Need::Bpf, Need::Program(mkfs)], move || {
                writeback(&Disk::made_by(mkfs))
            })
        },
    );
    on_ext4.map(case).into_iter().chain(writeback).collect()
}

struct Disk {
    device: LoopDevice,
    directory: PathBuf,
    scratch: Scratch,
}

/// The bytes that reached the device for each file, with those of the journal and metadata apart.
#[derive(Debug, Default, PartialEq)]
struct Written(BTreeMap<(String, bool), u64>);

impl Observer for Written {
    fn sample(&mut self, _: &Sample) {}

    fn traffic(&mut self, traffic: Traffic) {
        if let Some((path, _)) = traffic.owner.filter(|_| traffic.write) {
            *self.0.entry((path.lossy(), traffic.role == Role::Data)).or_default() += traffic.bytes;
        }
    }
}

impl Disk {
    fn made_by(mkfs: &str) -> Disk {
        let scratch = Scratch::new();
        let mut device = LoopDevice::new(&scratch, "disk", 320);
        let directory =
            if mkfs == "mkfs.ext4" { device.mount_ext4() } else { device.mount(&[mkfs, "-q"]) };
        Disk { directory, device, scratch }
    }

    fn path(&self, name: &str) -> String {
        self.directory.join(name).to_str().unwrap().into()
    }

    /// Makes the file `data`, and the program that uses it.
    fn prepare(&self, mib: usize) -> String {
        self.scratch.write(self.path("data"), vec![1; mib << 20]);
        self.scratch.run("sync").args(["-f", &self.path("data")]).ok();
        self.scratch.compile("tests/analyze/cold.c", &[]).to_str().unwrap().into()
    }

    /// Records a command in the file system as the trace `t`, and gives its summary.
    fn record(&self, flags: &[&str], command: &[&str]) -> Value {
        let record = self.scratch.iotape(["record", "-o"]).arg(self.scratch.join("t")).args(flags);
        record.arg("--").args(command).current_dir(&self.directory).ok();
        stats(&self.scratch, &[])
    }

    fn record_with_block(&self, command: &[&str]) -> Value {
        self.record(&["--device", &self.device.path], command)
    }

    fn latency_of_reads(&self) -> f64 {
        let latency = self.scratch.iotape(["latency", "t", "--json", "--hang", "1h"]).ok().json();
        number(&row(&latency["rows"], "read", &self.path("data"))["time_s"])
    }

    fn data<'a>(&self, stats: &'a Value) -> &'a Value {
        entry(&stats["files"], "path", &self.path("data"))
    }

    fn explain(&self, trace: &str, selection: &Selection) -> (Summary, Written) {
        let mut source = iotape_formats::open(&self.scratch.join(trace)).unwrap().source;
        let options =
            Options { window: selection.window(), explained: 10_000, ..Options::default() };
        let (mut resolver, mut written) = (Resolver::new(source.header()), Written::default());
        let mut summarizer = Summarizer::with(source.header(), options);
        let mut take =
            |one: &Operation| summarizer.observe(one, selection.scope(one), &mut written);
        while let Some(event) = source.next_event().unwrap() {
            resolver.push(event, &mut take);
        }
        resolver.finish(&mut take);
        (summarizer.finish_observed(resolver.health(source.damage()), &mut written), written)
    }
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

fn late_reaping(disk: &Disk) {
    let program = disk.prepare(1);
    for (mode, flags) in [("aio", &[][..]), ("direct-aio", &["--device", &disk.device.path])] {
        let all = disk.record(flags, &[&program, mode, "data"]);
        let on_storage = number(&disk.data(&all)["read_time_s"]);
        assert!(
            on_storage > 0.0 && disk.latency_of_reads() - on_storage > 0.3,
            "{mode}: {on_storage}"
        );
    }
}

fn sendfile(disk: &Disk) {
    let program = disk.prepare(16);
    for backend in ["bpf", "ptrace"] {
        let all = disk.record(&["--backend", backend], &[&program, "serve", "data"]);
        let time = &disk.data(&all)["read_time_s"];
        assert!(number(time) > 0.0, "{backend}");
        assert_eq!(*time, disk.latency_of_reads());
        assert_eq!(*time, entry(&all["calls"], "name", "sendfile")["time_s"]);
    }
}

fn rereading(disk: &Disk) {
    let all = disk.record_with_block(&[&disk.prepare(1), "reread", "data"]);
    let file = disk.data(&all);
    assert_eq!([&file["cache_hits"], &file["cache_misses"], &file["bytes_read"]], [99, 1, 10_000]);
    assert_eq!(file["bytes_fetched"], all["audit"]["devices"][0]["bytes_read"]["kernel"]);
}

fn mapped_readahead(disk: &Disk) {
    let program = disk.prepare(32);
    let run = |mode| disk.record_with_block(&[&program, mode, "data"]);
    let jumping = run("jump");
    let finding = entry(&jumping["findings"], "id", "mapped-readahead");
    assert_eq!(finding["path"], disk.path("data"));
    assert_eq!(
        disk.data(&jumping)["bytes_fetched"],
        jumping["audit"]["devices"][0]["bytes_read"]["kernel"]
    );
    let text = disk.scratch.iotape(["stats", "t", "--path", "*/data"]).ok().stdout;
    let fetched = iotape_model::units::Size(disk.data(&jumping)["bytes_fetched"].as_u64().unwrap());
    assert!(
        text.contains(&format!("with readahead: {fetched}\n")) && text.contains("Mapped files: "),
        "{text}"
    );
    let advised = run("jump-advised");
    assert_eq!(disk.data(&advised)["bytes_fetched"], 200 * 4096);
    for healthy in [advised, run("scan")] {
        assert!(!ids(&healthy).contains(&"mapped-readahead"), "{:#}", healthy["findings"]);
    }
}

fn two_devices(disk: &Disk) {
    let mut other = LoopDevice::new(&disk.scratch, "other", 64);
    let bulk = other.mount_ext4().join("bulk");
    let devices = ["--device", &disk.device.path, "--device", &other.path];
    let all = disk.record(&devices, &[&disk.prepare(0), "log", "data", bulk.to_str().unwrap()]);
    let amplified: Vec<_> =
        items(&all["findings"]).iter().filter(|one| one["id"] == "write-amplification").collect();
    assert_eq!(amplified.len(), 1, "{amplified:#?}");
    assert_eq!(amplified[0]["path"], disk.path("data"));
    assert!(
        amplified[0]["message"].as_str().unwrap().contains("wrote 5.86 KiB"),
        "{}",
        amplified[0]
    );
}

fn preallocation(disk: &Disk) {
    let prepare = "fallocate -l 1M allocated; head -c 1M /dev/zero > written; sync -f .; \
                   dd if=written iflag=nocache count=0";
    disk.scratch.shell(prepare).current_dir(&disk.directory).ok();
    let run = |file| {
        disk.record_with_block(&[
            "dd",
            "if=/dev/zero",
            file,
            "bs=4k",
            "count=60",
            "oflag=dsync",
            "conv=notrunc",
        ])
    };
    let written = run("of=written");
    assert!(!ids(&written).contains(&"write-amplification"), "{:#}", written["findings"]);
    let allocated = run("of=allocated");
    let message = &entry(&allocated["findings"], "id", "write-amplification")["message"];
    assert!(message.as_str().unwrap().contains("fill the file with zeros first"), "{message}");
    let bytes = |stats: &Value| number(&stats["devices"][0]["bytes_written"]);
    assert!(bytes(&written) * 2.0 < bytes(&allocated));
    disk.scratch.iotape(["convert", "t", "--anonymize", "-o", "anonymous.iot"]).ok();
    let anonymous = disk.scratch.iotape(["stats", "anonymous.iot", "--json"]).ok().json();
    assert_eq!(shape(&anonymous), shape(&allocated));
}

fn selection(disk: &Disk) {
    let all = disk.record_with_block(&[
        "dd",
        "if=/dev/zero",
        "of=data",
        "bs=100",
        "count=40",
        "oflag=dsync",
    ]);
    let (whole, written) = disk.explain("t", &Selection::default());
    let journal = written.0[&(disk.path("data"), false)];
    assert!(journal >= 40 * 4096, "{written:?}");
    let slow = whole
        .explanations
        .iter()
        .find(|call| call.parts[iotape_model::Cause::Journal] > Nanos::ZERO)
        .unwrap();
    let pid = entry(&all["programs"], "name", "dd")["pid"].as_u64().unwrap() as u32;
    let (from, to) = (Some(slow.during.start), Some(slow.during.start + Nanos(1)));
    let nanos = |time: Option<Nanos>| format!("{}ns", time.unwrap().0);
    for (selection, flags) in [
        (Selection { ids: vec![pid], ..Selection::default() }, format!("--pid {pid}")),
        (
            Selection { paths: vec![Glob("*/data".into())], ..Selection::default() },
            "--path */data".into(),
        ),
        (
            Selection { from, to, ..Selection::default() },
            format!("--from {} --to {}", nanos(from), nanos(to)),
        ),
    ] {
        disk.scratch.iotape(["convert", "t", "-o", "excerpt.iot"]).args(flags.split(' ')).ok();
        let (excerpt, _) = disk.explain("excerpt.iot", &Selection::default());
        let kept = excerpt.explanations.iter().find(|call| call.during == slow.during).unwrap();
        assert_eq!(kept.links, slow.links, "{flags}");
        let (part, its_bytes) = disk.explain("t", &selection);
        let kept = part.explanations.iter().find(|call| call.during == slow.during).unwrap();
        assert_eq!((kept.parts, &kept.links), (slow.parts, &slow.links), "{selection:?}");
        if selection.from.is_none() {
            assert_eq!(its_bytes, written, "{selection:?}");
        } else {
            // The first write to a new file system also waits for reads of its bitmaps.
            let writes = slow.links.iter().filter(|link| link.op == BlockOp::Write);
            let linked = writes.map(|link| link.bytes).sum::<u64>();
            assert_eq!(its_bytes.0.values().sum::<u64>(), linked);
        }
    }
}

fn writeback(disk: &Disk) {
    let script = "head -c 64K /dev/zero > conf.tmp; mv conf.tmp conf; sync conf
                  head -c 8M /dev/zero > big.tmp; mv big.tmp big; : < big; sync -f .";
    disk.record_with_block(&["sh", "-c", script]);
    let (summary, written) = disk.explain("t", &Selection::default());
    let data = written.0.iter().filter(|((_, is_data), _)| *is_data);
    let data: Vec<_> = data
        .map(|((path, _), bytes)| (path.clone(), *bytes))
        .filter(|(path, _)| *path != *disk.directory)
        .collect();
    assert_eq!(data, [(disk.path("big.tmp"), 8 << 20), (disk.path("conf.tmp"), 64 << 10)]);
    let syncfs = summary.calls.iter().find(|call| *call.name == *b"syncfs").unwrap();
    let is_it = |call: &&_| matches!(call, iotape_analyze::explain::Explanation { during, .. } if during.end - during.start == syncfs.all.time);
    let links = &summary.explanations.iter().find(is_it).unwrap().links;
    assert!(
        links.iter().any(|link| link.role == Role::Data && link.bytes > 64 << 10),
        "{links:#?}"
    );
}
