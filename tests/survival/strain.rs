//! Traces of any size, and commands under a limit.

use iotape_testkit::{Run, Scratch};
use std::fs;

/// strace text with what `each` gives for each number below `count`, as lines.
pub fn lines(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| each(number) + "\n").collect()
}

/// A trace that finds a file of this size.
pub fn file_of(bytes: u64) -> String {
    format!("stat(\"/d/f\", {{st_mode=S_IFREG|0644, st_size={bytes}, ...}}) = 0\n")
}

/// A trace that lists a directory with this many files, and names none.
pub fn listing_of(files: u64) -> String {
    let (entries, bytes) = (files + 2, files * 32 + 48);
    format!(
        "open(\"/d\", O_RDONLY|O_DIRECTORY) = 3\ngetdents64(3, 0x1 /* {entries} entries */, {bytes}) = {bytes}\n"
    )
}

/// iotape with this command line, and so many MiB of address space.
pub fn capped(scratch: &Scratch, mebibytes: u32, command: &str) -> Run {
    // Each further arena of glibc's would reserve 64 MiB that it does not use.
    scratch
        .shell(&format!("ulimit -v {}; exec \"$IOTAPE\" {command}", mebibytes << 10))
        .env("MALLOC_ARENA_MAX", "1")
}

/// The sorted names in a directory.
pub fn names(scratch: &Scratch, directory: &str) -> Vec<String> {
    let entries = fs::read_dir(scratch.join(directory)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A file's text.
pub fn text(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.join(name)).unwrap()
}

#[track_caller]
pub fn says(output: &str, message: &str) {
    assert!(output.contains(message), "no {message:?} in: {output}");
}
