//! The inferred trees of real programs, against listings of the directories that they ran in.

use crate::resolved::Resolved;
use iotape_model::path;
use iotape_resolve::Content;
use iotape_testkit::{Case, corpus};
use serde_json::Value;

const CANONICAL: [&str; 12] = [
    "det",
    "det-32bit",
    "edge-killed",
    "edge-names",
    "edge-names-y",
    "edge-thread-exec",
    "fio-libaio",
    "fio-psync",
    "git",
    "legacy",
    "make",
    "shell-a",
];

pub fn cases() -> Vec<Case> {
    let case = |name| {
        let title = format!("{}::the_tree_of_{name}_fits_the_real_one", module_path!());
        Case::new(title, &[], move || fits_the_real_tree(name))
    };
    CANONICAL.map(case).into()
}

fn fits_the_real_tree(name: &str) {
    let directory = corpus::path("strace").join(name);
    // Names that are not UTF-8 are not among the starting files.
    let truth =
        std::fs::read_to_string(directory.join("truth.json")).unwrap().replace("\\udc", "\\u00");
    let truth: Value = serde_json::from_str(&truth).unwrap();
    let traces = ["trace.strace", "trace.strace.zst"].map(|file| directory.join(file));
    let cwd = truth["cwd"].as_str().unwrap();
    let resolved = Resolved::file(traces.iter().find(|file| file.exists()).unwrap(), Some(cwd));
    assert_eq!(resolved.outside, [""; 0]);
    let before = |traced: &[u8]| {
        let relative = path::under(traced, cwd.as_bytes())?.strip_prefix(b"/")?;
        Some(&truth["before"][&*String::from_utf8_lossy(relative)])
    };
    for item in &resolved.tree.items {
        let Some(real) = before(&item.path) else { continue };
        let fits = match &item.content {
            Content::File(data) => real.as_u64().is_some_and(|size| data.size <= size),
            Content::Directory(_) => real == "dir",
            Content::Link(target) => *real == format!("-> {target}"),
            Content::Pipe | Content::Special => real == "fifo",
        };
        assert!(fits, "{item:?} was {real}");
    }
    for absent in &resolved.tree.absent {
        assert!(before(absent).is_none_or(Value::is_null), "{absent} was there");
    }
}
