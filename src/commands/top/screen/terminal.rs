//! Takes the terminal over, and puts it back however the view ends.

use anyhow::{Context, Result, bail};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

/// Whether standard output is a terminal that can show the view, and there is a keyboard.
pub fn is_usable() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
        && (io::stdin().is_terminal() || File::open("/dev/tty").is_ok())
}

pub struct Screen {
    /// Its own `drop` only shows the cursor, and prints an error if the terminal has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    events: Receiver<Event>,
    /// The thread that reads keys runs while this is held.
    _reading: Arc<()>,
}

impl Screen {
    pub fn open() -> Result<Screen> {
        const FAILURE: &str =
            "cannot set up the terminal; pipe the output to `cat` for plain tables";
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let terminal = ManuallyDrop::new(Terminal::new(backend).context(FAILURE)?);
        let ((sender, events), reading) = (channel(), Arc::new(()));
        let is_open = Arc::downgrade(&reading);
        let screen = Screen { terminal, events, _reading: reading };
        enable_raw_mode()
            .and_then(|()| execute!(io::stdout(), EnterAlternateScreen))
            .context(FAILURE)?;
        // Nothing waits for this thread, since crossterm never returns from a terminal that hung up.
        thread::spawn(move || -> io::Result<()> {
            while is_open.strong_count() > 0 {
                if event::poll(Duration::from_millis(100))? {
                    _ = sender.send(event::read()?);
                }
            }
            Ok(())
        });
        Ok(screen)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> Result<()> {
        self.terminal.draw(render).map(drop).context("cannot draw on the terminal")
    }

    /// A key or a change of size, if one comes within so many milliseconds.
    pub fn next_event(&self, patience: u64) -> Result<Option<Event>> {
        match self.events.recv_timeout(Duration::from_millis(patience)) {
            Err(RecvTimeoutError::Disconnected) => bail!("cannot read from the terminal"),
            received => Ok(received.ok()),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        _ = disable_raw_mode();
    }
}
