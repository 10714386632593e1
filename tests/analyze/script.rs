//! Traces with known times, written as strace would, and ways to read what iotape makes of them.

use iotape_testkit::{Finished, Scratch};
use serde_json::Value;
use std::fmt::Write;

/// Calls, back to back. Times are in microseconds.
#[derive(Default)]
pub struct Script {
    text: String,
    now: u64,
    /// The process that makes the next calls, less 100.
    process: u32,
}

impl Script {
    pub fn call(&mut self, micros: u64, call: &str) -> &mut Script {
        let time = |micros: u64| format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000);
        let (start, duration) = (time(1_700_000_000_000_000 + self.now), time(micros));
        writeln!(self.text, "{} {start} {call} <{duration}>", 100 + self.process).unwrap();
        self.now += micros;
        self
    }

    pub fn by(&mut self, pid: u32) -> &mut Script {
        self.process = pid - 100;
        self
    }

    pub fn open(&mut self, fd: u32, path: &str) -> &mut Script {
        self.call(1, &format!("openat(AT_FDCWD, \"{path}\", O_RDWR|O_CREAT, 0600) = {fd}"))
    }

    pub fn writes(&mut self, fd: u32, count: u64, micros: u64) -> &mut Script {
        let call = format!("write({fd}, \"\"..., 4096) = 4096");
        (0..count).fold(self, |script, _| script.call(micros, &call))
    }

    pub fn idle_until_second(&mut self, second: u64) -> &mut Script {
        assert!(self.now <= second * 1_000_000);
        self.now = second * 1_000_000;
        self
    }

    pub fn save(&self, scratch: &Scratch, name: &str) {
        scratch.write(name, &self.text);
    }
}

/// `stats --json` of the trace `t`.
pub fn stats(scratch: &Scratch, flags: &[&str]) -> Value {
    scratch.iotape(["stats", "t", "--json"]).args(flags).ok().json()
}

pub fn ids(stats: &Value) -> Vec<&str> {
    items(&stats["findings"]).iter().map(|finding| finding["id"].as_str().unwrap()).collect()
}

pub fn lines(finished: &Finished) -> Vec<Value> {
    finished.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

/// Whether the item has this op, and a path that ends so.
pub fn is(item: &Value, op: &str, path: &str) -> bool {
    item["op"] == op && item["path"].as_str().is_some_and(|whole| whole.ends_with(path))
}

#[track_caller]
pub fn row<'a>(rows: &'a Value, op: &str, path: &str) -> &'a Value {
    let found = items(rows).iter().find(|row| is(row, op, path));
    found.unwrap_or_else(|| panic!("no {op} {path} in {rows:#}"))
}

#[track_caller]
pub fn entry<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    let found = items(list).iter().find(|item| item[key] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list:#}"))
}
