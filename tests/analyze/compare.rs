//! `compare`.

use crate::script::{Script, items, row};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_largest_change_is_first_and_rules_gate_it),
        case!(a_closed_pipe_does_not_pass_a_gate),
        case!(a_rule_that_cannot_be_judged_does_not_pass),
        case!(a_tape_that_is_cut_off_does_not_pass),
        case!(a_device_that_one_trace_lacks_is_not_a_change),
        case!(a_copy_is_one_call_in_the_totals),
        case!(warnings_name_their_trace),
        case!(temporary_names_of_real_runs_are_joined, Program("cc")),
        case!(a_commit_for_each_row_fails_the_gate, Program("sqlite3")),
    ]
}

fn the_largest_change_is_first_and_rules_gate_it() {
    let scratch = Scratch::new();
    for (name, syncs) in [("a", 100), ("b", 110)] {
        let mut script = Script::default();
        script.open(3, "/d/big").writes(3, 100, 9_000).open(4, "/d/wal");
        (0..syncs).fold(&mut script, |script, _| script.call(50, "fdatasync(4) = 0"));
        script.save(&scratch, name);
    }
    let both = scratch.iotape(["compare", "a", "b", "--json"]).ok().json();
    let first = &both["files"][0];
    assert_eq!([&first["op"], &first["path"]], ["fdatasync", "/d/wal"]);
    assert_eq!([&first["a"]["count"], &first["b"]["count"]], [100, 110]);
    for (rule, status) in [
        ("fsync count > +10%", 0),
        ("fsync count > +9%", 1),
        ("fsync big count > +9%", 0),
        ("fsync count > 109", 1),
        ("fsync time > +499us", 1),
        ("write p99 > +1%", 0),
        ("duration > +500us", 0),
        ("duration > +499us", 1),
    ] {
        scratch.iotape(["compare", "a", "b", "--fail-if", rule]).exits(status);
    }
    let fewer = scratch.iotape(["compare", "b", "a", "--fail-if", "sync count < -5%"]).exits(1);
    let verdict = "FAIL [sync count < -5%] count went from 110 to 100 (-9.1%)";
    assert!(fewer.stdout.contains(verdict), "{}", fewer.stdout);
    scratch.iotape(["compare", "a", "b", "--fail-if", "fsync cuont > 1"]).refused("'cuont'");
}

fn a_closed_pipe_does_not_pass_a_gate() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/f").writes(3, 5, 10).idle_until_second(3).writes(3, 1, 50_000);
    script.save(&scratch, "t");
    for (words, rule, status) in [
        ("compare t t --fail-if", "write count > 5", 1),
        ("compare t t --json --fail-if", "write count > 5", 1),
        ("compare t t --fail-if", "write count > 6", 0),
        ("latency t --interval 1s --alert", "write max > 20ms", 1),
        ("latency t --interval 1s --alert", "write max > 90ms", 0),
    ] {
        let (_, unread) = std::io::pipe().unwrap();
        let mut command = scratch.iotape(words.split(' ')).arg(rule).into_command();
        assert_eq!(command.stdout(unread).status().unwrap().code(), Some(status), "{words} {rule}");
    }
}

/// 100 writes of 4 KiB on 8,0, as blkparse prints them.
fn block_trace() -> String {
    let line = |at: u64| {
        let (action, sector) = (["Q", "D", "C"][at as usize % 3], at / 3 * 8);
        format!("8,0 0 {} 0.{:09} 7 {action} W {sector} + 8 [0]\n", at + 1, at * 1_000_000)
    };
    (0..300).map(line).collect()
}

fn a_rule_that_cannot_be_judged_does_not_pass() {
    let scratch = Scratch::new();
    Script::default().open(3, "/d/out").writes(3, 10, 10).save(&scratch, "ten");
    for (name, writes) in [("torn-five", 5), ("torn-twenty", 20)] {
        let mut script = Script::default();
        script.open(3, "/d/out").call(1, "write(3, ").writes(3, writes, 10).save(&scratch, name);
    }
    let mut ring = Script::default();
    ring.open(3, "/d/out").call(1, "io_uring_setup(8, {flags=0}) = 4");
    ring.call(90, "io_uring_enter(4, 8, 8, IORING_ENTER_GETEVENTS, NULL, 8) = 8")
        .save(&scratch, "ring");
    scratch.write("untimed", "open(\"/d/out\", O_WRONLY) = 3\nwrite(3, \"x\", 1) = 1\n");
    scratch.write("block", block_trace());
    for (traces, rule, outcome) in [
        ("ten ten", "write outt bytes > +10%", Err("neither trace has a path that matches")),
        ("ten ten --path /nothing", "write bytes > +10%", Err("neither trace has I/O on storage")),
        ("ten ten", "fsync p99 > 5ms", Err("B has no such calls")),
        ("ten ten", "flush count > +10%", Err("not traced in A")),
        ("ten ten", "fault count > 5", Err("not traced in B")),
        ("ten block", "write bytes > +10%", Err("not traced in A")),
        ("block ten", "write 8,0 bytes > +10%", Err("not traced in B")),
        ("block block", "fsync count > 0", Err("not traced in B")),
        ("ten untimed", "write throughput < -20%", Err("B has no times")),
        ("untimed untimed", "fsync iops > 5", Err("B has no times")),
        ("ten untimed", "duration > +5%", Err("B has no times")),
        ("ten ring", "write bytes > +10%", Err("B has a blind spot that A has not (io_uring)")),
        ("ten torn-five", "write bytes > +10%", Err("B lacks events")),
        ("ten torn-five", "write bytes < -10%", Err("B lacks events")),
        ("torn-five ten", "write bytes > +10%", Err("A lacks events")),
        // What is missing cannot undo these.
        ("ten torn-twenty", "write bytes > +10%", Ok(1)),
        ("torn-five ten", "write count > 10", Ok(0)),
        // A whole trace shows that there was no sync.
        ("ten ten", "fsync count > 0", Ok(0)),
        ("block block", "write bytes > +10%", Ok(0)),
    ] {
        let run = scratch.iotape(["compare", "--fail-if", rule]).args(traces.split(' '));
        let said = run.exits(outcome.unwrap_or(2)).stderr;
        assert!(said.contains(outcome.err().unwrap_or("")), "{traces} {rule}: {said}");
    }
}

fn a_tape_that_is_cut_off_does_not_pass() {
    let scratch = Scratch::new();
    Script::default().open(3, "/f").writes(3, 10, 10).save(&scratch, "a");
    Script::default().open(3, "/f").writes(3, 1000, 10).save(&scratch, "b");
    scratch.iotape(["convert", "b", "-o", "b.iot"]).ok();
    let tape = std::fs::read(scratch.join("b.iot")).unwrap();
    scratch.write("cut.iot", &tape[..tape.len() / 2]);
    let gate = |b| scratch.iotape(["compare", "a", b, "--json", "--fail-if", "write bytes > +10%"]);
    gate("b.iot").exits(1);
    let cut = gate("cut.iot").exits(2);
    assert!(cut.json()["rules"][0]["broken"].is_null() && cut.stderr.contains("B is cut off"));
    // Only the mark of its end is missing here, and every write is there.
    scratch.write("cut.iot", &tape[..tape.len() - 1]);
    gate("cut.iot").refused("B is cut off");
}

fn a_device_that_one_trace_lacks_is_not_a_change() {
    let scratch = Scratch::new();
    Script::default().open(3, "/f").writes(3, 10, 10).save(&scratch, "calls");
    scratch.write("block", block_trace());
    let text = scratch.iotape(["compare", "block", "calls"]).ok().stdout;
    let device = text.lines().find(|line| line.ends_with("write 8,0")).expect(&text);
    assert!(device.contains("not traced in B") && device.contains("100 -> -"), "{text}");
    assert!(!text.contains("gone") && !text.contains("new"), "{text}");
    let json = scratch.iotape(["compare", "block", "calls", "--json"]).ok().json();
    assert_eq!(row(&json["ops"], "write", "8,0")["not_traced_in"], "B");
}

fn a_copy_is_one_call_in_the_totals() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script
        .open(3, "/from")
        .open(4, "/to")
        .call(98, "copy_file_range(3, NULL, 4, NULL, 500, 0) = 500");
    script.save(&scratch, "t");
    let total = &scratch.iotape(["compare", "t", "t", "--json"]).ok().json()["a"]["total"];
    assert_eq!([&total["count"], &total["bytes"]], [3, 1000]);
    assert_eq!(total["time_s"], 0.0001);
}

fn warnings_name_their_trace() {
    let scratch = Scratch::new();
    Script::default().open(3, "/f").writes(3, 5, 10).save(&scratch, "whole");
    Script::default().open(3, "/f").call(1, "write(3, ").writes(3, 5, 10).save(&scratch, "torn");
    for command in ["compare", "report"] {
        let said = scratch.iotape([command, "whole", "torn"]).ok().stderr;
        assert!(said.starts_with("iotape: in torn:\n") && !said.contains("in whole"), "{said}");
        scratch.iotape([command, "-", "-"]).refused("only one trace can be standard input");
    }
}

fn temporary_names_of_real_runs_are_joined() {
    let scratch = Scratch::new();
    let script = r#"
        mkdir tmp
        for run in a b; do
            mkdir $run
            echo 'int x;' | tee $run/{1,2,3,4}.c
            # Each cc takes a name of its own, so that some of the eight surely look random.
            (cd $run; TMPDIR=$PWD/../tmp $IOTAPE record -o ../$run.iot -- sh -ec 'for f in *.c; do cc -c $f; done')
        done
    "#;
    scratch.shell(script).ok();
    let both = scratch.iotape(["compare", "a.iot", "b.iot", "--json"]).ok().json();
    let object = row(&both["files"], "write", "./1.o");
    assert_eq!(object["a"]["bytes"], object["b"]["bytes"]);
    let writes = items(&both["files"]).iter().filter(|row| row["op"] == "write");
    let uneven: Vec<_> = writes.filter(|row| row["a"]["bytes"] != row["b"]["bytes"]).collect();
    assert!(uneven.is_empty(), "{uneven:#?}");
    assert!(row(&both["files"], "write", "*.s")["a"]["count"].as_u64() >= Some(4));
}

fn a_commit_for_each_row_fails_the_gate() {
    let scratch = Scratch::new();
    let rows = "insert into t values (1);".repeat(10);
    for (tape, sql) in [("a.iot", format!("begin; {rows} commit")), ("b.iot", rows)] {
        let sql = format!("create table if not exists t(x); {sql}");
        scratch.iotape(["record", "-o", tape, "--", "sqlite3", "db", &sql]).ok();
    }
    let gate = ["--fail-if", "fsync count > +10%"];
    scratch.iotape(["compare", "a.iot", "b.iot"]).args(gate).exits(1);
    scratch.iotape(["compare", "b.iot", "a.iot"]).args(gate).exits(0);
}
