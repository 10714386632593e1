//! The frames that are at hand, and which of them is shown.

use iotape_analyze::latency::Frame;
use std::collections::VecDeque;

/// Older frames are dropped. Those of a saved trace are read again when they are wanted.
const MOST_BYTES: usize = 8 << 20;
/// How far a saved trace is wound back beyond the frame that is wanted, since the next step is
/// likely to go the same way.
const REWIND: u64 = 8;

pub struct Timeline {
    is_live: bool,
    frames: VecDeque<Frame>,
    bytes: usize,
    /// The number of the first of `frames`.
    first: u64,
    /// The number of the frame to show; absent for the newest. It may not be at hand yet.
    wanted: Option<u64>,
    /// A live frame that is still shown, though it has left `frames`.
    paused: Option<(u64, Frame)>,
    /// How many frames the trace has, once that is known.
    count: Option<u64>,
}

impl Timeline {
    pub fn new(is_live: bool) -> Timeline {
        let (frames, wanted) = (VecDeque::new(), (!is_live).then_some(0));
        Timeline { is_live, frames, bytes: 0, first: 0, wanted, paused: None, count: None }
    }

    fn next_number(&self) -> u64 {
        self.first + self.frames.len() as u64
    }

    /// The number of the frame to show.
    pub fn position(&self) -> u64 {
        self.wanted.unwrap_or(self.next_number().saturating_sub(1))
    }

    pub fn count(&self) -> Option<u64> {
        self.count
    }

    /// Whether it stays on one frame.
    pub fn is_paused(&self) -> bool {
        self.wanted.is_some()
    }

    pub fn shown(&self) -> Option<&Frame> {
        match &self.paused {
            Some((number, frame)) if *number == self.position() => Some(frame),
            _ => self.frames.get(self.position().checked_sub(self.first)? as usize),
        }
    }

    pub fn newest(&self) -> Option<&Frame> {
        self.frames.back()
    }

    /// Whether a saved trace has yet to be read up to the frame that is wanted.
    pub fn is_behind(&self) -> bool {
        !self.is_live && self.position() >= self.next_number()
    }

    /// A saved trace is read one frame ahead, which also shows when the last one has come.
    pub fn wants_more(&self) -> bool {
        let next = self.next_number();
        self.is_live || self.count != Some(next) && self.position().saturating_add(1) >= next
    }

    /// Takes the next frame, and says whether it is the one to show.
    pub fn push(&mut self, frame: Frame) -> bool {
        self.bytes += frame.bytes();
        self.frames.push_back(frame);
        while self.bytes > MOST_BYTES
            && self.frames.len() > 2
            && let Some(oldest) = self.frames.pop_front()
        {
            self.bytes -= oldest.bytes();
            if self.wanted == Some(self.first) {
                self.paused = Some((self.first, oldest));
            }
            self.first += 1;
        }
        self.position() == self.next_number() - 1
    }

    /// Notes that a saved trace has no more frames.
    pub fn end(&mut self) {
        self.count = Some(self.next_number());
        self.go_to(self.position());
    }

    /// If the wanted frame of a saved trace is gone, the number from which to read it again.
    pub fn rewind(&mut self) -> Option<u64> {
        let position = self.position();
        (!self.is_live && position < self.first).then(|| {
            (self.first, self.bytes) = (position.saturating_sub(REWIND), 0);
            self.frames.clear();
            self.first
        })
    }

    /// Stays on the frame with this number, or the nearest that there is.
    pub fn go_to(&mut self, number: u64) {
        let (first, count) = match self.is_live {
            true => (self.first, self.next_number()),
            false => (0, self.count.unwrap_or(u64::MAX)),
        };
        self.wanted = Some(number.min(count.saturating_sub(1)).max(first));
    }

    /// Goes to the end; for a live source, stays with it.
    pub fn go_to_end(&mut self) {
        self.go_to(u64::MAX);
        self.wanted.take_if(|_| self.is_live);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotape_model::Nanos;

    fn frame(number: u64) -> Frame {
        let mut frame = Frame::default();
        frame.start = Nanos(number);
        frame
    }

    const MANY: u64 = 2 * (MOST_BYTES / size_of::<Frame>()) as u64;

    #[test]
    fn a_paused_frame_outlasts_those_around_it() {
        let mut timeline = Timeline::new(true);
        (0..3).for_each(|number| _ = timeline.push(frame(number)));
        timeline.go_to(1);
        (3..MANY).for_each(|number| assert!(!timeline.push(frame(number))));
        assert!(timeline.bytes <= MOST_BYTES && timeline.shown().unwrap().start == Nanos(1));
        timeline.go_to_end();
        assert!(timeline.push(frame(MANY)));
    }

    #[test]
    fn a_saved_trace_is_read_again_for_a_frame_that_is_gone() {
        let (mut timeline, mut next) = (Timeline::new(false), 0);
        for (wanted, expected) in
            [(0, 0), (u64::MAX, MANY - 1), (20, 20), (19, 19), (MANY, MANY - 1)]
        {
            timeline.go_to(wanted);
            next = timeline.rewind().unwrap_or(next);
            while timeline.wants_more() {
                if next == MANY {
                    timeline.end();
                } else {
                    timeline.push(frame(next));
                    next += 1;
                }
            }
            assert_eq!(timeline.shown().unwrap().start, Nanos(expected));
        }
    }
}
