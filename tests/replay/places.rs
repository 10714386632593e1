//! Several roots, `--place`, and what `profile --replay-on` moves.

use crate::script::{Script, clean, replay, walk};
use iotape_testkit::{Case, Scratch, case};
use serde_json::Value;

pub fn cases() -> Vec<Case> {
    vec![
        case!(several_roots_give_one_table_or_a_line_each),
        case!(a_placed_directory_has_its_files_under_its_own_root),
        case!(a_placed_directory_may_be_the_programs_own_making),
        case!(a_place_that_cannot_work_is_refused_before_anything_is_made),
        case!(profile_leaves_the_systems_directories_where_they_are),
    ]
}

/// A database that reaches its log by a relative path, through a link, and from a descriptor.
const DATABASE: &str = r#"chdir("/db") = 0
    readlink("/db/pg_wal", "wal", 99) = 3
    openat(AT_FDCWD, "heap", O_RDONLY) = 3
    read(3, ""..., 4096) = 700
    openat(AT_FDCWD, "wal/1", O_RDWR) = 4
    read(4, ""..., 4096) = 300
    write(4, ""..., 50) = 50
    creat("pg_wal/2", 0644) = 5
    write(5, ""..., 20) = 20
    openat(AT_FDCWD, "/db", O_RDONLY|O_DIRECTORY) = 6
    renameat(6, "wal/2", 6, "wal/3") = 0
    newfstatat(6, "wal", {st_mode=S_IFDIR|0755, st_size=4096, ...}, 0) = 0
    chdir("wal") = 0
    creat("../pid", 0644) = 7
    creat("archive/1", 0644) = 8
    sync() = 0"#;

fn saved(lines: &str) -> Scratch {
    let scratch = Scratch::under("/dev/shm");
    Script::of(lines).save(&scratch);
    scratch
}

/// The regular files under a root, each with its size.
fn files(scratch: &Scratch, root: &str) -> Vec<String> {
    let root = scratch.join(root);
    let found = walk(&root)
        .into_iter()
        .filter(|(path, it)| it.is_file() && !path.ends_with(".iotape-root"));
    found
        .map(|(path, it)| format!("{} {}", path.strip_prefix(&root).unwrap().display(), it.len()))
        .collect()
}

fn several_roots_give_one_table_or_a_line_each() {
    let scratch = saved(DATABASE);
    let lines = replay(&scratch, &["--root", "other"]).ok().stdout;
    let reports = Vec::from_iter(lines.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(Vec::from_iter(reports.iter().map(|it| &it["root"])), ["root", "other"]);
    assert!(reports.iter().all(|it| it["bytes_written"] == 70 && it["mismatches"] == 0));
    assert_eq!(files(&scratch, "root"), files(&scratch, "other"));

    let both = || scratch.iotape(["replay", "trace", "--root", "root", "--root", "other"]);
    let text = both().args(["--alert", "write count > 1"]).exits(1).stdout;
    let rows =
        Vec::from_iter(text.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    for row in ["recorded on root on other", "written 70 B 70 B 70 B", "Rules on other:"] {
        assert!(rows.iter().any(|found| found == row), "{text}");
    }
    both().args(["-o", "tape"]).refused("give one --root");
}

fn a_placed_directory_has_its_files_under_its_own_root() {
    let scratch = saved(DATABASE);
    let places = ["--place", "/db/wal=fast", "--place", "/db/wal/archive/=root"];
    // The second replay resets both roots.
    for _ in 0..2 {
        assert_eq!(clean(replay(&scratch, &places))["bytes_read"], 1000);
        assert_eq!(files(&scratch, "fast"), ["db/wal/1 350", "db/wal/3 20"]);
        assert_eq!(files(&scratch, "root"), ["db/heap 700", "db/pid 0", "db/wal/archive/1 0"]);
    }
    clean(replay(&scratch, &["--place", "/db/wal=fast", "--map", "/db=/new", "--copies", "2"]));
    assert!(files(&scratch, "fast").contains(&"copy-2/new/wal/3 20".into()));
    scratch.iotape(["check", "trace", "--root", "root"]).args(places).ok();
}

fn a_placed_directory_may_be_the_programs_own_making() {
    let scratch = saved(
        r#"mkdir("/w/db", 0755) = 0
        access("/w/db/wal", F_OK) = -1 ENOENT (No such file)
        mkdir("/w/db/wal", 0755) = 0
        creat("/w/db/wal/1", 0644) = 3
        creat("/w/db/heap", 0644) = 4"#,
    );
    clean(replay(&scratch, &["--place", "/w/db/wal=fast", "--repeat", "2"]));
    assert_eq!(
        [files(&scratch, "fast"), files(&scratch, "root")],
        [["w/db/wal/1 0"], ["w/db/heap 0"]]
    );
}

fn a_place_that_cannot_work_is_refused_before_anything_is_made() {
    let scratch = saved(DATABASE);
    scratch.write("mine/notes", "precious");
    for (flags, cause) in [
        (&["--place", "/db/wal"][..], "give a traced directory and a root"),
        (&["--place", "/db/wall=fast"], "matches nothing in the trace"),
        (&["--place", "/=fast"], "given with --root"),
        (&["--place", "/db/wal=fast", "--place", "/db/wal/=slow"], "placed twice"),
        (&["--place", "/db/wal=fast", "--only", "/db/heap"], "leaves that directory out"),
        (&["--place", "/db/wal=root/fast"], "lies within the root"),
        (&["--root", "./root"], "lies within the root"),
        (&["--place", "/db/wal=mine"], "iotape did not prepare it"),
        (&["--root", "mine"], "iotape did not prepare it"),
    ] {
        replay(&scratch, flags).refused(cause);
        assert!(!scratch.join("root").exists() && !scratch.join("fast").exists(), "{flags:?}");
    }
    assert_eq!(files(&scratch, "mine"), ["notes 8"]);
}

fn profile_leaves_the_systems_directories_where_they_are() {
    let scratch = Scratch::under("/dev/shm");
    let job = "read line < /etc/passwd; read line < /etc/passwd; echo 1234 > out";
    let shown = scratch
        .iotape(["profile", "--without=block", "--replay-on", ".", "--", "sh", "-c", job])
        .ok()
        .stdout;
    let (_, replayed) = shown.split_once("\nReplayed ").unwrap();
    assert!(replayed.contains("  write (1)") && replayed.contains(" ignored"), "{shown}");
    assert!(!replayed.contains("  read (") && !replayed.contains("  mmap ("), "{shown}");
}
