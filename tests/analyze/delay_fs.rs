//! The delaying file system is a witness for other tests, so it has tests of its own.

use iotape_testkit::delay_fs::{Cache, DelayFs, Delays};
use iotape_testkit::{Case, Scratch, case};
use std::io::Write;
use std::time::{Duration, Instant};

pub fn cases() -> Vec<Case> {
    vec![
        case!(real_programs_run_on_it, Root, File("/dev/fuse"), Program("git"), Program("sqlite3")),
        case!(every_tenth_write_takes_at_least_its_delay, Root, File("/dev/fuse")),
    ]
}

pub fn mount(scratch: &Scratch, cache: Cache, delays: Delays) -> DelayFs {
    DelayFs::mount(&scratch.join("backing"), &scratch.join("slow"), cache, delays)
}

fn real_programs_run_on_it() {
    let scratch = Scratch::new();
    let _slow = mount(&scratch, Cache::Reads, Delays::default());
    let script = r#"
        cd slow
        mkdir -p a/b && seq 50000 > a/b/f && ln a/b/f a/hard && ln -s b/f a/soft
        (cd a && seq 500 | xargs touch)
        tar cf a.tar a && mkdir copy && tar xf a.tar -C copy && diff -r a copy/a
        mv a z && rm z/b/f && cmp z/hard copy/a/soft
        exec 3<z/hard && rm -r z && test "$(wc -l <&3)" = 50000
        git init -q copy && git -C copy add . && git -C copy -c user.name=a -c user.email=a@b commit -qm a
        git -C copy gc -q && git -C copy fsck && test -z "$(git -C copy status --porcelain)"
        sqlite3 db 'pragma journal_mode=wal; create table t(x); insert into t values (7)'
        test "$(sqlite3 db 'select x from t')" = 7
        fallocate -l 1M big && test "$(stat -c %s ../backing/big)" = 1048576
    "#;
    scratch.shell(&script.replace(" && ", "; ")).ok();
}

fn every_tenth_write_takes_at_least_its_delay() {
    let scratch = Scratch::new();
    let delay = Duration::from_millis(20);
    let delays = Delays { every_nth_write: Some((10, delay)), ..Delays::default() };
    let slow = mount(&scratch, Cache::None, delays);
    let mut file = std::fs::File::create(slow.path().join("f")).unwrap();
    for nth in 1..=30 {
        let start = Instant::now();
        file.write_all(b"0123456789").unwrap();
        assert!(nth % 10 != 0 || start.elapsed() >= delay, "write {nth}");
    }
    assert_eq!(std::fs::read(scratch.join("backing/f")).unwrap().len(), 300);
}
