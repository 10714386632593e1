//! Roots and rules that a new user gives.

use crate::strain::{file_of, says};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(an_empty_dev_shm_is_not_taken_as_a_root, Root, Program("unshare")),
        case!(a_path_that_the_trace_makes_has_its_directory_wherever_the_rules_put_it),
        case!(an_unknown_starting_directory_is_missed_only_if_it_is_used),
        case!(a_command_without_dashes_gets_a_tip),
    ]
}

fn an_empty_dev_shm_is_not_taken_as_a_root() {
    let scratch = Scratch::new();
    scratch.write("trace", file_of(9));
    let script = "mount -t tmpfs private /dev/shm; ln -s /dev/shm link
        for root in /dev/shm link; do $IOTAPE replay trace --root $root || echo $?; done
        $IOTAPE prepare trace --root /dev/shm/try > /dev/null; ls -A /dev/shm";
    scratch.write("script", script);
    let finished = scratch.shell("unshare -m sh -e script").ok();
    assert_eq!(finished.stdout, "2\n2\ntry\n");
    says(&finished.stderr, "/dev/shm is shared with other programs");
}

fn a_path_that_the_trace_makes_has_its_directory_wherever_the_rules_put_it() {
    let scratch = Scratch::new();
    let trace = r#"mkdir("/srv/a", 0755) = 0
mkdir("/srv/a/db", 0755) = 0
mkdir("/srv/b", 0755) = 0
creat("/srv/a/db/f", 0644) = 3
write(3, ""..., 9) = 9
symlink("f", "/srv/a/db/link") = 0
"#;
    scratch.write("trace", trace);
    for (rules, made) in [
        ("--only srv/a --cwd /", "srv/a/db/f"),
        ("--only /srv/a/db", "srv/a/db/f"),
        ("--only /srv/a/db/f", "srv/a/db/f"),
        ("--only /srv/a/db/link", "srv/a/db/link"),
        ("--map /srv/a/db=/mnt/new/db", "mnt/new/db/f"),
        ("--map /srv/a/db/f=/srv/b/f", "srv/b/f"),
    ] {
        scratch.iotape(["replay", "trace", "--root", "root"]).args(rules.split(' ')).ok();
        assert!(scratch.join("root").join(made).symlink_metadata().is_ok(), "{rules}");
    }
}

fn an_unknown_starting_directory_is_missed_only_if_it_is_used() {
    let scratch = Scratch::new();
    scratch.write("absolute", "access(\"/\", F_OK) = 0\n");
    scratch.write("relative", "mkdir(\"new\", 0755) = 0\n");
    for command in ["check", "replay"] {
        scratch.iotape([command, "absolute", "--in-place"]).ok();
    }
    says(
        &scratch.iotape(["check", "relative", "--in-place"]).exits(1).stdout,
        "missing: /unknown-cwd",
    );
}

fn a_command_without_dashes_gets_a_tip() {
    Scratch::new().iotape(["profile", "git", "status"]).refused("iotape profile -- git");
}
