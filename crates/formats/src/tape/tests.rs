//! Tapes of random events, read back whole, cut, and damaged.

use super::Writer;
use crate::Input;
use fastrand::Rng;
use iotape_model::*;

fn text(random: &mut Rng) -> Bytes {
    (0..random.usize(..12)).map(|_| random.u8(..)).collect::<Vec<u8>>().into()
}

fn number(random: &mut Rng) -> u64 {
    random.u64(..) >> random.u32(..64)
}

fn maybe<T>(random: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    random.bool().then(|| make(random))
}

fn time(random: &mut Rng) -> Nanos {
    Nanos(number(random))
}

fn device(random: &mut Rng) -> Device {
    Device::from_kernel(random.u32(..))
}

fn tid(random: &mut Rng) -> Tid {
    Tid(random.u32(..4))
}

fn fields(random: &mut Rng, from: &[Field]) -> Fields {
    let mut fields = Fields::default();
    for _ in 0..random.usize(..4) {
        fields.set(from[random.usize(..from.len())], random.i64(..) >> random.u32(..64));
    }
    fields
}

fn outcome(random: &mut Rng) -> Outcome {
    let failed = Outcome::Failed(maybe(random, |random| Errno(random.u16(1..))));
    [Outcome::Returned(random.i64(..)), failed, Outcome::Unknown][random.usize(..3)]
}

fn call(random: &mut Rng) -> Call {
    let mut call = Call::new(Sys::ALL[random.usize(..Sys::ALL.len())]);
    (call.fields, call.outcome, call.duration) =
        (fields(random, Field::ALL), outcome(random), maybe(random, time));
    for _ in 0..random.usize(..3) {
        call.set_text(Text::ALL[random.usize(..Text::ALL.len())], text(random));
    }
    call
}

fn block(random: &mut Rng) -> BlockEvent {
    use BlockAction::*;
    let unplug = Unplug { requests: number(random), timer: random.bool() };
    let remap = Remap { from: device(random), to: device(random), sector: Sector(number(random)) };
    let (split, other) = (Split { at: Sector(number(random)) }, Other(random.u16(..)));
    let actions = [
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
        unplug,
        remap,
        split,
        other,
    ];
    let ops = [
        BlockOp::Read,
        BlockOp::Write,
        BlockOp::Flush,
        BlockOp::Discard,
        BlockOp::WriteZeroes,
        BlockOp::Other,
    ];
    BlockEvent {
        device: device(random),
        action: random.choice(actions).unwrap(),
        op: random.choice(ops).unwrap(),
        flags: random.u16(..),
        sector: Sector(number(random)),
        bytes: random.u32(..),
        error: random.u16(..),
        cpu: random.u32(..),
        sequence: maybe(random, |random| random.u32(..)),
        cgroup: maybe(random, number),
        inode: maybe(random, number),
        owner: maybe(random, |random| Pid(random.u32(..))),
        payload: maybe(random, text),
    }
}

fn kind(random: &mut Rng) -> EventKind {
    let attributes = [Field::Inode, Field::Size, Field::OpenFlags, Field::Position];
    match random.u32(..22) {
        0 => EventKind::Pending(call(random)),
        1 => EventKind::Submit(call(random)),
        2 => EventKind::Complete(Completion {
            ring: random.i64(..),
            request: random.i64(..),
            outcome: outcome(random),
        }),
        3 => EventKind::Spawn { child: tid(random), flags: random.i64(..) },
        4 => EventKind::Superseded { former: tid(random) },
        5 => EventKind::Exit { status: maybe(random, |random| random.i32(..)) },
        6 => EventKind::Name(text(random)),
        7 => EventKind::Directory(text(random)),
        8 => EventKind::Descriptor(Descriptor {
            fd: Fd(random.i32(..)),
            ring: maybe(random, |random| random.i64(..)),
            path: maybe(random, text),
            same_as: maybe(random, |random| (tid(random), Fd(random.i32(..)))),
            attributes: fields(random, &attributes),
        }),
        9 => EventKind::Mapping(Mapping { path: text(random), fields: fields(random, Field::ALL) }),
        10 if random.bool() => EventKind::Extent(Extent {
            file: (device(random), number(random)),
            range: number(random)..number(random),
            state: random.choice(ExtentState::ALL).unwrap().0,
        }),
        10 => EventKind::Mount(Mount {
            path: text(random),
            device: device(random),
            file_system: text(random),
        }),
        11 => EventKind::Wait(Wait {
            duration: time(random),
            runnable: time(random),
            waker: maybe(random, tid),
            uninterruptible: random.bool(),
            moved: maybe(random, |random| random.bool()),
            object: maybe(random, |random| random.u64(..)),
            slowdown: maybe(random, |random| random.u16(..)),
        }),
        12 => EventKind::Fault(Fault {
            address: maybe(random, number),
            file: maybe(random, |random| (device(random), number(random))),
            offset: number(random),
            bytes: number(random),
            around: maybe(random, |random| (number(random), number(random))),
            write: random.bool(),
            major: maybe(random, Rng::bool),
            fetched: maybe(random, |random| random.u64(..)),
            duration: maybe(random, time),
        }),
        13 => EventKind::Lookup(Lookup {
            name: text(random),
            result: random
                .choice([LookupResult::Hit, LookupResult::NegativeHit, LookupResult::Miss])
                .unwrap(),
            slow: random.bool(),
            duration: maybe(random, time),
        }),
        14 => EventKind::Lost(number(random)),
        15 => EventKind::Blind(*random.choice(BlindSpot::ALL).unwrap()),
        16..18 => EventKind::Block(block(random)),
        18 if random.bool() => EventKind::Cgroup(text(random)),
        18 => EventKind::KernelWait(KernelWait {
            duration: time(random),
            cause: *random.choice(Cause::ALL).unwrap(),
            function: maybe(random, text),
            holder: maybe(random, |random| Holder {
                tid: tid(random),
                pid: Pid(random.u32(..)),
                name: text(random),
            }),
            unfinished: random.bool(),
        }),
        _ => EventKind::Call(call(random)),
    }
}

fn events(random: &mut Rng, count: usize) -> Vec<Event> {
    let event = |_| Event {
        time: time(random),
        tid: tid(random),
        pid: maybe(random, |random| Pid(random.u32(..3))),
        kind: kind(random),
    };
    (0..count).map(event).collect()
}

fn header(random: &mut Rng) -> Header {
    let small = |random: &mut Rng| random.u32(..);
    Header {
        with_arguments: true,
        origin: *random.choice(Origin::ALL).unwrap(),
        times: random.choice([Times::None, Times::Starts, Times::Full]).unwrap(),
        wall_clock: maybe(random, time),
        host: maybe(random, text),
        kernel: maybe(random, text),
        architecture: maybe(random, text),
        command: (0..random.usize(..4)).map(|_| text(random)).collect(),
        cwd: maybe(random, text),
        umask: maybe(random, small),
        uid: maybe(random, small),
        cpus: maybe(random, small),
        attached: random.bool(),
        anonymized: random.bool(),
        layers: Layers {
            stacks: random.bool(),
            first_waits: random.bool(),
            faults: random.bool(),
            lookups: random.bool(),
            block: random.bool(),
            waits: random.bool(),
        },
        warm_up: maybe(random, |random| WarmUp { warm: time(random), cold: time(random) }),
        cost: maybe(random, |random| RecorderCost { inside: time(random), outside: time(random) }),
        devices: (0..random.usize(..3))
            .map(|_| DeviceInfo {
                device: device(random),
                name: text(random),
                bytes: maybe(random, number),
            })
            .collect(),
    }
}

const LATE_TICK: Event =
    Event { time: Nanos(u64::MAX), tid: Tid(0), pid: None, kind: EventKind::Tick };

/// A tape with a chunk for each `chunk` events.
fn tape(header: &Header, events: &[Event], chunk: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, header).unwrap();
    for events in events.chunks(chunk) {
        events.iter().chain([&LATE_TICK]).for_each(|event| writer.write(event).unwrap());
    }
    writer.finish(&Damage::default()).unwrap();
    bytes
}

fn read(bytes: &[u8]) -> Result<(Header, Vec<Event>, Damage), crate::Error> {
    let mut source = super::open(Input::stream("test.iot", std::io::Cursor::new(bytes.to_vec()))?)?;
    let mut events = Vec::new();
    while let Some(event) = source.next_event().unwrap() {
        events.push(event.clone());
    }
    Ok((source.header().clone(), events, source.damage()))
}

#[test]
fn any_header_and_events_read_back() {
    let mut random = Rng::with_seed(7);
    for round in 0..60 {
        let (header, events) = (header(&mut random), events(&mut random, round * round));
        assert_eq!(
            read(&tape(&header, &events, 1000)).unwrap(),
            (header, events, Damage::default())
        );
    }
}

fn checks(random: &mut Rng) -> Vec<AuditCheck> {
    let check = |counter| {
        let [kernel, recorded, missing] = [(); 3].map(|()| number(random));
        random.bool().then_some(AuditCheck { counter, kernel, recorded, missing })
    };
    KernelCounter::ALL.into_iter().filter_map(check).collect()
}

#[test]
fn any_audit_reads_back_and_its_shortfalls_are_warnings() {
    let mut random = Rng::with_seed(9);
    for _ in 0..60 {
        let tasks = maybe(&mut random, |random| TaskAudit {
            threads: number(random),
            unchecked: number(random),
            checks: checks(random),
            bytes_dirtied: number(random),
            bytes_cancelled: number(random),
            cpu_time: time(random),
        });
        let devices = (0..random.usize(..3))
            .map(|_| DeviceAudit { device: device(&mut random), checks: checks(&mut random) })
            .collect();
        let audit = Audit { tasks, devices, excerpt: random.bool() };
        let mut bytes = Vec::new();
        let writer = Writer::new(&mut bytes, &Header::default()).unwrap();
        writer.finish(&Damage { audit: audit.clone(), ..Damage::default() }).unwrap();
        let (_, _, damage) = read(&bytes).unwrap();
        assert_eq!(damage.warnings.is_empty(), !audit.has_shortfall());
        assert_eq!(damage.audit, audit);
    }
}

/// Three chunks of four events, none of them a note of loss.
fn small_tape() -> (Vec<Event>, Vec<u8>) {
    let mut events = events(&mut Rng::with_seed(8), 20);
    events.retain(|event| !matches!(event.kind, EventKind::Lost(_)));
    events.truncate(12);
    let bytes = tape(&Header::default(), &events, 4);
    (events, bytes)
}

/// The events apart from notes of loss, and the sum of those.
fn without_losses(mut events: Vec<Event>) -> (Vec<Event>, u64) {
    let lost = |event: &Event| if let EventKind::Lost(count) = event.kind { count } else { 0 };
    let sum = events.iter().map(lost).sum();
    events.retain(|event| lost(event) == 0);
    (events, sum)
}

#[test]
fn a_tape_cut_anywhere_gives_its_whole_chunks_and_says_so() {
    let (events, bytes) = small_tape();
    let mut most = 0;
    for length in 0..bytes.len() {
        let Ok((_, found, damage)) = read(&bytes[..length]) else {
            assert!(most == 0 && length < 200, "refused at {length}");
            continue;
        };
        let (found, _) = without_losses(found);
        assert!(
            damage.truncated && events.starts_with(&found) && found.len() >= most,
            "at {length}"
        );
        most = found.len();
    }
    assert_eq!(most, events.len());
}

#[test]
fn a_changed_byte_costs_one_chunk_at_most_and_is_counted() {
    let (events, bytes) = small_tape();
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        let Ok((_, found, damage)) = read(&changed) else {
            assert!(at < super::PREAMBLE, "refused at {at}");
            continue;
        };
        let (found, lost) = without_losses(found);
        assert!(!damage.warnings.is_empty(), "silent at {at}");
        assert!(
            found.chunks(4).all(|chunk| events.chunks(4).any(|whole| whole == chunk)),
            "at {at}"
        );
        assert!(found.len() == 12 || (found.len(), lost) == (8, 4), "at {at}");
    }
}

#[test]
fn a_chunk_with_sound_checksums_and_unsound_content_is_no_panic() {
    use super::chunk::{Builder, Chunk};
    let mut random = Rng::with_seed(9);
    let mut builder = Builder::new();
    events(&mut random, 40).iter().for_each(|event| builder.push(event));
    let (label, plain) = builder.take(0).unwrap();
    let mut refused = 0;
    for _ in 0..20_000 {
        let mut content = plain.bytes.clone();
        content[random.usize(..plain.bytes.len())] = random.u8(..);
        match Chunk::parse(&content, label.events as usize, Vec::new()) {
            Ok(mut chunk) => while chunk.next_into(&mut LATE_TICK.clone()) {},
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000);
}

#[test]
fn kinds_columns_and_calls_from_a_later_version_are_passed_over_or_kept_by_name() {
    use super::chunk::{Builder, Chunk};
    let call = Call::new(Sys::Readahead).with(Field::Fd, 3).with(Field::Fetched, 9);
    let kinds = [EventKind::Directory("/".into()), EventKind::Call(call)];
    let mut builder = Builder::new();
    kinds.into_iter().for_each(|kind| builder.push(&Event { time: Nanos(5), kind, ..LATE_TICK }));
    let mut content = builder.take(0).unwrap().1.bytes;
    for (now, later) in [("folder", "fresh!"), ("readahead", "readlater"), ("fetched", "unheard")] {
        let at = memchr::memmem::find(&content, now.as_bytes()).unwrap();
        content[at..at + now.len()].copy_from_slice(later.as_bytes());
    }
    let (mut chunk, mut event) = (Chunk::parse(&content, 2, Vec::new()).unwrap(), LATE_TICK);
    assert!(chunk.next_into(&mut event));
    let expected = Call::new(Sys::Other).with(Field::Fd, 3).with_text(Text::Name, "readlater");
    assert_eq!((event.time, &event.kind, chunk.unknown), (Nanos(5), &EventKind::Call(expected), 1));
}

#[test]
fn tapes_joined_end_to_end_are_not_mistaken_for_one() {
    let (events, bytes) = small_tape();
    let (_, found, damage) = read(&bytes.repeat(2)).unwrap();
    assert_eq!(found, events);
    assert!(damage.warnings[0].contains("after the tape's end"));
}
