//! Jobs for a device, and what the real blkparse says of a trace.

use iotape_testkit::Scratch;

/// A deterministic job of direct reads and writes of several sizes, for the device in `$D`.
pub const JOB: &str = "fio --name=job --filename=$D --direct=1 --ioengine=libaio --iodepth=4 --rw=randrw \
    --bssplit=4k/60:16k/30:64k/10 --size=16m --number_ios=300 --randseed=7 --output-format=json --output=fio.json";

/// A shell function that waits until a file is there.
pub const WAIT_FOR: &str = "wait_for() { until [ -e \"$1\" ]; do sleep 0.1; done; };";

/// The direction, sector and sectors of each event of one action that carries data, sorted.
/// What the block layer turned back with `EAGAIN` is queued again, and counts once.
pub fn requests(scratch: &Scratch, trace: &str, action: &str) -> Vec<String> {
    const EAGAIN: &str = "65525";
    let printed =
        scratch.run("blkparse").args(["-q", "-i", trace, "-f", "%a %d %S %n %e\n"]).ok().stdout;
    let mut requests: Vec<String> = Vec::new();
    for line in printed.lines() {
        let [found, kind, sector, sectors, error] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let direction = kind.trim_start_matches('F').get(..1).unwrap_or("F");
        let request = format!("{direction} {sector} {sectors}");
        if (action, found, error) == ("Q", "C", EAGAIN) {
            requests.remove(requests.iter().rposition(|queued| *queued == request).unwrap());
        } else if found == action && sectors != "0" {
            requests.push(request);
        }
    }
    requests.sort();
    requests
}

/// [`requests`] of a tape.
pub fn requests_on_tape(scratch: &Scratch, tape: &str, action: &str) -> Vec<String> {
    let converted = format!("{tape}-set");
    scratch.iotape(["convert", tape, "-o", &format!("{converted}.blktrace.0")]).ok();
    requests(scratch, &converted, action)
}

/// Records `device` to `tape` while `script` runs, with the device in `$D`. Nothing may be lost but
/// completions that the kernel counted and never reported.
pub fn record(scratch: &Scratch, device: &str, tape: &str, script: &str) {
    let record =
        scratch.iotape(["record", "--device", device, "-o", tape, "--", "bash", "-euc", script]);
    let said = record.env("D", device).env("IOTAPE", iotape_testkit::iotape_path()).ok().stderr;
    if said.contains("lost") || said.contains("shortfall") {
        let stats = scratch.iotape(["stats", "--json", tape]).ok().json();
        let audited = &stats["audit"]["devices"][0];
        let missing = ["reads", "writes", "discards"].map(|key| audited[key]["missing"].as_u64());
        assert_eq!(stats["lost"], missing.into_iter().flatten().sum::<u64>(), "{said}");
    }
}
