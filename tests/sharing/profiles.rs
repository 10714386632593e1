//! `convert --to folded` and `--to pprof`, on a tape whose stacks are known.

use iotape_formats::tape::Writer;
use iotape_model::{
    Call, Damage, Event, EventKind, Field, Header, Layers, Nanos, Stack, Sys, Text, Tid,
};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(folded_stacks_weigh_samples_by_what_they_stand_for),
        case!(go_tool_pprof_reads_the_profile, Program("go")),
    ]
}

fn write_tape(scratch: &Scratch) {
    let header =
        Header { layers: Layers { stacks: true, ..Layers::default() }, ..Header::default() };
    let mut tape =
        Writer::new(std::fs::File::create(scratch.join("t.iot")).unwrap(), &header).unwrap();
    let mut time = 0;
    let mut add = |kind: EventKind| {
        time += 10_000_000;
        tape.write(&Event { time: Nanos(time), tid: Tid(7), pid: None, kind }).unwrap();
    };
    let call = |call: Call, micros: u64, frames: &[&str]| {
        let mut call = call.with_text(Text::Stack, Stack::of(frames).0);
        call.duration = Some(Nanos(micros * 1000));
        EventKind::Call(call)
    };
    add(EventKind::Name("app".into()));
    add(EventKind::Call(
        Call::new(Sys::Open).with_text(Text::Path, "/a").with(Field::Flags, 2).returning(3),
    ));
    for micros in [1000, 2000] {
        add(call(
            Call::new(Sys::Fsync).with(Field::Fd, 3).returning(0),
            micros,
            &["fsync", "save", "main"],
        ));
    }
    let read = Call::new(Sys::Read).with(Field::Fd, 3).with(Field::Count, 100).returning(100);
    add(call(read.with(Field::StackTime, 50_000), 2, &["a;b \x1b[2J", "main"]));
    add(call(Call::new(Sys::Wait4).returning(0), 9000, &["wait", "main"]));
    tape.finish(&Damage::default()).unwrap();
}

fn folded_stacks_weigh_samples_by_what_they_stand_for() {
    let scratch = Scratch::new();
    write_tape(&scratch);
    let folded = |flags: &[&str]| {
        scratch.iotape(["convert", "t.iot", "--to", "folded", "-o", "-"]).args(flags).ok().stdout
    };
    let (read, sync) = (r"app;main;a:b \x1b[2J;read", "app;main;save;fsync");
    assert_eq!(folded(&[]), format!("{read} 50\n{sync} 3000\n"));
    assert_eq!(folded(&["--weight", "calls"]), format!("{read} 25\n{sync} 2\n"));
    assert_eq!(folded(&["--weight", "bytes"]), format!("{read} 2500\n"));
    assert_eq!(folded(&["--to", "35ms"]), format!("{sync} 1000\n"));
    scratch.iotape(["convert", "t.iot", "-o", "t.csv", "--weight", "calls"]).refused("--to folded");
}

fn go_tool_pprof_reads_the_profile() {
    let scratch = Scratch::new();
    write_tape(&scratch);
    scratch.iotape(["convert", "t.iot", "-o", "t.pprof"]).ok();
    let traces = |flags: &[&str]| {
        let pprof = scratch.run("go").args(["tool", "pprof", "-traces", "-symbolize=none"]);
        let text = pprof.args(flags).arg("t.pprof").ok().stdout;
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let (time, calls) = (traces(&[]), traces(&["-sample_index=calls"]));
    assert!(time.contains("call: fsync thread: app 3ms fsync save main"), "{time}");
    assert!(calls.contains(r"25 read a;b \x1b[2J main") && !calls.contains("wait"), "{calls}");
}
