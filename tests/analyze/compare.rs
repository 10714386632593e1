//! `compare`.

use crate::script::{Script, items, row};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_largest_change_is_first_and_rules_gate_it),
        case!(a_closed_pipe_does_not_pass_a_gate),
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
