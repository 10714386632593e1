//! One file's records in order, parsed ahead on worker threads, with their times made absolute.

use super::batch::{Batch, Record};
use super::line::{SECOND, Stamp};
use super::names::note_flags;
use super::steps::{self, LastCall, SMALLEST_STEP};
use crate::Error;
use crate::text::{Blocks, Next};
use iotape_model::{Bytes, Nanos};
use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::{io, mem, thread};

pub(super) const DAY: u64 = 86_400 * SECOND;

/// What the workers take turns at. Whoever reads a block also queues the place for its batch, so
/// batches arrive in the file's order; and only a few batches exist, so memory is flat.
struct Turn {
    blocks: Option<Blocks>,
    spare: Receiver<Batch>,
    order: Sender<Receiver<Batch>>,
}

fn work(turn: &Mutex<Turn>) {
    while let Some((mut batch, place)) = take_turn(turn) {
        batch.parse();
        if place.send(batch).is_err() {
            return;
        }
    }
}

fn take_turn(turn: &Mutex<Turn>) -> Option<(Batch, SyncSender<Batch>)> {
    let turn = &mut *turn.lock().ok()?;
    let blocks = turn.blocks.as_mut()?;
    let mut batch = turn.spare.recv().ok()?;
    batch.next = blocks.fill(&mut batch.block);
    if !matches!(batch.next, Next::More) {
        turn.blocks = None;
    }
    let (place, arrival) = sync_channel(1);
    turn.order.send(arrival).ok()?;
    Some((batch, place))
}

enum Supply {
    Inline(Blocks),
    Workers { spare: Sender<Batch>, order: Receiver<Receiver<Batch>> },
    Nothing,
}

impl Supply {
    fn new(blocks: Blocks, workers: usize, first: &Batch) -> io::Result<Supply> {
        if workers == 0 {
            return Ok(Supply::Inline(blocks));
        }
        let ((spare, spare_end), (order_end, order)) = (channel(), channel());
        for _ in 0..2 * workers + 2 {
            _ = spare.send(first.sibling());
        }
        let turn = Turn { blocks: Some(blocks), spare: spare_end, order: order_end };
        let turn = Arc::new(Mutex::new(turn));
        for _ in 0..workers {
            let turn = turn.clone();
            thread::Builder::new().name("strace".into()).spawn(move || work(&turn))?;
        }
        Ok(Supply::Workers { spare, order })
    }

    fn refill(&mut self, batch: &mut Batch) -> Option<()> {
        match self {
            Supply::Inline(blocks) => {
                batch.next = blocks.fill(&mut batch.block);
                batch.parse();
            }
            Supply::Workers { spare, order } => {
                _ = spare.send(mem::replace(batch, order.recv().ok()?.recv().ok()?));
            }
            Supply::Nothing => return None,
        }
        Some(())
    }
}

/// Turns stamps into nanoseconds on one scale.
#[derive(Clone, Copy, Default)]
pub(super) struct Clock {
    pub stamp: Stamp,
    /// Whether each stamp counts from the one before.
    pub relative: bool,
    /// The time of the latest line.
    pub now: u64,
    /// The start of the day of that line.
    pub midnight: u64,
    /// The sum of the wall clock's steps back, which is added to each stamp.
    pub stepped: u64,
}

impl Clock {
    #[inline(always)]
    pub fn read(&mut self, stamp: Stamp, nanos: u64) -> u64 {
        match stamp {
            _ if stamp != self.stamp => {}
            Stamp::None => {}
            Stamp::Seconds if self.relative => self.now = self.now.saturating_add(nanos),
            Stamp::Seconds => self.now = nanos.saturating_add(self.stepped),
            Stamp::TimeOfDay => {
                // A small step back is a call printed late, or the end of summer time.
                let nanos = nanos.saturating_add(self.stepped);
                let time = self.midnight.saturating_add(nanos);
                if time.saturating_add(DAY / 12) < self.now {
                    self.midnight = self.midnight.saturating_add(DAY);
                } else if time > self.now.saturating_add(DAY - DAY / 12) && self.midnight > 0 {
                    self.midnight -= DAY;
                }
                self.now = self.midnight.saturating_add(nanos);
            }
        }
        self.now
    }
}

pub(super) struct Feed {
    pub name: String,
    /// The thread, if the file's name gives it.
    pub tid: Option<u32>,
    pub clock: Clock,
    pub batch: Batch,
    /// The index of the record after the current one.
    position: usize,
    /// Whether compressed data stopped short.
    pub cut: bool,
    /// The line at which the clock first stepped back, and by how much.
    pub first_step: Option<(u64, u64)>,
    /// The names of flags that the batches before this one had, and that mean nothing to us.
    pub unknown_flags: BTreeSet<Bytes>,
    /// The last call of the batches before this one.
    last_call: Option<LastCall>,
    lines_before: u64,
    supply: Supply,
}

impl Feed {
    /// Goes on from `first`, a parsed batch, with the rest of `blocks` if there are any.
    pub fn new(
        name: String,
        first: Batch,
        blocks: Option<Blocks>,
        workers: usize,
    ) -> Result<Feed, Error> {
        let supply = match blocks.filter(|_| matches!(first.next, Next::More)) {
            None => Supply::Nothing,
            Some(blocks) => {
                Supply::new(blocks, workers, &first).map_err(|cause| Error::io(&name, cause))?
            }
        };
        let (tid, clock, position, cut, first_step, unknown_flags, last_call, lines_before) =
            Default::default();
        Ok(Feed {
            name,
            tid,
            clock,
            batch: first,
            position,
            cut,
            first_step,
            unknown_flags,
            last_call,
            lines_before,
            supply,
        })
    }

    /// Moves to the next record; false at the end.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool, Error> {
        while self.position == self.batch.records.len() {
            if !self.next_batch()? {
                return Ok(false);
            }
        }
        let (before, leader) = (self.clock.now, self.batch.records[self.position].leader);
        if self.clock.read(leader.stamp, leader.nanos).saturating_add(SMALLEST_STEP) < before {
            self.undo_step();
        }
        self.batch.records[self.position].leader.nanos = self.clock.now;
        self.position += 1;
        Ok(true)
    }

    /// If the clock has stepped back, goes on from where it was.
    #[cold]
    fn undo_step(&mut self) {
        let Some(time) = steps::find(&self.batch, self.position, self.clock.now, self.last_call)
        else {
            return;
        };
        let step = time - self.clock.now;
        self.clock.stepped = self.clock.stepped.saturating_add(step);
        self.clock.now = time;
        self.first_step.get_or_insert((self.line_number() + 1, step));
    }

    /// What the user should know about the clock's steps.
    pub fn step_warning(&self) -> Option<String> {
        let (line, step) = self.first_step?;
        Some(format!(
            "{}:{line}: the clock stepped back by about {}; the times after each such step go on from the call before it",
            self.name,
            Nanos(step)
        ))
    }

    fn next_batch(&mut self) -> Result<bool, Error> {
        note_flags(
            &mut self.unknown_flags,
            std::mem::take(&mut self.batch.arguments.unknown_flags),
        );
        let next = mem::replace(&mut self.batch.next, Next::End);
        if !matches!(next, Next::More) {
            self.cut |= matches!(next, Next::Cut);
            return next.error(&self.name, self.line_number() + 1).map_or(Ok(false), Err);
        }
        self.last_call = LastCall::among(&self.batch, &self.batch.records).or(self.last_call);
        self.lines_before += mem::take(&mut self.position) as u64;
        let stopped = || Error::io(&self.name, io::Error::other("a parsing thread stopped"));
        self.supply.refill(&mut self.batch).ok_or_else(stopped)?;
        Ok(true)
    }

    #[inline(always)]
    pub fn record(&self) -> &Record {
        &self.batch.records[self.position - 1]
    }

    pub fn line_number(&self) -> u64 {
        self.lines_before + self.position as u64
    }

    /// Whether the current line is the last and has no line feed.
    pub fn is_unterminated(&self) -> bool {
        self.position == self.batch.records.len() && !self.batch.block.ends_with(b"\n")
    }
}
