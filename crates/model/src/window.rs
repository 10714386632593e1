//! The part of a trace that a view was asked to show.

use crate::{Health, Nanos};
use std::ops::Range;

/// A stretch of a trace's time. The default is all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first moment inside it.
    pub from: Nanos,
    /// The first moment after it.
    pub to: Nanos,
}

impl Default for Window {
    fn default() -> Window {
        Window { from: Nanos::ZERO, to: Nanos(u64::MAX) }
    }
}

impl Window {
    /// Whether `time` is inside it.
    #[inline]
    pub fn contains(self, time: Nanos) -> bool {
        time >= self.from && (time < self.to || self.to == Window::default().to)
    }

    /// The moment of the window that is nearest to `time`.
    #[inline]
    pub fn nearest(self, time: Nanos) -> Nanos {
        time.max(self.from).min(self.to)
    }

    /// The part of `during` that is inside it, which may be empty.
    #[inline]
    pub fn clip(self, during: Range<Nanos>) -> Range<Nanos> {
        self.nearest(during.start)..self.nearest(during.end)
    }

    /// Makes a trace's start and duration those of its part that is inside the window.
    pub fn narrow(self, health: &mut Health) {
        let inside = self.clip(health.start..health.start + health.duration);
        (health.start, health.duration) = (inside.start, inside.end - inside.start);
    }
}

/// How an operation stands to the user's selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// It is shown and counted.
    Selected,
    /// It would be selected, but it began before the window and ran on into it. Only the time for
    /// which it kept storage busy inside the window counts.
    Earlier,
    /// It is not shown, but it may explain an operation that is.
    Other,
}
