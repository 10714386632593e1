//! blkparse, btt and blkiomon against the installed originals, on made-up traces.

use crate::{assert_same, made_up, made_up_plain};
use iotape_testkit::{Case, Scratch, case};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

pub fn cases() -> Vec<Case> {
    vec![
        case!(blkparse_prints_the_originals_bytes_for_sets, Program("blkparse")),
        case!(blkparse_prints_the_originals_bytes_for_streams, Program("blkparse")),
        case!(blkparse_tracks_requests_as_the_original_does, Program("blkparse")),
        case!(btt_writes_the_originals_files, Program("btt")),
        case!(blkiomon_has_the_originals_figures, Program("blkiomon")),
        case!(btt_reads_a_whole_set_from_a_member_and_leaves_no_files),
        case!(a_tape_and_blkparses_text_print_as_their_set_does),
        case!(blkparse_prints_a_live_pipe_and_sums_up_when_interrupted),
        case!(blkiomon_reports_while_its_pipe_is_open),
        case!(flags_that_are_left_out_are_refused_by_name),
    ]
}

/// Runs a script with the original as `$TOOL` and again with ours, each in an empty directory
/// beside the traces, and compares all that they write. The script can pipe blkparse's text through
/// `layout`, which hides the figures of its totals, and pass btt's files to `no_median`.
#[track_caller]
pub fn compare(scratch: &Scratch, tool: &str, script: &str) {
    let filters = r#"layout() { sed -E '/^ *[0-9]+,[0-9]+ /!s/ *[0-9]+/ N/g'; }
        no_median() { sed -i -E 's/ +[0-9]+ \| ([0-9]+\()/ | \1/; s/^([QD]SK [^ ]+ [^ ]+ [^ ]+) [0-9]+/\1/' "$@"; }"#;
    let [theirs, ours] = [tool.into(), format!("$IOTAPE {tool}")].map(|tool: String| {
        let prelude = format!("rm -rf out; mkdir out; cd out; exec >stdout; TOOL=\"{tool}\"");
        scratch.shell(&format!("{filters}\n{prelude}; {script}")).env("TZ", "Asia/Kolkata").ok();
        let files = std::fs::read_dir(scratch.join("out")).unwrap().map(|file| file.unwrap());
        let files = files.map(|file| (file.file_name(), std::fs::read(file.path()).unwrap()));
        files.collect::<BTreeMap<_, _>>()
    });
    assert!(theirs.values().any(|content| content.len() > 200), "{script} wrote nothing");
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()), "{script}");
    for (name, content) in &ours {
        assert_same(content, &theirs[name], &format!("{name:?} from {script}"));
    }
}

fn blkparse_prints_the_originals_bytes_for_sets() {
    let ((scratch, _), plain) = (made_up(1), made_up_plain(1));
    for flags in [
        "-i ../sda.blktrace.1 -d dump",
        "-D .. sda nvme0n1 -s",
        "-D ../ -i nvme0n1 -s -h -o text; cat text",
        "../sda -O -M -d dump",
        "../sda -a issue -a DISCARD -w 0.5:2.25 -d dump",
        "../sda -A 0x480 -w 1 -q",
        r"../sda -F 'U,%a %U%%\n' -f '%D|%M|%m|%-3c|%9s|%T.%3t|%t|%z|%p|%2a|%-5d|%S|%n|%N|%e|%-20C|%P\t%y\n'",
    ] {
        compare(&scratch, "blkparse", &format!("($TOOL {flags}) | layout; rm -f text"));
        compare(&plain, "blkparse", &format!("$TOOL {flags}"));
    }
}

fn blkparse_prints_the_originals_bytes_for_streams() {
    let scratch = made_up_plain(2);
    // One CPU's events come long after another's, and `gaps` lacks some.
    let make = "$IOTAPE convert sda --to blktrace -o - > sorted; cat nvme0n1.blktrace.0 >> sorted
        blkparse sda -O -a read -w 0.01:99 -d gaps";
    scratch.shell(make).ok();
    for flags in ["-s -d dump < ../sorted", r"-w 1:2 -f '%z %S\n' < ../sorted", "< ../gaps"] {
        compare(&scratch, "blkparse", &format!("$TOOL -i - {flags}"));
    }
}

fn blkparse_tracks_requests_as_the_original_does() {
    let (scratch, _) = made_up(3);
    // The original's time for a flush is whatever its memory held.
    compare(&scratch, "blkparse", "$TOOL -t -q ../sda | grep -F ' + '");
    compare(&scratch, "blkparse", r"$TOOL -t -s -a discard -F 'C,%8u\n' ../sda | layout");
    compare(&made_up_plain(3), "blkparse", "$TOOL -t -s ../sda");
}

fn btt_writes_the_originals_files() {
    let scratch = made_up_plain(4);
    scratch.shell("blkparse -O -d both sda nvme0n1; blkparse -O -d one sda").ok();
    for flags in [
        "-i ../both -A -X -o o -B b -l l -q q -z z -Q d -s s -m m; no_median o.avg o.xvg",
        "-i ../one -o o -a -s s -r -d 0.002; no_median o.avg",
        "-i ../both -A -D '259,0;8,0' -e kworker,fio,absent -t 0.5 -T 3 > text; no_median text; rm -f *_fp.dat",
        "-i ../one -X > text; no_median text; rm -f *_fp.dat",
        "-i ../both -A -D 8,0 -e '' -T 0.002 > text; no_median text; rm -f *_fp.dat",
    ] {
        compare(&scratch, "btt", &format!("$TOOL {flags}"));
    }
}

fn blkiomon_has_the_originals_figures() {
    let scratch = made_up_plain(5);
    scratch.shell("blkparse -O -w 4.5 -d stream sda nvme0n1").ok();
    // The original reports only when its interval is over, so the pipe stays open until then.
    let script = "(cat ../stream; until [ -s text ]; do sleep 0.1; done) |
            $TOOL -I 5 -h - -b binary > text
        grep -v ^time: text; od -A n -v -w424 -t x8 binary | cut -c 18-; rm text binary";
    compare(&scratch, "blkiomon", script);
}

fn btt_reads_a_whole_set_from_a_member_and_leaves_no_files() {
    let (scratch, _) = made_up(6);
    scratch.iotape(["blkparse", "-O", "-d", "merged", "sda"]).ok();
    let files = || std::fs::read_dir(scratch.path()).unwrap().count();
    let before = files();
    let [set, merged] =
        ["sda.blktrace.0", "merged"].map(|input| scratch.iotape(["btt", "-i", input]).ok());
    assert!(set.stdout.contains("\nD2C "));
    assert_same(&set.stdout_bytes, &merged.stdout_bytes, "btt");
    assert_eq!(files(), before);
}

fn a_tape_and_blkparses_text_print_as_their_set_does() {
    let (scratch, _) = made_up(7);
    scratch.shell("$IOTAPE convert sda -o tape.iot; $IOTAPE blkparse sda -s -t -o text").ok();
    let [set, tape, text] = ["sda", "tape.iot", "text"].map(|input| {
        let printed = scratch.iotape(["blkparse", "-q", input]).ok().stdout;
        // The text does not say whether a command's completion had data.
        let lines =
            printed.lines().filter(|line| !line.starts_with("Input") && !line.ends_with("..) [0]"));
        lines.collect::<Vec<_>>().join("\n").into_bytes()
    });
    assert_same(&tape, &set, "the tape");
    assert_same(&text, &set, "the text");
}

/// Starts `iotape`, gives it a few events, and leaves its pipe open.
fn start_live(
    scratch: &Scratch,
    args: &[&str],
) -> (std::process::Child, impl Iterator<Item = String>) {
    let few = scratch.iotape(["blkparse", "-O", "-w", "0.01", "-d", "-", "sda"]).ok().stdout_bytes;
    let mut command = scratch
        .run("timeout")
        .arg("300")
        .arg(iotape_testkit::iotape_path())
        .args(args)
        .into_command();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(&few).unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    (child, lines)
}

fn blkparse_prints_a_live_pipe_and_sums_up_when_interrupted() {
    let (scratch, _) = made_up(8);
    let (mut child, mut lines) = start_live(&scratch, &["blkparse", "-i", "-"]);
    assert!(lines.next().unwrap().contains(" 0.000000000 "));
    scratch.shell(&format!("kill -INT {}", child.id())).ok();
    assert!(lines.last().unwrap().starts_with("Skips: 0 "));
    assert!(child.wait().unwrap().success());
}

fn blkiomon_reports_while_its_pipe_is_open() {
    let (scratch, _) = made_up(9);
    let (mut child, mut lines) = start_live(&scratch, &["blkiomon", "-I", "1", "-h", "-"]);
    assert_eq!(lines.nth(2).unwrap(), "device: 8,0");
    assert!(child.wait().unwrap().success());
}

fn flags_that_are_left_out_are_refused_by_name() {
    let (scratch, _) = made_up(10);
    for (command, flags) in [
        ("blkparse sda", "-b1 -v"),
        ("btt -i sda", "-L1 -Mx -px -Px -ux -v -Z"),
        ("blkiomon -I 1 -h -", "-dx -Dx -Qx -q1 -m1"),
    ] {
        for flag in flags.split(' ') {
            scratch.iotape(command.split(' ')).arg(flag).refused(&format!(" {} (--", &flag[..2]));
        }
    }
}
