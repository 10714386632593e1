//! Progress on long work, with an estimate; shown only on a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::sync::Arc;
use std::time::Duration;

/// What a bar counts.
#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Items,
}

/// A bar that shows once the work has taken half a second, and clears itself when dropped.
pub struct Bar {
    bar: ProgressBar,
    shown: std::sync::Once,
}

impl Bar {
    pub fn new(doing: &'static str, unit: Unit) -> Bar {
        let amount = match unit {
            Unit::Bytes => "{bytes}/{total_bytes}",
            Unit::Items => "{human_pos}/{human_len}",
        };
        let style =
            ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {amount}, {{eta}} left"));
        let bar = ProgressBar::hidden().with_message(doing).with_finish(ProgressFinish::AndClear);
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Bar { bar, shown: std::sync::Once::new() }
    }

    pub fn set(&self, done: u64, total: u64) {
        if self.bar.elapsed() > Duration::from_millis(500) {
            self.shown.call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        self.bar.set_length(total);
        self.bar.set_position(done);
    }
}

/// The progress of a pass over a trace file.
pub struct Reading {
    bar: Bar,
    read: Arc<iotape_formats::Progress>,
    events: u16,
}

impl Reading {
    pub fn new(read: Arc<iotape_formats::Progress>) -> Reading {
        Reading { bar: Bar::new("reading", Unit::Bytes), read, events: 0 }
    }

    /// Notes one event; cheap enough to call for each.
    #[inline]
    pub fn tick(&mut self) {
        self.events = self.events.wrapping_add(1);
        if self.events == 0
            && let Some((done, total)) = self.read.bytes()
        {
            self.bar.set(done, total);
        }
    }
}
