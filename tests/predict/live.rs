//! Real programs on real disks. The kernel's counters are the witness, since times depend on the
//! machine's load; `benches/sizing` compares those.

use crate::tape::{on_disk, predict};
use iotape_testkit::{Case, Need, Run, Scratch, SlowDisk, case, checkout};
use std::fs;

pub fn cases() -> Vec<Case> {
    let with_disk = |name: &str, needs: &[Need], body: fn()| {
        Case::new(format!("{}::{name}", module_path!()), &[&SlowDisk::NEEDS, needs].concat(), body)
    };
    let programs = [Need::Bpf, Need::Program("sqlite3"), Need::Program("fio")];
    vec![
        with_disk(
            "the_modelled_requests_are_the_devices",
            &programs,
            the_modelled_requests_are_the_devices,
        ),
        with_disk(
            "a_probe_finds_the_limits_and_leaves_nothing",
            &[],
            a_probe_finds_the_limits_and_leaves_nothing,
        ),
        case!(the_path_leads_through_workers_that_are_polled_for, Bpf, Program("fio")),
        case!(
            the_misses_are_those_under_a_cgroups_limit,
            Qemu,
            Program("cc"),
            Program("mkfs.ext4")
        ),
    ]
}

/// The bytes read from a device, and its flushes.
fn counters(disk: &SlowDisk) -> [f64; 2] {
    let stat = fs::read_to_string(format!("/sys/block/{}/stat", disk.name())).unwrap();
    let fields = Vec::from_iter(stat.split_whitespace().map(|field| field.parse::<f64>().unwrap()));
    [fields[2] * 512.0, fields[15]]
}

fn the_modelled_requests_are_the_devices() {
    let (scratch, disk) = (Scratch::new(), SlowDisk::new(&["--latency", "0"]));
    let work = "cat big > /dev/null
        seq 40 | sed 's/.*/insert into t values(zeroblob(3000));/' | sqlite3 db
        dd if=/dev/zero of=old bs=4k count=50 oflag=dsync conv=notrunc status=none
        fio --name=direct --filename=old --size=1M --rw=randread --direct=1 --ioengine=libaio \
            --iodepth=4 --thread --output=/dev/null";
    let on_device = ["--with", "block", "--device", &disk.device];
    for (basis, flags) in [("calls", &[][..]), ("block", &on_device[..])] {
        let setup = "rm -f db; sqlite3 db 'create table t(v)'; head -c 8M /dev/zero > big; head -c 1M big > old";
        scratch.shell(setup).current_dir(&disk.directory).ok();
        disk.remount();
        let before = counters(&disk);
        let record = scratch.iotape(["record", "--backend=bpf", "-o"]).arg(scratch.join("t.iot"));
        record.args(flags).args(["--", "sh", "-ec", work]).current_dir(&disk.directory).ok();
        let after = counters(&disk);
        let result =
            predict(&scratch, &format!("--disk latency=1ms --only {}", disk.directory.display()));
        assert_eq!(result["basis"], basis);
        let traffic = &result["disks"][0]["traffic"][0];
        for (at, key) in ["read_bytes", "flushes"].into_iter().enumerate() {
            let (modelled, real) = (traffic[key].as_f64().unwrap(), after[at] - before[at]);
            assert!((modelled / real - 1.0).abs() < 0.1, "{basis}: {key} {modelled} for {real}");
        }
        // Four at a time, the 256 direct reads wait for the disk 64 times, and a few lookups add to that.
        let waited = |disk: &str| {
            on_disk(&scratch, &format!("{disk} --only old"))["predicted_s"].as_f64().unwrap()
        };
        let rounds = waited("latency=1000s,write-latency=0") / 1000.0;
        assert!((64.0..=80.0).contains(&rounds), "{rounds}");
    }
}

/// fio's first thread naps until its workers are done, so none of them wakes it.
fn the_path_leads_through_workers_that_are_polled_for() {
    let scratch = Scratch::under("/var/tmp");
    fs::write(scratch.join("data"), vec![0; 1 << 20]).unwrap();
    let job =
        "fio --name=reads --filename=data --size=1M --thread --numjobs=4 --rw=randread --direct=1";
    scratch.iotape(["record", "--backend=bpf", "-o", "t.iot", "--"]).args(job.split(' ')).ok();
    let result = predict(&scratch, "--only data --disk iops=5 --disk latency=1s");
    let [limited, slow] = [0, 1].map(|at| &result["disks"][at]);
    assert_eq!((&limited["limit"], &slow["limit"]), (&"iops".into(), &"latency".into()));
    let first = &limited["critical_path"][0];
    assert_eq!(first["what"], "pread64");
    assert!(first["time_s"].as_f64().unwrap() > 0.8 * 1024.0 / 5.0, "{first}");
}

/// A busy machine can only make a disk seem slower than it is, so only that side is open.
fn a_probe_finds_the_limits_and_leaves_nothing() {
    let scratch = Scratch::new();
    let disk =
        SlowDisk::new(&["--latency", "2000", "--flush", "3000", "--iops", "200", "--mib", "30"]);
    let probe = scratch.iotape(["probe", "--json", "--duration", "3s", "-o", "disk.json"]);
    let found = probe.arg(&disk.directory).ok().json();
    let figure = |key: &str| found[key].as_f64().unwrap();
    assert!(figure("latency_us") >= 2000.0 && figure("flush_us") >= 3000.0, "{found}");
    assert!(figure("iops") < 300.0 && figure("throughput_mib_s") < 45.0, "{found}");
    assert_eq!(found["fs"], "ext4");
    assert_eq!(Run::new("ls").arg("-A").arg(&disk.directory).ok().stdout, "lost+found\n");

    let tape = crate::tape::Tape::default().open(3, "/db/a", 0, 1).commits(3, 0..1).save();
    let row = on_disk(&tape, scratch.join("disk.json").to_str().unwrap());
    assert_eq!(row["settings"], found);
    scratch
        .iotape(["probe", "missing"])
        .refused("cannot probe missing: cannot make a scratch file");
}

fn the_misses_are_those_under_a_cgroups_limit() {
    let scratch = Scratch::new();
    scratch.compile("tests/predict/reader.c", &["-static"]);
    let runs = [("scan", 16), ("scan", 48), ("skewed", 8), ("skewed", 16)];
    let mut script = "mkfs.ext4 -q /dev/vda; mkdir /run/disk; mount /dev/vda /run/disk
        dd if=/dev/zero of=/run/disk/data bs=1M count=32 oflag=direct status=none
        echo +memory > /sys/fs/cgroup/cgroup.subtree_control\n"
        .to_owned();
    for (pattern, mib) in runs {
        script += &format!(
            "group=/sys/fs/cgroup/{pattern}{mib}; mkdir $group; echo {mib}M > $group/memory.max
             sh -c \"echo 0 > $group/cgroup.procs; exec ./reader {pattern} /run/disk/data\"\n"
        );
    }
    let guest =
        scratch.run(checkout("tools/guest")).args(["--disk", "128M", "--", "sh", "-ec", &script]);
    let real = guest.timeout(std::time::Duration::from_secs(900)).ok().stdout;
    assert_eq!(real.lines().count(), runs.len(), "{real}");

    fs::write(scratch.join("data"), vec![0; 32 << 20]).unwrap();
    scratch.run("sync").arg("data").ok();
    for ((pattern, mib), real) in runs.into_iter().zip(real.lines()) {
        scratch.iotape(["record", "-o", "t.iot", "--", "./reader", pattern, "data"]).ok();
        let result = predict(&scratch, &format!("--memory {mib}MiB --only data"));
        let (predicted, real) =
            (result["memory"][0]["miss_ratio"].as_f64().unwrap(), real.parse::<f64>().unwrap());
        println!("{pattern} in {mib} MiB: {predicted:.3} for {real:.3}");
        assert!((predicted - real).abs() <= 0.05, "{pattern} in {mib} MiB: {predicted} for {real}");
    }
}
