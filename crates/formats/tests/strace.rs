//! strace's wording, old and new, read as events.

use iotape_formats::{Input, LINE_LIMIT, Reader, from_input};
use iotape_model::{Call, Damage, Event, EventKind, Header, Nanos, Times};
use std::fmt::Write;

struct Read {
    header: Header,
    events: Vec<Event>,
    damage: Damage,
}

fn drain(mut source: Reader) -> Result<Read, String> {
    let mut events = Vec::new();
    while let Some(event) = source.next_event().map_err(|error| error.to_string())? {
        events.push(event.clone());
    }
    Ok(Read { header: source.header().clone(), events, damage: source.damage() })
}

fn try_read(text: impl Into<Vec<u8>>) -> Result<Read, String> {
    let input = Input::stream("t", std::io::Cursor::new(text.into())).and_then(from_input);
    drain(input.map_err(|error| error.to_string())?.source)
}

/// Reads a trace that has nothing wrong with it.
#[track_caller]
fn read(text: impl Into<Vec<u8>>) -> Read {
    let read = try_read(text).unwrap();
    assert_eq!(read.damage, Damage::default());
    read
}

fn describe(call: &Call) -> String {
    let mut text = call.sys.name().to_owned();
    call.fields
        .iter()
        .for_each(|(field, value)| write!(text, " {}={value}", field.name()).unwrap());
    call.texts().iter().for_each(|(key, value)| write!(text, " {}={value}", key.name()).unwrap());
    format!("{text} -> {}", call.outcome)
}

impl Read {
    fn lines(&self) -> Vec<String> {
        let line = |event: &Event| match &event.kind {
            EventKind::Call(call) => format!("{} {}", event.tid, describe(call)),
            EventKind::Submit(call) => format!("{} submit {}", event.tid, describe(call)),
            other => format!("{} {other:?}", event.tid),
        };
        self.events.iter().map(line).collect()
    }

    fn micros(&self) -> Vec<u64> {
        self.events.iter().map(|event| event.time.0 / 1000).collect()
    }
}

#[test]
fn each_wording_gives_its_arguments() {
    for pair in include_str!("strace_wordings.txt").split("\n\n").skip(1) {
        let (line, expected) = pair.trim_end().split_once('\n').unwrap();
        let read = try_read(format!("7 brk(0) = 0\n7 {line}\n")).unwrap();
        assert_eq!(read.lines().get(1), Some(&format!("7 {expected}")), "{line}");
        assert_eq!(read.damage.unparsed, 0, "{line}");
    }
}

#[test]
fn any_leader_is_read() {
    for (leader, tid, times) in [
        ("", 0, Times::None),
        ("12    ", 12, Times::None),
        ("[pid    12] 10:00:00 ", 12, Times::Full),
        ("[pid 12<a\\76 b>] 1700000000.123 [  3] [00007f00] ", 12, Times::Full),
        ("12<x> 10:00:00.000001 (+     0.000100) [????????] ", 12, Times::Full),
        ("1700000000 ", 0, Times::Full),
        ("12 [unconfined_t] ", 12, Times::None),
        ("     0.000000 ", 0, Times::Full),
    ] {
        let read = read(format!("{leader}close(3)      = 0 <0.000002>\n"));
        assert_eq!(read.lines().last().unwrap(), &format!("{tid} close fd=3 -> 0"), "{leader}");
        assert_eq!(read.header.times, times, "{leader}");
    }
}

#[test]
fn times_pass_midnight_and_relative_ones_add_up() {
    let times = |stamps: &[&str]| {
        read(stamps.iter().map(|stamp| format!("{stamp} sync() = 0\n")).collect::<String>())
    };
    assert_eq!(
        times(&["23:59:59.999990", "00:00:00.000005", "00:00:01"]).micros(),
        [0, 15, 1_000_010]
    );
    assert_eq!(times(&["  0.000000", "  0.000300", "  0.000100"]).micros(), [0, 300, 400]);
    assert_eq!(times(&["  2.000000", "  0.000300"]).micros(), [0, 300]);
    let unset_clock = times(&["86.000100", "86.000400"]);
    assert_eq!((unset_clock.micros(), unset_clock.header.wall_clock), (vec![0, 300], None));
    assert_eq!(times(&["1700000000.5"]).header.wall_clock, Some(Nanos(1_700_000_000_500_000_000)));
}

#[test]
fn lines_without_an_id_go_to_the_only_thread() {
    let read = read(
        "clone(child_stack=0, flags=SIGCHLDstrace: Process 6 attached\n <unfinished ...>\n\
         [pid     6] close(1) = 0\n[pid     5] <... clone resumed> , child_tidptr=0x1) = 6\n\
         [pid     5] exit_group(0) = ?\n[pid     5] +++ exited with 0 +++\nclose(2) = 0\n",
    );
    let tids: Vec<u32> = read.events.iter().map(|event| event.tid.0).collect();
    assert_eq!(tids, [6, 5, 5, 5, 6]);
}

#[test]
fn the_programs_own_output_is_cut_out_of_calls() {
    let read = read(
        "write(2, \"42 files, f(x) = 1\\n\", 1942 files, f(x) = 1\n) = 19\n\
         main(): starting\n\
         write(2, \"a\\nopen(x): no\\n\", 14a\nopen(x): no\n) = 14\n\
         pread64(3, hello, \"world\n\"ab\", 2, 9) = 2\n\
         pread64(3, f(x) = \"1...\"ab\", 2, 9) = 2\n\
         50%...close(3) = 0\n",
    );
    let expected = [
        "0 write fd=2 count=19 -> 19",
        "0 write fd=2 count=14 -> 14",
        "0 pread64 fd=3 offset=9 count=2 -> 2",
        "0 pread64 fd=3 offset=9 count=2 -> 2",
        "0 close fd=3 -> 0",
    ];
    assert_eq!(read.lines(), expected);
}

#[test]
fn a_number_that_starts_the_programs_output_is_no_time() {
    for (fraction, output) in [("", "0 done, f(x) = 1..."), (".500000", "12.5 MB copied (3%)")] {
        let call = |fd| format!("179872279{fd}{fraction} close({fd}) = 0\n");
        let read = read(format!("{}{}{output}\n{}{}", call(3), call(4), call(5), call(6)));
        let times = Vec::from_iter(read.events.iter().map(|event| event.time.seconds()));
        assert_eq!(times, [0.0, 1.0, 2.0, 3.0]);
    }
}

#[test]
fn an_exec_resumes_under_the_leaders_id_with_or_without_a_notice() {
    for (end, notice) in [
        ("<pid changed to 5 ...>", "5 +++ superseded by execve in pid 6 +++\n"),
        ("<unfinished ...>", ""),
    ] {
        let read = read(format!(
            "5 pause( <unfinished ...>\n6 execve(\"/b\", [], 0 {end}\n{notice}5 <... execve resumed>) = 0\n"
        ));
        assert_eq!(
            read.lines(),
            ["5 pause -> ?", "5 Superseded { former: Tid(6) }", "5 execve path=/b -> 0"]
        );
    }
}

#[test]
fn aio_results_find_their_requests_or_the_trace_says_that_it_is_blind() {
    let iocb = |op, bytes| {
        format!(
            "{{aio_data=0, aio_lio_opcode=IOCB_CMD_{op}, aio_fildes=3, aio_buf=0x1, aio_nbytes={bytes}, aio_offset=8}}"
        )
    };
    let lines = read(format!(
        "io_submit(0x10, 2, [{}, {}]) = 2\nio_getevents(0x10, 1, 1, [{{data=0, obj=0x5, res=512, res2=0}}], NULL) = 1\nio_submit(0x10, 1, [...]) = 1\n",
        iocb("PREAD", 4096),
        iocb("PWRITE", 512)
    ))
    .lines();
    assert_eq!(
        lines[1],
        "0 submit pwrite64 fd=3 offset=8 count=512 ring=16 request=2 request_flags=0 -> ?"
    );
    assert!(lines[3].ends_with("request: 2, outcome: Returned(512) })"), "{}", lines[3]);
    assert_eq!(lines[5], "0 Blind(Aio)");
}

#[test]
fn what_is_not_understood_is_counted_and_placed() {
    let read = try_read(
        "7 close(3) = 0\n7 read(banana, \"\", 1) = 1\nnotes\n7 pread64(3, \"\", 1) = 1\n7 <... read resumed>\"\", 1) = 1\n7 close(4) = \x1b\n",
    )
    .unwrap();
    assert_eq!((read.events.len(), read.damage.unparsed), (1, 4));
    let messages = Vec::from_iter(read.damage.messages());
    let places: Vec<&str> = messages.iter().map(|message| &message[..4]).collect();
    assert_eq!(places, ["t:2:", "t:4:", "t:5:", "t:6:"]);
    assert!(!messages.concat().contains('\x1b'));
}

#[test]
fn a_trace_cut_anywhere_in_its_last_line_is_truncated_and_invents_nothing() {
    let first = "7 1700000000.000001 close(3) = 0 <0.000001>\n";
    let last = "7 1700000000.000009 read(4, \"a) = 3\", 4096) = 4096 <0.000001>";
    for length in 1..last.len() {
        let read = try_read(format!("{first}{}", &last[..length])).unwrap();
        // This is also where a read waits that has not returned.
        let is_blocked = last[..length].trim_end().ends_with("read(4,");
        assert_eq!(
            (read.events.len(), read.damage.truncated, read.damage.unparsed),
            (1 + usize::from(is_blocked), true, 0),
            "{length}"
        );
    }
    assert_eq!(read(format!("{first}{last}")).events.len(), 2);
}

#[test]
fn a_long_trace_reads_the_same_across_blocks_however_it_was_saved() {
    let (mut random, mut text, mut expected) =
        (fastrand::Rng::with_seed(3), String::new(), Vec::new());
    let mut waiting = [None; 400];
    for offset in 0..40_000 {
        let tid = random.usize(1..400);
        match waiting[tid].take() {
            Some(fd) => {
                writeln!(text, "{tid} <... pread64 resumed>\"é\", 2, {offset}) = 2").unwrap();
                expected.push(format!("{tid} pread64 fd={fd} offset={offset} count=2 -> 2"));
            }
            None => {
                writeln!(text, "{tid} pread64({offset},  <unfinished ...>").unwrap();
                waiting[tid] = Some(offset);
            }
        }
    }
    let wide = format!("\u{feff}{}", text.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let titled = format!("\u{feff}Trace of 3 May (slow)\n\n{text}");
    for saved in [
        text.replace('\n', "\r").into_bytes(),
        titled.into(),
        text.replace("pread64", "\x1b[1;33mpread64\x1b[0m").replace(' ', "\u{a0}").into(),
        text.replace('\n', " \n\n").into(),
        wide,
    ] {
        let lines = read(saved).lines();
        assert_eq!(lines[..expected.len()], expected);
        assert_eq!(lines.len(), expected.len() + waiting.iter().flatten().count());
    }
}

#[test]
fn a_line_over_the_limit_and_a_bare_summary_are_refused() {
    let line = |bytes| format!("close(3) = 0\nwrite(1, \"{}\", 1) = 1\n", "a".repeat(bytes));
    assert_eq!(read(line(LINE_LIMIT - 100)).events.len(), 2);
    assert!(
        try_read(line(LINE_LIMIT))
            .err()
            .unwrap()
            .starts_with("t:2: the line is longer than the limit of 8 MiB")
    );
    let summary = "% time     seconds  usecs/call     calls    errors syscall\n100.00    0.000010          10         1           read\n";
    assert!(try_read(summary).err().unwrap().contains("strace -f -ttt -T"));
}

#[test]
fn a_set_is_merged_by_time_or_else_child_first() {
    for (stamps, order) in
        [(["23:59:59.1 ", "00:00:00.2 ", "00:00:00.3 "], [9, 9, 10]), ([""; 3], [9, 10, 9])]
    {
        let directory = tempfile::tempdir().unwrap();
        let [a, b, c] = stamps;
        for (name, text) in [
            ("t.9", format!("{a}fork() = 10\n{b}sync() = 0\n")),
            ("t.10", format!("{c}sync() = 0\n")),
            ("t.11", String::new()),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        for name in ["t", "t.10", "t.11"] {
            let read =
                drain(iotape_formats::open(&directory.path().join(name)).unwrap().source).unwrap();
            assert_eq!(read.events.iter().map(|event| event.tid.0).collect::<Vec<_>>(), order);
        }
    }
}

#[test]
fn a_set_starts_with_the_program_when_ids_wrap_and_numbered_runs_are_no_set() {
    let directory = tempfile::tempdir().unwrap();
    let tids = |name: &str| {
        let read =
            drain(iotape_formats::open(&directory.path().join(name)).unwrap().source).unwrap();
        read.events.iter().map(|event| event.tid.0).collect::<Vec<_>>()
    };
    for name in ["t.300", "t.32767", "run.1", "run.2"] {
        std::fs::write(directory.path().join(name), "execve(\"/a\", [], 0) = 0\n").unwrap();
    }
    assert_eq!((tids("t"), tids("run.2")), (vec![32767, 300], vec![0]));
}

#[test]
fn numeric_open_flags_are_arms_in_a_trace_from_arm() {
    let read = read("openat(-100, \"/lib/aarch64-linux-gnu\", 0x4000) = 3\n");
    assert_eq!(read.lines(), ["0 openat fd=-100 flags=65536 path=/lib/aarch64-linux-gnu -> 3"]);
}

/// The trace of AIO reads with `depth` in flight, which end last in, first out.
fn deep_aio(depth: usize) -> Read {
    let mut text = String::new();
    for data in 1..=depth {
        let iocb = format!("aio_data={data}, aio_lio_opcode=0, aio_fildes=3, aio_nbytes=512");
        writeln!(text, "io_submit(16, 1, [{{{iocb}}}]) = 1").unwrap();
    }
    for data in (1..=depth).rev() {
        writeln!(text, "io_getevents(16, 1, 1, [{{data={data}, obj=1, res=512}}], NULL) = 1")
            .unwrap();
    }
    try_read(text).unwrap()
}

#[test]
fn every_result_in_a_deep_aio_queue_finds_its_request_or_is_counted() {
    let completed = |read: &Read| {
        read.events.iter().filter(|event| matches!(event.kind, EventKind::Complete(_))).count()
    };
    let deep = deep_aio(8192);
    assert_eq!((completed(&deep), deep.damage), (8192, Damage::default()));
    let beyond = deep_aio(131_073);
    assert_eq!(completed(&beyond), 131_073 - 65_536);
    assert!(beyond.damage.warnings[0].contains("results of 65,536 AIO requests"));
}

#[test]
fn time_goes_on_after_the_clock_steps_back() {
    for stamps in [
        ["1700001000.0", "1700001000.1", "1700000940.2", "1700000940.3"],
        ["1000.0", "1000.1", "940.2", "940.3"],
        ["02:59:59.8", "02:59:59.9", "02:00:00.2", "02:00:00.3"],
    ] {
        let lines = stamps
            .iter()
            .zip([7, 7, 8, 7])
            .map(|(stamp, tid)| format!("{tid} {stamp} sync() = 0 <0.000010>\n"));
        let read = try_read(lines.collect::<String>()).unwrap();
        assert_eq!(read.micros(), [10, 100_010, 100_020, 200_020], "{stamps:?}");
        assert!(read.damage.warnings[0].starts_with("t:3: the clock stepped back"), "{stamps:?}");
    }
    // strace -z prints a call when it ends, with the time of its start.
    let late =
        read("7 50.0 sync() = 0\n7 55.0 sync() = 0\n8 51.0 pause() = 0\n7 56.0 sync() = 0\n");
    assert_eq!(late.micros(), [0, 5_000_000, 1_000_000, 6_000_000]);
}
