//! `convert --anonymize`.

use crate::figures::{moved, sample, stats};
use iotape_testkit::unpack::{page_data, tape_content};
use iotape_testkit::{Case, Scratch, case, corpus};
use std::os::unix::fs::PermissionsExt;

pub fn cases() -> Vec<Case> {
    vec![
        case!(no_name_of_a_recording_is_left_and_it_replays_the_same, Program("setfattr")),
        case!(real_traces_replay_the_same),
        case!(a_key_keeps_pseudonyms_and_lets_its_owner_look_them_up),
        case!(blind_spots_stay_as_the_real_names_showed_them),
        case!(conversions_that_start_together_share_one_new_key),
        case!(a_chosen_name_is_kept_without_its_directories),
    ]
}

fn assert_replays_the_same(scratch: &Scratch, original: &[&str]) {
    scratch.iotape(["convert", "--anonymize", "-o", "shared.iot"]).args(original).ok();
    let replay = |trace: &[&str], root| {
        let report = scratch
            .iotape(["replay", "--timing", "asap", "--json", "--root", root])
            .args(trace)
            .ok()
            .json();
        ["calls", "replayed", "skipped", "mismatches", "bytes_read", "bytes_written"]
            .map(|key| report[key].clone())
    };
    assert_eq!(replay(&["shared.iot"], "second"), replay(original, "first"), "{original:?}");
}

fn no_name_of_a_recording_is_left_and_it_replays_the_same() {
    let (scratch, memory) = (Scratch::new(), Scratch::under("/dev/shm"));
    scratch
        .shell("cp /bin/dd secretprogram; mkdir secretdirectory; seq 9999 > secretdirectory/secretinput")
        .ok();
    let script = "cd secretdirectory; ../secretprogram if=secretinput of=secretfile status=none
        ln -s ../secretdirectory/secretfile secretlink; readlink secretlink; cat secretlink > $SHARED/secretmemory
        setfattr -n user.secretattribute -v secretvalue secretfile; mv secretfile secretnew; ls -l . /proc/self/cwd/secretnew
        cat /proc/self/status > /dev/null # secretargument";
    scratch
        .iotape(["record", "-o", "own.iot", "--", "sh", "-c", script])
        .env("SHARED", memory.path())
        .ok();
    assert_replays_the_same(&scratch, &["own.iot"]);
    ["own.iot", "shared.iot"]
        .into_iter()
        .for_each(|tape| _ = scratch.iotape(["report", tape]).ok());

    let read = |name| std::fs::read(scratch.join(name)).unwrap();
    let (own, shared) = (tape_content(&read("own.iot")), tape_content(&read("shared.iot")));
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let host_entry = format!("host{}{}", host.trim().len() as u8 as char, host.trim());
    for name in ["secret", "iotape-test-", "libc.so", "setfattr", &host_entry] {
        assert!(own.contains(name) && !shared.contains(name), "{name}");
    }
    assert!(page_data(&read("own.html")).contains("secret"));
    assert!(!page_data(&read("shared.html")).contains("secret"));
    assert!(["/dev/null", "/proc/self/status", "user."].iter().all(|kept| shared.contains(kept)));
    assert_eq!(scratch.join("shared.iot").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

fn blind_spots_stay_as_the_real_names_showed_them() {
    let scratch = Scratch::new();
    for (path, spots) in [("/usr/lib/locale/locale-archive", 0), ("/srv/data.db", 1)] {
        let trace = format!(
            "7 1.0 openat(AT_FDCWD, \"{path}\", O_RDONLY) = 3 <0.1>\n\
             7 2.0 mmap(NULL, 4096, PROT_READ, MAP_SHARED, 3, 0) = 0x7f0000000000 <0.1>\n"
        );
        scratch.write("own.strace", trace);
        scratch.iotape(["convert", "--anonymize", "own.strace", "-o", "shared.iot"]).ok();
        let [own, shared] = ["own.strace", "shared.iot"].map(|trace| {
            scratch.iotape(["stats", "--json", trace]).ok().json()["blind_spots"].take()
        });
        assert_eq!(own.as_array().unwrap().len(), spots);
        assert_eq!(shared, own);
    }
}

fn real_traces_replay_the_same() {
    for (case, file) in [
        ("shell-a", "trace.strace"),
        ("edge-names-y", "trace.strace"),
        ("git", "trace.strace.zst"),
        ("make", "trace.strace.zst"),
    ] {
        let trace = corpus::path("strace").join(case).join(file);
        assert_replays_the_same(
            &Scratch::new(),
            &[trace.to_str().unwrap(), "--cwd", &format!("/srv/demo/{case}")],
        );
    }
}

fn a_key_keeps_pseudonyms_and_lets_its_owner_look_them_up() {
    let scratch = Scratch::new();
    let tape = sample(&scratch);
    let files = |flags: &[&str]| {
        scratch
            .iotape(["convert", "-", "--anonymize", "-o", "shared.iot"])
            .args(flags)
            .stdin(scratch.join(tape))
            .ok();
        moved(&stats(&scratch, &["shared.iot"])["files"])
    };
    let keyed = files(&["--key", "team.key"]);
    assert_eq!(keyed, files(&["--key", "team.key"]));
    assert_ne!(keyed, files(&["--key", "other.key"]));
    assert_ne!(files(&[]), files(&[]));

    let table = std::fs::read_to_string(scratch.join("team.key.names")).unwrap();
    let look_up = |path: String| {
        let lines = table.lines().map(|line| line.split_once('\t').unwrap());
        lines.fold(path, |path, (pseudonym, name)| path.replace(pseudonym, name))
    };
    let restored = keyed.into_iter().map(|(path, bytes)| (look_up(path), bytes)).collect();
    assert_eq!(moved(&stats(&scratch, &[tape])["files"]), restored);
    scratch
        .iotape([
            "convert",
            tape,
            "--anonymize",
            "--key",
            "team.key",
            "--to",
            "iot",
            "-o",
            "team.key",
        ])
        .refused("also the input");
}

fn conversions_that_start_together_share_one_new_key() {
    let scratch = Scratch::new();
    let script = r#"for n in $(seq 8); do $IOTAPE convert $TAPE --anonymize --key team.key -o $n.iot & jobs+=($!); done
        for job in "${jobs[@]}"; do wait $job; done; for n in $(seq 8); do cmp 1.iot $n.iot; done"#;
    let said = scratch.shell(script).env("TAPE", sample(&scratch)).ok().stderr;
    assert_eq!(said.matches("made a new key").count(), 1, "{said}");
    assert_eq!(scratch.join("team.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

fn a_chosen_name_is_kept_without_its_directories() {
    let scratch = Scratch::new();
    scratch
        .iotape([
            "convert",
            sample(&scratch),
            "--anonymize",
            "--keep",
            "*/out.dat",
            "-o",
            "shared.iot",
        ])
        .ok();
    let files = moved(&stats(&scratch, &["shared.iot"])["files"]);
    assert!(files.keys().any(|path| path.ends_with("/out.dat") && !path.contains("demo")));
    assert_eq!(files.keys().filter(|path| path.ends_with(".dat")).count(), 1, "{files:?}");
}
