//! Files and processes that come and go cost no memory, and are still counted.

use crate::strain::{lines, says};
use iotape_testkit::{Case, Scratch, case};
use serde_json::Value;

pub fn cases() -> Vec<Case> {
    vec![
        case!(removed_files_are_folded_and_the_totals_stay_exact),
        case!(a_gate_tells_folded_files_apart_as_its_globs_do),
        case!(missing_paths_are_folded_and_still_make_a_finding),
        case!(temporary_files_cost_no_memory, Program("time")),
        case!(short_processes_on_a_device_are_summed_by_name),
    ]
}

/// The calls that make a file, write to it and remove it.
fn temporary(path: &str, bytes: usize) -> String {
    format!(
        "creat(\"{path}\", 0600) = 3\nwrite(3, \"\"..., {bytes}) = {bytes}\nclose(3) = 0\nunlink(\"{path}\") = 0"
    )
}

fn rows<'a>(list: &'a Value, key: &'a str, text: &'a str) -> impl Iterator<Item = &'a Value> {
    list.as_array()
        .unwrap()
        .iter()
        .filter(move |row| row[key].as_str().is_some_and(|one| one.starts_with(text)))
}

fn sum<'a>(rows: impl Iterator<Item = &'a Value>, key: &str) -> u64 {
    rows.map(|row| row[key].as_u64().unwrap()).sum()
}

fn removed_files_are_folded_and_the_totals_stay_exact() {
    let scratch = Scratch::new();
    let each = |number| match number {
        // Each of these comes late, when no file keeps its row merely for being among the first.
        12_000 => temporary("/d/large", 1 << 30),
        12_001 => "creat(\"/d/stays\", 0600) = 4\nwrite(4, \"\"..., 7) = 7".into(),
        _ if number > 12_001 && number % 10 == 0 => temporary("/d/journal", 5),
        _ if number % 2 == 0 => temporary(&format!("/d/t{number}"), 100),
        _ => {
            let file = temporary(&format!("/d/t{number}/f"), 100);
            format!("mkdir(\"/d/t{number}\", 0700) = 0\n{file}\nrmdir(\"/d/t{number}\") = 0")
        }
    };
    scratch.write("t", lines(20_000, each));
    let stats = scratch.iotape(["stats", "t", "--json"]).ok().json();
    let files = &stats["files"];
    assert!(files.as_array().unwrap().len() < 2100);
    let (journals, small) = (799, 20_000 - 2 - 799);
    for (path, bytes) in [("/d/large", 1 << 30), ("/d/stays", 7), ("/d/journal", 5 * journals)] {
        assert_eq!(sum(rows(files, "path", path), "bytes_written"), bytes, "{path}");
    }
    let all = (1 << 30) + 7 + 5 * journals + 100 * small;
    assert_eq!(sum(rows(files, "path", "/d/"), "bytes_written"), all);
    assert_eq!(stats["totals"]["bytes_written"], all);
    assert_eq!(stats["totals"]["files"], 3 + small + 9999);
    assert!(sum(rows(files, "path", "/d/(removed files)"), "paths") > 25_000);
}

fn a_gate_tells_folded_files_apart_as_its_globs_do() {
    let scratch = Scratch::new();
    for (trace, bytes) in [("a", 100), ("b", 200)] {
        let each = |number| match number % 100 {
            0 => temporary(&format!("/d/9{number}.wal"), bytes),
            _ => temporary(&format!("/d/{number}.tmp"), 100),
        };
        scratch.write(trace, lines(12_000, each));
    }
    let rule = "write /d/9*.wal bytes > +50%";
    let result = scratch.iotape(["compare", "a", "b", "--json", "--fail-if", rule]).exits(1).json();
    assert_eq!(result["rules"][0]["a"], 120.0 * 100.0, "{}", result["rules"]);
    assert_eq!(result["rules"][0]["b"], 120.0 * 200.0);
    let folded = rows(&result["files"], "path", "/d/*.tmp").find(|row| row["op"] == "write");
    assert_eq!(folded.unwrap()["b"]["bytes"], 11_880 * 100);
}

fn missing_paths_are_folded_and_still_make_a_finding() {
    let scratch = Scratch::new();
    let each = |number| {
        format!(
            "1.{:06} access(\"/d/k{number}\", F_OK) = -1 ENOENT (No such file or directory) <0.000020>",
            number * 30
        )
    };
    scratch.write("t", lines(30_000, each));
    let said = scratch.iotape(["stats", "t"]).ok().stdout;
    let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
    says(&said, "30,000 lookups of 30,000 missing paths failed; 30,000 were in this directory.");
}

fn temporary_files_cost_no_memory() {
    let scratch = Scratch::new();
    for (name, files) in [("few", 25_000), ("many", 100_000)] {
        scratch.write(name, lines(files, |number| temporary(&format!("/d/t{number}"), 100)));
    }
    let kibibytes = |trace: &str| {
        let script = format!("command time -f %M \"$IOTAPE\" compare {trace} {trace} > /dev/null");
        let said = scratch.shell(&script).ok().stderr;
        said.lines().last().unwrap().parse::<u64>().unwrap()
    };
    // A row for each file would take 150 MiB more.
    assert!(kibibytes("many") < kibibytes("few") + (40 << 10));
}

fn short_processes_on_a_device_are_summed_by_name() {
    let scratch = Scratch::new();
    let each = |number| {
        let (pid, name, sectors) =
            if number == 9000 { (7, "backup", 2048) } else { (1000 + number, "cc1", 8) };
        let line = |step: usize, action| {
            let at = 2 * number + step;
            format!(
                "8,0 0 {} 0.{at:09} {pid} {action} W {} + {sectors} [{}]",
                at + 1,
                number * 4096,
                [name, "0"][step]
            )
        };
        format!("{}\n{}", line(0, 'Q'), line(1, 'C'))
    };
    scratch.write("t", lines(20_000, each));
    let stats = scratch.iotape(["stats", "t", "--json"]).ok().json();
    let processes = &stats["devices"][0]["processes"];
    assert!(processes.as_array().unwrap().len() <= 4097);
    assert_eq!(sum(rows(processes, "name", "cc1"), "writes"), 19_999);
    assert_eq!(sum(rows(processes, "name", "backup"), "pid"), 7);
}
