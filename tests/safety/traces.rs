//! Small traces, and looking at what commands left behind.

use iotape_testkit::Scratch;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// strace text with these calls, a millisecond apart.
pub fn strace<S: AsRef<str>>(calls: impl IntoIterator<Item = S>) -> String {
    let line = |(at, call): (usize, S)| format!("7 1.{at:03} {} <0.000010>\n", call.as_ref());
    calls.into_iter().enumerate().map(line).collect()
}

/// A program that reads one file, writes others, and moves a directory.
pub fn program() -> String {
    strace([
        r#"openat(AT_FDCWD, "/data/in", O_RDONLY) = 3"#,
        r#"read(3, ""..., 4096) = 4096"#,
        r#"mkdir("/data/tmp", 0755) = 0"#,
        r#"openat(AT_FDCWD, "/data/tmp/out", O_WRONLY|O_CREAT|O_EXCL, 0644) = 4"#,
        r#"write(4, ""..., 4096) = 4096"#,
        r#"symlink("out", "/data/tmp/link") = 0"#,
        r#"rename("/data/tmp", "/data/done") = 0"#,
    ])
}

/// The same program, which then waits for ten minutes before its last call.
pub fn slow_program() -> String {
    program() + "7 601.0 unlink(\"/data/in\") = 0 <0.000010>\n"
}

/// blkparse text with a write of 4 KiB at each of these sectors.
pub fn block_writes(sectors: &[u64]) -> String {
    let steps = sectors.iter().flat_map(|sector| ["Q", "D", "C"].map(|action| (sector, action)));
    let line = |(at, (sector, action)): (usize, (&u64, &str))| {
        let last = if action == "C" { "0" } else { "app" };
        format!("  8,0 0 {} 0.{at:03}000000 10 {action} W {sector} + 8 [{last}]\n", at + 1)
    };
    steps.enumerate().map(line).collect()
}

pub fn text(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.join(name)).unwrap()
}

/// Every entry under a directory: a file's bytes, a link's target, or nothing.
pub fn snapshot(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap() {
        let (kind, path) = entry.map(|entry| (entry.file_type().unwrap(), entry.path())).unwrap();
        let mut content = Vec::new();
        if kind.is_dir() {
            all.extend(snapshot(&path));
        } else if kind.is_symlink() {
            content = fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes();
        } else if kind.is_file() {
            content = fs::read(&path).unwrap();
        }
        all.insert(path, content);
    }
    all
}

#[track_caller]
pub fn says(output: &str, message: &str) {
    assert!(output.contains(message), "no {message:?} in: {output}");
}
