//! A clip from the middle of a real recording stands on its own.

use crate::recording::Trace;
use iotape_excerpt::History;
use iotape_formats::tape::Writer;
use iotape_model::{Damage, Event, EventKind, Nanos, Operation, Source, Tid};
use iotape_resolve::Resolver;
use iotape_testkit::workload::{self, Workload};
use iotape_testkit::{Case, Need, Scratch, case};
use std::fs::File;

pub fn cases() -> Vec<Case> {
    let chosen =
        workload::ALL.iter().filter(|one| ["sqlite", "db_bench", "make"].contains(&one.name));
    let of_workload = |workload: &'static Workload| {
        let name = format!("clips::a_clip_of_{}_means_the_same_and_replays", workload.name);
        Case::new(name, &[&[Need::Bpf], workload.needs].concat(), move || check(workload))
    };
    chosen.map(of_workload).chain([case!(a_history_stays_within_its_memory)]).collect()
}

fn tick(time: Nanos) -> Event {
    Event { time, tid: Tid(0), pid: None, kind: EventKind::Tick }
}

/// What a call or a fault on storage acted on. A descriptor is told of by its file's latest name.
fn meaning(operation: &Operation) -> Option<String> {
    match *operation {
        Operation::Call(op) => {
            op.file().filter(|(_, kind)| kind.is_storage())?;
            let moved = [op.read, op.write].map(|side| side.map(|side| (side.offset, side.bytes)));
            let open = op.first.open.map(|open| (open.inode, open.kind, open.flags));
            let named = [op.first.named, op.second.named].map(|named| Some(&named?.path));
            let (tid, name) = (op.thread.tid, &op.thread.name);
            Some(format!("{tid} {name:?} {:?} {open:?} {named:?} {moved:?}", op.call.sys))
        }
        Operation::Fault { thread, file: Some(file), fault, .. } if file.kind.is_storage() => {
            Some(format!("{} {} {}", thread.tid, file.path, fault.offset))
        }
        _ => None,
    }
}

fn check(workload: &Workload) {
    let scratch = Scratch::new();
    let data = scratch.join("data");
    workload.set_up(&scratch, &data, 1);
    let record = scratch.iotape(["record", "-o", "../whole.iot", "--"]);
    record.args(workload.command(&scratch, 1)).current_dir(&data).ok();
    let Trace { header, events, .. } = Trace::read(&scratch.join("whole.iot"));

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..2 {
        let (before, within) =
            events.split_at(random.usize(events.len() / 3..events.len() / 3 * 2));
        let (start, end) = (before.last().unwrap().time, within.last().unwrap().time);
        let mut history = History::new(&header, Nanos::SECOND, 1 << 30).unwrap();
        before.iter().for_each(|event| history.push(event, &mut |_| {}).unwrap());
        // This ends a segment.
        history.clip(start, start).unwrap();
        let mut expected = Vec::new();
        for event in within {
            history.push(event, &mut |operation| expected.extend(meaning(operation))).unwrap();
        }
        let clip = history.clip(start, end).unwrap();
        assert_eq!(clip.span(), start..end);

        let (mut found, mut resolver, mut played) =
            (Vec::new(), Resolver::new(&clip.header), clip.play());
        let mut tape =
            Writer::new(File::create(scratch.join("t.iot")).unwrap(), &clip.header).unwrap();
        while let Some(event) = played.next_event().unwrap() {
            resolver.push(event, &mut |operation| found.extend(meaning(operation)));
            tape.write(event).unwrap();
        }
        tape.finish(&Damage::default()).unwrap();
        assert!(expected.len() > 100 && found.len() == expected.len());
        assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
        let root = format!("root-{round}");
        let replay =
            scratch.iotape(["replay", "t.iot", "--timing", "asap", "--json", "--root", &root]);
        assert_eq!(replay.ok().json()["mismatches"], 0);
    }
}

fn a_history_stays_within_its_memory() {
    const MEMORY: usize = 64 << 10;
    let hour = Nanos(3600 * Nanos::SECOND.0);
    let mut history = History::new(&Default::default(), hour, MEMORY).unwrap();
    let (mut random, mut now) = (fastrand::Rng::with_seed(1), Nanos::ZERO);
    for _ in 0..5000 {
        now += Nanos(10_000_000);
        for _ in 0..10 {
            let event = Event { kind: EventKind::Lost(random.u64(..1 << 60)), ..tick(now) };
            history.push(&event, &mut |_| {}).unwrap();
        }
        history.push(&tick(now), &mut |_| {}).unwrap();
        history.make_room();
        assert!(!history.is_full());
    }
    let clip = history.clip(Nanos::ZERO, now).unwrap();
    assert!((MEMORY / 2..MEMORY).contains(&clip.bytes()) && clip.span().start > Nanos::ZERO);
}
