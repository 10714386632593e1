//! The ptrace recorder holds no process that it has been told to let go of.

use iotape_testkit::{Case, Scratch, case};
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    // Where Yama is strict, only root may attach to a process that is no descendant.
    vec![
        case!(ctrl_z_freezes_no_attached_process, Root, Program("cc")),
        case!(a_stalled_output_holds_no_attached_process, Root, Program("cc")),
        case!(a_stalled_output_delays_no_detach, Root, Program("cc")),
        case!(a_stalled_output_keeps_no_signal_from_the_command, Program("cc")),
    ]
}

/// Each wait is for a condition, so a process that stays held shows as a hang.
const PRELUDE: &str = r#"set -m; trap 'kill -9 $(jobs -p) 2> /dev/null || true' EXIT
    await() { for _ in $(seq 6000); do "$@" && return; sleep 0.01; done; echo "never: $*" >&2; return 1; }
    is_traced() { ! grep -q 'TracerPid:.0$' /proc/$target/status; }
    is_free() { ! is_traced; }
    has_beaten() { [ -e beats ] && [ "$(stat -c %s beats)" -ge "$1" ]; }
    beats() { await has_beaten $(($(stat -c %s beats) + $1)); }
    mkfifo pipe; exec 9<> pipe; dd if=/dev/zero of=pipe bs=1 oflag=nonblock 2> /dev/null || true
    record=("$IOTAPE" record --backend ptrace)"#;
const TARGET: &str = "./beat 9>&- & target=$!; await has_beaten 1";

fn run(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("tests/safety/beat.c", &[]);
    scratch.shell(&format!("{PRELUDE}\n{script}")).timeout(Duration::from_secs(300)).ok();
    scratch
}

fn ctrl_z_freezes_no_attached_process() {
    let scratch = run(&format!(
        r#"{TARGET}; "${{record[@]}}" -p $target -o t.iot & recorder=$!; await test -e t.iot
        for signal in TSTP TTOU TTIN; do kill -$signal $recorder; beats 1000; done
        is_traced; kill $recorder; wait $recorder; is_free"#
    ));
    let stats = scratch.iotape(["stats", "t.iot", "--json"]).ok().json();
    assert!(stats["truncated"] == false && stats["events"].as_u64() > Some(3000), "{stats}");
}

fn a_stalled_output_holds_no_attached_process() {
    // Twice as many calls as can wait for the reader.
    let scratch = run(&format!(
        r#"{TARGET}; "${{record[@]}}" -p $target -o - > pipe 9>&- & recorder=$!; await is_traced
        beats 70000; is_traced; kill $recorder; await is_free
        exec 8< pipe 9>&-; cat <&8 > both; wait $recorder"#
    ));
    let both = std::fs::read(scratch.join("both")).unwrap();
    scratch.write("t.iot", &both[both.iter().position(|&byte| byte != 0).unwrap()..]);
    let stats = scratch.iotape(["stats", "t.iot", "--json"]).ok().json();
    let [events, lost] = ["events", "lost"].map(|key| stats[key].as_u64().unwrap());
    assert!(lost > 0 && events + lost >= 70_000, "{events} and {lost}");
}

fn a_stalled_output_delays_no_detach() {
    run(&format!(
        r#"{TARGET}; "${{record[@]}}" -p $target --duration 2s -o - > pipe & recorder=$!
        await is_traced; await is_free; kill -0 $recorder; beats 1"#
    ));
}

fn a_stalled_output_keeps_no_signal_from_the_command() {
    run(r#""${record[@]}" -o pipe -- sh -c 'echo $$ > pid; exec ./beat' & recorder=$!
        await has_beaten 32000; target=$(cat pid)
        is_held() { local before=$(stat -c %s beats); sleep 0.2; ! has_beaten $((before + 1)); }
        has_ended() { [ ! -e /proc/$target ]; }
        await is_held; kill $recorder; await has_ended"#);
}
