//! User stacks, from the records of `bpf/calls/stacks.h` to a name for each frame.
//!
//! `copies` puts the records together, and `pace` keeps their number within a budget. Unwinding
//! reads files, so it runs on the thread of `worker`. [`WithStacks`] holds events back meanwhile,
//! but only so many and so long: the rings are always read, and no call is lost for a stack's sake.

mod copies;
mod pace;
mod worker;

#[allow(dead_code, reason = "generated, and shared with C")]
mod records {
    use crate::bpf::records::Head;
    include!("../../../bpf/stacks_records.rs");
}

pub(super) use copies::Copies;

use super::plan::Row;
use super::records::ROW_I386;
use super::{Loaded, Recorder};
use crate::probe::{ProbeError, Session};
use iotape_model::units::counted;
use iotape_model::{
    Action, Damage, Event, EventKind, Field, Header, Nanos, Source, SourceError, Stack, Text,
};
use pace::Pace;
use records::{STACK_ALWAYS, STACK_NEVER, STACK_ON_ANY, STACK_ON_STORAGE};
use std::collections::VecDeque;
use std::ffi::OsString;
use worker::Worker;

/// The most events that wait behind a stack.
const MOST_HELD: usize = 1 << 17;

/// The value of `stack_rules`.
pub(super) fn rules(rows: &[Option<Row>]) -> Vec<u8> {
    use Action::*;
    let rule = |action| match action {
        Sync => STACK_ALWAYS,
        Copy | AsyncEnter => STACK_ON_ANY,
        Pipe | Socket | Socketcall | Bind | Connect | AnonymousFd | Vmsplice | Clone | Unshare
        | Exec | Exit | Wait | Sleep | Unmap | Remap | AdviseMap | AsyncSetup | AsyncControl
        | CloseRange | Getcwd | Umask | Other => STACK_NEVER,
        _ => STACK_ON_STORAGE,
    };
    let rule = |row: &Option<Row>| row.as_ref().map_or(STACK_NEVER, |row| rule(row.sys.action()));
    rows[..ROW_I386 as usize].iter().map(|row| rule(row) as u8).collect()
}

/// A recorder whose calls have their stacks.
struct WithStacks {
    recorder: Recorder,
    zero: Nanos,
    pace: Pace,
    worker: Worker,
    /// Each with whether it waits for the worker's next answer.
    held: VecDeque<(Event, bool)>,
    /// Whether the first of those has been given out.
    is_first_lent: bool,
    /// Whether the worker had no answer when it was last asked. It is asked again at the next tick.
    is_waiting: bool,
    has_ended: bool,
    /// The stacks that lack their callers, for want of room or time.
    incomplete: u64,
}

impl Loaded {
    /// As [`Loaded::begin`], and the calls get their stacks if the options asked for those.
    pub fn begin_source(
        self,
        command: &[OsString],
        session: &Session,
    ) -> Result<Box<dyn Source>, ProbeError> {
        if !self.header.layers.stacks {
            return Ok(Box::new(self.begin(command, session)?));
        }
        Ok(Box::new(WithStacks {
            pace: Pace::new(self.object.shared_words("stack_pace")?),
            worker: Worker::start().map_err(ProbeError::refused("start a thread"))?,
            recorder: self.begin(command, session)?,
            zero: session.zero,
            held: VecDeque::new(),
            is_first_lent: false,
            is_waiting: false,
            has_ended: false,
            incomplete: 0,
        }))
    }
}

impl WithStacks {
    /// Takes the recorder's next event, and sends its stack to the worker.
    fn pull(&mut self) -> Result<(), SourceError> {
        let Some(event) = self.recorder.next_event()? else {
            (self.has_ended, self.is_waiting) = (true, false);
            return Ok(());
        };
        self.held.push_back((event.clone(), false));
        let Some((event, waits)) = self.held.back_mut() else { return Ok(()) };
        let copies = &mut self.recorder.stacks;
        let returned = self.zero + event.time;
        match &mut event.kind {
            EventKind::Call(call) => {
                if let Some(taken) = copies.of_call(event.tid, returned) {
                    if let Some(time) = taken.stands_for {
                        call.set(Field::StackTime, time.0 as i64);
                    }
                    self.pace.count(taken.is_always);
                    self.incomplete += u64::from(taken.is_empty);
                    self.worker.ask(taken.job);
                    *waits = true;
                }
            }
            EventKind::Tick => {
                copies.forget_ended(returned);
                self.pace.adjust(event.time, self.worker.is_behind());
                self.is_waiting = false;
            }
            _ => {}
        }
        Ok(())
    }

    /// Completes the oldest event; false if there is none, or it is to wait longer.
    fn complete_first(&mut self) -> bool {
        let is_crowded = self.held.len() >= MOST_HELD || self.worker.is_overwhelmed();
        let call = match self.held.front_mut() {
            Some((Event { kind: EventKind::Call(call), .. }, true)) => call,
            other => return other.is_some(),
        };
        let may_ask = is_crowded || !self.is_waiting;
        let answer = match may_ask.then(|| self.worker.answer(self.has_ended)).flatten() {
            Some(answer) => answer,
            None if is_crowded => self.worker.give_up_oldest(),
            None => {
                self.is_waiting = true;
                return false;
            }
        };
        self.incomplete += u64::from(answer.is_none());
        call.set_text(Text::Stack, answer.unwrap_or_else(|| Stack::of([Stack::UNKNOWN])).0);
        true
    }
}

impl Source for WithStacks {
    fn header(&self) -> &Header {
        self.recorder.header()
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        if std::mem::replace(&mut self.is_first_lent, false) {
            self.held.pop_front();
        }
        while !self.complete_first() {
            if !self.has_ended {
                self.pull()?;
            } else if self.held.is_empty() {
                return Ok(None);
            }
        }
        self.is_first_lent = true;
        Ok(self.held.front().map(|(event, _)| event))
    }

    fn damage(&self) -> Damage {
        let mut damage = self.recorder.damage();
        if self.incomplete > 0 {
            damage.warnings.push(format!(
                "left {} without callers, as unwinding did not keep up; no call was lost for that",
                counted(self.incomplete, "stack")
            ));
        }
        if let files @ 1.. = self.worker.unreadable_files() {
            damage.warnings.push(format!(
                "stacks lack the names and callers in {} of code that could not be opened; a program can end and take its files with it",
                counted(files, "file")
            ));
        }
        damage
    }
}
