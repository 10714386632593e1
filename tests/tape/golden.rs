//! Tapes that earlier releases wrote. Never write these files again: add a set for each version.

use iotape_model::*;
use iotape_testkit::{Case, Scratch, case, checkout};

pub fn cases() -> Vec<Case> {
    vec![
        case!(version_1_reads_back_every_kind_of_event),
        case!(version_1_of_a_real_program_gives_its_figures),
    ]
}

pub const PROGRAM: &[u8] = include_bytes!("golden/v1-program.iot");

const FIELDS: &str = "fd fd2 flags mode command offset offset2 count vectors address value new_fd new_fd2 ring \
    request request_flags device inode file_mode size position blocks links open_flags special file_system cached \
    device2 inode2 file_mode2 size2 position2 fetched cpu_time";
const TEXTS: &str = "path path2 target attribute fd_path fd2_path opened_path name";
const DISK: Device = Device { major: 259, minor: 3 };

fn header() -> Header {
    let mut header = Header {
        origin: Origin::Bpf,
        attached: true,
        wall_clock: Some(Nanos(1 << 60)),
        ..Header::default()
    };
    [header.host, header.kernel, header.architecture, header.cwd] =
        ["db1", "6.12.0", "aarch64", "/srv"].map(|text| Some(text.into()));
    [header.umask, header.uid, header.cpus] = [0o22, 1000, 8].map(Some);
    header.command = vec!["app".into(), "".into(), "--fast".into()];
    header.layers =
        Layers { faults: true, lookups: true, block: true, waits: true, ..Layers::default() };
    header.cost = Some(RecorderCost { inside: Nanos(200), outside: Nanos(300) });
    header.devices =
        vec![DeviceInfo { device: DISK, name: "nvme0n1p3".into(), bytes: Some(1 << 40) }];
    header
}

/// A call with every column.
fn call() -> Call {
    let mut call = Call::new(Sys::CopyFileRange).returning(4096);
    call.duration = Some(Nanos(77));
    for (name, value) in FIELDS.split(' ').zip(-3..) {
        call.set(*Field::ALL.iter().find(|field| field.name() == name).expect(name), value);
    }
    for name in TEXTS.split(' ') {
        call.set_text(
            *Text::ALL.iter().find(|text| text.name() == name).expect(name),
            [name.as_bytes(), b"\xff"].concat().into(),
        );
    }
    call
}

fn blocks() -> impl Iterator<Item = EventKind> {
    use BlockAction::*;
    let ops = [
        BlockOp::Read,
        BlockOp::Write,
        BlockOp::Flush,
        BlockOp::Discard,
        BlockOp::WriteZeroes,
        BlockOp::Other,
    ];
    let plain = [
        Queue,
        BackMerge,
        FrontMerge,
        GetRequest,
        SleepRequest,
        Requeue,
        Issue,
        Complete,
        Plug,
        Insert,
        Bounce,
        Message,
    ];
    let unplugs = [false, true].map(|timer| Unplug { requests: 2, timer });
    let others = [
        Split { at: Sector(16) },
        Remap { from: DISK, to: Device::default(), sector: Sector(9) },
        Other(17),
    ];
    plain.into_iter().chain(unplugs).chain(others).zip(ops.into_iter().cycle()).map(
        |(action, op)| {
            let (sequence, cgroup, inode, payload) =
                (Some(5), Some(6), Some(7), Some("text".into()));
            EventKind::Block(BlockEvent {
                device: DISK,
                action,
                op,
                flags: 63,
                sector: Sector(8),
                bytes: 8192,
                error: 5,
                cpu: 3,
                sequence,
                cgroup,
                inode,
                owner: None,
                payload,
            })
        },
    )
}

fn events() -> Vec<Event> {
    let attributes = Call::new(Sys::Other).with(Field::Size, 10).fields;
    let (address, file, around, duration) =
        (Some(1 << 46), Some((DISK, 12)), Some((0, 65536)), Some(Nanos(9)));
    let kinds = [
        EventKind::Call(call()),
        EventKind::Call(Call::new(Sys::Openat).returning(-2)),
        EventKind::Pending(Call::new(Sys::Fsync)),
        EventKind::Submit(Call::new(Sys::Pread64).with(Field::Ring, 1)),
        EventKind::Complete(Completion { ring: 1, request: 2, outcome: Outcome::Failed(None) }),
        EventKind::Spawn { child: Tid(8), flags: 0x411 },
        EventKind::Superseded { former: Tid(8) },
        EventKind::Exit { status: Some(256) },
        EventKind::Name("app".into()),
        EventKind::Directory("/srv".into()),
        EventKind::Descriptor(Descriptor {
            fd: Fd(3),
            ring: Some(1),
            path: Some("/srv/a".into()),
            same_as: Some((Tid(7), Fd(4))),
            attributes: attributes.clone(),
        }),
        EventKind::Mapping(Mapping { path: "/srv/a".into(), fields: attributes }),
        EventKind::Mount(Mount { path: "/srv".into(), device: DISK, file_system: "xfs".into() }),
        EventKind::Wait(Wait {
            duration: Nanos(50),
            runnable: Nanos(5),
            waker: Some(Tid(8)),
            uninterruptible: true,
            moved: None,
            slowdown: None,
            object: None,
        }),
        EventKind::Fault(Fault {
            address,
            file,
            offset: 4096,
            bytes: 4096,
            around,
            write: true,
            major: Some(false),
            fetched: None,
            duration,
        }),
        EventKind::Lost(12),
    ];
    let lookups = [LookupResult::Hit, LookupResult::NegativeHit, LookupResult::Miss];
    let lookups = lookups.map(|result| {
        EventKind::Lookup(Lookup { name: "a/b".into(), result, slow: true, duration })
    });
    let spots = [
        BlindSpot::Uring,
        BlindSpot::Aio,
        BlindSpot::Mapping,
        BlindSpot::Children,
        BlindSpot::ForeignCalls,
    ];
    let kinds = kinds.into_iter().chain(lookups).chain(spots.map(EventKind::Blind)).chain(blocks());
    kinds
        .zip(1..)
        .map(|(kind, index)| Event {
            time: Nanos(index * 1001),
            tid: Tid(7),
            pid: (index % 2 == 0).then_some(Pid(7)),
            kind,
        })
        .collect()
}

fn version_1_reads_back_every_kind_of_event() {
    let mut source =
        iotape_formats::open(&checkout("tests/tape/golden/v1-events.iot")).unwrap().source;
    assert_eq!(*source.header(), header());
    for expected in events() {
        assert_eq!(source.next_event().unwrap(), Some(&expected));
    }
    assert_eq!(source.next_event().unwrap(), None);
    assert_eq!(source.damage(), Damage { unparsed: 2, ..Damage::default() });
}

fn version_1_of_a_real_program_gives_its_figures() {
    let scratch = Scratch::new();
    scratch.write("old.iot", PROGRAM);
    let stats = scratch.iotape(["stats", "--json", "old.iot"]).ok().json();
    assert_eq!((&stats["lost"], &stats["truncated"]), (&0.into(), &false.into()));
    let truth: serde_json::Value =
        serde_json::from_str(include_str!("golden/v1-program.json")).unwrap();
    for (path, bytes) in truth.as_object().unwrap() {
        let file = stats["files"]
            .as_array()
            .unwrap()
            .iter()
            .find(|file| file["path"] == **path)
            .expect(path);
        assert_eq!(
            (&file["bytes_read"], &file["bytes_written"]),
            (&bytes["bytes_read"], &bytes["bytes_written"]),
            "{path}"
        );
    }
}
