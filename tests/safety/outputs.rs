//! An output replaces only a file that the user named, and no input.

use crate::traces::{block_writes, program, says, snapshot, strace, text};
use iotape_testkit::{Case, Scratch, case, checkout};

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_earlier_recording_is_kept_under_a_numbered_name),
        case!(a_name_that_the_user_did_not_type_destroys_nothing, Program("strace")),
        case!(a_file_named_through_proc_is_replaced_like_any_other),
        case!(a_set_is_not_written_over_the_members_of_another),
        case!(an_unchanged_output_leaves_no_copy),
        case!(a_live_tape_is_replaced_by_no_other_command),
        case!(no_output_replaces_a_file_of_rules),
        case!(an_output_is_synced_before_it_replaces_anything, Program("strace")),
        case!(a_failed_sync_or_close_spares_the_earlier_file, Program("strace")),
        case!(a_fio_log_names_no_traced_file_unless_it_is_mapped, Program("fio")),
        case!(
            the_readmes_first_command_runs_twice_for_anyone,
            Root,
            Program("git"),
            Program("setpriv")
        ),
    ]
}

fn program_of(scratch: &Scratch, tape: &str) -> String {
    let stats = scratch.iotape(["stats", tape]).ok().stdout;
    stats.split(|letter: char| !letter.is_alphanumeric()).next().unwrap().into()
}

fn each_earlier_recording_is_kept_under_a_numbered_name() {
    let scratch = Scratch::new();
    for program in ["echo", "true", "pwd"] {
        scratch.iotape(["record", "--backend", "ptrace", "--", program]).ok();
    }
    let programs =
        ["trace.1.iot", "trace.2.iot", "trace.iot"].map(|tape| program_of(&scratch, tape));
    assert_eq!(programs, ["echo", "true", "pwd"]);
}

fn a_name_that_the_user_did_not_type_destroys_nothing() {
    // The command, the name that it chooses, and where the user's file and the output end up.
    for (command, name, kept, written) in [
        ("profile --backend ptrace -- true", "true.html", "true.html", "true.1.html"),
        ("profile --backend ptrace -- true", "true.iot", "true.iot", "true.1.iot"),
        ("profile --backend ptrace -o t.iot -- true", "t.html", "t.html", "t.1.html"),
        ("record --backend ptrace -- true", "trace.iot", "trace.iot", "trace.1.iot"),
        ("report app.strace", "app.html", "app.html", "app.1.html"),
        ("ioprofiler app.strace", "app.html", "app.html", "app.1.html"),
        ("ioreplay -c -f old.strace", "strace.bin", "strace.1.bin", "strace.bin"),
        ("ioprofiler-trace true", "ioproftrace.log", "ioproftrace.1.log", "ioproftrace.log"),
        ("iowatcher -t disk.txt", "trace.svg", "trace.1.svg", "trace.svg"),
        ("btt -i disk.txt -o out", "sys_iops_fp.dat", "sys_iops_fp.1.dat", "sys_iops_fp.dat"),
        ("btrecord sda", "sda.replay.0", "sda.replay.0.~1~", "sda.replay.0"),
        ("manual .", "man/man1/iotape.1", "man/man1/iotape.1.~1~", "man/man1/iotape.1"),
    ] {
        let scratch = Scratch::new();
        scratch.write("app.strace", program());
        scratch.write("old.strace", strace([r#"open("a", O_RDONLY) = 3"#]));
        scratch.write("disk.txt", block_writes(&[0, 64]));
        scratch.iotape(["convert", "disk.txt", "-o", "sda.blktrace.0"]).ok();
        scratch.write(name, "mine");
        scratch.iotape(command.split(' ')).env("BROWSER", "true").ok();
        assert_eq!(text(&scratch, kept), "mine", "{command}");
        assert_ne!(std::fs::read(scratch.join(written)).unwrap(), b"mine", "{command}");
    }
}

fn a_file_named_through_proc_is_replaced_like_any_other() {
    let scratch = Scratch::new();
    scratch.write("trace", program());
    scratch.write("out.csv", "earlier");
    scratch.iotape(["convert", "trace", "-o", "/proc/self/cwd/out.csv"]).ok();
    assert!(!text(&scratch, "out.csv").contains("earlier"));
}

fn a_set_is_not_written_over_the_members_of_another() {
    let scratch = Scratch::new();
    scratch.write("disk.txt", block_writes(&[0, 64]));
    let convert = || scratch.iotape(["convert", "disk.txt", "-o", "sda.blktrace.0"]);
    convert().ok();
    convert().ok();
    scratch.write("sda.blktrace.3", "mine");
    says(&convert().ok().stderr, "the earlier sda.blktrace.3 is now sda.blktrace.3.~1~");
    assert_eq!(text(&scratch, "sda.blktrace.3.~1~"), "mine");
    scratch.iotape(["stats", "sda.blktrace.0"]).ok();
}

fn an_unchanged_output_leaves_no_copy() {
    let scratch = Scratch::new();
    scratch.write("disk.txt", block_writes(&[0, 64]));
    let commands = r#""$IOTAPE" btt -i disk.txt -o out; "$IOTAPE" manual share"#;
    scratch.shell(commands).ok();
    let first = snapshot(scratch.path());
    // A page of another release is iotape's own too.
    scratch.shell(&format!("echo older >> share/man/man1/iotape-stats.1; {commands}")).ok();
    assert!(snapshot(scratch.path()) == first);
}

fn a_live_tape_is_replaced_by_no_other_command() {
    for named in ["", "-o trace.iot"] {
        let scratch = Scratch::new();
        scratch.write("app.strace", program());
        let script = format!(
            r#"mkfifo go; "$IOTAPE" record --backend ptrace {named} -- cat go & first=$!
            until [ -e trace.iot ]; do kill -0 $first; sleep 0.01; done
            "$IOTAPE" record --backend ptrace {named} -- touch ran || echo $?
            "$IOTAPE" convert app.strace -o trace.iot || echo $?
            : > go; wait $first; ls"#
        );
        let finished = scratch.shell(&script).ok();
        assert_eq!(finished.stdout, "2\n2\napp.strace\ngo\ntrace.iot\n");
        says(&finished.stderr, "another iotape is still writing it");
        assert_eq!(program_of(&scratch, "trace.iot"), "cat");
    }
}

fn no_output_replaces_a_file_of_rules() {
    let scratch = Scratch::new();
    scratch.write("trace", program());
    scratch.write("rules", "/data /new\n");
    let before = snapshot(scratch.path());
    for command in [
        "replay trace --root root --map rules -o rules",
        "replay trace --root root --ignore rules -o ./rules",
        "convert trace --to fio --map rules -o rules",
        "ioreplay -c -f trace -m rules -o rules",
    ] {
        scratch.iotape(command.split(' ')).refused("also the input");
    }
    assert!(snapshot(scratch.path()) == before);
    scratch.iotape(["prepare", "trace", "--root", "root"]).ok();
    scratch.write("root/rules", "/data/in\n");
    let inside = ["replay", "trace", "--root", "root", "--ignore", "root/rules"];
    scratch.iotape(inside).refused("holds rules");
}

fn an_output_is_synced_before_it_replaces_anything() {
    let scratch = Scratch::new();
    scratch.write("trace", program());
    scratch.write("out.csv", "earlier");
    let script = r#"strace -f -o log -e trace=fsync,rename,renameat,renameat2 "$IOTAPE" convert trace -o out.csv"#;
    scratch.shell(script).ok();
    let log = text(&scratch, "log");
    assert!(log.find("fsync(").unwrap() < log.find("out.csv").unwrap(), "{log}");
}

fn a_failed_sync_or_close_spares_the_earlier_file() {
    let scratch = Scratch::new();
    scratch.write("trace", program());
    scratch.write("out", "earlier");
    let failing = r#"strace -f -o log -e inject=fsync:error=ENOSPC "$IOTAPE""#;
    for command in ["convert trace --to csv", "report trace", "replay trace --root root"] {
        scratch.shell(&format!("{failing} {command} -o out")).refused("No space left");
        assert_eq!(text(&scratch, "out"), "earlier", "{command}");
    }
    // Where only the close tells, it is the one that follows the sync.
    let convert = r#""$IOTAPE" convert trace --to csv -o"#;
    scratch
        .shell(&format!("cp out other; strace -o log -e trace=fsync,close {convert} other"))
        .ok();
    let closes = text(&scratch, "log").split("fsync(").next().unwrap().matches("close(").count();
    let fault = format!("close:error=EDQUOT:when={}", closes + 1);
    scratch.shell(&format!("strace -o log -e inject={fault} {convert} out")).refused("quota");
    assert_eq!(text(&scratch, "out"), "earlier");
}

fn a_fio_log_names_no_traced_file_unless_it_is_mapped() {
    let scratch = Scratch::new();
    scratch.write("app.db", "precious");
    scratch.write(
        "trace",
        strace([r#"open("app.db", O_RDWR) = 3"#, r#"write(3, ""..., 4096) = 4096"#]),
    );
    let export = r#""$IOTAPE" convert trace --cwd . -o app.iolog"#;
    let fio = "fio --name=replay --read_iolog=app.iolog";
    scratch.shell(&format!("{export}; {fio}; {export} --map app.db=copy.db; {fio}")).ok();
    assert_eq!(text(&scratch, "app.db"), "precious");
    for written in ["iotape-scratch-1-app.db", "copy.db"] {
        assert_eq!(scratch.join(written).metadata().unwrap().len(), 4096);
    }
    scratch.write("disk.txt", block_writes(&[0]));
    let log = scratch.iotape(["convert", "disk.txt", "--to", "fio", "-o", "-"]).ok().stdout;
    assert!(log.contains(" write 0 4096") && !log.contains('/'), "{log}");
}

fn the_readmes_first_command_runs_twice_for_anyone() {
    let readme = std::fs::read_to_string(checkout("README.md")).unwrap();
    let (_, command) = readme.split_once("cargo run --release -- ").unwrap();
    let command = command.lines().next().unwrap();
    for user in ["root", "nobody"] {
        let scratch = Scratch::new();
        let run = format!("HOME=. setpriv --reuid {user} --clear-groups ./iotape {command}");
        let script =
            format!(r#"git init -q; cp "$IOTAPE" iotape; chown -R {user} .; {run}; {run}"#);
        assert_eq!(scratch.shell(&script).ok().stdout.matches("\nReplayed ").count(), 2);
        for made in ["git.iot", "git.html", "git.1.iot", "git.1.html"] {
            assert!(scratch.join(made).is_file(), "{made}");
        }
    }
}
