//! What only a recorder's events show, and streams that no program made.

use crate::resolved::Resolved;
use iotape_model::constants::*;
use iotape_model::request_flags::{DIRECT_DESCRIPTOR, FIXED_FILE, URING};
use iotape_model::*;
use iotape_resolve::{Content, Resolver};
use iotape_testkit::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(completions_find_their_requests_in_any_order),
        case!(a_request_can_ask_to_append),
        case!(a_ring_can_open_and_read_without_a_descriptor),
        case!(the_kernels_attributes_override_what_was_inferred),
        case!(a_mapping_keeps_its_file_after_the_close),
        case!(files_that_come_and_go_are_forgotten),
        case!(no_stream_of_events_panics),
    ]
}

fn header() -> Header {
    Header { origin: Origin::Bpf, cwd: Some("/".into()), ..Header::default() }
}

fn events(kinds: impl IntoIterator<Item = EventKind>) -> Vec<Event> {
    let event = |(kind, time)| Event { time: Nanos(time), tid: Tid(1), pid: Some(Pid(1)), kind };
    kinds.into_iter().zip(1..).map(event).collect()
}

fn open(path: &str, flags: i64) -> Call {
    Call::new(Sys::Open).with_text(Text::Path, path).with(Field::Flags, flags)
}

fn on(sys: Sys, fd: i64) -> Call {
    Call::new(sys).with(Field::Fd, fd)
}

fn submit(call: Call, request: i64, flags: i64) -> EventKind {
    EventKind::Submit(
        call.with(Field::Ring, 9).with(Field::Request, request).with(Field::RequestFlags, flags),
    )
}

fn complete(request: i64, result: i64) -> EventKind {
    EventKind::Complete(Completion { ring: 9, request, outcome: Outcome::from_kernel(result) })
}

fn a_request_can_ask_to_append() {
    let write = || on(Sys::Pwrite64, 3).with(Field::Offset, 0).with(Field::Count, 10);
    let trace = events([
        EventKind::Call(open("a", O_WRONLY | O_CREAT | O_TRUNC).returning(3)),
        EventKind::Call(write().returning(10)),
        submit(write().with(Field::Flags, RWF_APPEND), 1, URING),
        complete(1, 10),
    ]);
    assert_eq!(Resolved::events(&header(), &trace).transfers, ["write /a 0+10", "write /a 10+10"]);
}

fn completions_find_their_requests_in_any_order() {
    let read = |offset| on(Sys::Pread64, 3).with(Field::Offset, offset).with(Field::Count, 10);
    let trace = events([
        EventKind::Call(open("a", O_RDONLY).returning(3)),
        submit(read(0), 1, 0),
        submit(read(50), 2, 0),
        submit(read(70), 3, 0),
        EventKind::Call(on(Sys::Close, 3).returning(0)),
        EventKind::Call(open("b", O_RDONLY).returning(3)),
        complete(2, 10),
        complete(1, 10),
    ]);
    assert_eq!(
        Resolved::events(&header(), &trace).transfers,
        ["read /a 50+10", "read /a 0+10", "read /a 70+0"]
    );
}

fn a_ring_can_open_and_read_without_a_descriptor() {
    let trace = events([
        EventKind::Call(open("plain", O_RDONLY).returning(0)),
        submit(open("direct", O_RDONLY).with(Field::NewFd, 0), 1, URING | DIRECT_DESCRIPTOR),
        submit(on(Sys::Pread64, 0).with(Field::Offset, 8), 2, URING | FIXED_FILE),
        complete(1, 0),
        complete(2, 4),
        EventKind::Call(on(Sys::Read, 0).returning(1)),
    ]);
    assert_eq!(
        Resolved::events(&header(), &trace).transfers,
        ["read /direct 8+4", "read /plain 0+1"]
    );
}

fn the_kernels_attributes_override_what_was_inferred() {
    let attributes = |call: Call, inode| {
        call.with(Field::Device, 1).with(Field::Inode, inode).with(Field::FileMode, S_IFREG)
    };
    let opened =
        attributes(open("a", O_RDONLY), 5).with(Field::Size, 1 << 20).with(Field::Cached, 8192);
    let trace = events(
        [
            opened.returning(3),
            attributes(open("hard", O_RDONLY), 5).returning(4),
            attributes(on(Sys::Read, 3), 5).with(Field::Position, 77).returning(3),
            attributes(on(Sys::Read, 3), 6).returning(1),
        ]
        .map(EventKind::Call),
    );
    let resolved = Resolved::events(&header(), &trace);
    assert_eq!(resolved.transfers, ["read /a 77+3", "read descriptor 3 ?+1"]);
    let item = resolved.item("/a").unwrap();
    assert!(
        matches!(&item.content, Content::File(data) if (data.size, data.cached.bytes()) == (1 << 20, 4096))
    );
    assert_eq!(resolved.item("/hard").unwrap().file, item.file);
}

fn a_mapping_keeps_its_file_after_the_close() {
    let at = |sys, address, length| {
        Call::new(sys).with(Field::Address, address).with(Field::Count, length).returning(0)
    };
    let fault = Fault {
        address: Some(0x3000),
        file: None,
        offset: 0x2000,
        bytes: 4096,
        around: None,
        write: false,
        major: None,
        fetched: None,
        duration: None,
    };
    let trace = events([
        EventKind::Call(open("a", O_RDWR).returning(3)),
        EventKind::Call(
            on(Sys::Mmap, 3)
                .with(Field::Count, 0x3000)
                .with(Field::Flags, MAP_SHARED)
                .returning(0x1000),
        ),
        EventKind::Call(on(Sys::Close, 3).returning(0)),
        EventKind::Call(at(Sys::Munmap, 0x1000, 0x2000)),
        EventKind::Fault(fault),
        EventKind::Call(at(Sys::Msync, 0x3000, 1)),
        EventKind::Call(at(Sys::Munmap, 0x3000, 1)),
    ]);
    let (mut resolver, mut seen) = (Resolver::new(&header()), Vec::new());
    for event in &trace[..] {
        resolver.push(event, &mut |operation| match operation {
            Operation::Call(op) if op.call.sys == Sys::Msync => {
                seen.push(format!("msync {}", op.file().unwrap().0))
            }
            Operation::Fault { file, .. } => seen.push(format!("fault {}", file.unwrap().path)),
            Operation::Release { file, .. } => seen.push(format!("release {}", file.path)),
            _ => {}
        });
    }
    assert_eq!(seen, ["fault /a", "msync /a", "release /a"]);
}

fn files_that_come_and_go_are_forgotten() {
    const FILES: usize = 150_000;
    for (mut resolver, names) in
        [(Resolver::new(&header()), FILES), (Resolver::with_tree(&header()), 10)]
    {
        let link = Call::new(Sys::Symlink)
            .with_text(Text::Path, "l")
            .with_text(Text::Target, "d")
            .returning(0);
        resolver.push(&events([EventKind::Call(link)])[0], &mut |_| {});
        let mut forgotten = 0;
        for name in (0..FILES).map(|number| format!("l/{}", number % names)) {
            let unlink = Call::new(Sys::Unlink).with_text(Text::Path, name.as_str());
            let calls = [
                open(&name, O_CREAT | O_EXCL).returning(3),
                on(Sys::Close, 3).returning(0),
                unlink.returning(0),
            ];
            for event in events(calls.map(EventKind::Call)) {
                resolver.push(&event, &mut |operation| match operation {
                    Operation::Forget(_) => forgotten += 1,
                    Operation::Release { file, .. } => assert!(file.path.starts_with(b"/d/")),
                    _ => {}
                });
            }
        }
        assert!(FILES - forgotten < 40_000, "only {forgotten} were forgotten");
    }
}

fn no_stream_of_events_panics() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let origin = Origin::ALL[random.usize(..Origin::ALL.len())];
        let header = Header { origin, attached: random.bool(), ..Header::default() };
        let length = if seed < 2 { 40_000 } else { 1500 };
        let trace: Vec<Event> = (0..length).map(|_| any_event(&mut random)).collect();
        let calls = trace.iter().filter(|event| matches!(event.kind, EventKind::Call(_))).count();
        for mut resolver in [Resolver::new(&header), Resolver::with_tree(&header)] {
            let mut given = 0;
            let mut sink = |operation: &Operation| {
                given += usize::from(
                    matches!(operation, Operation::Call(op) if op.interface == Interface::Call),
                );
            };
            trace.iter().for_each(|event| resolver.push(event, &mut sink));
            resolver.finish(&mut sink);
            assert_eq!(given, calls, "seed {seed}");
            for item in resolver.starting_tree().items {
                assert_eq!(*item.path, *path::absolute(b"/", &item.path), "seed {seed}");
                assert_eq!(item.mode & !0o777, 0);
            }
        }
    }
}

fn any_number(random: &mut fastrand::Rng) -> i64 {
    let odd =
        [-100, -1, i64::MAX, i64::MIN, S_IFDIR, S_IFLNK, S_IFREG, O_CREAT, 0x10d00, random.i64(..)];
    if random.bool() { random.i64(0..6) } else { odd[random.usize(..odd.len())] }
}

fn any_path(random: &mut fastrand::Rng) -> Bytes {
    let names = ["a", "b", "c", "a", "b", "..", ".", "", "", "/proc/self/fd/3", "dev"];
    let names: Vec<&str> =
        (0..random.usize(1..4)).map(|_| names[random.usize(..names.len())]).collect();
    names.join("/").as_str().into()
}

fn any_call(random: &mut fastrand::Rng) -> Call {
    let mut call = Call::new(Sys::ALL[random.usize(..Sys::ALL.len())]);
    for &field in Field::ALL {
        if random.u8(..3) == 0 {
            call.set(field, any_number(random));
        }
    }
    for &text in Text::ALL {
        if random.u8(..8) < if text <= Text::Target { 6 } else { 1 } {
            call.set_text(text, any_path(random));
        }
    }
    call.duration = random.bool().then(|| Nanos(random.u64(..50)));
    call.returning(if random.u8(..4) == 0 { -random.i64(1..41) } else { any_number(random) })
}

fn any_event(random: &mut fastrand::Rng) -> Event {
    let (call, other) = (any_call(random), Tid(random.u32(..6)));
    let kind = match random.u8(..60) {
        0 => EventKind::Pending(call),
        1..4 => EventKind::Submit(call),
        4..8 => EventKind::Complete(Completion { ring: 0, request: 0, outcome: call.outcome }),
        8 => EventKind::Spawn { child: other, flags: any_number(random) },
        9 => EventKind::Superseded { former: other },
        10 => EventKind::Exit { status: None },
        11 => EventKind::Directory(any_path(random)),
        12 => EventKind::Mapping(Mapping { path: any_path(random), fields: call.fields }),
        13 => EventKind::Descriptor(Descriptor {
            fd: Fd(random.i32(-1..6)),
            ring: random.bool().then_some(0),
            path: random.bool().then(|| any_path(random)),
            same_as: random.bool().then_some((other, Fd(3))),
            attributes: call.fields,
        }),
        _ => EventKind::Call(call),
    };
    let pid = random.bool().then(|| Pid(random.u32(..6)));
    Event { time: Nanos(random.u64(..200)), tid: Tid(random.u32(..6)), pid, kind }
}
