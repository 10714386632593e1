//! `top` in a real terminal of 80 by 24, which tmux provides.

use crate::load;
use crate::top::write_tape;
use iotape_model::Nanos;
use iotape_testkit::{Case, Run, Scratch, case, iotape_path};
use std::fs;
use std::time::{Duration, Instant};

pub fn cases() -> Vec<Case> {
    vec![
        case!(keys_step_sort_filter_and_drill_down, Program("tmux")),
        case!(names_stay_text_in_a_terminal_of_any_size, Program("tmux")),
        case!(the_terminal_is_put_back_after_a_key_or_a_signal, Program("tmux")),
        case!(
            a_live_view_pauses_and_holds_its_commands_output_back,
            Bpf,
            Program("tmux"),
            Program("cc")
        ),
    ]
}

/// Runs `iotape top` with the arguments, and then says whether the terminal's modes are as before.
const SCRIPT: &str = r#"before=$(stty -g); trap : INT QUIT
    sh -c 'echo $$ > pid; exec "$0" top "$@"' "$@"; status=$?
    [ "$(stty -g)" = "$before" ] && echo "restored after $status"; exec sleep 600"#;

/// A tmux server of the test's own, with one window.
struct Terminal<'a>(&'a Scratch);

impl Terminal<'_> {
    fn top<'a>(scratch: &'a Scratch, flags: &[&str]) -> Terminal<'a> {
        let terminal = Terminal(scratch);
        _ = fs::remove_file(scratch.join("socket"));
        let session =
            terminal.tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-c", SCRIPT, "sh"]);
        session.arg(iotape_path()).args(flags).ok();
        terminal
    }

    fn tmux(&self, words: &[&str]) -> Run {
        let tmux = self.0.run("tmux").args(["-u", "-f", "/dev/null", "-S", "socket"]);
        tmux.args(words).env("LC_ALL", "C.UTF-8")
    }

    fn press(&self, keys: &str) -> &Self {
        self.tmux(&["send-keys"]).args(keys.split(' ')).ok();
        self
    }

    fn ask(&self, format: &str) -> String {
        self.tmux(&["display-message", "-p", format]).ok().stdout.trim_end().into()
    }

    /// Waits until the screen has these texts in this order, and gives it. A run of blanks is one.
    #[track_caller]
    fn shows(&self, texts: &[&str]) -> String {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]).ok().stdout;
            let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            if texts
                .iter()
                .try_fold(&words[..], |rest, text| Some(rest.split_once(text)?.1))
                .is_some()
            {
                return words;
            }
            assert!(Instant::now() < deadline, "no {texts:?} on:\n{screen}");
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    #[track_caller]
    fn assert_restored(&self) -> String {
        let screen = self.shows(&["restored after 0"]);
        assert_eq!(self.ask("#{alternate_on} #{cursor_flag}"), "0 1");
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]).finish();
    }
}

/// In each second `db` makes 250 slow writes, and `cc` 750 quick ones. In the third, `late` does.
fn write_three_seconds(scratch: &Scratch) {
    let item = |millisecond: u32| match millisecond % 4 {
        0 if millisecond.is_multiple_of(20) => (7, "db".into(), "/db/table".into(), Nanos(100_000)),
        0 => (7, "db".into(), "/db/wal".into(), Nanos(600_000)),
        _ if millisecond < 2000 => (8, "cc".into(), "/src/a.o".into(), Nanos(2_000)),
        _ => (9, "late".into(), "/late".into(), Nanos(2_000)),
    };
    write_tape(scratch, (0..3000).map(item));
}

fn keys_step_sort_filter_and_drill_down() {
    let scratch = Scratch::new();
    write_three_seconds(&scratch);
    let top = Terminal::top(&scratch, &["t.iot"]);
    let db = "250 KiB 500 125 ms 600 us 7 db db.service";
    top.shows(&["0.000 s to 1.000 s", "2,000 IOPS", "▼in I/O", db, "8 cc cc.service", "q quit"]);
    top.press("S").shows(&["▼IOPS", "750 KiB 1,500", "cc.service", db]);
    top.press("End").shows(&["interval 3 of 3", "9 late", db]);
    top.press("Left").shows(&["1.000 s to 2.000 s", "8 cc"]);
    assert!(!top.press("/ D B Enter").shows(&[db, "Filter: DB (Esc"]).contains("cc.service"));
    assert!(!top.press("Enter").shows(&["db (7)", "/db/wal", "/db/table", "quit"]).contains("a.o"));
    top.press("Down Enter").shows(&["db (7) > /db/table", "write", "open"]);
    top.shows(&["Latency of write: 50 calls, p50 100 us", "65.5 us to 131 us 50 ██"]);
    top.press("Down").shows(&["Latency of open"]);
    top.press("BSpace BSpace Escape").shows(&["cc.service", db, "q quit"]);
    top.press("2").shows(&["container or service", "cc.service", "db.service"]);
    top.press("Tab").shows(&["p99 file", "/src/a.o", "/db/wal", "/db/table"]);
    top.press("Home").shows(&["interval 1 of 3"]);
    top.press("Space").shows(&["interval 3 of 3", "/late"]);
    top.press("?").shows(&["pause or resume", "the interval in which it ends"]);
    top.press("q").assert_restored();
}

fn names_stay_text_in_a_terminal_of_any_size() {
    let scratch = Scratch::new();
    let path = format!("/{}/\x1b]2;owned\x07\u{9b}2J\n\u{202e}", "長".repeat(100));
    write_tape(&scratch, [(7, "\x1b[2J\r".into(), path, Nanos(1000))]);
    let top = Terminal::top(&scratch, &["t.iot"]);
    top.shows(&["iotape top", r"7 \x1b[2J\r \x1b[2J\r."]);
    top.press("Enter").shows(&[r"\x1b[2J\r (7)", "…", r"x1b]2;owned\x07\u{9b}2J\n\u{202e}"]);
    top.press("Enter").shows(&["Latency of write"]);
    for (size, text) in
        [(["-x3", "-y2"], ""), (["-x30", "-y7"], "iotape top"), (["-x200", "-y50"], "q quit")]
    {
        top.tmux(&["resize-window"]).args(size).ok();
        top.shows(&[text]);
    }
    top.shows(&["長長長", "Latency of write"]);
    assert!(!top.ask("#{pane_title}").contains("owned"));
    top.press("q").assert_restored();
}

fn the_terminal_is_put_back_after_a_key_or_a_signal() {
    let scratch = Scratch::new();
    write_three_seconds(&scratch);
    for end in ["C-c", "-TERM", "-INT", "-HUP", "-QUIT", "-USR1"] {
        let top = Terminal::top(&scratch, &["t.iot"]);
        top.shows(&["db.service"]);
        assert_eq!(top.ask("#{alternate_on} #{cursor_flag}"), "1 0");
        if end.starts_with('-') {
            scratch.shell(&format!("kill {end} $(cat pid)")).ok();
        } else {
            top.press(end);
        }
        top.assert_restored();
    }
}

fn a_live_view_pauses_and_holds_its_commands_output_back() {
    let scratch = Scratch::new();
    load::program(&scratch);
    let command = "echo from the command; mkfifo input; exec ./load sync 0<> input > /dev/null";
    let top = Terminal::top(
        &scratch,
        &["--interval", "100ms", "--by", "file", "--", "sh", "-c", command],
    );
    assert!(!top.shows(&["live", "/wal"]).contains("from the command"));
    let paused = top.press("Space").shows(&["PAUSED", "quit"]);
    std::thread::sleep(Duration::from_millis(400));
    assert_eq!(top.shows(&["PAUSED"]), paused);
    top.press("Space").shows(&["live"]);
    assert!(top.press("q").assert_restored().contains("from the command"));
    drop(top);

    let top = Terminal::top(&scratch, &["--interval", "1h", "--", "cp", "load", "copy"]);
    assert!(top.assert_restored().contains(" cp"));
}
