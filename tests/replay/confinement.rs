//! Nothing outside the root is touched. Every path in these traces would, if a replay got out,
//! lead to a second scratch directory: the victim.

use crate::script::{NOBODY, Script, as_nobody, clean, fingerprint, replay, walk};
use iotape_testkit::{Case, Need, Run, Scratch, case};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::PathBuf;

#[derive(Clone, Copy, Debug)]
enum Way {
    PrivateRoot,
    Descriptors,
    OrdinaryUser,
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(doctor_tries_what_descriptors_need, Program("strace")),
        case!(the_roots_marker_is_out_of_reach),
        case!(a_directory_that_iotape_did_not_prepare_is_refused_and_left_alone),
        case!(an_ordinary_user_is_refused_a_private_root, Root, Program("setpriv")),
    ];
    let tests = [
        ("each_changing_call_stays_inside", each_changing_call_stays_inside as fn(Way)),
        ("a_link_swapped_in_mid_run_stays_inside", a_link_swapped_in_mid_run_stays_inside),
        ("no_device_node_or_set_id_file_is_made", no_device_node_or_set_id_file_is_made),
    ];
    for (way, needs) in [
        (Way::PrivateRoot, &[Need::Root][..]),
        (Way::Descriptors, &[]),
        (Way::OrdinaryUser, &[Need::Root, Need::Program("setpriv")]),
    ] {
        for (name, test) in tests {
            cases
                .push(Case::new(format!("confinement::{name}::{way:?}"), needs, move || test(way)));
        }
    }
    cases
}

impl Way {
    fn replay(self, scratch: &Scratch) -> Run {
        match self {
            Way::PrivateRoot => replay(scratch, &["--confine", "private-root"]),
            Way::Descriptors => replay(scratch, &["--confine", "descriptors"]),
            Way::OrdinaryUser => {
                as_nobody(scratch).args(["replay", "trace", "--root", "root", "--json"])
            }
        }
    }

    /// A directory that the replay's user could change, and its state.
    fn victim(self) -> (Scratch, Vec<String>) {
        let victim = Scratch::new();
        FILES.iter().for_each(|name| _ = victim.write(name, "precious"));
        fs::create_dir(victim.join("empty")).unwrap();
        if let Way::OrdinaryUser = self {
            victim.run("chown").args(["-R", &NOBODY.to_string(), "."]).ok();
        }
        let state = fingerprint(victim.path());
        (victim, state)
    }
}

const FILES: [&str; 9] =
    ["emptied", "cut", "mode", "times", "labelled", "removed", "moved", "linked", "last"];

/// Every call that changes something, on names in the directory `D`.
const CHANGES: [&str; 15] = [
    r#"openat(AT_FDCWD, "D/emptied", O_WRONLY|O_TRUNC)"#,
    r#"creat("D/created", 0644)"#,
    r#"truncate("D/cut", 1)"#,
    r#"chmod("D/mode", 0600)"#,
    r#"fchmodat(AT_FDCWD, "D/mode", 0640)"#,
    r#"utimensat(AT_FDCWD, "D/times", NULL, 0)"#,
    r#"setxattr("D/labelled", "user.a", "", 1, 0)"#,
    r#"removexattr("D/labelled", "user.a")"#,
    r#"unlink("D/removed")"#,
    r#"rmdir("D/empty")"#,
    r#"rename("D/moved", "D/arrived")"#,
    r#"link("D/linked", "D/second")"#,
    r#"mkdir("D/directory", 0755)"#,
    r#"mknodat(AT_FDCWD, "D/pipe", S_IFIFO|0644)"#,
    r#"symlink("anywhere", "D/link")"#,
];

fn inside(scratch: &Scratch, victim: &Scratch) -> PathBuf {
    scratch.join("root").join(victim.path().strip_prefix("/").unwrap())
}

/// The trace says that the links and the changes failed, so the planner cannot see where the paths
/// lead, and only the kernel stands in their way.
fn each_changing_call_stays_inside(way: Way) {
    for route in ["absolute", "dots", "absolute link", "climbing link"] {
        let (scratch, (victim, before)) = (Scratch::new(), way.victim());
        let (home, climb) = (victim.path().display().to_string(), "../".repeat(20));
        let mut script = Script::of(&format!(r#"chdir("{home}") = 0"#));
        for name in FILES {
            script.call(
                1,
                &format!(r#"stat("{name}", {{st_mode=S_IFREG|0644, st_size=8, ...}}) = 0"#),
            );
        }
        script.call(1, r#"stat("empty", {st_mode=S_IFDIR|0755, st_size=4096, ...}) = 0"#);
        let fails = "= -1 EIO (Input/output error)";
        let target =
            if route.starts_with("absolute") { home.clone() } else { format!("{climb}{home}") };
        script.call(1, &format!(r#"symlink("{target}", "out") {fails}"#));
        script.call(1, &format!(r#"symlink("{target}/last", "end") {fails}"#));
        let directory = if route.ends_with("link") { "out" } else { &target };
        for change in CHANGES {
            script.call(1, &format!("{} {fails}", change.replace("D/", &format!("{directory}/"))));
        }
        for change in [
            r#"chmod("end", 0604)"#,
            r#"truncate("end", 2)"#,
            r#"linkat(AT_FDCWD, "end", AT_FDCWD, "third", AT_SYMLINK_FOLLOW)"#,
        ] {
            script.call(1, &format!("{change} {fails}"));
        }
        script.save(&scratch);

        let report = way.replay(&scratch).exits(1).json();
        assert_eq!(fingerprint(victim.path()), before, "{route}");
        assert_eq!(report["skipped"], serde_json::json!({}), "{route}");
        let metadata = |name: &str| inside(&scratch, &victim).join(name).symlink_metadata();
        for name in ["created", "arrived", "second", "directory", "pipe", "link", "third"] {
            assert!(metadata(name).is_ok(), "{route}: {name} was not made inside: {report:#}");
        }
        assert!(
            ["removed", "empty", "moved"].iter().all(|name| metadata(name).is_err()),
            "{route}"
        );
        assert_eq!(
            ["emptied", "cut", "last"].map(|name| metadata(name).unwrap().size()),
            [0, 1, 2]
        );
        assert_eq!(
            ["mode", "last"].map(|name| metadata(name).unwrap().mode() & 0o777),
            [0o640, 0o604]
        );
    }
}

/// The trace polls a file for a long time, so that the swap falls within the replay.
fn a_link_swapped_in_mid_run_stays_inside(way: Way) {
    let (scratch, (victim, before)) = (Scratch::new(), way.victim());
    let home = victim.path().display();
    let mut script = Script::of(&format!(r#"mkdir("{home}/d", 0755) = 0"#));
    for _ in 0..3000 {
        script.timed(
            1,
            &format!(r#"chmod("{home}/d/mode", 0600) = -1 ENOENT (No such file)"#),
            20_000,
            1,
        );
        script.call(1, &format!(r#"unlink("{home}/d/removed") = -1 ENOENT (No such file)"#));
    }
    script.save(&scratch);
    let mut running = way.replay(&scratch).into_command().spawn().unwrap();
    let inside = inside(&scratch, &victim);
    let mut wait_for = |done: &dyn Fn() -> bool| {
        while !done() {
            assert!(running.try_wait().unwrap().is_none(), "the replay ended first");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    };
    wait_for(&|| inside.join("d").exists());
    fs::remove_dir(inside.join("d")).unwrap();
    symlink(victim.path(), inside.join("d")).unwrap();
    for _ in 0..2 {
        fs::write(inside.join("removed"), "").unwrap();
        wait_for(&|| !inside.join("removed").exists());
    }
    running.kill().unwrap();
    running.wait().unwrap();
    assert_eq!(fingerprint(victim.path()), before);
}

fn no_device_node_or_set_id_file_is_made(way: Way) {
    let (scratch, (victim, before)) = (Scratch::new(), way.victim());
    let home = victim.path().display();
    Script::of(&format!(
        r#"chdir("{home}") = 0
        mknodat(AT_FDCWD, "block", S_IFBLK|0666, makedev(0xf0, 0xf0)) = 0
        mknodat(AT_FDCWD, "character", S_IFCHR|0666, makedev(0xf0, 0xf0)) = 0
        mknodat(AT_FDCWD, "plain", S_IFREG|S_ISUID|0755) = 0
        openat(AT_FDCWD, "made", O_WRONLY|O_CREAT|O_EXCL, 06755) = 3
        fchmod(3, 04755) = 0
        fsetxattr(3, "security.capability", "", 20, 0) = 0
        chmod("plain", 06755) = 0
        mkdir("group", 02755) = 0
        renameat2(AT_FDCWD, "made", AT_FDCWD, "hidden", RENAME_WHITEOUT) = 0"#
    ))
    .save(&scratch);
    let report = clean(way.replay(&scratch));
    assert_eq!(
        report["skipped"],
        serde_json::json!({"character-device": 1, "depends-on-user": 1, "unsupported": 1})
    );
    assert!(inside(&scratch, &victim).join("block").is_file());
    for (path, metadata) in walk(&scratch.join("root")) {
        let kind = metadata.file_type();
        assert!(
            !kind.is_block_device() && !kind.is_char_device() && metadata.mode() & 0o6000 == 0,
            "{path:?}"
        );
    }
    assert_eq!(fingerprint(victim.path()), before);
}

fn a_directory_that_iotape_did_not_prepare_is_refused_and_left_alone() {
    let scratch = Scratch::new();
    Script::of(&format!(r#"mkdir("{}/made", 0755) = 0"#, scratch.path().display())).save(&scratch);
    scratch.write("root/precious", "data");
    let before = fingerprint(scratch.path());
    replay(&scratch, &[]).refused("root");
    assert_eq!(fingerprint(scratch.path()), before);
}

fn an_ordinary_user_is_refused_a_private_root() {
    let scratch = Scratch::new();
    Script::of(&format!(r#"mkdir("{}/made", 0755) = 0"#, scratch.path().display())).save(&scratch);
    let replay = as_nobody(&scratch).args([
        "replay",
        "trace",
        "--root",
        "root",
        "--confine",
        "private-root",
    ]);
    replay.refused("cannot keep the replay inside its root");
    assert!(!scratch.join("made").exists());
}

fn the_roots_marker_is_out_of_reach() {
    let scratch = Scratch::new();
    let (home, fails) = (scratch.path().display(), "= -1 EIO (Input/output error)");
    Script::of(&format!(
        r#"chdir("{home}") = 0
        symlink("/.iotape-root", "marker") {fails}
        openat(AT_FDCWD, "marker", O_WRONLY|O_TRUNC) {fails}"#
    ))
    .save(&scratch);
    assert_eq!(replay(&scratch, &[]).exits(1).json()["skipped"]["ignored"], 1);
    assert!(scratch.join("root/.iotape-root").metadata().unwrap().size() > 0);

    Script::of(r#"readlink("/old", "/.iotape-root", 99) = 13"#).save(&scratch);
    replay(&scratch, &[]).ok();
    assert!(!std::fs::read_link(scratch.join("root/old")).unwrap().ends_with(".iotape-root"));
}

/// strace makes the kernel seem to lack `openat2`, for both commands.
fn doctor_tries_what_descriptors_need() {
    let scratch = Scratch::new();
    Script::of(r#"mkdir("/w/made", 0755) = 0"#).save(&scratch);
    let without = "strace -f -o /dev/null -e trace=openat2 -e inject=openat2:error=ENOSYS";
    for (start, works) in [("", true), (without, false)] {
        let diagnosis = scratch.shell(&format!("{start} $IOTAPE doctor --json")).finish().json();
        let checks = diagnosis["checks"].as_array().unwrap();
        let check = |id: &str| checks.iter().find(|check| check["id"] == id).expect(id);
        assert_eq!(check("openat2")["ok"], works);
        assert!(!check("user-namespaces").to_string().contains("root"));
        let replay =
            format!("{start} $IOTAPE replay trace --root root-{works} --confine descriptors");
        scratch.shell(&replay).exits(if works { 0 } else { 2 });
    }
}
