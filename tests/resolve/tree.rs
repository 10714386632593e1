//! What the resolver infers of the start, and of changes from outside.

use crate::resolved::Resolved;
use iotape_resolve::{Alteration, Content, Padding};
use iotape_testkit::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(an_open_that_may_have_made_its_file_did_unless_there_was_data),
        case!(what_was_learned_through_a_link_moves_to_its_target),
        case!(the_kernels_name_for_a_new_file_shows_a_link),
        case!(a_listing_is_padded_with_what_the_trace_never_names),
        case!(files_that_come_go_or_grow_unseen_are_changes_from_outside),
        case!(a_miss_under_an_unknown_directory_is_remembered),
        case!(a_lookup_that_overlaps_a_change_is_no_change_from_outside),
        case!(a_call_that_saw_a_change_before_that_returned_comes_after_it),
        case!(failed_calls_count_among_those_that_could_alter_a_file),
        case!(a_file_is_at_risk_by_every_way_that_a_replay_could_reach_it),
        case!(a_directory_that_is_emptied_name_by_name_needs_no_padding),
        case!(growth_is_the_most_held_at_once),
        case!(a_path_beyond_the_limits_leaves_no_tree),
    ]
}

const ENOENT: &str = "-1 ENOENT (No such file or directory)";

fn resolve(text: &str) -> Resolved {
    Resolved::text(&text.replace("ENOENT", ENOENT), Some("/"))
}

fn an_open_that_may_have_made_its_file_did_unless_there_was_data() {
    let resolved = resolve(
        r#"
        open("new", O_RDWR|O_CREAT, 0644) = 3
        read(3, "", 10) = 0
        open("old", O_RDWR|O_CREAT, 0644) = 4
        pread64(4, ""..., 10, 20) = 4
        open("lock", O_RDWR|O_CREAT|O_EXCL, 0644) = 5"#,
    );
    assert_eq!(resolved.listing(), ["/old 24"]);
    assert_eq!(resolved.tree.absent, ["/lock".into()]);
}

fn what_was_learned_through_a_link_moves_to_its_target() {
    let resolved = resolve(
        r#"
        open("/lib/a", O_RDONLY) = 3
        access("/lib/none", F_OK) = ENOENT
        stat("/usr/lib/b", {st_mode=S_IFREG|0644, st_size=7, ...}) = 0
        readlink("/lib", "usr/lib", 99) = 7
        read(3, ""..., 50) = 50"#,
    );
    assert_eq!(
        resolved.listing(),
        ["/lib -> usr/lib", "/usr/", "/usr/lib/", "/usr/lib/a 50", "/usr/lib/b 7"]
    );
    assert_eq!((resolved.tree.absent, resolved.outside), (vec!["/usr/lib/none".into()], vec![]));
}

fn the_kernels_name_for_a_new_file_shows_a_link() {
    let resolved = resolve(
        r#"
        open("/data/f", O_WRONLY|O_CREAT|O_EXCL, 0644) = 3</mnt/d/f>
        unlink("/mnt/d/f") = 0
        access("/data/f", F_OK) = ENOENT"#,
    );
    assert_eq!(resolved.listing(), ["/data -> /mnt/d", "/mnt/", "/mnt/d/"]);
    assert_eq!(resolved.outside, [""; 0]);
}

fn a_listing_is_padded_with_what_the_trace_never_names() {
    let resolved = resolve(
        r#"
        mkdir("d/new", 0755) = 0
        open("d", O_RDONLY|O_DIRECTORY) = 3
        getdents64(3, 0x1 /* 7 entries */, 32768) = 192
        getdents64(3, 0x1 /* 0 entries */, 32768) = 0
        unlink("d/old") = 0"#,
    );
    let padding = Padding { entries: 3, bytes: 96 };
    assert_eq!(resolved.item("/d").unwrap().content, Content::Directory(padding));
}

fn files_that_come_go_or_grow_unseen_are_changes_from_outside() {
    let resolved = resolve(
        r#"
        access("flag", F_OK) = ENOENT
        open("flag", O_RDONLY) = 3
        read(3, ""..., 100) = 40
        read(3, ""..., 100) = 2
        access("flag", F_OK) = ENOENT"#,
    );
    assert_eq!(resolved.outside, ["Made /flag", "Resized(42) /flag", "Removed /flag"]);
    let arrivals: Vec<&Content> = resolved.tree.arrivals.values().collect();
    assert!(matches!(arrivals[..], [Content::File(data)] if data.size == 40), "{arrivals:?}");
    assert_eq!(resolved.listing(), [""; 0]);
}

fn a_miss_under_an_unknown_directory_is_remembered() {
    let resolved = resolve(
        "access(\"a/b/c\", F_OK) = ENOENT\nmkdir(\"a/b\", 0755) = 0\naccess(\"x/y\", F_OK) = ENOENT\nunlink(\"x/y\") = 0",
    );
    assert_eq!(resolved.listing(), ["/a/", "/x/"]);
    assert_eq!(resolved.outside, ["Made /x/y"]);
}

const TWO: &str = "1 10.000001 fork() = 2 <0.000001>\n";

fn a_lookup_that_overlaps_a_change_is_no_change_from_outside() {
    let trace = r#"
        2 10.000010 access("d", F_OK <unfinished ...>
        1 10.000020 mkdir("d", 0755) = 0 <0.000001>
        2 10.000030 <... access resumed>) = ENOENT <0.000020>
        2 10.000040 access("d", F_OK) = 0 <0.000001>"#;
    let resolved = resolve(&format!("{TWO}{}", trace.trim()));
    assert_eq!((resolved.listing(), resolved.outside), (vec![], vec![]));
    assert_eq!(resolved.raced, 0);
}

fn a_call_that_saw_a_change_before_that_returned_comes_after_it() {
    let trace = r#"
        1 10.000010 mkdir("d", 0755 <unfinished ...>
        2 10.000020 mkdir("d", 0755) = -1 EEXIST (File exists) <0.000001>
        2 10.000025 creat("d/f", 0644) = 3 <0.000001>
        1 10.000030 <... mkdir resumed>) = 0 <0.000020>
        1 10.000040 unlink("d/f" <unfinished ...>
        2 10.000050 access("d/f", F_OK) = ENOENT <0.000001>
        1 10.000060 <... unlink resumed>) = 0 <0.000020>"#;
    let resolved = resolve(&format!("{TWO}{}", trace.trim()));
    assert_eq!((resolved.listing(), resolved.outside, resolved.raced), (vec![], vec![], 0));
}

fn failed_calls_count_among_those_that_could_alter_a_file() {
    let resolved = resolve(
        r#"
        unlink("gone") = ENOENT
        open("read", O_RDWR) = 3
        open("written", O_RDWR) = 4
        write(4, "x", 1) = 1
        open("/dev/null", O_WRONLY|O_TRUNC) = 5
        rename("from", "to") = 0"#,
    );
    let altered = [
        ("/from".into(), Alteration::Rename),
        ("/gone".into(), Alteration::Remove),
        ("/to".into(), Alteration::Remove),
        ("/written".into(), Alteration::Overwrite),
    ];
    assert_eq!(resolved.tree.altered, altered);
}

/// This is what `git rm -r` does. Were each refusal to look through the directory, it would take minutes.
fn a_directory_that_is_emptied_name_by_name_needs_no_padding() {
    let round = |file| format!("rmdir(\"d\") = -1 ENOTEMPTY (x)\nunlink(\"d/{file}\") = 0\n");
    let resolved = resolve(&(0..50_000).map(round).collect::<String>());
    assert_eq!(resolved.item("/d").unwrap().content, Content::Directory(Padding::default()));
    assert_eq!(resolved.tree.items.len(), 50_001);
}

fn growth_is_the_most_held_at_once() {
    let round = "creat(\"d/journal\", 0644) = 3\nwrite(3, \"\"..., 500) = 500\npwrite64(3, \"\"..., 500, 0) = 500\nclose(3) = 0\nunlink(\"d/journal\") = 0\n";
    assert_eq!(resolve(&round.repeat(3)).tree.growth, [("/d".into(), 500)]);
}

fn a_path_beyond_the_limits_leaves_no_tree() {
    let resolved = resolve(&"chdir(\"d\") = 0\n".repeat(3000));
    assert!(resolved.tree.beyond_limit.unwrap().contains("2,048 directories"));
}

fn a_file_is_at_risk_by_every_way_that_a_replay_could_reach_it() {
    let at_risk = |calls: &[&str]| {
        resolve(&calls.join("\n")).tree.altered.iter().any(|(path, _)| **path == *b"/v/f")
    };
    let (link, write) = (r#"symlink("/v/f", "a/l") = 0"#, r#"creat("b/l", 0644) = 4"#);
    for calls in [
        &[r#"open("current", O_WRONLY|O_TRUNC) = 3</v/f>"#][..],
        &[r#"open("x", O_RDONLY) = 3</v/f>"#, r#"open("/dev/fd/3", O_WRONLY|O_TRUNC) = 4"#],
        &[link, write],
        &[link, r#"rename("a/l", "no/x") = 0"#, r#"creat("a/l", 0644) = 4"#],
        &[link, r#"rename("a/l", "m") = ENOENT"#, r#"unlink("m/x") = ENOENT"#],
        &[r#"symlink("/v/f", "a/k") = 0"#, r#"symlink("/c/k", "a/l") = 0"#, write],
        &[r#"symlink("f", "a/k") = 0"#, r#"rename("a/k", "v/l") = ENOENT"#, write],
    ] {
        assert!(at_risk(calls), "{calls:?}");
    }
    assert!(!at_risk(&[link, r#"creat("a/other", 0644) = 4"#, r#"unlink("a/l") = 0"#]));
}
