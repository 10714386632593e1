//! Keeps a traced command, and iotape's own notes, off the terminal while the screen is up.
//!
//! The standard streams that are on the terminal are pointed elsewhere while the command starts:
//! its input at `/dev/null`, and its output at a pipe. What comes through that is shown afterwards.

use anyhow::Result;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

const MOST_HELD: usize = 64 << 10;
/// A process that the command has left running keeps the pipe open.
const PATIENCE: Duration = Duration::from_millis(200);

pub struct HeldOutput {
    /// The streams as they were, if they are on the terminal.
    input: Option<OwnedFd>,
    output: OwnedFd,
    errors: Option<OwnedFd>,
    relay: Arc<Mutex<Relay>>,
    drained: Receiver<()>,
}

struct Relay {
    terminal: File,
    /// Absent once the screen is gone.
    held: Option<VecDeque<u8>>,
    left_out: usize,
}

fn lock(relay: &Mutex<Relay>) -> MutexGuard<'_, Relay> {
    relay.lock().unwrap_or_else(PoisonError::into_inner)
}

impl HeldOutput {
    pub fn begin() -> Result<HeldOutput> {
        fn if_terminal(stream: impl AsFd + IsTerminal) -> io::Result<Option<OwnedFd>> {
            stream.is_terminal().then(|| stream.as_fd().try_clone_to_owned()).transpose()
        }
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let terminal = output.try_clone()?.into();
        let relay =
            Arc::new(Mutex::new(Relay { terminal, held: Some(VecDeque::new()), left_out: 0 }));
        let ((mut reader, writer), (done, drained)) = (io::pipe()?, channel::<()>());
        let (input, errors) = (if_terminal(io::stdin())?, if_terminal(io::stderr())?);
        let held = HeldOutput { input, output, errors, relay: relay.clone(), drained };
        thread::spawn(move || {
            let (_done, mut buffer) = (done, [0; 4096]);
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                lock(&relay).take(&buffer[..length]);
            }
        });
        if held.input.is_some() {
            dup2_stdin(File::open("/dev/null")?)?;
        }
        if held.errors.is_some() {
            dup2_stderr(&writer)?;
        }
        dup2_stdout(&writer)?;
        Ok(held)
    }

    /// Gives iotape its standard input and output back, once the command has inherited the others.
    pub fn release_for_screen(&self) -> io::Result<()> {
        self.input.iter().try_for_each(dup2_stdin)?;
        Ok(dup2_stdout(&self.output)?)
    }

    /// Shows what was held, and lets all else through from now on.
    pub fn release(&mut self) {
        _ = self.release_for_screen();
        _ = self.errors.take().map(dup2_stderr);
        let Relay { terminal, held, left_out } = &mut *lock(&self.relay);
        if let bytes @ 1.. = std::mem::take(left_out) {
            _ = writeln!(
                terminal,
                "iotape: left out the first {bytes} bytes of the command's output"
            );
        }
        _ = terminal.write_all(held.take().unwrap_or_default().make_contiguous());
    }
}

impl Drop for HeldOutput {
    fn drop(&mut self) {
        self.release();
        _ = self.drained.recv_timeout(PATIENCE);
    }
}

impl Relay {
    fn take(&mut self, bytes: &[u8]) {
        let Some(held) = &mut self.held else {
            _ = self.terminal.write_all(bytes);
            return;
        };
        held.extend(bytes);
        self.left_out += held.drain(..held.len().saturating_sub(MOST_HELD)).len();
    }
}
