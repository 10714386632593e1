//! `iotape prepare`.

use crate::resolved::unindent;
use iotape_testkit::{Case, Run, Scratch, case};
use std::fs;
use std::os::unix::fs::MetadataExt;

pub fn cases() -> Vec<Case> {
    vec![
        case!(files_get_incompressible_data_and_directories_their_listed_size),
        case!(no_device_node_or_set_id_file_is_made),
        case!(only_a_directory_that_iotape_prepared_is_reset),
        case!(a_reset_follows_no_link_and_needs_few_descriptors),
        case!(a_reset_crosses_no_mount, Root, Program("unshare")),
        case!(links_and_maps_lead_nowhere_outside_the_root),
        case!(what_does_not_fit_is_refused_before_anything_is_made),
        case!(the_space_of_a_former_tree_counts_as_free, Root, Program("unshare")),
        case!(rules_move_and_leave_out_files_behind_a_link_of_unknown_target),
        case!(the_cache_holds_what_is_asked_for, Program("fincore")),
    ]
}

const FILE: &str = r#"stat("/d/f", {st_mode=S_IFREG|0640, st_size=300000, ...}) = 0"#;

fn prepare(scratch: &Scratch, trace: &str) -> Run {
    scratch.write("trace", unindent(trace));
    scratch.iotape(["prepare", "trace", "--root", "root", "--cwd", "/"])
}

fn files_get_incompressible_data_and_directories_their_listed_size() {
    let scratch = Scratch::new();
    let listing =
        "open(\"/d\", O_RDONLY|O_DIRECTORY) = 3\ngetdents64(3, 0x1 /* 13 entries */, 32768) = 408";
    prepare(&scratch, &format!("{FILE}\n{listing}")).ok();
    let (data, found) = (
        fs::read(scratch.join("root/d/f")).unwrap(),
        fs::metadata(scratch.join("root/d/f")).unwrap(),
    );
    assert_eq!((data.len(), found.mode() & 0o7777), (300_000, 0o640));
    assert!(zstd::encode_all(&data[..], 3).unwrap().len() >= data.len());
    let names =
        fs::read_dir(scratch.join("root/d")).unwrap().map(|entry| entry.unwrap().file_name());
    let lengths: Vec<usize> = names.map(|name| (name.len() + 20).next_multiple_of(8)).collect();
    assert_eq!((lengths.len() + 2, lengths.iter().sum::<usize>() + 48), (13, 408));
}

fn no_device_node_or_set_id_file_is_made() {
    let scratch = Scratch::new();
    let trace = r#"
        stat("/bin/su", {st_mode=S_IFREG|S_ISUID|S_ISGID|0755, st_size=9, ...}) = 0
        stat("/tty", {st_mode=S_IFCHR|0666, st_rdev=makedev(0x1, 0x3), ...}) = 0
        open("/dev/sdzz", O_RDONLY) = 3
        pread64(3, ""..., 4096, 1073741824) = 4096"#;
    prepare(&scratch, trace).ok();
    assert_eq!(scratch.shell("find root -perm /6000 -o -type b -o -type c").ok().stdout, "");
    let disk = fs::metadata(scratch.join("root/dev/sdzz")).unwrap();
    assert!(disk.is_file() && disk.len() == (1 << 30) + 4096 && disk.blocks() < 1000);
}

fn only_a_directory_that_iotape_prepared_is_reset() {
    let scratch = Scratch::new();
    prepare(&scratch, FILE).ok();
    prepare(&scratch, "access(\"/other\", F_OK) = 0").ok();
    assert!(!scratch.join("root/d").exists() && scratch.join("root/other").exists());
    scratch.shell("mv root first; mkdir root; cp first/.iotape-root root").ok();
    let precious = scratch.write("root/precious", "x");
    prepare(&scratch, FILE).refused("did not prepare it");
    fs::remove_file(scratch.join("root/.iotape-root")).unwrap();
    prepare(&scratch, FILE).refused("did not prepare it");
    assert!(precious.exists());
}

fn a_reset_follows_no_link_and_needs_few_descriptors() {
    let scratch = Scratch::new();
    let precious = scratch.write("outside/precious", "x");
    let link = format!("readlink(\"/d/link\", {:?}, 999) = 1", scratch.join("outside"));
    prepare(&scratch, &format!("access(\"{}f\", F_OK) = 0\n{link}", "d/".repeat(300))).ok();
    assert!(scratch.join("root/d/link/precious").exists());
    scratch.write("trace", FILE);
    scratch.shell("ulimit -n 24; $IOTAPE prepare trace --root root --cwd /").ok();
    assert!(precious.exists() && !scratch.join("root/d/link").exists());
}

fn a_reset_crosses_no_mount() {
    let scratch = Scratch::new();
    let precious = scratch.write("outside/precious", "x");
    prepare(&scratch, FILE).ok();
    let script =
        "unshare -m sh -c 'mount --bind outside root/d && $IOTAPE prepare trace --root root'";
    scratch.shell(script).refused("is mounted on d");
    assert!(precious.exists());
}

fn links_and_maps_lead_nowhere_outside_the_root() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("outside")).unwrap();
    let outside = scratch.join("outside").display().to_string();
    let trace = format!(
        r#"readlink("/abs", "{outside}", 999) = 1
        readlink("/up", "../outside", 999) = 1
        access("/abs/a", F_OK) = 0
        access("/up/b", F_OK) = 0
        access("../../outside/c", F_OK) = 0
        access("/m/d", F_OK) = 0
        access("/n/e", F_OK) = 0
        access("/.iotape-root/x", F_OK) = 0"#
    );
    prepare(&scratch, &trace).args(["--map", "/m=/abs", "--map", "/n=/../outside"]).ok();
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
    for path in
        [&format!("{outside}/a"), &format!("{outside}/d"), "/outside/b", "/outside/c", "/outside/e"]
    {
        assert!(scratch.join(format!("root{path}")).is_file(), "{path}");
    }
    prepare(&scratch, FILE).ok();
}

fn what_does_not_fit_is_refused_before_anything_is_made() {
    let scratch = Scratch::new();
    prepare(&scratch, &FILE.replace("300000", "60000000000000")).refused("no space");
    prepare(&scratch, &FILE.replace("300000", "9000000000000000000")).refused("beyond the limit");
    prepare(&scratch, "creat(\"f\", 0644) = 3\nfallocate(3, 0, 0, 60000000000000) = 0")
        .refused("no space");
    assert!(!scratch.join("root").exists());
}

fn rules_move_and_leave_out_files_behind_a_link_of_unknown_target() {
    let scratch = Scratch::new();
    let link = r#"lstat("/d", {st_mode=S_IFLNK|0777, st_size=4, ...}) = 0"#;
    let trace =
        format!("{FILE}\n{link}\naccess(\"/d/skip\", F_OK) = 0\naccess(\"/usr\", F_OK) = 0");
    scratch.write("ignore", "*/skip\n");
    prepare(&scratch, &trace)
        .args(["--only", "/d", "--ignore", "ignore", "--map", "/d=/new/d"])
        .ok();
    assert!(scratch.join("root/new/d").is_symlink() && scratch.join("root/new/d/f").is_file());
    assert!(!scratch.join("root/new/d/skip").exists() && !scratch.join("root/usr").exists());
}

fn the_cache_holds_what_is_asked_for() {
    // The usual temporary directory may be in memory.
    let scratch = Scratch::under(env!("CARGO_TARGET_TMPDIR"));
    let trace = r#"
        1.0 open("/fast", O_RDONLY) = 3 <0.000010>
        1.1 read(3, ""..., 99999) = 65536 <0.000020>
        1.2 open("/slow", O_RDONLY) = 4 <0.000010>
        1.3 read(4, ""..., 99999) = 65536 <0.004000>"#;
    for (cache, pages) in
        [("cold", ["0", "0"]), ("warm", ["65536", "65536"]), ("recorded", ["65536", "0"])]
    {
        prepare(&scratch, trace).args(["--cache", cache]).ok();
        let resident = scratch.shell("fincore -bn -o RES root/fast root/slow").ok().stdout;
        assert_eq!(resident.split_whitespace().collect::<Vec<_>>(), pages, "{cache}");
    }
}

fn the_space_of_a_former_tree_counts_as_free() {
    let scratch = Scratch::new();
    scratch.write("fits", FILE);
    scratch.write("large", FILE.replace("300000", "600000"));
    scratch.write("script", "mount -t tmpfs -o size=500k none root; for t in fits fits large; do $IOTAPE prepare $t --root root; done; ls root/d");
    let finished = scratch.shell("mkdir root; unshare -m sh script").ok();
    assert_eq!(finished.stdout.matches("prepared").count(), 2, "{finished:?}");
    assert!(
        finished.stderr.contains("no space") && finished.stdout.ends_with("f\n"),
        "{finished:?}"
    );
}
