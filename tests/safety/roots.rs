//! A reset removes only what iotape made.

use crate::traces::{program, says, slow_program, snapshot, strace};
use iotape_model::PathMap;
use iotape_replay::prepare::{Cache, prepare};
use iotape_resolve::Resolver;
use iotape_testkit::{Case, Run, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_root_that_holds_anything_else_is_refused_and_left_as_it_is),
        case!(a_root_is_reused_by_any_trace_and_any_number_of_copies),
        case!(a_killed_replays_root_is_reused_unless_it_holds_anything_else),
        case!(what_is_put_in_a_root_while_iotape_has_it_is_kept),
        case!(a_refused_root_leaves_nothing_behind),
        case!(a_root_is_reused_where_inode_numbers_change, Root, Program("unshare")),
        case!(a_directory_that_a_replay_shut_is_looked_into, Root, Program("setpriv")),
        case!(the_report_says_what_confined_the_replay, Root),
        case!(a_landlock_error_stops_the_replay, Root, Program("strace")),
    ]
}

const WHILE_RUNNING: &str = r#""$IOTAPE" replay slow --root root & replay=$!
    until [ -d root/data/done ]; do kill -0 $replay; sleep 0.01; done"#;

fn with_traces() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("trace", program());
    scratch.write("slow", slow_program());
    scratch
}

fn replay(scratch: &Scratch) -> Run {
    scratch.iotape(["replay", "trace", "--root", "root"])
}

#[track_caller]
fn assert_refused_unchanged(scratch: &Scratch, entry: &str) {
    let before = snapshot(scratch.path());
    replay(scratch).refused(&format!("holds {entry},"));
    scratch.iotape(["prepare", "trace", "--root", "root"]).refused(entry);
    says(&scratch.iotape(["check", "trace", "--root", "root"]).exits(1).stdout, entry);
    assert!(snapshot(scratch.path()) == before, "{entry}");
}

fn a_root_that_holds_anything_else_is_refused_and_left_as_it_is() {
    for (plant, entry) in [
        ("mkdir production; echo x > production/orders.db", "production"),
        ("echo x > data/done/deep", "data/done/deep"),
        ("touch data/empty", "data/empty"),
        ("mkdir data/empty", "data/empty"),
        ("ln -s /nowhere data/link", "data/link"),
        ("echo x > ../mine; mv ../mine data/in", "data/in"),
        (
            "echo x | dd of=data/done/out conv=notrunc status=none; touch -d +1sec data/done/out",
            "data/done/out",
        ),
        ("mkdir data/tmp; echo x > data/tmp/out", "data/tmp"),
    ] {
        let scratch = with_traces();
        replay(&scratch).ok();
        scratch.shell(&format!("cd root; {plant}")).ok();
        assert_refused_unchanged(&scratch, entry);
    }
}

fn a_root_is_reused_by_any_trace_and_any_number_of_copies() {
    let scratch = with_traces();
    scratch.write("other", strace([r#"creat("/else", 0644) = 3"#]));
    for flags in ["", "--copies 3 --repeat 2", "--repeat 2", "--map /data=/new/place"] {
        replay(&scratch).args(flags.split_whitespace()).ok();
    }
    scratch.shell("rm root/new/place/in; : > root/new/place/done/out").ok();
    scratch.iotape(["replay", "other", "--root", "root", "--cwd", "/"]).ok();
    assert_eq!(scratch.shell("ls -A root").ok().stdout, ".iotape-root\nelse\n");
}

fn a_killed_replays_root_is_reused_unless_it_holds_anything_else() {
    let scratch = with_traces();
    let kill =
        || scratch.shell(&format!("{WHILE_RUNNING}; kill -9 $replay; wait $replay")).exits(137);
    kill();
    replay(&scratch).ok();
    kill();
    scratch.write("root/data/done/mine", "x");
    assert_refused_unchanged(&scratch, "data/done/mine");
    // The user's own data, copied with its times to the very name that the replay uses.
    scratch.shell("mv root/data/done/mine root/data/in; touch -d -1hour root/data/in").ok();
    assert_refused_unchanged(&scratch, "data/in");
}

fn what_is_put_in_a_root_while_iotape_has_it_is_kept() {
    let scratch = with_traces();
    let mut source = iotape_formats::open(&scratch.join("trace")).unwrap().source;
    let mut resolver = Resolver::with_tree(source.header());
    while resolver.pull(&mut &mut *source, &mut |_| {}).unwrap() {}
    let mut meanwhile = |_, _| {
        replay(&scratch).refused("in use by another iotape");
        scratch.write("root/data/mine", "x");
    };
    let (tree, root) = (resolver.starting_tree(), scratch.join("root"));
    prepare(&false.into(), &tree, &root, &PathMap::default(), Cache::Warm, &mut meanwhile).unwrap();
    assert_refused_unchanged(&scratch, "data/mine");
}

fn a_refused_root_leaves_nothing_behind() {
    let scratch = with_traces();
    scratch.write("data/f", "x");
    let before = snapshot(scratch.path());
    for root in ["data", "data/new/..", "data/new/../other/.."] {
        scratch.iotape(["replay", "trace", "--root", root]).exits(2);
    }
    assert!(snapshot(scratch.path()) == before);
}

/// An overlay of two file systems without `xino` numbers its directories anew at each mount.
fn a_root_is_reused_where_inode_numbers_change() {
    let scratch = with_traces();
    scratch.write(
        "script",
        r#"mkdir lower upper work merged; mount -t tmpfs lower lower
        for round in 1 2; do
            mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,xino=off overlay merged
            mkdir -p merged/$round/$round; "$IOTAPE" prepare trace --root merged/root
            umount merged
        done"#,
    );
    scratch.shell("unshare -m sh -e script").ok();
}

fn a_directory_that_a_replay_shut_is_looked_into() {
    let scratch = Scratch::new();
    scratch.write("trace", program() + &strace([r#"chmod("/data/done", 0) = 0"#]));
    scratch.shell(r#"cp "$IOTAPE" iotape; chown -R nobody ."#).ok();
    let replay = "setpriv --reuid nobody --clear-groups ./iotape replay trace --root root";
    scratch.shell(&format!("{replay}; {replay}; [ $(stat -c %a root/data/done) = 0 ]")).ok();
    scratch.write("root/data/done/mine", "x");
    scratch.shell(replay).refused("holds data/done/mine");
}

fn the_report_says_what_confined_the_replay() {
    let scratch = with_traces();
    let doctor = scratch.iotape(["doctor", "--json"]).finish().json();
    let checks = doctor["checks"].as_array().unwrap();
    let landlock = &checks.iter().find(|check| check["id"] == "landlock").unwrap()["ok"];
    for way in ["private-root", "descriptors"] {
        let report = replay(&scratch).args(["--confine", way, "--json"]).ok().json();
        assert_eq!(report["confinement"], serde_json::json!({"paths": way, "landlock": landlock}));
    }
    says(&replay(&scratch).ok().stdout, "confined    by a private root");
}

fn a_landlock_error_stops_the_replay() {
    let scratch = with_traces();
    let failing = |fault: &str| {
        scratch.shell(&format!(
            r#"strace -f -o log -e inject={fault} "$IOTAPE" replay trace --root root --json"#
        ))
    };
    let unsupported = failing("landlock_create_ruleset:error=ENOSYS").ok().json();
    assert_eq!(unsupported["confinement"]["landlock"], false);
    // The first call asks for the version, and so pretends to a kernel that has Landlock.
    failing("landlock_create_ruleset:retval=3:when=1 -e inject=landlock_restrict_self:error=E2BIG")
        .refused("cannot put up Landlock");
    assert!(!scratch.join("root/data/done").exists());
}
