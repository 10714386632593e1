//! Descriptors, threads and directories, in traces written for the purpose.

use crate::resolved::Resolved;
use iotape_model::BlindSpot;
use iotape_resolve::Content;
use iotape_testkit::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_fork_shares_positions_but_not_descriptors),
        case!(a_child_can_run_before_its_clone_returns),
        case!(a_number_can_be_given_out_before_its_close_returns),
        case!(exec_closes_only_what_is_marked),
        case!(appends_go_to_the_end_and_a_deleted_file_keeps_its_path),
        case!(a_descriptor_follows_its_directory_through_a_rename),
        case!(the_starting_directory_is_inferred_or_stood_in_for),
        case!(descriptors_from_before_an_attach_take_their_names_from_the_trace),
        case!(proc_self_fd_leads_to_the_open_file),
        case!(disks_are_known_under_each_of_their_names),
        case!(only_mapped_data_is_a_blind_spot),
    ]
}

fn transfers(text: &str) -> Vec<String> {
    let resolved = Resolved::text(text, Some("/w"));
    assert_eq!(resolved.outside, [""; 0]);
    resolved.transfers
}

fn disks_are_known_under_each_of_their_names() {
    let disks = ["sdb1", "mapper/vg-lv", "disk/by-id/x", "md/data", "bcache0", "zvol/tank/v"];
    let direct = ("vg0/lv", "|O_DIRECT", true);
    let others = ["mapper/control", "dri/card0", "null"].map(|name| (name, "", false));
    for (name, flags, is_disk) in
        disks.map(|name| (name, "", true)).into_iter().chain([direct]).chain(others)
    {
        let trace = format!(
            r#"1 open("/dev/{name}", O_RDWR{flags}) = 3
            1 pwrite64(3, ""..., 4096, 8192) = 4096"#
        );
        let resolved = Resolved::text(&trace, Some("/"));
        let content = resolved.item(&format!("/dev/{name}")).map(|item| &item.content);
        assert_eq!(matches!(content, Some(Content::File(data)) if data.device), is_disk, "{name}");
    }
}

fn a_fork_shares_positions_but_not_descriptors() {
    let trace = r#"
        1 open("a", O_WRONLY|O_CREAT|O_TRUNC, 0644) = 3
        1 dup(3) = 4
        1 fork() = 2
        2 write(4, ""..., 5) = 5
        2 close(3) = 0
        2 chdir("sub") = 0
        2 open("b", O_RDONLY) = 3
        1 write(3, ""..., 7) = 7
        2 read(3, ""..., 9) = 9
        1 open("b", O_RDONLY) = 5
        1 pread64(5, ""..., 2, 40) = 2"#;
    assert_eq!(
        transfers(trace),
        ["write /w/a 0+5", "write /w/a 5+7", "read /w/sub/b 0+9", "read /w/b 40+2"]
    );
}

fn a_child_can_run_before_its_clone_returns() {
    let trace = r#"
        1 open("a", O_RDONLY) = 3
        1 fork() = 2
        2 open("b", O_RDONLY) = 4
        1 open("c", O_RDONLY) = 4
        2 vfork( <unfinished ...>
        3 read(4, ""..., 1) = 1
        3 close(4) = 0
        3 exit_group(0) = ?
        3 +++ exited with 0 +++
        2 <... vfork resumed>) = 3
        2 read(4, ""..., 2) = 2"#;
    assert_eq!(transfers(trace), ["read /w/b 0+1", "read /w/b 1+2"]);
}

fn a_number_can_be_given_out_before_its_close_returns() {
    let trace = r#"
        1 10.000001 open("old", O_RDONLY) = 3 <0.000001>
        1 10.000010 clone(child_stack=0x1, flags=CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_THREAD) = 2 <0.000001>
        1 10.000020 close(3 <unfinished ...>
        2 10.000030 open("new", O_RDONLY) = 3 <0.000001>
        1 10.000040 <... close resumed>) = 0 <0.000020>
        2 10.000050 read(3, ""..., 4) = 4 <0.000001>"#;
    assert_eq!(transfers(trace), ["read /w/new 0+4"]);
}

fn exec_closes_only_what_is_marked() {
    let trace = r#"
        open("a", O_RDONLY|O_CLOEXEC) = 3
        dup2(3, 7) = 7
        execve("/bin/x", ["x"], 0x1 /* 0 vars */) = 0
        read(3, ""..., 1) = 1
        read(7, ""..., 2) = 2"#;
    assert_eq!(transfers(trace), ["read descriptor 3 ?+1", "read /w/a 0+2"]);
}

fn appends_go_to_the_end_and_a_deleted_file_keeps_its_path() {
    let trace = r#"
        open("log", O_WRONLY|O_APPEND) = 3
        write(3, ""..., 5) = 5
        fstat(3, {st_mode=S_IFREG|0644, st_size=105, ...}) = 0
        unlink("log") = 0
        pwrite64(3, ""..., 2, 0) = 2"#;
    assert_eq!(transfers(trace), ["write /w/log ?+5", "write /w/log 105+2"]);
}

fn a_descriptor_follows_its_directory_through_a_rename() {
    let trace = r#"
        open("old", O_RDONLY|O_DIRECTORY) = 3
        rename("old", "new") = 0
        symlink("new", "link") = 0
        openat(3, "f", O_RDONLY) = 4
        read(4, ""..., 8) = 8
        open("link/../link/f", O_RDONLY) = 5
        read(5, ""..., 3) = 3"#;
    assert_eq!(transfers(trace), ["read /w/new/f 0+8", "read /w/new/f 0+3"]);
    assert_eq!(Resolved::text(trace, Some("/w")).listing(), ["/w/", "/w/old/", "/w/old/f 8"]);
}

fn the_starting_directory_is_inferred_or_stood_in_for() {
    let start = "creat(\"d/a\", 0644) = 3\nwrite(3, \"x\", 1) = 1\n";
    for clue in [
        "getcwd(\"/srv\", 99) = 5",
        "chdir(\"d\") = 0\ngetcwd(\"/srv/d\", 99) = 7",
        "openat(AT_FDCWD</srv>, \"b\", O_RDONLY) = -1 ENOENT (No such file or directory)",
        "open(\"d/b\", O_RDONLY) = 4</srv/d/b>",
        "unlink(\"/srv/d/a\") = 0",
    ] {
        let resolved = Resolved::text(&format!("{start}{clue}"), None);
        assert_eq!(resolved.transfers, ["write /srv/d/a 0+1"], "{clue}");
        assert_eq!(resolved.health.damage.warnings, [""; 0]);
    }
    let resolved = Resolved::text(start, None);
    assert_eq!(resolved.transfers, ["write /unknown-cwd/d/a 0+1"]);
    assert!(resolved.health.damage.warnings[0].contains("--cwd"));
    assert_eq!(Resolved::text("unlink(\"/a\") = 0", None).health.damage.warnings, [""; 0]);
}

fn descriptors_from_before_an_attach_take_their_names_from_the_trace() {
    let trace = r#"
        7 write(1</var/log>, ""..., 5) = 5
        8 lseek(4</data>, 100, SEEK_SET) = 100
        7 read(4</data>, ""..., 6) = 6
        8 read(5<pipe:[77]>, ""..., 1) = 1"#;
    assert_eq!(transfers(trace), ["write /var/log ?+5", "read /data 100+6", "read pipe ?+1"]);
}

fn proc_self_fd_leads_to_the_open_file() {
    let trace = r#"
        open(".", O_RDWR|O_TMPFILE, 0600) = 3
        write(3, ""..., 5) = 5
        linkat(AT_FDCWD, "/proc/self/fd/3", AT_FDCWD, "kept", AT_SYMLINK_FOLLOW) = 0
        open("/dev/fd/3", O_RDONLY) = 4
        read(4, ""..., 9) = 5"#;
    assert_eq!(transfers(trace), ["write /w/(unnamed) 0+5", "read /w/kept 0+5"]);
}

fn only_mapped_data_is_a_blind_spot() {
    let spots = |path: &str| {
        let trace = format!(
            "open(\"{path}\", O_RDONLY) = 3\nmmap(NULL, 99, PROT_READ, MAP_PRIVATE, 3, 0) = 0x7000"
        );
        Resolved::text(&trace, Some("/w")).health.blind_spots
    };
    assert_eq!(spots("index"), [BlindSpot::Mapping]);
    for path in
        ["/etc/ld.so.cache", "/opt/libx.so.1", "/usr/lib/locale/C.utf8/LC_TIME", "/dev/zero"]
    {
        assert_eq!(spots(path), [], "{path}");
    }
}
