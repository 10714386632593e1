//! Random commands with default settings, some of them killed partway, among the user's files.

use crate::traces::{block_writes, program, snapshot, strace};
use iotape_testkit::{Case, Scratch, case};
use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![case!(no_command_changes_a_planted_file)]
}

const COMMANDS: [&str; 16] = [
    "record -- true",
    "profile --without block --replay-on root -- true",
    "profile --without block --replay-on . -- cat trace",
    "report trace",
    "ioprofiler trace",
    "prepare trace --root root",
    "prepare many --root root",
    "replay trace --root root",
    "replay many --root root",
    "replay trace --root root --copies 2 --repeat 2",
    "replay trace --root root/data",
    "replay trace --root root/new/..",
    "replay own --in-place --cwd .",
    "ioreplay -r -f own",
    "ioreplay -p -f own",
    "replay disk.txt --onto disk.img --allow-writes",
];

/// In and around the root and the default outputs. The traces use none of the root's names here.
const PLACES: [&str; 16] = [
    "trace.iot",
    "trace.1.iot",
    "trace.html",
    "true.iot",
    "true.html",
    "true.1.html",
    "cat.html",
    "app.db",
    "disk.img",
    "root.txt",
    "root/mine",
    "root/.hidden",
    "root/data/mine",
    "root/data/done/deep/mine",
    "root/copy-1/data/mine",
    "root/many/~1",
];

fn no_command_changes_a_planted_file() {
    let (mut killed, mut replayed) = (0, 0);
    for seed in 0..6 {
        let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(seed));
        scratch.write("trace", program());
        scratch.write("many", strace((0..999).map(|n| format!("mkdir(\"/many{n}\", 0755) = 0"))));
        scratch.write("own", strace([r#"creat("app.db", 0644) = 3"#, r#"write(3, "", 9) = 9"#]));
        scratch.write("disk.txt", block_writes(&[0]));
        let mut planted = BTreeMap::new();
        for step in 0..20 {
            let place = scratch.join(random.choice(PLACES).unwrap());
            if random.bool() && !place.exists() {
                let content = format!("{seed} {step} ").repeat(2000).into_bytes();
                planted.insert(scratch.write(place, &content), content);
            }
            let command = random.choice(COMMANDS).unwrap();
            let mut run = scratch.iotape(command.split(' ')).env("BROWSER", "true").into_command();
            let mut child = run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            if random.u8(..3) == 0 {
                std::thread::sleep(Duration::from_millis(random.u64(..150)));
                child.kill().unwrap();
            }
            let status = child.wait().unwrap().code();
            assert!(matches!(status, None | Some(0..=2)), "{command}: {status:?}");
            killed += usize::from(status.is_none());
            replayed += usize::from(status == Some(0) && command.contains("--root"));
            let now = snapshot(scratch.path());
            for (path, content) in &planted {
                assert!(now.get(path) == Some(content), "seed {seed}: {command} changed {path:?}");
            }
            // The user takes their files out again now and then, so that the root gets used.
            if random.bool() {
                let root = scratch.join("root");
                for (path, _) in planted.extract_if(.., |path, _| path.starts_with(&root)) {
                    fs::remove_file(&path).unwrap();
                    let above = path.ancestors().skip(1).take_while(|above| *above != root);
                    above.for_each(|above| _ = fs::remove_dir(above));
                }
            }
        }
    }
    assert!(killed > 0 && replayed > 0, "{killed} killed, {replayed} replayed");
}
