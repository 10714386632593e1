//! Messages that never block their sender: standard output and error may be on a stalled disk.

use crate::output;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

const MOST_WAITING: usize = 1024;

enum Line {
    Result(String),
    Note(String),
    Warning(String),
}

/// The thread that prints.
pub struct Log {
    sender: Sender,
    thread: JoinHandle<()>,
}

/// A way to send it lines.
#[derive(Clone)]
pub struct Sender {
    lines: SyncSender<Line>,
    dropped: Arc<AtomicU64>,
}

impl Log {
    pub fn start() -> Log {
        let (sender, lines) = sync_channel(MOST_WAITING);
        let sender = Sender { lines: sender, dropped: Arc::default() };
        let dropped = sender.dropped.clone();
        let thread = thread::spawn(move || {
            for line in lines {
                match line {
                    // The tapes matter, whether or not anybody reads their names.
                    Line::Result(text) => _ = writeln!(io::stdout(), "{text}"),
                    Line::Note(text) => output::note(text),
                    Line::Warning(text) => output::warn(text),
                }
                if let count @ 1.. = dropped.swap(0, Relaxed) {
                    output::warn(format_args!("the output stalled; messages left out: {count}"));
                }
            }
        });
        Log { sender, thread }
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Prints what is left, once every other sender is gone.
    pub fn finish(self) {
        drop(self.sender);
        _ = self.thread.join();
    }
}

impl Sender {
    /// A line for standard output.
    pub fn result(&self, text: String) {
        self.send(Line::Result(text));
    }

    pub fn note(&self, text: String) {
        self.send(Line::Note(text));
    }

    pub fn warn(&self, text: String) {
        self.send(Line::Warning(text));
    }

    fn send(&self, line: Line) {
        if self.lines.try_send(line).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }
}
