//! The full-screen view.
//!
//! [`state`] takes keys and frames, [`draw`] shows it, and [`terminal`] sets the terminal up and puts
//! it back. The trace is always read on another thread than the one that draws, so a terminal that
//! has stalled loses frames and no events.

mod draw;
mod held_output;
mod state;
mod terminal;
mod timeline;

use super::{Args, context_of, measure, text};
use crate::input::{self, Pass, Rereadable};
use crate::output;
use crate::target::{Live, stop_on_signals};
use anyhow::{Result, anyhow};
use held_output::HeldOutput;
use iotape_analyze::latency::Frame;
use iotape_model::{Health, Operation, Pid};
use rustix::process::{Signal, kill_process};
use signal_hook::consts::{SIGALRM, SIGQUIT, SIGUSR1, SIGUSR2};
use state::State;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;
use terminal::Screen;

pub use terminal::is_usable;

/// The error with which reading stops when nobody wants more frames.
#[derive(Debug, thiserror::Error)]
#[error("the view was closed")]
struct Closed;

type Frames = Receiver<Frame>;

/// A flag that each signal sets which would otherwise leave the terminal as it is.
fn quit_on_signals(args: &Args) -> Result<Arc<AtomicBool>> {
    let quit = Arc::default();
    stop_on_signals(&quit)?;
    // A command gets these two passed on to it.
    let of_users = [SIGUSR1, SIGUSR2].into_iter().filter(|_| args.target.command.is_empty());
    for signal in [SIGQUIT, SIGALRM].into_iter().chain(of_users) {
        signal_hook::flag::register(signal, quit.clone())?;
    }
    Ok(quit)
}

/// Steps through a saved trace.
pub fn saved(args: &Args, trace: &Path) -> Result<()> {
    let trace = Rereadable::new(trace)?;
    let open = || Pass::open(trace.path(), &args.read);
    let (context, quit) = (context_of(args, &open()?)?, quit_on_signals(args)?);
    let (held, outcome) = (HeldOutput::begin()?, Mutex::new(None));
    held.release_for_screen()?;
    thread::scope(|scope| {
        let read_from = |first: u64| {
            let ((sender, frames), mut number) = (sync_channel(1), 0);
            let (quit, outcome) = (&quit, &outcome);
            scope.spawn(move || {
                let send = |frame| {
                    number += 1;
                    if number > first {
                        sender.send(frame).map_err(|_| Closed)?;
                    }
                    Ok(())
                };
                let read = open().and_then(|pass| measure(args, pass, |_| go_on(quit), send));
                if let (Some(read), Ok(mut outcome)) = (unless_closed(read), outcome.lock()) {
                    quit.fetch_or(read.is_err(), Relaxed);
                    *outcome = Some(read);
                }
            });
            frames
        };
        show(State::new(args, context), read_from(0), read_from, &quit).map(drop)
    })?;
    drop(held);
    let outcome = outcome.into_inner().map_err(|_| anyhow!("cannot read the trace"))?;
    outcome.transpose()?.iter().for_each(input::warn_about);
    Ok(())
}

/// Shows a target until it ends or the user quits, which also ends a command.
pub fn live(args: &Args) -> Result<()> {
    let (quit, mut held) = (quit_on_signals(args)?, HeldOutput::begin()?);
    let mut live = args.target.start(false)?;
    held.release_for_screen()?;
    let shown = show_live(args, &mut live, &quit);
    held.release();
    match shown {
        // Its status is that of the signal which it got from here.
        Ok(None) => live.finish().map(drop),
        Ok(Some(health)) => {
            input::warn_about(&health);
            live.finish_with_warning()
        }
        Err(error) => live.finish().and(Err(error)),
    }
}

/// Gives the trace's health if the target ended, and `None` if the view was closed first.
fn show_live(args: &Args, live: &mut Live, quit: &AtomicBool) -> Result<Option<Health>> {
    let pass = Pass::over(Box::new(live), &args.read)?;
    let context = context_of(args, &pass)?;
    let (mut command, mut awaits_command) = (None::<Pid>, !args.target.command.is_empty());
    let (read, state) = thread::scope(|scope| {
        let (state, (sender, frames)) = (State::new(args, context.clone()), sync_channel(4));
        let screen = scope.spawn(|| show(state, frames, |_| unreachable!("it is live"), quit));
        let watch = |operation: &Operation| {
            match *operation {
                Operation::Spawn { thread, .. } if std::mem::take(&mut awaits_command) => {
                    command = Some(thread.pid);
                }
                Operation::Exit { thread, last: true, .. } if command == Some(thread.pid) => {
                    command = None;
                }
                Operation::Tick(_) => go_on(quit)?,
                _ => {}
            }
            Ok(())
        };
        let send = move |frame| {
            _ = sender.try_send(frame);
            Ok(())
        };
        let read = measure(args, pass, watch, send);
        (read, screen.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let health = unless_closed(read).transpose()?;
    let command = command.and_then(|pid| rustix::process::Pid::from_raw(pid.0 as i32));
    if let (None, Some(command)) = (&health, command) {
        _ = kill_process(command, Signal::TERM);
    }
    if let (Some(frame), Some(_)) = (state?.timeline.newest(), &health) {
        // A short command would otherwise leave nothing to read.
        let mut out = output::stdout();
        text::table(&mut out, frame, &context, args)?;
        out.flush()?;
    }
    Ok(health)
}

fn go_on(quit: &AtomicBool) -> Result<()> {
    if quit.load(Relaxed) { Err(Closed.into()) } else { Ok(()) }
}

fn unless_closed(read: Result<Health>) -> Option<Result<Health>> {
    Some(read).filter(|read| !read.as_ref().is_err_and(anyhow::Error::is::<Closed>))
}

/// Runs the screen until `quit` is set or a live source ends, and then sets `quit`. `read_from`
/// reads a saved trace again, from the frame with that number.
fn show(
    mut state: State,
    mut frames: Frames,
    read_from: impl Fn(u64) -> Frames,
    quit: &AtomicBool,
) -> Result<State> {
    struct Quit<'a>(&'a AtomicBool);
    impl Drop for Quit<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (_quit, mut screen) = (Quit(quit), Screen::open()?);
    let mut is_stale = true;
    while !quit.load(Relaxed) {
        is_stale |= state.play();
        if let Some(first) = state.timeline.rewind() {
            frames = read_from(first);
        }
        let mut is_seeking = false;
        if state.timeline.wants_more() {
            match frames.try_recv() {
                Ok(frame) => {
                    (is_stale, is_seeking) = (state.timeline.push(frame) || is_stale, true)
                }
                Err(TryRecvError::Disconnected) if state.context.is_live => break,
                Err(TryRecvError::Disconnected) => {
                    state.timeline.end();
                    is_stale = true;
                }
                Err(TryRecvError::Empty) => {}
            }
        }
        if std::mem::take(&mut is_stale) {
            screen.draw(|frame| draw::all(frame, &mut state))?;
        }
        let patience = match (is_seeking, state.timeline.is_behind()) {
            (true, _) => 0,
            (false, true) => 1,
            (false, false) => 50,
        };
        if let Some(event) = screen.next_event(patience)? {
            is_stale = true;
            if event.as_key_press_event().is_some_and(|key| !state.press(key)) {
                break;
            }
        }
    }
    Ok(state)
}
