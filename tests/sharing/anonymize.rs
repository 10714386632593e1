//! `convert --anonymize`.

use crate::figures::{moved, sample, stats};
use base64::prelude::*;
use iotape_testkit::{Case, Scratch, case, corpus};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

pub fn cases() -> Vec<Case> {
    vec![
        case!(no_name_of_a_recording_is_left_and_it_replays_the_same, Program("setfattr")),
        case!(real_traces_replay_the_same, Corpus),
        case!(a_key_keeps_pseudonyms_and_lets_its_owner_look_them_up),
        case!(blind_spots_stay_as_the_real_names_showed_them),
        case!(conversions_that_start_together_share_one_new_key),
        case!(chosen_paths_and_the_kernels_are_kept),
    ]
}

/// All that a tape's frames hold, found as `docs/tape.md` says.
fn decompressed(tape: &[u8]) -> String {
    let (mut rest, mut plain) = (&tape[12..], Vec::new());
    while let Some((head, body)) = rest.split_at_checked(52) {
        let stored;
        (stored, rest) =
            body.split_at(u32::from_le_bytes(head[8..12].try_into().unwrap()) as usize);
        plain.extend(zstd::decode_all(stored).unwrap());
    }
    String::from_utf8_lossy(&plain).into()
}

/// What a report holds of its trace.
fn page_data(page: &[u8]) -> String {
    let page = String::from_utf8_lossy(page);
    let (_, data) = page.split_once(r#"<script id="data" type="text/plain">"#).unwrap();
    let packed = BASE64_STANDARD.decode(data.split('<').next().unwrap()).unwrap();
    let mut plain = Vec::new();
    flate2::read::ZlibDecoder::new(&packed[..]).read_to_end(&mut plain).unwrap();
    String::from_utf8_lossy(&plain).into()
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
        .shell("cp /bin/dd secretprogram; mkdir secretfolder; seq 9999 > secretfolder/secretinput")
        .ok();
    let script = "cd secretfolder; ../secretprogram if=secretinput of=secretfile status=none
        ln -s ../secretfolder/secretfile secretlink; readlink secretlink; cat secretlink > $SHARED/secretmemory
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
    let (own, shared) = (decompressed(&read("own.iot")), decompressed(&read("shared.iot")));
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
        let trace = corpus::path("traces/strace").join(case).join(file);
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

fn chosen_paths_and_the_kernels_are_kept() {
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
    assert!(files.contains_key("/srv/demo/det/out.dat"));
    assert_eq!(files.keys().filter(|path| path.ends_with(".dat")).count(), 1, "{files:?}");
}
