//! No false mismatch where the target differs from what was recorded: a call either ends as it did,
//! or is skipped with a reason, or the nearest thing is done with a warning.

use crate::script::{Script, clean, replay};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Guest, Scratch, case};
use serde_json::{Value, json};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_failure_whose_cause_a_replay_lacks_is_skipped_with_its_reason),
        case!(a_failure_that_the_files_explain_is_replayed),
        case!(a_flag_that_the_target_lacks_is_left_off_with_one_warning),
        case!(a_clone_is_a_clone_or_else_a_copy_with_a_warning, Bpf, Program("mkfs.xfs")),
        case!(a_guest_lacks_what_the_recording_had, Qemu),
        case!(inside_nfs_is_named_and_gets_the_nearest_thing, InGuest),
        case!(inside_aio_contexts_are_as_deep_as_the_trace_needs, InGuest),
        case!(inside_a_cgroup_v1_memory_limit_refuses_a_tree_in_memory, InGuest),
    ]
}

const OPEN: &str = r#"openat(AT_FDCWD, "/w/f", O_RDWR|O_CREAT|O_EXCL, 0644) = 3
    write(3, ""..., 8192) = 8192"#;

fn saved(lines: &str) -> Scratch {
    let scratch = Scratch::under("/dev/shm");
    Script::of(lines).save(&scratch);
    scratch
}

/// How many of a report's warnings have this text.
fn warnings(report: &Value, text: &str) -> usize {
    let all = report["warnings"].as_array().unwrap().iter();
    all.filter(|warning| warning.as_str().unwrap().contains(text)).count()
}

fn a_failure_whose_cause_a_replay_lacks_is_skipped_with_its_reason() {
    let scratch = saved(&format!(
        r#"{OPEN}
        mmap(NULL, 4096, PROT_READ|PROT_WRITE, MAP_SHARED_VALIDATE|MAP_SYNC, 3, 0) = -1 EOPNOTSUPP (x)
        fallocate(3, FALLOC_FL_PUNCH_HOLE|FALLOC_FL_KEEP_SIZE, 0, 10) = -1 EOPNOTSUPP (x)
        fsetxattr(3, "user.a", ""..., 4000, 0) = -1 ENOSPC (x)
        pread64(3, 0x7f0000000001, 4096, 0) = -1 EINVAL (x)
        mmap(0x1001, 4096, PROT_READ, MAP_SHARED|MAP_FIXED_NOREPLACE, 3, 0) = -1 EEXIST (x)
        openat(AT_FDCWD, "/w/f", O_RDONLY|O_DIRECT) = -1 EINVAL (x)
        utimensat(3, NULL, [{{tv_sec=0, tv_nsec=-5}}, {{tv_sec=0, tv_nsec=0}}], 0) = -1 EINVAL (x)
        fcntl(3, F_SETLKW, {{l_type=F_WRLCK, l_whence=SEEK_SET, l_start=0, l_len=1}}) = -1 EDEADLK (x)
        openat(AT_FDCWD, "/w/f", O_RDONLY) = -1 EMFILE (x)
        ftruncate(3, 100000) = -1 EFBIG (x)"#
    ));
    let report = clean(replay(&scratch, &["--timing=asap"]));
    assert_eq!(
        report["skipped"],
        json!({"depends-on-limits": 2, "depends-on-mounts": 3, "unsupported": 5})
    );
    assert_eq!(report["outside_changes"], 0);
}

fn a_failure_that_the_files_explain_is_replayed() {
    let scratch = saved(&format!(
        r#"{OPEN}
        readlink("/w/f", 0x1, 100) = -1 EINVAL (x)
        lseek(3, -9000, SEEK_END) = -1 EINVAL (x)
        mkdir("/w/d", 0755) = 0
        rename("/w/d", "/w/d/e") = -1 EINVAL (x)
        rmdir("/w") = -1 ENOTEMPTY (x)"#
    ));
    assert_eq!(clean(replay(&scratch, &["--timing=asap"]))["skipped"], json!({}));
}

/// tmpfs has none of these flags, nor has an older kernel.
fn a_flag_that_the_target_lacks_is_left_off_with_one_warning() {
    let scratch = saved(&format!(
        r#"{OPEN}
        pwritev2(3, [{{iov_base=""..., iov_len=65536}}], 1, 0, 0x80) = 65536
        preadv2(3, [{{iov_base=""..., iov_len=65536}}], 1, 0, 0x80) = 65536
        io_setup(8, [0x7f0000000000]) = 0
        io_submit(0x7f0000000000, 1, [{{aio_data=0x1, aio_rw_flags=0x80, aio_lio_opcode=IOCB_CMD_PREAD, aio_fildes=3, aio_buf=0x1000, aio_nbytes=100, aio_offset=0}}]) = 1
        io_getevents(0x7f0000000000, 1, 1, [{{data=0x1, obj=0x2000, res=100, res2=0}}], NULL) = 1"#
    ));
    let report = clean(replay(&scratch, &["--timing=asap"]));
    assert_eq!([&report["bytes_read"], &report["bytes_written"]], [65536 + 100, 8192 + 65536]);
    assert_eq!(warnings(&report, "RWF_DONTCACHE"), 1, "{report:#}");
}

fn a_clone_is_a_clone_or_else_a_copy_with_a_warning() {
    let (scratch, memory) = (Scratch::new(), Scratch::under("/dev/shm"));
    let mut device = LoopDevice::new(&scratch, "image", 300);
    let xfs = Scratch::under(device.mount(&["mkfs.xfs", "-q"]));
    let original = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(1..)).take(100_001));
    xfs.write("data/a", original);
    xfs.iotape(["record", "-o", "trace", "--", "cp", "--reflink=always", "data/a", "data/b"]).ok();
    for (root, copies) in [(xfs.join("root"), 0), (memory.join("root"), 1)] {
        let report =
            clean(xfs.iotape(["replay", "trace", "--only=data", "--json", "--root"]).arg(&root));
        assert_eq!(warnings(&report, "FICLONE"), copies, "{report:#}");
        let data = root.join(xfs.join("data").strip_prefix("/").unwrap());
        let [a, b] = ["a", "b"].map(|name| std::fs::read(data.join(name)).unwrap());
        assert!(a == b && b.len() == 100_001 && b.iter().any(|&byte| byte != 0));
    }
}

/// Later kernels of Debian have no memory controller in cgroup v1.
fn a_guest_lacks_what_the_recording_had() {
    Guest(&["--kernel", "6.1"]).run_cases("targets::inside_");
}

/// Serves the tmpfs `export` by NFS 4.2 on loopback, without nfs-utils, and mounts it on `nfs`.
const SERVE_NFS: &str = r#"modprobe -a nfsd nfsv4; busybox ip link set lo up; mkdir export nfs
    mount -t tmpfs -o size=16M export export; mount -t nfsd nfsd /proc/fs/nfsd
    cd /proc/fs/nfsd; echo '-3 +4' > versions; echo 10 | tee nfsv4leasetime > nfsv4gracetime
    echo 'tcp 2049' > portlist; echo 2 > threads
    cd - >/dev/null; rpc=/proc/net/rpc; forever=2147483647
    echo "nfsd 127.0.0.1 $forever me" > $rpc/auth.unix.ip/channel
    echo "me $PWD/export $forever $((0x2402)) 65534 65534 0" > $rpc/nfsd.export/channel
    printf '%s\n' "me 1 \\x00000000 $forever $PWD/export" > $rpc/nfsd.fh/channel
    busybox mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ nfs"#;

fn inside_nfs_is_named_and_gets_the_nearest_thing() {
    let scratch = saved(
        r#"openat(AT_FDCWD, "/d/lock", O_RDONLY) = 3
        flock(3, LOCK_EX) = 0
        openat(AT_FDCWD, "/d/lock", O_RDONLY) = 9
        flock(9, LOCK_EX|LOCK_NB) = -1 EAGAIN (x)
        close(3) = 0
        flock(9, LOCK_EX|LOCK_NB) = 0
        openat(AT_FDCWD, "/d/new", O_WRONLY|O_CREAT|O_EXCL, 0600) = 4
        renameat2(AT_FDCWD, "/d/new", AT_FDCWD, "/d/db", RENAME_NOREPLACE) = 0
        openat(AT_FDCWD, "/d/db", O_RDWR) = 5
        pwrite64(5, ""..., 100, 0) = 100
        openat(AT_FDCWD, "/d", O_RDWR|O_TMPFILE, 0600) = 6
        write(6, ""..., 4096) = 4096
        linkat(AT_FDCWD, "/proc/self/fd/6", AT_FDCWD, "/d/named", AT_SYMLINK_FOLLOW) = 0
        renameat2(AT_FDCWD, "/d/named", AT_FDCWD, "/d/db", RENAME_EXCHANGE) = 0
        mkdir("/d/t", 0700) = 0
        openat(AT_FDCWD, "/d/t/f", O_RDWR|O_CREAT|O_EXCL, 0600) = 7
        unlink("/d/t/f") = 0
        rmdir("/d/t") = 0
        write(7, ""..., 10) = 10"#,
    );
    scratch.shell(SERVE_NFS).ok();
    let local = scratch.iotape(["check", "trace", "--root", "local"]).ok().stderr;
    let said = scratch.iotape(["check", "trace", "--root", "nfs/r"]).ok().stderr;
    let run =
        || clean(scratch.iotape(["replay", "trace", "--root", "nfs/r", "--timing=asap", "--json"]));
    let report = run();
    for lack in ["RENAME_NOREPLACE", "O_TMPFILE", "read-only descriptor", "silly rename"] {
        assert!(said.contains(lack) && !local.contains(lack), "{lack} in {said}");
        assert_eq!(warnings(&report, lack), 1, "{lack} in {report:#}");
    }
    let sizes =
        ["db", "named"].map(|name| scratch.join("nfs/r/d").join(name).metadata().unwrap().len());
    assert_eq!(sizes, [4096, 100]);
    run();
    scratch.shell("umount nfs; echo 0 > /proc/fs/nfsd/threads; umount -l export").ok();
}

fn inside_aio_contexts_are_as_deep_as_the_trace_needs() {
    let scratch = saved("io_setup(30000, [0x7f0000000000]) = 0");
    assert_eq!(warnings(&clean(replay(&scratch, &["--copies=4"])), "AIO context"), 0);
    scratch.shell("echo 1 > /proc/sys/fs/aio-max-nr").ok();
    assert_eq!(warnings(&clean(replay(&scratch, &[])), "fs.aio-max-nr"), 1);
    scratch.shell("echo 65536 > /proc/sys/fs/aio-max-nr").ok();
}

fn inside_a_cgroup_v1_memory_limit_refuses_a_tree_in_memory() {
    let scratch = saved(
        r#"openat(AT_FDCWD, "/data/a", O_RDONLY) = 3
        read(3, ""..., 150000000) = 150000000"#,
    );
    scratch.shell("mkdir v1; mount -t cgroup -o memory none v1; mkdir v1/g; echo 64M > v1/g/memory.limit_in_bytes").ok();
    scratch
        .shell("echo $$ > v1/g/cgroup.procs; exec $IOTAPE prepare trace --root root")
        .refused("of memory is free");
    scratch.shell("rmdir v1/g; umount v1").ok();
}
