//! The links from calls to block requests, on real recordings of a loop device.
//!
//! The witness for a read's true sector is the device's own layout: the offset itself on the bare
//! device, and `filefrag`'s map on ext4.

use iotape_analyze::explain::{Evidence, Explainer, Link, Role, Traffic};
use iotape_model::{Action, Operation};
use iotape_resolve::Resolver;
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use std::collections::BTreeMap;
use std::path::Path;

const ENGINES: [&str; 3] = ["psync", "libaio", "io_uring"];
const READS: usize = 1000;

pub fn cases() -> Vec<Case> {
    vec![
        case!(direct_reads_of_a_device_are_linked_to_their_requests, Bpf, Program("fio")),
        case!(
            on_ext4_direct_reads_are_linked_and_cached_ones_never,
            Bpf,
            Program("fio"),
            Program("filefrag")
        ),
        case!(a_sync_waits_for_data_journal_and_flush, Bpf, Program("fio")),
    ]
}

struct LinkedCall {
    path: String,
    action: Action,
    offset: Option<u64>,
    links: Vec<Link>,
}

/// What was linked in a recording.
#[derive(Default)]
struct Linked {
    calls: Vec<LinkedCall>,
    /// The bytes of data at the device, by file.
    data: BTreeMap<String, u64>,
}

impl Linked {
    fn of_fio(scratch: &Scratch, device: &LoopDevice, jobs: &str) -> Linked {
        let record =
            ["record", "-o", "fio.iot", "--with", "block", "--device", &device.path, "--", "fio"];
        scratch.iotape(record).args(jobs.split_whitespace()).ok();
        let mut source = iotape_formats::open(&scratch.join("fio.iot")).unwrap().source;
        let (mut resolver, mut explainer) =
            (Resolver::new(source.header()), Explainer::new(source.header(), 1));
        let Linked { mut calls, mut data } = Linked::default();
        let mut count = |traffic: Traffic| {
            if let (Some((path, _)), Role::Data) = (traffic.owner, traffic.role) {
                *data.entry(path.lossy()).or_default() += traffic.bytes;
            }
        };
        let mut take = |operation: &Operation| {
            let links = explainer.push(operation, &mut count).to_vec();
            if let Operation::Call(op) = operation {
                let path = op.file().map(|(path, _)| path.lossy()).unwrap_or_default();
                let offset = op.read.and_then(|read| read.offset);
                calls.push(LinkedCall { path, action: op.call.action(), offset, links });
            }
        };
        while let Some(event) = source.next_event().unwrap() {
            resolver.push(event, &mut take);
        }
        resolver.finish(&mut take);
        explainer.finish(&mut count);
        Linked { calls, data }
    }

    fn calls(&self, path: &Path, action: Action) -> Vec<&LinkedCall> {
        self.calls.iter().filter(|call| *path == *call.path && call.action == action).collect()
    }

    #[track_caller]
    fn assert_reads_are_right(&self, path: &Path, place: impl Fn(u64) -> u64) {
        let reads = self.calls(path, Action::Read);
        let is_right = |call: &&&LinkedCall| matches!(call.links[..], [link] if Some(link.sector.0 * 512) == call.offset.map(&place));
        let right = reads.iter().filter(is_right).count();
        assert_eq!(reads.len(), READS, "{path:?}");
        assert!(right * 100 >= READS * 99, "{path:?}: {right} of {READS}");
    }
}

fn random_reads(engine: &str, path: &Path) -> String {
    let path = path.display();
    format!(
        "--name=j --filename={path} --ioengine={engine} --iodepth=16 --rw=randread --number_ios={READS} --direct=1 "
    )
}

fn direct_reads_of_a_device_are_linked_to_their_requests() {
    let scratch = Scratch::new();
    let device = LoopDevice::new(&scratch, "image", 64);
    for engine in ENGINES {
        let path = Path::new(&device.path);
        Linked::of_fio(&scratch, &device, &random_reads(engine, path))
            .assert_reads_are_right(path, |offset| offset);
    }
}

/// From an offset in the file to its place on the device.
fn layout(scratch: &Scratch, path: &Path) -> impl Fn(u64) -> u64 + use<> {
    let listing = scratch.run("filefrag").args(["-e", "-b4096"]).arg(path).ok().stdout;
    let extent = |line: &str| {
        let numbers: Vec<u64> = line
            .split([' ', ':', '.'])
            .filter(|word| !word.is_empty())
            .map_while(|word| word.parse().ok())
            .collect();
        (numbers.len() >= 6).then(|| (numbers[1] * 4096, numbers[3] * 4096))
    };
    let extents: BTreeMap<u64, u64> = listing.lines().filter_map(extent).collect();
    move |offset| {
        extents.range(..=offset).next_back().map(|(start, place)| place + offset - start).unwrap()
    }
}

fn on_ext4_direct_reads_are_linked_and_cached_ones_never() {
    let scratch = Scratch::new();
    let mut device = LoopDevice::new(&scratch, "image", 128);
    let directory = device.mount_ext4();
    let content = vec![1; 8 << 20];
    let files = ENGINES.map(|engine| scratch.write(directory.join(engine), &content));
    let cached = scratch.write(directory.join("cached"), &content);
    scratch.run("sync").arg("-f").arg(&directory).ok();
    // All jobs run at once, so that the cached reads overlap the others' requests.
    let mut jobs: String =
        ENGINES.iter().zip(&files).map(|(engine, path)| random_reads(engine, path)).collect();
    for engine in ENGINES {
        jobs += &format!("{} --direct=0 --invalidate=0 ", random_reads(engine, &cached));
    }
    let linked = Linked::of_fio(&scratch, &device, &jobs);
    for path in &files {
        linked.assert_reads_are_right(path, layout(&scratch, path));
        assert_eq!(linked.data[path.to_str().unwrap()], READS as u64 * 4096, "{path:?}");
    }
    let reads = linked.calls(&cached, Action::Read);
    assert_eq!(reads.len(), ENGINES.len() * READS);
    assert!(reads.iter().all(|call| call.links.is_empty()));
    assert_eq!(linked.data.get(cached.to_str().unwrap()), None);
}

fn a_sync_waits_for_data_journal_and_flush() {
    let scratch = Scratch::new();
    let mut device = LoopDevice::new(&scratch, "image", 128);
    let log = device.mount_ext4().join("log");
    let job =
        "--name=j --rw=write --bs=512 --size=10k --fsync=1 --fallocate=none --create_on_open=1";
    let linked = Linked::of_fio(&scratch, &device, &format!("{job} --filename={}", log.display()));
    let syncs = linked.calls(&log, Action::Sync);
    assert!(syncs.len() >= 19);
    for sync in &syncs {
        let has = |role| sync.links.iter().find(|link| link.role == role).map(|link| link.evidence);
        assert_eq!(has(Role::Data), Some(Evidence::Observed), "{:#?}", sync.links);
        assert_eq!(has(Role::Journal), Some(Evidence::Inferred), "{:#?}", sync.links);
        assert!(has(Role::Flush).is_some(), "{:#?}", sync.links);
    }
    // Each sync of 512 new bytes writes a whole block.
    assert!(linked.data[log.to_str().unwrap()] >= syncs.len() as u64 * 4096);
}
