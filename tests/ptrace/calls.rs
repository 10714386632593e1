//! What the recorder sees.

use crate::tape::{Tape, compile, record, unprivileged};
use iotape_model::constants::*;
use iotape_model::{
    Action, BlindSpot, Call, EventKind, Field, Nanos, Operation, Origin, Outcome, Sys, Text,
};
use iotape_testkit::{Case, Scratch, case};
use std::collections::{BTreeMap, HashSet};
use std::fs;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_kind_of_call_is_decoded, Program("cc")),
        #[cfg(target_arch = "x86_64")]
        case!(a_32_bit_program_is_decoded_by_its_own_table, File("/usr/lib32/libc.so")),
        case!(both_recorders_give_the_same_operations, Bpf, Program("cc")),
        case!(counts_agree_with_strace, Program("strace"), Program("tar")),
        case!(reads_and_writes_agree_with_fio, Program("fio")),
        case!(io_uring_is_named_as_a_blind_spot, Program("fio")),
        case!(no_child_is_missed_or_comes_before_its_spawn, Program("cc")),
        case!(an_ordinary_user_records_and_replays, Program("setpriv")),
        case!(an_unreadable_program_is_counted_as_lost, Program("setpriv")),
        case!(the_command_can_run_as_another_user, Root),
    ]
}

const FAR: i64 = 5 << 30;

fn every_kind_of_call_is_decoded() {
    check_tour(&[]);
}

#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_decoded_by_its_own_table() {
    let tape = check_tour(&["-m32"]);
    assert_eq!(tape.calls(&[Sys::Llseek])[0].get(Field::Value), Some(FAR + 100));
}

fn check_tour(flags: &[&str]) -> Tape {
    let scratch = Scratch::new();
    record(&scratch).arg(compile(&scratch, "tour", flags)).ok();
    let tape = Tape::read(&scratch);
    let expected = [
        "w data 0+1000",
        "w data 5368709120+300",
        "w data 1000+30",
        "r data 5368709410+10",
        "r data 5368709220+200",
        "w copy 0+5",
        "r data 100+50",
        "w copy 5+50",
        "r directory/moved 0+55",
        "w async 8192+4096",
        "r async 12000+288",
        "w passed 0+77",
        "w kept 0+9",
    ];
    assert_eq!(tape.transfers(&scratch), expected);
    check_arguments(&tape);
    assert_eq!(tape.count(|kind| matches!(kind, EventKind::Submit(_))), 2);
    assert_eq!(tape.count(|kind| matches!(kind, EventKind::Superseded { .. })), 1);
    assert_eq!(tape.count(|kind| *kind == EventKind::Name("usurper".into())), 1);
    let (submits, others): (Vec<_>, Vec<_>) =
        tape.events.iter().partition(|event| matches!(event.kind, EventKind::Submit(_)));
    assert!(others.is_sorted_by_key(|event| event.time));
    let io_submit =
        others.iter().find(|e| matches!(&e.kind, EventKind::Call(c) if c.sys == Sys::IoSubmit));
    assert!(submits.iter().all(|submit| submit.time == io_submit.unwrap().start()));
    let first = tape.events.iter().find(|event| matches!(event.kind, EventKind::Call(_)));
    assert!(matches!(&first.unwrap().kind, EventKind::Call(call) if call.sys == Sys::Execve));
    let cost = tape.header.cost.unwrap();
    assert!(cost.inside > Nanos::ZERO && cost.outside > Nanos::ZERO);
    tape
}

fn check_arguments(tape: &Tape) {
    let values = |call: &Call, fields: &[Field]| -> Vec<_> {
        fields.iter().map(|&field| call.get(field).unwrap()).collect()
    };
    let lock = tape.calls(&[Sys::Fcntl, Sys::Fcntl64])[0];
    assert_eq!(values(lock, &[Field::Value, Field::Offset, Field::Count]), [F_WRLCK, FAR, 7]);
    let stats = tape.calls(&[Sys::Fstat, Sys::Fstat64, Sys::Newfstatat, Sys::Statx]);
    let stat = stats.iter().find(|call| call.get(Field::Size) == Some(FAR + 300)).unwrap();
    let opens = tape.calls(&[Sys::Openat]);
    let open = |name: &str| opens.iter().find(|call| call.text(Text::Path) == Some(&name.into()));
    let identity = [Field::Device, Field::Inode, Field::FileMode, Field::Links];
    assert_eq!(values(stat, &identity), values(open("data").unwrap(), &identity));
    let through_link = open("link").unwrap();
    assert!(through_link.text(Text::OpenedPath).unwrap().ends_with(b"/directory/moved"));
    assert_eq!(through_link.get(Field::Size), Some(55));
    let target = tape.calls(&[Sys::Readlink, Sys::Readlinkat])[0].text(Text::Target);
    assert_eq!(target, Some(&"directory/moved".into()));
    assert_eq!(tape.calls(&[Sys::Getdents64])[0].get(Field::Value), Some(3));
    let maps = tape.calls(&[Sys::Mmap, Sys::Mmap2]);
    let shared = maps.iter().find(|call| call.has_flag(MAP_SHARED)).unwrap();
    assert_eq!(shared.get(Field::Offset), Some(4096));
}

/// Each thread's calls, without the addresses and ids that differ from run to run.
fn meanings(tape: &Tape) -> BTreeMap<u64, Vec<String>> {
    let mut threads = BTreeMap::<_, Vec<_>>::new();
    tape.operations(|operation| {
        let Operation::Call(op) = operation else { return };
        let outcome = match op.call.action() {
            // The dynamic loader and malloc align memory with more or fewer of these.
            Action::Unmap => return,
            Action::Map | Action::Clone | Action::Wait => Outcome::Unknown,
            _ => op.call.outcome,
        };
        let paths = [op.first, op.second]
            .map(|subject| subject.file().filter(|(path, _)| path.starts_with(b"/")));
        let sides = [op.read, op.write].map(|side| side.map(|side| (side.offset, side.bytes)));
        let (name, flags) = (op.call.sys.name(), op.call.get(Field::Flags).unwrap_or(0));
        let line = format!("{name} {:?} {paths:?} {flags:x} {sides:?} = {outcome}", op.interface);
        threads.entry(op.thread.id.0).or_default().push(line);
    });
    threads
}

fn both_recorders_give_the_same_operations() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "tour", &[]);
    let [bpf, ptrace] = ["bpf", "ptrace"].map(|backend| {
        scratch.iotape(["record", "--backend", backend, "-o", "t.iot", "--", &program]).ok();
        scratch.run("rm").args(["data", "async", "passed", "kept"]).ok();
        meanings(&Tape::read(&scratch))
    });
    assert!(ptrace.len() >= 3 && ptrace[&0].len() > 50, "{ptrace:#?}");
    for (bpf, ptrace) in bpf.values().flatten().zip(ptrace.values().flatten()) {
        assert_eq!(bpf, ptrace);
    }
    assert_eq!(bpf, ptrace);
}

fn counts_agree_with_strace() {
    let scratch = Scratch::new();
    (0..50).for_each(|n| drop(scratch.write(format!("tree/{}/{n}", n % 7), vec![1; n * 500])));
    let command = ["tar", "cf", "tree.tar", "tree"];
    scratch.run("strace").args(["-f", "-c", "-U", "name,calls", "-o", "counts"]).args(command).ok();
    record(&scratch).args(command).ok();
    let tape = Tape::read(&scratch);
    let mut compared = 0;
    for line in fs::read_to_string(scratch.join("counts")).unwrap().lines() {
        let (name, count) = line.split_once(' ').unwrap();
        if let Some(sys) = Sys::from_name(name.as_bytes()).filter(|s| s.action() != Action::Sleep) {
            assert_eq!(tape.calls(&[sys]).len(), count.trim().parse::<usize>().unwrap(), "{name}");
            compared += 1;
        }
    }
    assert!(compared >= 8);
}

const JOB: [&str; 6] =
    ["fio", "--name=job", "--filename=file", "--size=1m", "--rw=randrw", "--output-format=json"];

fn reads_and_writes_agree_with_fio() {
    for engine in ["psync", "pvsync2", "libaio", "posixaio"] {
        for thread in ["--thread=0", "--thread=1"] {
            let scratch = Scratch::new();
            scratch.write("file", vec![1; 1 << 20]);
            let options = ["--numjobs=2", "--group_reporting", "--iodepth=8", "--output=fio.json"];
            record(&scratch).args(JOB).args(options).args([thread, "--ioengine", engine]).ok();
            let report = fs::read_to_string(scratch.join("fio.json")).unwrap();
            let report: serde_json::Value =
                serde_json::from_str(&report[report.find('{').unwrap()..]).unwrap();
            let transfers = Tape::read(&scratch).transfers(&scratch);
            for (start, side) in [("r file ", "read"), ("w file ", "write")] {
                let ours = transfers.iter().filter(|line| line.starts_with(start));
                let sizes = ours.map(|line| line.rsplit('+').next().unwrap().parse().unwrap());
                let sizes: Vec<u64> = sizes.collect();
                let theirs = &report["jobs"][0][side];
                assert_eq!(theirs["total_ios"], sizes.len(), "{engine} {thread}");
                assert_eq!(theirs["io_bytes"], sizes.iter().sum::<u64>(), "{engine} {thread}");
            }
        }
    }
}

fn io_uring_is_named_as_a_blind_spot() {
    let scratch = Scratch::new();
    record(&scratch).args(JOB).arg("--ioengine=io_uring").ok();
    assert_eq!(Tape::read(&scratch).count(|kind| *kind == EventKind::Blind(BlindSpot::Uring)), 1);
    assert!(scratch.iotape(["stats", "t.iot"]).ok().stderr.contains("--backend bpf"));
}

fn no_child_is_missed_or_comes_before_its_spawn() {
    let scratch = Scratch::new();
    record(&scratch).arg(compile(&scratch, "crowd", &[])).ok();
    let tape = Tape::read(&scratch);
    assert_eq!(tape.transfers(&scratch).len(), 8 * 25);
    let mut living = HashSet::from([tape.events[0].tid]);
    for event in &tape.events {
        match &event.kind {
            EventKind::Spawn { child, .. } => assert!(living.insert(*child)),
            EventKind::Exit { .. } => drop(living.remove(&event.tid)),
            EventKind::Call(call) if call.sys == Sys::Write => assert!(living.contains(&event.tid)),
            _ => {}
        }
    }
    assert_eq!(living, HashSet::new());
}

fn an_ordinary_user_records_and_replays() {
    let scratch = Scratch::new();
    let script = "echo hello > a; cat a a > b; rm a";
    let recorded = unprivileged(&scratch).args(["record", "-o", "t.iot", "--", "sh", "-c", script]);
    assert!(recorded.ok().stderr.contains("ptrace"));
    let tape = Tape::read(&scratch);
    assert_eq!(tape.header.origin, Origin::Ptrace);
    assert!(tape.transfers(&scratch).contains(&"w b 6+6".into()));
    let replay = unprivileged(&scratch).args(["replay", "t.iot", "--root", "root", "--json"]);
    let replay = replay.ok().json();
    assert_eq!((&replay["mismatches"], &replay["bytes_written"]), (&0.into(), &18.into()));
}

fn an_unreadable_program_is_counted_as_lost() {
    let scratch = Scratch::new();
    scratch.shell("cp /bin/cat secret; chmod 111 secret; echo text > note").ok();
    let run = unprivileged(&scratch).args(["record", "-o", "t.iot", "--", "./secret", "note"]).ok();
    assert_eq!(run.stdout, "text\n");
    assert!(run.stderr.contains("record it as root"), "{}", run.stderr);
    let tape = Tape::read(&scratch);
    assert!(tape.count(|kind| matches!(kind, EventKind::Lost(_))) > 0);
    assert!(tape.calls(&[Sys::Openat]).iter().all(|call| call.text(Text::Path).is_some()));
}

fn the_command_can_run_as_another_user() {
    let scratch = Scratch::new();
    let as_user = |name| scratch.iotape(crate::tape::RECORD).args(["--user", name, "--"]);
    let run = as_user("nobody").args(["sh", "-c", "id -u; id -G; echo $USER"]).ok();
    assert_eq!(run.stdout, "65534\n65534\nnobody\n");
    assert_eq!(Tape::read(&scratch).header.uid, Some(65534));
    as_user("no-such-user").arg("true").refused("no such user");
}
