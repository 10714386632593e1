//! How long `dcsnoop` and `dcstat` take to start, beside bcc's.
//!
//! They run in a guest, since they hook the whole kernel. It is emulated, so its times are many
//! times a real machine's, and only their ratio carries over.

use iotape_testkit::bench::Row;
use iotape_testkit::{Scratch, checkout, iotape_path};

/// Prints the milliseconds until each command's heading, or `-` if it prints none, as bcc does
/// when it is not installed or lacks the guest kernel's headers.
const SCRIPT: &str = r#"
until_heading() {
    local start=${EPOCHREALTIME/./} output tool
    exec {output}< <(PYTHONUNBUFFERED=1 exec "$@" 2> /dev/null)
    tool=$!
    if grep -q -m 1 ^TIME <&"$output"; then echo $(((${EPOCHREALTIME/./} - start) / 1000)); else echo -; fi
    kill "$tool" 2> /dev/null
    wait "$tool"
}
cp "$1" /run/iotape
for tool in dcsnoop dcstat; do
    echo "$tool $(until_heading /run/iotape $tool) $(until_heading $tool-bpfcc)"
done
"#;

pub fn rows(_scale: u64) -> Vec<Row> {
    let guest = Scratch::new();
    let run = guest.run(checkout("tools/guest")).args(["--", "bash", "-c", SCRIPT, "bash"]);
    run.arg(iotape_path()).ok().stdout.lines().map(row).collect()
}

fn row(line: &str) -> Row {
    let words: Vec<_> = line.split(' ').collect();
    let seconds = |index: usize| words[index].parse::<f64>().ok().map(|millis| millis / 1e3);
    let ours = seconds(1).expect("iotape starts in the guest");
    let theirs = seconds(2).map_or("not installed there".into(), |time| format!("{time:.1} s"));
    Row {
        job: format!("start of {}, in an emulated guest", words[0]),
        measured: format!("{ours:.2} s; bcc {theirs}"),
        target: "under 0.5 s on a real machine",
        holds: ours < 0.5,
    }
}
