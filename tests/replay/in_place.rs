//! Without `--overwrite`, a replay in place alters only what it made and what is mapped.
//!
//! Each test records a job in its scratch directory, and then changes the directory so that the
//! same calls lead to the files in `kept`, by a way that no name in the trace shows.

use crate::script::{clean, fingerprint};
use iotape_testkit::{Case, Run, Scratch, case};
use std::fs;

pub fn cases() -> Vec<Case> {
    vec![
        case!(
            no_call_alters_a_file_behind_a_link_that_the_replay_made,
            Program("strace"),
            Program("cc")
        ),
        case!(a_plan_that_makes_no_link_is_guarded_too, Program("strace")),
        case!(what_the_replay_made_or_was_given_is_its_own, Program("strace"), Program("cc")),
    ]
}

/// A program that makes the calls that its arguments name, on the file `f` in a directory.
const JOB: &str = r#"
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>
#define ON(name) if (!strcmp(argv[at], name))
int main(int count, char **argv) {
    char f[4096];
    snprintf(f, sizeof f, "%s/f", argv[1]);
    for (int at = 2; argv[at]; at++) {
        int own = open("w/own", O_RDWR | O_CREAT, 0644);
        write(own, "12345678", 8);
        ON("symlink") mkdir("w/a", 0755), symlink("../real", "w/a/link"), rename("w/a", "w/sub/b");
        ON("create") close(open(f, O_WRONLY | O_CREAT, 0644));
        ON("read") read(open(f, O_RDWR), (char[8]){0}, 8);
        ON("creat") creat(f, 0644);
        ON("write") write(open(f, O_WRONLY), "x", 1);
        ON("sendfile") sendfile(open(f, O_WRONLY), own, &(off_t){0}, 4);
        ON("fallocate") fallocate(open(f, O_WRONLY), 0, 0, 8192);
        ON("mmap") mmap(0, 8, PROT_WRITE, MAP_SHARED, open(f, O_RDWR), 0);
        ON("truncate") truncate(f, 1);
        ON("ftruncate") ftruncate(open(f, O_WRONLY), 1);
        ON("chmod") chmod(f, 0600);
        ON("fchmod") fchmod(open(f, O_RDONLY), 0600);
        ON("utimes") utimensat(AT_FDCWD, f, 0, 0);
        ON("setxattr") setxattr(f, "user.a", "x", 1, 0);
        ON("link") link(f, "w/second");
        ON("rename") rename(f, "w/moved");
        ON("replace") rename("w/own", f);
        ON("exchange") renameat2(AT_FDCWD, "w/own", AT_FDCWD, f, RENAME_EXCHANGE);
        ON("unlink") unlink(f);
        ON("tmpfile") write(open(argv[1], O_TMPFILE | O_WRONLY, 0600), "x", 1);
        ON("reopen") {
            char again[32];
            sprintf(again, "/proc/self/fd/%d", open(f, O_RDONLY));
            open(again, O_WRONLY | O_TRUNC);
        }
        ON("aio") {
            aio_context_t context = 0;
            struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = open(f, O_WRONLY),
                                   .aio_buf = (long)f, .aio_nbytes = 1};
            syscall(SYS_io_setup, 1, &context);
            syscall(SYS_io_submit, context, 1, &(struct iocb *){&request});
            syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){0}, 0);
        }
    }
}
"#;

/// Each call that alters a file, and the verb for it.
const CALLS: [(&str, &str); 18] = [
    ("creat", "truncate"),
    ("write", "overwrite"),
    ("sendfile", "overwrite"),
    ("fallocate", "overwrite"),
    ("mmap", "overwrite"),
    ("aio", "overwrite"),
    ("truncate", "truncate"),
    ("ftruncate", "truncate"),
    ("reopen", "truncate"),
    ("chmod", "change"),
    ("fchmod", "change"),
    ("utimes", "change"),
    ("setxattr", "change"),
    ("link", "change"),
    ("exchange", "rename"),
    ("replace", "remove"),
    ("rename", "rename"),
    ("unlink", "remove"),
];

fn build_job(scratch: &Scratch) {
    scratch.write("job.c", JOB);
    scratch.run("cc").args(["-w", "-o", "job", "job.c"]).ok();
}

/// Records `job` in the directory `w` that `before` sets up, and then makes `w` anew with `after`.
fn record(scratch: &Scratch, before: &str, job: &str, after: &str) {
    let anew = "rm -rf w kept; mkdir w kept; echo precious > kept/f";
    scratch
        .shell(&format!("{anew}; {before}; strace -f -tttT -o trace {job}; {anew}; {after}"))
        .ok();
}

fn in_place(scratch: &Scratch) -> Run {
    let replay = ["replay", "trace", "--in-place", "--timing", "asap", "--json", "--cwd"];
    scratch.iotape(replay).arg(scratch.path()).arg("--only").arg(scratch.join("w"))
}

#[track_caller]
fn is_stopped(scratch: &Scratch, replay: Run, verb: &str) {
    let kept = scratch.join("kept").canonicalize().unwrap();
    let before = fingerprint(&kept);
    replay.refused(&format!("stopped before it could {verb} {}/f,", kept.display()));
    assert_eq!(fingerprint(&kept), before);
}

/// The link is moved with its directory, and the trace never shows that `w/alias` is `w/sub`.
fn no_call_alters_a_file_behind_a_link_that_the_replay_made() {
    let scratch = Scratch::new();
    build_job(&scratch);
    let before = "mkdir -p w/sub/real; ln -s sub w/alias; echo recorded > w/sub/real/f";
    let after = "mkdir w/sub; ln -s sub w/alias; ln -s ../../kept w/sub/real";
    for (call, verb) in CALLS {
        record(&scratch, before, &format!("./job w/alias/b/link symlink {call}"), after);
        is_stopped(&scratch, in_place(&scratch), verb);
    }
    record(&scratch, before, "./job w/alias/b/link symlink read create", after);
    clean(in_place(&scratch));
    record(&scratch, before, "./job w/alias/b/link symlink unlink", after);
    clean(in_place(&scratch).arg("--overwrite"));
    assert!(!scratch.join("kept/f").exists());
}

fn a_plan_that_makes_no_link_is_guarded_too() {
    let scratch = Scratch::new();
    // A copy of a directory has its links too.
    let after = "mkdir w/copy; ln -s ../../kept w/copy/log";
    record(&scratch, "mkdir -p w/db/log", "sh -c 'echo 1 > w/db/log/f'", after);
    let map = format!("{0}/w/db={0}/w/copy", scratch.path().display());
    is_stopped(&scratch, in_place(&scratch).args(["--map", &map]), "truncate");

    // A link that leads nowhere until a directory is made.
    let job = "sh -c 'mkdir w/new; echo 1 > w/log/f'";
    record(&scratch, "mkdir w/log", job, "ln -s new/../../kept w/log");
    is_stopped(&scratch, in_place(&scratch), "truncate");
}

fn what_the_replay_made_or_was_given_is_its_own() {
    let scratch = Scratch::new();
    build_job(&scratch);
    let calls = CALLS.map(|(call, _)| format!("create {call}")).join(" ");
    record(&scratch, ":", &format!("./job w {calls} tmpfile"), ":");
    clean(in_place(&scratch));

    let job = "sh -c 'echo 1 >> w/db/f; mv w/db/f w/f; echo 2 >> w/f; mv w/db/d w/d; echo 3 >> w/d/g; rm w/d/g; rmdir w/d'";
    let files =
        |directory| format!("mkdir -p {directory}/d; echo 0 | tee {directory}/f > {directory}/d/g");
    record(&scratch, &files("w/db"), job, &format!("{}; ln -s disk w/copy", files("w/disk")));
    let map = format!("{0}/w/db={0}/w/copy", scratch.path().display());
    clean(in_place(&scratch).args(["--map", &map]));
    assert_eq!(fs::metadata(scratch.join("w/f")).unwrap().len(), 6);
    assert!(!scratch.join("w/d").exists());

    // Processes that make, replace and remove the same names at once.
    let job = "sh -c 'for p in 1 2 3 4; do (for i in $(seq 200); do echo 1 >> w/f$i; echo 2 > w/f$i; done) & done; wait; rm w/f*'";
    record(&scratch, ":", job, ":");
    clean(in_place(&scratch));
}
