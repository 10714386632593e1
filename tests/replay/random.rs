//! Random calls on shared names and descriptors, with the kernel as the witness. Each is really
//! made, one after another, and is given to a random thread in the trace.

use crate::script::{clean, number, replay};
use iotape_model::Errno;
use iotape_testkit::{Case, Scratch, case};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use std::os::fd::OwnedFd;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_calls_of_one_thread_replay_whole_and_in_part),
        case!(the_calls_of_four_threads_replay_whole_and_in_part),
        case!(calls_that_race_replay_in_an_order_that_explains_them),
    ]
}

const CALLS: u64 = 400;

fn the_calls_of_one_thread_replay_whole_and_in_part() {
    (0..30).for_each(|seed| check(seed, 1, false));
}

fn the_calls_of_four_threads_replay_whole_and_in_part() {
    (30..60).for_each(|seed| check(seed, 4, false));
}

fn calls_that_race_replay_in_an_order_that_explains_them() {
    (60..90).for_each(|seed| check(seed, 4, true));
}

/// A call in the trace. Times are in microseconds, and call N took effect at N milliseconds.
struct Line {
    tid: u32,
    text: String,
    start: u64,
    finish: u64,
}

fn check(seed: u64, threads: u32, races: bool) {
    let (scratch, mut random) = (Scratch::under("/dev/shm"), fastrand::Rng::with_seed(seed));
    for name in ["w/f", "w/d/g", "w/d/e/f", "w/e/g"] {
        if name == "w/f" || random.bool() {
            scratch.write(name, vec![0; random.usize(..300)]);
        }
    }
    let top = fs::open(scratch.join("w"), OFlags::DIRECTORY, Mode::empty()).unwrap();
    let mut kernel = Kernel { top, files: Default::default(), mixes_kinds: seed % 2 == 1 };
    let clone =
        |child| format!("clone(flags=CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_THREAD) = {child}");
    let line = |tid, text, start| Line { tid, text, start, finish: start + 1 };
    let mut lines = vec![line(1, "getpid() = 1".into(), 0)];
    lines.extend((2..=threads).map(|child| line(1, clone(child), 10 * u64::from(child))));
    let mut tid = 1;
    for call in 1..=CALLS {
        // Runs of one thread's calls leave the others time to be inside one.
        tid = if random.bool() { tid } else { random.u32(1..=threads) };
        let own_descriptor = races.then_some(tid as usize - 1);
        lines.push(line(tid, kernel.any_call(&mut random, own_descriptor), call * 1000));
    }
    if races {
        overlap(&mut lines[threads as usize..], &mut random);
    }
    let text = lines.iter().map(|Line { tid, text, start, finish }| {
        format!("{tid} 1700000000.{start:06} {text} <0.{:06}>\n", finish - start)
    });
    scratch.write("trace", text.collect::<String>());
    eprintln!("seed {seed}");
    let whole = clean(replay(&scratch, &["--timing=asap", "--repeat=2"]));
    assert_eq!((number(&whole["replayed"]), number(&whole["outside_changes"])), (CALLS, 0));
    // A window would leave out the calls that span its ends, though those inside saw what they did.
    if races {
        return;
    }
    let from = random.u64(10..CALLS / 2);
    let window = [format!("--from={from}ms"), format!("--to={}ms", from + CALLS / 2)];
    let part = clean(replay(&scratch, &["--timing=asap", &window[0], &window[1]]));
    assert_eq!(part["replayed"], CALLS / 2);
    scratch.iotape(["convert", "trace", "-o", "part.iot"]).args(&window).ok();
    let excerpt = scratch.iotape(["replay", "part.iot", "--root=root", "--timing=asap", "--json"]);
    assert_eq!(clean(excerpt)["replayed"], CALLS / 2);
}

/// Stretches each call over some of its thread's idle time on both sides, and sorts them by their finish.
fn overlap(lines: &mut [Line], random: &mut fastrand::Rng) {
    for next in 0..lines.len() {
        if let Some(last) = lines[..next].iter().rposition(|line| line.tid == lines[next].tid) {
            lines[last].finish = random.u64(lines[last].finish..lines[next].start);
            lines[next].start = random.u64(lines[last].finish + 1..=lines[next].start);
        }
    }
    lines.sort_by_key(|line| line.finish);
}

/// Makes calls under `top`, which the trace calls `/w`. Its descriptors count from 3.
struct Kernel {
    top: OwnedFd,
    files: [Option<OwnedFd>; 4],
    /// Whether a name can be a file's at one time and a directory's at another.
    mixes_kinds: bool,
}

impl Kernel {
    /// Makes a call, and gives it as strace would. A thread that races has one descriptor of its
    /// own and does not read, since what a read gets depends on an order that no outcome shows.
    fn any_call(&mut self, random: &mut fastrand::Rng, own_descriptor: Option<usize>) -> String {
        let [directory, other_directory, file, other] =
            [true, true, false, false].map(|is_directory| {
                if is_directory != (self.mixes_kinds && random.u8(..4) == 0) {
                    return ["d", "e", "d/e"][random.usize(..3)].to_string();
                }
                ["", "d/", "e/", "d/e/"][random.usize(..4)].to_string()
                    + ["f", "g"][random.usize(..2)]
            });
        let at = own_descriptor.unwrap_or(random.usize(..self.files.len()));
        let (top, offset, reads) = (&self.top, random.u64(..300), own_descriptor.is_none());
        let (fd, mut data, none) = (at + 3, vec![0; random.usize(1..200)], AtFlags::empty());
        let (count, zero) = (data.len(), |()| 0);
        let (call, result) = match (random.u8(..18), &self.files[at]) {
            (0, _) => {
                (format!(r#"access("/w/{file}", F_OK)"#), fs::statat(top, &file, none).map(|_| 0))
            }
            (1, _) => (format!(r#"unlink("/w/{file}")"#), fs::unlinkat(top, &file, none).map(zero)),
            (2, _) => (
                format!(r#"rename("/w/{file}", "/w/{other}")"#),
                fs::renameat(top, &file, top, &other).map(zero),
            ),
            // A link to a directory is refused with an error that a replay puts down to the user.
            (3, _) if fs::statat(top, format!("{file}/"), none).is_err() => (
                format!(r#"link("/w/{file}", "/w/{other}")"#),
                fs::linkat(top, &file, top, &other, none).map(zero),
            ),
            (4, _) => (
                format!(r#"mkdir("/w/{directory}", 0755)"#),
                fs::mkdirat(top, &directory, Mode::RWXU).map(zero),
            ),
            (5, _) => (
                format!(r#"rmdir("/w/{directory}")"#),
                fs::unlinkat(top, &directory, AtFlags::REMOVEDIR).map(zero),
            ),
            (6, _) => (
                format!(r#"rename("/w/{directory}", "/w/{other_directory}")"#),
                fs::renameat(top, &directory, top, &other_directory).map(zero),
            ),
            (_, None) => {
                let (name, flags) = [
                    ("", OFlags::empty()),
                    ("|O_CREAT", OFlags::CREATE),
                    ("|O_CREAT|O_EXCL", OFlags::CREATE | OFlags::EXCL),
                    ("|O_TRUNC", OFlags::TRUNC),
                    ("|O_CREAT|O_APPEND", OFlags::CREATE | OFlags::APPEND),
                ][random.usize(..5)];
                let opened = fs::openat(top, &file, OFlags::RDWR | flags, Mode::RWXU);
                let result = opened.map(|opened| self.files[at] = Some(opened)).map(|()| fd);
                (format!(r#"open("/w/{file}", O_RDWR{name}, 0700)"#), result)
            }
            (7 | 8, Some(open)) if reads => {
                (format!(r#"read({fd}, ""..., {count})"#), rustix::io::read(open, &mut data))
            }
            (9 | 10, Some(open)) => {
                (format!(r#"write({fd}, ""..., {count})"#), rustix::io::write(open, &data))
            }
            (11, Some(open)) if reads => (
                format!(r#"pread64({fd}, ""..., {count}, {offset})"#),
                rustix::io::pread(open, &mut data, offset),
            ),
            (12, Some(open)) => (
                format!(r#"pwrite64({fd}, ""..., {count}, {offset})"#),
                rustix::io::pwrite(open, &data, offset),
            ),
            (13, Some(open)) => {
                (format!("ftruncate({fd}, {offset})"), fs::ftruncate(open, offset).map(zero))
            }
            (14, Some(open)) => (format!("fsync({fd})"), fs::fsync(open).map(zero)),
            _ => {
                self.files[at] = None;
                (format!("close({fd})"), Ok(0))
            }
        };
        match result {
            Ok(value) => format!("{call} = {value}"),
            Err(errno) => format!(
                "{call} = -1 {} (failed)",
                Errno(errno.raw_os_error() as u16).name().unwrap()
            ),
        }
    }
}
