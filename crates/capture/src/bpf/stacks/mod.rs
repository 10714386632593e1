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
    lent: Option<Event>,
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
            lent: None,
            has_ended: false,
            incomplete: 0,
        }))
    }
}

impl WithStacks {
    /// Takes the recorder's next event, and sends its stack to the worker.
    fn pull(&mut self) -> Result<(), SourceError> {
        let Some(mut event) = self.recorder.next_event()?.cloned() else {
            self.has_ended = true;
            return Ok(());
        };
        let (copies, mut waits) = (&mut self.recorder.stacks, false);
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
                    waits = true;
                }
            }
            EventKind::Tick => {
                copies.forget_ended(returned);
                self.pace.adjust(event.time, self.worker.is_behind());
            }
            _ => {}
        }
        self.held.push_back((event, waits));
        Ok(())
    }

    /// The oldest event, unless it is to wait longer.
    fn release(&mut self) -> Option<Event> {
        let is_crowded = self.held.len() >= MOST_HELD || self.worker.is_overwhelmed();
        if let (Event { kind: EventKind::Call(call), .. }, true) = self.held.front_mut()? {
            let answer = match self.worker.answer(self.has_ended) {
                Some(answer) => answer,
                None if is_crowded => self.worker.give_up_oldest(),
                None => return None,
            };
            self.incomplete += u64::from(answer.is_none());
            call.set_text(Text::Stack, answer.unwrap_or_else(|| Stack::of([Stack::UNKNOWN])).0);
        }
        self.held.pop_front().map(|(event, _)| event)
    }
}

impl Source for WithStacks {
    fn header(&self) -> &Header {
        self.recorder.header()
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        loop {
            self.lent = self.release();
            if self.lent.is_some() || self.has_ended && self.held.is_empty() {
                return Ok(self.lent.as_ref());
            }
            if !self.has_ended {
                self.pull()?;
            }
        }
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
