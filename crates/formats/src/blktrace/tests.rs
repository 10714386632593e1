use super::*;
use crate::Input;
use fastrand::Rng;
use iotape_model::{
    BlockAction, BlockEvent, BlockOp, Damage, Device, Event, EventKind, Header, Nanos, Origin,
    Sector, Tid,
};
use std::io::Cursor;

fn drain(mut source: crate::Reader) -> (Header, Vec<Event>, Damage) {
    let mut events = Vec::new();
    while let Some(event) = source.next_event().unwrap() {
        events.push(event.clone());
    }
    (source.header().clone(), events, source.damage())
}

fn read(bytes: impl Into<Vec<u8>>) -> (Header, Vec<Event>, Damage) {
    let input = Input::stream("test", Cursor::new(bytes.into())).unwrap();
    drain(crate::from_input(input).unwrap().source)
}

fn stored(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    records.iter().for_each(|record| record.encode(&mut bytes));
    bytes
}

fn header() -> Header {
    let wall_clock = Some(Nanos(1_700_000_000_123_456_789));
    Header { origin: Origin::Blktrace, wall_clock, ..Header::default() }
}

/// A name and then events of one device, in time order from 0.
fn random_events(random: &mut Rng) -> Vec<Event> {
    let device = Device { major: random.u32(..4096), minor: random.u32(..1 << 20) };
    let at = |time, kind| Event { time: Nanos(time), tid: Tid(7), pid: None, kind };
    let mut events = vec![at(0, EventKind::Name("fio".into()))];
    let mut sequences = [0; 4];
    for time in 0..random.u64(1..200) {
        let (sector, cpu) = (Sector(random.u64(..)), random.u32(..4));
        let actions = [
            BlockAction::Queue,
            BlockAction::FrontMerge,
            BlockAction::Issue,
            BlockAction::Complete,
            BlockAction::Unplug { requests: random.u64(..), timer: random.bool() },
            BlockAction::Split { at: sector },
            BlockAction::Remap { from: Device { major: 253, minor: 3 }, to: device, sector },
            BlockAction::Other(action::DRIVER_DATA),
        ];
        let action = random.choice(actions).unwrap();
        let payload: Vec<u8> = (0..random.usize(1..60)).map(|_| random.u8(..)).collect();
        sequences[cpu as usize] += 1;
        let block = BlockEvent {
            device,
            payload: (action == BlockAction::Issue).then(|| payload.into()),
            action,
            op: random.choice([BlockOp::Read, BlockOp::Write, BlockOp::Discard]).unwrap(),
            flags: random.u16(..64),
            sector,
            bytes: random.u32(1..),
            error: random.u16(..200),
            cpu,
            sequence: Some(sequences[cpu as usize]),
            cgroup: random.bool().then(|| random.u64(..)),
            inode: None,
            owner: None,
        };
        events.push(at(time * 1000, EventKind::Block(block)));
    }
    events
}

fn merged(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::merged(&header(), &mut bytes);
    events.iter().for_each(|event| writer.write(event).unwrap());
    writer.finish().unwrap();
    bytes
}

#[test]
fn events_survive_a_stream_a_set_and_the_sets_files_end_to_end() {
    for seed in 0..30 {
        let events = random_events(&mut Rng::with_seed(seed));
        let directory = tempfile::tempdir().unwrap();
        let member = |cpu: u32| directory.path().join(format!("x.blktrace.{cpu}"));
        let mut writer =
            Writer::new(&header(), |_, cpu| std::fs::File::create(member(cpu))).unwrap();
        events.iter().for_each(|event| writer.write(event).unwrap());
        writer.finish().unwrap();
        let files = (0..4).rev().flat_map(|cpu| std::fs::read(member(cpu)).unwrap_or_default());
        let set = drain(crate::open(&member(0)).unwrap().source);
        for (found_header, found, damage) in
            [read(merged(&events)), read(Vec::from_iter(files)), set]
        {
            assert_eq!((found, damage), (events.clone(), Damage::default()), "seed {seed}");
            assert_eq!(found_header.wall_clock, header().wall_clock);
        }
    }
}

#[test]
fn a_big_endian_file_reads_the_same() {
    let events = random_events(&mut Rng::with_seed(1));
    let mut bytes = merged(&events);
    let mut rest = &mut bytes[..];
    while !rest.is_empty() {
        let length = record::length(rest.first_chunk().unwrap(), false);
        let mut widths = vec![4, 4, 8, 8, 4, 4, 4, 4, 4, 2, 2];
        match rest[28..32] {
            [1, 0, 0, 4] => widths.extend([4, 4]),
            [_, 1, ..] => widths.push(8),
            _ => {}
        }
        let mut record = rest.split_off_mut(..length).unwrap();
        widths.into_iter().for_each(|width| record.split_off_mut(..width).unwrap().reverse());
    }
    let (found_header, found, _) = read(bytes);
    assert_eq!((found_header.wall_clock, found), (header().wall_clock, events));
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_events_and_says_so() {
    let events = random_events(&mut Rng::with_seed(2));
    let bytes = merged(&events);
    for length in (200..bytes.len().min(900)).step_by(7) {
        let (_, found, damage) = read(&bytes[..length]);
        assert_eq!(found, events[..found.len()]);
        assert_eq!(damage.truncated, merged(&found).len() != length, "{length}");
    }
}

fn losses(events: &[Event]) -> Vec<u64> {
    let count =
        |event: &Event| if let EventKind::Lost(count) = event.kind { Some(count) } else { None };
    events.iter().filter_map(count).collect()
}

#[test]
fn a_gap_in_the_numbering_is_a_loss_and_counts_once_after_a_round_trip() {
    let queue = |sequence| Record { sequence, code: action::QUEUE, ..Record::default() };
    let (_, events, _) = read(stored(&[queue(5), queue(6), queue(10)]));
    assert_eq!(losses(&events), [3]);
    assert_eq!(losses(&read(merged(&events)).1), [3]);
}

#[test]
fn a_message_comes_without_its_cgroups_id() {
    let (code, categories, payload) = (note::MESSAGE, category::NOTE, b"bfq idle"[..].into());
    let bytes =
        stored(&[Record { code, categories, payload, cgroup: Some(9), ..Record::default() }]);
    assert_eq!((&bytes[28..32], bytes.len()), (&[2, 1, 0, 4][..], 64));
    let EventKind::Block(block) = &read(bytes).1[0].kind else { panic!() };
    assert_eq!((block.cgroup, block.payload.clone()), (Some(9), Some("bfq idle".into())));
}

#[test]
fn text_counts_the_lines_that_it_cannot_read() {
    let (_, events, damage) = read(
        "  8,2    1        1     0.000000000    17  A   W 512 + 16 <- (253,0) 80\r\n\
         8,0 1 2 0.5 17 C WS 512 + 16 (   20) [65531]\n\
         8,0 1 3 0.6 17 D W 99999999999999999999 + 8 [a]\n\
         Input file sda.blktrace.0 added\n\
         8,0 1 4 0.7 17 D W 512 + ",
    );
    let blocks = events.iter().map(|event| match &event.kind {
        EventKind::Block(block) => (event.time.0, block.device.minor, block.bytes, block.error),
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(blocks), [(0, 0, 8192, 0), (500_000_000, 0, 8192, 5)]);
    assert_eq!((damage.unparsed, damage.truncated), (1, true));
    assert_eq!(damage.bad_lines[0].place, "test:3");
}
